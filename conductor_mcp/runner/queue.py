"""A first-come queue for all runners on one state folder. It is made of locks, so a runner that
dies leaves it by itself. Standard library only: this is all that a queued run holds in memory.
"""

import json
import os
import time
from collections.abc import Iterator, Sequence
from io import FileIO

from conductor_mcp.store.layout import RunFolder
from conductor_mcp.system.bell import Bell, ring
from conductor_mcp.system.files import try_lock


def join(run: RunFolder) -> None:
    run.ticket.touch()


def position(run: RunFolder) -> int | None:
    return 1 + sum(1 for _ in _ahead(run)) if run.ticket.exists() else None


def wait_for_turn(
    run: RunFolder, after: Sequence[str], slots: int, deadline: float | None
) -> FileIO | None:
    """Return a slot, or None if the run has only to record that it will not go on."""
    try:
        with Bell(run.state.topic) as bell:
            while not (run.cancel_flag.exists() or (deadline and time.time() > deadline)):
                states = [_end_state(RunFolder(run.state, other)) for other in after]
                if set(states) - {None, "accepted"}:
                    break
                if all(states):
                    join(run)
                    if not any(_ahead(run)) and (slot := _free_slot(run, slots)):
                        return slot
                bell.block()
        return None
    finally:
        run.ticket.unlink(missing_ok=True)
        ring(run.state.topic)


def _ahead(run: RunFolder) -> Iterator[RunFolder]:
    earlier = sorted((name for name in os.listdir(run.state.queue) if name < run.id), reverse=True)
    return (other for name in earlier if (other := RunFolder(run.state, name)).has_runner)


def _free_slot(run: RunFolder, slots: int) -> FileIO | None:
    return next(filter(None, (try_lock(run.state.slots / str(n)) for n in range(slots))), None)


def _end_state(run: RunFolder) -> str | None:
    try:
        status = json.loads((run.path / "status.json").read_bytes())
        return str(status["state"]) if status["done"] else None
    except (OSError, ValueError, LookupError, TypeError):
        return "damaged"
