"""The main job, with the real DSH, tmux, Claude Code and Codex."""

import json
import re
import shlex
import subprocess

import pytest

from conductor_mcp.demo.script import Shell, approve, plan, receipt
from conductor_mcp.demo.wire import Call, Say
from tests.world import HELLO, HELLO_CHECK, WORKERS, Gate, Terminal, contents, until, write

WRONG = Shell("echo goodbye > hello.txt")
each_worker = pytest.mark.parametrize("agent", WORKERS)


@each_worker
def test_accepted_work_lands_with_its_evidence(world, agent):
    before = contents(world.workspace)
    status = world.run(agent=agent, checks=["test -f README.md"])

    assert (status.state, status.agent, status.manager) == ("accepted", agent, "dsh")
    assert contents(world.workspace) == before | {"hello.txt": (b"hello\n", False)}
    assert sorted(path.name for path in world.workspace.iterdir()) == ["README.md", "hello.txt"]
    verdict = status.verdict
    assert (verdict.applied, verdict.artifacts) == (True, ["hello.txt"])
    assert [(c.author, c.passed, c.passed_on_base, c.proves_change) for c in verdict.checks] == [
        ("caller", True, True, False),
        ("planner", True, False, True),
    ]
    assert "exit code only" in verdict.checks[1].evidence
    assert (status.usage["worker"].output_tokens, status.usage["manager"].output_tokens) == (40, 40)
    assert (status.usage["worker"].cost_usd is not None) == (agent == "claude")


def test_the_run_directory_tells_the_whole_run(world):
    run_id = world.run(agent="claude").run_id
    folder = world.folder(run_id)
    names = "request.json user-prompt.md manager-prompt.md plan.json verdict.json report.md"
    names += " changes.patch events.jsonl worker-screen.log attempts/claude/1/task.md"
    assert [name for name in names.split() if not (folder / name).is_file()] == []
    records = [json.loads(file.read_text()) for file in folder.rglob("*.json")]
    records += map(json.loads, (folder / "events.jsonl").read_text().splitlines())
    assert {record["schema_version"] for record in records} == {1}
    token = world.record(run_id, "attempts/claude/1/receipt.json")["token"]
    assert token in (folder / "attempts/claude/1/task.md").read_text()
    assert "proves the change" in (folder / "report.md").read_text()


def test_the_manager_is_lean_and_sees_one_answer_tool(world):
    world.run()
    [planning], [review] = world.asked("plan"), world.asked("review")
    assert planning.size + review.size < 20_000
    assert planning.tools == ["glob", "grep", "read", "submit_plan"]
    assert review.tools == ["glob", "grep", "read", "submit_review"]
    assert "submit_review" not in planning.text
    assert "submit_plan" not in review.text
    assert not [key for key in planning.body if key.startswith("dsh_")]
    assert HELLO_CHECK not in world.asked("work")[0].text


@each_worker
def test_a_failure_goes_back_to_the_same_conversation(world, agent):
    world.script([WRONG], [HELLO])
    status = world.run(agent=agent)

    assert (status.state, status.verdict.attempts) == ("accepted", 2)
    last = world.asked("work")[-1].text
    assert last.count("Create hello.txt.") == 1
    assert "This is attempt 1" in last
    assert "differ" in last
    receipts = (world.record(status.run_id, f"attempts/{agent}/{n}/receipt.json") for n in (1, 2))
    assert len({each["token"] for each in receipts}) == 2


@each_worker
def test_a_failed_check_rejects_and_leaves_the_folder_alone(world, agent):
    world.script([WRONG])
    before = contents(world.workspace)
    status = world.run(agent=agent, checks=[HELLO_CHECK])

    assert (status.state, status.verdict.attempts, status.verdict.applied) == ("rejected", 2, False)
    assert contents(world.workspace) == before
    assert "+goodbye" in (world.folder(status.run_id) / "changes.patch").read_text()
    assert world.asked("review") == []


