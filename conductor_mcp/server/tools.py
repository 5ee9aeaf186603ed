"""The nine tools. Hosts drop defaults and limits from schemas, so the descriptions state them."""

import time
from collections.abc import Callable
from itertools import count
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import BeforeValidator, Field

from conductor_mcp.conductor import Conductor
from conductor_mcp.records.history import RunList
from conductor_mcp.records.request import Agent, AgentOrAuto, one_or_many
from conductor_mcp.records.settings import lower
from conductor_mcp.records.status import RunStatus
from conductor_mcp.records.views import Screen, Section
from conductor_mcp.server.answers import BUDGET_BYTES, answer, size
from conductor_mcp.server.overview import Shown, overview
from conductor_mcp.server.view import VIEW_URI

MAX_WAIT_SECONDS = 48
"""Leaves time to answer within 50 s, under the 60 s at which some hosts give up."""
_PAGE_BYTES = 3800


def doc(text: str, **limits: Any) -> Any:
    return Field(description=text, **limits)


Status = Annotated[CallToolResult, RunStatus]
Strings = Annotated[list[str], BeforeValidator(one_or_many)]
Wait = Annotated[float, doc("Seconds to wait for the end. Default 0; cut to just under 50.", ge=0)]
RunId = Annotated[str, doc("The run's id, or a unique prefix of it.")]
Workspace = Annotated[str, doc("Absolute path of the project's folder.")]


async def delegate(
    ctx: Context,
    prompt: Annotated[str, doc("The whole task; the worker sees nothing else. Up to 1 MB.")],
    workspace: Workspace,
    agent: Annotated[
        AgentOrAuto, doc("Default auto: the worker named in the prompt, or the manager's pick.")
    ] = "auto",
    checks: Annotated[
        Strings,
        doc("Up to 50 shell commands that must exit 0, each on a clean copy. Never waived."),
    ] = [],
    max_attempts: Annotated[int, doc("Default 2, at most 10.")] = 2,
    timeout_seconds: Annotated[float, doc("For the whole run. Default 3600.")] = 3600,
    apply: Annotated[bool, doc("Default true: write accepted work to the workspace.")] = True,
    wait_seconds: Wait = 0,
    request_id: Annotated[str | None, doc("A retry with the same id returns the same run.")] = None,
    after: Annotated[Strings, doc("Run ids to wait for and build on.")] = [],
    race: Annotated[
        list[Agent], BeforeValidator(one_or_many), doc("Workers that compete; first accepted wins.")
    ] = [],
    base: Annotated[str | None, doc("Git ref to start from. Default: the folder as it is.")] = None,
    model: Annotated[str | None, doc("The worker's model. Default: its own setting.")] = None,
    network: Annotated[
        bool, doc("Let the worker and checks use the network. Default false.")
    ] = False,
) -> Status:
    """Give a coding task to a sandboxed worker, in a private copy of the workspace. The conductor
    runs the checks itself and has the result reviewed; only accepted work is written, uncommitted.
    Returns at once: poll status until done. Give a check that fails now and passes when the task
    is done. If existing tests should change, say so in the prompt.
    """
    began, conductor = time.monotonic(), conductor_for(ctx)
    started = await conductor.delegate(
        prompt,
        workspace,
        agent=agent,
        checks=checks,
        max_attempts=max_attempts,
        timeout_seconds=timeout_seconds,
        apply=apply,
        request_id=request_id or None,
        after=after,
        race=race,
        base=base or None,
        model=model or None,
        network=network,
    )
    return await _wait(ctx, conductor, started.run_id, wait_seconds, began)


async def status(ctx: Context, run_id: RunId, wait_seconds: Wait = 0) -> Status:
    """Where a run stands, with its verdict and evidence once done is true. Use wait_seconds=45: it
    returns early when the run is done or needs input. A wait that runs out is normal; call again.
    """
    return await _wait(ctx, conductor_for(ctx), run_id, wait_seconds, time.monotonic())


async def show_run(
    ctx: Context,
    run_id: Annotated[str | None, doc("Default: the latest run.")] = None,
    section: Annotated[
        Section | None, BeforeValidator(lower), doc("Default: a short overview of all.")
    ] = None,
    offset: Annotated[int, doc("Where to go on: the last page's next_offset.", ge=0)] = 0,
    limit: Annotated[
        int | None, doc("Page size in bytes. Default 3800, at most 200000.", ge=1)
    ] = None,
) -> Annotated[CallToolResult, Shown]:
    """Read a run's records. With a section, returns one page of it, unshortened, in content."""
    conductor = conductor_for(ctx)
    if section is None:
        return answer(overview(await conductor.show(run_id)))
    run, page_bytes = await conductor.status(run_id), min(limit or _PAGE_BYTES, 200_000)
    while True:
        page = await conductor.page(run.run_id, section, offset, page_bytes)
        shown = Shown(run_id=run.run_id, state=run.state, section=section, **page.__dict__)
        if limit or size(page.content) < BUDGET_BYTES - 400:  # Escaping can swell a page.
            return answer(shown, fit=False)
        page_bytes = page_bytes * 3 // 4


