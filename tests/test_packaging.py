"""The product as it is installed, away from the checkout and without Claude Code or Codex."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.test_server import TOOLS, RawClient
from tests.world import NODE_MODULES, ROOT

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def supported_pythons():
    """Those installed here, oldest first. pyenv's shims start only the selected one."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "/nowhere"))
    listed = json.loads(run("uv", "python", "list", "--only-installed", "--output-format=json"))
    found = {
        each["version_parts"]["minor"]: each["path"] for each in listed if each["version"][0] == "3"
    }
    found |= {
        int(path.name[8:]): path for path in pyenv.glob("versions/3.*/bin/python3.[0-9][0-9]")
    }
    return [found[minor] for minor in sorted(found) if minor >= 11]


def wheel(world):
    run("uv", "build", "--out-dir", world.root / "dist", ROOT)
    return next((world.root / "dist").glob("*.whl"))


def git_url(world):
    clone = world.root / "clone"
    for name in ("conductor_mcp", "skills"):
        shutil.copytree(ROOT / name, clone / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    world.commit(cwd=clone)
    return f"conductor-mcp @ git+file://{clone}"


@pytest.mark.parametrize(
    ("source", "age"), [(wheel, 0), (git_url, -1)], ids=["wheel, oldest", "git, newest"]
)
def test_the_demo_runs_once_installed(world, source, age):
    venv = world.root / "venv"
    run("uv", "venv", "--python", supported_pythons()[age], venv)
    run("uv", "pip", "install", "--python", venv, "-c", ROOT / "constraints.txt", source(world))
    tools = world.root / "bin"
    tools.mkdir()
    env = {"HOME": str(world.home), "PATH": str(tools)}
    output = run(venv / "bin/conductor-mcp", "demo", env=env, cwd=world.root)
    assert all(words in output for words in ("scripted", "dsh as worker", "Attempt 1 is rejected"))
    assert "year % 400" in output.partition("is now:")[2]
    [package] = venv.glob("lib/*/site-packages/conductor_mcp")
    assert (package / "server/view.html").exists()


def test_the_demo_runs_with_a_makers_worker(world):
    done = world.cli("demo", "--agent", "codex")
    assert (done.returncode, "codex, attempt 2" in done.stdout) == (0, True)


def test_the_bundle_is_valid_and_its_command_serves(world):
    bundle, folder = world.root / "conductor.mcpb", world.root / "unpacked"
    run(sys.executable, ROOT / "scripts/bundle.py", bundle)
    zipfile.ZipFile(bundle).extractall(folder)
    run(NODE_MODULES / ".bin/mcpb", "validate", folder / "manifest.json")
    config = json.loads((folder / "manifest.json").read_text())["server"]["mcp_config"]
    command = [
        config["command"],
        *(arg.replace("${__dirname}", str(folder)) for arg in config["args"]),
    ]
    run(*command[:-1], "--version")  # Installs, with this machine's package settings.
    offline = world.env | {"UV_NO_SYNC": "1"}
    with RawClient(world, [shutil.which(command[0]), *command[1:]], offline) as client:
        assert len(client.ask("tools/list")["tools"]) == len(TOOLS.split())