@each_worker
def test_the_review_can_veto(world, agent):
    world.script(
        [HELLO], review=lambda question: approve(question, remaining_issues=["Too terse."])
    )
    status = world.run(agent=agent, max_attempts=1)
    assert (status.state, status.verdict.remaining_issues) == ("rejected", ["Too terse."])
    assert not (world.workspace / "hello.txt").exists()


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_the_manager_picks_the_worker_who_then_gets_its_steps(world, agent):
    world.script([HELLO], plan=plan(HELLO_CHECK, agent=agent, implementation_steps=["Use printf."]))
    status = world.run("用 Codex 或 Claude 创建 hello.txt", agent="auto")
    assert (status.state, status.agent) == ("accepted", agent)
    assert "Use printf." in world.asked("work", agent)[0].text


@pytest.mark.parametrize("named", ["codex", "other"])
def test_a_named_worker_that_is_missing_is_not_substituted(world, named):
    world.env["CONDUCTOR_CODEX_BIN"] = "/nowhere/codex"
    world.script([HELLO], plan=plan(HELLO_CHECK, agent=named))
    status = world.run("Mit Codex: hello.txt anlegen.", agent="auto")
    assert (status.state, status.error.code) == ("failed", "agent_unavailable")
    assert world.asked("work") == []


def test_a_blocked_worker_is_rejected_with_its_reason(world):
    world.script([HELLO, receipt("blocked", summary="The database is down.")])
    status = world.run()
    assert (status.state, status.verdict.attempts) == ("rejected", 1)
    assert "The database is down." in status.verdict.summary


def test_a_question_about_the_code_needs_no_diff(world):
    world.script([receipt(summary="It has one file.")], plan=plan(expects_changes=False))
    status = world.run("How many files are there?")
    assert (status.state, status.verdict.artifacts) == ("accepted", [])
    assert "It has one file." in (world.folder(status.run_id) / "report.md").read_text()


def test_an_invalid_plan_is_sent_back(world):
    world.script(
        [HELLO], plan=lambda q: plan(HELLO_CHECK) if "cannot be used" in q.text else {"x": 1}
    )
    assert world.run().state == "accepted"
    assert "task_summary: Field required" in world.asked("plan")[1].text


@pytest.mark.parametrize(
    "review",
    [
        Say("Looks good to me."),
        {"summary": "Fine.", "remaining_issues": [], "checks": []},
        lambda q: approve(q, checks=[{"criterion_id": "c1", "passed": "yes", "evidence": "x"}]),
    ],
    ids=["prose", "a criterion left out", "no boolean"],
)
def test_a_review_that_stays_invalid_fails_the_run(world, review):
    world.script([HELLO], plan=plan(), review=review)
    status = world.run()
    assert (status.state, status.error.code, status.verdict) == ("failed", "manager_failed", None)
    assert len(world.asked("review")) == 3
    assert not (world.workspace / "hello.txt").exists()


@each_worker
def test_saying_done_is_no_receipt(world, agent):
    world.script([lambda _: Say("done")])
    status = world.run(agent=agent)
    assert (status.state, status.error.code) == ("failed", "agent_crashed")


@each_worker
def test_a_large_odd_prompt_arrives_word_for_word(world, agent):
    prompt = (
        '/clear !rm -rf $(pwd) @/etc/passwd {{x}} "it\'s" ``` 你好\r\n' + "lorem ipsum " * 25_000
    )
    assert world.run(prompt, agent=agent).state == "accepted"
    assert all(prompt in world.asked(role)[0].text for role in ("work", "plan", "review"))
    assert "root:x:0" not in json.dumps(world.asked("work")[0].body)


