"""A model server on loopback whose replies come from a script."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from conductor_mcp.demo.wire import Call, Json, Question, Say


@dataclass(frozen=True)
class HttpError:
    status: int
    error: Json
    headers: dict[str, str] = field(default_factory=dict)


Reply = Say | Call | HttpError


class ScriptedModel(ThreadingHTTPServer):
    """Serves `script` inside a `with` block, and keeps every question that it was asked."""

    request_queue_size = 128

    def __init__(self, script: Callable[[Question], Reply]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.questions: list[Question] = []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedModel
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # Agents that are cancelled or killed hang up at any point of a request.
        with suppress(ConnectionError, json.JSONDecodeError):
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name.lower(): value for name, value in self.headers.items()}
        question = Question(self.path, headers, json.loads(body), len(body))
        self.server.questions.append(question)
        reply = self.server.script(question)
        if isinstance(reply, HttpError):
            error = json.dumps({"type": "error", "error": reply.error})
            self._send(reply.status, {"Content-Type": "application/json"} | reply.headers, error)
        else:
            stream = "".join(map(_frame, question.events(reply)))
            self._send(200, {"Content-Type": "text/event-stream"}, stream)

    def _send(self, status: int, headers: dict[str, str], text: str) -> None:
        body = text.encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        """Stay silent: the demo and the tests own the terminal."""


def _frame(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
