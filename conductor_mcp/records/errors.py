"""The two ways in which things go wrong: a call is refused, or a run fails."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pydantic import ValidationError

ErrorCode = Literal[
    "auth",
    "quota",
    "agent_unavailable",
    "agent_crashed",
    "manager_failed",
    "cannot_verify",
    "timeout",
    "stalled",
    "dependency_failed",
    "internal",
]
RefusalCode = Literal[
    "invalid_argument",
    "invalid_settings",
    "unknown_run",
    "wrong_state",
    "missing_tool",
    "not_allowed",
    "limit",
    "storage",
]


class Refused(Exception):
    """A call that was not carried out. The message names the cause and the next step."""

    def __init__(self, code: RefusalCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class Fault(Exception):
    """What ends a run without a trustworthy verdict."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.transient = code == "agent_crashed"
        """Whether starting the agent again may help."""


def explain(error: "ValidationError") -> str:
    """Name each bad field and its problem, without echoing a value that may be huge or secret."""
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: ".removeprefix(": ")
        + problem["msg"].removeprefix("Value error, ")
        for problem in error.errors()[:10]
    )
