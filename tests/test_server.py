"""The MCP server, through real clients and transports."""

import base64
import http.client
import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import anyio
import httpx2
import pytest
from mcp import Client, MCPError, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from conductor_mcp.demo.script import Shell, plan, receipt
from tests.world import COMMAND, HELLO, HELLO_CHECK, PATIENCE, Gate, write

both_eras = pytest.mark.parametrize("mode", ["auto", "legacy"])
TOOLS = "delegate status show_run capture_worker reply cancel apply list_runs peer_plan"


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


async def delegate(client, world, **arguments):
    task = {"prompt": "Create hello.txt.", "workspace": str(world.workspace), "agent": "dsh"}
    return await call(client, "delegate", **task | arguments)


@contextmanager
def serving(world, *options):
    command = [COMMAND, "serve", "--port", "0", *options]
    with subprocess.Popen(command, env=world.env, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield next(
                found[0] for line in server.stderr if (found := re.search(r"http://[^/]+", line))
            )
        finally:
            server.terminate()


class RawClient:
    """For what the SDK's client will not send or cannot parse."""

    def __init__(self, world, command=(COMMAND, "serve"), env=None, **capabilities):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
        self.process = subprocess.Popen(command, env=env or world.env, **pipes)
        fields = {"protocolVersion": "2026-07-28", "clientCapabilities": capabilities}
        self.meta = {f"io.modelcontextprotocol/{name}": value for name, value in fields.items()}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def ask(self, method, **params):
        message = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": method,
            "params": params | {"_meta": self.meta},
        }
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()
        reply = json.loads(self.process.stdout.readline())
        return reply.get("result", reply)


@both_eras
async def test_an_accepted_run_over_stdio(world, mode):
    world.script([HELLO], plan=plan(HELLO_CHECK, agent="codex"))
    messages = []

    async def on_progress(_progress, _total, message):
        messages.append(message)

    async with world.client(mode=mode) as client:
        started = await delegate(client, world, prompt="Create hello.txt with Codex.", agent="auto")
        assert not started["done"]
        arguments = {"run_id": started["run_id"], "wait_seconds": 1e6}
        status = (
            await client.call_tool("status", arguments, progress_callback=on_progress)
        ).structured_content
    assert (status["state"], status["agent"]) == ("accepted", "codex")
    assert (world.workspace / "hello.txt").read_bytes() == b"hello\n"
    assert any(message.startswith("working") for message in messages)


@both_eras
@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_an_accepted_run_over_the_network(world, transport, mode):
    with serving(world, "--transport", transport) as url:
        token = world.state / "http-token"
        assert token.stat().st_mode & 0o777 == 0o600
        headers = {"Authorization": f"Bearer {token.read_text()}"}
        async with httpx2.AsyncClient(headers=headers, timeout=PATIENCE) as web:
            over_http = streamable_http_client(f"{url}/mcp", http_client=web)
            channel = (
                over_http if transport == "http" else sse_client(f"{url}/sse", headers=headers)
            )
            async with Client(channel, mode=mode) as client:
                assert (await delegate(client, world, wait_seconds=50))["state"] == "accepted"


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_strangers_are_kept_out_on_every_bind_address(world, host):
    world.env |= {"CONDUCTOR_HTTP_TOKEN": "sesame", "CONDUCTOR_ALLOWED_ROOTS": str(world.workspace)}
    good = {"Authorization": "Bearer sesame"}
    cases = [
        ({}, 401),
        ({"Authorization": "Bearer sésame"}, 401),
        (good | {"Host": "evil.test"}, 421),
        (good | {"Origin": "http://evil.test"}, 403),
    ]
    with serving(world, "--transport", "http", "--host", host) as url:
        for path in ("/mcp", "/sse", "/messages/"):
            for headers, expected in cases:
                connection = http.client.HTTPConnection("127.0.0.1", int(url.rpartition(":")[2]))
                connection.request("GET", path, headers=headers)
                assert connection.getresponse().status == expected
                connection.close()


@pytest.mark.parametrize(
    ("extra", "cause"), [([], "CONDUCTOR_ALLOWED_ROOTS"), (["--no-auth"], "loopback")]
)
def test_serving_off_loopback_needs_roots_and_a_token(world, extra, cause):
    done = world.cli("serve", "--transport", "http", "--host", "0.0.0.0", *extra)
    assert (done.returncode, cause in done.stderr) == (2, True)


async def test_the_tools_describe_themselves_briefly_and_truthfully(world):
    async with world.client() as client:
        tools = (await client.list_tools()).tools
        opening = client.instructions[:512]
    assert [tool.name for tool in tools] == TOOLS.split()
    assert (
        sum(len(tool.name + tool.description + json.dumps(tool.input_schema)) for tool in tools)
        < 10_000
    )
    assert all(tool.output_schema and tool.title for tool in tools)
    read_only = {tool.name for tool in tools if tool.annotations.read_only_hint}
    assert read_only == {"status", "show_run", "capture_worker", "list_runs"}
    assert all(word in opening for word in ("delegate", "status", "until done", "next_step"))


