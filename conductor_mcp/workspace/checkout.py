"""A private copy of the project, which a worker or a check may change freely."""

import shutil
from dataclasses import replace
from pathlib import Path

from conductor_mcp.records.steps import Snapshot
from conductor_mcp.system.files import remove
from conductor_mcp.system.sandbox import Sandbox
from conductor_mcp.workspace.lending import lend
from conductor_mcp.workspace.scan import BY_PRODUCTS, DEPENDENCY_FOLDERS, is_direct
from conductor_mcp.workspace.trees import display_name, write_git_dir
from conductor_mcp.workspace.workspace import Workspace

PLACEHOLDERS = (
    *(".bash_profile", ".bashrc", ".gitconfig", ".gitmodules", ".idea", ".mcp.json", ".profile"),
    *(".ripgreprc", ".vscode", ".zprofile", ".zshrc", ".claude"),
)
"""Where Claude Code's sandbox puts empty files, which stay behind when it is killed."""
_CONFIG = """[core]
repositoryformatversion = 0
autocrlf = false
hooksPath = /dev/null
[user]
name = conductor-mcp
email = conductor-mcp@localhost
[commit]
gpgsign = false
"""


class Checkout:
    """The files are in `path`. The index that we trust lies beside them, out of their reach."""

    def __init__(self, workspace: Workspace, snapshot: Snapshot, sandbox: Sandbox) -> None:
        self.path = sandbox.checkout
        self.sandbox = self._bare_sandbox = sandbox
        self._workspace = workspace
        self._snapshot = snapshot
        self._index = self.path.with_name("index")
        self._base_index = self.path.with_name("base-index")
        self._git = workspace.trees.git.using(folder=self.path, index=self._index)
        self._head: str | None = None

    async def reset(self, tree: str) -> None:
        """Hold exactly `tree`, with nothing left over from what ran here before."""
        if self._head is None:
            self._index.with_suffix(".lock").unlink(missing_ok=True)
            await self._hold(self._snapshot.base, "-x")
            shutil.copy2(self._index, self._base_index)
            trees, origin = self._workspace.trees, self._workspace.origin
            self._head = await trees.commit(self._snapshot.base, origin.head)
            if tree != self._snapshot.base:
                await self._git("read-tree", "--reset", "-u", tree)
        else:
            await self._hold(tree, "-x")
        self._write_git_dir(self._head)
        self._copy_carried_files()
        self.furnish()

    async def restore(self, tree: str) -> None:
        """Like `reset`, but ignored files stay: one check's build serves the next."""
        scanner = self._workspace.scanner
        rules = ("-c", f"core.excludesFile={scanner.rules}")
        await self._git("read-tree", "--reset", "-u", tree)
        await self._git(*rules, "clean", "-ffdq", *(f"--exclude={p}" for p in scanner.patterns))
        if self._head:
            self._write_git_dir(self._head)

    def furnish(self) -> None:
        """Lend the checkout the workspace's packages and the objects that its .git refers to."""
        bare = self._bare_sandbox
        lent = {bare.elsewhere(folder): folder for folder in self._object_folders}
        self.sandbox = lend(self._workspace, self._snapshot.dependencies, replace(bare, lent=lent))

    async def capture(self) -> str:
        """The tree of the files as they are now."""
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        start = self._snapshot.start
        kept = await self._git.names("ls-tree", "-r", "-z", "--name-only", start)
        return await self._workspace.scanner.record(self.path, self._index, kept, self._litter())

    async def ignored_files(self) -> list[str]:
        """What was written here that the last capture left out, caches and packages aside."""
        expected = {*self._snapshot.dependencies, *self._workspace.carried(), *PLACEHOLDERS}
        found = []
        for name in await self._workspace.scanner.ignored(self.path, self._index):
            path = self.path / name
            usual = path.name in (*BY_PRODUCTS, *DEPENDENCY_FOLDERS) or name.rstrip("/") in expected
            if usual:
                continue
            inside = (p for p in path.rglob("*") if not p.is_dir()) if name[-1] == "/" else [path]
            for file, _ in zip(inside, range(3), strict=False):
                found.append(display_name(str(file.relative_to(self.path))))
        return found[:50]

    async def _hold(self, tree: str, *clean: str) -> None:
        used = any(self.path.iterdir())
        await self._git("-c", "checkout.workers=0", "read-tree", "--reset", "-u", tree)
        if used:
            await self._git("clean", "-ffdq", *clean)

    def _litter(self) -> list[str]:
        paths = [*(self.path / name for name in PLACEHOLDERS), *self.path.glob(".claude/*")]
        empty = (p for p in paths if p.is_file() and not p.is_symlink() and not p.stat().st_size)
        return [str(path.relative_to(self.path)) for path in empty]

    @property
    def _object_folders(self) -> list[Path]:
        origin = self._workspace.origin
        history = [origin.git_dir / "objects"] if origin.git_dir and origin.head else []
        return [self._workspace.trees.objects, *history]

    def _write_git_dir(self, head: str) -> None:
        """A repository for the worker's and the checks' own use. We never run git on it."""
        workspace, git_dir = self._workspace, self.path / ".git"
        remove(git_dir)
        places = map(self._bare_sandbox.elsewhere, self._object_folders)
        ignored = [*workspace.scanner.patterns, *(f"/{name}" for name in PLACEHOLDERS)]
        files = {
            "config": _CONFIG,
            "HEAD": "ref: refs/heads/conductor\n",
            "refs/heads/conductor": f"{head}\n",
            "objects/info/alternates": "".join(f"{place}\n" for place in places),
            "info/exclude": "\n".join([workspace.origin.ignore_rules, *ignored]),
        }
        write_git_dir(git_dir, files)
        shutil.copy2(self._base_index, git_dir / "index")
        if workspace.origin.git_dir and (workspace.origin.git_dir / "shallow").exists():
            shutil.copy(workspace.origin.git_dir / "shallow", git_dir)

    def _copy_carried_files(self) -> None:
        for name in self._workspace.carried():
            source, target = self._workspace.path / name, self.path / name
            if is_direct(self.path, name) and not (target.is_symlink() or target.exists()):
                target.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
