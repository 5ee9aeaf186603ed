"""What the conductor itself saw, and the verdict drawn from it."""

from typing import Literal

from conductor_mcp.records.answers import Criterion, Receipt, Replacement
from conductor_mcp.records.base import AgentName, Model, Record


class Attempt(Record):
    """attempt.json: the token that the worker's next receipt will be bound to."""

    token: str


class StoredReceipt(Receipt, Record):
    """receipt.json"""

    token: str
    tree: str
    messages_heard: int = 0
    commands: dict[str, bool] = {}
    """Each command that the worker ran, and whether it succeeded the last time."""
    ignored_files: list[str] = []
    by_person: bool = False


class Outcome(Model):
    """One run of one command on one tree."""

    exit_code: int | None
    """None if it ran out of time."""
    output: str = ""
    seconds: float = 0
    tests: str | None = None
    """A count of the tests that were reported, if any were."""
    lost_tests: list[str] = []
    """Tests that ran on the base and now are gone or skipped."""
    faults: list[str] = []
    """Why the exit code cannot be believed."""

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not self.faults

    @property
    def passed(self) -> bool:
        return self.succeeded and not self.lost_tests


class Trial(Model):
    """One check, run on every tree that bears on it."""

    criterion: Criterion
    before: Outcome
    after: Outcome
    restored: Outcome | None = None
    """On the result with the base's version of `restored_files`."""
    restored_files: list[str] = []
    needs_no_change: bool = False
    """It passes on the base once the new tests are added, so it proves nothing."""

    @property
    def needs_approval(self) -> bool:
        return bool(self.after.lost_tests) or not (self.restored is None or self.restored.passed)


class Evidence(Record):
    """evidence.json"""

    token: str
    tree: str
    artifacts: list[str]
    trials: list[Trial]
    auto_run_files: list[str] = []
    """Changed files that the user's tools execute unasked."""
    outside: list[str] = []
    """Artifacts, real or claimed, that lead out of the workspace."""
    mismatches: list[str] = []


class ReplacedCheck(Replacement, Record):
    """replacement.json"""

    original: str


class Check(Model):
    criterion_id: str
    criterion: str
    method: Literal["command", "review"]
    author: Literal["caller", "planner", "reviewer"]
    command: str | None = None
    passed: bool
    passed_on_base: bool | None = None
    proves_change: bool = False
    evidence: str


class Verdict(Record):
    """verdict.json"""

    status: Literal["accepted", "rejected"]
    agent: AgentName
    manager: AgentName
    attempts: int
    summary: str
    worker_report: str = ""
    artifacts: list[str] = []
    checks: list[Check] = []
    remaining_issues: list[str] = []
    mismatches: list[str] = []
    notes: list[str] = []
    tree: str
    applied: bool = False
    not_applied_reason: str | None = None
