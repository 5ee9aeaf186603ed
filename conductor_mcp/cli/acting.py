"""Commands that start or change runs."""

import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

import anyio
import typer
from typer import Argument, Option

from conductor_mcp.cli.common import (
    EXIT_CODES,
    NOT_APPLIED,
    Json,
    Latest,
    RunId,
    conductor,
    print_event,
    print_json,
    print_status,
)
from conductor_mcp.conductor import Conductor
from conductor_mcp.records.base import AGENT_NAMES
from conductor_mcp.records.errors import Refused
from conductor_mcp.records.request import MAX_PROMPT_BYTES
from conductor_mcp.records.status import RunStatus
from conductor_mcp.system.tasks import background

Workspace = Annotated[str, Option("--workspace", "-w", help="The project's folder.")]
Prompt = Annotated[str | None, Option("--prompt", "-p", help="The task. Default: standard input.")]
PromptFile = Annotated[Path | None, Option("--prompt-file", "-f", help="A file with the task.")]
Detach = Annotated[bool, Option("--detach", help="Return at once; the run goes on.")]
Checks = Annotated[list[str] | None, Option("--check", "-c", help="A command that must exit 0.")]


def run(
    words: Annotated[str | None, Argument(metavar="[PROMPT]", help="The same as --prompt.")] = None,
    workspace: Workspace = ".",
    prompt: Prompt = None,
    prompt_file: PromptFile = None,
    check: Checks = None,
    agent: Annotated[str, Option(help=f"auto, or one of: {', '.join(AGENT_NAMES)}.")] = "auto",
    max_attempts: int = 2,
    timeout_seconds: float = 3600,
    apply: Annotated[bool, Option(help="Write accepted work to the workspace.")] = True,
    request_id: Annotated[str | None, Option(help="Makes a retry return the same run.")] = None,
    after: Annotated[list[str] | None, Option(help="A run to wait for and build on.")] = None,
    race: Annotated[list[str] | None, Option(help="Competing workers: claude,codex.")] = None,
    base: Annotated[str | None, Option(help="A git ref to start from.")] = None,
    model: Annotated[str | None, Option(help="The worker's model.")] = None,
    network: Annotated[bool, Option(help="Let the worker and checks use the network.")] = False,
    detach: Detach = False,
) -> None:
    """Delegate a task. Prints progress on stderr, and one JSON status on stdout.

    Exits 0 if accepted, 1 rejected, 2 refused, 3 failed, 4 on a question, 130 cancelled.
    """
    if words and prompt:
        raise Refused("invalid_argument", "The prompt was given twice. Put all of it in quotes.")
    text = _text(words or prompt, prompt_file)
    status = _see_through(
        lambda conductor: conductor.delegate(
            text,
            absolute(workspace),
            agent=agent,
            checks=check or [],
            max_attempts=max_attempts,
            timeout_seconds=timeout_seconds,
            apply=apply,
            request_id=request_id,
            after=after or [],
            race=[name for names in race or [] for name in names.split(",")],
            base=base,
            model=model,
            network=network,
        ),
        detach,
    )
    _end(status, as_json=True)


