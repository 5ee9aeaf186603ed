"""A run, put together for someone to look at."""

from typing import Literal

from conductor_mcp.records.answers import Plan, Receipt, Review
from conductor_mcp.records.base import Model
from conductor_mcp.records.evidence import Verdict
from conductor_mcp.records.request import Request
from conductor_mcp.records.status import Event, RunStatus

Section = Literal[
    "request", "plan", "attempts", "verdict", "diff", "timeline", "report", "log", "status"
]


class AttemptView(Model):
    agent: str
    number: int
    receipt: Receipt | None
    review: Review | None
    verdict: Verdict | None


class RunView(Model):
    status: RunStatus
    request: Request
    plan: Plan | None
    attempts: list[AttemptView]
    diff: str
    diff_bytes: int
    """The whole patch's size. `diff` is only the start of a very large one."""
    timeline: list[Event]


class Page(Model):
    content: str
    total_bytes: int
    next_offset: int | None


class Screen(Model):
    screen: str
    live: bool
    attach_command: str
    truncated: bool = False
