"""Where everything lies in the state folder. A queued runner reads this, so: no pydantic."""

import os
import zlib
from pathlib import Path

from conductor_mcp.system.files import is_locked


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs = path / "runs"
        self.queue = path / "queue"
        self.slots = path / "slots"
        self.work = path / "work"
        self.workspaces = path / "workspaces"
        self.request_ids = path / "request-ids"
        self.admission_lock = path / "admission.lock"
        """Held while a run is created, and while runs are removed."""
        self.dsh_home = path / "dsh"
        self.topic = f"state-{zlib.crc32(os.fsencode(path)):08x}"
        """Rung when any run starts, changes state or frees a slot."""

    def create(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(0o700)
        for folder in (self.runs, self.queue, self.slots, self.work, self.request_ids):
            folder.mkdir(exist_ok=True)

    def of_workspace(self, workspace: Path) -> Path:
        return self.workspaces / digest(str(workspace))


class RunFolder:
    def __init__(self, state: StateFolder, run_id: str) -> None:
        self.state = state
        self.id = run_id
        self.path = state.runs / run_id
        self.work = state.work / run_id
        """Checkouts and scratch space, which go when the run ends."""
        self.ticket = state.queue / run_id
        self.runner_lock = self.path / ".runner.lock"
        """Held by the runner for as long as it lives."""
        self.control_lock = self.path / ".control.lock"
        """Held briefly by whoever starts a runner, adds a message or seals the verdict."""
        self.cancel_flag = self.path / ".cancel"
        self.apply_flag = self.path / ".apply"
        self.take_over_flag = self.path / ".take-over"
        self.screen = self.path / "worker-screen.log"
        self.events = self.path / "events.jsonl"
        self.error_log = self.path / "runner-error.log"
        self.report = self.path / "report.md"
        self.patch = self.path / "changes.patch"

    @property
    def has_runner(self) -> bool:
        return is_locked(self.runner_lock)


def digest(text: str) -> str:
    import hashlib  # It loads OpenSSL, which a queued runner has no use for.

    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
