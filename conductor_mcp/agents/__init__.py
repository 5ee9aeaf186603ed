"""One Agent protocol, and the coding agents that speak it.

Each `AgentName` has a module and a class of that name here, such as `codex.Codex`.
"""

from collections.abc import Mapping
from importlib import import_module

from conductor_mcp.agents.base import Agent
from conductor_mcp.records.base import AGENT_NAMES, AgentName


def _load(name: AgentName) -> type[Agent]:
    kind: type[Agent] = getattr(import_module(f"{__name__}.{name}"), name.capitalize())
    return kind


AGENTS: Mapping[AgentName, type[Agent]] = {name: _load(name) for name in AGENT_NAMES}
