"""One Agent protocol, and the coding agents that speak it."""

from collections.abc import Mapping

from conductor_mcp.agents.base import Agent
from conductor_mcp.agents.claude import Claude
from conductor_mcp.agents.codex import Codex
from conductor_mcp.agents.dsh import Dsh
from conductor_mcp.records.base import AgentName

AGENTS: Mapping[AgentName, type[Agent]] = {kind.name: kind for kind in (Claude, Codex, Dsh)}
