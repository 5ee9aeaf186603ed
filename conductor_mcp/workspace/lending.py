"""Lending the workspace's installed packages to a checkout, uncopied and read-only."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from conductor_mcp.system.files import remove
from conductor_mcp.system.sandbox import Sandbox
from conductor_mcp.workspace.scan import is_direct
from conductor_mcp.workspace.workspace import Workspace

_NODE_CACHES = (".cache", ".vite", ".vite-temp", ".vitest", ".tmp")


def lend(workspace: Workspace, names: Sequence[str], sandbox: Sandbox) -> Sandbox:
    """Make room for each folder in the checkout, and return the sandbox that fills it.

    It also lends the objects that the checkout's .git refers to.
    """
    lent = {sandbox.elsewhere(folder): folder for folder in workspace.object_folders}
    caches, variables = list(sandbox.caches), dict(sandbox.variables)
    for name in names:
        source, place, seen = workspace.path / name, sandbox.checkout / name, sandbox.root / name
        if not (is_direct(sandbox.checkout, name) and place.parent.is_dir()):
            continue
        remove(place)
        place.mkdir()
        if not sandbox.mounts:
            _link_entries(source, place, source)
        elif (source / "vite").exists() and not (source / ".vite-temp").exists():
            # Vite must create a folder in node_modules, which a read-only mount forbids.
            inner = Path(".lent", source.name)
            (place / inner).mkdir(parents=True)
            _link_entries(source, place, seen / inner)
            lent[seen / inner] = source.resolve()
        else:
            lent[seen] = source.resolve()
            caches += [seen / cache for cache in _NODE_CACHES if (source / cache).is_dir()]
        if (source / "pyvenv.cfg").exists():
            variables |= _python_variables(workspace, name, sandbox)
    return replace(sandbox, lent=lent, caches=caches, variables=variables)


def _python_variables(workspace: Workspace, venv: str, sandbox: Sandbox) -> dict[str, str]:
    variables = {"UV_NO_SYNC": "1"}
    if "/" not in venv:
        path = os.pathsep.join([f"{workspace.path / venv}/bin", sandbox.agent_env["PATH"]])
        variables |= {"PATH": path, "VIRTUAL_ENV": str(workspace.path / venv)}
    if not sandbox.mounts:  # Editable installs would lead back to the user's folder.
        paths = [str(sandbox.root / path) for path in workspace.editable_paths(venv)]
        variables["PYTHONPATH"] = os.pathsep.join(paths or [str(sandbox.root)])
    return variables


def _link_entries(source: Path, place: Path, target: Path) -> None:
    """Fill `place` with links into `target`. Links are copied, so sibling packages stay local."""
    for entry in source.iterdir():
        if entry.is_symlink():
            (place / entry.name).symlink_to(entry.readlink())
        elif entry.is_dir() and (entry.name.startswith("@") or entry.name == ".bin"):
            (place / entry.name).mkdir()
            _link_entries(entry, place / entry.name, target / entry.name)
        elif entry.name not in _NODE_CACHES:
            (place / entry.name).symlink_to(target / entry.name)
