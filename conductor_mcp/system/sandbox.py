"""Where a checkout appears to those who work in it, and what else they can touch.

Commands that we run (checks, set-up, DSH's shell) are confined here. Claude Code and Codex confine
their own commands; around them we only arrange the view, because they must reach their model and
their login.
"""

import functools
import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from conductor_mcp.records.errors import Refused
from conductor_mcp.records.settings import Settings, xdg_folder
from conductor_mcp.system.bell import socket_folder
from conductor_mcp.system.environment import RUN_VARIABLE, Environment, require

SEATBELT = "/usr/bin/sandbox-exec"
_ISOLATE = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
_ROOT = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_CACHES = ("XDG_CACHE_HOME", "UV_CACHE_DIR", "PIP_CACHE_DIR", "npm_config_cache", "GOCACHE")
_INSTALLED_IN_CACHE = ("ms-playwright", "Cypress", "pypoetry/virtualenvs", "node/corepack")


@dataclass(frozen=True)
class Sandbox:
    """No confinement: the checkout is used where it lies. The base of the real sandboxes."""

    workspace: Path
    checkout: Path
    scratch: Path
    state: Path
    environment: Environment
    secret_files: Sequence[Path] = ()
    network: bool = False
    lent: Mapping[Path, Path] = field(default_factory=dict)
    """Folders to show read-only, by the place where they appear."""
    caches: Sequence[Path] = ()
    """Places inside lent folders that tools must be able to write to."""
    variables: Mapping[str, str] = field(default_factory=dict)

    confines = False
    mounts = False

    @property
    def root(self) -> Path:
        """The checkout's path, seen from inside."""
        return self.checkout

    @property
    def tmp(self) -> Path:
        """The scratch folder's path, seen from inside."""
        return self.scratch

    def elsewhere(self, folder: Path) -> Path:
        """A place where `folder` can be lent, though it lies under a covered path."""
        return folder

    @property
    def unreadable(self) -> list[Path]:
        return list(dict.fromkeys(path.resolve() for path in self.secret_files if path.exists()))

    @property
    def own_variables(self) -> dict[str, str]:
        """What commands need to find their way about in here."""
        caches = {name: str(self.tmp / "cache" / name.lower()) for name in _CACHES}
        if self.network:  # Offline, cargo needs the user's registry; online, one it can write.
            caches["CARGO_HOME"] = str(self.tmp / "cache/cargo")
        caches["npm_config_update_notifier"] = "false"  # An empty cache would set it asking.
        mark = {RUN_VARIABLE: self.environment.variables[RUN_VARIABLE]}
        return {**caches, **mark, "TMPDIR": str(self.tmp), **self.variables}

    @property
    def agent_env(self) -> dict[str, str]:
        return {**self.environment.variables, **self.own_variables}

    @property
    def command_env(self) -> dict[str, str]:
        return {k: v for k, v in self.agent_env.items() if k not in self.environment.secrets}

    def link_installed_tools(self) -> None:
        """Some tools install into the user's cache, which the private one would hide."""
        theirs = xdg_folder(self.environment.variables, "CACHE", ".cache")
        for name in _INSTALLED_IN_CACHE:
            link = self.scratch / "cache/xdg_cache_home" / name
            if (theirs / name).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(theirs / name)

    def around_command(self, argv: Sequence[str]) -> list[str]:
        return list(argv)

    def around_agent(
        self, argv: Sequence[str], cwd: Path, own: Sequence[Path], masked: Sequence[Path] = ()
    ) -> list[str]:
        """`own` is what the agent keeps in the state folder; `masked` it must not load."""
        return list(argv)


@dataclass(frozen=True)
class Bubblewrap(Sandbox):
    """Linux. The checkout is mounted over the workspace, so absolute paths lead into it."""

    confines = True
    mounts = True

    @property
    def root(self) -> Path:
        return self.workspace

    @property
    def tmp(self) -> Path:
        return socket_folder() / "tmp"

    def elsewhere(self, folder: Path) -> Path:
        return socket_folder() / "lent" / folder.relative_to("/")

    def around_command(self, argv: Sequence[str]) -> list[str]:
        options: list[object] = [*_ISOLATE, *_ROOT, "--tmpfs", "/tmp"]
        if self.network:
            options.append("--share-net")
        # /tmp is private, but the toolchain or the command may name a folder in the real one.
        named = " ".join([str(self.workspace), *argv, *self.command_env.values()])
        shown = set(map(Path, re.findall(r"(?<![\w/.])/tmp/[^/\s:;'\"]+", named)))
        shown = {folder for folder in shown - {socket_folder()} if folder.is_dir()}
        for folder in shown:
            options += ["--ro-bind", folder, folder]
        for path in [*self.unreadable, *listening_sockets()]:
            visible = not path.is_relative_to("/tmp") or shown & set(path.parents)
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
        for place, folder in self.lent.items():
            options += ["--ro-bind-try", folder, place]
        for place in self.caches:
            options += ["--tmpfs", place]
        return options

    def _bwrap(self, options: list[object], argv: Sequence[str]) -> list[str]:
        return [self.environment.program("bwrap"), *map(str, options), "--", *argv]


@dataclass(frozen=True)
class Seatbelt(Sandbox):
    """macOS. It cannot mount or nest, so agents rely on their own profile alone."""

    confines = True

    @property
    def unreadable(self) -> list[Path]:
        return [
            *super().unreadable,
            self.state / "runs",
            self.state / "http-token",
            socket_folder(),
        ]

    def around_command(self, argv: Sequence[str]) -> list[str]:
        def under(*paths: Path) -> str:
            return " ".join(f"(subpath {json.dumps(str(p), ensure_ascii=False)})" for p in paths)

        own = under(self.checkout, self.scratch)
        reach = "*:*" if self.network else "localhost:*"
        rules = [
            "(version 1) (allow default)",
            f"(deny file-write*) (allow file-write* {own} {under(Path('/dev'))})",
            f"(deny file-read* {under(*self.unreadable)})",
            "(deny signal) (allow signal (target same-sandbox))",
            "(deny appleevent-send) (deny lsopen) (deny job-creation)",
            f'(deny network-outbound) (allow network-outbound (remote ip "{reach}") {own})',
        ]
        if self.network:
            rules.append('(allow network-outbound (literal "/private/var/run/mDNSResponder"))')
        return [SEATBELT, "-p", "\n".join(rules), *argv]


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


def sandbox_kind(confined: bool) -> type[Sandbox]:
    if not confined:
        return Sandbox
    return Seatbelt if sys.platform == "darwin" else Bubblewrap


def require_sandbox(settings: Settings) -> None:
    if sys.platform == "darwin":
        _probe(SEATBELT, "-p", "(version 1) (allow default)")
    else:
        bwrap = require("bwrap", settings, "bubblewrap")
        _probe(bwrap, *_ISOLATE, *_ROOT)


@functools.cache
def _probe(*argv: str) -> None:
    result = subprocess.run([*argv, "/bin/sh", "-c", ":"], capture_output=True, env={})
    if result.returncode:
        raise Refused(
            "missing_tool",
            f"The sandbox cannot start: {result.stderr.decode(errors='replace').strip()}. "
            "Install bubblewrap (sudo apt-get install bubblewrap) and allow it user namespaces "
            "(on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0).",
        )
