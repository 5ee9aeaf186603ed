"""The whole of a `peer_plan` run: an advisor plans blind, and the manager compares."""

from conductor_mcp.agents import AGENTS
from conductor_mcp.prose import briefs
from conductor_mcp.records.answers import Comparison, PeerPlan
from conductor_mcp.records.steps import StoredComparison, StoredPeerPlan
from conductor_mcp.runner.crew import Crew
from conductor_mcp.runner.site import Site
from conductor_mcp.runner.steps.snapshot import take_snapshot


async def give_second_opinion(site: Site, crew: Crew) -> None:
    run, journal, [name] = site.run, site.journal, site.request.chosen
    journal.enter("planning", f"{AGENTS[name].title} is writing its own plan")
    await take_snapshot(site)
    await crew.bench.show(site.snapshot.base)
    if not (peer := run.get(StoredPeerPlan)):
        made = await crew.advisor("advisor", name).ask(briefs.peer_plan(run), PeerPlan)
        peer = run.put(StoredPeerPlan(**made.__dict__))
    journal.update(peer_plan=peer)
    if site.request.host_plan and not run.get(StoredComparison):
        journal.enter("planning", "The manager is comparing the two plans")
        compared = await crew.manager.ask(briefs.comparison(run, peer), Comparison)
        run.put(StoredComparison(**compared.__dict__))
    journal.update(comparison=run.get(StoredComparison))
