"""Putting a run's records together for a caller."""

import codecs
import io
import os
import shlex
from typing import BinaryIO

from pydantic_core import to_json

from conductor_mcp.desk.launch import pane_of
from conductor_mcp.records.base import Record
from conductor_mcp.records.evidence import StoredReceipt, Verdict
from conductor_mcp.records.history import RunSummary
from conductor_mcp.records.request import Request
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import Event, Progress, RunStatus, StoredStatus
from conductor_mcp.records.steps import StoredPlan, StoredReview
from conductor_mcp.records.views import AttemptView, Page, RunView, Screen, Section
from conductor_mcp.runner import queue
from conductor_mcp.store.runs import FILE_NAMES, Run
from conductor_mcp.system.text import one_line, printable

_VIEW_DIFF_BYTES = 1_000_000
_SCREEN_ROWS = 50
_RECORDS: dict[Section, type[Record]] = {
    "request": Request,
    "status": StoredStatus,
    "plan": StoredPlan,
    "verdict": Verdict,
}


def status_of(run: Run, stored: StoredStatus, settings: Settings) -> RunStatus:
    verdict = stored.verdict
    if verdict and verdict.status == "accepted" and not verdict.applied and run.has_landed:
        verdict.applied, verdict.not_applied_reason = True, None
    status = RunStatus(
        **{name: getattr(stored, name) for name in Progress.model_fields},
        next_step=_next_step(stored),
        follows=run.request.follows,
        state_directory=str(run.path),
        attach_command=_attach_command(run, stored, settings),
    )
    if stored.state == "queued" and run.has_runner:
        status.queue_position = queue.position(run)
        if status.queue_position:
            status.activity = f"Waiting for a slot, number {status.queue_position} in the queue"
        elif run.request.after and not stored.deadline:
            status.activity = one_line(f"Waiting for {', '.join(run.request.after)}")
    return status


def _attach_command(run: Run, status: StoredStatus, settings: Settings) -> str:
    if status.settled:  # The pane has closed.
        return shlex.join(["cat", str(run.screen)])
    return pane_of(run, settings).attach_command


def _next_step(status: StoredStatus) -> str:
    match status.state, status.verdict:
        case "needs_input", _:
            return "Answer the question with reply, asking the user if it is theirs to decide."
        case "accepted", Verdict(artifacts=[]):
            return "Done. No file changed; the answer is in verdict.worker_report."
        case "accepted", Verdict(applied=True):
            return "Done. The changes are in the workspace, uncommitted. Tell the user."
        case "accepted", _:
            return "Verified but not applied: see verdict.not_applied_reason, then call apply."
        case "rejected", _:
            return "The workspace is untouched. Read verdict.remaining_issues; reply continues."
        case "failed", _:
            return "No verdict, and the workspace is untouched. Mend error.message, then retry."
        case "cancelled", _:
            return "The workspace is untouched. show_run has any partial diff."
        case "planned", _:
            return "Read peer_plan and comparison. Nothing was changed."
    return "Call status with this run_id and wait_seconds=45 until done is true."


def summary_of(run: Run, status: StoredStatus) -> RunSummary:
    request = run.request
    return RunSummary(
        run_id=run.id,
        state=status.state,
        done=status.done,
        agent=status.agent,
        caller=request.caller,
        workspace=str(request.workspace),
        created=request.created,
        title=one_line(request.prompt, 80),
        activity=one_line(status.activity, 80),
    )


def view_of(run: Run, status: RunStatus) -> RunView:
    diff = page_of(run, "diff", 0, _VIEW_DIFF_BYTES)
    return RunView(
        status=status,
        request=run.request,
        plan=run.get(StoredPlan),
        attempts=_attempts(run),
        diff=diff.content,
        diff_bytes=diff.total_bytes,
        timeline=_timeline(run),
    )


def _attempts(run: Run) -> list[AttemptView]:
    return [
        AttemptView(
            agent=agent,
            number=number,
            receipt=shelf.get(StoredReceipt),
            review=shelf.get(StoredReview),
            verdict=shelf.get(Verdict),
        )
        for agent, number, shelf in run.attempts()
    ]


def _timeline(run: Run) -> list[Event]:
    return run.read_events(kinds=["state"])[0]


def page_of(run: Run, section: Section, offset: int, limit: int) -> Page:
    with _open(run, section) as file:
        total = file.seek(0, os.SEEK_END)
        file.seek(min(offset, total))
        data = file.read(max(limit, 4))
    last = offset + len(data) >= total
    # A character that the page would split is left for the next one.
    content, used = codecs.utf_8_decode(data, "backslashreplace", last)
    return Page(content=content, total_bytes=total, next_offset=None if last else offset + used)


def _open(run: Run, section: Section) -> BinaryIO:
    files = {name: run.path / FILE_NAMES[kind] for name, kind in _RECORDS.items()}
    files |= {"diff": run.patch, "report": run.report, "log": run.screen}
    if path := files.get(section):
        return path.open("rb") if path.is_file() and not path.is_symlink() else io.BytesIO()
    items = _attempts(run) if section == "attempts" else _timeline(run)
    return io.BytesIO(to_json(items, indent=1, exclude_none=True))


def screen_of(run: Run, status: StoredStatus, history_lines: int, settings: Settings) -> Screen:
    text = None if status.settled else pane_of(run, settings).capture(history_lines)
    live = text is not None
    if text is None:
        lines = history_lines + _SCREEN_ROWS
        size = run.screen.stat().st_size if run.screen.exists() else 0
        tail = page_of(run, "log", max(size - lines * 2100, 0), lines * 2100).content
        text = "\n".join(tail.splitlines()[-lines:])
    command = _attach_command(run, status, settings)
    return Screen(screen=printable(text).rstrip(), live=live, attach_command=command)
