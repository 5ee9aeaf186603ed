"""What a run starts from: the user's folder or a ref, with the work of the runs before it."""

from conductor_mcp.records.errors import Fault
from conductor_mcp.records.steps import Result, Snapshot
from conductor_mcp.runner.site import Site
from conductor_mcp.store.runs import Run
from conductor_mcp.workspace.trees import Conflict, Trees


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
        if (earlier := next(unfinished, None)) and not _is_accepted(earlier):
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


def unapplied_before(run: Run) -> list[Run]:
    """The accepted runs that this one builds on and that are not in the folder, oldest first."""
    found: dict[str, Run] = {}
    waiting = [run]
    while waiting:
        request = waiting.pop().request
        for earlier in map(run.sibling, filter(None, [*request.after, request.follows])):
            new = earlier.id not in found and earlier.path.exists()
            if new and earlier.request.workspace == request.workspace and not earlier.has_landed:
                found[earlier.id] = earlier
                waiting.append(earlier)
    return [found[name] for name in sorted(found) if _is_accepted(found[name])]


def _is_accepted(run: Run) -> bool:
    """By its verdict: its state is another while a late `apply` is under way."""
    verdict = run.status.verdict
    return verdict is not None and verdict.status == "accepted"


async def with_work_of(earlier: Run, trees: Trees, tree: str) -> str:
    return await trees.merge(earlier.read(Snapshot).base, tree, earlier.read(Result).tree)
