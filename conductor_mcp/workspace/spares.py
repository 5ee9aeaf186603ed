"""A bounded cache of checkouts. In a large project, resetting one beats writing a new one."""

import os
from contextlib import suppress
from pathlib import Path

from conductor_mcp.system.files import remove

MAX_SPARES = 6
"""For all workspaces together. A run uses two."""
_LARGE_INDEX_BYTES = 50_000  # About 500 files.


def is_large(index: Path) -> bool:
    return index.exists() and index.stat().st_size > _LARGE_INDEX_BYTES


def claim(store: Path, place: Path) -> None:
    """Move a spare to `place`, if there is one. A rename has only one winner."""
    place.parent.mkdir(parents=True, exist_ok=True)
    for spare in store.glob("spares/*"):
        with suppress(FileNotFoundError):
            spare.rename(place)
            return


def keep(store: Path, place: Path) -> None:
    if is_large(place / "index"):
        (store / "spares").mkdir(exist_ok=True)
        os.utime(place)
        place.rename(store / "spares" / os.urandom(4).hex())


def trim(workspaces: Path, trash: Path, limit: int = MAX_SPARES) -> None:
    with suppress(FileNotFoundError):  # Another process is claiming or trimming too.
        spares = sorted(workspaces.glob("*/spares/*"), key=os.path.getmtime, reverse=True)
        for spare in spares[limit:]:
            remove(spare.rename(trash / f"spare-{spare.name}"))
