"""What all sandboxes share, which is also the sandbox that confines nothing."""

import functools
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from conductor_mcp.records.errors import Refused
from conductor_mcp.records.settings import Settings, xdg_folder
from conductor_mcp.system.environment import RUN_VARIABLE, Environment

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
    check: str = ""
    """The check to be run, which may read what it names in /tmp. A worker's command may not."""

    confines = False
    mounts = False

    @classmethod
    def require(cls, settings: Settings) -> None:
        """Raises Refused, with the remedy, if this kind cannot start on this machine."""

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


@functools.cache
def probe(remedy: str, *argv: str) -> None:
    result = subprocess.run([*argv, "/bin/sh", "-c", ":"], capture_output=True, env={})
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip()
        raise Refused("missing_tool", f"The sandbox cannot start: {cause}. {remedy}")
