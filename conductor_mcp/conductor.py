"""The one API under the MCP server and the command line, and the public Python API."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import inf
from pathlib import Path
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack

import anyio
from anyio import to_thread
from pydantic import ValidationError

from conductor_mcp.desk import admission, control, describe
from conductor_mcp.desk.launch import needs_care, pane_of, revive
from conductor_mcp.records.errors import Refused, explain
from conductor_mcp.records.history import Filter, Lesson, RunList, Stats
from conductor_mcp.records.request import Message, Request, Task
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import Event, RunStatus, StoredStatus
from conductor_mcp.records.views import Page, RunView, Screen, Section
from conductor_mcp.store import retention
from conductor_mcp.store.history import History
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.lessons import LessonBook
from conductor_mcp.store.runs import Run
from conductor_mcp.system.bell import Bell

P = ParamSpec("P")
T = TypeVar("T")
OnStatus = Callable[[RunStatus], Awaitable[None]]
_CANCEL_SECONDS = 20


class TaskOptions(TypedDict, total=False):
    agent: str
    checks: str | Sequence[str]
    max_attempts: int
    timeout_seconds: float
    apply: bool
    request_id: str | None
    after: str | Sequence[str]
    race: Sequence[str]
    base: str | None
    model: str | None
    network: bool


@contextmanager
def _refusing() -> Iterator[None]:
    """Turn bad values and storage errors into refusals."""
    try:
        yield
    except ValidationError as error:
        raise Refused("invalid_argument", explain(error)) from None
    except OSError as error:
        raise Refused("storage", f"{error}. Check free disk space and permissions.") from error


def _call(method: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        with _refusing():
            return await method(*args, **kwargs)

    return call


class Conductor:
    """Starts and reads runs. It owns none: any number of these may share a state folder.

    A rejected or failed run is a result. A call that cannot be carried out raises `Refused`.
    A `run_id` may be a unique prefix, or None for the latest run.
    """

    def __init__(self, settings: Settings | None = None, *, caller: str | None = "python") -> None:
        self.settings = settings or Settings.load()
        self.caller = caller
        self._state = StateFolder(self.settings.state_dir)

    @_call
    async def delegate(
        self, prompt: str, workspace: str | Path, **options: Unpack[TaskOptions]
    ) -> RunStatus:
        """Start a run and return at once."""
        task = Task.model_validate({"prompt": prompt, "workspace": workspace, **options})
        return await self._admit(Request(**task.__dict__))

    async def run(
        self,
        prompt: str,
        workspace: str | Path,
        *,
        on_event: Callable[[Event], object] = lambda _: None,
        **options: Unpack[TaskOptions],
    ) -> RunStatus:
        """Start a run and wait until it is done or needs input."""
        started = await self.delegate(prompt, workspace, **options)
        return await self.follow(started.run_id, on_event)

    @_call
    async def peer_plan(
        self,
        prompt: str,
        workspace: str | Path,
        host_plan: str | None = None,
        agent: str | None = None,
    ) -> RunStatus:
        """Start an independent, read-only plan, to be compared with `host_plan` if one is given."""
        advisor = agent or self.settings.advisor
        fields = {"prompt": prompt, "workspace": workspace, "host_plan": host_plan or None}
        request = Request.model_validate(fields | {"kind": "peer_plan", "agent": advisor})
        if request.agent == "auto":
            request.agent = self.settings.advisor
        return await self._admit(request)

    @_call
    async def status(
        self, run_id: str | None = None, wait_seconds: float = 0, on_change: OnStatus | None = None
    ) -> RunStatus:
        """Where the run stands. A wait ends early once it is done or needs input."""
        run = Run.find(self._state, run_id)
        status = await self._status(run)
        if status.settled or not wait_seconds > 0:
            return status
        deadline = anyio.current_time() + wait_seconds
        with Bell(run.id) as bell:
            while not (status := await self._status(run)).settled:
                if (left := deadline - anyio.current_time()) <= 0:
                    break
                if on_change:
                    await on_change(status)
                await bell.wait(left)
        return status

    async def events(self, run_id: str | None = None, *, wait: bool = True) -> AsyncIterator[Event]:
        """The run's events from its start, until it is done or needs input."""
        run, offset = Run.find(self._state, run_id), 0
        with Bell(run.id) as bell:
            while True:
                with _refusing():
                    settled = (await self._look(run)).settled
                    events, offset = run.read_events(offset)
                for event in events:
                    yield event
                if settled or not wait:
                    return
                await bell.wait()

    async def follow(self, run_id: str, on_event: Callable[[Event], object]) -> RunStatus:
        """Hand each of the run's events to `on_event`, until it is done or needs input."""
        async for event in self.events(run_id):
            on_event(event)
        return await self.status(run_id)

    @_call
    async def reply(
        self, run_id: str, message: str, checks: Sequence[str] | None = None
    ) -> RunStatus:
        """Answer a question, steer a working run, or follow up a finished one with a new run.

        A follow-up keeps the earlier run's checks, unless `checks` replaces them.
        """
        run = self._own(run_id)
        try:
            text = Message(text=message)
        except ValidationError as error:
            raise Refused(
                "invalid_argument", explain(error).replace("text", "message", 1)
            ) from None
        if checks is not None and not (await self._look(run)).done:
            raise Refused("wrong_state", "A run's checks are frozen. Reply without checks.")
        if await to_thread.run_sync(control.pass_on, run, text, self.settings):
            return await self._status(run)
        if not (await self.status(run.id, _CANCEL_SECONDS)).done:
            raise Refused("wrong_state", "The run is being applied. Reply once it is done.")
        return await self._admit(control.follow_up(run, message, checks))

    @_call
    async def cancel(self, run_id: str) -> RunStatus:
        """End the run and all its processes. Its work so far is kept as a patch."""
        run = Run.find(self._state, run_id)
        await to_thread.run_sync(control.cancel, run, self.settings)
        return await self.status(run.id, _CANCEL_SECONDS)

    @_call
    async def apply(self, run_id: str, wait_seconds: float = inf) -> RunStatus:
        """Write accepted work to the workspace, merged and checked again if that has changed."""
        run = self._own(run_id)
        await to_thread.run_sync(control.ask_to_apply, run, self.settings)
        return await self.status(run.id, wait_seconds)

    @_call
    async def undo(self, run_id: str) -> RunStatus:
        """Take applied work out of the workspace, keeping later changes."""
        run = self._own(run_id)
        await control.undo(run, self.settings)
        return await self._status(run)

    @_call
    async def attach(self, run_id: str | None = None, *, take_over: bool = False) -> list[str]:
        """The command that joins the run's pane."""
        run = Run.find(self._state, run_id)
        status = await self._look(run)
        if take_over:
            await to_thread.run_sync(control.ask_to_take_over, run, self.settings)
        elif status.settled:
            message = f"Run {run.id} is {status.state}, so it has no pane."
            raise Refused("wrong_state", f"{message} Read it with: conductor-mcp logs {run.id}")
        return pane_of(run, self.settings).attach_argv

    @_call
    async def show(self, run_id: str | None = None) -> RunView:
        """The run's request, plan, attempts, verdict, diff and timeline."""
        run = Run.find(self._state, run_id)
        return await to_thread.run_sync(describe.view_of, run, await self._status(run))

    @_call
    async def page(self, run_id: str | None, section: Section, offset: int, limit: int) -> Page:
        """Up to `limit` bytes of one section, from byte `offset`."""
        run = Run.find(self._state, run_id)
        return await to_thread.run_sync(describe.page_of, run, section, offset, limit)

    @_call
    async def capture(self, run_id: str | None = None, history_lines: int = 0) -> Screen:
        """The pane while the run lives, and the end of its log afterwards."""
        run = Run.find(self._state, run_id)
        status = await self._look(run)
        return await to_thread.run_sync(
            describe.screen_of, run, status, history_lines, self.settings
        )

    @_call
    async def list_runs(
        self,
        /,
        *,
        offset: int = 0,
        limit: int = 20,
        wait_seconds: float = 0,
        unfinished_first: bool = False,
        **filters: Any,
    ) -> RunList:
        """Runs that match the fields of `Filter`, newest first.

        A wait ends once one of `run_ids` (by default, the unfinished matches) has settled.
        """
        wanted, history = Filter.model_validate(filters), History(self._state)
        wanted.run_ids = [Run.find(self._state, name).id for name in wanted.run_ids]
        if wait_seconds > 0:
            named = [Run(self._state, run_id) for run_id in wanted.run_ids]
            unfinished = named or await to_thread.run_sync(history.unfinished, wanted)
            await self._wait_for_any(unfinished, wait_seconds)
        runs, total = await to_thread.run_sync(
            history.page, wanted, offset, limit, unfinished_first
        )
        summaries = []
        for run in runs:
            with suppress(Refused):  # One damaged run must not hide the others.
                summaries.append(describe.summary_of(run, await self._look(run)))
        more = offset + limit < total
        return RunList(runs=summaries, total=total, next_offset=offset + limit if more else None)

    @_call
    async def stats(self, /, **filters: Any) -> Stats:
        """Rates, times, tokens and failures over the runs that match the fields of `Filter`."""
        history = History(self._state)
        await self._look_at_unfinished()
        return await to_thread.run_sync(history.stats, Filter.model_validate(filters))

    @_call
    async def lessons(self, workspace: str | Path | None = None) -> list[Lesson]:
        wanted = Filter.model_validate({"workspace": workspace}).workspace
        found = (lesson for book in LessonBook.all(self._state) for lesson in book.lessons)
        return [it for it in found if wanted is None or it.workspace == str(wanted.resolve())]

    @_call
    async def dismiss_lesson(self, lesson_id: str) -> None:
        if not any(book.dismiss(lesson_id.strip().lower()) for book in LessonBook.all(self._state)):
            message = f"There is no lesson {lesson_id!r}. List them with: conductor-mcp lessons"
            raise Refused("invalid_argument", message)

    @_call
    async def clean(
        self, days: float = 0, *, unapplied: bool = False, dry: bool = False
    ) -> retention.Cleaning:
        """Remove runs that ended over `days` ago; those never applied only if `unapplied`."""
        clean = functools.partial(retention.clean, self._state, days, unapplied=unapplied, dry=dry)
        return await to_thread.run_sync(clean)

    def _own(self, run_id: str) -> Run:
        """A run whose workspace this process may write to."""
        run = Run.find(self._state, run_id)
        admission.checked_workspace(run.request.workspace, self.settings)
        return run

    async def _admit(self, request: Request) -> RunStatus:
        request.caller = self.caller
        return await self._status(await admission.admit(request, self.settings))

    async def _status(self, run: Run) -> RunStatus:
        return describe.status_of(run, await self._look(run), self.settings)

    async def _look(self, run: Run) -> StoredStatus:
        """Every look checks that the runner lives, and those of the runs that it waits for."""
        status = run.status
        if needs_care(run, status):
            await to_thread.run_sync(revive, run, self.settings)
            status = run.status
        for earlier in run.request.after if status.state == "queued" else []:
            with suppress(Refused):
                await self._look(run.sibling(earlier))
        return status

    async def _look_at_unfinished(self) -> None:
        for run in await to_thread.run_sync(History(self._state).unfinished, Filter()):
            with suppress(Refused):
                await self._look(run)

    async def _wait_for_any(self, runs: Sequence[Run], seconds: float) -> None:
        with Bell(self._state.topic) as bell, anyio.move_on_after(seconds):
            while runs:
                for run in runs:
                    if (await self._look(run)).settled:
                        return
                await bell.wait()
