"""Where the Python probes write: one JSON line for each name and outcome."""

from __future__ import annotations

import json
import os
import re
import traceback
from types import TracebackType

_ROOT = os.getcwd()


class Report:
    """Only the outermost run reports: tests of test tools start runs that are meant to fail."""

    def __init__(self, runner: str) -> None:
        self._runner = runner
        self._folder = os.environ.pop("CONDUCTOR_REPORTS", None)
        self._write({runner: "started"})

    def end(self, outcomes: dict[str, str]) -> None:
        self._write({**outcomes, self._runner: "ended"})
        if self._folder:
            os.environ["CONDUCTOR_REPORTS"] = self._folder

    def _write(self, outcomes: dict[str, str]) -> None:
        if self._folder:
            with open(os.path.join(self._folder, f"{os.getpid()}.jsonl"), "a") as file:
                file.writelines(json.dumps(entry) + "\n" for entry in outcomes.items())


def kind_of_skip(trace: TracebackType | None) -> str:
    """A skip that the project's own code raised, and not its tests, has silenced a test."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(trace))
    own = [file[len(_ROOT) :] for file in files if file.startswith(_ROOT + os.sep)]
    own = [file for file in own if "-packages/" not in file]
    return "silenced" if own and not re.search("test|spec", own[-1], re.I) else "skipped"
