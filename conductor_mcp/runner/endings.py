"""Putting on record how the machine stopped: a verdict, a question, a fault or a cancel."""

import traceback
from contextlib import suppress
from typing import Any

from conductor_mcp.prose.report import report
from conductor_mcp.records.errors import Fault, Refused
from conductor_mcp.records.evidence import Verdict
from conductor_mcp.records.status import EndState, RunError
from conductor_mcp.runner.crew import Crew
from conductor_mcp.runner.site import Site
from conductor_mcp.runner.steps.contest import Question
from conductor_mcp.runner.steps.delivery import interrupted
from conductor_mcp.runner.steps.result import keep_partial_work
from conductor_mcp.system.files import lock
from conductor_mcp.system.text import printable

Ending = Verdict | Exception | None
"""None is a peer plan's, which has no verdict."""


class Cancelled(Exception):
    def __str__(self) -> str:
        return "Cancelled"


async def settle(site: Site, crew: Crew, ending: Ending) -> None:
    run = site.run
    if isinstance(ending, Question):
        _pause(site, ending)
        return
    if site.request.race or isinstance(ending, Exception):
        await crew.close()  # First, so that the work holds still and its cost is counted.
    if isinstance(ending, Exception) and (verdict := run.get(Verdict)):
        ending = await interrupted(site, verdict, _explain(site, ending).message)
    if isinstance(ending, Exception):
        with suppress(Fault, OSError):  # What stopped the run may stop this too.
            await keep_partial_work(site, crew)
        error = None if isinstance(ending, Cancelled) else _explain(site, ending)
        _finish(
            site, "failed" if error else "cancelled", error.message if error else "", error=error
        )
    elif ending:
        run.put(ending)
        changes = {"verdict": ending, "agent": ending.agent, "attempt": ending.attempts}
        _finish(site, ending.status, ending.summary, **changes)
    else:
        _finish(site, "planned", "The second opinion is ready")


def _pause(site: Site, question: Question) -> None:
    with lock(site.run.control_lock):
        site.clock.stop()
        # A reply or a cancel that came just now found the run working, and will not wake it.
        if question.heard == len(site.run.messages()) and not site.run.cancel_flag.exists():
            text = printable(str(question))
            site.journal.enter("needs_input", f"The worker asks: {text}", question=text)


def _finish(site: Site, state: EndState, detail: str, **changes: Any) -> None:
    run, journal = site.run, site.journal
    for candidate in journal.status.candidates.values():
        candidate.outcome = "stopped" if candidate.outcome == "working" else candidate.outcome
    changes |= {"done": True, "deadline": None, "seconds_left": None}
    run.put_text(
        run.report.name, report(run, journal.status.model_copy(update=changes | {"state": state}))
    )
    run.cancel_flag.unlink(missing_ok=True)
    journal.enter(state, f"{state.capitalize()}. {detail}".strip(), **changes)


def _explain(site: Site, error: Exception) -> RunError:
    message = printable(site.environment.redact(str(error)))
    if isinstance(error, Fault):
        return RunError(code=error.code, message=message)
    if isinstance(error, OSError):
        message += ". Check free disk space and permissions."
    elif not isinstance(error, Refused | Cancelled):
        trace = site.environment.redact("".join(traceback.format_exception(error)))
        site.run.put_text(site.run.error_log.name, trace)
        message = f"{type(error).__name__}: {message}. Please report it with runner-error.log."
    return RunError(code="internal", message=message)
