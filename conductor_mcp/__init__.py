"""Delegate a coding task, and get a verdict with evidence."""

from conductor_mcp.records.version import VERSION

TYPE_CHECKING = False  # Spares a queued runner the import of typing.
if TYPE_CHECKING:
    from conductor_mcp.blocking import BlockingConductor
    from conductor_mcp.conductor import Conductor
    from conductor_mcp.records.errors import Refused
    from conductor_mcp.records.evidence import Verdict
    from conductor_mcp.records.settings import Settings
    from conductor_mcp.records.status import Event, RunStatus

__version__ = VERSION
__all__ = ["BlockingConductor", "Conductor", "Event", "Refused", "RunStatus", "Settings", "Verdict"]
_HOMES = {
    "BlockingConductor": "blocking",
    "Conductor": "conductor",
    "Event": "records.status",
    "Refused": "records.errors",
    "RunStatus": "records.status",
    "Settings": "records.settings",
    "Verdict": "records.evidence",
}


def __getattr__(name: str) -> object:
    """Import on first use, since every process of ours starts by importing this package."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"conductor_mcp.{_HOMES[name]}"), name)
