"""What `show_run` returns."""

from typing import Any

from conductor_mcp.records.base import Model
from conductor_mcp.records.status import State
from conductor_mcp.records.views import RunView, Section
from conductor_mcp.system.text import clip

_LINKED = ("/report.md", "/changes.patch", "")


class Shown(Model):
    """An overview of a run, or one page of one section."""

    run_id: str
    state: State
    request: dict[str, Any] | None = None
    plan: dict[str, Any] | None = None
    attempts: list[dict[str, Any]] = []
    verdict: dict[str, Any] | None = None
    diff: str | None = None
    timeline: list[dict[str, Any]] = []
    resources: list[str] = []
    truncated: bool = False
    section: Section | None = None
    content: str | None = None
    total_bytes: int | None = None
    next_offset: int | None = None


def overview(view: RunView) -> Shown:
    status, verdict = view.status, view.status.verdict
    asked = {"prompt", "workspace", "agent", "checks", "follows", "after", "race"}
    diff = clip(view.diff, 3000)
    return Shown(
        run_id=status.run_id,
        state=status.state,
        request=view.request.model_dump(mode="json", include=asked, exclude_defaults=True),
        plan=view.plan.model_dump(exclude_defaults=True) if view.plan else None,
        attempts=[
            {"agent": each.agent, "number": each.number}
            | (each.verdict.model_dump(include={"status", "summary"}) if each.verdict else {})
            for each in view.attempts
        ],
        verdict=verdict.model_dump(exclude={"schema_version"}) if verdict else None,
        diff=diff,
        timeline=[
            each.model_dump(mode="json", include={"time", "state"}) for each in view.timeline
        ],
        resources=[
            f"conductor://runs/{status.run_id}{path}"
            for path in _LINKED
            if not path or (status.done if path == "/report.md" else view.diff_bytes)
        ],
        truncated=diff != view.diff,
    )