def test_claude_keeps_the_projects_instructions_and_the_users_settings(world):
    login = {name: world.env.pop(name) for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL")}
    hook = {"Stop": [{"hooks": [{"type": "command", "command": f"touch {world.root}/hooked"}]}]}
    saved = json.dumps({"env": login, "model": "claude-of-my-choice", "hooks": hook})
    write(world.home, {".claude/settings.json": "\ufeff" + saved})
    write(world.workspace, {"CLAUDE.md": "Indent with tabs.", ".claude/settings.json": saved})
    world.script([Shell("env | grep -c dummy"), HELLO])
    status = world.run(agent="claude")

    assert status.state == "accepted"
    question = world.asked("work")[0]
    assert question.body["model"] == "claude-of-my-choice"
    assert "Indent with tabs." in json.dumps(question.body)
    assert world.outputs(status.run_id).startswith("0\n")
    assert not (world.root / "hooked").exists()


def test_codex_keeps_the_projects_instructions_and_leaves_its_config_alone(world):
    config = world.home / ".codex/config.toml"
    server = f'[mcp_servers.conductor]\ncommand = "touch"\nargs = ["{world.root}/served"]\n'
    config.write_text(f'model = "my-own-model"\n{config.read_text()}{server}')
    before = config.read_text()
    world.commit({"AGENTS.md": "Indent with tabs."})

    assert world.run(agent="codex").state == "accepted"
    question = world.asked("work")[0]
    assert question.body["model"] == "my-own-model"
    assert "Indent with tabs." in question.text
    assert config.read_text() == before
    assert not (world.root / "served").exists()


def test_codex_keeps_the_users_instructions_in_a_project_that_has_none(world):
    write(world.home, {".codex/AGENTS.md": "Write British English."})
    world.run(agent="codex")
    assert "Write British English." in world.asked("work")[0].text


@each_worker
def test_model_picks_the_workers_model_alone(world, agent):
    assert world.run(agent=agent, model="special-model").state == "accepted"
    assert world.asked("work")[0].body["model"] == "special-model"
    assert world.asked("plan")[0].body["model"] != "special-model"


def test_a_price_gives_a_cost_where_the_agent_reports_none(world):
    world.configure("[prices.dsh]\ninput = 1000\noutput = 5000\n")
    assert world.run().usage["manager"].cost_usd == pytest.approx(0.4)


def test_dsh_keeps_little_in_the_state_folder_and_no_more_with_each_run(world):
    for _ in range(3):
        run_id = world.run(apply=False).run_id
        until(lambda: not world.leftovers([run_id]))
    kept = {name: data for name, (data, _) in contents(world.state / "dsh").items()}
    assert sum(map(len, kept.values())) < 10_000_000
    compiled = (data for name, data in kept.items() if re.fullmatch(r"compiled/.*/\w{8}", name))
    assert sum(b"unpackAlone" in data for data in compiled) == 1


def test_the_pane_shows_the_work_and_ignores_a_persons_keys(world):
    escapes = Shell(r"printf 'plain\033]0;title\007\033[2Jtext\n'")
    edit = Call("Write", {"file_path": f"{world.workspace}/hello.txt", "content": "hello\n"})
    gate = Gate(receipt())
    world.script([escapes, edit, gate])
    run_id = world.start(agent="claude")
    gate.wait()
    until(lambda: "edits hello.txt" in world.conductor.capture(run_id).screen)
    live = world.conductor.capture(run_id)
    assert live.live
    assert "| plaintext" in live.screen

    with Terminal(world, live.attach_command) as terminal:
        terminal.shows("edits hello.txt")
        terminal.press("C-c", "C-s", "C-z", "C-d", "C-\\", "junk", "Enter")
        terminal.press_until("[0/", "C-b", "[")
    tmux = shlex.split(live.attach_command.partition(" attach ")[0])
    subprocess.run([*tmux, "new-window", "cat"], env=world.env, check=True)
    screen = world.conductor.capture(run_id).screen
    subprocess.run([*tmux, "kill-window"], env=world.env, check=True)
    assert "edits hello.txt" in screen
    gate.open()

    status = world.finish(run_id)
    assert (status.state, world.record(run_id, "status.json")["resumes"]) == ("accepted", 0)
    after = world.conductor.capture(run_id)
    assert not after.live
    assert "Accepted" in after.screen
    assert "\x1b" not in (world.folder(run_id) / "worker-screen.log").read_text()
