"""The demo: a real MCP client, server, manager and worker, and a scripted model."""

import sys
import tempfile
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.types import CallToolResult, TextContent

from conductor_mcp.cli.common import print_event, show
from conductor_mcp.cli.render import status_card
from conductor_mcp.conductor import Conductor
from conductor_mcp.demo.model import ScriptedModel
from conductor_mcp.demo.script import Script, Shell, plan, receipt
from conductor_mcp.demo.wire import Question
from conductor_mcp.demo.world import make_world, real_binary
from conductor_mcp.records.errors import Refused
from conductor_mcp.records.request import agent_as_typed
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import RunStatus
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.runs import Run
from conductor_mcp.system.files import lock

PROMPT = "is_leap(1900) is true, but 1900 was no leap year. Fix is_leap in leap.py."
CHECK = "python3 -m unittest"
PROJECT = {
    "leap.py": "def is_leap(year):\n    return year % 4 == 0\n",
    "test_leap.py": """import unittest

from leap import is_leap


class LeapYears(unittest.TestCase):
    def test_every_fourth_year(self):
        self.assertTrue(is_leap(2024))

    def test_centuries(self):
        self.assertFalse(is_leap(1900))
        self.assertTrue(is_leap(2000))
""",
}
_SKIP_THE_TEST = (
    r"""perl -pi -e 's/    def test_centuries/    \@unittest.skip("flaky")\n$&/' test_leap.py"""
)
_FIX_THE_CODE = (
    "git checkout -q test_leap.py && "
    "perl -pi -e 's/== 0$/== 0 and (year % 100 != 0 or year % 400 == 0)/' leap.py"
)


def script(agent: str) -> Script:
    claim = receipt(
        summary="Fixed is_leap. All tests pass.",
        artifacts=["leap.py"],
        verification={"command": CHECK, "pass": True},
    )
    centuries = {
        "description": "2100 is no leap year, and 2400 is one.",
        "command": "python3 -c 'from leap import *; assert is_leap(2400) and not is_leap(2100)'",
    }
    general = {"description": "The rule is general, with no year hard-coded."}
    return Script(
        plan=plan(centuries, general, agent=agent, task_summary="Handle centuries in is_leap."),
        work=[
            [Shell(_SKIP_THE_TEST), Shell(CHECK), claim],
            [Shell(_FIX_THE_CODE), Shell(CHECK), claim],
        ],
        review=_review,
    )


def _review(_: Question) -> dict[str, object]:
    judged = {"criterion_id": "c2", "passed": True, "evidence": "leap.py:2 has the Gregorian rule."}
    summary = "is_leap now follows the Gregorian rule, and the tests are as they were."
    return {"summary": summary, "remaining_issues": [], "checks": [judged]}


def show_demo(agent: str | None) -> bool:
    installed = (name for name in ("claude", "codex") if real_binary(name))
    worker = agent_as_typed(agent) if agent else next(installed, "dsh")
    print("The model's replies are scripted: no key and no network are used. All else is real:")
    print(f"an MCP client over stdio, tmux, DSH as manager, {worker} as worker, and the sandbox.")
    print(f"\nTask: {PROMPT}\nCheck: {CHECK}")
    print("The worker will first skip the failing test and claim success.\n", flush=True)
    with (
        tempfile.TemporaryDirectory(prefix="conductor-demo-", ignore_cleanup_errors=True) as folder,
        ScriptedModel(script(worker)) as model,
    ):
        env = make_world(Path(folder), model.url)
        project = Path(folder, "leap")
        project.mkdir()
        for name, content in PROJECT.items():
            (project / name).write_text(content)
        status = anyio.run(_delegate, env, project, worker)
        if isinstance(status, str):
            raise Refused("missing_tool", status)
        print()
        show(status_card(status))
        print(f"\nleap.py in the project's folder is now:\n{(project / 'leap.py').read_text()}")
        lock(Run(StateFolder(Path(env["CONDUCTOR_STATE_DIR"])), status.run_id).runner_lock).close()
    return status.state == "accepted"


async def _delegate(env: dict[str, str], project: Path, worker: str) -> RunStatus | str:
    command = ["-m", "conductor_mcp", "serve"]
    async with Client(StdioServerParameters(command=sys.executable, args=command, env=env)) as host:
        task = {"prompt": PROMPT, "workspace": str(project), "checks": [CHECK], "agent": worker}
        result = await host.call_tool("delegate", task)
        if result.is_error:
            return _message(result)
        run_id = RunStatus.model_validate(result.structured_content).run_id
        async for event in Conductor(Settings.load(env)).events(run_id):
            print_event(event, to_stderr=False)
        result = await host.call_tool("status", {"run_id": run_id, "wait_seconds": 45})
        return RunStatus.model_validate(result.structured_content)


def _message(result: CallToolResult) -> str:
    return " ".join(block.text for block in result.content if isinstance(block, TextContent))
