"""Putting the work on record, however the run ends."""

from pathlib import Path

from conductor_mcp.records.evidence import Verdict
from conductor_mcp.records.steps import Result, Snapshot
from conductor_mcp.runner.crew import Crew
from conductor_mcp.runner.site import Site
from conductor_mcp.system.files import lock


async def seal(site: Site, verdict: Verdict, messages_heard: int) -> None:
    """Make the verdict final, unless the user has said more: that is part of the task.

    A message that comes after this starts a new run.
    """
    run = site.run
    await _keep(site, verdict.tree)
    with lock(run.control_lock):
        if messages_heard == len(run.messages()):
            run.put(verdict)


async def keep_partial_work(site: Site, crew: Crew) -> None:
    """Keep what each worker had done by now as a patch."""
    run = site.run
    if not run.get(Snapshot):
        return
    await site.workspace.survey()
    for name in site.journal.status.candidates:
        if (worker := crew.worker(name)).has_begun:
            tree = await worker.checkout.salvage()
            await _write_patch(site, tree, run.of_agent(name).path / run.patch.name)
            if name == site.journal.status.agent:
                await _keep(site, tree)


async def _keep(site: Site, tree: str) -> None:
    await _write_patch(site, tree, site.run.patch)
    site.run.put(Result(tree=tree))


async def _write_patch(site: Site, tree: str, file: Path) -> None:
    await site.workspace.trees.write_diff(site.snapshot.base, tree, file, binary=True)
