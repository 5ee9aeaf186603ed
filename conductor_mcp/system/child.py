"""A process with pipes that can be started before there is an event loop, or even anyio."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypedDict

_PIPE_BYTES = 65_536


class Launch(TypedDict):
    argv: list[str]
    env: dict[str, str]
    cwd: str


class Child:
    """In a session of its own, away from the pane's terminal."""

    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, *, one_stream: bool = False
    ) -> None:
        self._errors, errors = os.pipe()
        # Neither end blocks: a flood of warnings is dropped, where it could have hung the child.
        os.set_blocking(errors, False)
        try:
            self._process = subprocess.Popen(
                argv,
                env=env,
                cwd=cwd,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if one_stream else errors,
                start_new_session=True,
            )
        except (OSError, ValueError):
            os.close(self._errors)
            raise
        finally:
            os.close(errors)
        assert self._process.stdin
        assert self._process.stdout
        self._stdin, self._stdout = self._process.stdin, self._process.stdout
        for descriptor in (self._stdin.fileno(), self._stdout.fileno(), self._errors):
            os.set_blocking(descriptor, False)

    async def send(self, data: bytes) -> None:
        """If the child is gone, the next `receive` shows it."""
        from anyio import ClosedResourceError, wait_writable

        rest = memoryview(data)
        with suppress(BrokenPipeError, ClosedResourceError):
            while rest and not self._stdin.closed:
                await wait_writable(self._stdin)
                rest = rest[self._stdin.write(rest) or 0 :]

    async def receive(self) -> bytes:
        """The next output, or nothing at its end."""
        from anyio import wait_readable

        while True:
            await wait_readable(self._stdout)
            if (data := self._stdout.read(_PIPE_BYTES)) is not None:
                return data

    def give_way(self) -> None:
        """On Linux, lower its session's priority and keep it off one core. Call it at once."""
        pid = self._process.pid
        if sys.platform == "linux":
            with suppress(OSError):
                cores = sorted(os.sched_getaffinity(0))
                os.sched_setaffinity(pid, set(cores) - {cores[pid % len(cores)]} or cores)
                with open(f"/proc/{pid}/autogroup", "w") as session:
                    session.write("10")

    def complaints(self) -> bytes:
        with suppress(BlockingIOError):
            return os.read(self._errors, _PIPE_BYTES)
        return b""

    def close_input(self) -> None:
        from anyio import notify_closing

        if not self._stdin.closed:
            notify_closing(self._stdin)
            self._stdin.close()

    async def wait(self) -> int:
        from anyio import CapacityLimiter, to_thread

        alone = CapacityLimiter(1)
        return await to_thread.run_sync(self._process.wait, abandon_on_cancel=True, limiter=alone)

    def end(self) -> None:
        """Kill it and its group. Under bubblewrap every other descendant dies with them."""
        if self._process.returncode is None:  # Once it is reaped, its id may be someone else's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self.close_input()
        self._stdout.close()
        os.close(self._errors)
