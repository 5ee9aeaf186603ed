"""`Conductor` for programs without an event loop."""

import functools
from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

import anyio

from conductor_mcp.conductor import Conductor
from conductor_mcp.records.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Conductor, P], Awaitable[T]],
) -> Callable[Concatenate["BlockingConductor", P], T]:
    def call(self: "BlockingConductor", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return anyio.run(functools.partial(method, self.conductor, *args, **kwargs))

    call.__doc__ = method.__doc__
    return call


class BlockingConductor:
    """The same methods, each run to its end."""

    def __init__(self, settings: Settings | None = None, *, caller: str | None = "python") -> None:
        self.conductor = Conductor(settings, caller=caller)

    delegate = _blocking(Conductor.delegate)
    run = _blocking(Conductor.run)
    peer_plan = _blocking(Conductor.peer_plan)
    status = _blocking(Conductor.status)
    follow = _blocking(Conductor.follow)
    reply = _blocking(Conductor.reply)
    cancel = _blocking(Conductor.cancel)
    apply = _blocking(Conductor.apply)
    undo = _blocking(Conductor.undo)
    attach = _blocking(Conductor.attach)
    show = _blocking(Conductor.show)
    page = _blocking(Conductor.page)
    capture = _blocking(Conductor.capture)
    list_runs = _blocking(Conductor.list_runs)
    stats = _blocking(Conductor.stats)
    lessons = _blocking(Conductor.lessons)
    dismiss_lesson = _blocking(Conductor.dismiss_lesson)
    clean = _blocking(Conductor.clean)
