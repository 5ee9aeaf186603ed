"""Agents and models that misbehave."""

import json

import pytest

from conductor_mcp.demo.model import HttpError
from conductor_mcp.demo.script import Shell, plan, receipt
from conductor_mcp.demo.wire import Call
from tests.test_lifetime import remembered, sleepers
from tests.world import HELLO, HELLO_CHECK, WORKERS, Gate, until, write

WRONG_KEY = HttpError(401, {"type": "authentication_error", "message": "Bad key dummy-codex-key"})
OUT_OF_QUOTA = HttpError(
    429,
    {"type": "usage_limit_reached", "message": "Limit reached", "resets_at": 4102444800},
    {"retry-after": "7200"},
)
RESULT = json.dumps({"type": "result", "is_error": False, "structured_output": receipt()})
ANSWER = f"open('hello.txt', 'w').write('hello\\n'); print({RESULT!r}, flush=True)"


@pytest.mark.parametrize("agent", WORKERS)
def test_a_wrong_key_ends_the_run_without_the_agents_long_retries(world, agent):
    world.script([WRONG_KEY])
    error = world.run(agent=agent).error
    assert error.code == "auth"
    assert "dummy" not in error.message
    assert len(world.asked("work")) <= 3


def test_the_managers_wrong_key_is_auth_too(world):
    world.script([Shell("sleep 600")], plan=WRONG_KEY)
    assert world.run().error.code == "auth"


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_logged_out_worker_is_told_how_to_log_in(world, agent):
    del world.env["ANTHROPIC_API_KEY"], world.env["SCRIPTED_CODEX_KEY"]
    error = world.run(agent=agent).error
    assert (error.code, "login`" in error.message) == ("auth", True)


@pytest.mark.parametrize("agent", WORKERS)
def test_an_exhausted_quota_is_named(world, agent):
    world.script([OUT_OF_QUOTA])
    error = world.run(agent=agent).error
    assert error.code == "quota"
    assert agent != "codex" or "2100" in error.message


@pytest.mark.parametrize("agent", ["claude", "dsh"])
def test_retries_show_as_they_happen(world, agent):
    gate = Gate(HELLO)
    replies = iter([HttpError(500, {"type": "api_error", "message": "Oops"})])
    world.script([lambda _: next(replies, gate)])
    run_id = world.start(agent=agent)
    until(lambda: "Retrying" in world.conductor.status(run_id).activity)
    gate.open()
    assert world.finish(run_id).state == "accepted"


@pytest.mark.parametrize("agent", WORKERS)
def test_a_crashed_worker_is_restarted_without_spending_an_attempt(world, agent):
    world.script([HELLO, gate := Gate(receipt())])
    run_id = world.start(agent=agent, max_attempts=1)
    gate.wait()
    remembered(world, run_id, agent, "printf")
    marks = {"claude": "stream-json", "codex": "app-server", "dsh": "worker-dsh/private/patch.json"}
    world.child_of_runner(run_id, marks[agent]).kill()
    until(lambda: "Restart 1 of 2" in world.conductor.capture(run_id).screen)
    gate.open()
    assert world.finish(run_id).state == "accepted"


def test_a_quiet_long_command_is_no_stall_but_a_silent_model_is(world):
    world.env["CONDUCTOR_STALL_SECONDS"] = "4"
    world.script([Shell("sleep 5"), HELLO, Gate(receipt())])
    status = world.run()
    assert status.error.code == "stalled"
    assert "+hello" in (world.folder(status.run_id) / "changes.patch").read_text()


def test_dsh_hears_why_a_command_failed_and_goes_on(world):
    slow = Call("bash", {"command": "echo begun; sleep 1000", "timeout_seconds": 1})
    world.script([slow, Shell("echo \0"), Shell("echo no >&2; exit 3"), HELLO])
    assert world.run().state == "accepted"
    heard = world.asked("work")[-1].body
    for cause in ("Stopped after 1 s", "cannot be started", "Exit code 3"):
        assert cause in str(heard)


