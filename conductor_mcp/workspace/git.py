"""Running git with an environment of our making."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

from anyio.to_thread import run_sync

from conductor_mcp.records.errors import Fault


class GitError(Fault):
    def __init__(self, message: str) -> None:
        super().__init__("cannot_verify", message)


@dataclass(frozen=True)
class Git:
    program: str
    cwd: Path
    env: Mapping[str, str]

    @property
    def index(self) -> Path:
        return Path(self.env["GIT_INDEX_FILE"])

    def drop_stale_lock(self) -> None:
        """Call when no other git can be using the index. One that was killed leaves its lock."""
        self.index.with_suffix(".lock").unlink(missing_ok=True)

    def using(self, *, index: Path | None = None, folder: Path | None = None) -> Self:
        env = dict(self.env)
        if index:
            env["GIT_INDEX_FILE"] = str(index)
        if folder:
            env["GIT_WORK_TREE"] = str(folder)
        return replace(self, cwd=folder or self.cwd, env=env)

    async def __call__(
        self,
        *args: str | Path,
        input: bytes = b"",
        to: IO[bytes] | None = None,
    ) -> bytes:
        # A run makes some forty calls, and asyncio's subprocesses would double the cost of each.
        git = subprocess.Popen(
            [self.program, *args],
            stdin=subprocess.PIPE if input else subprocess.DEVNULL,
            stdout=to or subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=self.cwd,
            env=self.env,
        )
        try:
            output, errors = await run_sync(git.communicate, input or None, abandon_on_cancel=True)
        finally:
            git.terminate()  # It removes its lock files first.
            git.wait()
        if git.returncode:
            cause = errors.decode(errors="backslashreplace").strip()[-2000:]
            raise GitError(cause or f"git exited with {git.returncode}")
        return output or b""

    async def line(self, *args: str | Path, input: bytes = b"") -> str:
        return os.fsdecode(await self(*args, input=input)).removesuffix("\n")

    async def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", await self.line("--version"))[:2]))

    async def names(self, *args: str | Path) -> list[str]:
        return os.fsdecode(await self(*args)).split("\0")[:-1]

    async def feed(self, *args: str, lines: Iterable[str]) -> None:
        """Run a command whose last option reads these lines, unless there are none."""
        if data := os.fsencode("".join(f"{line}\0" for line in lines)):
            await self(*args[:-1], "-z", args[-1], input=data)
