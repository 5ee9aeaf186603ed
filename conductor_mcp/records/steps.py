"""The records that let a new runner go on where another stopped."""

from datetime import datetime

from pydantic import Field

from conductor_mcp.records.answers import Comparison, PeerPlan, Plan, Review
from conductor_mcp.records.base import Record, now
from conductor_mcp.records.status import RunStatus


class Snapshot(Record):
    """snapshot.json"""

    base: str
    """The tree that the work is verified against."""
    start: str
    """The tree that the worker begins with: the base, or a follow-up's unverified earlier work."""
    dependencies: list[str] = []
    empty_folders: list[str] = []


class StoredPlan(Plan, Record):
    """plan.json"""


class StoredReview(Review, Record):
    """review.json"""

    token: str


class StoredPeerPlan(PeerPlan, Record):
    """peer-plan.json"""


class StoredComparison(Comparison, Record):
    """comparison.json"""


class Conversation(Record):
    """conversation.json"""

    id: str | None = None
    billed_usd: float = 0
    """Claude Code reports a conversation's running total, not the cost of a turn."""


class Landing(Record):
    """landing.json: a write to the user's folder, noted before it starts."""

    before: str
    after: str
    undo: bool = False
    complete: bool = False
    private_files: dict[str, int] = {}
    """The permissions of deleted files that not everyone could read, which git does not keep."""


class Carrier(Record):
    """carrier.json: the later run that took this one's unapplied work into the folder."""

    run_id: str


class FollowUp(Record):
    """follow-up.json: the run that took over this one's conversation."""

    run_id: str


class HostTask(Record):
    """task.json: a handle of the MCP tasks extension, with its result once it has one."""

    created: datetime = Field(default_factory=now)
    result: RunStatus | None = None


class Result(Record):
    """result.json: the work as it stood when the run ended, verified or not."""

    tree: str
