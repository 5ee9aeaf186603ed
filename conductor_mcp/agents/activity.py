"""What an agent does during a turn, in terms that all agents share, and the limits on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

import anyio

from conductor_mcp.agents.seat import Seat
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Fault
from conductor_mcp.records.status import Event, EventKind
from conductor_mcp.system.text import clip, one_line

MAX_ADVISOR_STEPS = 150


class NoValidAnswer(Fault):
    def __init__(self, title: str, problem: str) -> None:
        super().__init__("agent_crashed", f"{title} gave no valid answer: {problem}")
        self.transient = False


class Activity:
    """An adapter translates its agent's events into calls of these methods."""

    def __init__(self, seat: Seat, name: AgentName, title: str) -> None:
        self.commands: dict[str, bool] = {}
        """Each command that has ended, and whether it succeeded the last time."""
        self.refusals = 0
        """How often the model has refused the login since the last progress."""
        self.steps = 0
        self._seat, self._name, self._title = seat, name, title
        self._redact = seat.sandbox.environment.redact
        self._running: dict[str, str] = {}
        self._stall: anyio.CancelScope | None = None

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Raises Fault if the block goes too long without progress."""
        self._running.clear()
        with anyio.CancelScope() as self._stall:
            self.progressed()
            yield
        if self._stall.cancelled_caught:
            limit = self._seat.settings.stall_seconds
            raise Fault(
                "stalled", f"{self._title} used no tool and gave no answer for {limit:g} s."
            )

    def progressed(self) -> None:
        """Only tool use is progress; talk is not. A command may be quiet for as long as it runs."""
        limit = inf if self._running else self._seat.settings.stall_seconds
        if self._stall:
            self._stall.deadline = anyio.current_time() + limit
        self.refusals = 0

    def tell(self, kind: EventKind, text: str, ok: bool | None = None) -> None:
        text = clip(self._redact(text), 2000)
        self._seat.emit(
            Event(source=self._seat.role, agent=self._name, kind=kind, text=text, ok=ok)
        )

    def used_tool(self, kind: EventKind, text: str) -> None:
        self.steps += 1
        if not self._seat.writes and self.steps > MAX_ADVISOR_STEPS:
            raise NoValidAnswer(self._title, f"it took more than {MAX_ADVISOR_STEPS} steps")
        self.progressed()
        self.tell(kind, text.removeprefix(f"{self._seat.sandbox.root}/"))

    def command_started(self, call_id: str, command: str) -> None:
        self._running[call_id] = command
        self.used_tool("command", command)

    def tool_ended(self, call_id: str, output: str, succeeded: bool) -> None:
        command = self._running.pop(call_id, None)
        self.progressed()
        if command is None:
            return
        if not self.commands and output.startswith(("bwrap: ", "sandbox-exec: ")):
            cause = f"{self._title}'s sandbox cannot start: {one_line(output)}"
            raise Fault("agent_unavailable", f"{cause}. Run: conductor-mcp doctor")
        self.commands[self._redact(command[:2000])] = succeeded
        self.tell("output", output, succeeded)
