"""Questions, follow-ups, take-over, chains, races, failover and second opinions."""

import json
import shlex

import pytest

from conductor_mcp import Refused
from conductor_mcp.demo.script import Shell, agent_of, approve, plan, receipt
from conductor_mcp.demo.wire import Call, Say
from tests.test_faults import OUT_OF_QUOTA
from tests.test_lifetime import remembered
from tests.world import COMMAND, HELLO, HELLO_CHECK, WORKERS, Gate, Terminal, contents, until, write

each_worker = pytest.mark.parametrize("agent", WORKERS)
with_and_without_a_crash = pytest.mark.parametrize("crash", [False, True], ids=["", "killed"])
ASK = receipt("needs_input", question="Which word?")
PEER = {"understanding": "Add a greeting.", "steps": ["Write hello.txt."]}
COMPARED = {"agreements": ["Both write it."], "host_only": [], "peer_only": [], "conflicts": []}
COMPARED |= {"merged_plan": ["Write it."]}


def once_told(words, then, otherwise):
    return lambda question: then if words in question.text else otherwise


def pass_gate(world, run_id, gate, crash):
    gate.wait()
    if crash:
        world.kill_runner(run_id)
    gate.open()
    return world.finish(run_id)


@each_worker
@with_and_without_a_crash
def test_a_question_pauses_the_run_until_it_is_answered(world, agent, crash):
    world.env["CONDUCTOR_MAX_PARALLEL"] = "1"
    gate = Gate(receipt())
    world.script([once_told("Say hello!", HELLO, ASK), once_told("Say hello!", gate, ASK)])
    paused = world.run(agent=agent, max_attempts=1)
    assert (paused.state, paused.done, paused.question) == ("needs_input", False, "Which word?")
    until(lambda: not world.processes(paused.run_id), "the paused run to free its slot")
    assert world.record(paused.run_id, "status.json")["deadline"] is None

    assert world.conductor.reply(paused.run_id, "Say hello!").run_id == paused.run_id
    status = pass_gate(world, paused.run_id, gate, crash)
    assert (status.state, status.verdict.attempts, status.question) == ("accepted", 1, None)
    last = world.asked("work")[-1].text
    assert (last.count("Say hello!"), last.count("Create hello.txt.")) == (1, 1)
    assert "Say hello!" in world.asked("review")[0].text


def test_a_paused_run_can_be_cancelled(world):
    world.script([HELLO, ASK])
    run_id = world.run().run_id
    assert world.conductor.cancel(run_id).state == "cancelled"
    assert "+hello" in (world.folder(run_id) / "changes.patch").read_text()


@each_worker
@pytest.mark.parametrize(
    ("held", "crash"),
    [(Shell("true"), False), (receipt(), False), (Shell("true"), True)],
    ids=["mid-turn", "at the turn's end", "killed"],
)
def test_a_message_steers_a_working_run_exactly_once(world, agent, held, crash):
    gate = Gate(held)

    def work(question):
        if "Say hello!" not in str(question.body):
            return gate
        return (
            receipt() if "printf" in str(question.body).partition("Say hello!")[2][:3000] else HELLO
        )

    world.script([work] * 4)
    run_id = world.start(agent=agent, max_attempts=1)
    gate.wait()
    world.conductor.reply(run_id, "Say hello!")
    until(lambda: "Passed the user's message" in world.conductor.capture(run_id).screen)
    if crash:  # With the message in the agent's own queue, which it may or may not save.
        remembered(world, run_id, agent, "Say hello!" if agent == "dsh" else "Create hello.txt.")

    assert pass_gate(world, run_id, gate, crash).state == "accepted"
    assert str(world.asked("work")[-1].body).count("Say hello!") == 1
    assert "Say hello!" in str(world.asked("work")[1].body)
    assert "Say hello!" in world.asked("review")[0].text


@with_and_without_a_crash
def test_a_message_during_the_review_reopens_the_work(world, crash):
    gate = Gate(approve)
    world.script([once_told("And a bye.", Shell("touch bye"), HELLO)], review=gate)
    run_id = world.start(max_attempts=1)
    gate.wait()
    world.conductor.reply(run_id, "And a bye.")
    assert pass_gate(world, run_id, gate, crash).verdict.artifacts == ["bye", "hello.txt"]
    assert world.asked("work")[-1].text.count("And a bye.") == 1
    assert "And a bye." in world.asked("review")[-1].text


