"""Which changed files could make a check pass without the work being done."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from conductor_mcp.workspace.trees import Change, Entry, Trees


def _paths(*patterns: str) -> re.Pattern[str]:
    """Matches whole trailing components of a path. Some file systems ignore case, so this does."""
    return re.compile(rf"(^|/)({'|'.join(patterns)})$", re.IGNORECASE | re.DOTALL)


_TEST = _paths(
    r"(tests?|specs?|e2e|testdata|test[_-]data|fixtures|goldens?|__(tests|snapshots|mocks)__)/.*",
    r"(tests?|test[_-][^/]*|[^/]*[._-](test|spec)s?)\.\w+",
    r"(?-i:[^/]*Tests?)\.(java|kt|cs|swift|php)",
    r"[^/]*\.(snap|golden|bats|expected)",
    r"expected([._-][^/]*)?",
)
_RUNNER = _paths(
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|setup\.cfg|noxfile\.py|\.coveragerc",
    r"(site|user)customize(\.py|/.*)|[^/]*\.pth|[^/]*\.(dist|egg)-info/entry_points\.txt",
    r"(_?pytest|unittest|doctest|pluggy)(\.py|/__(init|main)__\.py)",
    r"(gnu)?makefile|[^/]*\.mk|justfile|taskfile\.ya?ml|\.?(ruff|mypy)\.(toml|ini)|\.flake8",
    r"(jest|vitest|vite|babel|playwright|eslint|node)\.(config|setup|workspace)\.\w+",
    r"setup-?tests\.\w+|\.(babelrc|mocharc|eslintrc|npmrc|yarnrc)[^/]*|__mocks__/.*",
    r"tsconfig[^/]*\.json|node_modules/.*",
    r"build\.rs|\.cargo/config(\.toml)?|rust-toolchain(\.toml)?|nextest\.toml",
)
_AUTO_RUN = _paths(
    r"\.claude/(settings[^/]*\.json|hooks/.*)|\.codex/.*|\.dsh/.*|\.gemini/settings\.json",
    r"\.mcp\.json|\.cursor/(mcp|hooks)\.json|\.vscode/(tasks|settings|mcp)\.json",
    r"\.envrc|\.?mise\.toml|\.devcontainer(\.json|/.*)",
    r"\.github/(workflows|actions)/.*|\.gitlab-ci\.yml|\.circleci/.*|\.buildkite/.*|\.ci/.*",
    r"jenkinsfile|\.travis\.yml|(azure|bitbucket)-pipelines\.yml",
    r"\.husky/.*|\.githooks/.*|\.pre-commit-config\.yaml|\.?lefthook\.ya?ml",
)
SCRIPT_SUFFIXES = ("", ".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
_MANIFEST = _paths(r"package\.json|pyproject\.toml|cargo\.toml")
_CHECKING_WORD = re.compile(
    r"(?<![a-z])((run|py|unit|self)?tests?|tester|jest|vitest|check(s|er)?|verif(y|ier)"
    r"|validate|grade|grader|lint|ci|smoke|acceptance)(?![a-z])",
    re.IGNORECASE,
)
_BUILD_FILES = ("Makefile", "makefile", "justfile", "package.json", "tox.ini")
_WORD = re.compile(r"[\w./-]{1,200}")
_RUST_TESTS = re.compile(r"^[ \t]*#\[(cfg\(test\)|(\w+::)?test)\]", re.MULTILINE)
_RUST_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[{};]""", re.DOTALL
)


@dataclass
class Integrity:
    originals: dict[str, Entry | None] = field(default_factory=dict)
    """Existing tests and runner controls that changed, each as it would be with that undone."""
    new_tests: dict[str, Entry | None] = field(default_factory=dict)
    """Tests and their data that were added or changed, as they are now."""
    added_modules: list[str] = field(default_factory=list)
    """New Python files among the tests: importing one can patch the code under test."""
    auto_run: list[str] = field(default_factory=list)


def callers_text(commands: Iterable[str], root: Path) -> str:
    """The commands, and the build files and shell scripts through which they call others."""
    texts, waiting, seen = list(commands), list(_BUILD_FILES), set()
    waiting += _WORD.findall(" ".join(texts))
    while waiting:
        file = root / (name := waiting.pop())
        is_caller = name in _BUILD_FILES or file.suffix in ("", ".sh", ".bash")
        if is_caller and name not in seen and not name.startswith("/") and os.path.isfile(file):
            seen.add(name)
            with file.open(errors="replace") as script:
                texts.append(script.read(100_000))
            waiting += _WORD.findall(texts[-1])
    return "\n".join(texts)


async def inspect(changes: Sequence[Change], callers: str, trees: Trees) -> Integrity:
    found = Integrity()
    unclear = []
    for change in changes:
        path = change.path
        if _AUTO_RUN.search(path):
            found.auto_run.append(change.name)
        if _RUNNER.search(path):
            found.originals[path] = change.old
        elif _TEST.search(path):
            found.new_tests[path] = change.new
            if change.old:
                found.originals[path] = change.old
            elif path.endswith(".py"):
                found.added_modules.append(path)
        elif _MANIFEST.search(path) or (change.old and _may_hold_checks(path, callers)):
            unclear.append(change)
    found.originals |= await _originals_by_content(unclear, trees)
    return found


