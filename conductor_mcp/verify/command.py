"""Running one shell command in the sandbox, with bounded time and output."""

import codecs
import shutil
import subprocess
import time
from dataclasses import dataclass

import anyio

from conductor_mcp.records.errors import Fault
from conductor_mcp.records.evidence import Outcome
from conductor_mcp.system.child import Child
from conductor_mcp.system.environment import shell
from conductor_mcp.system.files import remove
from conductor_mcp.system.sandbox import Sandbox
from conductor_mcp.system.text import one_line, printable
from conductor_mcp.verify.inventory import Inventory
from conductor_mcp.verify.runners import PROBES, OutputReader, probe_variables, take_inventory

HEAD_CHARS, TAIL_CHARS = 2000, 6000
_STARTED = "\x06"
_SANDBOX_TRIES = 3


@dataclass(frozen=True)
class Execution:
    command: str
    exit_code: int | None
    output: str
    seconds: float
    tests: Inventory

    def outcome(self, base: "Execution | None" = None) -> Outcome:
        """What this run shows, given what the same command did on the base."""
        outcome = Outcome(
            exit_code=self.exit_code,
            output=self.output,
            seconds=self.seconds,
            tests=self.tests.summary(),
        )
        if self.exit_code == 0:
            outcome.faults = self.tests.doubts((base or self).tests, self.command)
            outcome.lost_tests = self.tests.lost_since(base.tests)[:200] if base else []
        return outcome


class _Output:
    def __init__(self) -> None:
        self.reader = OutputReader()
        self.head = self._tail = ""
        self._length = 0

    async def read(self, child: Child) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        while chunk := await child.receive():
            text = decode(chunk)
            self.reader.feed(text if self._length else text.removeprefix(_STARTED))
            self._length += len(text)
            room = HEAD_CHARS - len(self.head)
            self.head += text[:room]
            self._tail = (self._tail + text[room:])[-TAIL_CHARS:]

    def __str__(self) -> str:
        cut = self._length - len(self.head) - len(self._tail)
        return printable(self.head + (f"\n[{cut} characters cut]\n" if cut else "") + self._tail)


def syntax_error(command: str) -> str | None:
    """Parse the command without running it, so that a typo costs no attempt."""
    # It may switch on syntax as it runs, which parsing alone would not see.
    if "shopt" in command:
        return None
    parsed = subprocess.run(
        [shell(), "-n", "-c", command], env={}, capture_output=True, check=False
    )
    return one_line(parsed.stderr.decode(errors="replace")) if parsed.returncode else None


async def execute(command: str, sandbox: Sandbox, seconds: float) -> Execution:
    """Raises Fault if the sandbox itself does not start, which is no verdict on the work."""
    for name in ("probes", "reports"):
        remove(sandbox.scratch / name)
    shutil.copytree(
        PROBES, sandbox.scratch / "probes", ignore=shutil.ignore_patterns("__pycache__")
    )
    reports = sandbox.scratch / "reports"
    reports.mkdir()
    env = sandbox.command_env | {"CI": "true", "NO_COLOR": "1"}
    env["PATH"] += f":{sandbox.root}/node_modules/.bin"
    env |= probe_variables(env, sandbox.tmp / "probes", sandbox.tmp / "reports")
    argv = ["/bin/sh", "-c", f'printf "{_STARTED}"; exec "$@"', "sh", shell(), "-c", command]
    # The sandbox fails to start if a socket that it was to hide has just gone.
    for _ in range(_SANDBOX_TRIES):
        started = time.monotonic()
        exit_code, output = await _run(sandbox.around_command(argv), env, sandbox, seconds)
        if exit_code is None or _STARTED in output.head:
            direct = reports.is_dir() and not reports.is_symlink()
            tests = take_inventory(reports, output.reader.lines, sandbox.root) if direct else None
            text = sandbox.environment.redact(str(output))
            return Execution(
                command, exit_code, text, round(time.monotonic() - started, 3), tests or Inventory()
            )
    raise Fault("cannot_verify", f"The sandbox did not start: {output}. Run: conductor-mcp doctor")


async def _run(
    argv: list[str], env: dict[str, str], sandbox: Sandbox, seconds: float
) -> tuple[int | None, _Output]:
    output, exit_code = _Output(), None
    child = Child(argv, env, str(sandbox.checkout), one_stream=True)
    try:
        child.close_input()
        with anyio.move_on_after(seconds):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(output.read, child)
                exit_code = await child.wait()
                # Outside a PID namespace, a process left running can hold the pipe open.
                tasks.cancel_scope.deadline = anyio.current_time() + 2
    finally:
        child.end()
    return exit_code, output
