"""Task groups whose failures keep their own type."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar, cast

import anyio
from anyio.abc import TaskGroup

F = TypeVar("F", bound=Callable[..., Any])


@contextmanager
def _first_failure() -> Iterator[None]:
    """Raise the first failure of a group as itself, so that a plain `except` catches it."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__


def _with_first_failure(function: F) -> F:
    async def call(*args: object) -> object:
        with _first_failure():
            return await function(*args)

    return cast("F", call)


together = _with_first_failure(anyio.gather)
"""Await several coroutines at once, and return their results."""


@asynccontextmanager
async def background() -> AsyncIterator[TaskGroup]:
    """Tasks that run beside the block and are cancelled at its end."""
    with _first_failure():
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
