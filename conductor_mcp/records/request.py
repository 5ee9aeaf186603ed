"""What a caller asks for."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from conductor_mcp.records.answers import CALLER_PREFIX, Command, Criterion
from conductor_mcp.records.base import AgentName, Model, Record, now

MAX_PROMPT_BYTES = 1024 * 1024
MAX_CHECKS = 50
_ALIASES = {"claudecode": "claude", "codexcli": "codex", "openaicodex": "codex"}
_ALIASES |= {"deepseek": "dsh", "deepseekharness": "dsh"}


def agent_as_typed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = re.sub(r"[\s_-]", "", value.lower())
    return _ALIASES.get(name, name)


def one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value or []


def _prose(text: str) -> str:
    if not text.strip("\ufeff").strip():
        raise ValueError("is blank; say what should be done")
    if len(text.encode()) > MAX_PROMPT_BYTES:
        raise ValueError("is over the limit of 1 MB; put long material in a file in the workspace")
    return text


def _command(text: str) -> str:
    if not text.strip():
        raise ValueError("is blank; give a shell command that must exit 0")
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def absolute_path(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    text = str(value).strip()
    if url := re.fullmatch(r"file://(?:localhost)?(/.*)", text, re.IGNORECASE):
        text = unquote(url[1])
    try:
        path = Path(text).expanduser()
    except RuntimeError:
        raise ValueError(f"{text!r} names no user's home; give an absolute path") from None
    if not path.is_absolute():
        raise ValueError(f"{text!r} is relative; give an absolute path")
    return str(path)


Prose = Annotated[str, AfterValidator(_prose)]
AbsolutePath = Annotated[Path, BeforeValidator(absolute_path)]
Agent = Annotated[AgentName, BeforeValidator(agent_as_typed)]
AgentOrAuto = Annotated[Literal["auto", AgentName], BeforeValidator(agent_as_typed)]
Checks = Annotated[
    list[Annotated[Command, AfterValidator(_command)]],
    Field(max_length=MAX_CHECKS),
    BeforeValidator(one_or_many),
]
RunIds = Annotated[list[str], Field(max_length=100), BeforeValidator(one_or_many)]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]


class Task(Model):
    """The arguments of `delegate`."""

    model_config = ConfigDict(extra="forbid")

    prompt: Prose
    workspace: AbsolutePath
    agent: AgentOrAuto = "auto"
    checks: Checks = []
    max_attempts: int = Field(2, ge=1, le=10)
    timeout_seconds: float = Field(3600, gt=0, le=86_400)
    apply: bool = True
    request_id: Name | None = None
    after: RunIds = []
    race: Annotated[list[Agent], BeforeValidator(one_or_many)] = []
    base: Name | None = None
    model: Name | None = None
    network: bool = False

    @model_validator(mode="after")
    def _race_is_sound(self) -> Self:
        if self.race and (len(self.race) < 2 or len(set(self.race)) < len(self.race)):
            raise ValueError("race needs two or more different agents; for one, use agent")
        if self.race and (self.agent != "auto" or self.model):
            raise ValueError("race picks the workers itself; leave out agent and model")
        return self

    @property
    def chosen(self) -> list[AgentName]:
        """The agents that the caller named. With none, the planner picks one."""
        return self.race if self.agent == "auto" else [self.agent]

    @property
    def criteria(self) -> list[Criterion]:
        """The caller's checks, as criteria."""
        return [
            Criterion(id=f"{CALLER_PREFIX}{n}", description="The caller's check", command=command)
            for n, command in enumerate(self.checks, 1)
        ]


class Request(Task, Record):
    """request.json: a task, and all that was settled when it was accepted."""

    model_config = ConfigDict(extra="ignore")

    created: datetime = Field(default_factory=now)
    kind: Literal["task", "peer_plan"] = "task"
    host_plan: Prose | None = None
    follows: str | None = None
    caller: str | None = None
    manager: AgentName = "dsh"
    sandbox: bool = True
    key_names: list[str] = []
    """The variables that held keys, so that a process without them does not resume the run."""


class Message(Record):
    """One `reply` to a run that had not finished."""

    text: Prose
    time: datetime = Field(default_factory=now)
