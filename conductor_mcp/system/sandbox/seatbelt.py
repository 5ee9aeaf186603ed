"""The sandbox on macOS."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from conductor_mcp.records.settings import Settings
from conductor_mcp.system.bell import socket_folder
from conductor_mcp.system.sandbox.base import Sandbox, probe

_PROGRAM = "/usr/bin/sandbox-exec"
_KEYCHAIN = ("SecurityServer", "securityd", "secd", "security.keychaind", "security.agent")
_RULES = (
    "(version 1) (allow default) (deny file-write*) (deny network-outbound)",
    "(deny signal) (allow signal (target same-sandbox))",
    "(deny appleevent-send) (deny lsopen) (deny job-creation)",
    # The keychain answers over Mach ports, though its files are hidden.
    *(f'(deny mach-lookup (global-name "com.apple.{name}"))' for name in _KEYCHAIN),
    '(allow file-write* (subpath "/dev"))',
    # The system's mktemp, and its bash for here-documents, take no notice of TMPDIR.
    r'(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/tmp\."))',
    '(allow file-write* (regex #"^/private/(var/)?tmp/sh-thd"))',
)


@dataclass(frozen=True)
class Seatbelt(Sandbox):
    """It cannot mount or nest, so agents rely on their own profile alone."""

    confines = True

    @classmethod
    def require(cls, settings: Settings) -> None:
        remedy = "Seatbelt cannot nest: start conductor-mcp outside any other sandbox."
        probe(remedy, _PROGRAM, "-p", "\n".join(_RULES))

    @property
    def unreadable(self) -> list[Path]:
        ours = (self.state / "runs", self.state / "http-token", socket_folder())
        return [*super().unreadable, *ours]

    def around_command(self, argv: Sequence[str]) -> list[str]:
        own = _under(self.checkout, self.scratch)
        reach = "*:*" if self.network else "localhost:*"
        rules = [
            *_RULES,
            f"(allow file-write* {own}) (deny file-read* {_under(*self.unreadable)})",
            f'(allow network-outbound (remote ip "{reach}") {own})',
        ]
        if self.network:
            rules.append('(allow network-outbound (literal "/private/var/run/mDNSResponder"))')
        return [_PROGRAM, "-p", "\n".join(rules), *argv]


def _under(*paths: Path) -> str:
    return " ".join(f"(subpath {json.dumps(str(path), ensure_ascii=False)})" for path in paths)
