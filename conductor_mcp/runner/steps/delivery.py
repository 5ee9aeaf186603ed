"""Getting accepted work into the user's folder, so that what lands is what was verified."""

from contextlib import suppress

from conductor_mcp.records.answers import Criterion
from conductor_mcp.records.errors import Fault
from conductor_mcp.records.evidence import Verdict
from conductor_mcp.records.steps import Carrier, Landing, Result
from conductor_mcp.runner.site import Site
from conductor_mcp.runner.steps.earlier_work import unapplied_before, with_work_of
from conductor_mcp.system.files import locked
from conductor_mcp.system.text import clip
from conductor_mcp.verify.bench import Bench
from conductor_mcp.verify.verdict import describe
from conductor_mcp.workspace.apply import land
from conductor_mcp.workspace.trees import Conflict

_MAX_MERGES = 3


class NotApplied(Exception):
    """The message says why the folder was left alone."""


async def deliver(site: Site, bench: Bench, verdict: Verdict) -> Verdict:
    if verdict.status == "rejected":
        return verdict
    if not (site.request.apply or site.run.apply_flag.exists()):
        return _not_applied(verdict, "The run was started with apply=false")
    try:
        async with locked(site.workspace.apply_lock):
            tree = await _finish_earlier_landing(site) or await _land(site, bench)
    except Conflict as conflict:
        return _not_applied(verdict, f"Your folder has changes that conflict with it: {conflict}")
    except NotApplied as reason:
        return _not_applied(verdict, str(reason))
    except OSError as error:
        return _not_applied(verdict, f"Writing failed, and was taken back: {error}")
    return _applied(verdict, tree)


async def interrupted(site: Site, verdict: Verdict, cause: str) -> Verdict:
    """The verdict of a run that was stopped after reaching it. No folder is left half-written."""
    if verdict.status == "rejected":
        return verdict
    with suppress(Fault, OSError):
        if site.run.get(Landing):
            async with locked(site.workspace.apply_lock):
                if tree := await _finish_earlier_landing(site):
                    return _applied(verdict, tree)
    return _not_applied(verdict, cause)


def _applied(verdict: Verdict, tree: str) -> Verdict:
    return verdict.model_copy(update={"applied": True, "not_applied_reason": None, "tree": tree})


def _not_applied(verdict: Verdict, reason: str) -> Verdict:
    return verdict.model_copy(update={"applied": False, "not_applied_reason": reason})


async def _finish_earlier_landing(site: Site) -> str | None:
    landing = site.run.get(Landing)
    if landing and not landing.undo:
        with suppress(Conflict):  # It has been rolled back, so it can be merged afresh.
            if not landing.complete:
                await land(site.workspace, site.run, landing)
            return landing.after
    return None


async def _land(site: Site, bench: Bench) -> str:
    workspace, earlier = site.workspace, unapplied_before(site.run)
    if site.run.read(Result).tree == bench.base and not earlier:
        return bench.base
    verified = {(run.id, run.read(Result).tree) for run in (*earlier, site.run)}
    for _ in range(_MAX_MERGES + 1):
        tree = now = await workspace.snapshot()
        known = len(verified)
        # Unapplied work that this run builds on lands too, so it must pass its own checks.
        for run in (*earlier, site.run):
            tree = await with_work_of(run, workspace.trees, tree)
            if (run.id, tree) not in verified:
                site.journal.enter("verifying", "The folder has changed; checking the merged tree")
                await _check_merged(bench, run.read(Verdict), tree)
                verified.add((run.id, tree))
        if len(verified) == known:  # Otherwise the folder may have moved again meanwhile.
            for run in earlier:
                run.put(Carrier(run_id=site.run.id))
            await land(workspace, site.run, Landing(before=now, after=tree))
            return tree
    raise NotApplied("Your folder kept changing while the merged tree was checked")


async def _check_merged(bench: Bench, verdict: Verdict, tree: str) -> None:
    for check in verdict.checks:
        if check.command:
            criterion = Criterion(id=check.criterion_id, description="-", command=check.command)
            async with bench.lock:
                outcome = await bench.outcome(criterion, tree, "the merged tree")
            if not outcome.succeeded:
                raise NotApplied(
                    f"Merged with your folder's changes, it fails {check.criterion_id} "
                    f"({check.command}): {describe(outcome)}\n{clip(outcome.output, 1000)}"
                )
