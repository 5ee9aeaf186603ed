"""Where a checkout appears to those who work in it, and what else they can touch.

Commands that we run (checks, set-up, DSH's shell) are confined here. Claude Code and Codex confine
their own commands; around them we only arrange the view, because they must reach their model and
their login.
"""

import sys

from conductor_mcp.system.sandbox.base import Sandbox
from conductor_mcp.system.sandbox.bubblewrap import Bubblewrap, listening_sockets
from conductor_mcp.system.sandbox.seatbelt import Seatbelt

__all__ = ["Sandbox", "listening_sockets", "sandbox_kind"]


def sandbox_kind(confined: bool) -> type[Sandbox]:
    if not confined:
        return Sandbox
    return Seatbelt if sys.platform == "darwin" else Bubblewrap
