"""Removing old runs, and what nothing refers to any more."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from conductor_mcp.records.errors import Refused
from conductor_mcp.records.steps import Conversation
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.runs import Run, run_ids
from conductor_mcp.system.files import lock, remove

_DAY = 86_400


@dataclass
class Cleaning:
    removed: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Runs that were old enough, each with the reason why it stays."""


def clean(
    state: StateFolder, days: float, *, unapplied: bool = False, dry: bool = False
) -> Cleaning:
    """Remove the runs that ended more than `days` ago."""
    state.create()
    result = Cleaning()
    # No run can be created meanwhile, so none can come to need what is being removed.
    with lock(state.admission_lock):
        needed: set[str] = set()
        stores: set[str] = set()
        conversations: set[str | None] = set()
        for run in (Run(state, run_id) for run_id in run_ids(state)):  # Newest first.
            try:
                status, request = run.status, run.request
            except Refused:
                result.kept[run.id] = "it is damaged; remove its folder yourself"
                continue
            old = time.time() - status.updated.timestamp() >= days * _DAY
            reason = _reason_to_keep(run, needed, unapplied)
            if old and not reason:
                result.removed.append(run.id)
                continue
            if old and reason:
                result.kept[run.id] = reason
            with suppress(Refused):
                conversations.add((run.of_agent("dsh").get(Conversation) or Conversation()).id)
            stores.add(state.of_workspace(request.workspace).name)
            if reason:
                needed.update(request.after, filter(None, [request.follows]))
        if not dry:
            _remove(state, result.removed, stores, conversations)
    for leftover in [] if dry else state.work.glob("trash-*"):
        remove(leftover)
    return result


def apply_retention(state: StateFolder, days: float | None) -> None:
    """Clean at most once an hour, if the settings ask for it."""
    stamp = state.path / "cleaned"
    if days and not (stamp.exists() and time.time() - stamp.stat().st_mtime < 3600):
        stamp.touch()
        clean(state, days)


def _reason_to_keep(run: Run, needed: set[str], unapplied: bool) -> str | None:
    status = run.status
    if not status.done or run.has_runner:
        return "it has not finished"
    if run.id in needed:
        return "a later run builds on it"
    verdict = status.verdict
    waiting = verdict and verdict.status == "accepted" and verdict.artifacts and not run.has_landed
    return (
        "its accepted work is not applied (see --unapplied)" if waiting and not unapplied else None
    )


def _remove(
    state: StateFolder, runs: list[str], stores_in_use: set[str], conversations: set[str | None]
) -> None:
    """By renaming: a reader sees a whole run or none, and the lock is held only briefly."""
    doomed = [state.runs / run_id for run_id in runs]
    for store in state.workspaces.glob("*"):
        unused = [] if store.name in stores_in_use else ["git", "index"]
        doomed += [store / name for name in ["spares", *unused] if (store / name).exists()]
    if not any(state.work.glob("*/worker-dsh")):  # One may be starting a conversation just now.
        doomed += [p for p in state.dsh_home.glob("sessions/*/*") if p.name not in conversations]
    gone = set(runs)
    doomed += [path for path in state.work.iterdir() if path.name.partition(".")[0] in gone]
    doomed += [path for path in state.request_ids.iterdir() if path.read_text() in gone]
    for number, path in enumerate(doomed):
        path.rename(state.work / f"trash-{time.time_ns()}-{number}")
