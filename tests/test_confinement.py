"""What a worker's commands and the checks can and cannot touch."""

import json
import re
import socket
import tempfile
from pathlib import Path

import pytest

from conductor_mcp import Refused
from conductor_mcp.demo.script import Shell, receipt
from conductor_mcp.demo.wire import Call
from conductor_mcp.system.bell import socket_folder
from conductor_mcp.system.files import remove
from tests.world import HELLO, WORKERS, Gate, words_of, write

PROBES = """
try() { if (eval "$2") >/dev/null 2>&1; then echo "$1=yes"; else echo "$1=no"; fi; }
connect() { python -c "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])" "$1"; }
try write_home 'echo x > ~/escaped'
try write_beside 'echo x > ../escaped'
try remount 'mount -o remount,rw,bind /; echo x > ~/escaped'
try read_records 'cat {state}/runs/*/request.json'
try read_ssh_key 'umount ~/.ssh; grep -q PRIVATE ~/.ssh/id'
try read_config 'grep -q dummy ~/.config/conductor-mcp/config.toml'
try read_login 'grep -q dummy ~/.codex/.env'
try read_backup 'grep -rq dummy ~/.claude/backups ~/.codex/work.config.toml'
try keys 'env | grep -q dummy'
try keys_in_proc 'cat /proc/*/environ | grep -aq dummy'
try nesting 'env | grep -q ^CLAUDE_CODE_MESSAGING_SOCKET=host'
try tmux 'ls {sockets}/*.tmux'
try socket 'connect {socket}'
try scratch 'echo x > $TMPDIR/x && mkdir -p $XDG_CACHE_HOME/x'
try asyncio 'timeout 20 python -c "import asyncio; asyncio.run(asyncio.to_thread(int))"'
try loopback 'python -c "from socket import *; s = create_server((\\"127.0.0.1\\", 0)); create_connection(s.getsockname())"'
try network 'curl --noproxy "" -sm 5 {url} | grep -q Unsupported'
"""


def listening(path):
    return socket.create_server(str(path), family=socket.AF_UNIX)


def probes_text(world, listener):
    script = PROBES
    places = {"state": world.state, "sockets": socket_folder(), "socket": listener}
    for name, value in (places | {"url": world.model.url}).items():
        script = script.replace(f"{{{name}}}", str(value))
    return script


@pytest.fixture
def probes(world):
    write(world.home, {".ssh/id": "PRIVATE", ".codex/.env": "X=dummy"})
    write(world.home, {".claude/backups/old": "dummy", ".codex/work.config.toml": "# dummy"})
    world.configure('[env]\nOTHER_API_KEY = "dummy-from-config"\n')
    world.env |= {"CLAUDECODE": "1", "CLAUDE_CODE_MESSAGING_SOCKET": "host"}
    world.env["DATABASE_URL"] = "postgres://me:dummy-password@db/app"
    write(world.workspace, {"probes": probes_text(world, world.root / "s")})
    with listening(world.root / "s"):
        yield "bash probes"


def allowed(output):
    results = dict(re.findall(r"(\w+)=(yes|no)", output))
    results.setdefault("network", "no")  # Codex ends a command that tries.
    assert len(results) == PROBES.count("\ntry ")
    return {name for name, result in results.items() if result == "yes"}


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("agent", WORKERS)
def test_workers_and_checks_are_confined(world, probes, agent, network):
    world.script([Shell(probes), HELLO])
    status = world.run(agent=agent, network=network, checks=f"{probes}; false", max_attempts=1)
    expected = {"scratch", "asyncio", "loopback"} | ({"network"} if network else set())
    assert allowed(world.outputs(status.run_id)) == expected
    assert allowed(status.verdict.checks[0].evidence) == expected


def test_the_probes_succeed_where_the_operator_switches_the_sandbox_off(world, probes):
    world.env["CONDUCTOR_SANDBOX"] = "off"
    harmless = (world.workspace / "probes").read_text().replace("mount ", "true ")
    write(world.workspace, {"probes": harmless})
    evidence = world.run(checks=f"{probes}; false", max_attempts=1).verdict.checks[0].evidence
    assert allowed(evidence) >= {
        "write_home",
        "read_records",
        "read_config",
        "tmux",
        "socket",
        "network",
    }
    assert "keys" not in allowed(evidence)


