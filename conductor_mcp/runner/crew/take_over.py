"""A person carries on a worker's conversation, in the agent's own interface in the pane."""

import anyio

from conductor_mcp.agents.base import Agent
from conductor_mcp.prose.briefs import FIRST_TAG
from conductor_mcp.runner.site import Site
from conductor_mcp.store.runs import Run
from conductor_mcp.system.terminal import lent_to_a_person


def is_due(run: Run, agent: Agent) -> bool:
    """Not before the conversation is saved, or the interface would have none to open."""
    return run.take_over_flag.exists() and agent.remembers(f"[{FIRST_TAG}]")


async def lend_to_a_person(site: Site, agent: Agent) -> bool:
    """Whether the person finished. If the interface failed, the work is not done."""
    exit_code = await _open_interface(site, agent) if agent.has_interface() else 1
    site.run.take_over_flag.unlink(missing_ok=True)
    if exit_code:
        site.journal.enter("working", f"The interface exited with {exit_code}; the worker goes on")
        site.journal.note(f"Start `{agent.name}` once by itself, to finish its first-run set-up.")
    return exit_code == 0


async def _open_interface(site: Site, agent: Agent) -> int:
    journal, launch = site.journal, agent.interface()
    journal.enter("working", "A person has taken over; verification follows when they leave")
    journal.pane_is_ours = False
    env = launch["env"] | {"TERM": "screen-256color"}
    with site.clock.stopped(), lent_to_a_person():
        ended = await anyio.run_process(
            launch["argv"], env=env, cwd=launch["cwd"], stdout=None, stderr=None, check=False
        )
    journal.pane_is_ours = True
    return ended.returncode
