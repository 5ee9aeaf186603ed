"""Where a run stands, and what happened in it."""

from datetime import datetime
from typing import Literal, Self

from pydantic import Field

from conductor_mcp.records.answers import Comparison, PeerPlan
from conductor_mcp.records.base import AgentName, Model, Record, Role, now
from conductor_mcp.records.errors import ErrorCode
from conductor_mcp.records.evidence import Verdict

EndState = Literal["accepted", "rejected", "failed", "cancelled", "planned"]
State = Literal["queued", "planning", "working", "verifying", "needs_input", EndState]
MAX_RESUMES = 3


class Usage(Model):
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None

    def __add__(self, other: Self) -> "Usage":
        costs = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cost_usd=round(sum(costs), 6) if costs else None,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.cached_tokens + self.output_tokens


class RunError(Model):
    code: ErrorCode
    message: str


class Candidate(Model):
    """One worker's part in a run. A race or a failover has several."""

    outcome: str = "working"
    usage: Usage = Field(default_factory=Usage)


class Progress(Model):
    run_id: str
    state: State = "queued"
    done: bool = False
    agent: AgentName | None = None
    manager: AgentName | None = None
    attempt: int = 0
    activity: str = "Starting"
    question: str | None = None
    verdict: Verdict | None = None
    error: RunError | None = None
    usage: dict[Role, Usage] = {}
    candidates: dict[AgentName, Candidate] = {}
    peer_plan: PeerPlan | None = None
    comparison: Comparison | None = None

    @property
    def settled(self) -> bool:
        """Whether nothing more will happen until the caller acts."""
        return self.done or self.state == "needs_input"


class StoredStatus(Progress, Record):
    """status.json"""

    updated: datetime = Field(default_factory=now)
    phase_seconds: dict[State, float] = {}
    deadline: float | None = None
    seconds_left: float | None = None
    """What remained of the time limit when the clock last stopped."""
    resumes: int = 0


class RunStatus(Progress):
    """Where a run stands, and what to do next."""

    next_step: str
    queue_position: int | None = None
    follows: str | None = None
    state_directory: str
    attach_command: str
    truncated: bool = False


EventKind = Literal[
    "state", "note", "said", "command", "output", "edit", "read", "retry", "check", "invalid"
]


class Event(Record):
    """One line of events.jsonl."""

    time: datetime = Field(default_factory=now)
    source: Literal["conductor", Role] = "conductor"
    agent: AgentName | None = None
    kind: EventKind
    text: str
    state: State | None = None
    ok: bool | None = None
