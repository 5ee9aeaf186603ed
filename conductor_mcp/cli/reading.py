"""Commands that only read. Each imports `render` late, since JSON output needs none of rich."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
from typer import Option

from conductor_mcp.cli import common
from conductor_mcp.cli.acting import absolute
from conductor_mcp.cli.common import Json, Latest, conductor, print_event, print_json, print_status
from conductor_mcp.system.text import one_line

Workspace = Annotated[str | None, Option("--workspace", "-w", help="Only this project's.")]
Moment = Annotated[str | None, Option(help="An ISO time, or an age such as 2h or 7d.")]
Wait = Annotated[float, Option(min=0, help="Seconds to wait for a run to end or ask.")]


def status(run_id: Latest = None, wait: Wait = 0, as_json: Json = False) -> None:
    """Where a run stands."""
    print_status(conductor().status(run_id, wait), as_json)


def show(
    run_id: Latest = None,
    html: Annotated[bool, Option("--html", help="Save the run as a web page.")] = False,
    output: Annotated[Path | None, Option("--output", "-o", help="Default: RUN.html")] = None,
    as_json: Json = False,
) -> None:
    """A run's timeline, criteria, evidence and diff."""
    view = conductor().show(run_id)
    if html:
        from conductor_mcp.server.view import saved_page

        file = (output or Path(f"{view.status.run_id}.html")).expanduser()
        screen = conductor().capture(view.status.run_id, 2000).screen
        file.write_text(saved_page(view, screen), "utf-8")
        print(file.absolute())
    elif as_json:
        print_json(view)
    else:
        from conductor_mcp.cli.render import run_page

        common.show(run_page(view))


def list_runs(
    state: str | None = None,
    workspace: Workspace = None,
    agent: str | None = None,
    caller: Annotated[str | None, Option(help="An MCP client's name, cli or python.")] = None,
    since: Moment = None,
    until: Moment = None,
    run: Annotated[list[str] | None, Option(help="Only these runs.")] = None,
    wait: Wait = 0,
    limit: Annotated[int, Option(min=1)] = 20,
    offset: Annotated[int, Option(min=0)] = 0,
    as_json: Json = False,
) -> None:
    """Runs, newest first. With --wait, waits for the first of them to end."""
    found = conductor().list_runs(
        state=state,
        workspace=workspace and absolute(workspace),
        agent=agent,
        caller=caller,
        since=since,
        until=until,
        run_ids=run,
        wait_seconds=wait,
        limit=limit,
        offset=offset,
    )
    if as_json:
        print_json(found)
    else:
        from conductor_mcp.cli.render import run_table

        common.show(run_table(found))


def logs(
    run_id: Latest = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
    as_json: Json = False,
) -> None:
    """What the conductor, the manager and the worker did."""

    async def stream() -> None:
        async for event in conductor().conductor.events(run_id, wait=follow):
            if as_json:
                print_json(event)
            else:
                print_event(event, to_stderr=False)

    anyio.run(stream)


def watch() -> None:
    """A live board of all runs. Ctrl-C leaves it."""
    from rich.live import Live

    from conductor_mcp.cli.render import run_table

    source = conductor()
    with suppress(KeyboardInterrupt), Live(screen=True, auto_refresh=False) as board:
        while True:
            found = source.list_runs(
                limit=max((board.console.height - 2) // 2, 1), unfinished_first=True
            )
            board.update(run_table(found, live=True), refresh=True)
            time.sleep(0.5)


def stats(
    workspace: Workspace = None,
    agent: str | None = None,
    since: Moment = None,
    until: Moment = None,
    as_json: Json = False,
) -> None:
    """Acceptance rates, time, cost and the commonest failures."""
    place = workspace and absolute(workspace)
    figures = conductor().stats(workspace=place, agent=agent, since=since, until=until)
    if as_json:
        print_json(figures)
    else:
        from conductor_mcp.cli.render import stats_page

        common.show(stats_page(figures))


def lessons(
    workspace: Workspace = None,
    dismiss: Annotated[str | None, Option(metavar="ID", help="Remove this lesson.")] = None,
    as_json: Json = False,
) -> None:
    """What earlier runs taught, which later workers are told."""
    if dismiss:
        conductor().dismiss_lesson(dismiss)
    found = conductor().lessons(workspace and absolute(workspace))
    if as_json:
        print_json(found)
        return
    for lesson in found:
        print(f"{lesson.id}  {one_line(lesson.workspace)}\n  {one_line(lesson.text, 400)}")
    if not found:
        print("No lessons. One is written when the same thing goes wrong in three runs.")
