"""Running one check, and learning which tests it ran."""

import shutil
import subprocess
import time
from dataclasses import dataclass, replace

from conductor_mcp.records.evidence import Outcome
from conductor_mcp.system.environment import shell
from conductor_mcp.system.files import remove
from conductor_mcp.system.sandbox import Sandbox
from conductor_mcp.system.sandbox.running import run_in
from conductor_mcp.system.text import one_line, printable
from conductor_mcp.verify.inventory import Inventory
from conductor_mcp.verify.runners import PROBES, OutputReader, probe_variables, take_inventory

_OUTPUT_CHARS = 8000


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
    sandbox = replace(sandbox, check=command)
    reader, started = OutputReader(), time.monotonic()
    exit_code, output = await run_in(sandbox, command, seconds, _OUTPUT_CHARS, env, reader.feed)
    direct = reports.is_dir() and not reports.is_symlink()
    tests = take_inventory(reports, reader.lines, sandbox.root) if direct else Inventory()
    output = sandbox.environment.redact(printable(output))
    return Execution(command, exit_code, output, round(time.monotonic() - started, 3), tests)
