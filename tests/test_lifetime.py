"""Crashes, cancels, deadlines and the queue."""

import errno
import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from conductor_mcp import Refused
from conductor_mcp.demo.script import Shell, approve, plan, receipt
from tests.world import COMMAND, HELLO, HELLO_CHECK, WORKERS, Gate, alive, until, words_of, write

SLEEPERS = "setsid sleep 600 & nohup sleep 600 & sleep 600"


def sleepers(world, run_id):
    return [each for each in world.processes(run_id) if words_of(each)[:1] == ["sleep"]]


def remembered(world, run_id, agent, text):
    """Wait until the agent has saved `text`; one that is killed sooner starts over."""
    folders = {
        "claude": world.home / ".claude",
        "codex": world.home / ".codex",
        "dsh": world.state / "dsh",
    }
    until(
        lambda: any(text in f.read_text(errors="replace") for f in folders[agent].rglob("*.jsonl"))
    )


@pytest.mark.parametrize("victim", ["python", "tmux"])
@pytest.mark.parametrize("agent", WORKERS)
def test_a_killed_run_resumes_in_the_same_conversation_and_sandbox(world, agent, victim):
    gate = Gate(receipt())
    escape = Shell(f"touch {world.home}/escaped; {HELLO.command}")
    world.script(
        [lambda q: escape if "interrupted" in q.text else Shell("touch before-crash"), gate]
    )
    run_id = world.start(agent=agent)
    gate.wait()
    remembered(world, run_id, agent, "before-crash")
    world.kill_runner(run_id, victim)
    gate.open()

    status = world.finish(run_id)
    assert (status.state, status.verdict.attempts) == ("accepted", 1)
    assert status.verdict.artifacts == ["before-crash", "hello.txt"]
    last = world.asked("work")[-1]
    assert last.text.count("Create hello.txt.") == 1
    assert "touch before-crash" in str(last.body)
    assert not (world.home / "escaped").exists()


@pytest.mark.parametrize("role", ["plan", "review"])
def test_exactly_one_of_many_lookers_resumes_a_run(world, role):
    gate = Gate(plan(HELLO_CHECK, agent="dsh") if role == "plan" else approve)
    world.script([HELLO], **{role: gate})
    run_id = world.start(agent="auto" if role == "plan" else "dsh")
    gate.wait()
    world.kill_runner(run_id)
    gate.open()
    with ThreadPoolExecutor(8) as lookers:
        assert {status.state for status in lookers.map(world.finish, [run_id] * 8)} == {"accepted"}
    assert world.record(run_id, "status.json")["resumes"] == 1
    assert len(world.asked("work")) == 2


def test_a_killed_runner_takes_its_check_with_it(world):
    run_id = world.start(checks=f"test ! -e hello.txt || {{ {SLEEPERS}; }}")
    until(lambda: len(sleepers(world, run_id)) == 3)
    world.kill_runner(run_id)
    assert not world.conductor.status(run_id).done
    until(lambda: len(sleepers(world, run_id)) == 3)


def test_a_resume_ends_what_the_dead_runner_left(world):
    world.script([HELLO, gate := Gate(receipt())])
    run_id = world.start()
    gate.wait()
    world.kill_runner(run_id)
    with subprocess.Popen(["/bin/sleep", "60"], env={"CONDUCTOR_RUN_ID": run_id}) as stray:
        gate.open()
        assert world.finish(run_id).state == "accepted"
    assert stray.returncode == -9


def test_a_status_emptied_by_a_power_cut_still_resumes(world):
    world.script([HELLO, gate := Gate(receipt())])
    run_id = world.start()
    gate.wait()
    world.kill_runner(run_id)
    write(world.folder(run_id), {"status.json": ""})
    gate.open()
    assert world.finish(run_id).state == "accepted"


def test_resumes_are_bounded_and_the_work_is_kept(world):
    world.script([HELLO, Shell("sleep 600")])
    run_id = world.start()
    for _ in range(4):
        until(lambda: sleepers(world, run_id))
        world.kill_runner(run_id)
        world.conductor.status(run_id)
    status = world.finish(run_id)
    assert (status.state, status.error.code) == ("failed", "internal")
    assert "+hello" in (world.folder(run_id) / "changes.patch").read_text()


def test_a_runner_that_cannot_load_leaves_its_trace(world):
    broken = "import sys\nif sys.orig_argv[-1].endswith('.launch'): sys.modules['pydantic'] = None"
    write(world.root, {"broken/sitecustomize.py": broken})
    world.env["PYTHONPATH"] = str(world.root / "broken")
    status = json.loads(world.cli("run", "-w", world.workspace, "Work.").stdout)
    log = world.folder(status["run_id"]) / "runner-error.log"
    assert str(log) in status["error"]["message"]
    assert log.read_text().endswith("ModuleNotFoundError")


