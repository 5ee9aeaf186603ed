"""A script for each role. It keeps no state, so it also serves agents that crash and resume."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from conductor_mcp.demo.model import HttpError, Reply
from conductor_mcp.demo.wire import Call, Json, Question, Say


@dataclass(frozen=True)
class Shell:
    command: str


Step = Shell | Reply | Json | Callable[[Question], "Step"]
"""A dictionary is handed in as the answer. A function decides when the question comes."""

_ROLES = ("plan", "review", "peer_plan", "comparison", "lesson")
_TURN_START = re.compile(r"This is attempt \d+|## From the user|You were interrupted")


def plan(*criteria: str | Json, agent: str = "claude", **fields: object) -> Json:
    """A plan whose criteria c1, c2... are these commands, or these fields."""
    given = [{"command": each} if isinstance(each, str) else each for each in criteria]
    return {
        "agent": agent,
        "agent_reason": "It suits the task.",
        "task_summary": "Do as the prompt says.",
        "implementation_steps": ["Make the change."],
        "expects_changes": True,
        "acceptance_criteria": [
            {"id": f"c{n}", "description": "The task is done."} | each
            for n, each in enumerate(given or [{}], 1)
        ],
    } | fields


def approve(question: Question, **fields: object) -> Json:
    """A review that passes whatever it is asked to judge."""
    asked = question.text.rpartition("## For you to judge\n")[2].partition("\n\n")[0]
    checks = [
        {"criterion_id": name, "passed": True, "evidence": "Seen in the diff."}
        for name in re.findall(r"^- (\S+):", asked, re.MULTILINE)
    ]
    return {"summary": "The work does the task.", "remaining_issues": [], "checks": checks} | fields


def receipt(status: str = "ready_for_verification", **fields: object) -> Json:
    return {"status": status, "summary": "Done."} | fields


def role_of(question: Question) -> str:
    if "[conductor-work]" in question.text:
        return "work"
    named = re.search(rf"`submit_({'|'.join(_ROLES)})`", question.text)
    return named[1] if named else "other"


def agent_of(question: Question) -> str:
    if question.from_codex:
        return "codex"
    return "claude" if "x-claude-code-session-id" in question.headers else "dsh"


@dataclass
class Script:
    """`work` has a list of steps for each attempt; the last serves any further attempts.

    A turn that runs out of steps ends with a plain receipt.
    """

    work: Sequence[Sequence[Step]] = ((),)
    plan: Step = field(default_factory=plan)
    review: Step = approve
    others: Mapping[str, Step] = field(default_factory=dict)

    def __call__(self, question: Question) -> Reply:
        role = role_of(question)
        steps = {"plan": self.plan, "review": self.review, **self.others}
        step = steps.get(role) or (next_step(question, self.work) if role == "work" else Say("{}"))
        while callable(step):
            step = step(question)
        if isinstance(step, Say | Call | HttpError):
            return step
        agent = agent_of(question)
        if isinstance(step, Shell):
            if agent == "codex":
                return Call("exec_command", {"cmd": step.command, "yield_time_ms": 30_000})
            return Call("Bash" if agent == "claude" else "bash", {"command": step.command})
        if agent == "codex":
            return Say(json.dumps(step))
        tool = "submit_receipt" if role == "work" else f"submit_{role}"
        return Call("StructuredOutput" if agent == "claude" else tool, step)


def next_step(question: Question, attempts: Sequence[Sequence[Step]]) -> Step:
    attempt = int(re.findall(r"This is attempt (\d+)", question.text)[-1])
    steps, taken = attempts[min(attempt, len(attempts)) - 1], 0
    for entry in question.history:
        taken = taken + 1 if entry is None else 0 if _TURN_START.search(entry) else taken
    if taken < len(steps):
        return steps[taken]
    return steps[-1] if steps and isinstance(steps[-1], dict) else receipt()
