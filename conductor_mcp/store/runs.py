"""Reading and writing a run's records."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from conductor_mcp.records.base import Record, now
from conductor_mcp.records.errors import Refused, explain
from conductor_mcp.records.evidence import Attempt, Evidence, ReplacedCheck, StoredReceipt, Verdict
from conductor_mcp.records.history import Lessons, Retrospective
from conductor_mcp.records.request import Message, Request
from conductor_mcp.records.status import Event, EventKind, StoredStatus
from conductor_mcp.records.steps import (
    Carrier,
    Conversation,
    FollowUp,
    HostTask,
    Landing,
    Result,
    Snapshot,
    StoredComparison,
    StoredPeerPlan,
    StoredPlan,
    StoredReview,
)
from conductor_mcp.store.layout import RunFolder, StateFolder
from conductor_mcp.system.bell import ring
from conductor_mcp.system.files import remove, write_atomically
from conductor_mcp.system.text import encodable, listing, one_line
from conductor_mcp.system.tmux import socket_of

R = TypeVar("R", bound=Record)
RUN_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{10}")
FILE_NAMES: dict[type[Record], str] = {
    Request: "request.json",
    StoredStatus: "status.json",
    Snapshot: "snapshot.json",
    StoredPlan: "plan.json",
    ReplacedCheck: "replacement.json",
    Verdict: "verdict.json",
    Result: "result.json",
    Landing: "landing.json",
    Carrier: "carrier.json",
    FollowUp: "follow-up.json",
    StoredPeerPlan: "peer-plan.json",
    StoredComparison: "comparison.json",
    Lessons: "lessons.json",
    Retrospective: "retrospective.json",
    HostTask: "task.json",
    Conversation: "conversation.json",
    Attempt: "attempt.json",
    StoredReceipt: "receipt.json",
    Evidence: "evidence.json",
    StoredReview: "review.json",
}


class Shelf:
    """A folder that holds at most one record of each kind."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, kind: type[R]) -> R | None:
        try:
            return self.read(kind)
        except Missing:
            return None

    def read(self, kind: type[R]) -> R:
        return _load(self.path / FILE_NAMES[kind], kind)

    def put(self, record: R, *, durable: bool = True) -> R:
        data = record.model_dump_json(indent=2).encode() + b"\n"
        write_atomically(self.path / FILE_NAMES[type(record)], data, durable=durable)
        return record

    def put_text(self, name: str, text: str) -> None:
        write_atomically(self.path / name, encodable(text).encode(), durable=False)

    def append_text(self, name: str, text: str) -> None:
        file = self.path / name
        earlier = file.read_bytes().decode() + "\n\n---\n\n" if file.exists() else ""
        self.put_text(name, earlier + text)


class Missing(Refused):
    def __init__(self, path: Path) -> None:
        super().__init__("storage", f"{path} is missing, so the run is damaged. Remove its folder.")


def _load(path: Path, kind: type[R]) -> R:
    try:
        return kind.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(path) from None
    except ValidationError as error:
        raise Refused(
            "storage",
            f"{path} is corrupt, or from a newer release ({explain(error)}). "
            "Upgrade conductor-mcp, or remove the folder that holds it.",
        ) from None


def _is_called(run_id: str, name: str) -> bool:
    return run_id.startswith(name) or (len(name) >= 4 and run_id.endswith(name))


