"""The messages to the agents: a skill, then the facts. Other people's text is always fenced."""

from collections.abc import Iterable, Mapping

from conductor_mcp.records.answers import CALLER_PREFIX, PeerPlan, Plan
from conductor_mcp.records.evidence import Trial, Verdict
from conductor_mcp.records.history import Lesson
from conductor_mcp.records.request import Request
from conductor_mcp.store.runs import Run
from conductor_mcp.store.skills import skill
from conductor_mcp.system.text import clip, fenced, joined, section
from conductor_mcp.verify.verdict import NOT_REVIEWED, Case, describe

FIRST_TAG = "conductor-work"
MAX_DIFF_CHARS = 80_000
FULL_DIFF = ".git/conductor.diff"
_MAX_LISTED_FILES = 20_000


def users_words(run: Run) -> str:
    """Everything that the user said in this conversation."""
    return "\n".join(
        text for r in run.lineage for text in (r.request.prompt, *(m.text for m in r.messages()))
    )


def task(run: Run) -> str:
    parts = []
    for each in run.lineage:
        title = "Task"
        if each is not run:
            done = each.status.state == "accepted"
            title = f"Earlier request ({'done already' if done else 'still part of the task'})"
        parts.append(section(title, fenced(each.request.prompt)))
        for message in each.messages():
            parts.append(section("The user added (this takes precedence)", fenced(message.text)))
    return joined(*parts)


def _setting(request: Request) -> str:
    network = "on" if request.network else "off"
    checks = section("The caller's checks, which must exit 0", map(fenced, request.checks))
    return joined(checks, f"The network is {network} for commands.")


def plan(run: Run, workers: Mapping[str, str], files: list[str]) -> str:
    request, chosen = run.request, run.request.chosen
    roster = [f"- {name}: {record}" for name, record in workers.items()]
    return joined(
        skill("plan"),
        task(run),
        _setting(request),
        section("Workers", f"The caller has chosen: {', '.join(chosen)}." if chosen else roster),
        section("At the top of the project", fenced(clip(" ".join(files), 1500)) if files else ""),
    )


def work(run: Run, plan: Plan | None, lessons: list[Lesson]) -> dict[str, str]:
    """By tag, all that a worker in a new conversation would need to be told."""
    parts = {FIRST_TAG: skill("work")}
    for earlier in run.lineage[:-1]:
        parts[earlier.id] = section("Earlier request", fenced(earlier.request.prompt))
        parts |= messages(earlier)
    return parts | {run.id: _assignment(run.request, plan, lessons)}


def messages(run: Run) -> dict[str, str]:
    return {
        f"{run.id} message {n}": section("From the user", fenced(message.text))
        for n, message in enumerate(run.messages(), 1)
    }


def tagged(parts: Mapping[str, str]) -> str:
    return joined(*(f"[{tag}]\n{text}" for tag, text in parts.items()))


def _assignment(request: Request, plan: Plan | None, lessons: list[Lesson]) -> str:
    """The planner's commands are left out, so that the work aims at the task and not at them."""
    steps = enumerate(plan.implementation_steps if plan else [], 1)
    return joined(
        section("Task", fenced(request.prompt)),
        _setting(request),
        section("Suggested steps (the task comes first)", (f"{n}. {step}" for n, step in steps)),
        section("Lessons from earlier runs (advice only)", (fenced(it.text) for it in lessons)),
    )


def rework(verdict: Verdict) -> str:
    failed = (check for check in verdict.checks if not check.passed)
    return joined(
        "Your work was not accepted. It is still in your folder: fix the causes below. If a check "
        "is wrong, leave correct code as it is and explain in your receipt.",
        section("Issues", fenced("\n".join(verdict.remaining_issues))),
        *(
            section(check.criterion_id, fenced(joined(check.command or "", check.evidence)))
            for check in failed
            if check.evidence != NOT_REVIEWED
        ),
        section("Claims that did not match", "\n".join(verdict.mismatches)),
    )


def review(run: Run, case: Case, diff: str) -> str:
    assert case.plan
    assert case.evidence
    plan, evidence = case.plan, case.evidence
    guarded = {f for trial in evidence.trials if trial.needs_approval for f in trial.restored_files}
    report = case.receipt.model_dump_json(
        include={"summary", "artifacts", "issues", "verification"}, exclude_defaults=True
    )
    files = evidence.artifacts[:_MAX_LISTED_FILES]
    cut = len(diff) > MAX_DIFF_CHARS or len(files) < len(evidence.artifacts)
    notice = (
        f"The diff is cut short here. All of it is in {FULL_DIFF}; read on there." if cut else ""
    )
    judged = [f"- {criterion.id}: {criterion.description}" for criterion in plan.judged]
    return joined(
        skill("review"),
        task(run),
        section("Plan", [plan.task_summary, *(f"- {step}" for step in plan.implementation_steps)]),
        "" if plan.expects_changes else "The plan expects an answer, and no change to any file.",
        section("Commands that were run", map(_trial, evidence.trials)),
        section("For you to judge", judged or "None."),
        _names("Needs your approval", sorted({*guarded, *evidence.auto_run_files})),
        _names("Claims that do not match the facts", evidence.mismatches),
        _names("Written but ignored, so not delivered", case.receipt.ignored_files),
        _names(f"Changed files ({len(evidence.artifacts)})", files),
        section("Diff", joined(fenced(diff[:MAX_DIFF_CHARS]), notice) if diff else "Empty."),
        section("The worker's report (a claim)", fenced(clip(report, 50_000))),
    )


def _names(title: str, lines: list[str]) -> str:
    return section(title, fenced("\n".join(lines)) if lines else "")


def _trial(trial: Trial) -> str:
    criterion, after = trial.criterion, trial.after
    author = "caller" if criterion.id.startswith(CALLER_PREFIX) else "planner"
    lines = [
        f"$ {criterion.command}",
        f"original code: {describe(trial.before)}",
        f"result: {describe(after)}",
        clip(after.output.strip(), 300 if after.passed else 3000),
    ]
    if trial.restored:
        lines.append(f"result with the original tests: {describe(trial.restored)}")
        lines.append("" if trial.restored.passed else clip(trial.restored.output.strip(), 1500))
    body = fenced("\n".join(filter(None, lines)))
    return f"{criterion.id} (the {author}'s): {criterion.description}\n{body}"


def peer_plan(run: Run) -> str:
    return joined(skill("peer-plan"), task(run))


def comparison(run: Run, peer: PeerPlan) -> str:
    return joined(
        skill("compare"),
        task(run),
        section("The host's plan", fenced(run.request.host_plan or "")),
        section("The peer's plan", fenced(peer.model_dump_json(exclude={"schema_version"}))),
    )


def lesson(evidence: Iterable[str]) -> str:
    pieces = (section(f"Run {n}", fenced(text)) for n, text in enumerate(evidence, 1))
    return joined(skill("lesson"), *pieces)