def test_a_command_ends_with_the_dsh_that_asked_for_it(world):
    world.script([Shell("test -e slept || { touch slept; sleep 1000; }"), HELLO])
    run_id = world.start()
    until(lambda: sleepers(world, run_id))
    world.child_of_runner(run_id, "worker-dsh/private/patch.json").kill()
    assert world.finish(run_id).state == "accepted"


def test_chatter_is_not_progress(world):
    world.env["CONDUCTOR_STALL_SECONDS"] = "2"
    said = json.dumps(
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "done"}]}}
    )
    world.fake_agent(
        "claude", f"while True: print({said!r}, '\\n\\r|', flush=True); time.sleep(0.02)"
    )
    assert world.run(agent="claude").error.code == "stalled"


def test_a_manager_that_never_answers_is_given_up(world):
    world.env["CONDUCTOR_MANAGER_TIMEOUT_SECONDS"] = "1"
    world.script([HELLO], plan=Gate(plan(HELLO_CHECK)))
    assert world.run().error.code == "manager_failed"


def test_codex_may_keep_its_key_in_its_own_dotenv(world):
    write(world.home, {".codex/.env": f"SCRIPTED_CODEX_KEY={world.env.pop('SCRIPTED_CODEX_KEY')}"})
    assert world.run(agent="codex").state == "accepted"


def test_nulls_in_claudes_settings_count_as_absent(world):
    write(world.home, {".claude/settings.json": '{"env": null, "permissions": {"deny": null}}'})
    assert world.run(agent="claude").state == "accepted"


def test_an_unknown_model_is_no_crash_to_retry(world):
    world.script([HttpError(404, {"type": "not_found_error", "message": "model: nonesuch"})])
    assert world.run(agent="claude", model="nonesuch").error.code == "agent_unavailable"


def test_an_exit_without_a_result_ends_the_run(world):
    world.fake_agent("claude", "print('out of memory', file=sys.stderr)")
    error = world.run(agent="claude").error
    assert (error.code, "out of memory" in error.message) == ("agent_crashed", True)


def test_a_result_without_an_exit_and_any_noise_before_it_do_no_harm(world):
    noise = r"""
out = sys.stdout.buffer
input()
os.set_blocking(2, False)
out.write(b'not json\n[1]\n\xff\xfe\n{"type": "new"}\n{"type": "assistant", "message": 3}\n')
out.write(b'[' * 100_000 + b'\n' + b'x' * 40_000_000 + b'\n')
text = json.dumps("\ud83d \x1b[2J" + "y" * 5_000_000).encode()
out.write(b'{"type": "assistant", "message": {"content": [{"type": "text", "te')
out.flush()
out.write(b'xt": ' + text + b'}]}}\n')
out.flush()
"""
    world.fake_agent("claude", f"{noise}{ANSWER}\ntime.sleep(600)")
    status = world.run(agent="claude")
    assert status.state == "accepted"
    assert (world.folder(status.run_id) / "events.jsonl").stat().st_size < 20_000


def test_an_agent_whose_sandbox_cannot_start_is_never_accepted(world):
    """The events are the real Claude Code's, from a machine where it could not mount /proc."""
    use = {"type": "tool_use", "id": "1", "name": "Bash", "input": {"command": "ls"}}
    text = "bwrap: Can't mount proc on /proc: Operation not permitted"
    result = {"type": "tool_result", "tool_use_id": "1", "content": text, "is_error": False}
    events = [
        {"type": speaker, "message": {"content": [block]}}
        for speaker, block in (("assistant", use), ("user", result))
    ]
    world.fake_agent("claude", f"input()\nfor e in {events}: print(json.dumps(e))\n{ANSWER}")
    world.script(plan=plan(expects_changes=False))
    status = world.run(agent="claude")
    assert status.state == "failed"
    assert "bwrap" in status.error.message


def test_dsh_bin_overrides_the_bundled_runtime(world):
    write(world.root, {"dsh": "#!/bin/sh\necho 'my own dsh' >&2\n"})
    (world.root / "dsh").chmod(0o755)
    world.env["DSH_BIN"] = str(world.root / "dsh")
    error = world.run(agent="claude").error
    assert (error.code, "my own dsh" in error.message) == ("manager_failed", True)
