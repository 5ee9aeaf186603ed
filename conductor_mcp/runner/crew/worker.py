"""One worker's checkout, and its attempts: a brief goes in, and a receipt for a tree comes out."""

import secrets
from functools import cached_property

import anyio
from anyio.abc import TaskStatus

from conductor_mcp.agents import AGENTS
from conductor_mcp.prose import briefs
from conductor_mcp.records.answers import Receipt
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.evidence import Attempt, StoredReceipt, Verdict
from conductor_mcp.records.history import Lessons
from conductor_mcp.records.steps import Conversation, StoredPlan
from conductor_mcp.runner.crew.dialogue import Dialogue
from conductor_mcp.runner.site import Site
from conductor_mcp.store.lessons import LessonBook
from conductor_mcp.store.runs import Shelf
from conductor_mcp.verify.set_up import set_up

_BY_PERSON = "A person took over the session and finished the work. There is no report."
_MAX_COMMANDS = 500


class Worker:
    def __init__(self, site: Site, name: AgentName) -> None:
        self.checkout = site.checkout(name)
        self._name = name
        self._site, self._run = site, site.run
        self._ready = site.run.work / name / "ready"
        self._starting = anyio.Lock()
        self._dialogue: Dialogue | None = None

    @property
    def has_begun(self) -> bool:
        """Whether the checkout may hold its work, and so must never be reset."""
        return self._ready.exists()

    async def start(self, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> Dialogue:
        """`task_status` hears when the files are written. The set-up command may take long."""
        async with self._starting:
            if new := not self.has_begun:
                await self.checkout.reset(self._site.snapshot.start)
            task_status.started()
            if new:
                await set_up(self.checkout, self._site.settings.check_timeout_seconds)
                self._ready.touch()
            self._dialogue = self._dialogue or self._open_dialogue()
            self._dialogue.agent.start(Receipt)
            return self._dialogue

    async def work(self, number: int, previous: Verdict | None) -> StoredReceipt:
        """The attempt's receipt: the one on record, unless the user has said more since."""
        shelf = self._run.attempt(self._name, number)
        attempt, stored = shelf.get(Attempt), shelf.get(StoredReceipt)
        answered = stored if attempt and stored and stored.token == attempt.token else None
        if answered and self._is_current(answered):
            return answered
        if attempt is None or answered:
            attempt = shelf.put(Attempt(token=secrets.token_hex(8)))
        which = f"attempt {number} of {self._site.request.max_attempts}"
        activity = f"{AGENTS[self._name].title} is working ({which})"
        self._site.journal.enter("working", activity, agent=self._name, attempt=number)
        dialogue = await self.start()
        brief = briefs.work(self._run, self._plan, self._lessons.lessons)
        brief[f"{self._run.id} attempt {number}"] = briefs.rework(previous) if previous else ""
        brief[attempt.token] = f"This is {which}."
        return await self._take_receipt(dialogue, brief, attempt, shelf)

    async def close(self) -> None:
        if self._dialogue:
            await self._dialogue.close()

    async def _take_receipt(
        self, dialogue: Dialogue, brief: dict[str, str], attempt: Attempt, shelf: Shelf
    ) -> StoredReceipt:
        receipt, heard = await dialogue.carry_on(brief, shelf)
        claims = receipt or Receipt(status="ready_for_verification", summary=_BY_PERSON)
        claims.artifacts = [p.removeprefix(f"{self.checkout.path}/") for p in claims.artifacts]
        return shelf.put(
            StoredReceipt(
                **claims.__dict__,
                token=attempt.token,
                tree=await self.checkout.capture(),
                messages_heard=heard,
                commands=dict(list(dialogue.agent.activity.commands.items())[-_MAX_COMMANDS:]),
                ignored_files=await self.checkout.ignored_files(),
                by_person=receipt is None,
            )
        )

    def _is_current(self, receipt: StoredReceipt) -> bool:
        handed_over = receipt.status == "needs_input" and self._run.take_over_flag.exists()
        return receipt.messages_heard == len(self._run.messages()) and not handed_over

    def _open_dialogue(self) -> Dialogue:
        """In the conversation that this agent last had with the user, if it has had one."""
        shelves = [run.of_agent(self._name) for run in reversed(self._run.lineage)]
        conversation = next(filter(None, (shelf.get(Conversation) for shelf in shelves)), None)
        seat = self._site.seat(
            "worker", self._name, self.checkout.lend_dependencies(), shelves[0].put
        )
        return Dialogue(self._site, AGENTS[self._name](seat, conversation))

    @property
    def _plan(self) -> StoredPlan | None:
        """A worker that the caller chose starts before there is one, so it never gets the steps."""
        return self._run.get(StoredPlan) if self._site.request.agent == "auto" else None

    @cached_property
    def _lessons(self) -> Lessons:
        lessons = Lessons(lessons=LessonBook(self._site.workspace.trees.folder).lessons)
        return self._run.put(lessons) if lessons.lessons else lessons
