"""What a checkout needs beside the files of its tree."""

import shutil
from contextlib import suppress
from pathlib import Path

from conductor_mcp.records.steps import Snapshot
from conductor_mcp.system.files import remove
from conductor_mcp.system.sandbox import Sandbox
from conductor_mcp.workspace.scan import is_direct
from conductor_mcp.workspace.trees import write_git_dir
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
ignoreCase = {ignore_case}
[user]
name = conductor-mcp
email = conductor-mcp@localhost
[commit]
gpgsign = false
"""


def add_repository(workspace: Workspace, sandbox: Sandbox, head: str, index: Path) -> None:
    """A .git for the worker's and the checks' own use. We never run git on it."""
    git_dir, origin = sandbox.checkout / ".git", workspace.origin
    remove(git_dir)
    places = map(sandbox.elsewhere, workspace.object_folders)
    ignored = [*workspace.scanner.patterns, *(f"/{name}" for name in PLACEHOLDERS)]
    files = {
        "config": _CONFIG.format(ignore_case=origin.ignore_case),
        "HEAD": "ref: refs/heads/conductor\n",
        "refs/heads/conductor": f"{head}\n",
        "packed-refs": origin.refs,
        "objects/info/alternates": "".join(f"{place}\n" for place in places),
        "info/exclude": "\n".join([origin.ignore_rules, *ignored]),
    }
    write_git_dir(git_dir, files)
    shutil.copy2(index, git_dir / "index")
    if origin.git_dir and (origin.git_dir / "shallow").exists():
        shutil.copy(origin.git_dir / "shallow", git_dir)


def add_what_git_leaves_out(workspace: Workspace, snapshot: Snapshot, folder: Path) -> None:
    """The ignored files that the settings ask for, and the user's empty folders."""
    for name in workspace.carried():
        source, target = workspace.path / name, folder / name
        if is_direct(folder, name) and not (target.is_symlink() or target.exists()):
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy2)(source, target)
    for name in snapshot.empty_folders:
        if is_direct(folder, name):
            with suppress(FileExistsError, NotADirectoryError):
                (folder / name).mkdir(parents=True)
