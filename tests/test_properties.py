"""Seeded properties of the verdict rule, the parsers and snapshot-then-apply."""

import json
import os
import tempfile
from dataclasses import replace
from pathlib import Path

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from conductor_mcp.agents.channel import LineDecoder
from conductor_mcp.demo.script import plan, receipt
from conductor_mcp.records.answers import Judgement, Plan, Review
from conductor_mcp.records.evidence import Evidence, Outcome, StoredReceipt, Trial
from conductor_mcp.records.request import Task
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.steps import Landing
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.runs import Run
from conductor_mcp.system.files import remove
from conductor_mcp.system.text import fenced, printable
from conductor_mcp.verify.integrity import split_rust
from conductor_mcp.verify.runners import OutputReader, take_inventory
from conductor_mcp.verify.verdict import Case, decide
from conductor_mcp.workspace.apply import land, undo
from conductor_mcp.workspace.workspace import Workspace
from tests.world import contents


@st.composite
def sound_cases(draw):
    callers = Task(prompt="x", workspace="/w", checks=["true"] * draw(st.integers(0, 2))).criteria
    criteria = draw(
        st.permutations(["make", {}, *draw(st.lists(st.sampled_from(["ls", {}]), max_size=3))])
    )
    made = Plan(**plan(*criteria))
    commands = [*callers, *(each for each in made.acceptance_criteria if each.command)]
    trials = [
        Trial(
            criterion=each,
            before=Outcome(exit_code=draw(st.sampled_from([0, 1, None]))),
            after=Outcome(exit_code=0),
        )
        for each in commands
    ]
    judged = [
        Judgement(criterion_id=each.id, passed=True, evidence="Seen.") for each in made.judged
    ]
    return Case(
        task="Fix the bug in the parser.",
        agent="claude",
        manager="dsh",
        attempt=1,
        token="fresh",
        caller_criteria=callers,
        plan=made,
        receipt=StoredReceipt(**receipt(), token="fresh", tree="tree"),
        evidence=Evidence(token="fresh", tree="tree", artifacts=["file"], trials=trials),
        review=Review(summary="Good.", remaining_issues=[], checks=judged),
    )


def damages(case):
    """Every way to make one piece missing, malformed or failed: an object, a field and a value."""
    evidence, review = case.evidence, case.review
    yield from [(case.receipt, "status", "blocked"), (case.receipt, "status", "needs_input")]
    yield from [
        (case.receipt, "token", "stale"),
        (evidence, "token", "stale"),
        (evidence, "tree", "other"),
    ]
    yield from [
        (evidence, "artifacts", []),
        (evidence, "outside", ["../x"]),
        (evidence, "auto_run_files", [".envrc"]),
    ]
    yield from [(review, "remaining_issues", ["Wrong."]), (review, "remaining_issues", [""])]
    yield (
        review,
        "checks",
        [*review.checks, Judgement(criterion_id="extra", passed=True, evidence="x")],
    )
    for owner, name in ((evidence, "trials"), (review, "checks")):
        items = getattr(owner, name)
        for n, item in enumerate(items):
            yield from [(owner, name, items[:n] + items[n + 1 :]), (owner, name, [*items, item])]
    for judgement in review.checks:
        yield judgement, "passed", False
    for trial in evidence.trials:
        yield from ((trial.after, "exit_code", code) for code in (1, -9, None))
        yield from [(trial.after, "faults", ["stopped"]), (trial.after, "lost_tests", ["test_x"])]
        yield trial, "restored", Outcome(exit_code=1)
        yield trial, "criterion", trial.criterion.model_copy(update={"command": "another"})


@given(sound_cases())
def test_a_whole_case_is_accepted_and_no_single_damage_ever_is(case):
    assert decide(case).status == "accepted"
    for piece in ("plan", "evidence", "review"):
        assert decide(replace(case, **{piece: None})).status == "rejected"
    for owner, name, value in damages(case):
        original = getattr(owner, name)
        setattr(owner, name, value)
        verdict = decide(case)
        assert (verdict.status, bool(verdict.remaining_issues)) == ("rejected", True), (name, value)
        setattr(owner, name, original)


objects = st.dictionaries(st.text(max_size=5), st.text(max_size=20) | st.integers(), max_size=3)
junk = st.binary(max_size=20).filter(lambda line: b"\n" not in line and b"{" not in line)


@given(st.lists(objects | junk), st.integers(1, 50))
def test_event_lines_survive_any_splitting_and_any_junk_between_them(lines, size):
    stream = b"".join(
        (line if isinstance(line, bytes) else json.dumps(line, ensure_ascii=size % 2).encode())
        + b"\n"
        for line in lines
    )
    decoder = LineDecoder()
    decoded = [
        each for n in range(0, len(stream), size) for each in decoder.feed(stream[n : n + size])
    ]
    assert decoded == [line for line in lines if isinstance(line, dict)]


