"""A runner's life around the state machine: limits, endings and clearing up."""

import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from typing import Any

import anyio

from conductor_mcp.records.errors import Fault, Refused
from conductor_mcp.records.evidence import Verdict
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import EndState, RunError
from conductor_mcp.runner.clock import Clock
from conductor_mcp.runner.contest import Question
from conductor_mcp.runner.delivery import interrupted
from conductor_mcp.runner.launch import MAX_RESUMES, clear_up
from conductor_mcp.runner.machine import Machine
from conductor_mcp.runner.report import report
from conductor_mcp.runner.retrospective import learn, look_back
from conductor_mcp.runner.site import Site
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.retention import apply_retention
from conductor_mcp.store.runs import Run
from conductor_mcp.system.bell import Bell, ring
from conductor_mcp.system.child import Child
from conductor_mcp.system.files import lock
from conductor_mcp.system.sandbox import sandbox_kind
from conductor_mcp.system.strays import end_strays
from conductor_mcp.system.tasks import background
from conductor_mcp.system.text import printable
from conductor_mcp.system.tmux import socket_of
from conductor_mcp.workspace import spares


class Cancelled(Exception):
    def __str__(self) -> str:
        return "Cancelled"


def live(
    run_id: str,
    given: dict[str, Any],
    slot: FileIO | None,
    manager: Child | None,
    release: Callable[[], None],
) -> None:
    """Advance the run until it settles. `release` lets another runner have it."""
    settings = Settings.model_validate(given)
    site = Site(Run(StateFolder(settings.state_dir), run_id), settings)
    anyio.run(_live, site, slot, manager, release)
    os._exit(0)  # A thread may still be waiting for a lock that the run no longer wants.


async def _live(
    site: Site, slot: FileIO | None, manager: Child | None, release: Callable[[], None]
) -> None:
    run = site.run
    machine = Machine(site, Clock(site.journal, site.request.timeout_seconds), manager)
    if site.journal.status.resumes:
        _end_strays(site)
    while not site.journal.status.settled:
        await _settle(machine, await _supervise(machine))
    await machine.close()
    _end_strays(site)
    if slot:
        slot.close()
        ring(run.state.topic)
    if not site.journal.status.done:
        socket_of(run.id).unlink(missing_ok=True)
        return
    claimed = look_back(site)
    for tree in run.work.glob("*/tree"):
        spares.keep(run.state.of_workspace(site.request.workspace), tree)
    clear_up(run)
    release()
    await learn(site, claimed)
    spares.trim(run.state.workspaces, run.state.work)
    apply_retention(run.state, site.settings.retention_days)


async def _supervise(machine: Machine) -> Verdict | Exception | None:
    """Run the machine under the deadline and the cancel flag, and return how it ended."""
    run, status = machine.run, machine.journal.status
    try:
        if run.cancel_flag.exists():
            raise Cancelled
        if status.resumes > MAX_RESUMES:
            raise Fault("internal", f"The runner died {status.resumes} times. Check free memory.")
        async with background() as tasks:
            tasks.start_soon(_raise_when_cancelled, run)
            with machine.clock.running():
                await anyio.lowlevel.checkpoint()
                return await machine.advance()
    except Exception as error:  # noqa: BLE001 - whatever it is, the run must end on record.
        return error
    limit = machine.request.timeout_seconds
    return Fault("timeout", f"The run passed its limit of {limit:g} s. Raise timeout_seconds.")


async def _raise_when_cancelled(run: Run) -> None:
    with Bell(run.id) as bell:
        while not run.cancel_flag.exists():
            await bell.wait()
    raise Cancelled


async def _settle(machine: Machine, ending: Verdict | Exception | None) -> None:
    site, run = machine.site, machine.run
    if isinstance(ending, Question):
        _pause(machine, ending)
        return
    if machine.request.race or isinstance(ending, Exception):
        await machine.close()  # First, so that the work holds still and its cost is counted.
        _end_strays(site)
    if isinstance(ending, Exception) and (verdict := run.get(Verdict)):
        ending = await interrupted(site, verdict, _explain(site, ending).message)
    if isinstance(ending, Exception):
        with suppress(Fault, OSError):  # What stopped the run may stop this too.
            await machine.keep_partial_work()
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


def _pause(machine: Machine, question: Question) -> None:
    with lock(machine.run.control_lock):
        machine.clock.stop()
        # A reply or a cancel that came just now found the run working, and will not wake it.
        if question.heard == len(machine.run.messages()) and not machine.run.cancel_flag.exists():
            text = printable(str(question))
            machine.journal.enter("needs_input", f"The worker asks: {text}", question=text)


def _finish(site: Site, state: EndState, detail: str, **changes: Any) -> None:
    run, journal = site.run, site.journal
    for candidate in journal.status.candidates.values():
        candidate.outcome = "stopped" if candidate.outcome == "working" else candidate.outcome
    changes |= {"done": True, "deadline": None, "seconds_left": None}
    run.put_text(
        "report.md", report(run, journal.status.model_copy(update=changes | {"state": state}))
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
        site.run.put_text("runner-error.log", trace)
        message = f"{type(error).__name__}: {message}. Please report it with runner-error.log."
    return RunError(code="internal", message=message)


def _end_strays(site: Site) -> None:
    if not sandbox_kind(site.request.sandbox).mounts:
        end_strays(site.run.id)
