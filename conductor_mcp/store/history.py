"""An index of all runs. It is only a cache: each use brings it up to date with the folders."""

import json
import os
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from conductor_mcp.records.errors import Refused
from conductor_mcp.records.history import Filter, Stats, Tally
from conductor_mcp.records.status import StoredStatus, Usage
from conductor_mcp.store.layout import StateFolder
from conductor_mcp.store.runs import RUN_ID, Run

_SCHEMA = """
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS runs (
    id TEXT PRIMARY KEY, state, done, agent, caller, workspace, created,
    attempts, tokens, cost, failure, phases
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS unfinished ON runs (done) WHERE NOT done;
CREATE TABLE IF NOT EXISTS seen (id INTEGER PRIMARY KEY, folder_changed);
"""


def _where(wanted: Filter) -> tuple[str, list[object]]:
    conditions = {
        "state = ?": wanted.state,
        "workspace = ?": wanted.workspace and str(wanted.workspace.resolve()),
        "agent = ?": wanted.agent,
        "caller = ? COLLATE NOCASE": wanted.caller,
        "created >= ?": wanted.since and wanted.since.timestamp(),
        "created < ?": wanted.until and wanted.until.timestamp(),
        "id IN (SELECT value FROM json_each(?))": wanted.run_ids and json.dumps(wanted.run_ids),
    }
    given = {condition: value for condition, value in conditions.items() if value}
    return " AND ".join(given) or "1", list(given.values())


class History:
    def __init__(self, state: StateFolder) -> None:
        self._state = state
        self._file = state.path / "index-1.sqlite"

    def page(
        self, wanted: Filter, offset: int, limit: int, unfinished_first: bool = False
    ) -> tuple[list[Run], int]:
        """Some matching runs, newest first, and how many match in all."""
        where, values = _where(wanted)
        order = "done, id DESC" if unfinished_first else "id DESC"
        rows, [(total,)] = self._query(
            (
                f"SELECT id FROM runs WHERE {where} ORDER BY {order} LIMIT ? OFFSET ?",
                [*values, limit, offset],
            ),
            (f"SELECT count(*) FROM runs WHERE {where}", values),
        )
        return [Run(self._state, row["id"]) for row in rows], total

    def unfinished(self, wanted: Filter) -> list[Run]:
        where, values = _where(wanted)
        [rows] = self._query((f"SELECT id FROM runs WHERE NOT done AND {where}", values))
        return [Run(self._state, row["id"]) for row in rows]

    def stats(self, wanted: Filter) -> Stats:
        """Over every delegated task that has ended, however it ended."""
        where, values = _where(wanted)
        select = f"SELECT * FROM runs WHERE done AND state != 'planned' AND {where} ORDER BY id"
        [rows] = self._query((select, values))
        by_agent, by_day, phases = defaultdict(list), defaultdict(list), defaultdict(list)
        for row in rows:
            by_agent[row["agent"] or "none"].append(row)
            by_day[time.strftime("%Y-%m-%d", time.localtime(row["created"]))].append(row)
            for phase, seconds in json.loads(row["phases"]).items():
                phases[phase].append(seconds)
        return Stats(
            total=_tally(rows),
            by_agent={agent: _tally(group) for agent, group in by_agent.items()},
            by_day={day: _tally(group) for day, group in by_day.items()},
            mean_phase_seconds={
                phase: round(sum(each) / len(each), 3) for phase, each in phases.items()
            },
            failures=dict(Counter(row["failure"] for row in rows if row["failure"]).most_common()),
        )

    def _query(self, *queries: tuple[str, list[object]]) -> list[list[sqlite3.Row]]:
        self._state.create()
        try:
            return self._query_at(self._file, queries)
        except sqlite3.OperationalError:  # A full disk, say: answer without the cache.
            return self._query_at(":memory:", queries)
        except sqlite3.DatabaseError:
            self._file.unlink(missing_ok=True)
            return self._query_at(self._file, queries)

    def _query_at(
        self, file: Path | str, queries: Sequence[tuple[str, list[object]]]
    ) -> list[list[sqlite3.Row]]:
        with closing(sqlite3.connect(file, timeout=30)) as db, db:
            db.row_factory = sqlite3.Row
            db.executescript(_SCHEMA)
            db.execute("BEGIN IMMEDIATE")
            self._catch_up(db)
            return [db.execute(*query).fetchall() for query in queries]

    def _catch_up(self, db: sqlite3.Connection) -> None:
        stale = {row[0] for row in db.execute("SELECT id FROM runs WHERE NOT done")}
        changed = self._state.runs.stat().st_mtime
        if not db.execute("SELECT 1 FROM seen WHERE folder_changed = ?", [changed]).fetchone():
            [known] = db.execute("SELECT group_concat(id, ' ') FROM runs").fetchone()
            stale |= set((known or "").split()) ^ set(os.listdir(self._state.runs))
            # A second change in the same clock tick would leave the folder's time as it is.
            if time.time() - changed > (2 if changed.is_integer() else 0.02):
                db.execute("REPLACE INTO seen VALUES (0, ?)", [changed])
        for run_id in filter(RUN_ID.fullmatch, stale):
            try:
                row = _row(Run(self._state, run_id))
            except (Refused, OSError):  # It is gone or damaged; the others are still listed.
                db.execute("DELETE FROM runs WHERE id = ?", [run_id])
            else:
                db.execute(f"REPLACE INTO runs VALUES ({', '.join('?' * len(row))})", row)


def _row(run: Run) -> tuple[object, ...]:
    request, status = run.request, run.status
    usage = sum(status.usage.values(), Usage())
    return (
        *(run.id, status.state, status.done, status.agent, request.caller, str(request.workspace)),
        *(request.created.timestamp(), status.attempt, usage.tokens, usage.cost_usd),
        *(_failure(status), json.dumps(status.phase_seconds)),
    )


def _failure(status: StoredStatus) -> str | None:
    if status.error:
        return status.error.code
    if status.state == "rejected" and status.verdict:
        checks = status.verdict.checks
        if any(check.method == "command" and not check.passed for check in checks):
            return "check_failed"
        return "vetoed" if checks else "blocked"
    return "cancelled" if status.state == "cancelled" else None


def _tally(rows: list[sqlite3.Row]) -> Tally:
    accepted = [row for row in rows if row["state"] == "accepted"]
    costs = [row["cost"] for row in rows if row["cost"] is not None]
    return Tally(
        runs=len(rows),
        accepted=len(accepted),
        first_try=sum(row["attempts"] == 1 for row in accepted),
        tokens=sum(row["tokens"] for row in rows),
        cost_usd=round(sum(costs), 4) if costs else None,
    )
