"""Acting on a run that exists. Only its runner changes it; these leave word and wake one."""

from collections.abc import Sequence

from conductor_mcp.agents import AGENTS
from conductor_mcp.desk.launch import missing_keys, wake
from conductor_mcp.prose.report import report
from conductor_mcp.records.errors import Refused
from conductor_mcp.records.evidence import Verdict
from conductor_mcp.records.request import Message, Request
from conductor_mcp.records.settings import Settings
from conductor_mcp.records.steps import Carrier, Landing
from conductor_mcp.store.runs import Run
from conductor_mcp.system.bell import ring
from conductor_mcp.system.files import lock, locked, remove
from conductor_mcp.workspace import apply
from conductor_mcp.workspace.trees import Conflict
from conductor_mcp.workspace.workspace import Workspace

MAX_MESSAGES = 100


def cancel(run: Run, settings: Settings) -> None:
    with lock(run.control_lock):
        if (status := run.status).done:
            return
        run.cancel_flag.touch()
        if status.settled:
            wake(run, settings, "Cancelling")
    ring(run.id)
    ring(run.state.topic)


def pass_on(run: Run, message: Message, settings: Settings) -> bool:
    """Give the message to the run, unless it is past hearing it."""
    if run.request.kind == "peer_plan":
        raise Refused("wrong_state", "A peer plan takes no reply. Call peer_plan again.")
    with lock(run.control_lock):
        status = run.status
        if status.done or run.get(Verdict) or run.cancel_flag.exists():
            return False
        if len(run.messages()) >= MAX_MESSAGES:
            raise Refused("limit", f"A run takes {MAX_MESSAGES} messages. Wait for its verdict.")
        if status.settled:
            _require_keys(run, settings)
        run.add_message(message)
        if status.settled:
            wake(run, settings, "Taking the answer to the worker")
    return True


def follow_up(run: Run, message: str, checks: Sequence[str] | None) -> Request:
    """The request for a run that continues this one's conversation."""
    status, earlier = run.status, run.request
    kept = {"workspace", "checks", "max_attempts", "timeout_seconds", "apply", "model", "network"}
    fields = earlier.model_dump(include=kept) | ({} if checks is None else {"checks": checks})
    if not run.has_landed:
        fields["base"] = earlier.base
    own = {"prompt": message, "agent": status.agent or "auto", "follows": run.id}
    return Request.model_validate(fields | own)


def ask_to_apply(run: Run, settings: Settings) -> None:
    with lock(run.control_lock):
        status = run.status
        if not status.done and run.apply_flag.exists():
            return
        if status.state != "accepted":
            message = f"Run {run.id} is {status.state}, and only accepted work can be applied."
            raise Refused("wrong_state", f"{message} Any diff is in {run.patch}")
        if not run.has_landed:
            run.apply_flag.touch()
            wake(run, settings, "Applying")


def ask_to_take_over(run: Run, settings: Settings) -> None:
    with lock(run.control_lock):
        status = run.status
        if status.state not in ("working", "needs_input") or run.request.race:
            doing = "a race" if run.request.race else status.state
            raise Refused(
                "wrong_state",
                f"Run {run.id} is {doing}. Only a lone worker at work can be taken over.",
            )
        if status.agent and not (kind := AGENTS[status.agent]).has_interface():
            message = f"{kind.title} has no interface to take over. Steer it with reply."
            raise Refused("wrong_state", message)
        if status.settled:
            _require_keys(run, settings)
        run.take_over_flag.touch()
        if status.settled:
            wake(run, settings, "Opening the worker's interface")
    ring(run.id)


async def undo(run: Run, settings: Settings) -> None:
    async with locked(run.control_lock):
        status, landing = run.status, run.get(Landing)
        if not (status.done and status.verdict and status.verdict.applied and landing):
            if run.has_landed and (carrier := run.get(Carrier)):
                raise Refused("wrong_state", f"It landed with run {carrier.run_id}. Undo that.")
            raise Refused("wrong_state", f"Run {run.id} has nothing applied, so nothing to undo.")
        async with locked(run.runner_lock):
            try:
                await apply.undo(Workspace(run.request.workspace, run, settings), run, landing)
            except Conflict as conflict:
                message = f"Nothing was undone: later changes conflict in {conflict}."
                raise Refused("wrong_state", f"{message} The patch is {run.patch}") from None
            finally:
                remove(run.work)
        status.verdict.applied, status.verdict.not_applied_reason = False, "It was undone"
        run.put(status.verdict)
        run.put_text(run.report.name, report(run, status))
        run.publish(status)


def _require_keys(run: Run, settings: Settings) -> None:
    if missing := missing_keys(run, settings):
        message = f"The run was started with {', '.join(missing)}, which this process lacks."
        raise Refused("missing_tool", f"{message} Set it, or put it in {settings.config_file}.")
