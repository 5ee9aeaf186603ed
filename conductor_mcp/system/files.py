"""Atomic writes, and locks that the kernel frees when their holder dies."""

import fcntl
import os
import shutil
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from io import FileIO
from pathlib import Path


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replace `path` with a private file. Readers see all of the old or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove(path: Path) -> None:
    """Remove whatever is at `path`, read-only folders too, without following links."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    with suppress(FileNotFoundError):
        open_up(path)
        shutil.rmtree(path)


def open_up(folder: Path) -> None:
    """Give the owner back full use of everything in a folder."""
    folder.chmod(folder.stat().st_mode | 0o700)
    for child in folder.iterdir():
        if child.is_symlink():
            continue
        if child.is_dir():
            open_up(child)
        elif (mode := child.stat().st_mode) & 0o600 != 0o600:
            child.chmod(mode | 0o600)


def statuses(folder: Path, names: Iterable[str]) -> Iterator[os.stat_result | None]:
    """Each name's `lstat`, or None. Looking up from an open folder takes a third less time."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in names:
            try:
                yield os.lstat(name, dir_fd=descriptor)
            except OSError:
                yield None
    finally:
        os.close(descriptor)


def lock(path: Path) -> FileIO:
    """Wait for the lock at `path`. Closing the file frees it."""
    file = FileIO(path, "a")
    fcntl.flock(file, fcntl.LOCK_EX)
    return file


def try_lock(path: Path) -> FileIO | None:
    file = FileIO(path, "a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(path: Path) -> bool:
    try:
        with FileIO(path) as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Hold the lock at `path`, waiting for it without blocking the event loop."""
    from anyio import CapacityLimiter, to_thread  # A queued runner must not pay for anyio.

    # A limiter of its own, so that waiters cannot use up the threads that the holder needs.
    with try_lock(path) or await to_thread.run_sync(
        lock, path, abandon_on_cancel=True, limiter=CapacityLimiter(1)
    ):
        yield
