"""The one place that writes to the user's folder."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from conductor_mcp.records.steps import Landing
from conductor_mcp.store.runs import FILE_NAMES, Run
from conductor_mcp.system.files import locked
from conductor_mcp.workspace.scan import is_direct, is_file_in
from conductor_mcp.workspace.trees import Conflict, display_name
from conductor_mcp.workspace.workspace import Workspace

_FLUSH_SINGLY = 200


async def land(workspace: Workspace, run: Run, landing: Landing) -> None:
    """Take the folder from one tree to another, whole or not at all.

    The landing is on record before the first write, and both trees are in the store, so after a
    crash the same call finishes the job.

    Raises:
        Conflict: A path holds neither its old nor its new content.
        OSError: A file could not be written.
    """
    trees, old, new = workspace.trees, run.work.resolve() / "old", run.work.resolve() / "new"
    changes = await trees.changes(landing.before, landing.after)
    await trees.export({change.path: change.old for change in changes}, old)
    await trees.export({change.path: change.new for change in changes}, new)
    # Nothing below awaits, so neither a cancel nor the deadline can stop it halfway.
    folder, names = workspace.path, [change.path for change in changes]
    started = run.get(Landing) == landing
    try:
        pending = [name for name in names if not _same(folder, new, name)]
        known = set(names)
        if blocked := [name for name in pending if not _may_replace(folder, old, new, name, known)]:
            raise Conflict(blocked)
        deleted = (name for name in pending if not is_file_in(new, name))
        landing.private_files |= _private_modes(folder, deleted)
        run.put(landing)
        started = True
        for name in pending if landing.undo else []:
            if (mode := landing.private_files.get(display_name(name))) and is_file_in(new, name):
                (new / name).chmod(mode)
        _write(folder, new, pending, run.id)
    except (Conflict, OSError):
        if started:
            _write(folder, old, [name for name in names if _same(folder, new, name)], run.id)
            if landing.undo:
                applied = {"before": landing.after, "after": landing.before, "complete": True}
                run.put(landing.model_copy(update=applied | {"undo": False}))
            else:
                (run.path / FILE_NAMES[Landing]).unlink()
        raise
    run.put(landing.model_copy(update={"complete": True}))


async def undo(workspace: Workspace, run: Run, landing: Landing) -> None:
    """Take applied work out again, and keep what the user has changed since."""
    async with locked(workspace.apply_lock):
        if not landing.undo:
            changes = await workspace.trees.changes(landing.before, landing.after)
            now = await workspace.snapshot([change.path for change in changes])
            without = await workspace.trees.merge(landing.after, now, landing.before)
            modes = landing.private_files
            landing = Landing(before=now, after=without, undo=True, private_files=modes)
        await land(workspace, run, landing)


def _private_modes(folder: Path, names: Iterable[str]) -> dict[str, int]:
    modes = {display_name(name): stat.S_IMODE((folder / name).lstat().st_mode) for name in names}
    return {name: mode for name, mode in modes.items() if not mode & stat.S_IROTH}


def _same(folder: Path, version: Path, name: str) -> bool:
    """Whether the folder has at `name` what `version` has there, which may be no file."""
    present = [is_file_in(root, name) for root in (folder, version)]
    if not all(present):
        return not any(present)
    ours, theirs = f"{folder}/{name}", f"{version}/{name}"
    one, other = os.lstat(ours), os.lstat(theirs)
    if one.st_size != other.st_size or stat.S_IFMT(one.st_mode) != stat.S_IFMT(other.st_mode):
        return False
    if stat.S_ISLNK(one.st_mode):
        return os.readlink(ours) == os.readlink(theirs)
    filecmp.clear_cache()
    return not (one.st_mode ^ other.st_mode) & stat.S_IXUSR and filecmp.cmp(ours, theirs, False)


def _may_replace(folder: Path, old: Path, new: Path, name: str, changing: set[str]) -> bool:
    """Whether writing `name` would destroy only what the store also holds."""
    if not _same(folder, old, name):
        return False
    if is_file_in(old, name) or not is_file_in(new, name):
        return True
    for parent in map(str, reversed(Path(name).parents[:-1])):
        if is_file_in(folder, parent):
            return parent in changing
    if os.path.lexists(folder / name) and not is_file_in(folder, name):
        inside = (p for p in (folder / name).rglob("*") if p.is_symlink() or not p.is_dir())
        return (folder / name).is_dir() and all(
            str(path.relative_to(folder)) in changing for path in inside
        )
    return True


def _write(folder: Path, version: Path, names: list[str], run_id: str) -> None:
    writes = [name for name in names if is_file_in(version, name)]
    for name in set(names).difference(writes):
        if is_file_in(folder, name):
            (folder / name).unlink()
        with suppress(OSError):  # As git does, drop the folders that this empties.
            for parent in Path(name).parents[:-1]:
                (folder / parent).rmdir()
    for name in writes:
        if is_direct(folder, name):
            _replace(folder / name, version / name, f".conductor-draft-{run_id}")
    # The landing must not be on disk as complete before its files are.
    if len(writes) > _FLUSH_SINGLY:
        os.sync()
    else:
        for name in filter(lambda name: not (version / name).is_symlink(), writes):
            with (folder / name).open("rb") as file:
                os.fsync(file.fileno())


def _replace(target: Path, source: Path, draft_name: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(draft_name)
    draft.unlink(missing_ok=True)
    try:
        shutil.copy(source, draft, follow_symlinks=False)
        if not (source.is_symlink() or target.is_symlink()) and target.is_file():
            # Git knows only the executable bit; the other permissions stay the user's.
            mode = stat.S_IMODE(target.stat().st_mode)
            if (mode ^ source.stat().st_mode) & stat.S_IXUSR:
                mode = mode & ~0o111 if mode & stat.S_IXUSR else mode | (mode & 0o444) >> 2
            draft.chmod(mode)
        elif target.is_dir() and not target.is_symlink():
            for path in [*sorted(target.rglob("*"), reverse=True), target]:
                path.rmdir()
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
