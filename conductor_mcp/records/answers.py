"""What the models hand in. The field descriptions are part of their prompts."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, StrictBool, StringConstraints, field_validator, model_validator

from conductor_mcp.records.base import AgentName, Model

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
MAX_COMMAND_CHARS = 20_000
Command = Annotated[str, StringConstraints(max_length=MAX_COMMAND_CHARS, pattern=r"^[^\x00]*$")]
CALLER_PREFIX = "caller-"


def without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if value is not None}


class Answer(Model):
    tool: ClassVar[str]
    """The tool through which DSH hands this answer in."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, data: Any) -> Any:
        return without_nulls(data) if isinstance(data, dict) else data


class Criterion(Answer):
    id: Words
    description: Words
    command: Command | None = Field(
        default=None, description="Shell command that exits 0 only if met"
    )

    @field_validator("command")
    @classmethod
    def _blank_is_no_command(cls, command: str | None) -> str | None:
        # A blank command exits 0, so it would pass without anyone having looked.
        return command if command and command.strip() else None


class Plan(Answer):
    tool = "submit_plan"

    agent: Literal[AgentName, "other"]
    agent_reason: str
    agent_named: bool = Field(default=False, description="The task itself names the worker")
    task_summary: Words
    implementation_steps: list[str]
    expects_changes: StrictBool
    acceptance_criteria: list[Criterion] = Field(min_length=1, max_length=50)

    @model_validator(mode="after")
    def _ids_are_distinct(self) -> Self:
        ids = [criterion.id for criterion in self.acceptance_criteria]
        if len(set(ids)) < len(ids) or any(name.startswith(CALLER_PREFIX) for name in ids):
            raise ValueError(f"criterion ids must be unique and not start with {CALLER_PREFIX!r}")
        return self

    @property
    def judged(self) -> list[Criterion]:
        """The criteria that no command decides."""
        return [criterion for criterion in self.acceptance_criteria if not criterion.command]


class Judgement(Answer):
    criterion_id: str
    passed: StrictBool
    evidence: Words


class Approval(Answer):
    path: str
    quote: str = Field(description="The task's own words that call for this change")


class Replacement(Answer):
    criterion_id: str
    command: Command
    reason: str


class Review(Answer):
    tool = "submit_review"

    summary: Words
    remaining_issues: list[str]
    checks: list[Judgement]
    approved_files: list[Approval] = []
    replace_check: Replacement | None = None

    def covers(self, plan: Plan) -> bool:
        """Whether exactly the plan's criteria without a command are judged, once each."""
        judged = sorted(check.criterion_id for check in self.checks)
        return judged == sorted(criterion.id for criterion in plan.judged)


class ClaimedRun(Answer):
    command: str
    passed: bool = Field(alias="pass")


class Receipt(Answer):
    tool = "submit_receipt"

    status: Literal["ready_for_verification", "blocked", "needs_input"]
    summary: Words = Field(description="What you did, the answer, or why you are blocked")
    question: str | None = None
    artifacts: list[str] = Field(default=[], description="Relative paths of the files you changed")
    issues: list[str] = []
    next_suggestions: list[str] = []
    verification: ClaimedRun | None = None


class PeerPlan(Answer):
    tool = "submit_peer_plan"

    understanding: Words
    assumptions: list[str] = []
    steps: list[str] = Field(min_length=1)
    files: list[str] = []
    risks: list[str] = []
    verification: list[str] = []
    open_questions: list[str] = []


class Comparison(Answer):
    tool = "submit_comparison"

    agreements: list[str]
    host_only: list[str]
    peer_only: list[str]
    conflicts: list[str]
    merged_plan: list[str] = Field(min_length=1)


class LessonDraft(Answer):
    tool = "submit_lesson"

    lesson: str = Field(default="", max_length=400, description="Empty to decline")