@each_worker
@pytest.mark.parametrize("applied", [True, False])
def test_a_follow_up_continues_the_conversation_on_the_earlier_result(world, agent, applied):
    first = world.run(agent=agent, apply=applied)
    world.script([Shell("cp hello.txt copy.txt"), gate := Gate(receipt())], plan=plan("cmp *.txt"))
    second = world.conductor.reply(first.run_id, "Now copy it.")
    with pytest.raises(Refused, match=second.run_id):
        world.conductor.reply(first.run_id, "No, move it.")

    status = pass_gate(world, second.run_id, gate, crash=not applied)
    assert (status.follows, status.verdict.artifacts) == (first.run_id, ["copy.txt"])
    last = world.asked("work")[-1]
    assert (last.text.count("Create hello.txt."), last.text.count("Now copy it.")) == (1, 1)
    assert "> hello.txt" in str(last.body)
    assert world.conductor.apply(status.run_id).verdict.applied
    assert {"hello.txt", "copy.txt"} <= set(contents(world.workspace))


def test_a_follow_up_to_a_rejection_must_verify_the_earlier_work_too(world):
    world.script([Shell("touch draft .envrc")])
    first = world.run(checks=HELLO_CHECK, max_attempts=1)
    world.script([HELLO])
    verdict = world.finish(world.conductor.reply(first.run_id, "Try again.").run_id).verdict
    assert (verdict.status, verdict.artifacts) == ("rejected", [".envrc", "draft", "hello.txt"])
    assert (verdict.checks[0].command, verdict.checks[0].author) == (HELLO_CHECK, "caller")


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_person_takes_over_in_the_agents_own_interface(world, agent):
    trusted = {str(world.workspace): {"hasTrustDialogAccepted": True}}
    seen = {"hasCompletedOnboarding": True, "projects": trusted}
    seen["customApiKeyResponses"] = {"approved": [world.env["ANTHROPIC_API_KEY"][-20:]]}
    write(world.home, {".claude.json": json.dumps(seen)})
    config = world.home / ".codex/config.toml"
    loose = f'sandbox_mode = "danger-full-access"\n{config.read_text()}'
    config.write_text(f'{loose}[projects."{world.workspace}"]\ntrust_level = "trusted"\n')
    gate = Gate(receipt())

    def work(question):
        if "By hand" not in question.text:
            return gate if None in question.history else Shell("touch started")
        escape = Shell(f"touch {world.home}/escaped; {HELLO.command}")
        return Say("All finished now.") if "escaped" in str(question.body) else escape

    world.script([work] * 9)
    run_id = world.start(agent=agent)
    gate.wait()
    remembered(world, run_id, agent, "touch started")
    with Terminal(
        world, shlex.join([COMMAND, "attach", run_id, "--take-over"]), (160, 50)
    ) as terminal:
        terminal.shows("Ask Codex" if agent == "codex" else "accept edits")
        terminal.paste("By hand")
        terminal.shows("By hand")
        terminal.press_until("All finished now.", "Enter")
        terminal.paste("/exit")
        terminal.press_until("EXIT=", "Enter")

    status = world.finish(run_id)
    assert (status.state, status.verdict.artifacts) == ("accepted", ["hello.txt", "started"])
    assert "Create hello.txt." in world.asked("work")[-1].text
    assert not (world.home / "escaped").exists()


@pytest.mark.parametrize("mishap", ["the interface fails", "the runner is killed"])
def test_a_take_over_that_breaks_off_hands_back_to_the_worker(world, mishap):
    real, ending = (
        world.env["CONDUCTOR_CLAUDE_BIN"],
        "sys.exit(1)" if "fails" in mishap else "input()",
    )
    world.fake_agent("claude", f"if '-p' not in sys.argv: {ending}\nos.execv({real!r}, sys.argv)")
    world.script([once_told("interrupted", HELLO, Shell("touch started")), gate := Gate(receipt())])
    run_id = world.start(agent="claude", max_attempts=1)
    gate.wait()
    remembered(world, run_id, "claude", "touch started")
    world.conductor.attach(run_id, take_over=True)
    until(lambda: "taken over" in (world.folder(run_id) / "worker-screen.log").read_text())
    status = pass_gate(world, run_id, gate, crash="killed" in mishap)
    assert (status.state, status.verdict.worker_report) == ("accepted", "Done.")