def test_a_process_without_the_keys_leaves_the_resuming_to_one_that_has_them(world):
    gate = Gate(receipt())
    world.script([HELLO, gate])
    run_id = world.start()
    gate.wait()
    world.kill_runner(run_id)
    gate.open()
    key = world.env.pop("DEEPSEEK_API_KEY")
    assert "DEEPSEEK_API_KEY" in world.conductor.status(run_id).activity
    world.env["DEEPSEEK_API_KEY"] = key
    assert world.finish(run_id).state == "accepted"


@pytest.mark.parametrize(
    ("agent", "sandbox"), [*((each, "on") for each in WORKERS), ("dsh", "off")]
)
def test_cancel_ends_every_descendant_and_keeps_the_work(world, agent, sandbox):
    world.env["CONDUCTOR_SANDBOX"] = sandbox
    world.script([HELLO, Shell(SLEEPERS)])
    run_id = world.start(agent=agent, checks=SLEEPERS)
    until(lambda: len(sleepers(world, run_id)) == 6)
    doomed = sleepers(world, run_id)

    status = world.conductor.cancel(run_id)
    assert (status.state, status.done) == ("cancelled", True)
    until(lambda: not any(map(alive, doomed)))
    patch = (world.folder(run_id) / "changes.patch").read_text()
    assert (patch.count("diff --git"), "+hello" in patch) == (1, True)
    assert not (world.workspace / "hello.txt").exists()
    assert status.usage["worker"].tokens > 0


def test_cancel_straight_after_delegate_leaves_nothing(world):
    world.script([Shell("sleep 600")])
    assert {world.conductor.cancel(world.start()).state for _ in range(50)} == {"cancelled"}


def test_the_deadline_ends_the_run(world):
    world.script([Shell(SLEEPERS)])
    status = world.run(timeout_seconds=2)
    assert (status.state, status.error.code) == ("failed", "timeout")


def test_a_dead_run_is_not_resumed_past_its_deadline(world):
    world.script([Shell("sleep 600")])
    run_id = world.start()
    until(lambda: sleepers(world, run_id))
    world.kill_runner(run_id)
    file = world.folder(run_id) / "status.json"
    file.write_text(
        file.read_text().replace(str(world.record(run_id, "status.json")["deadline"]), "1.0")
    )
    asked = len(world.asked("work"))
    assert world.finish(run_id).error.code == "timeout"
    assert len(world.asked("work")) == asked


def test_runs_take_slots_in_the_order_they_came(world):
    world.env["CONDUCTOR_MAX_PARALLEL"] = "1"
    gate = Gate(receipt())
    world.script([HELLO, gate])
    first, second, third, fourth = (world.start(f"Task {n}.", apply=False) for n in range(4))
    gate.wait()
    waiting = [world.conductor.status(run_id) for run_id in (second, third, fourth)]
    assert [(each.state, each.queue_position) for each in waiting] == [
        ("queued", n) for n in (1, 2, 3)
    ]
    assert world.runner(fourth).memory_info().rss < 20_000_000

    assert world.conductor.cancel(third).state == "cancelled"
    assert world.conductor.status(fourth).queue_position == 2
    world.kill_runner(second)
    world.conductor.status(second)
    gate.open()
    assert {world.finish(run_id).state for run_id in (first, second, fourth)} == {"accepted"}
    assert [question.text.split("Task ")[-1][0] for question in world.asked("plan")] == list("013")


def test_a_full_queue_refuses(world):
    world.env |= {"CONDUCTOR_MAX_PARALLEL": "1", "CONDUCTOR_MAX_QUEUE": "1"}
    world.script([gate := Gate(receipt())])
    world.start()
    gate.wait()
    world.start()
    with pytest.raises(Refused, match="CONDUCTOR_MAX_QUEUE"):
        world.start()


def test_runs_in_one_workspace_go_side_by_side_and_all_land(world):
    gate = Gate(receipt())
    world.script(
        [lambda q: Shell("touch " + q.text.split("Touch ")[1][0]), gate], plan=plan("true")
    )
    ids = [world.start(f"Touch {name}") for name in "abc"]
    until(lambda: len(world.asked("work")) == 6)
    gate.open()
    assert all(world.finish(run_id).verdict.applied for run_id in ids)
    assert {path.name for path in world.workspace.iterdir()} == {"README.md", "a", "b", "c"}


