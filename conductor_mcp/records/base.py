"""What all records share."""

from datetime import UTC, datetime
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

AgentName = Literal["claude", "codex", "dsh"]
AGENT_NAMES: tuple[AgentName, ...] = get_args(AgentName)
Role = Literal["manager", "worker", "advisor"]


class Model(BaseModel):
    # Validators are built on first use: most processes need few, and start-up is on the clock.
    model_config = ConfigDict(defer_build=True, serialize_by_alias=True, validate_by_name=True)


class Record(Model):
    """A model that is stored as a file of its own."""

    schema_version: Literal[1] = 1


def now() -> datetime:
    return datetime.now(UTC)
