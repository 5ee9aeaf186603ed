"""A pytest plugin that reports results by name. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import re
from typing import Any

from conductor_report import Report, kind_of_skip


def watch(config_module: Any) -> None:
    """As a built-in plugin, it needs no variable that would reach Pythons that cannot import it."""
    config_module.default_plugins = (*config_module.default_plugins, __name__)


def pytest_configure(config: Any) -> None:
    config.pluginmanager.register(_Recorder())


class _Recorder:
    def __init__(self) -> None:
        self._report = Report("pytest")
        self._outcomes: dict[str, str] = {}
        self._broke_off = False

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        if call.excinfo and call.excinfo.typename in ("Skipped", "SkipTest", "XFailed"):
            skip = call.excinfo.value.__context__ or call.excinfo.value
            if "silenced" in (kind_of_skip(call.excinfo.tb), kind_of_skip(skip.__traceback__)):
                item.user_properties.append(("conductor", "silenced"))  # xdist passes these on.

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._outcomes[_name(report)] = "broken" if report.failed else "skipped"

    def pytest_runtest_logreport(self, report: Any) -> None:
        name = _name(report)
        if report.failed:
            self._outcomes[name] = "failed"
        elif report.skipped:
            silenced = ("conductor", "silenced") in map(tuple, report.user_properties)
            self._outcomes[name] = "silenced" if silenced else "skipped"
        elif report.when == "call":
            self._outcomes[name] = "passed"

    def pytest_keyboard_interrupt(self) -> None:
        self._broke_off = not self._outcomes  # Errors in collecting also come this way.

    def pytest_internalerror(self) -> None:
        self._broke_off = True

    def pytest_unconfigure(self) -> None:
        if not self._broke_off:
            self._report.end(self._outcomes)


def _name(report: Any) -> str:
    """Dotted, as in a JUnit report."""
    path, separator, rest = report.nodeid.partition("::")
    return re.sub(r"\.py$", "", path).replace("/", ".") + str(separator + rest)
