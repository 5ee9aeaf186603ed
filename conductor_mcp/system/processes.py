"""Starting processes so that they can be ended whole."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE

import anyio
from anyio.abc import Process

from conductor_mcp.system.environment import RUN_VARIABLE


async def spawn(
    argv: Sequence[str], env: Mapping[str, str], cwd: Path, stdin: int = PIPE, stderr: int = PIPE
) -> Process:
    """Start a process in a session of its own, away from the pane's terminal."""
    return await anyio.open_process(
        argv, env=env, cwd=cwd, stdin=stdin, stderr=stderr, start_new_session=True
    )


async def end(process: Process) -> None:
    """Kill the process and its group. Under bubblewrap every other descendant dies with them."""
    if process.returncode is None:  # Once it is reaped, its id may be someone else's.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    with anyio.CancelScope(shield=True):
        await process.aclose()


def end_strays(run_id: str) -> None:
    """Kill what carries the run's mark: without a PID namespace, `setsid` escapes the group."""
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(RUN_VARIABLE) == run_id:
                process.kill()