@pytest.mark.parametrize("provider", ["anthropic", "openai", "openai-compatible"])
def test_dsh_runs_on_other_providers(world, provider):
    del world.env["DEEPSEEK_API_KEY"]
    url = world.model.url + ("" if provider == "anthropic" else "/v1")
    world.configure(f'dsh_provider = "{provider}"\ndsh_model = "any"\ndsh_base_url = "{url}"\n')
    world.env |= {"OPENAI_API_KEY": "dummy-openai-key"} if provider == "openai" else {}
    status = world.run()
    assert (status.state, status.manager) == ("accepted", "dsh"), status
    paths = {"anthropic": "/v1/messages", "openai": "/v1/responses"}
    assert world.asked("plan")[0].path.startswith(paths.get(provider, "/v1/chat/completions"))


def test_dsh_leaves_room_to_answer_in_a_small_context(world):
    world.configure(
        f'dsh_provider = "openai-compatible"\ndsh_model = "any"\ndsh_context_tokens = 16000\n'
        f'dsh_base_url = "{world.model.url}/v1"\n'
    )
    assert world.run().state == "accepted"
    assert world.asked("work")[0].body["max_tokens"] == 4000


@pytest.mark.parametrize(
    ("lost_key", "agent"), [("SCRIPTED_CODEX_KEY", "claude"), ("ANTHROPIC_API_KEY", "codex")]
)
def test_one_login_is_enough(world, lost_key, agent):
    del world.env["DEEPSEEK_API_KEY"], world.env[lost_key]
    world.script([HELLO], plan=plan(HELLO_CHECK, agent=agent))
    status = world.run(agent="auto")
    assert (status.state, status.agent, status.manager) == ("accepted", agent, agent)
    assert "submit_plan" not in world.asked("review")[0].text


def test_a_manager_that_was_set_is_never_swapped(world):
    del world.env["DEEPSEEK_API_KEY"]
    world.env["CONDUCTOR_MANAGER"] = "DSH"
    with pytest.raises(Refused, match="DSH has no key"):
        world.start(agent="claude")


@with_and_without_a_crash
def test_a_chain_waits_without_a_slot_and_builds_on_unapplied_work(world, crash):
    world.env["CONDUCTOR_MAX_PARALLEL"] = "1"
    gate = Gate(receipt())
    world.script([once_told("Copy", Shell("cp hello.txt copy.txt"), HELLO), gate])
    first = world.start(apply=False)
    second = world.start("Copy it.", after=first[:22])
    gate.wait()
    assert first in world.conductor.status(second).activity
    for run_id in (first, second) if crash else ():
        world.kill_runner(run_id)
    gate.open()
    assert world.finish(second).verdict.artifacts == ["copy.txt"]
    assert {"hello.txt", "copy.txt"} <= set(contents(world.workspace))


def test_a_chain_does_not_land_earlier_work_that_now_fails_its_checks(world):
    first = world.run(apply=False, checks="test ! -e veto").run_id
    write(world.workspace, {"veto": ""})
    world.script([Shell("touch more")])
    assert "test ! -e veto" in world.run(after=first).verdict.not_applied_reason
    assert not (world.workspace / "hello.txt").exists()


def test_work_that_landed_with_a_later_run_counts_as_applied_until_that_is_undone(world):
    first = world.run(apply=False).run_id
    world.script([Shell("echo changed > hello.txt")], plan=plan())
    second = world.run(after=first).run_id
    assert world.conductor.apply(first).verdict.applied
    world.script([Shell("touch third")], plan=plan())
    assert world.run(after=[first, second]).verdict.applied
    world.conductor.undo(second)
    assert not world.conductor.status(first).verdict.applied


def test_a_cancelled_race_keeps_every_candidates_work(world):
    world.script([lambda q: Shell(f"touch by-{agent_of(q)}"), Gate(receipt())])
    run_id = world.start(race=["claude", "dsh"])
    until(lambda: len(world.asked("work")) == 4)
    world.conductor.cancel(run_id)
    for agent in ("claude", "dsh"):
        assert (
            f"by-{agent}" in (world.folder(run_id) / f"attempts/{agent}/changes.patch").read_text()
        )


