"""What every part of a runner shares: the run, its settings, and places to work."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

from conductor_mcp.agents import roster
from conductor_mcp.agents.seat import Seat, ignore
from conductor_mcp.records.base import AgentName, Role
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.steps import Conversation, Snapshot
from conductor_mcp.runner.clock import Clock
from conductor_mcp.runner.journal import Journal
from conductor_mcp.store.runs import Run
from conductor_mcp.system.environment import Environment
from conductor_mcp.system.sandbox import Sandbox, sandbox_kind
from conductor_mcp.workspace import spares
from conductor_mcp.workspace.checkout import Checkout
from conductor_mcp.workspace.workspace import Workspace


class Site:
    def __init__(self, run: Run, settings: Settings) -> None:
        self.run = run
        self.request = run.request
        self.settings = settings
        self.journal = Journal(run, settings)
        self.clock = Clock(self.journal, self.request.timeout_seconds)
        self.environment = Environment.of(settings, roster.key_names(settings), run.id)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.request.workspace, self.run, self.settings)

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.run.read(Snapshot)

    def checkout(self, name: str) -> Checkout:
        return Checkout(self.workspace, self.snapshot, self.sandbox(name))

    def sandbox(self, name: str) -> Sandbox:
        """The sandbox around the checkout called `name`."""
        folder = self.run.work / name
        if new := not (folder / "tree").exists():
            spares.claim(self.workspace.trees.folder, folder / "tree")
        for part in ("tree/checkout", "scratch"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        sandbox = sandbox_kind(self.request.sandbox)(
            workspace=self.request.workspace,
            checkout=folder / "tree/checkout",
            scratch=folder / "scratch",
            state=self.run.state.path,
            environment=self.environment,
            secret_files=roster.secret_files(self.settings),
            network=self.request.network,
        )
        if new:
            sandbox.link_installed_tools()
        return sandbox

    def seat(
        self,
        role: Role,
        agent: AgentName,
        sandbox: Sandbox,
        save: Callable[[Conversation], object] = ignore,
    ) -> Seat:
        folder = self.run.work / f"{role}-{agent}"
        if role != "worker":  # It reads the checks' checkout, but they cannot write its scratch.
            (folder / "scratch").mkdir(parents=True, exist_ok=True)
            sandbox = replace(sandbox, scratch=folder / "scratch", network=False)
        return Seat(
            role=role,
            sandbox=sandbox,
            private=folder / "private",
            settings=self.settings,
            emit=self.journal.emit,
            spend=partial(self.journal.spend, role, agent),
            save=save,
            model=self.request.model if role != "manager" else None,
        )
