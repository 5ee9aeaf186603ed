"""Telling clients that resources changed. Other processes change them, so we watch the disk."""

from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp.server.context import ServerRequestContext
from mcp.server.mcpserver import require_client_extension
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    ResourcesListChanged,
    ResourceUpdated,
)
from mcp.types import SubscriptionsListenRequestParams, SubscriptionsListenResult

from conductor_mcp.records.errors import Refused
from conductor_mcp.server.resources import RUNS, locate, state_folder
from conductor_mcp.server.tasks import Tasks
from conductor_mcp.system.tasks import background

Request = ServerRequestContext[TaskGroup, Any]
Stamps = dict[str | None, object]
_LOOK_EVERY_SECONDS = 0.25


async def listen(
    ctx: Request, params: SubscriptionsListenRequestParams
) -> SubscriptionsListenResult:
    """A stream of notices, for clients of the 2026 protocol."""
    if ctx.params and "taskIds" in ctx.params["notifications"]:
        require_client_extension(ctx, Tasks.identifier)
    bus, uris = InMemorySubscriptionBus(), params.notifications.resource_subscriptions or []

    async def tell(uri: str | None) -> None:
        await bus.publish(ResourceUpdated(uri=uri) if uri else ResourcesListChanged())

    async with background() as tasks:
        tasks.start_soon(_watch, _stamps(uris), tell)
        return await ListenHandler(bus)(ctx, params)


def watched_by(ctx: Request) -> Stamps:
    """What an older client's connection subscribes to. The first call starts the watching."""
    connection, session = ctx.session._connection, ctx.session

    async def tell(uri: str | None) -> None:
        await (session.send_resource_updated(uri) if uri else session.send_resource_list_changed())

    async def watch(stamps: Stamps, scope: anyio.CancelScope) -> None:
        with scope:
            await _watch(stamps, tell)

    if "watched" not in connection.state:
        connection.state["watched"], scope = _stamps([]), anyio.CancelScope()
        connection.exit_stack.callback(scope.cancel)
        ctx.lifespan_context.start_soon(watch, connection.state["watched"], scope)
    stamps: Stamps = connection.state["watched"]
    return stamps


def stamp(uri: str | None) -> object:
    """A value that changes when the resource does, or for None, when the list does."""
    with suppress(Refused, OSError, ValueError):
        state = state_folder()
        run, file = locate(uri or RUNS)
        if run:
            return (file or run.path / "status.json").stat().st_mtime_ns
        # A run has a folder in work/ from its start to its end, by when it has all its files.
        return [folder.stat().st_mtime_ns for folder in (state.runs, state.work)]
    return None


def _stamps(uris: Collection[str]) -> Stamps:
    return {uri: stamp(uri) for uri in (None, *uris)}


async def _watch(stamps: Stamps, tell: Callable[[str | None], Awaitable[None]]) -> None:
    while True:
        await anyio.sleep(_LOOK_EVERY_SECONDS)
        for uri in list(stamps):
            if uri in stamps and stamps[uri] != (now := stamp(uri)):
                stamps[uri] = now
                await tell(uri)
