"""Recording a folder as a tree."""

import errno
import os
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from conductor_mcp.records.errors import Fault
from conductor_mcp.workspace.git import nul_separated
from conductor_mcp.workspace.trees import Trees

DEPENDENCY_FOLDERS = ("node_modules", ".venv")
BY_PRODUCTS = (
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis"),
    *(".cc-writes", ".DS_Store", ".conductor-draft-*"),
)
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
    packs: bool = True
    """Whether many new files go into one pack. That is slower if the store has them already."""

    @property
    def patterns(self) -> list[str]:
        return [*DEPENDENCY_FOLDERS, *BY_PRODUCTS, *self.never]

    @property
    def _options(self) -> list[str]:
        standard = [f"--exclude-from={self.rules}", "--exclude-per-directory=.gitignore"]
        return [*standard, *(f"--exclude={pattern}" for pattern in self.patterns)]

    async def visible(self, folder: Path) -> set[str]:
        git = self.trees.git.using(folder=folder, index=self.trees.folder / "no-index")
        found = set(await git.names("ls-files", "-z", "--others", *self._options))
        # Git stops at a repository inside the folder. To us its files are just files.
        for nested in [name for name in found if name.endswith("/")]:
            found.remove(nested)
            found.update(nested + name for name in await self.visible(folder / nested))
        return found

    async def ignored(self, folder: Path, index: Path) -> list[str]:
        """What lies in the folder but not in its index; a whole folder ends in a slash."""
        git = self.trees.git.using(folder=folder, index=index)
        return await git.names("ls-files", "-z", "--others", "--directory")

    async def record(
        self, folder: Path, index: Path, keep: Collection[str], drop: Collection[str] = ()
    ) -> str:
        """The tree of the folder's visible files, and of those in `keep` though they are ignored.

        `index` remembers the last call, so that only files that changed since are read.
        """
        git = self.trees.git.using(folder=folder, index=index)
        wanted = (await self.visible(folder)).difference(drop)
        wanted.update(name for name in keep if name not in wanted and is_file_in(folder, name))
        known = set(await git.names("ls-files", "-z")) if index.exists() else set()
        self._check_size(folder, wanted, wanted - known)
        if gone := known - wanted:
            await git("update-index", "--force-remove", "-z", "--stdin", input=nul_separated(gone))
        # A low threshold streams every file into one pack, which beats a loose object for each.
        # An older git would write a pack for each.
        many = (
            self.packs and len(wanted - known) > _PACK_FROM_FILES and await git.version() >= (2, 38)
        )
        packed = ["-c", "core.bigFileThreshold=0"] if many else []
        options = ("--add", "--remove", "--replace", "-z", "--stdin")
        await git(*packed, "update-index", *options, input=nul_separated(sorted(wanted)))
        return await git.line("write-tree")

    def _check_size(self, folder: Path, wanted: set[str], new: set[str]) -> None:
        if len(wanted) > self.max_files or _bytes(folder, new) > self.max_bytes:
            raise TooLarge(
                "cannot_verify",
                f"The files that are not ignored pass the limit of {self.max_files:,} files or "
                f"{self.max_bytes / 1e9:g} GB. Ignore build output and data in .gitignore, or "
                "raise CONDUCTOR_MAX_WORKSPACE_FILES or CONDUCTOR_MAX_WORKSPACE_GB.",
            )


def _bytes(folder: Path, names: set[str]) -> int:
    total = 0
    for name in names:
        try:
            total += os.lstat(f"{folder}/{name}").st_size
        except FileNotFoundError:
            continue
    return total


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
