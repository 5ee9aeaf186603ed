"""Learning from a finished run. All of it happens after the verdict is out."""

from collections.abc import Iterator
from contextlib import suppress

from conductor_mcp.agents import AGENTS
from conductor_mcp.prose import briefs
from conductor_mcp.records.answers import LessonDraft
from conductor_mcp.records.errors import Fault, Refused
from conductor_mcp.records.evidence import Verdict
from conductor_mcp.records.history import Lesson, Retrospective
from conductor_mcp.runner.crew.advisor import Advisor
from conductor_mcp.runner.site import Site
from conductor_mcp.store.layout import digest
from conductor_mcp.store.lessons import LessonBook
from conductor_mcp.store.runs import Run
from conductor_mcp.system.files import remove
from conductor_mcp.system.text import clip, one_line


def look_back(site: Site) -> dict[str, list[str]]:
    """Write the run's one retrospective, and return the fingerprints that it lets us claim."""
    run = site.run
    if run.get(Retrospective):
        return {}
    findings = run.put(Retrospective(findings=dict(findings_of(run)))).findings
    return _book(site).count(run.id, findings) if findings else {}


def findings_of(run: Run) -> Iterator[tuple[str, str]]:
    for _, number, shelf in run.attempts():
        verdict = shelf.get(Verdict)
        for check in verdict.checks if verdict and number == 1 else []:
            if check.command and not check.passed:
                evidence = f"On the first attempt, `{check.command}` failed.\n{check.evidence}"
                yield f"check:{digest(' '.join(check.command.split()))}", clip(evidence, 1500)
        for mismatch in verdict.mismatches if verdict else []:
            if mismatch.startswith("Claimed"):
                yield f"false-claim:{digest(mismatch)}", mismatch
    if (status := run.status).error and status.error.code == "stalled":
        yield f"stall:{status.agent}", status.error.message
    for event in run.read_events(kinds=["invalid"])[0]:
        yield f"malformed:{event.source}:{event.agent}", event.text


async def learn(site: Site, claimed: dict[str, list[str]]) -> None:
    if not claimed:
        return
    run, name = site.run, site.request.manager
    run.work = run.state.work / f"{run.id}.lesson"  # The run's own may be in use again by now.
    try:
        with suppress(Fault, Refused):  # A lesson is a nicety; the count has started again.
            manager = Advisor(AGENTS[name](site.seat("manager", name, site.sandbox("empty"))))
            try:
                for fingerprint, runs in claimed.items():
                    await _write_lesson(site, manager, fingerprint, runs)
            finally:
                await manager.agent.close()
    finally:
        remove(run.work)


async def _write_lesson(site: Site, manager: Advisor, fingerprint: str, runs: list[str]) -> None:
    records = filter(None, (site.run.sibling(run_id).get(Retrospective) for run_id in runs))
    evidence = [record.findings[fingerprint] for record in records]
    draft = await manager.ask(briefs.lesson(evidence), LessonDraft)
    if text := one_line(draft.lesson, 400):
        lesson = Lesson(
            id=digest(site.run.id + fingerprint)[:8],
            workspace=str(site.request.workspace),
            text=text,
            fingerprint=fingerprint,
            runs=runs,
        )
        _book(site).add(lesson)


def _book(site: Site) -> LessonBook:
    return LessonBook(site.run.state.of_workspace(site.request.workspace))
