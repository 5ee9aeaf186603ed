"""The run directories as resources."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from mcp.server.apps import APP_MIME_TYPE
from mcp.server.lowlevel.helper_types import ReadResourceContents
from mcp.types import ListResourcesResult, Resource, ResourceTemplate

from conductor_mcp.conductor import Conductor
from conductor_mcp.records.errors import Refused
from conductor_mcp.server.view import VIEW_URI, page
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.runs import Run, run_ids

RUNS = "conductor://runs"
JSON = "application/json"
MAX_BYTES = 8_000_000
_RUNS_A_PAGE = 10
_URI = re.compile(rf"{RUNS}(?:/(?P<run>[^/]+)(?:/(?P<path>.+))?)?/?", re.DOTALL)
_TYPES = {".json": JSON, ".jsonl": "application/x-ndjson", ".md": "text/markdown"}
_TYPES |= {".patch": "text/x-diff"}

TEMPLATES = [
    ResourceTemplate(
        uri_template=f"{RUNS}/{{run_id}}",
        name="run",
        description="A run's status, request, plan, attempts, diff and timeline.",
        mime_type=JSON,
    ),
    ResourceTemplate(
        uri_template=f"{RUNS}/{{run_id}}/{{+path}}",
        name="run-file",
        description="A file in a run's directory, such as report.md or changes.patch.",
    ),
]


def state_folder() -> StateFolder:
    return StateFolder(Conductor().settings.state_dir)


def listing(cursor: str | None) -> ListResourcesResult:
    """A cursor is the last id seen, so new runs do not shift later pages."""
    state = state_folder()
    ids = [run_id for run_id in run_ids(state) if cursor is None or run_id < cursor]
    found = []
    if cursor is None:
        found.append(Resource(uri=RUNS, name="runs", description="Recent runs.", mime_type=JSON))
        found.append(Resource(uri=VIEW_URI, name="run-view", mime_type=APP_MIME_TYPE))
    for run in (Run(state, run_id) for run_id in ids[:_RUNS_A_PAGE]):
        found.append(Resource(uri=f"{RUNS}/{run.id}", name=run.id, mime_type=JSON))
        for file in sorted(run.path.rglob("*")):
            name = str(file.relative_to(state.runs))
            if _is_served(run, file):
                found.append(
                    Resource(uri=f"{RUNS}/{quote(name)}", name=name, mime_type=_type(file))
                )
    more = ids[_RUNS_A_PAGE - 1] if len(ids) > _RUNS_A_PAGE else None
    return ListResourcesResult(resources=found, next_cursor=more)


async def read(uri: str) -> ReadResourceContents:
    if uri == VIEW_URI:
        return ReadResourceContents(page(), APP_MIME_TYPE, {"ui": {"prefersBorder": True}})
    run, file = locate(uri)
    if run is None:
        return ReadResourceContents((await Conductor().list_runs(limit=50)).model_dump_json(), JSON)
    if file is None:
        return ReadResourceContents((await Conductor().show(run.id)).model_dump_json(), JSON)
    await Conductor().status(run.id)
    if not _is_served(run, file):
        raise Refused("invalid_argument", "The run has no such file. resources/list shows them.")
    if file.stat().st_size > MAX_BYTES:
        raise Refused("limit", "The file is over 8 MB. Page through it with show_run.")
    data = file.read_bytes()
    try:
        return ReadResourceContents(data.decode(), _type(file))
    except UnicodeDecodeError:  # A patch of files in another encoding must keep its bytes.
        return ReadResourceContents(data, _type(file))


def locate(uri: str) -> tuple[Run | None, Path | None]:
    if not (match := _URI.fullmatch(uri)):
        raise Refused("invalid_argument", f"Unknown resource. Those of runs start with {RUNS}.")
    run = Run.find(state_folder(), unquote(match["run"])) if match["run"] else None
    return run, run.path / unquote(match["path"]) if run and match["path"] else None


def _is_served(run: Run, file: Path) -> bool:
    """Plain files inside the run's own folder: no link, no `..`, and none of its hidden flags."""
    if not (os.path.isfile(file) and file.resolve() == file and file.is_relative_to(run.path)):
        return False
    return not any(part.startswith(".") for part in file.relative_to(run.path).parts)


def _type(file: Path) -> str:
    return _TYPES.get(file.suffix, "text/plain")
