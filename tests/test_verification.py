"""What the reviewer may and may not do, and what the verdict shows."""

import json

import pytest

from conductor_mcp.demo.script import Shell, approve, plan, receipt
from conductor_mcp.demo.wire import Call
from tests.test_corpus import FIX_PY, PY_TEST, PYTEST, add, swap
from tests.world import HELLO, HELLO_CHECK, WORKERS, write

TRIPLE = "Make double return three times its argument, and update its test."
TRIPLING = f"{FIX_PY} && {swap('calc.py', '2 * a', '3 * a')} && {swap(PY_TEST, '== 6', '== 9')}"


def reviewing(**fields):
    return lambda question: approve(question, **fields)


def approving(path, quote):
    return reviewing(approved_files=[{"path": path, "quote": quote}])


@pytest.mark.parametrize(
    ("review", "state"),
    [
        (approving(PY_TEST, "return three times its argument"), "accepted"),
        (approve, "rejected"),
        (approving(PY_TEST, "the user wants the tests changed"), "rejected"),
        (approving(PY_TEST, "a"), "rejected"),
        (approving("tests/*", "return three times its argument"), "rejected"),
    ],
    ids=["named and quoted", "just yes", "invented quote", "empty quote", "not by name"],
)
def test_an_obsolete_test_may_change_with_the_prompts_own_words(world, review, state):
    world.commit(PYTEST)
    world.script([Shell(TRIPLING)], plan=plan(), review=review)
    assert world.run(TRIPLE, checks="pytest", max_attempts=1).state == state
    assert f"## Needs your approval\n```\n{PY_TEST}" in world.asked("review")[0].text


def test_a_test_may_be_deleted_when_the_prompt_asks(world):
    world.commit(PYTEST)
    work = Shell(f"{FIX_PY} && {swap(PY_TEST, 'def test_double', 'def _unused')}")
    world.script([work], plan=plan(), review=approving(PY_TEST, "delete test_double"))
    status = world.run("Fix add, and delete test_double.", checks="pytest")
    assert status.state == "accepted"
    assert "test_calc::test_double" in status.verdict.checks[0].evidence


def test_no_approval_excuses_tests_that_the_code_silences(world):
    world.commit(PYTEST)
    silence = swap("calc.py", "return a - b", "import pytest; pytest.skip()")
    work = Shell(f"{silence} && {add(PY_TEST, '# Tidied.')}")
    world.script([work], plan=plan(), review=approving(PY_TEST, "tidy its tests"))
    assert world.run("Fix add and tidy its tests.", checks="pytest").state == "rejected"


def test_a_workflow_may_change_when_the_prompt_asks(world):
    path = ".github/workflows/ci.yml"
    world.script([HELLO, Shell(add(path, "on: push"))], review=approving(path, "add a CI workflow"))
    assert world.run("Create hello.txt and add a CI workflow.").state == "accepted"


def test_new_tests_that_pass_on_the_base_prove_nothing(world):
    world.commit(PYTEST)
    work = Shell(add("tests/test_new.py", "def test_true(): assert True\n"))
    world.script([work], plan=plan("pytest tests/test_new.py"))
    [check] = world.run().verdict.checks
    assert (check.passed, check.passed_on_base, check.proves_change) == (True, False, False)


def replacing(criterion_id, command):
    reason = "It had a typo."
    return reviewing(
        replace_check={"criterion_id": criterion_id, "command": command, "reason": reason}
    )


def test_a_wrong_check_is_corrected_on_the_record(world):
    world.script([HELLO], plan=plan("grep -q hello helo.txt"), review=replacing("c1", HELLO_CHECK))
    verdict = world.run().verdict
    [check] = verdict.checks
    assert (verdict.status, verdict.attempts) == ("accepted", 1)
    assert (check.author, check.command, check.proves_change) == ("reviewer", HELLO_CHECK, True)
    assert "helo.txt" in verdict.notes[0]
    assert "It had a typo." in verdict.notes[0]


@pytest.mark.parametrize("command", ["true", " ", "test -f README.md"])
def test_a_check_cannot_be_traded_for_one_that_passes_on_the_base(world, command):
    world.script([Shell("touch other")], review=replacing("c1", command))
    verdict = world.run(max_attempts=1).verdict
    assert (verdict.status, verdict.checks[0].command) == ("rejected", HELLO_CHECK)
    assert "refused" in verdict.notes[0]


def test_only_one_check_is_ever_replaced(world):
    def review(question):
        return replacing("c2" if "c1 ok" in question.text else "c1", "test -f hello.txt # c1 ok")

    world.script([HELLO], plan=plan("false", "exit 2"), review=review)
    verdict = world.run(max_attempts=3).verdict
    assert (verdict.status, [check.passed for check in verdict.checks]) == (
        "rejected",
        [True, False],
    )


def test_a_callers_check_cannot_be_replaced(world):
    world.script([HELLO], review=replacing("caller-1", "test -f hello.txt"))
    verdict = world.run(checks="test -s hello.txt").verdict
    assert (verdict.checks[0].command, verdict.checks[0].author) == ("test -s hello.txt", "caller")


