"""The model APIs that the agents speak, reduced to a question and a reply."""

import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
TOKENS_IN, TOKENS_OUT = 100, 20


@dataclass(frozen=True)
class Say:
    text: str


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json
    namespace: str | None = None


@dataclass(frozen=True)
class Question:
    """One request to the model."""

    path: str
    headers: dict[str, str]
    body: Json
    size: int

    @property
    def from_codex(self) -> bool:
        return "x-codex-turn-metadata" in self.headers

    @property
    def tools(self) -> list[str]:
        return [tool.get("function", tool).get("name", "") for tool in self.body.get("tools", [])]

    @property
    def history(self) -> list[str | None]:
        """The user's texts in order, with a None for each tool result between them."""
        messages = self.body.get("messages") or self.body["input"]
        return [entry for message in messages for entry in _entries(message)]

    @property
    def text(self) -> str:
        return "\n".join(filter(None, self.history))

    def events(self, reply: Say | Call) -> list[Json]:
        """The server-sent events that carry `reply` in this request's API."""
        if "/responses" in self.path:
            return _responses(reply)
        return _chat(reply) if "/chat/completions" in self.path else _messages(reply)


def _entries(message: Json) -> Iterator[str | None]:
    if message.get("role") == "tool" or message.get("type", "").endswith("call_output"):
        yield None
    elif message.get("role") == "user":
        content = message["content"]
        for block in [{"text": content}] if isinstance(content, str) else content:
            yield block.get("text")


def _new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex}"


def _messages(reply: Say | Call) -> list[Json]:
    block: Json
    if isinstance(reply, Say):
        block, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": reply.text}
    else:
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        stop = "tool_use"
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}
    message = {"id": _new_id("msg"), "role": "assistant", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message | {"type": "message"}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def _responses(reply: Say | Call) -> list[Json]:
    item: Json
    if isinstance(reply, Say):
        content = [{"type": "output_text", "text": reply.text}]
        item = {"type": "message", "role": "assistant", "id": _new_id("msg"), "content": content}
    else:
        item = {
            "type": "function_call",
            "id": _new_id("fc"),
            "call_id": _new_id("call"),
            "name": reply.tool,
            "namespace": reply.namespace,
            "arguments": json.dumps(reply.arguments),
        }
    usage = {
        "input_tokens": TOKENS_IN,
        "output_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT,
    }
    response = {"id": _new_id("resp"), "status": "completed", "usage": usage}
    return [
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]


def _chat(reply: Say | Call) -> list[Json]:
    delta: Json
    if isinstance(reply, Say):
        delta, stop = {"content": reply.text}, "stop"
    else:
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": _new_id("call"), "type": "function", "function": function}
        delta, stop = {"tool_calls": [call]}, "tool_calls"
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT}
    return [{"choices": [{"index": 0, "delta": delta, "finish_reason": stop}], "usage": usage}]
