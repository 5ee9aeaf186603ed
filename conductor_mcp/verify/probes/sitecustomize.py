"""Loaded by each Python in a check. It waits for a test runner, which most never import.

The probes run in the project's own interpreter, so they use the standard library alone.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RUNNERS = {"unittest.runner": "conductor_unittest", "_pytest.config": "conductor_pytest"}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name in _RUNNERS else None
        if spec and PathFinder.find_spec(_RUNNERS[name]):
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                __import__(_RUNNERS[name]).watch(module)

            spec.loader.exec_module = execute_and_watch
        return spec


def _run_the_shadowed_sitecustomize() -> None:
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec: Any = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        from importlib.util import module_from_spec

        spec.loader.exec_module(module_from_spec(spec))


sys.meta_path.insert(0, _Finder)
_run_the_shadowed_sitecustomize()
