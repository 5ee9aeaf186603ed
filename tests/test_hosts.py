"""Registration, real hosts, and the protocol's own tools."""

import json
import re
import subprocess
import tomllib

import pytest
from skills_ref import validate

from conductor_mcp.demo.script import role_of
from conductor_mcp.demo.wire import Call, Say
from tests.test_server import TOOLS, RawClient, serving
from tests.test_teamwork import PEER
from tests.world import COMMAND, HELLO, NODE_MODULES, PATIENCE, ROOT, write

FILES = {
    "claude-desktop": (".config/Claude/claude_desktop_config.json", "mcpServers"),
    "claude-code": (".claude.json", "mcpServers"),
    "cursor": (".cursor/mcp.json", "mcpServers"),
    "vscode": (".config/Code/User/mcp.json", "servers"),
    "codex": (".codex/config.toml", "mcp_servers"),
}


@pytest.mark.parametrize("host", FILES)
def test_install_keeps_the_users_file_can_be_repeated_and_undone(world, host):
    name, table = FILES[host]
    file, parse = world.home / name, tomllib.loads if host == "codex" else json.loads
    if host == "codex":
        file.write_text(f'# My comment\n{file.read_text()}\n[mcp_servers.mine]\ncommand = "x"\n')
    else:
        write(world.home, {name: json.dumps({"mine": 1, table: {"mine": {"command": "x"}}})})
    original = file.read_text()

    shown = parse(world.cli("install", host, "--print").stdout)[table]["conductor"]
    assert file.read_text() == original
    assert world.cli("install", host, "--skill").returncode == 0
    once = file.read_text()
    assert world.cli("install", host).returncode == 0
    assert file.read_text() == once
    entry = parse(once)[table]["conductor"]
    assert entry.items() >= shown.items()
    assert "dummy" not in json.dumps(entry)
    assert len(list(world.home.rglob("conductor-delegate/SKILL.md"))) == (host != "claude-desktop")

    bare = {"HOME": str(world.home)} | entry["env"]
    with RawClient(world, command=[entry["command"], *entry["args"]], env=bare) as client:
        assert client.ask("tools/call", name="list_runs")["structuredContent"]["total"] == 0

    assert world.cli("install", host, "--undo").returncode == 0
    assert parse(file.read_text()).items() >= parse(original).items()
    assert host != "codex" or file.read_text().strip() == original.strip()
    assert list(world.home.rglob("conductor-delegate")) == []


def test_a_config_that_cannot_be_kept_whole_is_left_alone(world):
    commented = '{\n  // mine\n  "servers": {}\n}'
    write(world.home, {FILES["vscode"][0]: commented})
    done = world.cli("install", "vscode")
    assert (done.returncode, "--print" in done.stderr) == (2, True)
    assert (world.home / FILES["vscode"][0]).read_text() == commented


def test_the_skills_follow_the_agent_skills_format(world):
    assert world.cli("install-skills", "~/skills").returncode == 0
    folders = sorted((world.home / "skills").iterdir())
    assert [each.name for each in folders] == sorted(
        each.name for each in (ROOT / "skills").iterdir()
    )
    assert [problem for folder in folders for problem in validate(folder)] == []


