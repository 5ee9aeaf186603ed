"""Sparing git from reading back a checkout that it has only just written.

Git keeps times in whole seconds. It therefore reads every file that is as new as its index, in
case one changed within that second ("racy git"), and that takes longer than the checkout did. The
file system has finer times, and they show which files really were touched.
"""

import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from conductor_mcp.system.files import statuses
from conductor_mcp.workspace.git import Git

_MARK = "written"
_SECOND = 1_000_000_000


class _Trusting(Git):
    async def __call__(self, *args: str | Path, **streams: Any) -> bytes:
        os.utime(self.index, (0, 0))  # No file is as new as an index without a date.
        return await super().__call__(*args, **streams)


def mark_as_written(git: Git) -> None:
    """Call when every file matches the index, before anything else can touch one."""
    git.index.with_name(_MARK).touch()


@asynccontextmanager
async def without_rereading(git: Git) -> AsyncIterator[Git]:
    """`git`, or one that does the same with less reading while its index is as new as the mark."""
    mark = git.index.with_name(_MARK)
    written_ns = mark.stat().st_mtime_ns if mark.exists() else 0
    if not written_ns or git.index.stat().st_mtime_ns // _SECOND > written_ns // _SECOND:
        yield git
        return
    # On a copy, so that no crash leaves an index that trusts too much.
    copy = Path(shutil.copy(git.index, git.index.with_name("trusting-index")))
    looked_ns = copy.stat().st_mtime_ns
    trusting = _Trusting(git.program, git.cwd, git.using(index=copy).env)
    trusting.drop_stale_lock()
    entries = await git.names("ls-files", "-z", "--stage")
    # An entry that is set anew has no times, so git reads its file.
    await trusting.feed("update-index", "--index-info", lines=_touched(git, entries, written_ns))
    yield trusting
    os.utime(copy, ns=(looked_ns, looked_ns))
    copy.replace(git.index)


def _touched(git: Git, entries: list[str], since_ns: int) -> Iterator[str]:
    found = statuses(git.cwd, (entry.partition("\t")[2] for entry in entries))
    for entry, status in zip(entries, found, strict=True):
        if status is None or status.st_ctime_ns >= since_ns:
            yield entry