async def capture_worker(
    ctx: Context,
    run_id: RunId,
    history_lines: Annotated[
        int, doc("Lines above the screen. Default 0, at most 2000.", ge=0)
    ] = 0,
) -> Annotated[CallToolResult, Screen]:
    """What the worker says, runs and edits: its live tmux pane, or its log once the run has ended.
    For watching only; the verdict comes from status.
    """
    screen = await conductor_for(ctx).capture(run_id, min(history_lines, 2000))
    budget = 100_000 if history_lines else BUDGET_BYTES - 500
    while size(screen.screen) > budget:
        screen.screen, screen.truncated = screen.screen[len(screen.screen) // 8 :], True
    return answer(screen, fit=False)


async def reply(
    ctx: Context,
    run_id: RunId,
    message: Annotated[str, doc("Your words to the worker.")],
    checks: Annotated[Strings | None, doc("For a follow-up: replaces the earlier checks.")] = None,
    wait_seconds: Wait = 0,
) -> Status:
    """Talk to a run's worker. Answers a needs_input question, or steers a working run. On a
    finished run it starts a follow-up in the same conversation: poll the new run_id it returns.
    """
    began, conductor = time.monotonic(), conductor_for(ctx)
    replied = await conductor.reply(run_id, message, checks)
    return await _wait(ctx, conductor, replied.run_id, wait_seconds, began)


async def cancel(ctx: Context, run_id: RunId) -> Status:
    """Stop a run and all its processes. The workspace is untouched; partial work is kept as a
    patch. A finished run stays as it is.
    """
    return answer(await conductor_for(ctx).cancel(run_id))


async def apply(ctx: Context, run_id: RunId) -> Status:
    """Write an accepted run's work to its workspace, uncommitted. If the folder has changed, the
    work is merged and checked again first, and on a conflict nothing is written. See
    verdict.applied; if done is false, poll status.
    """
    return answer(await conductor_for(ctx).apply(run_id, MAX_WAIT_SECONDS - 5))


async def list_runs(
    ctx: Context,
    state: Annotated[str | None, doc("Such as working or accepted.")] = None,
    workspace: str | None = None,
    agent: str | None = None,
    caller: Annotated[str | None, doc("The MCP client's name.")] = None,
    since: Annotated[str | None, doc("ISO time, or an age such as 2h or 7d.")] = None,
    until: str | None = None,
    run_ids: Strings = [],
    wait_seconds: Wait = 0,
    offset: Annotated[int, doc("The last page's next_offset.", ge=0)] = 0,
    limit: Annotated[int | None, doc("Default 10, at most 200.", ge=1)] = None,
) -> Annotated[CallToolResult, RunList]:
    """List runs, newest first. With wait_seconds, returns once any of run_ids (by default, any
    unfinished match) is done or needs input.
    """
    given = {"state": state, "workspace": workspace, "agent": agent, "caller": caller}
    filters: dict[str, Any] = {
        k: v for k, v in (given | {"since": since, "until": until}).items() if v
    }
    found = await conductor_for(ctx).list_runs(
        offset=offset,
        limit=min(limit or 10, 200),
        wait_seconds=min(wait_seconds, MAX_WAIT_SECONDS),
        run_ids=run_ids,
        **filters,
    )
    while (
        not limit and len(found.runs) > 1 and len(found.model_dump_json().encode()) > BUDGET_BYTES
    ):
        found.runs.pop()
        found.next_offset = offset + len(found.runs)
    return answer(found, fit=False)


async def peer_plan(
    ctx: Context,
    prompt: Annotated[str, doc("The task, without your own plan.")],
    workspace: Workspace,
    host_plan: Annotated[str | None, doc("Your plan. The advisor never sees it.")] = None,
    agent: Annotated[Agent | None, doc("The advisor. Default claude.")] = None,
    wait_seconds: Wait = 0,
) -> Status:
    """Get an independent plan from a read-only advisor before anything is built. With host_plan,
    the manager compares and merges the two. Poll status until the state is planned.
    """
    began, conductor = time.monotonic(), conductor_for(ctx)
    started = await conductor.peer_plan(prompt, workspace, host_plan, agent)
    return await _wait(ctx, conductor, started.run_id, wait_seconds, began)


def conductor_for(ctx: Context) -> Conductor:
    """Settings are read for each call, so a mended config needs no restart of the host."""
    client = ctx.session.client_params
    name = client.client_info.name.encode(errors="replace").decode()[:100] if client else None
    return Conductor(caller=name)


async def _wait(
    ctx: Context, conductor: Conductor, run_id: str, seconds: float, began: float
) -> CallToolResult:
    steps, last = count(1), ("", 0.0)

    async def report(status: RunStatus) -> None:
        nonlocal last
        message = f"{status.state}: {status.activity}"
        if message != last[0] or time.monotonic() - last[1] > 5:
            last = message, time.monotonic()
            await ctx.report_progress(next(steps), message=message)

    left = min(seconds, MAX_WAIT_SECONDS) - (time.monotonic() - began)
    return answer(await conductor.status(run_id, left, report))


_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_WORKS = ToolAnnotations(read_only_hint=False, destructive_hint=True, open_world_hint=True)
_CHANGES = ToolAnnotations(
    read_only_hint=False, destructive_hint=True, idempotent_hint=True, open_world_hint=False
)
_ADVISES = ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=True)
_TOOLS: list[tuple[Callable[..., Any], str, ToolAnnotations]] = [
    (delegate, "Delegate a coding task", _WORKS),
    (status, "Check on a run", _READS),
    (show_run, "Read a run's records", _READS),
    (capture_worker, "See the worker's screen", _READS),
    (reply, "Reply to a run's worker", _WORKS),
    (cancel, "Cancel a run", _CHANGES),
    (apply, "Apply accepted work", _CHANGES),
    (list_runs, "List runs", _READS),
    (peer_plan, "Get a second plan", _ADVISES),
]


def add_tools(server: MCPServer) -> None:
    for tool, title, annotations in _TOOLS:
        server.add_tool(
            tool,
            title=title,
            description=" ".join((tool.__doc__ or "").split()),
            annotations=annotations,
            meta={"ui": {"resourceUri": VIEW_URI}} if tool in (delegate, peer_plan) else None,
        )
