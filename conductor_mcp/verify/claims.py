"""The worker's claims, held against what really happened."""

import os
import re
from pathlib import Path

from conductor_mcp.records.evidence import StoredReceipt
from conductor_mcp.system.text import listing, one_line


def claimed_files(receipt: StoredReceipt, workspace: Path) -> tuple[list[str], list[str]]:
    """The claimed paths made relative, and those among them that lie outside the workspace."""
    paths = []
    for claim in filter(None, map(str.strip, receipt.artifacts)):
        path = Path(os.path.normpath(claim))
        paths.append(str(path.relative_to(workspace) if path.is_relative_to(workspace) else path))
    return paths, [path for path in paths if re.match(r"/|~/|\.\.(/|$)", path)]


def mismatches(receipt: StoredReceipt, claimed: list[str], changed: list[str]) -> list[str]:
    found = []
    touched = {str(path) for name in changed for path in (Path(name), *Path(name).parents)}
    if phantom := [path for path in claimed if path not in touched]:
        found.append(f"Claimed as changed, but not in the diff: {listing(phantom)}")
    named = set(claimed)
    unclaimed = [name for name in changed if not named & {name, *map(str, Path(name).parents)}]
    if claimed and unclaimed:
        found.append(f"Changed, but not claimed: {listing(unclaimed)}")
    if claim := receipt.verification:
        wanted, shown = _plain(claim.command), one_line(claim.command)
        ran = {_plain(command): succeeded for command, succeeded in receipt.commands.items()}
        if wanted not in ran:
            found.append(f"Verification is unconfirmed: there is no record that `{shown}` ran")
        elif claim.passed and not ran[wanted]:
            found.append(f"Claimed that `{shown}` passed, but it failed when the worker ran it")
    return found


def _plain(command: str) -> str:
    return " ".join(command.split()).removesuffix("2>&1").strip()
