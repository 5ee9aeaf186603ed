"""Trying each piece that a run needs, for real, without asking any model."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from conductor_mcp.agents import AGENTS, roster
from conductor_mcp.agents.seat import Seat
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Fault, Refused
from conductor_mcp.records.settings import Settings
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.skills import SKILLS, skill
from conductor_mcp.system.environment import Environment, install_command, require
from conductor_mcp.system.sandbox import Sandbox, sandbox_kind
from conductor_mcp.system.tmux import Pane
from conductor_mcp.verify.command import execute
from conductor_mcp.workspace.origin import users_git

OLDEST_GIT = (2, 32)


@dataclass(frozen=True)
class Finding:
    piece: str
    ok: bool
    detail: str
    """What was found, or what is wrong and how to mend it."""
    needed: bool = True


@dataclass(frozen=True)
class Report:
    ready: bool
    findings: list[Finding]


def examine() -> Report:
    try:
        settings = Settings.load()
    except Refused as refusal:
        return Report(False, [Finding("settings", False, str(refusal))])
    trials = {
        "state folder": _state,
        "tmux": _tmux,
        "git": _git,
        "sandbox": _sandbox,
        "skills": _skills,
    }
    findings = [_try(piece, partial(trial, settings)) for piece, trial in trials.items()]
    agents = {
        name: _try(kind.title, partial(_agent, name, settings)) for name, kind in AGENTS.items()
    }
    optional = [_try("settings", partial(_oddities, settings)), *agents.values()]
    findings += [replace(finding, needed=False) for finding in optional]
    findings.append(_try("manager", partial(_manager, settings, agents)))
    return Report(all(finding.ok for finding in findings if finding.needed), findings)


def _try(piece: str, trial: Callable[[], str]) -> Finding:
    try:
        return Finding(piece, True, trial())
    except (Refused, Fault, OSError, subprocess.SubprocessError) as error:
        return Finding(piece, False, str(error))


def _output(*argv: str) -> str:
    return subprocess.run(
        argv, capture_output=True, text=True, check=True, timeout=30
    ).stdout.strip()


def _state(settings: Settings) -> str:
    try:
        StateFolder(settings.state_dir).create()
        with tempfile.TemporaryFile(dir=settings.state_dir, buffering=0) as file:
            file.write(bytes(100_000))
    except OSError as error:
        remedy = "Free some space, or: export CONDUCTOR_STATE_DIR=~/conductor-state"
        raise Refused("storage", f"{error}. {remedy}") from None
    return str(settings.state_dir)


def _tmux(settings: Settings) -> str:
    pane = Pane(require("tmux", settings), f"doctor-{os.getpid()}")
    pane.open(["/bin/sh", "-c", ":"], {})
    pane.socket.unlink(missing_ok=True)
    return _output(pane.tmux, "-V")


def _git(settings: Settings) -> str:
    version = anyio.run(users_git(Path("/"), settings).version)
    found, oldest = (".".join(map(str, each)) for each in (version, OLDEST_GIT))
    if version < OLDEST_GIT:
        raise Refused("missing_tool", f"git {found} is before {oldest}: {install_command('git')}")
    return f"git {found}"


def _oddities(settings: Settings) -> str:
    known = {f"CONDUCTOR_{name.upper()}" for name in Settings.names()}
    odd = [
        f"{n} is no setting" for n in settings.env if n.startswith("CONDUCTOR_") and n not in known
    ]
    odd += [f"{path} is no folder" for path in settings.workspaces if not path.is_dir()]
    if odd:
        raise Refused("invalid_settings", f"{'; '.join(odd)}. Check the spelling.")
    return str(settings.config_file) if settings.config_file.exists() else "no config file"


def _skills(_: Settings) -> str:
    try:
        for name in ("plan", "review", "work", "delegate", "peer-plan", "compare", "lesson"):
            skill(name)
    except (OSError, IndexError) as error:
        remedy = "Reinstall from your clone: uv tool install --reinstall ."
        raise Refused("missing_tool", f"{error}. {remedy}") from None
    return str(SKILLS)


def scratch_sandbox(folder: Path, settings: Settings) -> Sandbox:
    for name in ("workspace", "checkout", "scratch"):
        (folder / name).mkdir()
    return sandbox_kind(settings.sandbox)(
        workspace=folder / "workspace",
        checkout=folder / "checkout",
        scratch=folder / "scratch",
        state=settings.state_dir,
        environment=Environment.of(settings, roster.key_names(settings), "doctor"),
        secret_files=roster.secret_files(settings),
    )


def _sandbox(settings: Settings) -> str:
    if not settings.sandbox:
        return "switched off by your settings: workers and checks are not confined"
    sandbox_kind(confined=True).require(settings)
    with tempfile.TemporaryDirectory() as name:
        sandbox = scratch_sandbox(Path(name).resolve(), settings)
        ran = anyio.run(execute, "touch inside; touch ../outside", sandbox, 30)
        if not (sandbox.checkout / "inside").exists() or Path(name, "outside").exists():
            raise Refused("missing_tool", f"It does not confine as it should: {ran.output}")
        if sandbox.mounts:  # Agents start their own sandbox inside our view of the workspace.
            inner = [sandbox.environment.program("bwrap"), "--unshare-all", "--ro-bind", "/", "/"]
            nested = sandbox.around_agent([*inner, "--proc", "/proc", "true"], sandbox.root, [])
            if subprocess.run(nested, capture_output=True, check=False).returncode:
                remedy = "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
                raise Refused("missing_tool", f"bubblewrap cannot nest. On Ubuntu: {remedy}")
    return "Seatbelt" if sys.platform == "darwin" else "bubblewrap confines, and can nest"


def _agent(name: AgentName, settings: Settings) -> str:
    roster.require_agent(name, settings, to_work=True)
    with tempfile.TemporaryDirectory() as folder:
        sandbox = scratch_sandbox(Path(folder).resolve(), settings)
        seat = Seat("worker", sandbox, Path(folder, "private"), settings)
        agent = AGENTS[name](seat)
        anyio.run(agent.try_out)
        version = _output(agent.executable, "--version")
        return f"{version}; starts with our flags, and finds a login or key"


def _manager(settings: Settings, agents: dict[AgentName, Finding]) -> str:
    name = roster.choose_manager(settings)
    if not agents[name].ok:
        raise Refused("missing_tool", f"{AGENTS[name].title} would manage runs. Mend it as above.")
    return f"{AGENTS[name].title} plans and reviews"
