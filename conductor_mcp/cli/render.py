"""Runs, as tables and charts for people. All run text goes in as `Text`, never as markup."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from conductor_mcp.prose.report import spent, standing
from conductor_mcp.records.base import now
from conductor_mcp.records.evidence import Verdict
from conductor_mcp.records.history import RunList, Stats, Tally
from conductor_mcp.records.status import Event, RunStatus
from conductor_mcp.records.views import RunView
from conductor_mcp.system.text import clip, listing, one_line, printable

_STYLES = {"accepted": "green", "planned": "green", "rejected": "red", "failed": "red"}
_STYLES |= {"working": "blue", "verifying": "cyan", "needs_input": "yellow", "planning": "magenta"}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_DIFF_LINES = 2000
_BAR = 20


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def _state(state: str) -> Text:
    return Text(state.replace("_", " "), f"bold {_STYLES.get(state, 'dim')}")


def _table(*columns: str | Column) -> Table:
    return Table(*columns, box=None, header_style="dim", pad_edge=False)


def _titled(title: str, body: RenderableType) -> Group:
    return Group(Text(f"\n{title}", "bold"), body)


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def _bar(part: float, whole: float, style: str) -> Text:
    return Text("█" * max(round(_BAR * part / whole), part > 0) if whole else "", style)


def status_card(status: RunStatus) -> Group:
    facts = Table.grid(Column(style="dim", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in _facts(status):
        facts.add_row(name, text(value))
    parts: list[RenderableType] = [Text.assemble(_state(status.state), "  ", status.run_id), facts]
    if status.verdict and status.verdict.checks:
        parts.append(_titled("Criteria", _criteria(status.verdict)))
    for advice in filter(None, (status.peer_plan, status.comparison)):
        for name, value in advice.model_dump().items():
            lines = [value] if isinstance(value, str) else [f"- {item}" for item in value]
            if lines:
                parts.append(_titled(name.replace("_", " ").capitalize(), text("\n".join(lines))))
    return Group(*parts)


def _facts(status: RunStatus) -> Iterator[tuple[str, str]]:
    verdict = status.verdict
    attempt = f", attempt {status.attempt}" if status.attempt else ""
    yield "Agents", f"{status.agent or 'no worker yet'}{attempt}; managed by {status.manager}"
    if not status.settled:
        yield "Now", status.activity
        yield "Watch", f"conductor-mcp attach {status.run_id}"
    if status.question:
        yield "Question", status.question
        yield "Answer", f"conductor-mcp reply {status.run_id} TEXT"
    if status.error:
        yield "Error", f"{status.error.code}: {status.error.message}"
    if verdict and status.done:
        yield "Summary", verdict.summary
        yield from (
            ("Issue", issue) for issue in verdict.remaining_issues if issue != verdict.summary
        )
        yield from (("Note", note) for note in (*verdict.mismatches, *verdict.notes))
        if verdict.artifacts:
            yield "Files", listing(verdict.artifacts)
            reason = f": {verdict.not_applied_reason}" if verdict.not_applied_reason else ""
            yield "Applied", "yes, uncommitted" if verdict.applied else f"no{reason}"
        else:
            yield "Report", verdict.worker_report
    if status.usage:
        yield "Usage", "; ".join(f"{role} {spent(usage)}" for role, usage in status.usage.items())


def _criteria(verdict: Verdict) -> Table:
    marks = {True: Text("pass", "green"), False: Text("fail", "red"), None: Text("-", "dim")}
    table = _table("Id", Column("Check", overflow="fold"), "Before", "After", "")
    for check in verdict.checks:
        table.add_row(
            text(check.criterion_id),
            text(one_line(check.command or check.criterion, 300)),
            marks[check.passed_on_base],
            marks[check.passed],
            Text(standing(check) if check.passed else "", "dim"),
        )
    return table


def run_page(view: RunView) -> Group:
    parts = [
        status_card(view.status),
        _titled("Task", text(clip(view.request.prompt.strip(), 2000))),
    ]
    verdict = view.status.verdict
    for check in verdict.checks if verdict else []:
        parts.append(_titled(f"Evidence for {one_line(check.criterion_id)}", text(check.evidence)))
    parts.append(_titled("Timeline", _timeline(view.timeline, view.status.done)))
    if view.diff:
        lines = printable(view.diff).splitlines()
        diff = Text("\n").join(Text(n, _DIFF_STYLES.get(n[:1], "")) for n in lines[:_DIFF_LINES])
        if len(lines) > _DIFF_LINES or len(view.diff.encode()) < view.diff_bytes:
            diff.append(f"\nThe rest is in {view.status.state_directory}/changes.patch", "dim")
        parts.append(_titled("Diff", diff))
    return Group(*parts)


def _timeline(events: list[Event], done: bool) -> Table:
    times = [event.time for event in events]
    times += times[-1:] if done else [now()]
    spans = [(end - start).total_seconds() for start, end in pairwise(times)]
    table = Table.grid("", "", Column(justify="right"), "", Column(overflow="fold"), padding=(0, 2))
    for event, seconds in zip(events, spans, strict=True):
        state = event.state or ""
        table.add_row(
            Text(f"{event.time.astimezone():%H:%M:%S}", "dim"),
            _state(state),
            _duration(seconds) if seconds else "",
            _bar(seconds, sum(spans), _STYLES.get(state, "dim")),
            text(one_line(event.text, 60), "dim"),
        )
    return table


def run_table(found: RunList, *, live: bool = False) -> RenderableType:
    if not found.runs:
        return Text("No runs.")
    fixed = (Column(name, no_wrap=True) for name in ("Run", "State", "Agent", "Age"))
    table = _table(*fixed, Column("Task", no_wrap=True, ratio=1))
    table.expand = True
    for run in found.runs:
        task = text(f"{one_line(run.workspace.rpartition('/')[2])}: ", "dim") + text(run.title)
        if not run.done:
            task += text(f"\n{run.activity}", "italic")
        age = _duration((now() - run.created).total_seconds())
        table.add_row(run.run_id, _state(run.state), run.agent or "", age, task)
    shown = f"{len(found.runs)} of {found.total} runs" + (". Ctrl-C leaves." if live else "")
    return Group(table, Text(shown, "dim")) if live or found.next_offset else table


def stats_page(stats: Stats) -> RenderableType:
    if not stats.total.runs:
        return Text("No finished runs.")
    parts: list[RenderableType] = [
        _tallies("Agent", {**stats.by_agent, "all": stats.total}),
        Text(),
        _tallies("Day", dict(list(stats.by_day.items())[-30:])),
        _titled("Mean time per phase", _chart(stats.mean_phase_seconds, "blue", " s")),
    ]
    if stats.failures:
        parts.append(_titled("Commonest failures", _chart(stats.failures, "red")))
    return Group(*parts)


def _tallies(title: str, tallies: Mapping[str, Tally]) -> Table:
    numbers = ("Runs", "Accepted", "First try", "Tokens", "Cost")
    table = _table(title, *(Column(name, justify="right") for name in numbers), "")
    most = max(tally.runs for tally in tallies.values())
    for name, it in tallies.items():
        rates = (f"{count / it.runs:.0%}" for count in (it.accepted, it.first_try))
        cost = "-" if it.cost_usd is None else f"${it.cost_usd:.2f}"
        bar = _bar(it.accepted, most, "green") + _bar(it.runs - it.accepted, most, "red")
        table.add_row(name, str(it.runs), *rates, f"{it.tokens:,}", cost, bar)
    return table


def _chart(values: Mapping[str, float], style: str, unit: str = "") -> Table:
    table = Table.grid("", Column(justify="right"), "", padding=(0, 2))
    for name, value in values.items():
        table.add_row(name, f"{round(value, 2):g}{unit}", _bar(value, max(values.values()), style))
    return table
