"""The tasks extension: for a host that declares it, the host polls in place of its model."""

import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mcp import MCPError
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.mcpserver import Extension, MethodBinding, require_client_extension
from mcp.types import INVALID_PARAMS, CallToolRequestParams, CallToolResult, RequestParams
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from conductor_mcp.conductor import Conductor
from conductor_mcp.records.errors import Refused
from conductor_mcp.records.steps import HostTask
from conductor_mcp.server.answers import answer
from conductor_mcp.server.resources import state_folder
from conductor_mcp.store.runs import RUN_ID, Run, Shelf

Request = ServerRequestContext[Any, Any]
_LONG_TOOLS = ("delegate", "reply", "peer_plan")
_TASK_ID = re.compile(rf"({RUN_ID.pattern})\.[0-9a-f]{{32}}")


class TaskParams(RequestParams):
    task_id: str


class Tasks(Extension):
    """A task completes when its run is done or asks a question; `reply` then opens another."""

    identifier = "io.modelcontextprotocol/tasks"

    def methods(self) -> Sequence[MethodBinding]:
        handlers = {"tasks/get": _get, "tasks/update": _update, "tasks/cancel": _cancel}
        versions = frozenset(MODERN_PROTOCOL_VERSIONS)
        return [MethodBinding(name, TaskParams, call, versions) for name, call in handlers.items()]

    async def intercept_tool_call(
        self, params: CallToolRequestParams, ctx: Request, call_next: CallNext
    ) -> HandlerResult:
        result = await call_next(ctx)
        declared = ctx.session.client_capabilities and ctx.session.client_capabilities.extensions
        # Some clients declare it in the older protocol too, which has no such result.
        wanted = (
            self.identifier in (declared or {}) and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        )
        if not (wanted and params.name in _LONG_TOOLS and isinstance(result, CallToolResult)):
            return result
        status = result.structured_content
        if result.is_error or not isinstance(status, dict) or status["done"] or status["question"]:
            return result
        task_id = f"{status['run_id']}.{secrets.token_hex(16)}"
        task = _shelf(task_id).put(HostTask())
        return _described(task_id, task, status["activity"]) | {"resultType": "task"}


async def _get(ctx: Request, params: TaskParams) -> dict[str, Any]:
    task = _task(ctx, params.task_id)
    status = task.result or await Conductor().status(_run(params.task_id).id)
    if status.settled and not task.result:  # A finished task stays so, whatever its run does next.
        task.result = status
        _shelf(params.task_id).put(task)
    described = _described(params.task_id, task, status.activity) | {"resultType": "complete"}
    if status.state == "cancelled":
        return described | {"status": "cancelled"}
    if status.settled:
        result = answer(status).model_dump(mode="json", by_alias=True, exclude_none=True)
        return described | {"status": "completed", "result": result}
    return described


async def _update(ctx: Request, params: TaskParams) -> dict[str, Any]:
    """Our tasks request no input, and responses to no request are to be ignored."""
    _task(ctx, params.task_id)
    return {"resultType": "complete"}


async def _cancel(ctx: Request, params: TaskParams) -> dict[str, Any]:
    if not _task(ctx, params.task_id).result:
        await Conductor().cancel(_run(params.task_id).id)
    return {"resultType": "complete"}


def _run(task_id: str) -> Run:
    return Run(state_folder(), task_id.partition(".")[0])


def _shelf(task_id: str) -> Shelf:
    return Shelf(_run(task_id).path / ".tasks" / task_id)


def _task(ctx: Request, task_id: str) -> HostTask:
    require_client_extension(ctx, Tasks.identifier)
    with suppress(Refused):
        if _TASK_ID.fullmatch(task_id):
            return _shelf(task_id).read(HostTask)
    raise MCPError(INVALID_PARAMS, "Unknown task id. list_runs shows the runs that exist.")


def _described(task_id: str, task: HostTask, activity: str) -> dict[str, Any]:
    return {
        "taskId": task_id,
        "status": "working",
        "statusMessage": activity,
        "createdAt": task.created.isoformat(),
        "lastUpdatedAt": max(task.created, _run(task_id).status.updated).isoformat(),
        "ttlMs": None,
        "pollIntervalMs": 1000,
    }
