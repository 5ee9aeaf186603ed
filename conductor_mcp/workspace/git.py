"""Running git with an environment of our making."""

import os
import re
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

import anyio

from conductor_mcp.records.errors import Fault


class GitError(Fault):
    def __init__(self, message: str) -> None:
        super().__init__("cannot_verify", message)


@dataclass(frozen=True)
class Git:
    program: str
    cwd: Path
    env: Mapping[str, str]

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
        source: IO[bytes] | None = None,
        to: IO[bytes] | None = None,
    ) -> bytes:
        result = await anyio.run_process(
            [self.program, *args],
            input=input or None,
            stdin=None if input else source or subprocess.DEVNULL,
            stdout=to or subprocess.PIPE,
            cwd=self.cwd,
            env=self.env,
            check=False,
        )
        if result.returncode:
            cause = result.stderr.decode(errors="backslashreplace").strip()[-2000:]
            raise GitError(cause or f"git exited with {result.returncode}")
        return result.stdout or b""

    async def line(self, *args: str | Path, input: bytes = b"") -> str:
        return os.fsdecode(await self(*args, input=input)).removesuffix("\n")

    async def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", await self.line("--version"))[:2]))

    async def names(self, *args: str | Path) -> list[str]:
        return os.fsdecode(await self(*args)).split("\0")[:-1]


def nul_separated(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\0" for item in items))
