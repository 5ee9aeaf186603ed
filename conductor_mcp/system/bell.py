"""Waking other processes the moment something changes.

A listener binds a datagram socket named after its topic, and `ring` sends a byte to each. Unlike
a file watcher this needs no thread and no inotify instance, and a ring that comes between a look
and the next wait is not lost. A ring carries no facts: the listener reads the records again.
"""

import os
import select
import socket
import stat
from contextlib import suppress
from pathlib import Path
from typing import Self

from conductor_mcp.records.errors import Refused

PATIENCE_SECONDS = 0.5
"""A process that is killed rings no bell, so no wait is longer than this."""


def socket_folder() -> Path:
    """A private folder with a short path: a socket's may be 107 bytes, a state folder's any."""
    folder = Path("/tmp").resolve() / f"conductor-mcp-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or stat.S_IMODE(found.st_mode) != 0o700:
        raise Refused("not_allowed", f"{folder} is not private to this user. Remove it.")
    return folder


def ring(topic: str) -> None:
    folder = socket_folder()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        for name in os.listdir(folder):
            if name.startswith(f"{topic}.bell-"):
                try:
                    sender.sendto(b".", str(folder / name))
                except ConnectionRefusedError:  # Its listener was killed.
                    (folder / name).unlink(missing_ok=True)
                except OSError:  # It has just left, or has rings waiting already.
                    continue


class Bell:
    """Listens to one topic inside a `with` block."""

    def __init__(self, topic: str) -> None:
        self._path = socket_folder() / f"{topic}.bell-{os.urandom(4).hex()}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    def __enter__(self) -> Self:
        self._socket.bind(str(self._path))
        return self

    def __exit__(self, *_: object) -> None:
        self._path.unlink(missing_ok=True)
        self._socket.close()

    def block(self) -> None:
        select.select([self._socket], [], [], PATIENCE_SECONDS)
        self._drain()

    async def wait(self, at_most: float = PATIENCE_SECONDS) -> None:
        import anyio  # A queued runner must not pay for it.

        with anyio.move_on_after(min(at_most, PATIENCE_SECONDS)):
            await anyio.wait_readable(self._socket)
        self._drain()

    def _drain(self) -> None:
        with suppress(BlockingIOError):
            while self._socket.recv(1):
                pass
