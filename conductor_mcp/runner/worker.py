"""One worker: its checkout, its conversation, and what has been said in it."""

import secrets
from functools import cached_property
from typing import Any

import anyio

from conductor_mcp.agents import AGENTS
from conductor_mcp.agents.base import Agent
from conductor_mcp.records.answers import Receipt
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.errors import Fault
from conductor_mcp.records.evidence import Attempt, StoredReceipt, Verdict
from conductor_mcp.records.history import Lessons
from conductor_mcp.records.steps import Conversation, Snapshot, StoredPlan
from conductor_mcp.runner import briefs
from conductor_mcp.runner.clock import Clock
from conductor_mcp.runner.site import Site
from conductor_mcp.store.lessons import LessonBook
from conductor_mcp.store.runs import Run
from conductor_mcp.store.skills import skill
from conductor_mcp.system.bell import Bell
from conductor_mcp.system.tasks import background
from conductor_mcp.system.terminal import lent_to_a_person
from conductor_mcp.system.text import fenced
from conductor_mcp.verify.bench import set_up
from conductor_mcp.workspace.checkout import Checkout

MAX_RESTARTS = 2
_GO_ON = "You were interrupted. Your files are as you left them. Go on, and end with your receipt."
_BY_PERSON = "A person took over the session and finished the work. There is no report."


