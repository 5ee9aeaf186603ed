"""What a run starts from: the user's folder or a ref, with the work of the runs before it."""

from conductor_mcp.records.errors import Fault
from conductor_mcp.records.steps import Result, Snapshot
from conductor_mcp.runner.site import Site
from conductor_mcp.store.runs import Run
from conductor_mcp.workspace.trees import Conflict, Trees


async def take_snapshot(site: Site) -> Snapshot:
    run, workspace = site.run, site.workspace
    if snapshot := run.get(Snapshot):
        await workspace.survey()
        return snapshot
    base = await workspace.snapshot()
    dependencies = await workspace.dependencies()
    if commit := site.request.base:
        base = await workspace.trees.import_commit(workspace.users_git, commit)
    try:
        start = base = await with_unapplied_work(run, workspace.trees, base)
        # Work that was not accepted is no part of the base: it still has to be verified.
        unfinished = (earlier for earlier in reversed(run.lineage[:-1]) if earlier.get(Result))
        if (earlier := next(unfinished, None)) and earlier.status.state != "accepted":
            start = await _with_work_of(earlier, workspace.trees, base)
    except Conflict as conflict:
        message = (
            f"The earlier runs' work conflicts with the folder or with each other in {conflict}."
        )
        raise Fault("dependency_failed", f"{message} Apply it by hand first.") from None
    return run.put(Snapshot(base=base, start=start, dependencies=dependencies))


def require_accepted_dependencies(run: Run) -> None:
    for other in map(run.sibling, run.request.after):
        status = other.status if other.path.exists() else None
        if status is None or (status.done and status.state != "accepted"):
            ending = f"ended {status.state}" if status else "was removed"
            raise Fault(
                "dependency_failed", f"Run {other.id}, which this one waited for, {ending}."
            )


async def with_unapplied_work(run: Run, trees: Trees, tree: str) -> str:
    """`tree`, with the accepted work that this run builds on and that is not in the folder."""
    for earlier in _unapplied(run, {}).values():
        tree = await _with_work_of(earlier, trees, tree)
    return tree


def _unapplied(run: Run, found: dict[str, Run]) -> dict[str, Run]:
    request = run.request
    for earlier in map(run.sibling, filter(None, [*request.after, request.follows])):
        if earlier.id in found or not earlier.path.exists():
            continue
        verdict = earlier.status.verdict
        if earlier.request.workspace == request.workspace and not (verdict and verdict.applied):
            _unapplied(earlier, found)
            if verdict and verdict.status == "accepted":
                found[earlier.id] = earlier
    return found


async def _with_work_of(earlier: Run, trees: Trees, tree: str) -> str:
    return await trees.merge(earlier.read(Snapshot).base, tree, earlier.read(Result).tree)
