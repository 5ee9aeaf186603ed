"""A private tmux server for each run, so that one run's end or crash touches no other."""

import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from conductor_mcp.records.errors import Refused
from conductor_mcp.system.bell import socket_folder

_OPTIONS = ("set -g history-limit 10000", "set -g status-left-length 40")


def socket_of(name: str) -> Path:
    return socket_folder() / f"{name}.tmux"


@dataclass(frozen=True)
class Pane:
    tmux: str
    name: str

    @property
    def socket(self) -> Path:
        return socket_of(self.name)

    @property
    def attach_argv(self) -> list[str]:
        return [self.tmux, "-u", "-S", str(self.socket), "attach", "-t", self.name]

    @property
    def attach_command(self) -> str:
        return shlex.join(self.attach_argv)

    def open(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Run `argv` in a new server, which exits when it does.

        Not through libtmux: the first client's environment becomes the server's, where anyone
        attached can read it, and libtmux would pass ours with its keys.
        """
        self.socket.unlink(missing_ok=True)
        command = [self.tmux, "-u", "-f", "/dev/null", "-S", str(self.socket)]
        for option in _OPTIONS:
            command += [*option.split(), ";"]
        command += ["new-session", "-d", "-s", self.name, "-x", "160", "-y", "50", "--", *argv]
        result = subprocess.run(
            command, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True
        )
        if result.returncode:
            cause = result.stderr.decode(errors="replace").strip()
            raise Refused("missing_tool", f"tmux failed: {cause}. Run: conductor-mcp doctor")

    def capture(self, history_lines: int) -> str | None:
        """The pane's text, or None if it is gone."""
        import libtmux  # Slow to import, and only this needs it.

        server = libtmux.Server(socket_path=self.socket, tmux_bin=self.tmux)
        # By the pane's id, since whoever attaches may open others.
        result = server.cmd("capture-pane", "-p", "-J", "-S", -history_lines, target="%0")
        return None if result.returncode else "\n".join(line.rstrip() for line in result.stdout)
