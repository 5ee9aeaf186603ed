"""An answer's JSON Schema, in the plain form that every agent's validator understands."""

import functools
from typing import Any

from conductor_mcp.records.answers import Answer

Json = dict[str, Any]
_KEPT = ("type", "enum", "description")


@functools.cache
def schema_of(answer: type[Answer], *, strict: bool = False) -> Json:
    """Inline and without bounds, which Python checks. OpenAI's `strict` requires every field."""
    root = answer.model_json_schema()

    def plain(node: Json) -> Json:
        if "$ref" in node:
            return plain(root["$defs"][node["$ref"].rpartition("/")[2]])
        result = {key: node[key] for key in _KEPT if key in node}
        if "anyOf" in node:
            result["anyOf"] = [plain(option) for option in node["anyOf"]]
        if "items" in node:
            result["items"] = plain(node["items"])
        if "properties" in node:
            result["properties"] = {name: plain(p) for name, p in node["properties"].items()}
            result["required"] = list(node["properties"]) if strict else node.get("required", [])
            if strict:
                result["additionalProperties"] = False
        return result

    return plain(root)
