"""The work of the runs that this one builds on."""

from conductor_mcp.records.steps import Result, Snapshot
from conductor_mcp.store.runs import Run
from conductor_mcp.workspace.trees import Trees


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
    return [found[name] for name in sorted(found) if is_accepted(found[name])]


def is_accepted(run: Run) -> bool:
    """By its verdict: its state is another while a late `apply` is under way."""
    verdict = run.status.verdict
    return verdict is not None and verdict.status == "accepted"


async def with_work_of(earlier: Run, trees: Trees, tree: str) -> str:
    return await trees.merge(earlier.read(Snapshot).base, tree, earlier.read(Result).tree)