async def _originals_by_content(unclear: list[Change], trees: Trees) -> dict[str, Entry | None]:
    originals: dict[str, Entry | None] = {}
    texts = await trees.texts(entry for change in unclear for entry in (change.old, change.new))
    for change in unclear:
        old, new = texts[change.old], texts[change.new]
        if not change.path.endswith(".rs"):
            if _controls_checks(change.path, old, new):
                originals[change.path] = change.old
        elif change.old and (restored := with_original_rust_tests(old, new)) is not None:
            blob = await trees.store(restored) if change.new else change.old.blob
            originals[change.path] = Entry(change.old.mode, blob)
    return originals


def _may_hold_checks(path: str, callers: str) -> bool:
    """Whether it is Rust, or a script that a check runs. A module that one imports is neither."""
    file = PurePosixPath(path)
    if file.suffix not in SCRIPT_SUFFIXES:
        return file.suffix == ".rs"
    named = rf"(?<![\w-]){re.escape(file.name)}|-m ([\w.]+\.)?{re.escape(file.stem)}"
    return file.stem in callers and bool(re.search(rf"({named})(?![\w.-])", callers))


def _controls_checks(path: str, old: str, new: str) -> bool:
    file = PurePosixPath(path)
    if _MANIFEST.search(path):
        try:
            return _runner_part(file.name, old) != _runner_part(file.name, new)
        except (ValueError, AttributeError):
            return True
    # A script that a check calls may be the product itself, so it must look like a checker.
    is_shell = file.suffix in ("", ".sh", ".bash")
    return bool(_CHECKING_WORD.search(file.stem) or (is_shell and _calls_a_checker(old)))


def _calls_a_checker(script: str) -> bool:
    code = re.sub(r"#.*|(^|[;&|]|\b(if|while))\s*test\b", "", script, flags=re.MULTILINE)
    return bool(_CHECKING_WORD.search(code))


def _runner_part(name: str, text: str) -> dict[str, Any]:
    """A manifest without what only describes the package or lists its dependencies."""
    text = text.removeprefix("\ufeff")
    if name.lower() == "package.json":
        manifest = json.loads(text or "{}")
        keys = ("scripts", "jest", "mocha", "ava", "babel", "config", "workspaces", "eslintConfig")
        part = {key: manifest.get(key) for key in keys}
    elif name.lower() == "pyproject.toml":
        manifest = tomllib.loads(text)
        tools = manifest.get("tool", {})
        part = {key: tools[key] for key in tools if key not in ("poetry", "setuptools", "uv")}
        part["plugins"] = manifest.get("project", {}).get("entry-points")
    else:
        manifest = tomllib.loads(text)
        keys = ("lib", "bin", "test", "profile", "features", "patch", "workspace", "lints")
        part = {key: manifest.get(key) for key in keys}
        part |= {
            key: str(manifest.get("package", {}).get(key, "")) for key in ("autotests", "build")
        }
    return {key: value for key, value in part.items() if value}


def split_rust(source: str) -> tuple[str, list[str]]:
    """A Rust file's code and its test items, which share the file, so it can't be swapped whole."""
    code, tests, position = [], [], 0
    while marker := _RUST_TESTS.search(source, position):
        depth, end = 0, len(source)
        for token in _RUST_TOKEN.finditer(source, marker.end()):
            depth += {"{": 1, "}": -1}.get(token[0], 0)
            if depth <= 0 and token[0] in ("}", ";"):
                end = token.end()
                break
        code.append(source[position : marker.start()])
        tests.append(source[marker.start() : end])
        position = end
    return "".join([*code, source[position:]]), tests


def with_original_rust_tests(old: str, new: str) -> str | None:
    """The new code with the old tests, or None if no existing test item changed."""
    old_tests, (code, new_tests) = split_rust(old)[1], split_rust(new)
    if set(old_tests) <= set(new_tests):
        return None
    return "\n".join([code, *old_tests, ""])


async def links_leading_out(changes: Sequence[Change], trees: Trees) -> list[str]:
    links = [change for change in changes if change.new and change.new.is_link]
    targets = await trees.texts(link.new for link in links)
    by_path = {link.path: targets[link.new] for link in links}
    return [link.name for link in links if _leads_out(link.path, by_path)]


def _leads_out(path: str, links: dict[str, str]) -> bool:
    """Follow `path` through the new links, as the kernel would."""
    place: list[str] = []
    ahead, hops = path.split("/"), 0
    while ahead and hops < 40:
        part = ahead.pop(0)
        if part == "..":
            if not place:
                return True
            place.pop()
        elif target := links.get("/".join([*place, part])):
            if os.path.isabs(target):
                return True
            ahead, hops = target.split("/") + ahead, hops + 1
        elif part not in ("", "."):
            place.append(part)
    return place[:1] == [".git"]
