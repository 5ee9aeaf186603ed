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
from conductor_mcp.workspace.git import GitError
from conductor_mcp.workspace.origin import Origin, users_git
from conductor_mcp.workspace.scan import DEPENDENCY_FOLDERS, Scanner
from conductor_mcp.workspace.trees import Trees

_MANY_FILES = 1000


class Workspace:
    def __init__(self, path: Path, run: RunFolder, settings: Settings) -> None:
        self.path = path
        self.settings = settings.of_workspace(path)
        self.users_git = users_git(path, settings)
        self.trees = Trees(self.users_git.program, run.state.of_workspace(path), run.work)
        self.origin = Origin()
        own = [*self.settings.carry, *self.settings.dependencies]
        self.scanner = Scanner(
            self.trees,
            rules=run.work / "ignore-rules",
            never=[f"/{name.strip('/')}" for name in own],
            max_files=settings.max_workspace_files,
            max_bytes=settings.max_workspace_gb * 1e9,
        )
        self._index = self.trees.folder / "index"

    async def survey(self) -> None:
        self.origin = await Origin.read(self.users_git)
        self.scanner.rules.write_bytes(os.fsencode(self.origin.ignore_rules))

    async def snapshot(self, keep: Collection[str] = ()) -> str:
        """The tree of what the user sees now: committed, changed and untracked files alike."""
        await self.survey()
        async with locked(self.trees.folder / "snapshot.lock"):
            # Only a git that was killed with its runner leaves this, since we hold the lock.
            self._index.with_suffix(".lock").unlink(missing_ok=True)
            scanner = self.scanner
            if (
                _MANY_FILES < len(self.origin.tracked) <= scanner.max_files
                and not self._index.exists()
            ):
                with suppress(GitError):  # Only a short cut: it beats storing each file anew.
                    await self.trees.copy_objects(self.users_git, "HEAD")
                    scanner = replace(scanner, packs=False)
            return await scanner.record(self.path, self._index, [*self.origin.tracked, *keep])

    async def unrecorded_folders(self) -> tuple[list[str], list[str]]:
        """Of those that the last snapshot left out: the ones with packages, and the empty ones."""
        packages, empty = [name.strip("/") for name in self.settings.dependencies], []
        for name in await self.scanner.ignored(self.path, self._index):
            path = self.path / name
            if path.name in DEPENDENCY_FOLDERS or os.path.exists(path / "pyvenv.cfg"):
                packages.append(name.rstrip("/"))
            elif name.endswith("/") and name.isprintable() and _is_empty(path):
                empty.append(name.rstrip("/"))
        return [name for name in dict.fromkeys(packages) if (self.path / name).is_dir()], empty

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
