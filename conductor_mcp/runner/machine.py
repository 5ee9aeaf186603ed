"""The run, from top to bottom.

Every step skips what is on record already. A new runner therefore starts again from the top, and
arrives where the last one stopped.
"""

from functools import partial

from conductor_mcp.records.base import AgentName
from conductor_mcp.records.evidence import Attempt, Verdict
from conductor_mcp.runner.crew import Crew
from conductor_mcp.runner.site import Site
from conductor_mcp.runner.steps.contest import Question, contest
from conductor_mcp.runner.steps.delivery import deliver
from conductor_mcp.runner.steps.lineup import line_up
from conductor_mcp.runner.steps.result import seal
from conductor_mcp.runner.steps.snapshot import take_snapshot
from conductor_mcp.system.tasks import background


async def advance(site: Site, crew: Crew) -> Verdict:
    """Raises Question if the run must wait for a reply, and Fault if it can reach no verdict."""
    crew.start_manager()
    await take_snapshot(site)
    while not (verdict := site.run.get(Verdict)):
        heard = len(site.run.messages())
        async with background() as tasks:
            workers = await line_up(site, crew, tasks)
            tasks.start_soon(crew.judge.get_ready)  # The plan, and the checks on the base.
            best = await contest(site, workers, partial(_attempts, site, crew))
        await seal(site, best, heard)
    return await deliver(site, crew.bench, verdict)


async def _attempts(site: Site, crew: Crew, name: AgentName) -> Verdict:
    """One worker's attempts, each with the evidence against the last."""
    verdict, number = None, 1
    while site.run.attempt(name, number + 1).get(Attempt):  # Skip those that are over.
        verdict, number = site.run.attempt(name, number).read(Verdict), number + 1
    while True:
        receipt = await crew.worker(name).work(number, verdict)
        if receipt.status == "needs_input":
            raise Question(receipt)
        verdict = await crew.judge.judge(name, number, receipt)
        last = receipt.status == "blocked" or number == site.request.max_attempts
        if last or verdict.status == "accepted":
            return verdict
        site.journal.note(f"Attempt {number} is rejected: {verdict.summary}")
        number += 1
