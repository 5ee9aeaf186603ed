"""From a receipt to a verdict: the plan, the checks, the review."""

import os
from dataclasses import replace

import anyio

from conductor_mcp.agents import roster
from conductor_mcp.prose import briefs
from conductor_mcp.records.answers import Plan, Review
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.evidence import Attempt, Evidence, ReplacedCheck, StoredReceipt, Verdict
from conductor_mcp.records.history import Filter
from conductor_mcp.records.steps import StoredPlan, StoredReview
from conductor_mcp.runner.crew.advisor import Advisor
from conductor_mcp.runner.site import Site
from conductor_mcp.store.runs import Shelf
from conductor_mcp.system.tasks import background
from conductor_mcp.system.text import encodable
from conductor_mcp.verify.bench import Bench
from conductor_mcp.verify.verdict import Case, decide, review_could_accept


class Judge:
    def __init__(self, site: Site, bench: Bench, manager: Advisor) -> None:
        self._site, self._run, self._request = site, site.run, site.request
        self._bench = bench
        self._manager = manager
        self._planning = anyio.Lock()

    async def plan(self) -> Plan:
        """Made from the base alone, so the criteria are frozen before any result is seen."""
        async with self._planning:
            if plan := self._run.get(StoredPlan):
                return plan
            async with self._bench.lock:
                await self._bench.show(self._bench.base)
                files = sorted(encodable(n) for n in os.listdir(self._bench.path) if n != ".git")
                prompt = briefs.plan(self._run, self._workers(), files)
                self._run.put_text("manager-prompt.md", prompt)
                made = await self._manager.ask(prompt, Plan)
            self._site.journal.note(f"The plan is ready: {made.task_summary}")
            return self._run.put(StoredPlan(**made.__dict__))

    async def get_ready(self) -> None:
        """What can be done while the worker works. It goes on until it is cancelled."""
        plan = await self.plan()
        commands = [criterion for criterion in plan.acceptance_criteria if criterion.command]
        async with background() as tasks:
            tasks.start_soon(self._manager.rest)
            async with self._bench.lock:
                await self._bench.baseline([*self._request.criteria, *commands])
            await anyio.sleep_forever()

    async def judge(self, agent: AgentName, number: int, receipt: StoredReceipt) -> Verdict:
        shelf = self._run.attempt(agent, number)
        case = Case(
            task=briefs.users_words(self._run),
            agent=agent,
            manager=self._request.manager,
            attempt=number,
            token=shelf.read(Attempt).token,
            caller_criteria=self._request.criteria,
            plan=None,
            receipt=receipt,
        )
        if receipt.status == "ready_for_verification":
            activity = f"Verifying {agent}'s attempt {number}"
            self._site.journal.enter("verifying", activity, agent=agent, attempt=number)
            case = replace(case, plan=await self.plan())
            async with self._bench.lock:
                case = await self._examined(case, shelf)
                case = await self._reviewed(case, shelf)
                if await self._replace_check(case):
                    case = await self._examined(case, shelf)
        return shelf.put(decide(case))

    async def _examined(self, case: Case, shelf: Shelf) -> Case:
        case = replace(case, replacement=self._run.get(ReplacedCheck))
        evidence = shelf.get(Evidence)
        tried = evidence and (evidence.token, [trial.criterion for trial in evidence.trials])
        if tried != (case.token, case.commands):
            evidence = shelf.put(await self._bench.examine(case.receipt, case.commands))
        return replace(case, evidence=evidence)

    async def _reviewed(self, case: Case, shelf: Shelf) -> Case:
        if (stored := shelf.get(StoredReview)) and stored.token == case.token:
            return replace(case, review=stored)
        if not (plan := case.plan) or not review_could_accept(case):
            return case
        self._site.journal.note("The manager is reviewing the result")
        await self._bench.show(case.receipt.tree)
        file = self._bench.path / briefs.FULL_DIFF
        trees = self._site.workspace.trees
        await trees.write_diff(self._bench.base, case.receipt.tree, file, binary=False)
        with file.open(encoding="utf-8", errors="replace", newline="") as diff:
            prompt = briefs.review(self._run, case, diff.read(briefs.MAX_DIFF_CHARS + 1))
        shelf.put_text("review-prompt.md", prompt)
        wanted = f"checks must judge exactly these criteria: {[c.id for c in plan.judged]}"
        review = await self._manager.ask(
            prompt, Review, lambda r: None if r.covers(plan) else wanted
        )
        return replace(case, review=shelf.put(StoredReview(**review.__dict__, token=case.token)))

    async def _replace_check(self, case: Case) -> bool:
        """Put the reviewer's replacement on record, if the rules allow it."""
        new = case.review and case.review.replace_check
        if case.replacement or not (
            new and case.plan and new.command.strip() and new.reason.strip()
        ):
            return False
        for old in case.plan.acceptance_criteria:
            if old.id == new.criterion_id and old.command:
                fails_on_base = self._bench.fails_on_base
                criterion = old.model_copy(update={"command": new.command})
                if await fails_on_base(criterion) or not await fails_on_base(old):
                    self._run.put(ReplacedCheck(**new.__dict__, original=old.command))
                    return True
        return False

    def _workers(self) -> dict[str, str]:
        """Each available worker's record in this workspace, if the planner is to pick one."""
        if self._request.agent != "auto" or self._request.race:
            return {}
        from conductor_mcp.store.history import History  # Most runs need no sqlite3.

        tallies = History(self._run.state).stats(Filter(workspace=self._request.workspace)).by_agent
        return {
            name: f"available; {tally.accepted} of {tally.runs} runs here accepted, "
            f"{tally.first_try} at the first try"
            if (tally := tallies.get(name))
            else "available; no runs here yet"
            for name in roster.available(self._site.settings)
        }