def test_a_request_id_starts_one_run(world):
    with ThreadPoolExecutor(6) as callers:
        ids = set(callers.map(lambda _: world.start(request_id="../once"), range(6)))
    assert [*ids] == world.run_ids()
    with pytest.raises(Refused, match="a different task"):
        world.start("Something else.", request_id="../once")


def test_clean_spares_live_runs_and_unapplied_work(world):
    unapplied, applied = world.run(apply=False).run_id, world.run().run_id
    until(lambda: not world.leftovers([unapplied, applied]))
    (world.workspace / "hello.txt").unlink()
    world.script([HELLO, gate := Gate(receipt())])
    live = world.start(apply=False)
    gate.wait()

    assert world.conductor.clean(days=1).removed == []
    cleaning = world.conductor.clean()
    assert (cleaning.removed, set(cleaning.kept)) == ([applied], {unapplied, live})
    gate.open()
    assert world.finish(live).state == "accepted"
    assert world.conductor.apply(unapplied).verdict.applied
    until(lambda: not world.leftovers([unapplied, live]))
    world.conductor.clean(unapplied=True)
    assert (world.run_ids(), list(world.state.glob("workspaces/*/git"))) == ([], [])
    assert list(world.state.glob("dsh/sessions/*/*")) == []


def test_the_retention_setting_removes_old_runs(world):
    old = world.run().run_id
    file = world.folder(old) / "status.json"
    until(lambda: not world.leftovers([old]))
    file.write_text(
        file.read_text().replace(world.record(old, "status.json")["updated"][:4] + "-", "2020-")
    )
    world.env["CONDUCTOR_RETENTION_DAYS"] = "30"
    new = world.run().run_id
    until(lambda: world.run_ids() == [new])


def test_a_corrupt_run_harms_no_other(world):
    bad, good = world.run(apply=False).run_id, world.run().run_id
    until(lambda: not world.leftovers([bad]))
    write(world.folder(bad), {"status.json": b"{\xff"})
    with pytest.raises(Refused, match=r"status\.json is corrupt"):
        world.conductor.status(bad)
    assert [run.run_id for run in world.conductor.list_runs().runs] == [good]


def test_a_full_disk_gives_a_clear_refusal(world):
    world.state.mkdir()
    small = [
        shutil.which("bwrap"),
        "--dev-bind",
        "/",
        "/",
        "--size",
        "65536",
        "--tmpfs",
        world.state,
    ]
    command = [*small, COMMAND, "run", "-w", world.workspace]
    done = subprocess.run(command, env=world.env, input=b"x" * 500_000, capture_output=True)
    assert done.returncode == 2
    assert f"[Errno {errno.ENOSPC}]".encode() in done.stderr
    assert b"Check free disk space" in done.stderr


def test_a_thin_host_environment_is_enough(world):
    """No PATH to speak of, no locale, no keys, and a state path too long for a socket."""
    nvm = world.home / ".nvm/versions/node/v22.1.0/bin"
    nvm.mkdir(parents=True)
    (nvm / "claude").symlink_to(world.env["CONDUCTOR_CLAUDE_BIN"])
    kept = ("ANTHROPIC", "CLAUDE_CODE", "DEEPSEEK_BASE")
    saved = "".join(f'{k} = "{v}"\r\n' for k, v in world.env.items() if k.startswith(kept))
    world.configure(f'\ufeffSTATE_DIR = "~/{"long-" * 30}"\r\n[env]\r\n{saved}')
    write(
        world.home, {".dsh/.credentials.yaml": "version: 1\nrefs:\n  DEEPSEEK_API_KEY: from-dsh\n"}
    )
    (world.home / ".dsh/.credentials.yaml").chmod(0o600)
    env = {"HOME": str(world.home), "PATH": "/nowhere"}

    done = world.cli(
        "run", "-w", world.workspace, "-p", "你好", "--agent", "Claude Code", env=env, cwd="/"
    )
    assert done.returncode == 0, done.stderr
    assert world.asked("plan", "dsh")[0].headers["x-api-key"] == "from-dsh"


def test_a_missing_piece_is_refused_with_its_remedy(world):
    world.env["CONDUCTOR_CLAUDE_BIN"] = world.env["CONDUCTOR_CODEX_BIN"] = "/nowhere"
    with pytest.raises(Refused, match="CONDUCTOR_CODEX_BIN"):
        world.start(agent="codex")
    del world.env["DEEPSEEK_API_KEY"]
    with pytest.raises(Refused, match=r"DEEPSEEK_API_KEY under \[env\]"):
        world.start(agent="auto")
    assert world.run_ids() == []
