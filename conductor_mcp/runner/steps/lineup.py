"""Who may work: the caller's choice, or the planner's and those who can stand in for it."""

from anyio.abc import TaskGroup

from conductor_mcp.agents import AGENTS, roster
from conductor_mcp.records.answers import Plan
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Fault, Refused
from conductor_mcp.records.steps import StoredPlan
from conductor_mcp.runner.crew import Crew
from conductor_mcp.runner.site import Site


async def line_up(site: Site, crew: Crew, tasks: TaskGroup) -> list[AgentName]:
    request = site.request
    if request.agent == "auto" and not request.race:
        return await _as_planned(site, crew, tasks)
    if request.agent != "auto" and not crew.worker(request.agent).has_begun:
        # The worker takes longest, so its checkout is written before the planner's.
        await tasks.start(crew.worker(request.agent).start)
    return request.chosen


async def _as_planned(site: Site, crew: Crew, tasks: TaskGroup) -> list[AgentName]:
    if not site.run.get(StoredPlan):
        site.journal.enter("planning", "The manager is planning")
        match roster.mentioned_in(site.request.prompt):
            case [likely] if AGENTS[likely].usable(site.settings):
                await tasks.start(crew.worker(likely).start)
    names = _with_stand_ins(site, await crew.judge.plan())
    for unwanted in set(crew.workers).difference(names[:1]):
        tasks.start_soon(crew.workers[unwanted].close)
    return names


def _with_stand_ins(site: Site, plan: Plan) -> list[AgentName]:
    available = roster.available(site.settings)
    if plan.agent == "other":
        message = f"The task names a worker that is not supported: {plan.agent_reason}"
        raise Fault("agent_unavailable", f"{message} Name one of: {', '.join(available)}.")
    try:
        roster.require_agent(plan.agent, site.settings, to_work=True)
    except Refused as refusal:
        raise Fault("agent_unavailable", str(refusal)) from None
    named = plan.agent_named or plan.agent in roster.mentioned_in(site.request.prompt)
    if named or site.request.model:
        return [plan.agent]
    others = [name for name in available if AGENTS[name].has_login(site.settings)]
    return list(dict.fromkeys([plan.agent, *others]))
