"""One test's world: a scratch home and state folder, the real agents, and a scripted model."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from mcp import Client, StdioServerParameters

from conductor_mcp import BlockingConductor, Refused, Settings
from conductor_mcp.demo.model import ScriptedModel
from conductor_mcp.demo.script import Script, Shell, agent_of, plan, role_of
from conductor_mcp.demo.world import make_world
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.runs import run_ids
from conductor_mcp.system.bell import socket_folder

ROOT = Path(__file__).parents[1]
NODE_MODULES = ROOT / "tests/node/node_modules"
COMMAND = str(Path(sys.executable).with_name("conductor-mcp"))
WORKERS = ("claude", "codex", "dsh")
HELLO = Shell("printf 'hello\\n' > hello.txt")
HELLO_CHECK = "printf 'hello\\n' | cmp - hello.txt"
PATIENCE = 90


def until(condition, what="the condition"):
    """Wait, within a bound that only a hang reaches, and return the condition's value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


class Gate:
    """A script step that holds the model's reply until the test opens it."""

    def __init__(self, then):
        self.then = then
        self._reached, self._opened = threading.Event(), threading.Event()

    def __call__(self, _question):
        self._reached.set()
        self._opened.wait(3 * PATIENCE)
        return self.then

    def wait(self):
        assert self._reached.wait(PATIENCE), "the model was never asked"

    def open(self):
        self._opened.set()


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def contents(folder, skip=()):
    """Every file's bytes and executable bit, and every link's target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name not in skip]
        for path in (Path(parent, name) for name in [*folders, *files]):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                found[name] = os.readlink(path)
            elif path.is_file():
                found[name] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


class World:
    def __init__(self, root):
        self.root = root
        self.model = ScriptedModel(Script())
        self.env = make_world(root, self.model.url)
        self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Ours would triple each check's time.
        self.home = Path(self.env["HOME"])
        self.state = Path(self.env["CONDUCTOR_STATE_DIR"])
        self.workspace = root / "project"
        write(self.workspace, {"README.md": "A project.\n"})
        self.script([HELLO])

    def __enter__(self):
        self.model.__enter__()
        return self

    def __exit__(self, *_):
        ids = self.run_ids()
        for run_id in ids:
            with suppress(Refused):
                self.conductor.cancel(run_id)
        until(lambda: not self.leftovers(ids), "processes, sockets and checkouts to go")
        self.model.__exit__()

    @property
    def conductor(self):
        return BlockingConductor(Settings.load(self.env))

    def script(self, *attempts, **roles):
        roles.setdefault("plan", plan(HELLO_CHECK))
        self.model.script = Script(work=attempts or [[]], **roles)

    def start(self, prompt="Create hello.txt.", **options):
        options.setdefault("agent", "auto" if "race" in options else "dsh")
        workspace = options.pop("workspace", self.workspace)
        return self.conductor.delegate(prompt, workspace, **options).run_id

    def finish(self, run_id):
        status = self.conductor.status(run_id, PATIENCE)
        assert status.settled, status.activity
        return status

    def run(self, prompt="Create hello.txt.", **options):
        return self.finish(self.start(prompt, **options))

    def asked(self, role, agent=None):
        questions = (each for each in self.model.questions if role_of(each) == role)
        return [each for each in questions if agent in (None, agent_of(each))]

    def outputs(self, run_id):
        """What the worker's commands printed."""
        events = []
        self.conductor.follow(run_id, events.append)
        return "\n".join(event.text for event in events if event.kind == "output")

    def folder(self, run_id):
        return self.state / "runs" / run_id

    def record(self, run_id, name):
        return json.loads((self.folder(run_id) / name).read_text())

    def run_ids(self):
        return run_ids(StateFolder(self.state))

    def git(self, *args, cwd=None):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
        command = ["git", *identity, "-c", "protocol.file.allow=always", *args]
        done = subprocess.run(command, cwd=cwd or self.workspace, env=self.env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def commit(self, files=(), cwd=None):
        write(cwd or self.workspace, dict(files))
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Work", "--allow-empty"]):
            self.git(*command, cwd=cwd)

    def configure(self, toml):
        write(self.home, {".config/conductor-mcp/config.toml": toml})

    def cli(self, *args, **options):
        options = {"env": self.env, "cwd": self.root, "input": "", "timeout": PATIENCE} | options
        return subprocess.run([COMMAND, *map(str, args)], capture_output=True, text=True, **options)

    def client(self, **options):
        server = StdioServerParameters(command=COMMAND, args=["serve"], env=self.env, cwd="/")
        return Client(server, **options)

    def fake_agent(self, name, body):
        """For faults that the real agent cannot be made to show."""
        path = self.root / f"fake-{name}"
        path.write_text(f"#!{sys.executable}\nimport json, os, sys, time\n{body}\n")
        path.chmod(0o755)
        self.env[f"CONDUCTOR_{name.upper()}_BIN"] = str(path)

    def processes(self, run_id):
        """The run's tmux server, runner, agents and commands."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = any(f"{run_id}.launch" in word for word in process.cmdline())
                if ours or process.environ().get("CONDUCTOR_RUN_ID") == run_id:
                    found.append(process)
        return found

    def runner(self, run_id, program="python"):
        for process in self.processes(run_id):
            with suppress(psutil.Error, IndexError):
                words = process.cmdline()
                if words[-1].endswith(".launch") and program in Path(words[0]).name:
                    return process
        return None

    def child_of_runner(self, run_id, text):
        children = self.runner(run_id).children()
        return next(child for child in children if text in " ".join(words_of(child)))

    def kill_runner(self, run_id, program="python"):
        doomed = self.processes(run_id)
        until(lambda: self.runner(run_id, program), "the runner").send_signal(signal.SIGKILL)
        until(lambda: not any(map(alive, doomed)), "the run's processes to die with it")

    def leftovers(self, ids):
        sockets = [path for path in socket_folder().iterdir() if path.name.partition(".")[0] in ids]
        work = [path for run_id in ids for path in self.state.glob(f"work/{run_id}*")]
        return [*sockets, *work, *(p for run_id in ids for p in self.processes(run_id))]


def words_of(process):
    """Its command line, or nothing if it has ended since it was listed."""
    with suppress(psutil.Error):
        return process.cmdline()
    return []


def alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Terminal:
    """A real terminal to type into and read: a tmux server of the test's own."""

    def __init__(self, world, command, size=(120, 50)):
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", f"/tmp/test-{os.urandom(6).hex()}"]
        self._env = world.env
        dimensions = ("-x", str(size[0]), "-y", str(size[1]))
        self._call("new-session", "-d", *dimensions, f"{command}; echo EXIT=$?; exec cat")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._call("kill-server")
        os.unlink(self._tmux[-1])

    def _call(self, *args):
        done = subprocess.run([*self._tmux, *args], env=self._env, capture_output=True, check=True)
        return done.stdout.decode()

    def screen(self, *options):
        return self._call("capture-pane", "-p", *options)

    def shows(self, *texts):
        try:
            return until(lambda: next((text for text in texts if text in self.screen()), None))
        except AssertionError:
            raise AssertionError(f"{texts} never appeared on:\n{self.screen()}") from None

    def press(self, *keys):
        self._call("send-keys", *keys)

    def press_until(self, text, *keys):
        """Keys that come too close together are taken for a paste, so this goes on trying."""
        until(lambda: [self.press(key) for key in keys] and text in self.screen(), text)

    def paste(self, text):
        self._call("set-buffer", text, ";", "paste-buffer", "-p", "-d")
