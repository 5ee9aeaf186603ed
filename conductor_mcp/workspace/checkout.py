"""A private copy of the project, which a worker or a check may change freely."""

import filecmp
import os
import shutil
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from math import inf
from typing import TypeVar

from conductor_mcp.records.steps import Snapshot
from conductor_mcp.system.files import open_up, remove, statuses
from conductor_mcp.system.sandbox import Sandbox
from conductor_mcp.system.tasks import together
from conductor_mcp.workspace.fresh import mark_as_written, without_rereading
from conductor_mcp.workspace.furnishing import PLACEHOLDERS, add_repository, add_what_git_leaves_out
from conductor_mcp.workspace.git import Git, GitError
from conductor_mcp.workspace.lending import lend
from conductor_mcp.workspace.scan import (
    BY_PRODUCTS,
    DEPENDENCY_FOLDERS,
    Scanner,
    TooLarge,
    unrecorded,
)
from conductor_mcp.workspace.spares import is_large
from conductor_mcp.workspace.trees import display_name
from conductor_mcp.workspace.workspace import Workspace

T = TypeVar("T")
_WRITERS = max((os.cpu_count() or 1) // 2, 1)
"""Agents start while a checkout is written, and more writers than free cores slow each other."""
_SALVAGED_FILES, _SALVAGED_FILE_BYTES = 1000, 1_000_000


class Checkout:
    """The files are in `path`. The index that we trust lies beside them, out of their reach."""

    def __init__(self, workspace: Workspace, snapshot: Snapshot, sandbox: Sandbox) -> None:
        self.path = sandbox.checkout
        self._bare_sandbox = sandbox
        self._sandbox: Sandbox | None = None
        self.workspace = workspace
        self.snapshot = snapshot
        self._base_index = self.path.with_name("base-index")
        self._git = workspace.trees.git.using(folder=self.path, index=self.path.with_name("index"))
        self._set_up_file = self.path.with_name("set-up")
        self._head: str | None = None
        self._tree = ""

    async def reset(self, tree: str) -> None:
        """Hold exactly `tree`, with nothing left over from what ran here before."""
        self._set_up_file.unlink(missing_ok=True)
        first = self._head is None
        if first:
            await self._open()
        if not (first and tree == self._tree):
            await self._hold(tree)
        self._furnish()

    async def note_set_up(self) -> None:
        """Remember what the set-up command made: checks keep it, and it is not the work."""
        self._tree = await self._record(self._tree, self._scanner)
        self._set_up_file.write_text(self._tree)

    async def restore(self) -> None:
        """Back to the last reset, but ignored files stay: one check's build serves the next."""
        await self._hold(self._tree, keep_ignored=True)
        self._furnish()

    def lend_dependencies(self) -> Sandbox:
        """The sandbox in which the checkout has the workspace's packages."""
        if self._sandbox is None:
            self._sandbox = lend(self.workspace, self.snapshot.dependencies, self._bare_sandbox)
        return self._sandbox

    async def capture(self) -> str:
        """The tree of the files as they are now, less what the set-up command made."""
        trees, start = self.workspace.trees, self.snapshot.start
        tree = await self._record(start, self._scanner)
        if not self._set_up_file.exists():
            return tree
        set_up = self._set_up_file.read_text()
        worked_on = {change.path for change in await trees.changes(set_up, tree)}
        made = await trees.changes(start, set_up)
        return await trees.edit(tree, {c.path: c.old for c in made if c.path not in worked_on})

    async def salvage(self) -> str:
        """Like `capture`, but from a folder past the limits it takes the smallest new files."""
        try:
            return await self.capture()
        except TooLarge:
            start = await self._names_in(self.snapshot.start)
            new = list((await self._scanner.visible(self.path)).difference(start))
            found = zip(statuses(self.path, new), new, strict=True)
            smallest = sorted((status.st_size, name) for status, name in found if status)
            taken = {n for size, n in smallest[:_SALVAGED_FILES] if size <= _SALVAGED_FILE_BYTES}
            lenient = replace(self._scanner, max_files=len(start) + len(taken), max_bytes=inf)
            return await self._record(self.snapshot.start, lenient, set(new) - taken)

    async def ignored_files(self) -> list[str]:
        """What was written here that the last capture left out, caches and packages aside."""
        carried = (name for name in self.workspace.carried() if self._is_as_carried(name))
        expected = {*self.snapshot.dependencies, *carried, *PLACEHOLDERS}
        found: list[str] = []
        for name in await unrecorded(self._git):
            path = self.path / name
            usual = path.name in (*BY_PRODUCTS, *DEPENDENCY_FOLDERS) or name.rstrip("/") in expected
            if usual:
                continue
            inside = (p for p in path.rglob("*") if not p.is_dir()) if name[-1] == "/" else [path]
            found += (display_name(str(file.relative_to(self.path))) for file in islice(inside, 3))
        return found[:50]

    @property
    def _scanner(self) -> Scanner:
        return self.workspace.scanner

    async def _open(self) -> None:
        """Hold the base, and make the commit and the index that our .git will show it as."""
        base, workspace, new = self.snapshot.base, self.workspace, not self._git.index.exists()
        _, self._head = await together(
            self._hold(base), workspace.trees.commit(base, workspace.origin.head)
        )
        shutil.copy2(self._git.index, self._base_index)
        if new and is_large(self._git.index):
            mark_as_written(self._git)

    async def _names_in(self, tree: str) -> list[str]:
        return await self._git.names("ls-tree", "-r", "-z", "--name-only", tree)

    async def _record(self, since: str, scanner: Scanner, drop: Iterable[str] = ()) -> str:
        kept, dropped = await self._names_in(since), [*drop, *self._litter()]
        tree = await self._with_git(partial(scanner.record, keep=kept, drop=dropped))
        # A lent folder takes the place of any files that the tree has there. They are not deleted.
        lent, trees = tuple(f"{name}/" for name in self.snapshot.dependencies), self.workspace.trees
        changes = await trees.changes(since, tree)
        return await trees.edit(tree, {c.path: c.old for c in changes if c.path.startswith(lent)})

    async def _hold(self, tree: str, *, keep_ignored: bool = False) -> None:
        async def hold(git: Git) -> None:
            if any(self.path.iterdir()) and await self._mend(git, tree, keep_ignored):
                return
            # Start afresh: git mends neither a locked file nor a folder swapped for a link to it.
            for entry in self.path.iterdir():
                remove(entry)
            await _write(git, tree)

        await self._with_git(hold)
        self._tree = tree

    async def _mend(self, git: Git, tree: str, keep_ignored: bool) -> bool:
        """Try to turn the files that are here into `tree`, and say whether they now match it."""

        async def differs() -> bool:
            # A file that was only touched counts too: its new mode or time could sway a check.
            return bool(await git("diff-index", "--name-only", tree))

        async def matches_after_cleaning() -> bool:
            cleaning = self._scanner.clean(git, keep_ignored)
            _, different, locked = await together(cleaning, differs(), _has_locked_files(git))
            return not (different or locked)

        # Most checks edit nothing. One that edits a .gitignore would mislead the clean.
        if tree != self._tree or (keep_ignored and await differs()):
            await _write(git, tree)
        if await matches_after_cleaning():
            return True
        await _write(git, tree)
        return await matches_after_cleaning()

    async def _with_git(self, action: Callable[[Git], Awaitable[T]]) -> T:
        self._git.drop_stale_lock()
        try:
            async with without_rereading(self._git) as git:
                return await action(git)
        except (GitError, PermissionError):
            open_up(self.path)  # What ran here may have locked its own files.
            return await action(self._git)

    def _furnish(self) -> None:
        assert self._head
        add_repository(self.workspace, self._bare_sandbox, self._head, self._base_index)
        add_what_git_leaves_out(self.workspace, self.snapshot, self.path)
        self._sandbox = None  # The places for what is lent may have been cleaned away.

    def _is_as_carried(self, name: str) -> bool:
        ours, theirs = self.path / name, self.workspace.path / name
        return not (ours.is_file() and theirs.is_file()) or filecmp.cmp(ours, theirs)

    def _litter(self) -> list[str]:
        paths = [*(self.path / name for name in PLACEHOLDERS), *self.path.glob(".claude/*")]
        empty = (p for p in paths if p.is_file() and not p.is_symlink() and not p.stat().st_size)
        return [str(path.relative_to(self.path)) for path in empty]


async def _write(git: Git, tree: str) -> None:
    await git("-c", f"checkout.workers={_WRITERS}", "read-tree", "--reset", "-u", tree)


async def _has_locked_files(git: Git) -> bool:
    """Git misses a chmod that comes in the second when it wrote the file.

    A large checkout is spared the look, since `fresh` watches the second of its first writing.
    """
    names = [] if is_large(git.index) else await git.names("ls-files", "-z")
    return any(status and ~status.st_mode & 0o600 for status in statuses(git.cwd, names))
