"""Reading what each test runner reports, in a file or in its output."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

from conductor_mcp.system.text import printable
from conductor_mcp.verify.inventory import Entry, Inventory

PROBES = Path(__file__).with_name("probes")
_MAX_REPORT_BYTES = 200_000_000
_MAX_LINES = 500_000
_JEST_OUTCOMES = {"passed": "passed", "failed": "failed"}


def probe_variables(env: Mapping[str, str], probes: Path, reports: Path) -> dict[str, str]:
    """Variables that make test runners report, however deep in `make` or `npm` they start."""

    def extend(name: str, value: str, separator: str = " ") -> str:
        return separator.join(filter(None, [value, env.get(name)]))

    return {
        "CONDUCTOR_REPORTS": str(reports),
        "PYTHONPATH": extend("PYTHONPATH", str(probes), os.pathsep),
        # For commands that replace PYTHONPATH, and so lose the Python probes.
        "PYTEST_ADDOPTS": extend("PYTEST_ADDOPTS", f'"--junitxml={reports}/pytest.xml"'),
        "NODE_OPTIONS": extend("NODE_OPTIONS", f'--require "{probes}/preload.cjs"'),
    }


class OutputReader:
    """Picks test runners' lines out of output as it streams by."""

    _LINE = re.compile(
        r"^(?:test .+ \.\.\. .*|running \d+ tests?|test result: .*"  # cargo
        r"| *(?:not )?ok \d+ - .*| *[✔✖﹣] .*|[#ℹ] duration_ms .*"  # node
        r"|TAP version \d+|1\.\.\d+.*|(?:not )?ok \d+.*"  # tape and the like
        r"|  \d+ (?:passing \(\w+\)|pending|failing)"  # mocha
        r"|Ran \d+ tests? in .*|(?:OK|FAILED)(?: \(.*\))?)$",  # unittest
        re.MULTILINE,
    )

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._unfinished = ""

    def feed(self, text: str) -> None:
        complete, _, rest = (self._unfinished + text).rpartition("\n")
        self._unfinished = rest[:1000]
        if len(self.lines) < _MAX_LINES:
            plain = printable(complete) if "\x1b" in complete or "\r" in complete else complete
            self.lines += (line[:500] for line in self._LINE.findall(plain))


def take_inventory(reports: Path, lines: list[str], root: Path) -> Inventory:
    entries: list[Entry] = []
    for file in sorted(reports.iterdir(), key=lambda file: file.suffix == ".xml"):
        if file.suffix == ".xml" and ("pytest", "started") in entries:
            continue
        if file.is_symlink() or not file.is_file() or file.stat().st_size > _MAX_REPORT_BYTES:
            continue
        try:
            entries += list(_read_report(file, root))
        except (ValueError, LookupError, TypeError, AttributeError, SyntaxError):
            entries.append(("a report that cannot be read", "started"))
    text = "\n".join(lines)
    if ("unittest", "started") not in entries:  # The command replaced PYTHONPATH.
        entries += _unittest_counts(text)
    entries += list(_node(text, root)) or _tap(text)
    return Inventory(Counter([*entries, *_cargo(text), *_mocha(text)]))


def _read_report(file: Path, root: Path) -> Iterator[Entry]:
    if file.suffix == ".jsonl":
        for name, outcome in map(json.loads, file.read_bytes().splitlines()):
            yield printable(name), printable(outcome)
    elif file.suffix == ".json":
        yield from _jest(file, root)
    elif file.suffix == ".xml":
        yield from _pytest(file)


def _pytest(file: Path) -> Iterator[Entry]:
    from junitparser import JUnitXml, JUnitXmlError  # Only checks that run pytest pay for it.

    try:
        suites = JUnitXml.fromfile(str(file))
    except JUnitXmlError as error:
        raise ValueError from error
    yield "pytest", "ended"
    for case in (case for suite in suites for case in suite if case.name):
        name = f"{case.classname}::{case.name}" if case.classname else case.name
        if case.is_passed or case.is_skipped:
            yield name, "passed" if case.is_passed else "skipped"
        else:
            yield name, "failed" if case.classname else "broken"


