"""Whose verdict counts: one worker's, another's if it is out of quota, or a race's winner's."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import pairwise

import anyio

from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Fault
from conductor_mcp.records.evidence import StoredReceipt, Verdict
from conductor_mcp.runner.crew.advisor import AdvisorFault
from conductor_mcp.runner.site import Site
from conductor_mcp.system.tasks import background

Compete = Callable[[AgentName], Awaitable[Verdict]]


class Question(Exception):
    """The worker needs an answer before it can go on."""

    def __init__(self, receipt: StoredReceipt) -> None:
        super().__init__(receipt.question or receipt.summary)
        self.heard = receipt.messages_heard


async def contest(site: Site, names: Sequence[AgentName], compete: Compete) -> Verdict:
    return await (_race if site.request.race else _in_turn)(site, names, compete)


async def _in_turn(site: Site, names: Sequence[AgentName], compete: Compete) -> Verdict:
    for name, successor in pairwise(names):
        if site.journal.candidate(name).outcome != "quota":
            try:
                return await _recorded(site, name, compete)
            except Fault as fault:
                if site.journal.candidate(name).outcome != "quota":
                    raise
                site.journal.retrying(f"{name} hands over to {successor}: {fault}")
    return await _recorded(site, names[-1], compete)


async def _race(site: Site, names: Sequence[AgentName], compete: Compete) -> Verdict:
    """The first accepted verdict. Failing that, a question; then a rejection; then a fault."""
    names = [name for name in names if site.journal.candidate(name).outcome != "stopped"]
    endings: list[Verdict | Question | Fault] = []
    over = anyio.Event()

    async def run(name: AgentName) -> None:
        try:
            endings.append(await _recorded(site, name, compete))
        except (Question, Fault) as ending:
            endings.append(ending)
        if len(endings) == len(names) or _rank(endings[-1]) == 0:
            over.set()

    async with background() as tasks:
        for name in names:
            tasks.start_soon(run, name)
        await over.wait()
    best = min(endings, key=_rank)
    if isinstance(best, Exception):
        raise best
    for name in names:
        if site.journal.candidate(name).outcome == "working":
            site.journal.candidate(name).outcome = "stopped"
    return best


def _rank(ending: Verdict | Question | Fault) -> int:
    if isinstance(ending, Verdict):
        return 0 if ending.status == "accepted" else 2
    return 1 if isinstance(ending, Question) else 3


async def _recorded(site: Site, name: AgentName, compete: Compete) -> Verdict:
    candidate = site.journal.candidate(name)
    candidate.outcome = "working"
    try:
        verdict = await compete(name)
    except Fault as fault:
        candidate.outcome = "manager_failed" if isinstance(fault, AdvisorFault) else fault.code
        raise
    candidate.outcome = verdict.status
    return verdict
