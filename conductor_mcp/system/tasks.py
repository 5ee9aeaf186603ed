"""Task groups whose failures keep their own type."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
from anyio.abc import TaskGroup


@contextmanager
def first_failure() -> Iterator[None]:
    """Raise the first failure of a group as itself, so that a plain `except` catches it."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """Tasks that run beside the block and are cancelled at its end."""
    with first_failure():
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
