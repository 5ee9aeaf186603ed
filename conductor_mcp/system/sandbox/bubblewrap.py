"""The sandbox on Linux."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conductor_mcp.records.settings import Settings
from conductor_mcp.system.bell import socket_folder
from conductor_mcp.system.environment import require
from conductor_mcp.system.sandbox.base import Sandbox, probe

_TMP = Path("/tmp")
_ISOLATE = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
_ROOT = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_REMEDY = (
    "Install bubblewrap (sudo apt-get install bubblewrap) and allow it user namespaces "
    "(on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0)."
)


@dataclass(frozen=True)
class Bubblewrap(Sandbox):
    """The checkout is mounted over the workspace, so absolute paths lead into it."""

    confines = True
    mounts = True

    @classmethod
    def require(cls, settings: Settings) -> None:
        probe(_REMEDY, require("bwrap", settings, "bubblewrap"), *_ISOLATE, *_ROOT)

    @property
    def root(self) -> Path:
        return self.workspace

    @property
    def tmp(self) -> Path:
        return socket_folder() / "tmp"

    def elsewhere(self, folder: Path) -> Path:
        return socket_folder() / "lent" / folder.relative_to("/")

    def around_command(self, argv: Sequence[str]) -> list[str]:
        options: list[object] = [*_ISOLATE, *_ROOT, "--tmpfs", _TMP]
        if self.network:
            options.append("--share-net")
        # /tmp is private, but the toolchain or a check may name a folder in the real one.
        text = " ".join([str(self.workspace), self.check, *self.command_env.values()])
        named = set(map(Path, re.findall(r"(?<![\w/.])/tmp/[^/\s:;'\"]+", text)))
        real = {Path(os.path.realpath(path)) for path in named}
        ways = (step for path in real for step in (path, *path.parents))
        shown = {step for step in ways if step.parent == _TMP and step.is_dir()} - {socket_folder()}
        for folder in shown:
            options += ["--ro-bind", folder, folder]
        for link in filter(Path.is_symlink, named):
            options += ["--symlink", os.path.realpath(link), link]
        for path in [*self.unreadable, *listening_sockets()]:
            visible = not path.is_relative_to(_TMP) or shown & set(path.parents)
            if visible and not path.is_relative_to(self.workspace):
                # As a device it reads as empty. Yarn stops at a ~/.npmrc that it cannot read.
                options += ["--tmpfs", path] if path.is_dir() else ["--dev-bind", "/dev/null", path]
        return self._bwrap([*options, *self._view(), "--chdir", self.root], argv)

    def around_agent(
        self, argv: Sequence[str], cwd: Path, own: Sequence[Path], masked: Sequence[Path] = ()
    ) -> list[str]:
        options: list[object] = ["--dev-bind", "/", "/", "--unshare-pid", "--die-with-parent"]
        # The agent's own sandbox can mount /proc only if an uncovered one is in the namespace.
        # This one goes where the view then hides it.
        options += ["--proc", "/proc", "--bind", "/proc", self.state / "runs", *self._view()]
        for folder in own:
            options += ["--bind", folder, folder]
        for folder in masked:
            options += ["--tmpfs", folder]
        for folder in {Path(argv[0]).parent, Path(argv[0]).resolve().parent}:
            if folder.is_relative_to(self.workspace) and not set(folder.parents) & set(self.lent):
                options += ["--ro-bind", folder, folder]
        return self._bwrap([*options, "--chdir", cwd], argv)

    def _view(self) -> list[object]:
        options: list[object] = ["--tmpfs", self.state, "--tmpfs", socket_folder()]
        options += ["--bind", self.scratch, self.tmp, "--bind", self.checkout, self.root]
        places = [place for place in self.lent if self._is_still_there(place)]
        for place in places:
            options += ["--ro-bind-try", self.lent[place], place]
        for cache in self.caches:
            if cache.parent in places:
                options += ["--tmpfs", cache]
        return options

    def _is_still_there(self, place: Path) -> bool:
        """A command may have moved it. bwrap would make it again, even through a link."""
        if not place.is_relative_to(self.root):
            return True
        folder = self.checkout.resolve() / place.relative_to(self.root)
        return folder.is_dir() and folder.resolve() == folder

    def _bwrap(self, options: list[object], argv: Sequence[str]) -> list[str]:
        return [self.environment.program("bwrap"), *map(str, options), "--", *argv]


def listening_sockets() -> list[Path]:
    """The Unix sockets on disk. A read-only mount does not stop a connection to one."""
    table = Path("/proc/net/unix")
    rows = table.read_text(errors="surrogateescape") if table.exists() else ""
    paths = {Path(name) for name in re.findall(r"^(?:\S+ +){7}(/.*)$", rows, re.MULTILINE)}
    found = []
    for path in paths:
        try:
            if path.is_socket() and path.parent != socket_folder():
                found.append(path.resolve())
        except PermissionError:
            continue
    return found
