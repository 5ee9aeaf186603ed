"""Streamable HTTP at /mcp and SSE at /sse, behind a bearer token and Host and Origin checks."""

import hmac
import ipaddress
import secrets
import socket
import sys

import psutil
import uvicorn
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from conductor_mcp.records.errors import Refused
from conductor_mcp.records.settings import Settings
from conductor_mcp.server.app import Server
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.system.files import lock, write_atomically

_MAX_BODY_BYTES = 16 * 1024 * 1024  # A 1 MB prompt and plan, each swollen sixfold by escapes.


class Gate:
    """Stands before every route, so that none can be reached unchecked."""

    def __init__(self, app: ASGIApp, token: str | None, hosts: list[str]) -> None:
        hosts = [pattern for host in hosts for pattern in (host, f"{host}:*")]
        origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
        allowed = TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)
        self._app = app
        self._token = token
        self._security = TransportSecurityMiddleware(allowed)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        if refusal := await self._security.validate_request(request):
            return refusal
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self._token is None or (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode("latin-1"), self._token.encode())
        ):
            return None
        message = "Send the server's token as: Authorization: Bearer TOKEN"
        return PlainTextResponse(message, 401, {"WWW-Authenticate": "Bearer"})


def serve(settings: Settings, host: str, port: int, *, auth: bool) -> None:
    local = _is_loopback(host)
    if not (local or auth):
        raise Refused("not_allowed", "--no-auth works only on loopback. Leave it out.")
    if not (local or settings.allowed_roots):
        message = (
            f"Serving on {host} needs CONDUCTOR_ALLOWED_ROOTS, the folders that callers may use."
        )
        raise Refused("not_allowed", message)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"Cannot listen on {host}:{port}: {error}. Choose another --host or --port."
        raise Refused("invalid_argument", message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server, checked_by_gate = (
        Server(),
        TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )
    app = server.streamable_http_app(
        transport_security=checked_by_gate, max_request_body_size=_MAX_BODY_BYTES
    )
    sse = server.sse_app(transport_security=checked_by_gate, max_request_body_size=_MAX_BODY_BYTES)
    app.router.routes.extend(sse.routes)
    names = ["localhost", "127.0.0.1", "::1", host, *([] if local else _own_names())]
    hosts = [*map(_in_url, names), *settings.allowed_hosts]
    gate = Gate(app, _token(settings) if auth else None, hosts)
    url = f"http://{_in_url(host)}:{listener.getsockname()[1]}"
    print(f"Serving {url}/mcp and {url}/sse", file=sys.stderr, flush=True)
    config = uvicorn.Config(gate, log_level="warning", ws="none", timeout_graceful_shutdown=1)
    uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def _own_names() -> list[str]:
    addresses = (address for each in psutil.net_if_addrs().values() for address in each)
    internet = (socket.AF_INET, socket.AF_INET6)
    return [socket.gethostname(), *(it.address for it in addresses if it.family in internet)]


def _token(settings: Settings) -> str:
    if settings.http_token:
        return settings.http_token
    state = StateFolder(settings.state_dir)
    state.create()
    file = state.path / "http-token"
    with lock(state.admission_lock):
        if not (file.exists() and file.read_text("utf-8-sig").strip()):
            write_atomically(file, secrets.token_urlsafe(32).encode())
    print(f"The bearer token is in {file}", file=sys.stderr)
    return file.read_text("utf-8-sig").strip()
