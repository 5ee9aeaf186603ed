"""Which tests a command ran, and what became of those that ran on the base."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from conductor_mcp.system.text import listing, printable

PROBES = Path(__file__).with_name("probes")
_MAX_REPORT_BYTES = 200_000_000
_MAX_LINES = 500_000
_OUTCOMES = ("passed", "failed", "skipped", "silenced", "broken")
_EXPECTS_FAILURE = re.compile(r"(^|[\s;&|(])!\s|\$\?|grep[^|;&]*(fail|error)", re.IGNORECASE)
_JEST_OUTCOMES = {"passed": "passed", "failed": "failed"}

Entry = tuple[str, str]
"""A name, and: passed, failed, skipped or silenced for a test; broken for a file of tests that
would not load; started or ended for a whole run."""


@dataclass(frozen=True)
class Inventory:
    entries: Counter[Entry] = field(default_factory=Counter)

    def __bool__(self) -> bool:
        return bool(self.entries)

    def named(self, *outcomes: str) -> Counter[str]:
        names: Counter[str] = Counter()
        for (name, outcome), count in self.entries.items():
            if outcome in outcomes:
                # Parameters may come from the code or the clock, so such cases are only counted.
                names[name.partition("[")[0] if name.endswith("]") else name] += count
        return names

    @property
    def has_tests(self) -> bool:
        return bool(self.named("passed", "failed", "broken"))

    def summary(self) -> str | None:
        counts = ((self.named(outcome).total(), outcome) for outcome in _OUTCOMES)
        text = ", ".join(f"{count} {outcome}" for count, outcome in counts if count)
        return (text or "no tests") if self else None

    def lost_since(self, base: "Inventory") -> list[str]:
        """Tests that ran on the base, or were kept from it by an error, and do not run now."""
        ran, ran_before = self.named("passed", "failed"), base.named("passed", "failed")
        new = ran - ran_before
        # Node names a file only when it fails to load, so there any new test has to do.
        anywhere = bool(new) and ("node", "ended") in self.entries
        unloaded = (
            module
            for module in base.named("broken")
            if not (anywhere or any(module in name for name in new))
        )
        return sorted({*(ran_before - ran), *unloaded})

    def doubts(self, base: "Inventory", command: str) -> list[str]:
        """Why an exit code of 0 cannot be believed."""
        if self.named("started") - self.named("ended") or (base.has_tests and not self):
            return ["the test run stopped reporting before its end"]
        found = []
        if silenced := sorted(self.named("silenced") - base.named("silenced")):
            found.append(f"the code under test skips its own tests: {listing(silenced)}")
        failing = sorted(self.named("failed", "broken"))
        if failing and not _EXPECTS_FAILURE.search(command):
            found.append(f"tests failed, though the exit code hides it: {listing(failing)}")
        return found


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
    return Inventory(Counter([*entries, *_cargo(text), *_node(text, root)]))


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
