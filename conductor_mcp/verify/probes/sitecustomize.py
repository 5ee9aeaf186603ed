"""Loaded by each Python in a check, to report unittest's results by name.

It runs in the project's own interpreter, so it uses the standard library alone.
"""

from __future__ import annotations

import importlib.machinery
import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _report(outcomes: list[tuple[str, str]]) -> None:
    if folder := os.environ.get("CONDUCTOR_REPORTS"):
        with open(os.path.join(folder, f"{os.getpid()}.jsonl"), "a") as file:
            file.writelines(json.dumps(outcome) + "\n" for outcome in outcomes)


def _watch(result_class: Any) -> None:
    start_test, stop_run = result_class.startTest, result_class.stopTestRun

    def note_start(self: Any, test: Any) -> None:
        vars(self).setdefault("_conductor_started", []).append(test.id())
        start_test(self, test)

    def report_all(self: Any) -> None:
        outcomes = dict.fromkeys(vars(self).get("_conductor_started", []), "passed")
        for outcome, tests in (
            ("skipped", self.skipped + self.expectedFailures),
            ("failed", self.failures + self.errors),
        ):
            for test, _ in tests:
                name = getattr(test, "test_case", test).id()  # A subtest stands for its test.
                unloadable = name not in outcomes or "_FailedTest" in name
                outcomes[name] = "broken" if unloadable and outcome == "failed" else outcome
        loader = ("unittest.loader._FailedTest.", "unittest.loader.ModuleSkipped.")
        _report(
            [(n.split(".", 3)[3] if n.startswith(loader) else n, o) for n, o in outcomes.items()]
        )
        _report([("unittest", "ended")])
        stop_run(self)

    def note_run(self: Any) -> None:
        _report([("unittest", "started")])

    result_class.startTest, result_class.stopTestRun = note_start, report_all
    result_class.startTestRun = note_run


class _Finder:
    """Waits for unittest to be imported, which most programs never do."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        if name != "unittest.runner":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                _watch(module.TextTestResult)

            spec.loader.exec_module = execute_and_watch
        return spec


def _run_the_shadowed_sitecustomize() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec: Any = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


os.environ["CONDUCTOR_PID"] = str(os.getpid())  # Gives each pytest a report file of its own.
sys.meta_path.insert(0, _Finder)
_run_the_shadowed_sitecustomize()
