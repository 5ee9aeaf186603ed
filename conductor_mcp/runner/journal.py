"""The runner's voice: status.json, events.jsonl and the pane."""

import os
from contextlib import suppress
from typing import Any

from conductor_mcp.prose.screen import coloured, render
from conductor_mcp.records.base import AgentName, Role, now
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.status import Candidate, Event, State, Usage
from conductor_mcp.store.runs import Run
from conductor_mcp.system.text import one_line, printable

MAX_LOG_BYTES = 20_000_000
_VERBS = {"command": "runs ", "edit": "edits ", "read": "reads "}


class Journal:
    def __init__(self, run: Run, settings: Settings) -> None:
        self.status = run.status
        self.pane_is_ours = True
        self._run = run
        self._prices = settings.prices
        self._logged = run.events.stat().st_size if run.events.exists() else 0

    def enter(self, state: State, activity: str, **changes: Any) -> None:
        """Change state. The event is logged first, so that a reader who sees the end has it all."""
        self._log(Event(kind="state", state=state, text=activity))
        self.update(state=state, activity=one_line(activity), **changes)

    def update(self, **changes: Any) -> None:
        status, time = self.status, now()
        spent = status.phase_seconds.get(status.state, 0) + (time - status.updated).total_seconds()
        changes |= {"updated": time, "phase_seconds": status.phase_seconds | {status.state: spent}}
        self.status = status.model_copy(update=changes)
        self._run.publish(self.status, new_state="state" in changes)

    def emit(self, event: Event) -> None:
        if self.status.settled:  # The run may be another runner's by now.
            return
        self._log(event)
        in_front = event.source == "worker" or self.status.state != "working"
        if event.kind != "output" and (in_front or event.kind == "retry"):
            speaker = f"{event.agent}: " if event.agent else ""
            self.update(activity=one_line(speaker + _VERBS.get(event.kind, "") + event.text))

    def note(self, text: str) -> None:
        self.emit(Event(kind="note", text=text))

    def retrying(self, text: str) -> None:
        self.emit(Event(kind="retry", text=text))

    def spend(self, role: Role, agent: AgentName, usage: Usage) -> None:
        if usage.cost_usd is None and (price := self._prices.get(agent)):
            cost = usage.input_tokens * price.input + usage.output_tokens * price.output
            usage.cost_usd = (cost + usage.cached_tokens * price.cached) / 1e6
        if role == "worker":
            self.candidate(agent).usage += usage
        self.status.usage[role] = self.status.usage.get(role, Usage()) + usage

    def candidate(self, agent: AgentName) -> Candidate:
        return self.status.candidates.setdefault(agent, Candidate())

    def _log(self, event: Event) -> None:
        if self._logged > MAX_LOG_BYTES and not event.state:
            return
        event.text = printable(event.text)
        self._append(event)
        if self._logged > MAX_LOG_BYTES and not event.state:
            self._append(Event(kind="note", text="The log is full; only changes of state follow."))

    def _append(self, event: Event) -> None:
        line, text = event.model_dump_json(exclude_none=True) + "\n", render(event)
        for path, content in ((self._run.events, line), (self._run.screen, text)):
            with path.open("ab") as file:
                file.write(content.encode())
        self._logged += max(len(line), len(text))
        if self.pane_is_ours:
            with suppress(OSError):
                os.write(1, coloured(event, text).encode())
