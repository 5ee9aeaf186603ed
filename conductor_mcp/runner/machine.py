"""The state machine. Every step returns its record if it has one, so a new runner simply starts
again from the top and arrives where the last one stopped.
"""

from functools import cached_property

import anyio
from anyio.abc import TaskGroup

from conductor_mcp.agents import AGENTS, roster
from conductor_mcp.records.answers import Comparison, PeerPlan, Plan
from conductor_mcp.records.base import AgentName, Role
from conductor_mcp.records.evidence import Attempt, Verdict
from conductor_mcp.records.steps import (
    Result,
    Snapshot,
    StoredComparison,
    StoredPeerPlan,
    StoredPlan,
)
from conductor_mcp.runner import briefs
from conductor_mcp.runner.advisor import Advisor
from conductor_mcp.runner.clock import Clock
from conductor_mcp.runner.contest import Question, in_turn, lineup, race
from conductor_mcp.runner.delivery import deliver, not_applied
from conductor_mcp.runner.inheritance import take_snapshot
from conductor_mcp.runner.judge import Judge
from conductor_mcp.runner.site import Site
from conductor_mcp.runner.worker import Worker
from conductor_mcp.system.child import Child
from conductor_mcp.system.files import lock
from conductor_mcp.system.tasks import background
from conductor_mcp.verify.bench import Bench
from conductor_mcp.workspace.checkout import Checkout


class Machine:
    snapshot: Snapshot

    def __init__(self, site: Site, clock: Clock, head_start: Child | None) -> None:
        self.site, self.run, self.request, self.journal = site, site.run, site.request, site.journal
        self.clock = clock
        self._head_start = head_start
        self.workers: dict[AgentName, Worker] = {}
        self.advisors: list[Advisor] = []

    async def advance(self) -> Verdict | None:
        """Take the run to its end. A peer plan has no verdict.

        Raises:
            Question: The run must wait for a reply.
            Fault: No verdict can be reached.
        """
        if self.request.kind == "peer_plan":
            await self._give_second_opinion()
            return None
        if not self.run.get(StoredPlan):
            self.manager.agent.start(Plan, self._head_start)
            self._head_start = None
        self.snapshot = await take_snapshot(self.site)
        while not (verdict := self.run.get(Verdict)):
            await self._reach_verdict()
        if verdict.status == "rejected":
            return verdict
        if self.request.apply or self.run.apply_flag.exists():
            return await deliver(self.site, self.bench, verdict)
        return not_applied(verdict, "The run was started with apply=false")

    async def _reach_verdict(self) -> None:
        heard = len(self.run.messages())
        async with background() as tasks:
            tasks.start_soon(self.judge.get_ready)
            names = await self._choose_workers(tasks)
            tasks.start_soon(self._rest_manager)
            verdict = await (race if self.request.race else in_turn)(self.site, names, self._try)
        await self.keep_result(verdict.tree)
        with lock(self.run.control_lock):
            # A message that came meanwhile is part of the task. One that comes later is a new run.
            if heard == len(self.run.messages()):
                self.run.put(verdict)

    async def _try(self, name: AgentName) -> Verdict:
        """One worker's attempts, each with the evidence against the last."""
        verdict, number = None, 1
        while True:
            if self.run.attempt(name, number + 1).get(Attempt):
                verdict = self.run.attempt(name, number).read(Verdict)
            else:
                receipt = await self.worker(name).work(number, verdict)
                if receipt.status == "needs_input":
                    raise Question(receipt)
                verdict = await self.judge.judge(name, number, receipt)
                final = receipt.status == "blocked" or number == self.request.max_attempts
                if final or verdict.status == "accepted":
                    return verdict
                self.journal.note(f"Attempt {number} is rejected: {verdict.summary}")
            number += 1

    async def _choose_workers(self, tasks: TaskGroup) -> list[AgentName]:
        if self.request.agent != "auto":
            return [self.request.agent]
        if self.request.race:
            return self.request.race
        if not self.run.get(StoredPlan):
            self.journal.enter("planning", "The manager is planning")
            match roster.mentioned_in(self.request.prompt):
                case [likely] if AGENTS[likely].usable(self.site.settings):
                    tasks.start_soon(self.worker(likely).start)
        names = lineup(self.site, await self.judge.plan())
        for unwanted in set(self.workers).difference(names[:1]):
            tasks.start_soon(self.workers[unwanted].close)
        return names

    async def _rest_manager(self) -> None:
        await self.judge.plan()
        while True:
            await self.manager.rest()

    async def _give_second_opinion(self) -> None:
        name = self.request.agent
        assert name != "auto"
        self.journal.enter("planning", f"{AGENTS[name].title} is writing its own plan")
        self.snapshot = await take_snapshot(self.site)
        await self.bench.show(self.snapshot.base)
        if not (peer := self.run.get(StoredPeerPlan)):
            made = await self._advisor("advisor", name).ask(briefs.peer_plan(self.run), PeerPlan)
            peer = self.run.put(StoredPeerPlan(**made.__dict__))
        self.journal.update(peer_plan=peer)
        if self.request.host_plan and not self.run.get(StoredComparison):
            self.journal.enter("planning", "The manager is comparing the two plans")
            compared = await self.manager.ask(briefs.comparison(self.run, peer), Comparison)
            self.run.put(StoredComparison(**compared.__dict__))
        self.journal.update(comparison=self.run.get(StoredComparison))

    async def keep_result(self, tree: str) -> None:
        trees = self.site.workspace.trees
        await trees.write_diff(self.snapshot.base, tree, self.run.patch, binary=True)
        self.run.put(Result(tree=tree))

    async def keep_partial_work(self) -> None:
        """Whatever ended the run, what the worker had done by then is kept as a patch."""
        if not (snapshot := self.run.get(Snapshot)):
            return
        self.snapshot = snapshot
        await self.site.workspace.survey()
        for name in self.journal.status.candidates:
            if (self.run.work / name / "ready").exists():
                tree = await self.worker(name).checkout.salvage()
                patch = self.run.of_agent(name).path / self.run.patch.name
                await self.site.workspace.trees.write_diff(snapshot.base, tree, patch, binary=True)
                if name == self.journal.status.agent:
                    await self.keep_result(tree)

    async def close(self) -> None:
        async with anyio.create_task_group() as tasks:
            for worker in self.workers.values():
                tasks.start_soon(worker.close)
            for advisor in self.advisors:
                tasks.start_soon(advisor.agent.close)

    def worker(self, name: AgentName) -> Worker:
        if name not in self.workers:
            self.workers[name] = Worker(self.site, name, self.snapshot, self.clock)
        return self.workers[name]

    @cached_property
    def manager(self) -> Advisor:
        return self._advisor("manager", self.request.manager)

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.site, self.bench, self.manager)

    @cached_property
    def bench(self) -> Bench:
        site, seconds = self.site, self.site.settings.check_timeout_seconds
        checkout = Checkout(site.workspace, self.snapshot, site.sandbox("bench"))
        # The bug to be fixed may be a hang, which must not use up the run's time on the base.
        on_base = min(seconds, self.request.timeout_seconds / 3)
        return Bench(
            site.workspace, checkout, self.snapshot.base, seconds, on_base, self.journal.emit
        )

    def _advisor(self, role: Role, name: AgentName) -> Advisor:
        seat = self.site.seat(role, name, self.site.sandbox("bench"))
        self.advisors.append(Advisor(AGENTS[name](seat)))
        return self.advisors[-1]
