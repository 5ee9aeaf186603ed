"""What is known across runs."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field

from conductor_mcp.records.base import AgentName, Model, Record, now
from conductor_mcp.records.request import AbsolutePath, Agent, RunIds
from conductor_mcp.records.settings import lower
from conductor_mcp.records.status import State

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def _age_or_time(value: Any) -> Any:
    if isinstance(value, str) and (age := re.fullmatch(r"(\d{1,4}) ?([mhdw])", lower(value))):
        return now() - timedelta(**{_UNITS[age[2]]: int(age[1])})
    return value


Moment = Annotated[datetime, BeforeValidator(_age_or_time)]


class Filter(Model):
    """Which runs are meant. A time is ISO 8601 (local, without a zone), or an age such as 2h."""

    model_config = ConfigDict(extra="forbid")

    state: Annotated[State | None, BeforeValidator(lower)] = None
    workspace: AbsolutePath | None = None
    agent: Agent | None = None
    caller: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    run_ids: RunIds = []


class RunSummary(Model):
    run_id: str
    state: State
    done: bool
    agent: AgentName | None
    caller: str | None
    workspace: str
    created: datetime
    title: str
    activity: str


class RunList(Model):
    runs: list[RunSummary]
    total: int
    next_offset: int | None = None


class Tally(Model):
    runs: int
    accepted: int
    first_try: int
    tokens: int
    cost_usd: float | None


class Stats(Model):
    total: Tally
    by_agent: dict[str, Tally]
    by_day: dict[str, Tally]
    mean_phase_seconds: dict[str, float]
    failures: dict[str, int]


class Retrospective(Record):
    """retrospective.json: each thing that went wrong, by fingerprint, with its evidence."""

    findings: dict[str, str]


class Lesson(Model):
    id: str
    workspace: str
    text: str
    fingerprint: str
    runs: list[str]
    created: datetime = Field(default_factory=now)


class Lessons(Record):
    """lessons.json, in a workspace's folder (all it has learnt) and in a run (what it was told)."""

    lessons: list[Lesson] = []
    sightings: dict[str, list[str]] = {}
    """For each fingerprint, the runs that showed it since it was last claimed."""
    counted: list[str] = []
