"""What a run starts from: the user's folder or a ref, with the work of the runs before it."""

from conductor_mcp.records.errors import Fault
from conductor_mcp.records.steps import Result, Snapshot
from conductor_mcp.runner.site import Site
from conductor_mcp.runner.steps.earlier_work import is_accepted, unapplied_before, with_work_of
from conductor_mcp.store.runs import Run
from conductor_mcp.workspace.trees import Conflict


async def take_snapshot(site: Site) -> None:
    run, workspace = site.run, site.workspace
    if run.get(Snapshot):
        await workspace.survey()
        return
    _require_accepted_dependencies(run)
    base = await workspace.snapshot()
    dependencies, empty = await workspace.unrecorded_folders()
    if workspace.origin.git_dir and not (workspace.path / ".git").exists():
        site.journal.note(f"Only {workspace.path} can change, not the repository around it")
    if commit := site.request.base:
        base = await workspace.as_of(commit, base)
    try:
        for before in unapplied_before(run):
            base = await with_work_of(before, workspace.trees, base)
        start = base
        # Work that was not accepted is no part of the base: it still has to be verified.
        unfinished = (earlier for earlier in reversed(run.lineage[:-1]) if earlier.get(Result))
        if (earlier := next(unfinished, None)) and not is_accepted(earlier):
            start = await with_work_of(earlier, workspace.trees, base)
    except Conflict as conflict:
        message = (
            f"The earlier runs' work conflicts with the folder or with each other in {conflict}."
        )
        raise Fault("dependency_failed", f"{message} Apply it by hand first.") from None
    run.put(Snapshot(base=base, start=start, dependencies=dependencies, empty_folders=empty))


def _require_accepted_dependencies(run: Run) -> None:
    for other in map(run.sibling, run.request.after):
        status = other.status if other.path.exists() else None
        if status is None or (status.done and status.state != "accepted"):
            ending = f"ended {status.state}" if status else "was removed"
            raise Fault(
                "dependency_failed", f"Run {other.id}, which this one waited for, {ending}."
            )
