"""The user's folder, as one run sees it."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from conductor_mcp.records.settings import Settings
from conductor_mcp.store.layout import RunFolder
from conductor_mcp.system.files import locked
from conductor_mcp.system.tasks import together
from conductor_mcp.workspace.git import GitError
from conductor_mcp.workspace.origin import Origin, changed_since, users_git
from conductor_mcp.workspace.scan import DEPENDENCY_FOLDERS, Scanner, forget, unrecorded
from conductor_mcp.workspace.trees import Trees

_MANY_FILES = 1000


class Workspace:
    def __init__(self, path: Path, run: RunFolder, settings: Settings) -> None:
        self.path = path
        self.settings = settings.of_workspace(path)
        self.users_git = users_git(path, settings)
        self.trees = Trees(self.users_git.program, run.state.of_workspace(path), run.work)
        self.apply_lock = self.trees.folder / "apply.lock"
        self.origin = Origin()
        own = [*self.settings.carry, *self.settings.dependencies]
        self.scanner = Scanner(
            self.trees,
            rules=run.work / "ignore-rules",
            never=[f"/{name.strip('/')}" for name in own],
            max_files=settings.max_workspace_files,
            max_bytes=settings.max_workspace_gb * 1e9,
        )
        self._git = self.trees.git.using(folder=path, index=self.trees.folder / "index")

    async def survey(self) -> None:
        self.origin = await Origin.read(self.users_git)
        self.scanner = replace(self.scanner, ignore_case=self.origin.ignore_case)
        self.scanner.rules.write_bytes(os.fsencode(self.origin.ignore_rules))

    async def snapshot(self, keep: Collection[str] = ()) -> str:
        """The tree of what the user sees now: committed, changed and untracked files alike."""
        await self.survey()
        async with locked(self.trees.folder / "snapshot.lock"):
            self._git.drop_stale_lock()
            large = _MANY_FILES < len(self.origin.tracked) <= self.scanner.max_files
            if large and not self._git.index.exists():
                with suppress(GitError):  # It is only a short cut.
                    await self._start_from_head()
            return await self.scanner.record(self._git, [*self.origin.tracked, *keep])

    async def as_of(self, commit: str, snapshot: str) -> str:
        """The tree of the workspace as it is in one of the user's commits.

        A commit has no submodule's files, and stores LFS files and line endings in another form.
        So those, wherever the folder agrees with the commit, come from its `snapshot`.
        """
        try:
            tree = await self._copy_tree(commit)
        except GitError as error:
            advice = "If this is a partial clone, check that ref out once, to fetch its files."
            raise GitError(f"The files of base cannot be read ({error}). {advice}") from None
        differing = await changed_since(self.users_git, commit)
        changes = await self.trees.changes(tree, snapshot)
        modules = tuple(f"{c.path}/" for c in changes if c.old and c.old.is_submodule)
        as_on_disk = {
            c.path: c.new
            for c in changes
            if f"{c.path}/".startswith(modules) or (c.old and c.new and c.path not in differing)
        }
        return await self.trees.edit(tree, as_on_disk)

    async def _copy_tree(self, commit: str) -> str:
        if self.origin.git_dir is None:
            raise GitError("the repository ignores this folder")
        tree = await self.users_git.line("rev-parse", f"{commit}:./")
        await self.trees.copy_from(self.origin.git_dir / "objects", tree)
        return tree

    async def _start_from_head(self) -> None:
        """Copying the repository's packed objects beats storing each file anew."""
        draft = self._git.using(index=self.scanner.rules.with_name(f"index-{os.urandom(4).hex()}"))
        stored, _ = await together(self._copy_tree("HEAD"), self.scanner.hash_visible(draft))
        await forget(
            draft, await draft.names("diff-index", "-z", "--cached", "--name-only", stored)
        )
        with suppress(FileNotFoundError):  # No file is visible.
            draft.index.replace(self._git.index)

    async def unrecorded_folders(self) -> tuple[list[str], list[str]]:
        """Of those that the last snapshot left out: the ones with packages, and the empty ones."""
        packages, empty = [name.strip("/") for name in self.settings.dependencies], []
        for name in await unrecorded(self._git):
            path = self.path / name
            if path.name in DEPENDENCY_FOLDERS or os.path.exists(path / "pyvenv.cfg"):
                packages.append(name.rstrip("/"))
            elif name.endswith("/") and name.isprintable() and _is_empty(path):
                empty.append(name.rstrip("/"))
        return [name for name in dict.fromkeys(packages) if (self.path / name).is_dir()], empty

    @property
    def object_folders(self) -> list[Path]:
        """Where a checkout's own git finds the base and the history before it."""
        origin = self.origin
        history = [origin.git_dir / "objects"] if origin.git_dir and origin.head else []
        return [self.trees.objects, *history]

    def carried(self) -> list[str]:
        """The ignored files that the settings ask to copy into each checkout."""
        paths = (p for pattern in self.settings.carry for p in self.path.glob(pattern.strip("/")))
        return [str(path.relative_to(self.path)) for path in paths]

    def editable_paths(self, venv: str) -> list[Path]:
        """Where an environment's editable installs point, relative to the workspace."""
        found = []
        for file in (self.path / venv).glob("lib/python*/site-packages/*.pth"):
            for line in re.findall(r"^/.*", file.read_text(errors="replace"), re.MULTILINE):
                if Path(line).is_relative_to(self.path):
                    found.append(Path(line).relative_to(self.path))
        return found


def _is_empty(folder: Path) -> bool:
    with suppress(OSError), os.scandir(folder) as entries:
        return not any(entries)
    return False
