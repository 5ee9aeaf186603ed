"""Where an agent works, as what, and whom it tells."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from conductor_mcp.records.base import Role
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import Event, Usage
from conductor_mcp.records.steps import Conversation
from conductor_mcp.system.sandbox import Sandbox


def ignore(_: object) -> None:
    pass


@dataclass(frozen=True)
class Seat:
    role: Role
    sandbox: Sandbox
    private: Path
    """A folder for the agent's launch files, which its commands cannot write."""
    settings: Settings
    emit: Callable[[Event], None] = ignore
    spend: Callable[[Usage], None] = ignore
    save: Callable[[Conversation], object] = ignore
    model: str | None = None

    @property
    def writes(self) -> bool:
        """Any other role is read-only, and loads no instructions from the project."""
        return self.role == "worker"