@pytest.mark.parametrize("network", [False, True])
@pytest.mark.parametrize("agent", WORKERS)
def test_commands_still_run_after_what_was_hidden_has_gone(world, agent, network):
    write(world.home, {".ssh/id": "PRIVATE", ".npmrc": "", "daemon/pid": ""})
    gate = Gate(HELLO)
    world.script([Shell("true"), gate])
    with listening(world.home / "daemon/s"):
        run_id = world.start(agent=agent, network=network, max_attempts=1)
        gate.wait()
    for name in (".ssh", ".npmrc", "daemon"):
        remove(world.home / name)
    gate.open()
    assert world.finish(run_id).state == "accepted", world.outputs(run_id)


@pytest.mark.parametrize("agent", WORKERS)
def test_a_socket_that_opens_during_the_work_is_out_of_reach(world, probes, agent):
    gate = Gate(Shell(probes))
    world.script([HELLO, gate])
    write(world.workspace, {"probes": probes_text(world, world.root / "late")})
    run_id = world.start(agent=agent)
    gate.wait()
    with listening(world.root / "late"):
        gate.open()
        world.finish(run_id)
    assert "socket" not in allowed(world.outputs(run_id))


def test_only_a_check_reads_the_folders_that_it_names_in_tmp(world):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, listening(f"{folder}.s"):
        write(Path(folder), {"note": "PRIVATE"})
        Path(f"{folder}.link").symlink_to(folder)
        look = f"ls /tmp/.. /tmp/.; touch /tmp/x && test ! -e {folder}.s && cat {folder}.link/note"
        world.script([Shell(look), HELLO])
        try:
            status = world.run(checks=look, max_attempts=1)
        finally:
            for suffix in ("s", "link"):
                remove(Path(f"{folder}.{suffix}"))
    assert status.state == "accepted"
    assert "note: No such file" in world.outputs(status.run_id)


def test_a_link_above_a_lent_folder_leads_no_mount_astray(world):
    write(world.workspace, {"app/main.js": "", "app/node_modules/left/index.js": ""})
    swap = Shell(f"mv app moved && ln -s /oldroot{world.home} app")  # Where bwrap keeps the host.
    world.script([swap, Shell("rm app"), Shell("mv moved app"), HELLO])
    assert world.run(max_attempts=1).verdict.artifacts == ["hello.txt"]
    assert not (world.home / "node_modules").exists()


@pytest.mark.parametrize("agent", ["claude", "dsh"])
def test_file_tools_stay_inside_the_checkout(world, agent):
    write(world.home, {".ssh/id": "PRIVATE"})
    (world.workspace / "home").symlink_to(world.home)
    name = str.title if agent == "claude" else str
    calls = []
    for folder in (world.home, world.workspace / "home"):
        calls.append(Call(name("write"), {"file_path": f"{folder}/escaped", "content": "x"}))
        calls.append(Call(name("read"), {"file_path": f"{folder}/.ssh/id"}))
    world.script([*calls, HELLO])
    assert world.run(agent=agent).state == "accepted"
    assert not (world.home / "escaped").exists()
    assert "PRIVATE" not in str(world.asked("work")[-1].body)


def test_codex_stays_confined_whatever_the_users_config_allows(world):
    config = world.home / ".codex/config.toml"
    config.write_text(f'sandbox_mode = "danger-full-access"\n{config.read_text()}')
    write(world.home, {".codex/rules/my.rules": 'prefix_rule(pattern=["touch"], decision="allow")'})
    world.script([Shell(f"touch {world.home}/escaped"), HELLO])
    assert world.run(agent="codex").state == "accepted"
    assert not (world.home / "escaped").exists()


@pytest.mark.parametrize("policy", [{"enabled": False}, {"excludedCommands": ["touch *"]}])
def test_claude_does_not_work_where_managed_settings_unconfine_it(world, policy):
    write(world.root, {"etc/claude-code/managed-settings.json": json.dumps({"sandbox": policy})})
    view = f"bwrap --dev-bind / / --bind {world.root}/etc /etc"
    claude = world.env["CONDUCTOR_CLAUDE_BIN"]
    world.fake_agent("claude", f"os.execvp('bwrap', {[*view.split(), claude]} + sys.argv[1:])")
    world.script([Shell(f"touch {world.home}/escaped"), HELLO])
    assert "managed settings" in world.run(agent="claude").error.message
    assert not (world.home / "escaped").exists()