def _jest(file: Path, root: Path) -> Iterator[Entry]:
    """Vitest writes the same format."""
    yield "jest", "ended"
    for suite in json.loads(file.read_bytes())["testResults"]:
        path = printable(suite["name"].removeprefix(f"{root}/"))
        if suite["status"] == "failed" and not suite["assertionResults"]:
            yield path, "broken"
        for test in suite["assertionResults"]:
            name = f"{path}::{printable(test['fullName'].strip())}"
            yield name, _JEST_OUTCOMES.get(test["status"], "skipped")


def _cargo(text: str) -> Iterator[Entry]:
    yield from (("cargo", "started") for _ in re.finditer(r"^running \d+ test", text, re.M))
    results = re.findall(r"^test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ign", text, re.M)
    yield from (("cargo", "ended") for _ in results)
    tests = re.findall(r"^test (.+) \.\.\. (ok|FAILED|ignored)", text, re.M)
    counts = [sum(int(result[column]) for result in results) for column in range(3)]
    if not tests:  # With -q it prints only dots.
        yield from _counted("cargo", *counts)
    for name, word in tests:
        # A doc test's name holds its line, which any edit above it moves.
        name = re.sub(r" \(line \d+\)| - should panic", "", name)
        yield name, {"ok": "passed", "FAILED": "failed", "ignored": "skipped"}[word]


def _node(text: str, root: Path) -> Iterator[Entry]:
    if not re.search(r"^[#ℹ] duration_ms ", text, re.M):
        return
    yield "node", "ended"
    text = re.sub(r"^✖ failing tests:(\n✖ .*)*", "", text, flags=re.M)  # It lists them twice.
    pattern = r"^ *(ok \d+ -|not ok \d+ -|[✔✖﹣]) (.*?)(?: \([\d.]+ms\))?( # .*)?$"
    for mark, name, directive in re.findall(pattern, text, re.M):
        name = name.removeprefix(f"{root}/")
        if directive or mark == "﹣":
            yield name, "skipped"
        elif mark.startswith(("ok", "✔")):
            yield name, "passed"
        else:
            yield name, "broken" if re.fullmatch(r"\S+\.[cm]?[jt]s", name) else "failed"


def _tap(text: str) -> Iterator[Entry]:
    """Its names are those of assertions, which say little, so they are only counted."""
    if not (runs := len(re.findall(r"^TAP version ", text, re.M))):
        return
    yield from [("TAP", "started")] * runs
    yield from (("TAP", "ended") for _ in re.finditer(r"^1\.\.\d", text, re.M))
    points = re.findall(r"^(not )?ok \d+(.*# (?i:skip|todo))?", text, re.M)
    skipped = sum(bool(directive) for _, directive in points)
    failed = sum(bool(failure) and not directive for failure, directive in points)
    yield from _counted("TAP", len(points) - skipped - failed, failed, skipped)


def _mocha(text: str) -> Iterator[Entry]:
    summary = r"^  (\d+) passing .*(?:\n  (\d+) pending)?(?:\n  (\d+) failing)?"
    for passed, pending, failed in re.findall(summary, text, re.M):
        yield "mocha", "ended"
        yield from _counted("mocha", int(passed), int(failed or 0), int(pending or 0))


def _unittest_counts(text: str) -> Iterator[Entry]:
    for ran, details in re.findall(r"^Ran (\d+) tests? in .*\n(?:OK|FAILED)(.*)", text, re.M):
        counts = {name: int(n) for name, n in re.findall(r"(\w[\w ]*)=(\d+)", details)}
        skipped = counts.get("skipped", 0) + counts.get("expected failures", 0)
        failed = min(counts.get("failures", 0) + counts.get("errors", 0), int(ran))
        yield "unittest", "ended"
        yield from _counted("unittest", int(ran) - skipped - failed, failed, skipped)


def _counted(runner: str, passed: int, failed: int, skipped: int) -> Iterator[Entry]:
    """Where a runner gives no names, its tests are told apart by number alone."""
    for outcome, count in (("passed", passed), ("failed", failed), ("skipped", skipped)):
        yield from ((f"an unnamed {runner} test", outcome) for _ in range(min(count, _MAX_LINES)))
