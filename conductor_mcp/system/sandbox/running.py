"""Running one shell command in a sandbox, with bounded time and output."""

import codecs
from collections.abc import Callable, Mapping

import anyio

from conductor_mcp.records.errors import Fault
from conductor_mcp.system.child import Child
from conductor_mcp.system.environment import shell
from conductor_mcp.system.sandbox.base import Sandbox
from conductor_mcp.system.text import one_line

_STARTED = "\x06"
_TRIES = 3


class _Output:
    """The first quarter and the last three of `limit` characters."""

    def __init__(self, limit: int, watch: Callable[[str], None]) -> None:
        self.head = self._tail = ""
        self._head_chars, self._tail_chars = limit // 4, limit - limit // 4
        self._watch = watch
        self._length = 0

    async def read(self, child: Child) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        while chunk := await child.receive():
            text = decode(chunk)
            self._watch(text if self._length else text.removeprefix(_STARTED))
            self._length += len(text)
            room = self._head_chars - len(self.head)
            self.head += text[:room]
            self._tail = (self._tail + text[room:])[-self._tail_chars :]

    def __str__(self) -> str:
        cut = self._length - len(self.head) - len(self._tail)
        return self.head + (f"\n[{cut} characters cut]\n" if cut else "") + self._tail


async def run_in(
    sandbox: Sandbox,
    command: str,
    seconds: float,
    chars: int,
    env: Mapping[str, str] | None = None,
    watch: Callable[[str], None] = lambda _: None,
) -> tuple[int | None, str]:
    """The exit code, or None if the time ran out, and the output. `watch` sees all of it.

    Raises Fault if the sandbox itself does not start, which says nothing about the command.
    """
    argv = ["/bin/sh", "-c", f'printf "{_STARTED}"; exec "$@"', "sh", shell(), "-c", command]
    env = env or sandbox.command_env
    # What is to be hidden is looked up for each try: a socket may go before it can be covered.
    for _ in range(_TRIES):
        output = _Output(chars, watch)
        child = Child(sandbox.around_command(argv), env, str(sandbox.checkout), one_stream=True)
        exit_code = await _follow(child, output, seconds)
        if exit_code is None or _STARTED in output.head:
            return exit_code, str(output).replace(_STARTED, "", 1)
    message = f"The sandbox did not start: {one_line(str(output), 600)}. Run: conductor-mcp doctor"
    raise Fault("cannot_verify", message)


async def _follow(child: Child, output: _Output, seconds: float) -> int | None:
    exit_code = None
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
    return exit_code