names = st.text("abc_: ", min_size=1, max_size=8).map(lambda name: f"t{name}t")
FORMATS = [
    (
        "running 1 test\n",
        {
            "passed": "test {} ... ok",
            "failed": "test {} ... FAILED",
            "skipped": "test {} ... ignored, slow",
        },
        "test result: ok. 0 passed; 0 failed; 0 ignored",
    ),
    (
        "TAP version 13\n",
        {"passed": "ok 1 - {}", "failed": "  not ok 2 - {}", "skipped": "ok 3 - {} # SKIP"},
        "# duration_ms 1",
    ),
    (
        "",
        {
            "passed": "✔ {} (1.5ms)",
            "failed": "\x1b[31m✖ {} (2ms)\x1b[0m",
            "skipped": "﹣ {} (1ms) # SKIP",
        },
        "ℹ duration_ms 1",
    ),
]


@given(
    st.dictionaries(names, st.sampled_from(["passed", "failed", "skipped"])),
    st.sampled_from(FORMATS),
    st.integers(1, 40),
)
def test_a_runners_output_gives_each_tests_outcome_however_it_is_split(tests, form, size):
    head, lines, tail = form
    output = (
        head
        + "".join(f"noise\n{lines[outcome].format(name)}\n" for name, outcome in tests.items())
        + f"{tail}\n"
    )
    reader = OutputReader()
    for n in range(0, len(output), size):
        reader.feed(output[n : n + size])
    with tempfile.TemporaryDirectory() as reports:
        inventory = take_inventory(Path(reports), reader.lines, Path("/w"))
    assert {n: o for n, o in inventory.entries if o not in ("started", "ended")} == tests
    assert bool(inventory.doubts(inventory, "make")) == ("failed" in tests.values())


@given(
    st.binary(max_size=60)
    | st.sampled_from([b"<a/>", b"[]", b'{"testResults": [1]}', b"[1, 2]\n"]),
    st.sampled_from(["xml", "json", "jsonl"]),
)
def test_a_malformed_report_shows_no_passing_test(content, suffix):
    with tempfile.TemporaryDirectory() as reports:
        Path(reports, f"1.{suffix}").write_bytes(content)
        assert not take_inventory(Path(reports), [], Path("/w")).has_tests


@given(
    st.lists(st.sampled_from(['"}"', "'}'", "// }\n", 'r#"}"#', "{ x; }", "/* { */", "&'a str"]))
)
def test_rust_tests_are_split_from_code_whatever_braces_they_quote(pieces):
    tests = "#[cfg(test)]\nmod tests { " + " ".join(pieces) + " }"
    assert split_rust(f"fn a() {{}}\n{tests}\nfn b() {{}}") == ("fn a() {}\n\nfn b() {}", [tests])


@given(st.text(st.characters() | st.sampled_from("\x1b[]`\x9b\ud800\r\x07")))
def test_any_text_becomes_inert(text):
    shown = printable(text)
    assert not set(shown.encode().decode()) & set("\x1b\x9b\r\x07\0")
    fence, _, rest = fenced(text).partition("\n")
    assert rest.index(fence) == len(text) + 1


parts = st.sampled_from(
    [
        "a",
        "b",
        "A",
        "-x",
        "s p",
        "n\nl",
        'q"\\',
        "*",
        ":(top)",
        "é",
        os.fsdecode(b"\xff"),
        ".gitattributes",
    ]
)
files = st.tuples(
    st.binary(max_size=20) | st.sampled_from([b"a\r\n", b"* text eol=crlf\n"]), st.booleans()
)
trees = st.recursive(
    files | st.sampled_from(["a", "../b", "/nowhere"]),
    lambda inner: st.dictionaries(parts, inner, max_size=3),
    max_leaves=6,
)
folders = st.dictionaries(parts, trees, max_size=4)


def lay_out(path, node):
    remove(path)
    if isinstance(node, dict):
        path.mkdir()
        for name, child in node.items():
            lay_out(path / name, child)
    elif isinstance(node, str):
        path.symlink_to(node)
    else:
        path.write_bytes(node[0])
        path.chmod(0o755 if node[1] else 0o644)


@settings(max_examples=80)
@given(folders, folders)
def test_any_tree_comes_through_snapshot_apply_and_undo_exactly(before, after):
    async def go(root):
        state, folder = StateFolder(root / "state"), root / "project"
        state.create()
        run = Run.new(state)
        workspace = Workspace(
            folder, run, Settings.load({"HOME": str(root), "PATH": os.environ["PATH"]})
        )
        lay_out(folder, after)
        wanted, new = contents(folder), await workspace.snapshot()
        lay_out(folder, before)
        original, old = contents(folder), await workspace.snapshot()

        await land(workspace, run, Landing(before=old, after=new))
        assert contents(folder) == wanted
        await undo(workspace, run, run.read(Landing))
        assert contents(folder) == original

    with tempfile.TemporaryDirectory() as root:
        anyio.run(go, Path(root).resolve())
