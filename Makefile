BIN := .venv/bin
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: setup install demo test lint bench soak bundle

setup:
	@scripts/setup.sh agents

install:
	@scripts/setup.sh tools
	uv tool install --force --reinstall-package conductor-mcp --compile-bytecode --constraints constraints.txt .

demo: setup
	$(BIN)/conductor-mcp demo

lint:
	@scripts/setup.sh dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -q -n auto

bench:
	@scripts/setup.sh dev
	$(BIN)/python -m benchmarks.speed $(ONLY)

soak:
	@scripts/setup.sh dev
	$(BIN)/python -m benchmarks.soak $(ONLY)

bundle:
	@scripts/setup.sh dev
	$(BIN)/python scripts/bundle.py dist/conductor-mcp.mcpb