async def test_bad_calls_name_their_cause_and_start_nothing(world):
    task = {"prompt": "Work.", "workspace": str(world.workspace)}
    cases = [
        ({"prompt": " \n"}, "prompt: is blank"),
        ({"prompt": "é" * 600_000}, "1 MB"),
        ({"workspace": "project"}, "is relative"),
        ({"workspace": "/no/such"}, "does not exist"),
        ({"workspace": str(world.workspace / "README.md")}, "not a folder"),
        ({"workspace": "/a\0b"}, "does not exist"),
        ({"colour": "red"}, "Unknown argument: colour"),
        ({"agent": "gemini"}, "'claude', 'codex' or 'dsh'"),
        ({"checks": ["true"] * 51}, "at most 50"),
        ({"checks": [" "]}, "is blank"),
        ({"checks": ["pytest 'x"]}, "not valid shell"),
        ({"max_attempts": 0}, "max_attempts"),
        ({"race": ["codex"]}, "two or more"),
        ({"after": ["nope"]}, "Unknown run id"),
    ]
    calls = [("delegate", task | change, cause) for change, cause in cases]
    calls += [
        (tool, {"run_id": "../x"}, "Unknown run id") for tool in ("status", "cancel", "show_run")
    ]
    async with world.client() as client:
        for tool, arguments, cause in calls:
            result = await client.call_tool(tool, arguments)
            assert result.is_error
            assert cause in result.content[0].text
    assert world.run_ids() == []


def test_no_string_kills_the_server(world):
    task = {"prompt": "x", "workspace": str(world.workspace)}
    with RawClient(world) as client:
        for change in (
            {"prompt": "\ud83d"},
            {"workspace": "/\udcff"},
            {"\ud83d": 1},
            {"model": "\ud83d"},
        ):
            reply = client.ask("tools/call", name="delegate", arguments=task | change)
            assert reply.get("isError") or "error" in reply
        assert len(client.ask("tools/list")["tools"]) == 9


async def test_values_work_as_people_type_them(world):
    write(world.home, {"my project/README.md": ""})
    async with world.client() as client:
        for workspace in ("~/my project", (world.home / "my project").as_uri()):
            typed = {
                "agent": "Claude Code",
                "checks": "test -f README.md",
                "base": None,
                "apply": False,
            }
            run_id = (await delegate(client, world, workspace=workspace, **typed))["run_id"]
            status = await call(client, "status", run_id=run_id[:-3].upper(), wait_seconds=50)
            assert (status["state"], status["agent"]) == ("accepted", "claude")


def test_a_run_outlives_its_servers_process_group(world):
    world.script([HELLO, gate := Gate(receipt())])
    with RawClient(world) as client:
        task = {"prompt": "Work.", "workspace": str(world.workspace), "wait_seconds": 0.2}
        status = client.ask("tools/call", name="delegate", arguments=task)["structuredContent"]
        assert not status["done"]
        gate.wait()
        os.killpg(client.process.pid, signal.SIGKILL)
    gate.open()
    assert world.finish(status["run_id"]).state == "accepted"
    assert world.record(status["run_id"], "status.json")["resumes"] == 0


async def test_default_answers_stay_small_and_pages_add_up(world):
    work = Shell(
        "for n in $(seq 400); do seq 50 | sed 's/^/\"你好\" /' > file-$n.txt; done; cat file*"
    )
    world.script([work, *[Shell("cat file-1*")] * 20])
    checks = [f"seq {n}000; test {n} != 20" for n in range(1, 25)]
    async with world.client() as client:
        status = await delegate(
            client, world, prompt="é" * 90_000, checks=checks, max_attempts=1, wait_seconds=50
        )
        run = {"run_id": status["run_id"]}
        assert (status["truncated"], status["verdict"]["checks"][0]["passed"]) == (True, False)
        for tool, arguments in [
            *((name, run) for name in ("status", "show_run", "capture_worker", "cancel")),
            ("show_run", {"section": "diff"}),
            ("list_runs", {}),
        ]:
            assert (
                len((await client.call_tool(tool, arguments)).model_dump_json().encode()) < 10_000
            )

        text, offset = "", 0
        while offset is not None:
            page = await call(client, "show_run", section="diff", offset=offset, limit=30_001)
            text, offset = text + page["content"], page["next_offset"]
    assert text == (world.folder(run["run_id"]) / "changes.patch").read_text()


