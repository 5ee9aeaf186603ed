"""What the commands share: options, output and exit codes."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic_core import to_json

from conductor_mcp.blocking import BlockingConductor
from conductor_mcp.prose.screen import coloured, render
from conductor_mcp.records.status import Event, RunStatus

if TYPE_CHECKING:
    from rich.console import RenderableType

REFUSED = 2
EXIT_CODES = {"rejected": 1, "failed": 3, "needs_input": 4, "cancelled": 130}
NOT_APPLIED = 5

RunId = Annotated[
    str, typer.Argument(metavar="RUN", help="A run's id, or a unique start or end of it.")
]
Latest = Annotated[str | None, typer.Argument(metavar="[RUN]", help="Default: the latest run.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def conductor() -> BlockingConductor:
    return BlockingConductor(caller="cli")


def print_json(value: object) -> None:
    # ASCII only, so that no control character in a run's text reaches a terminal.
    print(to_json(value, ensure_ascii=True).decode().replace("\x7f", "\\u007f"), flush=True)


def show(renderable: "RenderableType") -> None:
    from rich.console import Console  # Not on the way to JSON, which scripts wait for.

    Console(highlight=False, markup=False, emoji=False).print(renderable)


def print_status(status: RunStatus, as_json: bool) -> None:
    if as_json:
        print_json(status)
    else:
        from conductor_mcp.cli.render import status_card

        show(status_card(status))


def print_event(event: Event, *, to_stderr: bool = True) -> None:
    stream, text = sys.stderr if to_stderr else sys.stdout, render(event)
    print(coloured(event, text) if stream.isatty() else text, end="", file=stream, flush=True)
