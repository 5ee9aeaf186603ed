"""Listing, statistics and lessons."""

import pytest
from mcp.types import Implementation

from conductor_mcp import Refused
from conductor_mcp.demo.script import Shell, plan, receipt
from conductor_mcp.records.history import Lesson
from conductor_mcp.store.lessons import MAX_LESSONS, LessonBook
from tests.test_faults import WRONG_KEY
from tests.test_server import delegate
from tests.test_teamwork import once_told
from tests.world import HELLO, Gate, until, write

LESSON = "Run the generator before finishing."


def test_runs_are_filtered_counted_and_indexed_without_their_prompts(world):
    other = world.root / "other"
    write(other, {"file": ""})
    first = world.run("A SECRET PROMPT", apply=False).run_id
    world.script([Shell("true")], [HELLO])
    reworked = world.run(workspace=other, agent="claude").run_id
    world.script([WRONG_KEY])
    failed = world.run().run_id
    conductor = world.conductor

    def listed(**filters):
        return [run.run_id for run in conductor.list_runs(**filters).runs]

    assert listed() == listed(since="1h", caller="Python") == [failed, reworked, first]
    assert listed(state="Accepted") == [reworked, first]
    assert (
        listed(workspace=other)
        == listed(agent="Claude Code")
        == listed(offset=1, limit=1)
        == [reworked]
    )
    assert listed(until="2020-01-01") == listed(caller="' OR 1 --") == []
    with pytest.raises(Refused, match="since"):
        listed(since="lately")

    stats = conductor.stats()
    assert (stats.total.runs, stats.total.accepted, stats.total.first_try) == (3, 2, 1)
    assert (stats.by_agent["claude"].cost_usd > 0, stats.failures) == (True, {"auth": 1})
    assert {"working", "verifying"} <= set(stats.mean_phase_seconds)

    [index] = world.state.glob("*.sqlite")
    assert b"SECRET" not in index.read_bytes()
    index.write_bytes(b"garbage" * 1000)
    assert conductor.stats() == stats

    world.script([HELLO])
    world.run(agent="auto")
    assert "- dsh: available; 1 of 2 runs here accepted" in world.asked("plan")[-1].text


async def test_the_caller_is_the_mcp_clients_name(world):
    async with world.client(client_info=Implementation(name="my-host", version="1")) as client:
        await delegate(client, world, wait_seconds=50)
        result = await client.call_tool("list_runs", {"caller": "my-host"})
    assert [run["caller"] for run in result.structured_content["runs"]] == ["my-host"]


def test_a_listing_can_wait_for_the_first_of_several_runs(world):
    world.script([once_told("Slow", Gate(receipt()), HELLO)])
    slow, quick = world.start("Slow."), world.start("Quick.")
    runs = world.conductor.list_runs(run_ids=[slow, quick], wait_seconds=60).runs
    assert {run.run_id: run.done for run in runs} == {slow: False, quick: True}


def stumble(world, check="test -f hello.txt # the same", **options):
    """A run whose check fails at first. Its runner has gone when this returns."""
    status = world.run(checks=check, apply=False, **options)
    until(lambda: not world.leftovers([status.run_id]))
    return status


@pytest.fixture
def stumbling(world):
    world.script(
        [Shell("touch wrong")], [HELLO], plan=plan(), others={"lesson": {"lesson": LESSON}}
    )
    return world


def test_the_third_time_makes_a_lesson_for_that_workspaces_workers_only(stumbling):
    world = stumbling
    for _ in range(2):
        stumble(world)
    assert world.asked("lesson") == []
    stumble(world)
    [question], [lesson] = world.asked("lesson"), world.conductor.lessons(world.workspace)
    assert (question.text.count("# the same"), lesson.text) == (3, LESSON)

    taught = stumble(world)
    assert LESSON in world.asked("work")[-1].text
    assert LESSON not in world.asked("review")[-1].text + world.asked("plan")[-1].text
    assert world.record(taught.run_id, "lessons.json")["lessons"][0]["id"] == lesson.id
    assert len(world.asked("lesson")) == 1

    write(world.root, {"other/file": ""})
    stumble(world, workspace=world.root / "other")
    assert LESSON not in world.asked("work")[-1].text
    assert world.cli("lessons", "--dismiss", lesson.id, "--json").stdout == "[]\n"


def test_unrelated_failures_make_no_lesson(stumbling):
    for n in range(3):
        stumble(stumbling, f"test -f hello.txt # {n}")
    assert stumbling.asked("lesson") == []


def test_a_run_counts_once_though_its_runner_comes_back(stumbling):
    for _ in range(2):
        run_id = stumble(stumbling).run_id
        for act in (stumbling.conductor.apply, stumbling.conductor.undo):
            act(run_id)
        until(lambda: not stumbling.leftovers([run_id]))
    assert stumbling.asked("lesson") == []


def test_a_lesson_never_delays_a_verdict_and_may_be_declined(stumbling):
    gate = Gate({"lesson": ""})
    stumbling.model.script.others = {"lesson": gate}
    ids = [stumbling.start(checks="test -f hello.txt", apply=False) for _ in range(4)]
    assert all(stumbling.finish(run_id).state == "accepted" for run_id in ids)
    gate.wait()
    gate.open()
    until(lambda: not stumbling.leftovers(ids))
    assert (len(stumbling.asked("lesson")), stumbling.conductor.lessons()) == (1, [])


def test_lessons_are_few(tmp_path):
    book = LessonBook(tmp_path)
    for n in range(20):
        book.add(Lesson(id=str(n), workspace="/w", text="x", fingerprint=str(n), runs=[]))
    assert [lesson.id for lesson in book.lessons] == [str(n) for n in range(20 - MAX_LESSONS, 20)]