async def test_resources_are_listed_live_typed_paged_and_fenced(world):
    world.script([HELLO, Shell(r"printf 'caf\351\n' > latin")])
    async with world.client() as client:
        assert len((await client.list_resources()).resources) == 2
        run_id = (await delegate(client, world, wait_seconds=50))["run_id"]
        base = f"conductor://runs/{run_id}"
        listed = {
            r.uri: r.mime_type for r in (await client.list_resources(cache_mode="bypass")).resources
        }
        assert (listed[f"{base}/report.md"], listed[f"{base}/plan.json"]) == (
            "text/markdown",
            "application/json",
        )
        for uri, mime_type in listed.items():
            assert (await client.read_resource(uri)).contents[0].mime_type == mime_type
        [patch] = (await client.read_resource(f"{base}/changes.patch")).contents
        assert b"caf\xe9" in base64.b64decode(patch.blob)

        (world.folder(run_id) / "link").symlink_to(world.workspace)
        for path in (
            "link/README.md",
            "../../http-token",
            "%2e%2e/x",
            "%2Fetc%2Fpasswd",
            ".runner.lock",
            "%00",
        ):
            with pytest.raises(MCPError, match="no such file"):
                await client.read_resource(f"{base}/{path}")

        for n in range(15):
            (world.state / "runs" / f"20200101-000000-{n:010}").mkdir()
        first = await client.list_resources(cache_mode="bypass")
        second = await client.list_resources(cursor=first.next_cursor)
        assert (len(second.resources), second.next_cursor) == (6, None)
        template = types.ResourceTemplateReference(uri="conductor://runs/{run_id}")
        completed = await client.complete(template, {"name": "run_id", "value": run_id[:6]})
        assert completed.completion.values == [run_id]


@pytest.mark.filterwarnings("ignore:resources/subscribe is removed")
async def test_older_clients_hear_of_changes(world):
    world.script([HELLO, gate := Gate(receipt())])
    heard = {
        "notifications/resources/list_changed": anyio.Event(),
        "notifications/resources/updated": anyio.Event(),
    }

    async def on_message(message):
        heard[message.method].set()

    async with world.client(mode="legacy", message_handler=on_message) as client:
        assert client.server_capabilities.resources.subscribe
        assert client.server_capabilities.resources.list_changed
        await client.list_resources()
        run_id = (await delegate(client, world))["run_id"]
        await client.subscribe_resource(f"conductor://runs/{run_id}/verdict.json")
        gate.open()
        for event in heard.values():
            await event.wait()
        assert (await call(client, "status", run_id=run_id, wait_seconds=50))["done"]


async def test_newer_clients_hear_of_changes(world):
    world.script([HELLO, gate := Gate(receipt())])
    async with world.client() as client:
        uri = f"conductor://runs/{(await delegate(client, world))['run_id']}"
        async with client.listen(
            resources_list_changed=True, resource_subscriptions=[uri]
        ) as events:
            gate.open()
            kinds = set()
            async for event in events:
                kinds.add(getattr(event, "uri", "list"))
                if len(kinds) == 2:
                    break
    assert kinds == {uri, "list"}


async def test_the_prompts_carry_the_task_as_text(world):
    async with world.client() as client:
        names = [prompt.name for prompt in (await client.list_prompts()).prompts]
        assert names == ["delegate_with_checks", "compare_plans"]
        for name in names:
            [message] = (await client.get_prompt(name, {"task": "Fix {it} ```"})).messages
            assert "````\nFix {it} ```\n````" in message.content.text


def test_a_host_that_declares_tasks_gets_one_for_each_turn(world):
    world.script(
        [lambda q: HELLO if "Hello!" in q.text else receipt("needs_input", question="What?")]
    )
    task = {"prompt": "Work.", "workspace": str(world.workspace)}
    with RawClient(world, extensions={"io.modelcontextprotocol/tasks": {}}) as client:

        def outcome(created):
            assert (created["resultType"], created["status"]) == ("task", "working")
            world.finish(created["taskId"].partition(".")[0])
            return client.ask("tasks/get", taskId=created["taskId"])["result"]["structuredContent"]

        first = client.ask("tools/call", name="delegate", arguments=task)
        asked = outcome(first)
        answer = {"run_id": asked["run_id"], "message": "Hello!"}
        assert (
            outcome(client.ask("tools/call", name="reply", arguments=answer))["state"] == "accepted"
        )
        assert outcome(first)["question"] == "What?"

        world.script([Gate(receipt())])
        task_id = client.ask("tools/call", name="delegate", arguments=task)["taskId"]
        client.ask("tasks/cancel", taskId=task_id)
        assert client.ask("tasks/get", taskId=task_id)["status"] == "cancelled"
        assert client.ask("tasks/get", taskId=asked["run_id"])["error"]["code"] == -32602
    with RawClient(world) as undeclared:
        assert undeclared.ask("tasks/get", taskId=task_id)["error"]["code"] == -32021
        refusal = undeclared.ask("subscriptions/listen", notifications={"taskIds": [task_id]})
        assert refusal["error"]["code"] == -32021