class Worker:
    """Each thing that it is told carries a tag. After a crash the agent's own transcript shows
    which tags arrived, so nothing is said twice and nothing is left out.
    """

    def __init__(self, site: Site, name: AgentName, snapshot: Snapshot, clock: Clock) -> None:
        self.name = name
        self.checkout = Checkout(site.workspace, snapshot, site.sandbox(name))
        self.agent: Agent | None = None
        self._site, self._run = site, site.run
        self._snapshot = snapshot
        self._clock = clock
        self._ready = site.run.work / name / "ready"
        self._starting, self._steering = anyio.Lock(), anyio.Lock()
        self._told: set[str] | None = None
        self._restarts = 0

    @property
    def has_begun(self) -> bool:
        return self._ready.exists()

    async def start(self) -> Agent:
        async with self._starting:
            if self.agent is None:
                await self._prepare_checkout()
                shelves = (run.of_agent(self.name) for run in reversed(self._run.lineage))
                conversation = next(filter(None, (s.get(Conversation) for s in shelves)), None)
                save = self._run.of_agent(self.name).put
                seat = self._site.seat("worker", self.name, self.checkout.sandbox, save)
                self.agent = AGENTS[self.name](seat, conversation)
            self.agent.start(Receipt)
            return self.agent

    async def work(self, number: int, previous: Verdict | None) -> StoredReceipt:
        """The attempt's receipt: the one on record, unless the user has said more since."""
        shelf = self._run.attempt(self.name, number)
        attempt, stored = shelf.get(Attempt), shelf.get(StoredReceipt)
        answered = attempt and stored and stored.token == attempt.token
        current = stored and stored.messages_heard == len(self._run.messages())
        handed_over = (
            stored and stored.status == "needs_input" and self._run.take_over_flag.exists()
        )
        if stored and answered and current and not handed_over:
            return stored
        if attempt is None or answered:
            attempt = shelf.put(Attempt(token=secrets.token_hex(8)))
        of = f"attempt {number} of {self._site.request.max_attempts}"
        activity = f"{AGENTS[self.name].title} is working ({of})"
        self._site.journal.enter("working", activity, agent=self.name, attempt=number)
        feedback = briefs.rework(previous) if previous else ""
        parts = self._briefing() | {f"{self._run.id} attempt {number}": feedback}
        parts[attempt.token] = f"This is {of}."
        receipt, heard = await self._converse(parts, number)
        tree = await self.checkout.capture()
        claims = receipt or Receipt(status="ready_for_verification", summary=_BY_PERSON)
        claims.artifacts = [p.removeprefix(f"{self.checkout.path}/") for p in claims.artifacts]
        return shelf.put(
            StoredReceipt(
                **claims.__dict__,
                token=attempt.token,
                tree=tree,
                messages_heard=heard,
                commands=dict(list(self.agent.commands.items() if self.agent else [])[-500:]),
                ignored_files=await self.checkout.ignored_files(),
                by_person=receipt is None,
            )
        )

    async def close(self) -> None:
        self._told = None
        if self.agent:
            await self.agent.close()

    async def _prepare_checkout(self) -> None:
        if self.has_begun:
            self.checkout.furnish()
            return
        await self.checkout.reset(self._snapshot.start)
        await set_up(self._site.workspace, self.checkout, self._site.settings.check_timeout_seconds)
        self._ready.touch()

    def _briefing(self) -> dict[str, str]:
        """By tag, all that a new conversation would need to be told."""
        parts = {"conductor-work": skill("work")}
        for earlier in self._run.lineage[:-1]:
            parts[earlier.id] = briefs.section("Earlier request", fenced(earlier.request.prompt))
            parts |= _messages(earlier)
        request = self._site.request
        plan = self._run.get(StoredPlan) if request.agent == "auto" else None
        return parts | {self._run.id: briefs.assignment(request, plan, self._lessons.lessons)}

    @cached_property
    def _lessons(self) -> Lessons:
        lessons = Lessons(lessons=LessonBook(self._site.workspace.trees.folder).lessons)
        return self._run.put(lessons) if lessons.lessons else lessons

    async def _converse(self, parts: dict[str, str], number: int) -> tuple[Receipt | None, int]:
        """Take turns until the worker has heard everything. No receipt means a person finished."""
        while True:
            try:
                agent = await self.start()
                said = parts | _messages(self._run)
                if self._told is None:
                    self._told = {tag for tag in said if agent.remembers(f"[{tag}]")}
                news = {tag: text for tag, text in said.items() if text and tag not in self._told}
                prompt = _tagged(news) or _GO_ON
                self._told |= set(news)
                self._record_prompt(number, prompt)
                receipt = await self._turn(agent, prompt, self._told)
            except Fault as fault:
                await self.close()
                if not fault.transient or self._restarts == MAX_RESTARTS:
                    raise
                self._restarts += 1
                self._site.journal.retrying(f"Restart {self._restarts} of {MAX_RESTARTS}: {fault}")
                continue
            heard = self._told.intersection(messages := _messages(self._run))
            if receipt is None and not await self._hand_to_person(agent):
                continue
            if receipt is None or len(heard) == len(messages):
                return receipt, len(heard)

    def _record_prompt(self, number: int, prompt: str) -> None:
        shelf = self._run.attempt(self.name, number)
        file = shelf.path / "task.md"
        earlier = file.read_bytes().decode() + "\n\n---\n\n" if file.exists() else ""
        shelf.put_text(file.name, earlier + prompt)

    async def _turn(self, agent: Agent, prompt: str, told: set[str]) -> Receipt | None:
        """None if a person has asked to take over."""
        if self._person_takes_over(agent):
            return None
        async with background() as tasks:
            tasks.start_soon(self._listen, agent, told, tasks.cancel_scope)
            receipt = await agent.ask(prompt, Receipt)
            async with self._steering:  # Let a message that is on its way be marked as told.
                return receipt
        return None

    async def _listen(self, agent: Agent, told: set[str], turn: anyio.CancelScope) -> None:
        with Bell(self._run.id) as bell:
            while True:
                if self._person_takes_over(agent):
                    turn.cancel()
                async with self._steering:
                    news = {
                        tag: text for tag, text in _messages(self._run).items() if tag not in told
                    }
                    if news and await agent.steer(_tagged(news)):
                        told.update(news)
                        self._site.journal.note("Passed the user's message to the worker")
                await bell.wait()

    def _person_takes_over(self, agent: Agent) -> bool:
        """Not before the conversation is saved, or the interface would have none to open."""
        return self._run.take_over_flag.exists() and agent.remembers("[conductor-work]")

    async def _hand_to_person(self, agent: Agent) -> bool:
        """Whether the person finished. If the interface failed, the work is not done."""
        journal, exit_code = self._site.journal, 1
        await self.close()
        if interface := agent.interface():
            journal.enter(
                "working", "A person has taken over; verification follows when they leave"
            )
            journal.pane_is_ours = False
            env = interface["env"] | {"TERM": "screen-256color"}
            with self._clock.stopped(), lent_to_a_person():
                streams: dict[str, Any] = {"stdout": None, "stderr": None, "check": False}
                ended = await anyio.run_process(
                    interface["argv"], env=env, cwd=interface["cwd"], **streams
                )
            journal.pane_is_ours, exit_code = True, ended.returncode
        self._run.take_over_flag.unlink(missing_ok=True)
        if exit_code:
            advice = f"Start `{self.name}` once by itself, to finish its first-run set-up."
            journal.enter("working", f"The interface exited with {exit_code}; the worker goes on")
            journal.note(advice)
        return exit_code == 0


def _messages(run: Run) -> dict[str, str]:
    return {
        f"{run.id} message {n}": briefs.section("From the user", fenced(message.text))
        for n, message in enumerate(run.messages(), 1)
    }


def _tagged(parts: dict[str, str]) -> str:
    return briefs.joined(*(f"[{tag}]\n{text}" for tag, text in parts.items()))
