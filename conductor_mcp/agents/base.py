"""The one idea of an agent: given a seat, a prompt and a model, it returns a valid instance."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import ClassVar, TypeVar

import anyio
from pydantic import ValidationError

from conductor_mcp.agents.activity import Activity, NoValidAnswer
from conductor_mcp.agents.channel import Channel, RpcError
from conductor_mcp.agents.schema import Json
from conductor_mcp.agents.seat import Seat
from conductor_mcp.records.answers import Answer, Receipt
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Fault, explain
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.steps import Conversation
from conductor_mcp.system.child import Child, Launch
from conductor_mcp.system.environment import find
from conductor_mcp.system.text import one_line

A = TypeVar("A", bound=Answer)
MAX_ANSWERS = 3
_INTERRUPT_SECONDS, _SAVE_SECONDS = 0.7, 5


class Agent(ABC):
    name: ClassVar[AgentName]
    title: ClassVar[str]
    install_hint: ClassVar[str]
    login_hint: ClassVar[str]
    history_row: ClassVar[bytes]
    """Marks the transcript's rows that the model will see again. Others only log or queue."""
    needs: ClassVar[Sequence[str]] = ()
    """Programs that the agent's own sandbox needs on Linux."""

    def __init__(self, seat: Seat, conversation: Conversation | None = None) -> None:
        executable = self.locate(seat.settings)
        if executable is None:
            raise Fault("agent_unavailable", self.not_found(seat.settings))
        self.seat = seat
        self.executable = executable
        self.conversation = conversation or Conversation()
        self.activity = Activity(seat, self.name, self.title)
        self._channel: Channel | None = None
        self._greeted = self._in_turn = False
        seat.private.mkdir(parents=True, exist_ok=True)

    @classmethod
    def locate(cls, settings: Settings) -> str | None:
        return find(cls.override(settings) or cls.name, settings)

    @classmethod
    def override(cls, settings: Settings) -> str | None:
        """The program that the user has asked for."""
        return settings.programs.get(cls.name)

    @classmethod
    def not_found(cls, settings: Settings) -> str:
        place = f" at {override}" if (override := cls.override(settings)) else ""
        return f"{cls.title} was not found{place}. {cls.install_hint}"

    @classmethod
    def usable(cls, settings: Settings) -> bool:
        """Whether it is worth starting. A login can be kept where we cannot see it."""
        return cls.locate(settings) is not None

    @classmethod
    @abstractmethod
    def key_names(cls, settings: Settings) -> list[str]:
        """The variables from which it may take a key."""

    @classmethod
    @abstractmethod
    def login_files(cls, settings: Settings) -> list[Path]:
        """The files that may hold its login, which no command may read."""

    @classmethod
    def has_login(cls, settings: Settings) -> bool:
        return any(map(settings.env.get, cls.key_names(settings)))

    @abstractmethod
    def launch(self, answer: type[Answer]) -> Launch:
        """Write the files that the process needs, and say how to start it."""

    @abstractmethod
    async def _greet(self, channel: Channel) -> None:
        """What is said once to each process, before the model is asked anything."""

    @abstractmethod
    async def _turn(self, channel: Channel, prompt: str, answer: type[Answer]) -> object:
        """Run one turn to its end, and return what was handed in, if anything."""

    @abstractmethod
    async def _steer(self, channel: Channel, text: str) -> bool:
        """Pass text into the running turn, if one is running."""

    @abstractmethod
    def _transcripts(self) -> Iterable[Path]:
        """The agent's own files on this conversation."""

    @classmethod
    def has_interface(cls) -> bool:
        return cls.interface is not Agent.interface

    def interface(self) -> Launch:
        """How to open the conversation for a person. Not every agent can."""
        raise NotImplementedError

    def start(self, answer: type[Answer], started: Child | None = None) -> Channel:
        """Start the process early, so that it is ready by the time it is asked.

        `started` is one that was made from `launch` earlier still.
        """
        if self._channel is None:
            if self.conversation.id and not self.remembers(""):
                self.conversation = Conversation()  # It ended before anything was saved.
            try:
                self._channel = Channel(self.title, started or Child(**self.launch(answer)))
            except OSError as error:
                raise Fault("agent_unavailable", f"{self.title} cannot start: {error}") from None
        return self._channel

    async def ask(
        self, prompt: str, answer: type[A], check: Callable[[A], str | None] = lambda _: None
    ) -> A:
        """Send the prompt, and send back an answer that is invalid or that `check` objects to."""
        self.activity.steps = 0
        for _ in range(MAX_ANSWERS):
            handed_in = await self._supervised_turn(prompt, answer)
            problem: str | None = "nothing was handed in"
            try:
                if handed_in is not None:
                    as_text = isinstance(handed_in, str)
                    parse = answer.model_validate_json if as_text else answer.model_validate
                    instance = parse(handed_in)  # type: ignore[arg-type]
                    if (problem := check(instance)) is None:
                        return instance
            except ValidationError as error:
                problem = explain(error)
            self.activity.tell("invalid", f"Sent the answer back: {problem}")
            how = self._how_to_answer(answer)
            prompt = f"Your answer cannot be used: {problem}. Hand it in again, whole, {how}."
        raise NoValidAnswer(self.title, str(problem))

    async def try_out(self) -> None:
        """Start and stop, exactly as for a run. Raises Fault if a run could not."""
        try:
            with anyio.move_on_after(30):
                await self._try_out(self.start(Receipt))
                return
            raise Fault("agent_unavailable", f"{self.title} does not answer. {self.install_hint}")
        except Fault as fault:
            hint = f". It may be too old. {self.install_hint}" if fault.transient else ""
            raise Fault(fault.code, f"{fault}{hint}") from None
        finally:
            await self.close()

    async def steer(self, text: str) -> bool:
        return self._channel is not None and await self._steer(self._channel, text)

    def remembers(self, text: str) -> bool:
        """Whether the saved conversation holds this ASCII text."""
        wanted = text.encode()
        for path in self._transcripts() if self.conversation.id else ():
            with path.open("rb") as rows:
                if any(
                    wanted in row and self.history_row in row and row[-1:] == b"\n" for row in rows
                ):
                    return True
        return False

    async def forget(self) -> None:
        """Make the next `ask` open a fresh conversation."""
        await self.close()
        self.conversation = Conversation()

    async def close(self) -> None:
        """End the process. The next `ask` starts another, on the same conversation."""
        channel, self._channel = self._channel, None
        self._greeted = False
        grace, self._in_turn = _INTERRUPT_SECONDS if self._in_turn else _SAVE_SECONDS, False
        if channel:
            await channel.close(grace if self.seat.writes else 0)

    async def _try_out(self, channel: Channel) -> None:
        await self._greet(channel)

    def _how_to_answer(self, answer: type[Answer]) -> str:
        return f"as your structured final answer ({answer.tool})"

    async def _supervised_turn(self, prompt: str, answer: type[Answer]) -> object:
        channel = self.start(answer)
        with self.activity.watched():
            self._in_turn = True
            if not self._greeted:
                await self._greet(channel)
                self._greeted = True
            handed_in = await self._turn(channel, prompt, answer)
            self._in_turn = False
        return handed_in

    def _dispatch(self, handle: Callable[[Json], None], message: Json) -> None:
        try:
            handle(message)
        except (LookupError, TypeError, AttributeError, ValueError):
            return  # An event in a shape that this version does not know.

    def _retrying(self, cause: str, status: int | None) -> None:
        self.activity.tell("retry", f"Retrying the model: {cause}")
        # One refusal may be a token that is being renewed. The agents would retry for minutes.
        self.activity.refusals += status == 401
        if self.activity.refusals > 1:
            raise self._auth_fault(cause)

    def _auth_fault(self, cause: str) -> Fault:
        return Fault("auth", f"{self.title} cannot log in: {one_line(cause)}. {self.login_hint}")

    async def _resume(self, channel: Channel, method: str, params: Json) -> Json:
        try:
            return await channel.call(method, params)
        except RpcError:
            self.conversation = Conversation()  # It is damaged, so the restart opens a new one.
            raise

    def _joined(self, conversation_id: str) -> None:
        self.conversation.id = conversation_id
        self.seat.save(self.conversation)
