"""Sparing git from reading back a checkout that it has only just written.

Git keeps times in whole seconds. It therefore reads every file that is as new as its index, in
case one changed within that second ("racy git"), and that takes longer than the checkout did. The
file system has finer times, and they show which files really were touched.
"""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from conductor_mcp.workspace.git import Git

_SECOND = 1_000_000_000


class _Trusting(Git):
    async def __call__(self, *args: str | Path, **streams: Any) -> bytes:
        os.utime(self.index, (0, 0))  # No file is as new as an index without a date.
        return await super().__call__(*args, **streams)


@asynccontextmanager
async def without_rereading(git: Git, written_ns: int | None) -> AsyncIterator[Git]:
    """`git`, for a folder whose files all matched the index at `written_ns`."""
    if written_ns is None or git.index.stat().st_mtime_ns // _SECOND > written_ns // _SECOND:
        yield git
        return
    # On a copy, so that no crash leaves an index that trusts too much.
    copy = Path(shutil.copy(git.index, git.index.with_name("trusting-index")))
    looked_ns = copy.stat().st_mtime_ns
    copy.with_suffix(".lock").unlink(missing_ok=True)
    trusting = _Trusting(git.program, git.cwd, git.using(index=copy).env)
    entries = await git.names("ls-files", "-z", "--stage")
    # An entry that is set anew has no times, so git reads its file.
    touched = [entry for entry in entries if _is_touched(git.cwd, entry, written_ns)]
    await trusting.feed("update-index", "--index-info", lines=touched)
    yield trusting
    os.utime(copy, ns=(looked_ns, looked_ns))
    copy.replace(git.index)


def _is_touched(folder: Path, entry: str, since_ns: int) -> bool:
    name = entry.partition("\t")[2]
    try:
        return os.lstat(f"{folder}/{name}").st_ctime_ns >= since_ns
    except OSError:
        return True
