"""Running each check on every tree that bears on it."""

from collections.abc import Callable, Sequence

import anyio

from conductor_mcp.records.answers import Criterion
from conductor_mcp.records.evidence import Evidence, Outcome, StoredReceipt, Trial
from conductor_mcp.records.status import Event
from conductor_mcp.system.text import one_line
from conductor_mcp.verify import claims
from conductor_mcp.verify.command import Execution, execute
from conductor_mcp.verify.integrity import Integrity, callers_text, inspect, links_leading_out
from conductor_mcp.verify.set_up import SetupFailed, set_up
from conductor_mcp.workspace.checkout import Checkout
from conductor_mcp.workspace.trees import display_name


class Bench:
    """One checkout in which trees are put to the test, and which the manager reads.

    Hold `lock` while using it. No command runs twice on the same tree.
    """

    def __init__(
        self,
        checkout: Checkout,
        seconds: float,
        base_seconds: float,
        emit: Callable[[Event], None],
    ) -> None:
        self.lock = anyio.Lock()
        self._workspace = checkout.workspace
        self._trees = checkout.workspace.trees
        self._checkout = checkout
        self.base = checkout.snapshot.base
        self.path = checkout.path
        self._seconds = seconds
        self._base_seconds = base_seconds
        self._emit = emit
        self._executions: dict[tuple[str, str], Execution] = {}
        self._holding: str | None = None
        self._used = False

    async def show(self, tree: str) -> None:
        """Hold exactly `tree`, untouched by any check."""
        if self._holding != tree or self._used:
            self._holding = None
            await self._checkout.reset(tree)
            self._holding, self._used = tree, False

    async def baseline(self, criteria: Sequence[Criterion]) -> None:
        for criterion in criteria:
            await self._run(criterion, self.base, "the base")

    async def examine(self, receipt: StoredReceipt, criteria: Sequence[Criterion]) -> Evidence:
        tree = receipt.tree
        changes = await self._trees.changes(self.base, tree)
        callers = callers_text((each.command or "" for each in criteria), self._workspace.path)
        integrity = await inspect(changes, callers, self._trees)
        await self.baseline(criteria)
        # Tree by tree, not check by check, so that one build serves all the checks.
        trials = [await self._trial(criterion, tree) for criterion in criteria]
        for trial in trials:
            await self._try_original_tests(trial, tree, integrity)
        for trial in trials:
            await self._try_new_tests_on_base(trial, integrity)
        artifacts = [change.name for change in changes]
        claimed, outside = claims.claimed_files(receipt, self._workspace.path)
        return Evidence(
            token=receipt.token,
            tree=tree,
            artifacts=artifacts,
            trials=trials,
            auto_run_files=integrity.auto_run,
            outside=[*outside, *await links_leading_out(changes, self._trees)],
            mismatches=claims.mismatches(receipt, claimed, artifacts),
        )

    async def outcome(self, criterion: Criterion, tree: str, label: str) -> Outcome:
        before = await self._run(criterion, self.base, "the base")
        return (await self._run(criterion, tree, label)).outcome(before)

    async def fails_on_base(self, criterion: Criterion) -> bool:
        return not (await self._run(criterion, self.base, "the base")).outcome().succeeded

    async def _trial(self, criterion: Criterion, tree: str) -> Trial:
        before = (await self._run(criterion, self.base, "the base")).outcome()
        after = await self.outcome(criterion, tree, "the result")
        return Trial(criterion=criterion, before=before, after=after)

    async def _try_original_tests(self, trial: Trial, tree: str, integrity: Integrity) -> None:
        before = await self._run(trial.criterion, self.base, "the base")
        # A module that the command asks for by name is the check itself, so it stays.
        asked_for = {name.rpartition(".")[2] for name in before.tests.named("broken")}
        added = [
            path
            for path in (integrity.added_modules if before.tests.may_have_tests else [])
            if not asked_for & set(path.removesuffix(".py").split("/"))
        ]
        entries = dict.fromkeys(added) | integrity.originals
        if not (entries and trial.after.succeeded):
            return
        restored = await self._trees.edit(tree, entries)
        execution = await self._run(trial.criterion, restored, "the result with the original tests")
        old_tests = execution.tests
        if old_tests and not (old_tests.may_have_tests or before.tests.may_have_tests):
            return  # The command selects only tests that are new, so there is none to protect.
        # With only new files taken out, a coverage floor may fail; what counts is the old tests.
        if integrity.originals or old_tests.named("failed", "broken") or old_tests.cut_short:
            trial.restored = execution.outcome(before)
            trial.restored_files = sorted(map(display_name, integrity.originals or added))

    async def _try_new_tests_on_base(self, trial: Trial, integrity: Integrity) -> None:
        if integrity.new_tests and trial.after.succeeded and not trial.before.succeeded:
            tree = await self._trees.edit(self.base, integrity.new_tests)
            execution = await self._run(trial.criterion, tree, "the base with the new tests")
            trial.needs_no_change = execution.outcome().succeeded

    async def _run(self, criterion: Criterion, tree: str, label: str) -> Execution:
        assert criterion.command
        key = (tree, criterion.command)
        if key not in self._executions:
            title = f"{criterion.id} on {label}"
            self._emit(Event(kind="note", text=f"Running {title}: {one_line(criterion.command)}"))
            execution = self._executions[key] = await self._execute(criterion.command, tree)
            ending = "timed out" if execution.exit_code is None else f"exit {execution.exit_code}"
            self._emit(Event(kind="check", text=f"{title}: {ending}", ok=execution.exit_code == 0))
        return self._executions[key]

    async def _execute(self, command: str, tree: str) -> Execution:
        on_base = tree == self.base
        if self._holding == tree and self._used:
            await self._checkout.restore()
        else:
            await self.show(tree)
            self._used = True
            try:
                await set_up(self._checkout, self._seconds)
            except SetupFailed as failure:
                self._holding = None
                if on_base:
                    raise
                return failure.execution
        seconds = self._base_seconds if on_base else self._seconds
        return await execute(command, self._checkout.lend_dependencies(), seconds)