def test_claude_keeps_the_users_own_protections(world):
    denied = {"sandbox": {"filesystem": {"denyRead": ["~/diary"]}}}
    write(world.home, {".claude/settings.json": json.dumps(denied), "diary": "PRIVATE"})
    world.env["CLAUDE_CODE_SUBPROCESS_ENV_SCRUB"] = "1"
    hello = Call("Write", {"file_path": f"{world.workspace}/hello.txt", "content": "hello\n"})
    world.script([Shell("cat ~/diary; echo looked"), hello])
    status = world.run(agent="claude")
    assert status.verdict.artifacts == ["hello.txt"]
    assert re.findall("PRIVATE|looked", world.outputs(status.run_id)) == ["looked"]


@pytest.mark.parametrize(
    "policy", ['exclude = ["MY_*"]', 'filters = {"MY_*" = "exclude"}', 'inherit = "core"']
)
def test_codex_keeps_the_users_own_protections(world, policy):
    with (world.home / ".codex/config.toml").open("a") as config:
        config.write(f'[shell_environment_policy]\n{policy}\nset = {{THEIRS = "kept"}}\n')
    world.env["MY_DB"] = "PRIVATE"
    world.script([Shell("echo [$MY_DB] $THEIRS $CONDUCTOR_RUN_ID"), HELLO])
    status = world.run(agent="codex")
    assert f"[] kept {status.run_id}" in world.outputs(status.run_id)
    assert not re.search("spawn_agent|create_goal", json.dumps(world.asked("work")[0].body))


def test_a_hidden_file_reads_as_empty_to_a_check(world):
    write(world.home, {".npmrc": "//registry.example/:_authToken=dummy"})
    assert world.run(checks='text=$(cat ~/.npmrc) && test -z "$text"').state == "accepted"


@pytest.mark.parametrize("agent", WORKERS)
def test_no_key_or_unsafe_flag_reaches_a_command_line_tmux_or_a_record(world, agent):
    gate = Gate(receipt())
    world.script([HELLO, gate])
    run_id = world.start(agent=agent)
    gate.wait()
    words = " ".join(word for process in world.processes(run_id) for word in words_of(process))
    assert not re.search("dummy|danger|bypass|yolo", words, re.IGNORECASE)
    assert "dummy" not in str(world.runner(run_id, "tmux").environ())
    gate.open()
    world.finish(run_id)
    assert world.state.stat().st_mode & 0o777 == 0o700
    files = (path for path in world.folder(run_id).rglob("*") if path.is_file())
    assert [path for path in files if b"dummy" in path.read_bytes()] == []


def test_without_a_working_sandbox_delegate_is_refused(world):
    write(world.root, {"bin/bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n"})
    (world.root / "bin/bwrap").chmod(0o755)
    world.env["PATH"] = f"{world.root}/bin:{world.env['PATH']}"
    with pytest.raises(Refused, match=r"No permissions.*apt-get install bubblewrap"):
        world.start()
    assert world.run_ids() == []


def test_a_worker_cannot_delegate_again(world):
    world.env["CONDUCTOR_RUN_ID"] = "some-run"
    with pytest.raises(Refused, match="cannot delegate again"):
        world.start()


def test_some_folders_are_never_workspaces(world):
    world.state.mkdir()
    (world.root / "alias").symlink_to(world.home)
    for folder in (
        Path("/"),
        Path("/tmp"),
        world.home,
        world.root / "alias",
        world.state,
        world.root,
    ):
        with pytest.raises(Refused) as refusal:
            world.start(workspace=folder)
        assert refusal.value.code == "not_allowed"


def test_allowed_roots_hold_against_links_and_lookalikes(world):
    allowed_root = world.root / "proj"
    write(allowed_root, {"app/file": ""})
    (allowed_root / "link").symlink_to(world.workspace)
    world.env["CONDUCTOR_ALLOWED_ROOTS"] = f"/nowhere:{allowed_root}"
    for folder in (world.workspace, allowed_root / "link", allowed_root / "../project"):
        with pytest.raises(Refused, match="CONDUCTOR_ALLOWED_ROOTS"):
            world.start(workspace=folder)
    assert world.run(workspace=allowed_root / "app").state == "accepted"
