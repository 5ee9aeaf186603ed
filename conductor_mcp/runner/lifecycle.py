"""A runner's life around the state machine: the limits on it, and clearing up."""

import os
from collections.abc import Callable
from io import FileIO
from typing import Any

import anyio

from conductor_mcp.records.errors import Fault
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import MAX_RESUMES
from conductor_mcp.runner.crew import Crew
from conductor_mcp.runner.endings import Cancelled, Ending, settle
from conductor_mcp.runner.machine import advance
from conductor_mcp.runner.site import Site
from conductor_mcp.runner.steps.retrospective import learn, look_back
from conductor_mcp.runner.steps.second_opinion import give_second_opinion
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.retention import apply_retention
from conductor_mcp.store.runs import Run
from conductor_mcp.system.bell import Bell, ring
from conductor_mcp.system.child import Child
from conductor_mcp.system.tasks import background
from conductor_mcp.system.tmux import socket_of
from conductor_mcp.workspace import spares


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
    crew = Crew(site, manager)
    while not site.journal.status.settled:
        await settle(site, crew, await _supervise(site, crew))
    await crew.close()
    if slot:
        slot.close()
        ring(run.state.topic)
    if not site.journal.status.done:  # It waits for a reply, with its checkouts but no process.
        socket_of(run.id).unlink(missing_ok=True)
        return
    claimed = look_back(site)
    for tree in run.work.glob("*/tree"):
        spares.keep(run.state.of_workspace(site.request.workspace), tree)
    run.clear_up()
    release()
    await learn(site, claimed)
    spares.trim(run.state.workspaces, run.state.work)
    apply_retention(run.state, site.settings.retention_days)


async def _supervise(site: Site, crew: Crew) -> Ending:
    """Run the machine under the deadline and the cancel flag, and return how it ended."""
    run, status = site.run, site.journal.status
    try:
        if run.cancel_flag.exists():
            raise Cancelled
        if status.resumes > MAX_RESUMES:
            raise Fault("internal", f"The runner died {status.resumes} times. Check free memory.")
        async with background() as tasks:
            tasks.start_soon(_raise_when_cancelled, run)
            with site.clock.running():
                await anyio.lowlevel.checkpoint()
                if site.request.kind == "task":
                    return await advance(site, crew)
                await give_second_opinion(site, crew)
                return None
    except Exception as error:  # noqa: BLE001 - whatever it is, the run must end on record.
        return error
    limit = site.request.timeout_seconds
    return Fault("timeout", f"The run passed its limit of {limit:g} s. Raise timeout_seconds.")


async def _raise_when_cancelled(run: Run) -> None:
    with Bell(run.id) as bell:
        while not run.cancel_flag.exists():
            await bell.wait()
    raise Cancelled