def plan(
    workspace: Workspace = ".",
    prompt: Prompt = None,
    prompt_file: PromptFile = None,
    host_plan: Annotated[Path | None, Option(help="A file with your own plan, to compare.")] = None,
    agent: Annotated[str | None, Option(help="The advisor. Default: claude.")] = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Get an independent plan from a read-only advisor."""
    text, own = _text(prompt, prompt_file), _text(None, host_plan) if host_plan else None
    status = _see_through(lambda it: it.peer_plan(text, absolute(workspace), own, agent), detach)
    _end(status, as_json)


def reply(
    run_id: RunId,
    message: Annotated[str | None, Argument(help="Default: standard input.")] = None,
    check: Checks = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Answer a question, steer a working run, or follow up a finished one."""
    text = _text(message, None)
    _end(_see_through(lambda it: it.reply(run_id, text, check), detach), as_json)


def cancel(run_id: RunId, as_json: Json = False) -> None:
    """Stop a run. Its work so far is kept as a patch."""
    status = conductor().cancel(run_id)
    if status.state != "cancelled":
        print("The run had ended already, and stays as it is.", file=sys.stderr)
    print_status(status, as_json)


def apply(run_id: RunId, as_json: Json = False) -> None:
    """Write accepted work to the workspace. Exits 5 if it could not be applied."""
    status = conductor().apply(run_id)
    print_status(status, as_json)
    raise typer.Exit(0 if status.verdict and status.verdict.applied else NOT_APPLIED)


def undo(run_id: RunId, as_json: Json = False) -> None:
    """Take applied work out of the workspace, keeping your later changes."""
    status = conductor().undo(run_id)
    if as_json:
        print_json(status)
    else:
        print(f"Undone. To bring the work back: conductor-mcp apply {status.run_id}")


def attach(
    run_id: Latest = None,
    take_over: Annotated[
        bool, Option("--take-over", help="Interrupt the worker and open its own interface.")
    ] = False,
) -> None:
    """Watch a run's pane. Ctrl-b d leaves it running."""
    run_id = conductor().status(run_id).run_id
    if not sys.stdin.isatty():
        raise Refused(
            "invalid_argument", f"attach needs a terminal. Use: conductor-mcp logs -f {run_id}"
        )
    subprocess.run(conductor().attach(run_id, take_over=take_over), check=False)
    print_status(conductor().status(run_id), as_json=False)


def clean(
    older_than: Annotated[
        float, Option(min=0, help="Only runs that ended this many days ago.")
    ] = 0,
    unapplied: Annotated[
        bool, Option("--unapplied", help="Also remove accepted work that was never applied.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
    as_json: Json = False,
) -> None:
    """Remove finished runs and cached checkouts."""
    result = conductor().clean(older_than, unapplied=unapplied, dry=dry_run)
    if as_json:
        print_json(result)
        return
    print(f"{'Would remove' if dry_run else 'Removed'} {len(result.removed)} run(s).")
    for run_id, reason in result.kept.items():
        print(f"Kept {run_id}: {reason}.")


def absolute(path: str) -> str:
    return path if path.lower().startswith("file:") else os.path.abspath(os.path.expanduser(path))


def _text(given: str | None, file: Path | None) -> str:
    if given is not None and file:
        raise Refused("invalid_argument", "Give --prompt or --prompt-file, not both.")
    if given is not None and given != "-":
        return given
    from_file = file is not None and str(file) != "-"
    if not from_file and sys.stdin.isatty():
        raise Refused(
            "invalid_argument", "No text was given. Pass it as an argument, or pipe it in."
        )
    try:
        source = file.expanduser() if file and from_file else sys.stdin.fileno()
        with open(source, encoding="utf-8-sig", closefd=from_file) as text:
            return text.read(MAX_PROMPT_BYTES + 1)
    except (OSError, UnicodeError) as error:
        message = f"Cannot read {file or 'standard input'}: {error}. Give a UTF-8 text file."
        raise Refused("invalid_argument", message) from None


def _see_through(start: Callable[[Conductor], Awaitable[RunStatus]], detach: bool) -> RunStatus:
    """Start a run and show its progress. Ctrl-C, whenever it comes, cancels the run."""

    async def see_through(conductor: Conductor) -> RunStatus:
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            status = await start(conductor)
            if detach:
                return status

            async def cancel_on_signal() -> None:
                async for _ in signals:
                    await conductor.cancel(status.run_id)

            async with background() as tasks:
                tasks.start_soon(cancel_on_signal)
                return await conductor.follow(status.run_id, print_event)

    return anyio.run(see_through, conductor().conductor)


def _end(status: RunStatus, as_json: bool) -> None:
    print_status(status, as_json)
    raise typer.Exit(EXIT_CODES.get(status.state, 0))
