"""The run's one deadline. It is on record, so it outlasts the runner."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from conductor_mcp.runner.journal import Journal


class Clock:
    _scope: anyio.CancelScope

    def __init__(self, journal: Journal, limit: float) -> None:
        self._journal = journal
        self._limit = limit

    def running(self) -> anyio.CancelScope:
        """A scope that is cancelled at the deadline."""
        self._scope = anyio.CancelScope()
        self._start()
        return self._scope

    def _start(self) -> None:
        status = self._journal.status
        deadline = status.deadline or time.time() + (status.seconds_left or self._limit)
        self._journal.update(deadline=deadline, seconds_left=None)
        self._scope.deadline = anyio.current_time() + deadline - time.time()

    def stop(self) -> None:
        left = max((self._journal.status.deadline or 0) - time.time(), 0.001)
        self._journal.update(deadline=None, seconds_left=left)
        self._scope.deadline = math.inf

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        yield
        self._start()
