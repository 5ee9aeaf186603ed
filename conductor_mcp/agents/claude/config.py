"""The user's own Claude Code settings, and the ones that a seat runs with."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conductor_mcp.agents.schema import Json
from conductor_mcp.agents.seat import Seat
from conductor_mcp.records.answers import without_nulls
from conductor_mcp.records.settings import Settings

_KEPT = (
    *("model", "modelOverrides", "modelSettings", "effortLevel", "alwaysThinkingEnabled"),
    *("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "gcpAuthRefresh"),
    "forceLoginMethod",
)
"""What `--restricted` drops along with the user's hooks and permissions, and we put back."""


def folder(settings: Settings) -> Path:
    return Path(settings.env.get("CLAUDE_CONFIG_DIR") or settings.home / ".claude").expanduser()


def account_file(settings: Settings) -> Path:
    moved = settings.env.get("CLAUDE_CONFIG_DIR")
    return (folder(settings) if moved else settings.home) / ".claude.json"


def saved(settings: Settings) -> Json:
    # Claude Code itself passes over a settings file that it cannot parse.
    with suppress(OSError, ValueError, TypeError):
        text = (folder(settings) / "settings.json").read_text("utf-8-sig")
        return dict(json.loads(text, object_hook=without_nulls))
    return {}


def variables(seat: Seat, theirs: Json) -> dict[str, str]:
    sandbox = seat.sandbox
    env = {"CLAUDE_CODE_MAX_RETRIES": "5"} | sandbox.agent_env
    env |= {name: str(value) for name, value in theirs.get("env", {}).items()}
    env |= {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1", "DISABLE_AUTOUPDATER": "1"}
    # Memories would outlive the checkout, and we take our own diff.
    env |= {"CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1", "CLAUDE_CODE_BASH_EDIT_DIFF": "0"}
    # That mode denies every edit and litters the checkout. The sandbox hides the keys instead.
    env["CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"] = "0"
    if sandbox.mounts:
        env["CLAUDE_CODE_TMPDIR"] = str(sandbox.tmp)
    else:  # It makes sockets there, and the scratch folder's own path is too long for one.
        env["TMPDIR"] = sandbox.environment.variables.get("TMPDIR", "/tmp")
    instructions = "ADDITIONAL_DIRECTORIES_CLAUDE_MD" if seat.writes else "DISABLE_CLAUDE_MDS"
    return env | {f"CLAUDE_CODE_{instructions}": "1"}


def of_seat(seat: Seat, theirs: Json, env: Mapping[str, str]) -> Json:
    """What the user has forbidden stays forbidden. What they have allowed is not carried over."""
    sandbox = seat.sandbox
    config = {name: theirs[name] for name in _KEPT if name in theirs}
    config["permissions"] = {"deny": theirs.get("permissions", {}).get("deny", [])}
    if not seat.writes:
        return config
    # Bash may run unasked only because the sandbox below confines it, or fails the launch.
    config["permissions"]["allow"] = ["Bash"]
    denied = theirs.get("sandbox", {}).get("filesystem", {}).get("denyRead", [])
    # Even those that do not exist yet: it backs its login up as it starts.
    hidden = {*sandbox.unreadable, *map(Path.resolve, sandbox.secret_files), seat.private}
    secrets = replace(sandbox.environment, variables=env).secrets
    config["sandbox"] = {
        "enabled": sandbox.confines,
        "failIfUnavailable": sandbox.confines,
        "autoAllowBashIfSandboxed": True,
        "allowUnsandboxedCommands": False,
        "filesystem": {
            "denyRead": [*sorted(map(str, hidden)), *denied],
            "allowWrite": [str(sandbox.tmp)],
        },
        "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in secrets]},
        "network": {"allowedDomains": ["*"] if sandbox.network else []},
    }
    return config
