"""The verdict rule: a pure function of the records. What is missing or unknown is not a pass."""

from collections.abc import Sequence
from dataclasses import dataclass

from conductor_mcp.records.answers import CALLER_PREFIX, Criterion, Plan, Review
from conductor_mcp.records.base import AgentName
from conductor_mcp.records.evidence import (
    Check,
    Evidence,
    Outcome,
    ReplacedCheck,
    StoredReceipt,
    Trial,
    Verdict,
)
from conductor_mcp.system.text import clip, listing, one_line

NOT_REVIEWED = "Not reviewed."
_MIN_QUOTE_BYTES = 10
_SHELL_ERRORS = (2, 126, 127)


@dataclass(frozen=True)
class Case:
    """Everything that one attempt is judged on."""

    task: str
    agent: AgentName
    manager: AgentName
    attempt: int
    token: str
    caller_criteria: Sequence[Criterion]
    plan: Plan | None
    receipt: StoredReceipt
    evidence: Evidence | None = None
    review: Review | None = None
    replacement: ReplacedCheck | None = None

    @property
    def criteria(self) -> list[Criterion]:
        """The caller's, then the plan's, with the one replacement made."""
        planned = self.plan.acceptance_criteria if self.plan else []
        new = {self.replacement.criterion_id: self.replacement.command} if self.replacement else {}
        return [
            *self.caller_criteria,
            *(
                old.model_copy(update={"command": new[old.id]})
                if old.command and old.id in new
                else old
                for old in planned
            ),
        ]

    @property
    def commands(self) -> list[Criterion]:
        return [criterion for criterion in self.criteria if criterion.command]


def decide(case: Case) -> Verdict:
    receipt, evidence = case.receipt, case.evidence
    checks = [_check(case, criterion) for criterion in case.criteria] if evidence else []
    issues = [*_obstacles(case), *_failed_checks(case, checks), *_objections(case)]
    if case.review is None and not issues:
        issues.append("The work was not reviewed.")
    notes = _notes(case)
    if receipt.ignored_files:
        ignored = listing(receipt.ignored_files)
        (issues or notes).append(f"Ignored files are neither checked nor delivered: {ignored}")
    return Verdict(
        status="rejected" if issues else "accepted",
        agent=case.agent,
        manager=case.manager,
        attempts=case.attempt,
        summary=issues[0] if issues or not case.review else case.review.summary,
        worker_report=receipt.summary,
        artifacts=evidence.artifacts if evidence else [],
        checks=checks,
        remaining_issues=issues,
        mismatches=evidence.mismatches if evidence else [],
        notes=notes,
        tree=receipt.tree,
    )


def review_could_accept(case: Case) -> bool:
    """Whether asking the reviewer is worth it: it may replace one failed command, once."""
    if _obstacles(case) or not case.evidence:
        return False
    failed = [trial.criterion.id for trial in case.evidence.trials if not trial.after.succeeded]
    if any(name.startswith(CALLER_PREFIX) for name in failed):
        return False
    return not failed or case.replacement is None


def _obstacles(case: Case) -> list[str]:
    """What rules acceptance out before any check is looked at."""
    receipt, evidence = case.receipt, case.evidence
    if receipt.token != case.token:
        return ["The receipt is not this attempt's."]
    if receipt.status != "ready_for_verification":
        return [f"The worker is blocked: {receipt.summary}"]
    if not (
        case.plan and evidence and (evidence.token, evidence.tree) == (case.token, receipt.tree)
    ):
        return ["The result was not verified."]
    found = []
    if case.plan.expects_changes and not evidence.artifacts:
        found.append("The task expects changes, but the diff is empty.")
    if evidence.outside:
        found.append(f"Artifacts lead outside the workspace: {listing(evidence.outside)}")
    return found


def _failed_checks(case: Case, checks: list[Check]) -> list[str]:
    return [
        f"{check.criterion_id} failed ({one_line(check.command or check.criterion, 100)}): "
        + one_line(check.evidence.partition("\n")[0], 400)
        for check in checks
        if not check.passed and (check.command or case.review)
    ]


def _objections(case: Case) -> list[str]:
    review = case.review
    if not (review and case.plan and case.evidence):
        return []
    found = [issue if issue.strip() else "An unnamed issue." for issue in review.remaining_issues]
    if not review.covers(case.plan):
        found.append("The review does not cover each criterion exactly once.")
    if files := [name for name in case.evidence.auto_run_files if name not in _approvals(case)]:
        found.append(
            "Files that tools execute unasked were changed, and the reviewer did not find that "
            f"the task calls for it: {listing(files)}"
        )
    return found


