"""A child process that speaks one JSON object a line."""

import json
import re
from collections import deque
from contextlib import suppress
from typing import Any

import anyio

from conductor_mcp.agents.schema import Json
from conductor_mcp.records.errors import Fault
from conductor_mcp.system.child import Child
from conductor_mcp.system.text import one_line

MAX_LINE_BYTES = 16 * 1024 * 1024
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class RpcError(Fault):
    def __init__(self, message: str) -> None:
        super().__init__("agent_crashed", message)


class LineDecoder:
    """Bytes in, JSON objects out. A line that is too long or no object is dropped."""

    def __init__(self) -> None:
        self._line = bytearray()

    def feed(self, chunk: bytes) -> list[Json]:
        *ends, rest = chunk.split(b"\n")
        messages = []
        for ending in ends:
            self._line += ending
            with suppress(ValueError, RecursionError):
                if isinstance(message := _parse(self._line), dict):
                    messages.append(message)
            self._line.clear()
        if len(self._line) <= MAX_LINE_BYTES:
            self._line += rest
        return messages


def _parse(line: bytearray) -> Any:
    text = line.decode(errors="replace")
    value = json.loads(text)
    if _SURROGATE.search(text):  # A lone one would fail every record that it reached.
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


class Channel:
    def __init__(self, title: str, child: Child) -> None:
        self._title = title
        self._child = child
        self._complaint = b""
        self._decoder = LineDecoder()
        self._inbox: deque[Json] = deque()
        self._sending = anyio.Lock()
        self._last_id = 0

    async def send(self, message: Json) -> None:
        async with self._sending:
            await self._child.send(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Json:
        while not self._inbox:
            await self._read()
        return self._inbox.popleft()

    async def request(self, method: str, params: Json) -> int:
        """Send a JSON-RPC request, whose answer comes through `receive`."""
        self._last_id += 1
        sent = self._last_id
        await self.send({"jsonrpc": "2.0", "id": sent, "method": method, "params": params})
        return sent

    async def call(self, method: str, params: Json) -> Json:
        """Send a request and wait for its result. Other messages stay in line for `receive`."""
        sent = await self.request(method, params)
        while True:
            for message in self._inbox:
                if message.get("id") == sent and "method" not in message:
                    self._inbox.remove(message)
                    return self.result_of(message)
            await self._read()

    def result_of(self, response: Json) -> Json:
        if error := response.get("error"):
            raise RpcError(f"{self._title} refused a request: {one_line(str(error), 600)}")
        return dict(response.get("result") or {})

    async def close(self, grace_seconds: float) -> None:
        """Let the agent save its conversation and leave, then make sure that it has."""
        self._child.close_input()
        with anyio.move_on_after(grace_seconds, shield=True):
            await self._child.wait()
        self._child.end()

    async def _read(self) -> None:
        data, exit_code = await self._child.receive(), None
        if not data:
            with anyio.move_on_after(1):
                exit_code = await self._child.wait()
        self._complaint = (self._complaint + self._child.complaints())[-600:]
        if not data:
            cause = one_line(self._complaint.decode(errors="replace"), 600) or "no message"
            message = f"{self._title} exited with {exit_code} before it answered"
            raise Fault("agent_crashed", f"{message}: {cause}")
        self._inbox += self._decoder.feed(data)
