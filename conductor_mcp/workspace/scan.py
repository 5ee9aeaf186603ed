"""Recording a folder as a tree."""

import errno
import os
import stat
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from anyio.to_thread import run_sync

from conductor_mcp.records.errors import Fault
from conductor_mcp.system.files import statuses
from conductor_mcp.system.tasks import together
from conductor_mcp.workspace.git import Git
from conductor_mcp.workspace.trees import Trees

DEPENDENCY_FOLDERS = ("node_modules", ".venv")
BY_PRODUCTS = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"),
    *(".cc-writes", ".coverage", ".tox", ".nox", ".DS_Store", ".conductor-draft-*"),
)
_CACHE_TAG = "CACHEDIR.TAG"
_PACK_FROM_FILES = 200


class TooLarge(Fault):
    """The folder holds more than the limits allow."""


@dataclass(frozen=True)
class Scanner:
    """Tells a project's files from ignored ones, the same way in the workspace and a checkout."""

    trees: Trees
    rules: Path
    """Ignore rules from outside the folder. Its own .gitignore files come on top."""
    never: Sequence[str] = ()
    """Patterns that no .gitignore can bring back."""
    max_files: int = 1_000_000
    max_bytes: float = float("inf")
    ignore_case: bool = False

    @property
    def patterns(self) -> list[str]:
        return [*DEPENDENCY_FOLDERS, *BY_PRODUCTS, *self.never]

    async def visible(self, folder: Path) -> set[str]:
        git = self.trees.git.using(folder=folder, index=self.trees.folder / "no-index")
        found = set(await self._untracked(git))
        # Git stops at a repository inside the folder. To us its files are just files.
        for nested in [name for name in found if name.endswith("/")]:
            found.remove(nested)
            found.update(nested + name for name in await self.visible(folder / nested))
        caches = _tagged_as_caches(found)
        return {name for name in found if not name.startswith(caches)} if caches else found

    async def record(self, git: Git, keep: Collection[str], drop: Collection[str] = ()) -> str:
        """The tree of the visible files in git's folder, and of those in `keep` though ignored.

        Git's index remembers the last call, so that only files that changed since are read.
        """
        wanted, known, stale = await together(
            self.visible(git.cwd),
            git.names("ls-files", "-z"),
            git.names("diff-files", "-z", "--name-only"),
        )
        wanted.difference_update(drop)
        wanted.update(self._still_there(git.cwd, keep, wanted))
        changed = wanted.difference(known).union(wanted.intersection(stale))
        self._check_size(git.cwd, wanted, changed)
        await forget(git, set(known) - wanted)
        # A low threshold streams every file into one pack, which beats flushing an object for
        # each. An older git would write a pack for each.
        many = len(changed) > _PACK_FROM_FILES and await git.version() >= (2, 38)
        packed = ["-c", "core.bigFileThreshold=0"] if many else []
        options = ("--add", "--remove", "--replace", "--stdin")
        await git.feed(*packed, "update-index", *options, lines=sorted(changed))
        return await git.line("write-tree")

    async def hash_visible(self, git: Git) -> None:
        """Fill a new index, but store nothing: hashing a file takes a fraction of the time."""
        names = sorted(await self.visible(git.cwd))
        await together(
            git.feed("update-index", "--add", "--info-only", "--stdin", lines=names),
            run_sync(self._check_size, git.cwd, names, names),
        )

    async def clean(self, git: Git, keep_ignored: bool) -> None:
        """Remove what is not in git's index."""
        command = ["clean", "-x"]
        if keep_ignored:
            caches = _tagged_as_caches(await self._untracked(git))
            command = [*self._with_rules("clean"), *(f"--exclude=/{escape(c)}" for c in caches)]
        await git(*command, "-ffdq")

    async def _untracked(self, git: Git) -> list[str]:
        return await git.names(
            *self._with_rules("ls-files"), "-z", "--others", "--exclude-standard"
        )

    def _with_rules(self, command: str) -> list[str]:
        case, rules = f"core.ignoreCase={self.ignore_case}", f"core.excludesFile={self.rules}"
        return ["-c", case, "-c", rules, command, *(f"--exclude={p}" for p in self.patterns)]

    def _still_there(self, folder: Path, keep: Collection[str], visible: set[str]) -> list[str]:
        found = [name for name in keep if name not in visible and is_file_in(folder, name)]
        if not (found and self.ignore_case):
            return found
        # On such a disk, a file that was renamed from Foo to foo still answers to both.
        spellings = {name.casefold() for name in visible}
        return [name for name in found if name.casefold() not in spellings]

    def _check_size(self, folder: Path, wanted: Collection[str], changed: Collection[str]) -> None:
        sizes = (status.st_size for status in statuses(folder, changed) if status)
        if len(wanted) > self.max_files or sum(sizes) > self.max_bytes:
            raise TooLarge(
                "cannot_verify",
                f"The files that are not ignored pass the limit of {self.max_files:,} files or "
                f"{self.max_bytes / 1e9:g} GB. Ignore build output and data in .gitignore, or "
                "raise CONDUCTOR_MAX_WORKSPACE_FILES or CONDUCTOR_MAX_WORKSPACE_GB.",
            )


async def unrecorded(git: Git) -> list[str]:
    """What lies in git's folder but not in its index; a whole folder ends in a slash."""
    return await git.names("ls-files", "-z", "--others", "--directory")


def _tagged_as_caches(names: Iterable[str]) -> tuple[str, ...]:
    """Cargo, for one, tags its build folder, which a project without a .gitignore would show."""
    return tuple(name.removesuffix(_CACHE_TAG) for name in names if name.endswith(f"/{_CACHE_TAG}"))


async def forget(git: Git, names: Collection[str]) -> None:
    await git.feed("update-index", "--force-remove", "--stdin", lines=names)


# These two run several times for each file of a large diff, and pathlib would take most of that.
def is_direct(folder: Path, name: str) -> bool:
    """Whether the way to `name` passes no link, and so stays inside the folder."""
    while name := name.rpartition("/")[0]:
        if os.path.islink(f"{folder}/{name}"):
            return False
    return True


def is_file_in(folder: Path, name: str) -> bool:
    try:
        mode = os.lstat(f"{folder}/{name}").st_mode
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return False
        raise
    return (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and is_direct(folder, name)
