"""The runner's first stage: take the run, wait for its turn, and only then load the rest."""

import json
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType

from conductor_mcp.runner.queue import join, wait_for_turn
from conductor_mcp.store.layout import RunFolder, StateFolder
from conductor_mcp.system.files import lock
from conductor_mcp.system.startup import loading
from conductor_mcp.system.terminal import ignore_typing


def main(launcher_address: str) -> None:
    ignore_typing()
    with ExitStack() as held:
        with socket.socket(socket.AF_UNIX) as launcher:
            launcher.connect(launcher_address)
            handoff = json.loads(launcher.makefile("rb").readline())
            settings = handoff["settings"]
            run = RunFolder(StateFolder(Path(settings["state_dir"])), handoff["run_id"])
            held.enter_context(lock(run.runner_lock))
            if not handoff["after"]:
                join(run)
            launcher.sendall(b".")
        slot = wait_for_turn(run, handoff["after"], settings["max_parallel"], handoff["deadline"])

        manager = None
        if slot and handoff["manager"]:
            from conductor_mcp.system.child import Child

            with suppress(OSError):  # The runner proper tries again, and reports it.
                manager = Child(**handoff["manager"])
                if handoff["worker_is_chosen"]:  # The plan is then not needed until it is done.
                    manager.give_way()

        sys.excepthook = lambda kind, _, trace: _leave_trace(run, kind, trace)
        with loading():
            from conductor_mcp.runner.lifecycle import live

        live(run.id, settings, slot, manager, release=held.close)


def _leave_trace(run: RunFolder, kind: type[BaseException], trace: TracebackType | None) -> None:
    """The pane closes with the runner. The error's own text is left out: it may quote a key."""
    from traceback import format_tb

    run.error_log.write_text("".join([*format_tb(trace), kind.__name__]))


if __name__ == "__main__":
    main(sys.argv[1])
