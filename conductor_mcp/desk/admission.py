"""Refusing at once what could not succeed, and starting what can."""

import os
from pathlib import Path

from anyio import to_thread

from conductor_mcp.agents import AGENTS, roster
from conductor_mcp.desk.launch import launch
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Refused
from conductor_mcp.records.request import Request
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.steps import FollowUp
from conductor_mcp.store.layout import StateFolder, digest
from conductor_mcp.store.runs import Run
from conductor_mcp.system.bell import socket_folder
from conductor_mcp.system.environment import RUN_VARIABLE, require
from conductor_mcp.system.files import lock, remove, write_atomically
from conductor_mcp.system.sandbox import sandbox_kind
from conductor_mcp.system.text import encodable
from conductor_mcp.verify.command import syntax_error
from conductor_mcp.workspace.origin import resolve_base, users_git


async def admit(request: Request, settings: Settings) -> Run:
    """Start a run, or return the one that this request_id started before."""
    if settings.env.get(RUN_VARIABLE):
        raise Refused("not_allowed", "A worker cannot delegate again. Do the task yourself.")
    state = StateFolder(settings.state_dir)
    request.workspace = checked_workspace(request.workspace, settings)
    if earlier := _started_before(state, request):
        return earlier
    request.after = list(dict.fromkeys(Run.find(state, name).id for name in request.after))
    if request.base:
        request.base = await resolve_base(users_git(request.workspace, settings), request.base)
    return await to_thread.run_sync(_start, state, request, settings)


def checked_workspace(given: Path, settings: Settings) -> Path:
    if not os.path.isdir(given):
        problem = "is not a folder" if os.path.exists(given) else "does not exist"
        message = f"workspace {encodable(str(given))[:500]!r} {problem}. Give the project's folder."
        raise Refused("invalid_argument", message)
    path, state = given.resolve(), settings.state_dir
    roots = [root.resolve() for root in settings.allowed_roots]
    if roots and not any(map(path.is_relative_to, roots)):
        allowed = ", ".join(map(str, roots))
        message = f"workspace {path} is outside CONDUCTOR_ALLOWED_ROOTS. Use a folder in: {allowed}"
        raise Refused("not_allowed", message)
    if settings.home.resolve().is_relative_to(path) or socket_folder().is_relative_to(path):
        message = f"workspace {path} is a home or system folder. Give the project's own folder."
        raise Refused("not_allowed", message)
    if path.is_relative_to(state) or state.is_relative_to(path):
        message = f"workspace {path} overlaps the state folder. Move CONDUCTOR_STATE_DIR."
        raise Refused("not_allowed", message)
    if str(path) != encodable(str(path)) or "\n" in str(path):
        raise Refused("invalid_argument", "The workspace's path is not plain UTF-8. Rename it.")
    return path


def _started_before(state: StateFolder, request: Request) -> Run | None:
    file = state.request_ids / digest(request.request_id or "")
    if not (request.request_id and file.exists()):
        return None
    run = Run(state, file.read_text())
    if not run.path.exists():
        return None
    essentials = {"prompt", "workspace", "checks", "agent", "apply"}
    if run.request.model_dump(include=essentials) != request.model_dump(include=essentials):
        message = f"request_id {request.request_id!r} started {run.id}, a different task."
        raise Refused("invalid_argument", f"{message} Use a new request_id.")
    return run


def _start(state: StateFolder, request: Request, settings: Settings) -> Run:
    _settle_staff(request, settings)
    for problem in filter(None, map(syntax_error, request.checks)):
        raise Refused("invalid_argument", f"A check is not valid shell: {problem}. Mend it.")
    state.create()
    if request.follows:  # Its agent may still be saving the conversation.
        lock(Run(state, request.follows).runner_lock).close()
    with lock(state.admission_lock):
        if earlier := _started_before(state, request):
            return earlier
        if len(os.listdir(state.queue)) >= settings.max_queue:
            message = f"{settings.max_queue} runs are queued already. Wait, or cancel some."
            raise Refused("limit", f"{message} The limit is CONDUCTOR_MAX_QUEUE.")
        run = Run.new(state)
        # Claims come before the run, so that a crash cannot leave a run that nothing points to.
        if request.request_id:
            write_atomically(state.request_ids / digest(request.request_id), run.id.encode())
        if request.follows:
            _claim_conversation(run.sibling(request.follows), run)
        run.create(request)
        if not request.after:
            run.ticket.touch()
    try:
        with lock(run.control_lock):
            if not (run.has_runner or run.status.done):  # Another server may have seen it first.
                launch(run, settings, new=True)
    except (Refused, OSError):
        run.clear_up()
        remove(run.path)
        raise
    return run


def _claim_conversation(earlier: Run, run: Run) -> None:
    if (other := earlier.get(FollowUp)) and earlier.sibling(other.run_id).path.exists():
        message = f"Run {other.run_id} already continues this conversation. Reply to that run."
        raise Refused("wrong_state", message)
    earlier.put(FollowUp(run_id=run.id))


def _settle_staff(request: Request, settings: Settings) -> None:
    for program in ("tmux", "git"):
        require(program, settings)
    sandbox_kind(settings.sandbox).require(settings)
    for name in request.chosen:
        roster.require_agent(name, settings, to_work=request.kind == "task")
    request.manager = roster.choose_manager(settings)
    request.sandbox = settings.sandbox
    staff = [request.manager, *(request.chosen or AGENTS)]
    request.key_names = sorted({key for name in staff for key in _keys(name, settings)})


def _keys(name: AgentName, settings: Settings) -> list[str]:
    return [key for key in AGENTS[name].key_names(settings) if settings.env.get(key)]
