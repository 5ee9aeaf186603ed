"""An environment made from nothing: scratch home, dummy keys, and the real agents."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

_WHEELS = {
    "claude": ("claude_agent_sdk", "_bundled/claude"),
    "codex": ("codex_cli_bin", "bin/codex"),
}
_CODEX_CONFIG = """model_provider = "scripted"
check_for_update_on_startup = false
[analytics]
enabled = false
[feedback]
enabled = false
[features]
plugins = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}/v1"
env_key = "SCRIPTED_CODEX_KEY"
wire_api = "responses"
"""


def real_binary(agent: str) -> str | None:
    """The maker's binary, from its wheel if that is installed, or else from PATH."""
    package, path = _WHEELS[agent]
    spec = importlib.util.find_spec(package)
    return str(Path(spec.origin).parent / path) if spec and spec.origin else shutil.which(agent)


def make_world(root: Path, model_url: str) -> dict[str, str]:
    """Lay out a home under `root`, and return the variables of a process that lives there."""
    home = root / "home"
    (home / ".codex").mkdir(parents=True)
    (home / ".codex/config.toml").write_text(_CODEX_CONFIG.format(url=model_url))
    tools = (shutil.which(name) for name in ("node", "tmux", "git", "bwrap", "socat"))
    folders = [os.path.dirname(path) for path in (sys.executable, *tools) if path]
    return {
        "HOME": str(home),
        "PATH": os.pathsep.join(dict.fromkeys([*folders, "/usr/bin", "/bin"])),
        "LANG": "C.UTF-8",
        "CONDUCTOR_STATE_DIR": str(root / "state"),
        "CONDUCTOR_CLAUDE_BIN": real_binary("claude") or "claude-is-not-installed",
        "CONDUCTOR_CODEX_BIN": real_binary("codex") or "codex-is-not-installed",
        "ANTHROPIC_BASE_URL": model_url,
        "ANTHROPIC_API_KEY": "dummy-anthropic-key",
        "DEEPSEEK_BASE_URL": model_url,
        "DEEPSEEK_API_KEY": "dummy-deepseek-key",
        "SCRIPTED_CODEX_KEY": "dummy-codex-key",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DSH_TELEMETRY_DISABLED": "1",
    }
