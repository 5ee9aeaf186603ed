"""Starting a run's runner, and starting it again when it has died."""

import json
import os
import socket
import sys
import time

from conductor_mcp.agents import AGENTS
from conductor_mcp.records.answers import Plan
from conductor_mcp.records.errors import Fault, Refused
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import MAX_RESUMES, RunError, StoredStatus
from conductor_mcp.runner.site import Site
from conductor_mcp.store.runs import Run
from conductor_mcp.system.bell import socket_folder
from conductor_mcp.system.child import Launch
from conductor_mcp.system.environment import require
from conductor_mcp.system.files import lock
from conductor_mcp.system.strays import end_strays
from conductor_mcp.system.tmux import Pane

_START_SECONDS = 30
_RUNNER_VARIABLES = (
    "HOME",
    "LANG",
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "LD_LIBRARY_PATH",
)


def pane_of(run: Run, settings: Settings) -> Pane:
    return Pane(require("tmux", settings), run.id)


def launch(run: Run, settings: Settings, *, new: bool = False) -> None:
    """Return once the runner holds the run's lock. Call with the control lock held.

    Settings and keys go over a socket, so they are in no file, command line or tmux environment.
    """
    address = socket_folder() / f"{run.id}.launch"
    env = {name: os.environ[name] for name in _RUNNER_VARIABLES if name in os.environ}
    env["PYDANTIC_DISABLE_PLUGINS"] = "__all__"  # Looking for them reads every installed package.
    address.unlink(missing_ok=True)
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(address))
            listener.listen()
            listener.settimeout(_START_SECONDS)
            argv = [sys.executable, "-P", "-X", "utf8", "-m", "conductor_mcp.runner", str(address)]
            pane_of(run, settings).open(argv, env)
            handoff = _handoff(run, settings, new)  # While its Python starts.
            with listener.accept()[0] as runner:
                runner.settimeout(_START_SECONDS)
                runner.sendall(handoff)
                if not runner.recv(1):
                    raise ConnectionError("it exited at once")
    except (TimeoutError, ConnectionError) as error:
        message = f"The runner did not start ({error}). Run: conductor-mcp doctor"
        raise Refused("missing_tool", message) from None
    finally:
        address.unlink(missing_ok=True)


def _handoff(run: Run, settings: Settings, new: bool) -> bytes:
    plain = settings.model_dump(mode="json", exclude={"env", "http_token"})
    handoff = {
        "run_id": run.id,
        "manager": _head_start(run, settings) if new else None,
        "worker_is_chosen": bool(run.request.chosen),
        "after": run.request.after,
        "deadline": run.status.deadline,
        "settings": plain | {"env": settings.env},  # Pydantic would not dump bytes outside UTF-8.
    }
    return json.dumps(handoff).encode() + b"\n"


def _head_start(run: Run, settings: Settings) -> Launch | None:
    """How to start a new run's DSH, which can then boot while the runner loads its modules."""
    request = run.request
    if request.manager != "dsh" or request.kind != "task":
        return None
    site = Site(run, settings)
    try:
        return AGENTS["dsh"](site.seat("manager", "dsh", site.sandbox("bench"))).launch(Plan)
    except Fault:
        return None  # The runner will meet it too, and put it on record.


def wake(run: Run, settings: Settings, activity: str) -> None:
    """Start a run that had settled going again. Call with the control lock held."""
    lock(run.runner_lock).close()  # The last runner may still be on its way out.
    settled = run.status
    update = {"state": "queued", "done": False, "question": None, "activity": activity}
    run.publish(settled.model_copy(update=update | {"resumes": 0}))
    try:
        launch(run, settings)
    except Refused:
        run.publish(settled)
        raise


def missing_keys(run: Run, settings: Settings) -> list[str]:
    return [name for name in run.request.key_names if not settings.env.get(name)]


def needs_care(run: Run, status: StoredStatus) -> bool:
    """Whether a runner died with the run unfinished, or before it had cleared up."""
    unfinished = not status.settled or (status.done and run.work.exists())
    return unfinished and not run.has_runner


def revive(run: Run, settings: Settings) -> None:
    with lock(run.control_lock):
        if run.has_runner or not needs_care(run, status := run.status):
            return
        end_strays(run.id)
        if status.done:
            run.clear_up()
            return
        expired = status.deadline is not None and time.time() > status.deadline
        if missing_keys(run, settings) and not (expired or run.cancel_flag.exists()):
            # Resuming without them would turn an interruption into a failure.
            names = ", ".join(missing_keys(run, settings))
            waiting = f"Interrupted. It resumes when a process that has {names} looks at it"
            if status.activity != waiting:
                run.publish(status.model_copy(update={"state": "queued", "activity": waiting}))
            return
        status.resumes += 1
        status.state, status.activity = "queued", "Resuming after an interruption"
        run.take_over_flag.unlink(missing_ok=True)
        # One runner past the limit records the failure and keeps the work. If it cannot, we do.
        if status.resumes > MAX_RESUMES + 1:
            status.state, status.done, status.activity = "failed", True, "The runner keeps dying"
            advice = f"See {run.error_log}" if run.error_log.exists() else "Check free memory."
            message = f"The runner died each time it was started. {advice}"
            status.error = RunError(code="internal", message=message)
        run.publish(status)
        if status.done:
            run.clear_up()
        else:
            launch(run, settings)