def _notes(case: Case) -> list[str]:
    notes = ["A person took over, and finished the work."] if case.receipt.by_person else []
    replaced, proposed = case.replacement, case.review and case.review.replace_check
    if replaced:
        swap = f"`{replaced.original}` with `{replaced.command}`"
        notes.append(f"The reviewer replaced {replaced.criterion_id}, {swap}: {replaced.reason}")
    if proposed and not (replaced and replaced.command == proposed.command):
        notes.append(
            f"The reviewer's replacement for {proposed.criterion_id} was refused. Only one of the "
            "planner's commands can be replaced, with a reason, and not by a weaker one."
        )
    for path, quote in _approvals(case).items():
        notes.append(f'The reviewer approved the change to {path}, quoting "{quote}"')
    return notes


def _approvals(case: Case) -> dict[str, str]:
    """The files that the reviewer approved with words that really are in the task."""
    task = _words(case.task)
    return {
        approval.path.removeprefix("./"): approval.quote
        for approval in (case.review.approved_files if case.review else [])
        if len((quote := _words(approval.quote)).encode()) >= _MIN_QUOTE_BYTES and quote in task
    }


def _words(text: str) -> str:
    return " ".join(text.casefold().split())


def _check(case: Case, criterion: Criterion) -> Check:
    replaced = case.replacement and case.replacement.criterion_id == criterion.id
    by_caller = criterion in case.caller_criteria
    check = Check(
        criterion_id=criterion.id,
        criterion=criterion.description,
        method="command" if criterion.command else "review",
        author="caller" if by_caller else "reviewer" if replaced else "planner",
        command=criterion.command,
        passed=False,
        evidence="Not run." if criterion.command else NOT_REVIEWED,
    )
    trials = case.evidence.trials if case.evidence else []
    judgements = case.review.checks if case.review else []
    if criterion.command:
        match [trial for trial in trials if trial.criterion == criterion]:
            case [trial]:
                check.passed, check.evidence = _weigh(trial, set(_approvals(case)))
                check.passed_on_base = trial.before.succeeded
                futile = trial.before.succeeded or trial.needs_no_change
                check.proves_change = check.passed and not futile
    else:
        match [judgement for judgement in judgements if judgement.criterion_id == criterion.id]:
            case [judgement]:
                check.passed, check.evidence = judgement.passed, judgement.evidence
    return check


def _weigh(trial: Trial, approved: set[str]) -> tuple[bool, str]:
    """Whether the check passed, and the evidence. Its first line says why."""
    after, restored = trial.after, trial.restored
    facts = [f"Result: {describe(after)}. Base: {describe(trial.before, brief=True)}."]
    passed, output = after.succeeded, after.output.strip()
    if passed and trial.needs_approval:
        # Tests that vanish even from the original files were silenced by the code under test.
        excusable = restored is not None and (restored.passed or restored.exit_code != 0)
        unapproved = [name for name in trial.restored_files if name not in approved]
        passed = excusable and bool(trial.restored_files) and not unapproved
        if excusable and unapproved:
            facts.insert(0, f"It passes only through unapproved changes to {listing(unapproved)}.")
        if restored and not restored.passed:
            output = restored.output.strip()
    if after.exit_code in _SHELL_ERRORS and output.startswith(("/bin/", "/usr/bin/")):
        facts.append(one_line(output))
    if trial.needs_no_change:
        facts.append("It passes on the base with the new tests alone, so it proves no change.")
    lines = [" ".join(facts)]
    if restored:
        lines.append(f"With the base's {listing(trial.restored_files)}: {describe(restored)}.")
    return passed, "\n".join([*lines, clip(output, 300 if passed else 4000)]).strip()


def describe(outcome: Outcome, *, brief: bool = False) -> str:
    if outcome.exit_code is None:
        return f"timed out after {outcome.seconds:.0f} s"
    detail = outcome.tests or ("" if brief else "exit code only")
    parts = [f"exit {outcome.exit_code}" + (f" ({detail})" if detail else ""), *outcome.faults]
    if outcome.lost_tests:
        parts.append(f"tests vanished or are newly skipped: {listing(outcome.lost_tests)}")
    return "; ".join(parts)
