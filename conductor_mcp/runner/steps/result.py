"""Putting the work on record, however the run ends."""

import shutil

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
    await site.workspace.trees.write_diff(site.snapshot.base, verdict.tree, run.patch, binary=True)
    run.put(Result(tree=verdict.tree))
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
            tree, patch = await worker.checkout.salvage(), run.of_agent(name).path / run.patch.name
            await site.workspace.trees.write_diff(site.snapshot.base, tree, patch, binary=True)
            if name == site.journal.status.agent:
                shutil.copy(patch, run.patch)
                run.put(Result(tree=tree))
