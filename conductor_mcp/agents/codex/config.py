"""The user's own Codex configuration, and what a seat overrides in it."""

import json
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path

from conductor_mcp.agents.schema import Json
from conductor_mcp.agents.seat import Seat
from conductor_mcp.records.settings import Settings
from conductor_mcp.system.sandbox import listening_sockets

_PROFILE = "conductor-mcp"
_FEATURES_OFF = (
    *("apps", "plugins", "hooks"),  # They act outside the sandbox.
    "shell_snapshot",  # It saves the environment, keys included, where commands can read it.
    "goals",  # A goal starts further turns, which change the files after the receipt.
    "unbounded_connection_retries",
)


def folder(settings: Settings) -> Path:
    return Path(settings.env.get("CODEX_HOME") or settings.home / ".codex").expanduser()


def saved(settings: Settings) -> Json:
    # Codex itself reports a config that it cannot parse.
    with suppress(OSError, ValueError):
        return tomllib.loads((folder(settings) / "config.toml").read_text("utf-8-sig"))
    return {}


def dotenv_names(settings: Settings) -> list[str]:
    """The variables that Codex loads into its own environment."""
    with suppress(OSError):
        text = (folder(settings) / ".env").read_text("utf-8-sig", "replace")
        return re.findall(r"^\s*(?:export\s+)?(\w+)\s*=", text, re.MULTILINE)
    return []


def profile(seat: Seat) -> str:
    return ":danger-full-access" if seat.writes and not seat.sandbox.confines else _PROFILE


def options(seat: Seat) -> list[str]:
    overrides = _overrides(seat).items()
    return [word for name, value in overrides for word in ("-c", f"{name}={_toml(value)}")]


def _overrides(seat: Seat) -> Json:
    sandbox, theirs = seat.sandbox, saved(seat.settings)
    online = sandbox.network and seat.writes
    # With the network simply off, Codex also forbids loopback and asyncio's wake-up socket.
    # Its proxy, with no domain allowed, gives commands a loopback of their own instead.
    network = {"enabled": seat.writes, "allow_local_binding": True, "domains": {}}
    overrides: Json = {
        "default_permissions": profile(seat),
        f"permissions.{_PROFILE}": {"filesystem": _files(seat, online), "network": network},
        "features.network_proxy": seat.writes and sandbox.confines and not online,
        **{f"features.{feature}": False for feature in _FEATURES_OFF},
        "agents.enabled": False,  # A subagent's commands and tokens would go unseen.
        "allow_login_shell": False,  # A profile may export keys, and resets PATH.
        "shell_environment_policy.exclude": _excluded(seat, theirs),
        "shell_environment_policy.set": sandbox.own_variables,
        "check_for_update_on_startup": False,
        "notify": [],
    }
    if servers := theirs.get("mcp_servers"):
        overrides["mcp_servers"] = {name: {"enabled": False} for name in servers}
    if not online:
        overrides["web_search"] = "disabled"
    if seat.model:
        overrides["model"] = seat.model
    if not seat.writes:
        overrides["projects"] = {str(sandbox.root): {"trust_level": "untrusted"}}
        overrides["skills.include_instructions"] = False
    # Codex would start a sandbox only to find that the project has no instructions.
    names = ["AGENTS.md", "AGENTS.override.md", *theirs.get("project_doc_fallback_filenames", [])]
    if not (seat.writes and any(os.path.lexists(sandbox.checkout / name) for name in names)):
        overrides["project_doc_max_bytes"] = 0
    return overrides


def _files(seat: Seat, online: bool) -> dict[str, str]:
    sandbox, files = seat.sandbox, {":root": "read"}
    if seat.writes:
        places = (sandbox.root, sandbox.root / ".git", sandbox.tmp)
        files |= dict.fromkeys(map(str, places), "write")
    hidden = [*sandbox.unreadable, *(listening_sockets() if online else [])]
    return files | {str(path): "deny" for path in hidden if not path.is_relative_to(sandbox.root)}


def _excluded(seat: Seat, theirs: Json) -> list[str]:
    """Our list replaces the user's, in either of its two forms, so it takes theirs in."""
    policy, environment = theirs.get("shell_environment_policy", {}), seat.sandbox.environment
    filtered = (name for name, action in policy.get("filters", {}).items() if action == "exclude")
    ours = (*environment.secrets, *environment.key_names, *dotenv_names(seat.settings))
    return sorted({*ours, *policy.get("exclude", []), *filtered})


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(k)}={_toml(v)}" for k, v in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