@pytest.mark.parametrize("host", ["claude", "codex"])
def test_a_real_host_delegates_and_reads_the_verdict(world, host):
    assert world.cli("install", "claude-code" if host == "claude" else host).returncode == 0
    conducting = world.model.script

    def tool(name, **arguments):
        if host == "codex":
            return Call(name, arguments, namespace="mcp__conductor")
        return Call(f"mcp__conductor__{name}", arguments)

    def script(question):
        if role_of(question) != "other":
            assert "mcp__conductor" not in json.dumps(question.body)
            return conducting(question)
        seen = json.dumps(question.body).replace("\\", "")
        if '"state":"accepted"' in seen:
            return Say("The verdict is accepted.")
        if question.history.count(None) > 3:
            return Say(seen[-2000:])
        if run_id := re.search(r'"run_id":"([^"]+)', seen):
            return tool("status", run_id=run_id[1], wait_seconds=45)
        return tool(
            "delegate", prompt="Create hello.txt.", workspace=str(world.workspace), agent=host
        )

    world.model.script = script
    # The person's one approval, of delegate alone. Polling must need none.
    approved = {
        "claude": ["-p", "--allowedTools=mcp__conductor__delegate,mcp__conductor__status"],
        "codex": [
            *("exec", "--skip-git-repo-check", "-c", "mcp_servers.conductor.required=true"),
            *("-c", 'mcp_servers.conductor.tools.delegate.approval_mode="approve"'),
        ],
    }
    command = [world.env[f"CONDUCTOR_{host.upper()}_BIN"], *approved[host], "Go."]
    done = subprocess.run(
        command,
        env=world.env,
        cwd=world.workspace,
        input="",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.stdout.strip() == "The verdict is accepted.", done.stderr
    assert (world.workspace / "hello.txt").read_text() == "hello\n"


def node_tool(world, name, *args):
    env = world.env | {"MCP_INSPECTOR_SECRET_STORE": "memory", "MCP_AUTO_OPEN_ENABLED": "false"}
    command = [NODE_MODULES / ".bin" / name, *args]
    done = subprocess.run(
        command, env=env, cwd=world.root, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_inspector_calls_every_tool(world):
    world.script([HELLO], others={"peer_plan": PEER})
    called = []
    with serving(world, "--transport", "http", "--no-auth") as url:

        def inspect(name, *options, **arguments):
            called.append(name)
            call = (
                "--method",
                "tools/call",
                "--tool-name",
                name,
                "--tool-args-json",
                json.dumps(arguments),
            )
            result = json.loads(
                node_tool(
                    world,
                    "mcp-inspector",
                    "--cli",
                    f"{url}/mcp",
                    *call,
                    "--format",
                    "json",
                    *options,
                )
            )
            return result.get("result", result)["structuredContent"]

        task = {"prompt": "Work.", "workspace": str(world.workspace)}
        # In the newer protocol it declares tasks, and follows ours to the result.
        run = inspect("delegate", "--protocol-era", "modern", **task, agent="dsh", apply=False)
        assert run["state"] == "accepted"
        for name in ("status", "show_run", "capture_worker", "cancel", "apply"):
            inspect(name, run_id=run["run_id"])
        assert inspect("list_runs")["total"] == 1
        assert inspect("reply", run_id=run["run_id"], message="More.")["follows"] == run["run_id"]
        assert inspect("peer_plan", **task, wait_seconds=45)["state"] == "planned"
    assert sorted(called) == sorted(TOOLS.split())
    assert (world.workspace / "hello.txt").exists()


def test_the_conformance_scenarios_for_any_server_pass(world):
    if int(subprocess.check_output(["node", "-p", "parseInt(process.versions.node)"])) < 22:
        pytest.skip("the conformance suite needs Node 22")
    scenarios = "server-initialize ping tools-list resources-list prompts-list completion-complete"
    scenarios += " server-sse-multiple-streams dns-rebinding-protection resources-subscribe resources-unsubscribe"
    with serving(world, "--transport", "http", "--no-auth") as url:
        for scenario in scenarios.split():
            output = node_tool(
                world, "conformance", "server", "--url", f"{url}/mcp", "--scenario", scenario
            )
            assert re.search(r"Passed: [1-9]\d*/\d+, 0 failed", output), output


def test_the_file_for_mcp_dev_loads_as_the_sdks_tools_load_it(world):
    command = [
        COMMAND.removesuffix("conductor-mcp") + "mcp",
        "run",
        ROOT / "conductor_mcp/server/dev.py",
    ]
    with RawClient(world, command=command) as client:
        assert [tool["name"] for tool in client.ask("tools/list")["tools"]] == TOOLS.split()
