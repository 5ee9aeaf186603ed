"""Which agents this machine has, and which of them takes a role."""

import re
import sys
from pathlib import Path

from conductor_mcp.agents import AGENTS
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Refused
from conductor_mcp.records.settings import Settings
from conductor_mcp.system.environment import credential_files, require


def available(settings: Settings) -> list[AgentName]:
    """The agents that could work, those with a login that we can see first."""
    usable = [name for name, kind in AGENTS.items() if kind.usable(settings)]
    return sorted(usable, key=lambda name: not AGENTS[name].has_login(settings))


def require_agent(name: AgentName, settings: Settings, *, to_work: bool) -> None:
    kind = AGENTS[name]
    if kind.locate(settings) is None:
        raise Refused("missing_tool", kind.not_found(settings))
    if not kind.usable(settings):
        raise Refused("missing_tool", f"{kind.title} has no key. {kind.login_hint}")
    if to_work and settings.sandbox and sys.platform == "linux":
        for program in kind.needs:
            require(program, settings)


def choose_manager(settings: Settings) -> AgentName:
    """A manager that was set is never swapped. Otherwise DSH, if it has a key."""
    if settings.manager != "auto":
        require_agent(settings.manager, settings, to_work=False)
        return settings.manager
    if AGENTS["dsh"].has_login(settings):
        require_agent("dsh", settings, to_work=False)
        return "dsh"
    for name in available(settings):
        return name
    raise Refused(
        "missing_tool",
        f"No agent can plan and review. Put DEEPSEEK_API_KEY under [env] in {settings.config_file},"
        " or install Claude Code or Codex (or set CONDUCTOR_CLAUDE_BIN or CONDUCTOR_CODEX_BIN).",
    )


def mentioned_in(prompt: str) -> list[AgentName]:
    # Letters only, not \b: Chinese and Japanese put no space around a name. CLAUDE.md is a file.
    return [name for name in AGENTS if re.search(rf"(?i)(?<![a-z.]){name}(?![a-z]|\.md)", prompt)]


def key_names(settings: Settings) -> list[str]:
    return sorted({name for kind in AGENTS.values() for name in kind.key_names(settings)})


def secret_files(settings: Settings) -> list[Path]:
    logins = (path for kind in AGENTS.values() for path in kind.login_files(settings))
    return [*credential_files(settings), *logins]
