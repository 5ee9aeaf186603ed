"""A read-only agent that is asked single questions: the manager, or the peer of `peer_plan`."""

from collections.abc import Callable

import anyio

from conductor_mcp.agents.base import A, Agent
from conductor_mcp.records.errors import ErrorCode, Fault

_IDLE_SECONDS = 5


class AdvisorFault(Fault):
    """Not the worker's fault, even if it is a quota: another worker would not help."""


class Advisor:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._busy = anyio.Lock()

    async def ask(
        self, prompt: str, answer: type[A], check: Callable[[A], str | None] = lambda _: None
    ) -> A:
        """Ask in a fresh conversation, within the time limit, and once more after a crash."""
        role, limit = self.agent.seat.role, self.agent.seat.settings.manager_timeout_seconds
        code: ErrorCode = "timeout"
        cause = f"it gave no answer within {limit:g} s (CONDUCTOR_MANAGER_TIMEOUT_SECONDS)"
        async with self._busy:
            with anyio.move_on_after(limit):
                try:
                    return await self._ask_twice(prompt, answer, check)
                except Fault as fault:
                    code, cause = fault.code, str(fault)
        if role == "manager" and code not in ("auth", "quota"):
            code = "manager_failed"
        raise AdvisorFault(code, f"The {role} failed: {cause}")

    async def rest(self) -> None:
        """Free the agent's memory through a long wait; a short one is not worth a restart."""
        while True:
            await anyio.sleep(_IDLE_SECONDS)
            async with self._busy:
                await self.agent.close()

    async def _ask_twice(self, prompt: str, answer: type[A], check: Callable[[A], str | None]) -> A:
        try:
            instance = await self.agent.ask(prompt, answer, check)
        except Fault as fault:
            if not fault.transient:
                raise
            await self.agent.close()
            await self.agent.forget()
            instance = await self.agent.ask(prompt, answer, check)
        await self.agent.forget()
        return instance