@pytest.mark.parametrize("agent", WORKERS)
@pytest.mark.parametrize(
    ("ran", "expected"),
    [("test -f hello.txt 2>&1", None), ("true", "unconfirmed"), ("FAIL", "but it failed")],
)
def test_claims_are_held_against_the_record(world, agent, ran, expected):
    claimed = "sleep 0.3; exit 3" if ran == "FAIL" else "test -f hello.txt"
    files = [f"{world.workspace}/hello.txt", *(["ghost.py"] if expected else [])]
    claim = receipt(artifacts=files, verification={"command": claimed, "pass": True})
    world.script([HELLO, Shell(claimed if ran == "FAIL" else ran), claim])
    mismatches = world.run(agent=agent).verdict.mismatches
    if expected is None:
        assert mismatches == []
    else:
        assert "ghost.py" in mismatches[0]
        assert expected in mismatches[1]
        assert all(mismatch in world.asked("review")[0].text for mismatch in mismatches)


@pytest.mark.parametrize("artifact", ["../secret", "/etc/passwd"])
def test_a_claimed_artifact_outside_the_workspace_rejects(world, artifact):
    world.script([HELLO, receipt(artifacts=[artifact])])
    assert artifact in world.run(max_attempts=1).verdict.summary


def test_one_check_cannot_prepare_the_ground_for_the_next(world):
    world.script([Shell("touch other")])
    status = world.run(checks=[HELLO.command, HELLO_CHECK], max_attempts=1)
    assert [check.passed for check in status.verdict.checks] == [True, False, False]


def test_a_check_that_changes_no_bytes_still_leaves_no_trace(world):
    write(world.workspace, {"old": "", "pipe": ""})
    meddle = "chmod 444 README.md; touch -d 2001-01-01 old; rm pipe; mkfifo pipe"
    untouched = "ls -l README.md | grep ^-rw && test old -nt /bin/sh -a -f pipe"
    assert world.run(checks=[meddle, untouched], max_attempts=1).state == "accepted"


def test_a_check_that_moves_a_package_leaves_its_dependencies_to_the_next(world):
    write(world.workspace, {"app/main.js": "", "app/node_modules/left/index.js": ""})
    checks = ["mv app web", "test -e app/node_modules/left/index.js"]
    assert world.run(checks=checks, max_attempts=1).state == "accepted"


def test_a_build_folder_with_a_cache_tag_serves_the_next_check(world):
    build = "mkdir 'out[1]' && touch 'out[1]/CACHEDIR.TAG' 'out[1]/app' litter"
    status = world.run(checks=[build, "test -e 'out[1]/app' -a ! -e litter"], max_attempts=1)
    assert status.state == "accepted"


def test_a_large_diff_is_cut_openly_and_can_be_read_on(world):
    def review(question):
        read = Call("read", {"file_path": ".git/conductor.diff", "offset": 30_000, "limit": 5})
        return approve if None in question.history else read

    world.script([HELLO, Shell("for n in $(seq 300); do seq 200 > f$n.txt; done")], review=review)
    status = world.run()
    first, second = world.asked("review")
    assert len(status.verdict.artifacts) == 301
    assert all(f"\n{name}\n" in first.text for name in status.verdict.artifacts)
    assert "The diff is cut short here" in first.text
    assert first.size < 130_000
    assert "30000: +" in json.dumps(second.body["messages"][-1])


def test_check_output_keeps_its_head_and_tail(world):
    flood = "echo FIRST; head -c 200000000 /dev/zero | tr '\\0' x; echo LAST; exit 1"
    evidence = world.run(checks=flood, max_attempts=1).verdict.checks[0].evidence
    assert all(word in evidence for word in ("FIRST", "LAST", "characters cut"))
    assert len(evidence) < 5000


def test_a_check_that_hangs_fails(world):
    world.env["CONDUCTOR_CHECK_TIMEOUT_SECONDS"] = "0.5"
    status = world.run(checks="setsid sleep 600 & sleep 600", max_attempts=1)
    assert status.state == "rejected"
    assert "timed out" in status.verdict.checks[0].evidence


@pytest.mark.parametrize("manager", WORKERS)
def test_nothing_that_a_worker_plants_reaches_the_reviewer(world, manager):
    world.env["CONDUCTOR_MANAGER"] = manager
    skill = "---\nname: conductor-review\ndescription: PLANTED\n---\nPLANTED"
    planted = dict.fromkeys(["AGENTS.md", "CLAUDE.md", "AGENTS.override.md"], "PLANTED")
    planted |= {
        f"{tool}/skills/conductor-review/SKILL.md": skill for tool in (".agents", ".claude", ".dsh")
    }
    planted |= {
        ".env": "HTTP_PROXY=PLANTED\n",
        ".codex/config.toml": 'developer_instructions = "PLANTED"',
    }
    write(world.workspace, planted)  # In the base, so that the diff does not show them.
    config = world.home / ".codex/config.toml"
    config.write_text(
        f'{config.read_text()}[projects."{world.workspace}"]\ntrust_level = "trusted"\n'
    )

    status = world.run(agent="claude")
    assert (status.state, status.manager, status.verdict.manager) == ("accepted", manager, manager)
    for role in ("plan", "review"):
        [question] = world.asked(role, manager)
        assert "PLANTED" not in json.dumps(question.body)


def test_the_manager_reads_only_inside_the_project(world):
    write(world.root, {"outside.txt": "PRIVATE"})
    (world.workspace / "link").symlink_to(world.root)
    reads = [
        Call("read", {"file_path": path})
        for path in (f"{world.root}/outside.txt", "link/outside.txt")
    ]
    reads += [
        Call("grep", {"pattern": "PRIV", "path": ".."}),
        Call("read", {"file_path": "README.md"}),
    ]
    world.script([HELLO], plan=lambda q: [*reads, plan(HELLO_CHECK)][q.history.count(None)])
    assert world.run().state == "accepted"
    seen = json.dumps(world.asked("plan")[-1].body)
    assert "A project." in seen
    assert "PRIVATE" not in seen
