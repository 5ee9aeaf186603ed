"""The run view: one page, live in a host that has MCP Apps, or saved with a run inside."""

import json
from pathlib import Path

from conductor_mcp.records.views import RunView

VIEW_URI = "ui://conductor/run.html"


def page() -> str:
    return Path(__file__).with_name("view.html").read_text("utf-8")


def saved_page(view: RunView, screen: str) -> str:
    run = view.model_dump(mode="json", exclude={"attempts": True, "request": {"key_names"}})
    # With no "<" left in the data, nothing in it can close the script element.
    data = json.dumps(run | {"screen": screen}).replace("<", "\\u003c")
    return page().replace('type="application/json">null<', f'type="application/json">{data}<', 1)