def test_a_chain_fails_with_its_dependency(world):
    first = world.start(checks="false", max_attempts=1)
    third = world.start(after=[world.start(after=[first])])
    assert world.finish(third).error.code == "dependency_failed"
    assert len(world.asked("plan")) == 1


@with_and_without_a_crash
def test_the_first_accepted_result_wins_a_race(world, crash):
    slow, winning = Gate(receipt()), Gate(receipt())
    work = {"claude": Shell("echo wrong > hello.txt"), "codex": HELLO, "dsh": Shell("touch slow")}
    ends = {"claude": receipt(), "codex": winning, "dsh": slow}
    world.script([lambda q: work[agent_of(q)], lambda q: ends[agent_of(q)]])
    run_id = world.start(race=list(WORKERS), max_attempts=1)
    slow.wait()
    until((world.folder(run_id) / "attempts/claude/1/verdict.json").exists)

    status = pass_gate(world, run_id, winning, crash)
    assert (status.agent, status.verdict.artifacts) == ("codex", ["hello.txt"])
    outcomes = {name: candidate.outcome for name, candidate in status.candidates.items()}
    assert outcomes == {"claude": "rejected", "codex": "accepted", "dsh": "stopped"}
    assert all(candidate.usage.tokens for candidate in status.candidates.values())
    assert len(world.asked("plan")) == 1


def test_a_race_that_nobody_wins_is_rejected(world):
    world.script([lambda q: OUT_OF_QUOTA if agent_of(q) == "codex" else Shell("touch wrong")])
    status = world.run(race=["codex", "dsh"], max_attempts=1)
    assert (status.state, status.candidates["codex"].outcome) == ("rejected", "quota")


@with_and_without_a_crash
def test_a_worker_out_of_quota_hands_over(world, crash):
    gate = Gate(receipt())
    world.script([lambda q: OUT_OF_QUOTA if agent_of(q) == "claude" else HELLO, gate])
    status = pass_gate(world, world.start(agent="auto"), gate, crash)
    assert (status.state, status.agent) == ("accepted", "codex")
    assert status.candidates["claude"].outcome == "quota"
    assert len(world.asked("work", "claude")) == 1


def test_a_named_worker_out_of_quota_is_not_replaced(world):
    world.script([OUT_OF_QUOTA])
    assert world.run("Have Claude create hello.txt.", agent="auto").error.code == "quota"
    assert world.asked("work", "codex") == []


@each_worker
@with_and_without_a_crash
def test_a_peer_plans_blind_and_read_only_and_the_manager_compares(world, agent, crash):
    gate, before = Gate(COMPARED), contents(world.workspace)
    peek = Shell(f"touch planted; cat {world.state}/runs/*/request.json; ls")
    world.script(
        others={"peer_plan": lambda q: PEER if None in q.history else peek, "comparison": gate}
    )
    run_id = world.conductor.peer_plan(
        "Add a greeting.", world.workspace, "MY OWN PLAN", agent
    ).run_id

    status = pass_gate(world, run_id, gate, crash)
    assert (status.state, status.done, status.verdict) == ("planned", True, None)
    assert (status.peer_plan.steps, status.comparison.merged_plan) == (PEER["steps"], ["Write it."])
    _, last = world.asked("peer_plan", agent)
    assert "MY OWN PLAN" not in str(last.body)
    assert "planted\\n" not in str(last.body).replace("touch planted", "")
    assert agent != "claude" or not {"Bash", "Edit", "Write"} & set(last.tools)
    assert "MY OWN PLAN" in world.asked("comparison")[0].text
    assert contents(world.workspace) == before


def test_a_peer_that_is_not_read_only_fails(world):
    started = {"type": "system", "subtype": "init", "tools": ["Read", "Bash"], "mcp_servers": []}
    world.fake_agent(
        "claude", f"input(); print(json.dumps({started}), flush=True); time.sleep(600)"
    )
    status = world.finish(world.conductor.peer_plan("Plan.", world.workspace).run_id)
    assert (status.state, "Bash" in status.error.message) == ("failed", True)


def test_a_peer_plan_can_be_cancelled(world):
    world.script(others={"peer_plan": (gate := Gate(Call("Read", {})))})
    run_id = world.conductor.peer_plan("Plan.", world.workspace).run_id
    gate.wait()
    assert world.conductor.cancel(run_id).state == "cancelled"
