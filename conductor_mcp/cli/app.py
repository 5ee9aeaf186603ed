"""The commands, assembled. Those that set things up load their modules only when called."""

import sys
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from conductor_mcp import __version__
from conductor_mcp.cli import acting, reading
from conductor_mcp.cli.common import REFUSED, Json, print_json
from conductor_mcp.records.errors import Refused
from conductor_mcp.records.settings import Settings
from conductor_mcp.system.text import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Transport(StrEnum):
    stdio = "stdio"
    sse = "sse"
    http = "http"


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"conductor-mcp {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Delegate a coding task, and get a verdict with evidence."""


def serve(
    transport: Annotated[Transport, Option(case_sensitive=False)] = Transport.stdio,
    host: str = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8765,
    auth: Annotated[bool, Option(help="Require a bearer token; off only on loopback.")] = True,
) -> None:
    """Serve MCP on stdio, or over HTTP at /mcp and /sse."""
    if transport is Transport.stdio:
        from conductor_mcp.server.app import Server

        Server().run()
    else:
        from conductor_mcp.server import http

        http.serve(Settings.load(), host, port, auth=auth)


def doctor(as_json: Json = False) -> None:
    """Try each piece that a run needs, without spending tokens. Exits 0 if a run could succeed."""
    from conductor_mcp.desk.doctor import examine

    report = examine()
    if as_json:
        print_json(report)
    else:
        for finding in report.findings:
            mark = "ok" if finding.ok else "FAIL" if finding.needed else "--"
            print(printable(f"{mark:<5}{finding.piece:<14}{finding.detail}"))
        print("\nA run can succeed." if report.ready else "\nNo run can succeed yet.")
    raise typer.Exit(0 if report.ready else 1)


def install(
    host: Annotated[str, Argument(help="claude-desktop, claude-code, codex, cursor or vscode.")],
    print_only: Annotated[bool, Option("--print", help="Show the entry; change nothing.")] = False,
    undo: Annotated[bool, Option("--undo", "--remove", help="Take the entry out again.")] = False,
    skill: Annotated[
        bool | None, Option(help="Also add the skill that teaches the host to delegate.")
    ] = None,
) -> None:
    """Register this server with a host."""
    from conductor_mcp.cli.hosts import register

    register(host, print_only=print_only, undo=undo, skill=skill)


def install_skills(
    folder: Annotated[Path, Argument(help="Such as ~/.claude/skills.")] = Path("~/.agents/skills"),
) -> None:
    """Copy the skills into a host's skills folder."""
    from conductor_mcp.cli.hosts import copy_skills

    copy_skills(folder.expanduser(), "*")


def demo(
    agent: Annotated[str | None, Option(help="The worker. Default: one that is installed.")] = None,
) -> None:
    """Run the whole pipeline on a scratch project, with a scripted model and no key."""
    from conductor_mcp.cli.demo import show_demo

    raise typer.Exit(0 if show_demo(agent) else 1)


_PANELS: dict[str, list[Callable[..., None]]] = {
    "Work": [acting.run, acting.plan, acting.reply, acting.attach, acting.cancel],
    "Results": [acting.apply, acting.undo, acting.clean],
    "Look": [reading.status, reading.show, reading.list_runs, reading.logs, reading.watch],
    "History": [reading.stats, reading.lessons],
    "Set up": [serve, install, install_skills, doctor, demo],
}
for panel, commands in _PANELS.items():
    for command in commands:
        name = "list" if command is reading.list_runs else None
        app.command(name, rich_help_panel=panel)(command)


def main() -> None:
    try:
        app(prog_name="conductor-mcp")
    except (Refused, OSError) as error:
        message = printable(str(error))
        print(f"conductor-mcp: {message}", file=sys.stderr)
        if sys.argv[1:2] == ["run"] or "--json" in sys.argv:
            code = error.code if isinstance(error, Refused) else "storage"
            print_json({"error": {"code": code, "message": message}})
        sys.exit(REFUSED)
