"""The command line, as scripts and people use it."""

import json
import shlex
import signal
import subprocess

import pytest

from conductor_mcp.demo.script import Shell, approve, receipt
from tests.test_faults import WRONG_KEY
from tests.test_teamwork import ASK, PEER, once_told
from tests.world import COMMAND, HELLO, Gate, Terminal, write

RUN = ("run", "--workspace", "project", "--agent", "dsh")


@pytest.mark.parametrize(
    ("step", "state", "code"),
    [
        (HELLO, "accepted", 0),
        (Shell("true"), "rejected", 1),
        (WRONG_KEY, "failed", 3),
        (ASK, "needs_input", 4),
    ],
)
def test_run_prints_one_json_object_and_exits_by_state(world, step, state, code):
    world.script([step])
    done = world.cli(*RUN, "--prompt", "Work.")
    assert (done.returncode, json.loads(done.stdout)["state"]) == (code, state)
    assert "DSH is working" in done.stderr


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ((), "is blank"),
        (("-f", "missing"), "Cannot read"),
        (("-f", "utf16"), "UTF-8"),
        (("-p", "x", "-f", "y"), "not both"),
    ],
)
def test_a_refusal_exits_2_with_its_cause(world, args, cause):
    write(world.root, {"utf16": "Work.".encode("utf-16")})
    done = world.cli(*RUN, *args)
    assert (done.returncode, cause in done.stderr) == (2, True)
    assert json.loads(done.stdout)["error"]["code"] == "invalid_argument"


def test_a_prompt_file_or_stdin_may_have_a_bom_and_crlf(world):
    saved = "\ufeffLine one.\r\nLine two.\r\n"
    write(world.home, {"task.md": saved})
    for done in (world.cli(*RUN, "-f", "~/task.md", "--no-apply"), world.cli(*RUN, input=saved)):
        run_id = json.loads(done.stdout)["run_id"]
        assert world.record(run_id, "request.json")["prompt"] == "Line one.\nLine two.\n"


def test_bad_settings_are_named(world):
    world.configure("max_paralel = 2\n")
    assert "Did you mean max_parallel?" in world.cli("list").stderr
    world.configure('DEEPSEEK_API_KEY = "x"\n')
    assert "under [env]" in world.cli("list").stderr
    world.configure("not toml")
    assert "config.toml" in world.cli("list").stderr
    assert world.cli("doctor").returncode == 1


def test_ctrl_c_cancels(world):
    world.script([gate := Gate(receipt())])
    command = [COMMAND, *RUN, "-p", "Work."]
    with subprocess.Popen(command, env=world.env, cwd=world.root, stdout=subprocess.PIPE) as cli:
        gate.wait()
        cli.send_signal(signal.SIGINT)
        assert (json.loads(cli.stdout.read())["state"], cli.wait()) == ("cancelled", 130)


def test_a_detached_run_is_seen_through_by_the_other_commands(world):
    world.script([once_told("Hello!", HELLO, ASK)])
    run_id = json.loads(world.cli(*RUN, "-p", "Work.", "--detach", "--no-apply").stdout)["run_id"]
    assert "Which word?" in world.cli("logs", run_id, "--follow").stdout
    assert "Which word?" in world.cli("status").stdout
    assert world.cli("reply", run_id, "Hello!").returncode == 0
    write(world.workspace, {"hello.txt": "in the way"})
    assert world.cli("apply", run_id).returncode == 5
    (world.workspace / "hello.txt").unlink()
    assert world.cli("apply", run_id).returncode == 0
    assert world.cli("undo", run_id).returncode == 0
    assert not (world.workspace / "hello.txt").exists()
    for command in ("status", "show", "list", "stats", "lessons", "clean", "cancel"):
        done = world.cli(command, "--json", *([run_id] if command == "cancel" else []))
        assert isinstance(json.loads(done.stdout), dict | list)
        assert world.cli(command, *([run_id] if command == "cancel" else [])).returncode == 0


def test_plan_prints_the_peers_plan(world):
    world.script(others={"peer_plan": PEER})
    done = world.cli("plan", "-w", "project", "-p", "Greet.")
    assert (done.returncode, "- Write hello.txt." in done.stdout) == (0, True)


def test_show_and_the_board_in_a_real_terminal_keep_run_text_inert(world):
    nasty = "[bold red]x[/] \x1b]0;title\x07\x1b[2J\x9b2J"
    work = [HELLO, Shell(r"printf '\033[2Jwiped\n' > other"), receipt(summary=nasty)]
    world.script(work, review=lambda question: approve(question, summary=nasty))
    run_id = world.run(nasty).run_id
    for args in (["show"], ["show", "--json"], ["list"], ["logs"], ["status", "--json"]):
        assert not set(world.cli(*args).stdout) & {"\x1b", "\x9b", "\x07"}
    with Terminal(world, shlex.join([COMMAND, "show", run_id])) as terminal:
        terminal.shows("EXIT=0")
        assert all(
            text in terminal.screen()
            for text in ("[bold red]x[/]", "proves the change", "Timeline")
        )
        assert "\x1b[32m+hello" in terminal.screen("-e")

    world.script([Shell("touch new"), gate := Gate(receipt())])
    with Terminal(world, f"trap : INT; {COMMAND} watch") as terminal:
        terminal.shows("1 of 1 runs")
        world.start("The second task.")
        terminal.shows("runs touch new")
        gate.open()
        terminal.press("C-c")
        terminal.shows("EXIT=0")


def test_doctor_tries_everything_and_spends_no_token(world):
    done = world.cli("doctor", "--json")
    assert [each for each in json.loads(done.stdout)["findings"] if not each["ok"]] == []
    assert (done.returncode, world.model.questions) == (0, [])


def test_doctor_passes_with_one_login_and_fails_with_none(world):
    del world.env["DEEPSEEK_API_KEY"]
    world.fake_agent("claude", "sys.exit(\"error: unknown option '--restricted'\")")
    world.env["CONDUCTOR_MANAGER"] = "codex"
    done = world.cli("doctor")
    assert done.returncode == 0
    assert "--restricted'. It may be too old. Install it (npm install" in done.stdout
    del world.env["SCRIPTED_CODEX_KEY"]
    done = world.cli("doctor")
    assert (done.returncode, "codex login" in done.stdout) == (1, True)
