"""Tool results: the same facts as structure and as text, and small enough for any host."""

import json
from typing import Any

from mcp.types import CallToolResult, TextContent
from pydantic import BaseModel

from conductor_mcp.system.text import clip

BUDGET_BYTES = 4500
"""For the structured form. With its copy as text, an answer stays under 10 KB."""
_STEPS = (
    (1500, 100),
    (700, 50),
    (350, 30),
    (200, 20),
    (120, 12),
    (60, 8),
    (30, 4),
    (10, 2),
    (0, 1),
)
"""Ever tighter limits on the length of a text and of a list."""
_WHOLE = {"run_id", "state_directory", "attach_command", "next_step", "tree", "criterion_id"}
_WHOLE |= {"artifacts", "resources", "workspace", "time", "created", "state", "status"}


def answer(model: BaseModel, *, fit: bool = True) -> CallToolResult:
    data = model.model_dump(mode="json")
    if fit:
        data = fitted(data)
    return CallToolResult(
        content=[TextContent(type="text", text=_json(data))], structured_content=data
    )


def fitted(data: dict[str, Any]) -> dict[str, Any]:
    """Shorten texts and lists until the data fits, and mark it if anything was cut."""
    smaller = data
    for chars, items in _STEPS:
        if size(smaller) <= BUDGET_BYTES:
            break
        smaller = _shortened(data, chars, items) | {"truncated": True}
        if data.get("next_step"):
            smaller["next_step"] += " This answer is shortened; show_run has every section whole."
    return smaller


def size(data: object) -> int:
    return len(_json(data).encode())


def _json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def _shortened(value: Any, chars: int, items: int, key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _shortened(each, chars, items, name) for name, each in value.items()}
    if isinstance(value, list):
        if key == "checks" and len(value) > items:  # Failures are what the host needs to see.
            value = sorted(value, key=lambda check: isinstance(check, dict) and check["passed"])
        return [_shortened(each, chars, items, key) for each in value[:items]]
    if isinstance(value, str) and key not in _WHOLE:
        return clip(value, max(chars, 1000) if key in ("question", "message") and chars else chars)
    return value
