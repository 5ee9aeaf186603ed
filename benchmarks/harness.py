"""Worlds, timers and interfaces that the measurements share."""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import psutil
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.test_server import serving
from tests.world import World, until

_EMPTY_SERVER = """
import sys
from mcp.server import MCPServer
server = MCPServer("empty", log_level="WARNING")
server.tool("nothing")(lambda: "")
server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""


@contextmanager
def new_world():
    with tempfile.TemporaryDirectory(prefix="bench-") as root, World(Path(root)) as world:
        yield world


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def median(action, times):
    return statistics.median(timed(action)[0] for _ in range(times))


def ms(seconds):
    return f"{seconds * 1000:.{1 if seconds < 0.02 else 0}f} ms"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*titles):
    print()
    row(*titles)
    print("|---" * len(titles) + "|")


def settle(world, run_id):
    """Wait out the runner's clearing up, so that it does not slow the next measurement."""
    until(lambda: not world.leftovers([run_id]))


def run_chosen(parts):
    for part in parts:
        if not sys.argv[1:] or part.__name__ in sys.argv[1:]:
            part()


@contextmanager
def over_mcp(world, transport="stdio"):
    """A blocking function that calls a tool through a real client."""
    with ExitStack() as stack:
        portal = stack.enter_context(start_blocking_portal())
        client = world.client()
        if transport == "HTTP":
            url = stack.enter_context(serving(world, "--transport", "http", "--no-auth"))
            web = stack.enter_context(
                portal.wrap_async_context_manager(httpx2.AsyncClient(timeout=60))
            )
            client = Client(streamable_http_client(f"{url}/mcp", http_client=web))
        stack.enter_context(portal.wrap_async_context_manager(client))

        def call(tool, **arguments):
            result = portal.call(client.call_tool, tool, arguments)
            assert not result.is_error, result.content
            return result.structured_content

        call("list_runs")
        yield call


def empty_call(world, transport):
    """How long a tool that does nothing takes, on a server that has no other."""
    command = [sys.executable, "-c", _EMPTY_SERVER]
    with ExitStack() as stack:
        server = StdioServerParameters(command=command[0], args=command[1:], env=world.env)
        if transport == "HTTP":
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            process = stack.enter_context(subprocess.Popen([*command, str(port)], env=world.env))
            stack.callback(process.kill)
            until(psutil.Process(process.pid).net_connections)
            server = f"http://127.0.0.1:{port}/mcp"
        portal = stack.enter_context(start_blocking_portal())
        client = stack.enter_context(portal.wrap_async_context_manager(Client(server)))
        return median(lambda: portal.call(client.call_tool, "nothing", {}), 21)


def bare_command(world):
    """How long a command takes that only imports our libraries."""
    command = [sys.executable, "-c", "import typer, anyio; from pydantic import BaseModel"]
    return median(lambda: subprocess.run(command, env=world.env, check=True), 9)


def over_python(world):
    conductor = world.conductor
    names = {"show_run": "show", "capture_worker": "capture"}
    return lambda tool, **arguments: getattr(conductor, names.get(tool, tool))(
        **arguments
    ).model_dump()


def over_cli(world):
    names = {"delegate": "run", "peer_plan": "plan", "show_run": "show", "list_runs": "list"}

    def call(tool, run_id=None, message=None, prompt="", **options):
        command = ["logs"] if tool == "capture_worker" else [names.get(tool, tool)]
        command += filter(None, [run_id, message])
        command += [f"--{name}={value}" for name, value in options.items() if name != "apply"]
        command += ["--no-apply"] if "apply" in options else []
        command += ["--detach"] if tool in ("delegate", "peer_plan", "reply") else []
        done = world.cli(*command, *([] if tool == "delegate" else ["--json"]), input=prompt)
        return json.loads(done.stdout.splitlines()[-1])

    return call