class Run(RunFolder, Shelf):
    @classmethod
    def new(cls, state: StateFolder) -> "Run":
        """A run that has no folder yet. Ids sort by the time they were made."""
        time = now()
        return cls(state, f"{time:%Y%m%d-%H%M%S}-{time.microsecond // 16:04x}{os.urandom(3).hex()}")

    def create(self, request: Request) -> None:
        """Make the run's folder appear whole."""
        draft = Shelf(self.state.work / f"{self.id}.draft")
        try:
            draft.put(request)
            draft.put(_first_status(self.id, request), durable=False)
            draft.put_text("user-prompt.md", request.prompt)
            draft.path.rename(self.path)
        finally:
            remove(draft.path)

    @classmethod
    def find(cls, state: StateFolder, name: str | None) -> "Run":
        """The run whose id starts or ends with `name`; the latest for None."""
        prefix = (name or "").strip().lower()
        if RUN_ID.fullmatch(prefix) and (state.runs / prefix).is_dir():
            return cls(state, prefix)
        matches = [run_id for run_id in run_ids(state) if _is_called(run_id, prefix)]
        if name is None and not matches:
            raise Refused("unknown_run", "There are no runs yet. Delegate a task first.")
        if name is None or (prefix and len(matches) == 1):
            return cls(state, matches[0])
        if prefix and matches:
            message = f"The run id {prefix!r} is ambiguous: {listing(matches, 5)}. Give more of it."
            raise Refused("unknown_run", message)
        message = f"Unknown run id {one_line(name, 80)!r}. List the runs to find the right one."
        raise Refused("unknown_run", message)

    @cached_property
    def request(self) -> Request:
        return self.read(Request)

    @property
    def status(self) -> StoredStatus:
        try:
            return self.read(StoredStatus)
        except Refused:
            # Only a settled status is flushed to disk, so a power cut can leave any other empty.
            file = self.path / FILE_NAMES[StoredStatus]
            if not file.exists() or file.read_bytes().strip(b"\0"):
                raise
            return _first_status(self.id, self.request)

    @property
    def has_landed(self) -> bool:
        """Whether the work is in the folder, by this run or by a later one that built on it."""
        verdict, carrier = self.status.verdict, self.get(Carrier)
        if verdict and verdict.applied:
            return True
        later = self.sibling(carrier.run_id) if carrier else None
        return later is not None and (not later.path.exists() or later.has_landed)

    def publish(self, status: StoredStatus, *, new_state: bool = True) -> None:
        self.put(status, durable=new_state and status.settled)
        ring(self.id)
        if new_state:
            ring(self.state.topic)

    def clear_up(self) -> None:
        """Remove all that the run has outside its own directory."""
        self.ticket.unlink(missing_ok=True)
        socket_of(self.id).unlink(missing_ok=True)
        remove(self.work)

    def sibling(self, run_id: str) -> "Run":
        return Run(self.state, run_id)

    @cached_property
    def lineage(self) -> list["Run"]:
        """The runs of this conversation that are still stored, oldest first, down to this one."""
        earlier = self.request.follows and self.sibling(self.request.follows)
        return [*earlier.lineage, self] if earlier and earlier.path.exists() else [self]

    def of_agent(self, agent: str) -> Shelf:
        return Shelf(self.path / "attempts" / agent)

    def attempt(self, agent: str, number: int) -> Shelf:
        return Shelf(self.of_agent(agent).path / str(number))

    def attempts(self) -> Iterator[tuple[str, int, Shelf]]:
        found = (path.parent for path in self.path.glob("attempts/*/*/attempt.json"))
        for path in sorted(found, key=lambda path: (path.parent.name, int(path.name))):
            yield path.parent.name, int(path.name), Shelf(path)

    def messages(self) -> list[Message]:
        return [_load(path, Message) for path in sorted(self.path.glob("messages/[0-9]*.json"))]

    def add_message(self, message: Message) -> None:
        """Call with the control lock held."""
        path = self.path / f"messages/{len(self.messages()) + 1:04}.json"
        write_atomically(path, message.model_dump_json().encode())
        ring(self.id)

    def read_events(
        self, offset: int = 0, kinds: Sequence[EventKind] = ()
    ) -> tuple[list[Event], int]:
        """The events after byte `offset`, and the offset to go on from."""
        events: list[Event] = []
        marks = [f'"kind":"{kind}"'.encode() for kind in kinds] or [b""]
        if not self.events.exists():
            return events, offset
        with self.events.open("rb") as file:
            file.seek(offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                offset += len(line)
                if any(mark in line for mark in marks):
                    with suppress(ValidationError):  # A crash cut the line short.
                        events.append(Event.model_validate_json(line))
        return events, offset


def _first_status(run_id: str, request: Request) -> StoredStatus:
    agent = None if request.agent == "auto" else request.agent
    return StoredStatus(run_id=run_id, agent=agent, manager=request.manager)


def run_ids(state: StateFolder) -> list[str]:
    """Newest first."""
    names = os.listdir(state.runs) if state.runs.is_dir() else []
    return sorted(filter(RUN_ID.fullmatch, names), reverse=True)
