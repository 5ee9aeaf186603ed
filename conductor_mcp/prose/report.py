"""report.md: the run, told to a person."""

import re

from conductor_mcp.records.base import Model
from conductor_mcp.records.evidence import Check, Verdict
from conductor_mcp.records.history import Lessons
from conductor_mcp.records.status import StoredStatus, Usage
from conductor_mcp.records.steps import StoredPlan
from conductor_mcp.store.runs import Run
from conductor_mcp.system.text import clip, fenced, joined, printable, section


def report(run: Run, status: StoredStatus) -> str:
    plan, told = run.get(StoredPlan), run.get(Lessons) or Lessons()
    facts = [f"Run {run.id} in {run.request.workspace}", f"Manager: {status.manager}"]
    if status.agent:
        facts.append(f"Worker: {status.agent}" + (f" ({plan.agent_reason})" if plan else ""))
    if run.patch.exists():
        facts.append("The work is kept in changes.patch")
    earlier = (
        f"{agent} {number}: {verdict.status}. {verdict.summary}"
        for agent, number, shelf in run.attempts()
        if (verdict := shelf.get(Verdict))
    )
    costs = (f"{role}: {spent(usage)}" for role, usage in status.usage.items())
    workers = (f"{name}: {it.outcome}, {spent(it.usage)}" for name, it in status.candidates.items())
    text = joined(
        f"# {status.state.capitalize()}",
        _bullets(facts),
        section(f"Error: {status.error.code}", fenced(status.error.message))
        if status.error
        else "",
        section("Task", fenced(clip(run.request.prompt, 4000))),
        _verdict(status.verdict) if status.verdict else "",
        _fields("Peer plan", status.peer_plan),
        _fields("Comparison", status.comparison),
        section("Attempts", _bullets(list(earlier))),
        section("Candidates", _bullets(list(workers)) if len(status.candidates) > 1 else ""),
        section("Lessons given", _bullets([f"{it.id}: {it.text}" for it in told.lessons])),
        section("Usage", _bullets(list(costs))),
    )
    return printable(text) + "\n"


def spent(usage: Usage) -> str:
    cost = "" if usage.cost_usd is None else f", ${usage.cost_usd:.4f}"
    return f"{usage.tokens:,} tokens{cost}"


def standing(check: Check) -> str:
    if not check.passed:
        return "failed"
    if check.method == "review":
        return "passed on review"
    return "proves the change" if check.proves_change else "passed, as a guard"


def _verdict(verdict: Verdict) -> str:
    applied = "Applied to your folder, uncommitted." if verdict.applied else "Not applied."
    checks = (
        f"### {_plain(check.criterion_id)}: {standing(check)}\n{_plain(check.criterion)}\n"
        + fenced((f"$ {check.command}\n" if check.command else "") + check.evidence)
        for check in verdict.checks
    )
    outcome = joined(
        _plain(verdict.summary), f"{applied} {_plain(verdict.not_applied_reason or '')}"
    )
    return joined(
        section("Verdict", outcome.strip()),
        section("Remaining issues", _bullets(verdict.remaining_issues)),
        section("Checks", joined(*checks)),
        section("Changed files", _bullets(verdict.artifacts)),
        section("Notes", _bullets([*verdict.mismatches, *verdict.notes])),
        section("The worker's report (its own claim)", fenced(verdict.worker_report)),
    )


def _fields(title: str, model: Model | None) -> str:
    fields = model.model_dump(exclude={"schema_version"}) if model else {}
    parts = (
        f"### {name.replace('_', ' ').capitalize()}\n"
        + (_plain(value) if isinstance(value, str) else _bullets(value))
        for name, value in fields.items()
        if value
    )
    return section(title, joined(*parts))


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {_plain(item)}" for item in items)


def _plain(text: str) -> str:
    """One line that a Markdown viewer shows as it is: no link, image, tag or heading."""
    return re.sub(r"([\\<\[]|^#|^`)", r"\\\1", " ".join(text.split()))
