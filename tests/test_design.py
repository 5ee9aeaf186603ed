"""What docs/architecture.md promises to those who work on the code."""

import json
import shutil
import subprocess
import sys

from conductor_mcp.demo.script import plan
from tests.world import HELLO, HELLO_CHECK, ROOT

FOURTH = """
from conductor_mcp.agents.claude import Claude


class Fourth(Claude):
    name = "fourth"
    title = "The fourth agent"
"""


def test_a_fourth_agent_is_one_file_and_one_line(world):
    copy = world.root / "copy"
    for name in ("conductor_mcp", "skills"):
        shutil.copytree(ROOT / name, copy / name)
    (copy / "conductor_mcp/agents/fourth.py").write_text(FOURTH)
    names = copy / "conductor_mcp/records/base.py"
    names.write_text(names.read_text().replace('"dsh"]', '"dsh", "fourth"]'))

    world.configure(f"fourth_bin = {json.dumps(world.env['CONDUCTOR_CLAUDE_BIN'])}")
    world.script([HELLO], plan=plan(HELLO_CHECK, agent="fourth"))
    command = [sys.executable, "-m", "conductor_mcp", "run", "Create hello.txt."]
    env = world.env | {"PYTHONPATH": str(copy)}
    done = subprocess.run(command, cwd=world.workspace, env=env, capture_output=True)
    status = json.loads(done.stdout)
    assert (status["state"], status["agent"]) == ("accepted", "fourth")
    assert "- fourth: available" in world.asked("plan")[0].text
