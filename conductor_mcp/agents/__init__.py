"""One Agent protocol, and the coding agents that speak it.

An agent is the subclass of `Agent` in the module here that bears its `AgentName`.
"""

from collections.abc import Mapping
from importlib import import_module

from conductor_mcp.agents.base import Agent
from conductor_mcp.records.base import AGENT_NAMES, AgentName


def _load(name: AgentName) -> type[Agent]:
    found = vars(import_module(f"{__name__}.{name}")).values()
    agents = (each for each in found if isinstance(each, type) and issubclass(each, Agent))
    return next(kind for kind in agents if getattr(kind, "name", None) == name)


AGENTS: Mapping[AgentName, type[Agent]] = {name: _load(name) for name in AGENT_NAMES}
