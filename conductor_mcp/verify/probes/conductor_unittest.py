"""Reports unittest's results by name."""

from __future__ import annotations

import re
import sys
from typing import Any

from conductor_report import Report, kind_of_skip


def watch(runner_module: Any) -> None:
    result = runner_module.TextTestResult
    original = {name: getattr(result, name) for name in ("startTest", "addSkip", "stopTestRun")}

    def start_run(self: Any) -> None:
        self._conductor_report = Report("unittest")
        self._conductor_handling = sys.exc_info()[1]

    def start_test(self: Any, test: Any) -> None:
        _outcomes(self)[_name(test)] = "passed"
        original["startTest"](self, test)

    def add_skip(self: Any, test: Any, reason: str) -> None:
        _outcomes(self)[_name(test)] = kind_of_skip(sys.exc_info()[2])
        original["addSkip"](self, test, reason)

    def stop_run(self: Any) -> None:
        outcomes = _outcomes(self)
        outcomes.update((_name(test), "skipped") for test, _ in self.expectedFailures)
        for test, _ in self.failures + self.errors:
            ran = _name(test) in outcomes and "_FailedTest" not in test.id()
            outcomes[_name(test)] = "failed" if ran else "broken"
        # It is also called on the way out of a crash.
        if hasattr(self, "_conductor_report") and sys.exc_info()[1] is self._conductor_handling:
            self._conductor_report.end(outcomes)
        original["stopTestRun"](self)

    result.startTestRun, result.stopTestRun = start_run, stop_run
    result.startTest, result.addSkip = start_test, add_skip


def _outcomes(result: Any) -> dict[str, str]:
    outcomes: dict[str, str] = vars(result).setdefault("_conductor_outcomes", {})
    return outcomes


def _name(test: Any) -> str:
    """A subtest stands for its test, and what failed to load or set up for its module or class."""
    name = getattr(test, "test_case", test).id()
    return re.sub(r"^unittest\.loader\.\w+\.|^\w+ \((.*)\)$", r"\1", name)
