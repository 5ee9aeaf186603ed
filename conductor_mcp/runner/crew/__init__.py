"""Everyone who takes part in a run, each started on first use."""

from functools import cached_property

from conductor_mcp.agents import AGENTS
from conductor_mcp.records.answers import Plan
from conductor_mcp.records.base import AgentName, Role
from conductor_mcp.records.steps import StoredPlan
from conductor_mcp.runner.crew.advisor import Advisor
from conductor_mcp.runner.crew.judge import Judge
from conductor_mcp.runner.crew.worker import Worker
from conductor_mcp.runner.site import Site
from conductor_mcp.system.child import Child
from conductor_mcp.system.sandbox import sandbox_kind
from conductor_mcp.system.strays import end_strays
from conductor_mcp.system.tasks import together
from conductor_mcp.verify.bench import Bench


class Crew:
    def __init__(self, site: Site, head_start: Child | None) -> None:
        """`head_start` is a manager's process that was started before this module loaded."""
        self.workers: dict[AgentName, Worker] = {}
        self._site = site
        self._head_start = head_start
        self._advisors: list[Advisor] = []

    def worker(self, name: AgentName) -> Worker:
        if name not in self.workers:
            self.workers[name] = Worker(self._site, name)
        return self.workers[name]

    def advisor(self, role: Role, name: AgentName) -> Advisor:
        """It reads the checks' checkout."""
        seat = self._site.seat(role, name, self._site.sandbox("bench"))
        self._advisors.append(Advisor(AGENTS[name](seat)))
        return self._advisors[-1]

    @cached_property
    def manager(self) -> Advisor:
        return self.advisor("manager", self._site.request.manager)

    def start_manager(self) -> None:
        """Let it boot while the snapshot is taken, if it has yet to plan."""
        if not self._site.run.get(StoredPlan):
            self.manager.agent.start(Plan, self._head_start)
            self._head_start = None

    @cached_property
    def judge(self) -> Judge:
        return Judge(self._site, self.bench, self.manager)

    @cached_property
    def bench(self) -> Bench:
        site, seconds = self._site, self._site.settings.check_timeout_seconds
        # The bug to be fixed may be a hang, which must not use up the run's time on the base.
        on_base = min(seconds, site.request.timeout_seconds / 3)
        return Bench(site.checkout("bench"), seconds, on_base, site.journal.emit)

    async def close(self) -> None:
        await together(
            *(worker.close() for worker in self.workers.values()),
            *(advisor.agent.close() for advisor in self._advisors),
        )
        if not sandbox_kind(self._site.request.sandbox).mounts:
            end_strays(self._site.run.id)
