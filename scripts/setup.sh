#!/usr/bin/env bash
# Install what is missing, and say so.
#   tools   the programs that the server needs, and uv
#   agents  also .venv, with the project and the makers' builds of Claude Code and Codex
#   dev     also all that the tests need
set -euo pipefail
cd "$(dirname "$0")/.."
level=$1
export PATH="$PWD/.tools/bin:$PATH"

missing=()
want() { command -v "$1" >/dev/null || missing+=("${2:-$1}"); }

install_missing() {
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}"
  local sudo=sudo
  [ "$(id -u)" != 0 ] || sudo=
  if [ "$(uname)" = Darwin ]; then
    brew install "${missing[@]}"
  elif command -v apt-get >/dev/null; then
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
  elif command -v dnf >/dev/null; then
    $sudo dnf install -y "${missing[@]}"
  else
    echo "Install ${missing[*]} with your package manager, then run this again." >&2
    exit 1
  fi
}

want git
want tmux
if [ "$(uname)" = Darwin ]; then
  want uv
  [ "$level" != dev ] || { want npm node; want cargo rust; }
else
  want bwrap bubblewrap
  want socat
  command -v uv >/dev/null || python3 -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  [ "$level" != dev ] || { want curl; want npm; want cargo; want chromium; }
fi
install_missing

if ! command -v uv >/dev/null; then
  echo "Installing uv into .tools"
  python3 -m venv .tools/uv
  .tools/uv/bin/pip install --quiet uv
  mkdir -p .tools/bin
  ln -sf ../uv/bin/uv .tools/bin/uv
fi
[ "$level" != tools ] || exit 0

stale() { [ ! -e "$1" ] || [ -n "$(find "${@:2}" -newer "$1")" ]; }

if stale ".venv/.$level" pyproject.toml constraints.txt; then
  echo "Installing the Python packages into .venv, with the makers' Claude Code and Codex"
  uv venv --quiet --allow-existing .venv
  uv pip install --quiet --python .venv --compile-bytecode -c constraints.txt -e . --group "$level"
  touch .venv/.agents ".venv/.$level"
fi

[ "$level" = dev ] || exit 0

# The MCP conformance suite needs Node 22; its test is skipped without it.
if [ "$(node -p 'parseInt(process.versions.node)')" -lt 22 ] && command -v micromamba >/dev/null; then
  echo "Installing Node 22 into .tools"
  micromamba create --quiet --yes --prefix "$PWD/.tools/node" -c conda-forge nodejs=22 >/dev/null
  mkdir -p .tools/bin
  ln -sf ../node/bin/node .tools/bin/node
fi

if stale tests/node/node_modules/.installed tests/node/package.json; then
  echo "Installing Jest, Vitest and the MCP tools into tests/node"
  npm install --prefix tests/node --no-package-lock --no-audit --no-fund --loglevel=error
  touch tests/node/node_modules/.installed
fi
