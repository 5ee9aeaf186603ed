"""Telling a worker each thing exactly once, through crashes and interruptions.

Each thing carries a tag. After a crash the agent's own transcript shows which tags arrived, so
nothing is said twice and nothing is left out.
"""

import anyio

from conductor_mcp.agents.base import Agent
from conductor_mcp.prose import briefs
from conductor_mcp.records.answers import Receipt
from conductor_mcp.records.errors import Fault
from conductor_mcp.runner.crew import take_over
from conductor_mcp.runner.site import Site
from conductor_mcp.store.runs import Shelf
from conductor_mcp.system.bell import Bell
from conductor_mcp.system.tasks import background

MAX_RESTARTS = 2
_GO_ON = "You were interrupted. Your files are as you left them. Go on, and end with your receipt."


class Dialogue:
    def __init__(self, site: Site, agent: Agent) -> None:
        self.agent = agent
        self._site, self._run = site, site.run
        self._steering = anyio.Lock()
        self._told: set[str] = set()
        """Read from the transcript whenever it is empty, as it is after each close."""
        self._restarts = 0

    async def carry_on(self, brief: dict[str, str], attempt: Shelf) -> tuple[Receipt | None, int]:
        """Take turns until the worker has heard its brief and all of the user's messages.

        Returns its receipt, or None if a person finished the work, and how many messages it heard.
        """
        while True:
            try:
                receipt = await self._turn(brief | briefs.messages(self._run), attempt)
            except Fault as fault:
                await self._restart_after(fault)
                continue
            heard = self._told.intersection(messages := briefs.messages(self._run))
            if receipt is None:
                await self.close()
                if await take_over.lend_to_a_person(self._site, self.agent):
                    return None, len(heard)
            elif len(heard) == len(messages):
                return receipt, len(heard)

    async def close(self) -> None:
        self._told.clear()
        await self.agent.close()

    async def _turn(self, said: dict[str, str], attempt: Shelf) -> Receipt | None:
        """The receipt, or None if a person has asked to take over."""
        self.agent.start(Receipt)
        if not self._told:
            self._told = {tag for tag in said if self.agent.remembers(f"[{tag}]")}
        news = {tag: text for tag, text in said.items() if text and tag not in self._told}
        prompt = briefs.tagged(news) or _GO_ON
        self._told.update(news)
        attempt.append_text("task.md", prompt)
        if not take_over.is_due(self._run, self.agent):
            async with background() as tasks:
                tasks.start_soon(self._listen, tasks.cancel_scope)
                receipt = await self.agent.ask(prompt, Receipt)
                async with self._steering:  # Let a message that is on its way be marked as told.
                    return receipt
        return None

    async def _listen(self, turn: anyio.CancelScope) -> None:
        with Bell(self._run.id) as bell:
            while not take_over.is_due(self._run, self.agent):
                async with self._steering:
                    messages = briefs.messages(self._run)
                    news = {tag: text for tag, text in messages.items() if tag not in self._told}
                    if news and await self.agent.steer(briefs.tagged(news)):
                        self._told.update(news)
                        self._site.journal.note("Passed the user's message to the worker")
                await bell.wait()
        turn.cancel()

    async def _restart_after(self, fault: Fault) -> None:
        await self.close()
        if not fault.transient or self._restarts == MAX_RESTARTS:
            raise fault
        self._restarts += 1
        self._site.journal.retrying(f"Restart {self._restarts} of {MAX_RESTARTS}: {fault}")
