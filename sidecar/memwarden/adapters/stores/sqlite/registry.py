"""The registry of Memories in a SQLite home database."""

import sqlite3
from collections.abc import Collection, Sequence

from memwarden.adapters.stores import registry_rows as rows
from memwarden.adapters.stores.sqlite.database import Database
from memwarden.domain import values
from memwarden.domain.remembered import Entry, Location

_SERVED = """EXISTS (
    SELECT 1 FROM memory_leases l WHERE l.digest = memories.digest AND l.expire_time > ?
)"""
_ADD = f"""
INSERT INTO memories ({rows.ENTRY_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (digest) DO UPDATE SET changed = 1 WHERE excluded.changed AND NOT changed"""


def read(db: sqlite3.Connection) -> tuple[list[Entry], list[Location]]:
    sql = f"SELECT {rows.ENTRY_COLUMNS}, {_SERVED} FROM memories ORDER BY rowid"
    entries = [rows.entry_of(row) for row in db.execute(sql, [values.now()])]
    backends = db.execute(f"SELECT {rows.LOCATION_COLUMNS} FROM audit_backends")
    return entries, [rows.location_of(row) for row in backends]


class SqliteRegistry:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self) -> tuple[list[Entry], list[Location]]:
        return await self._database.read(read)

    async def lease(self, sidecar: str, entries: Sequence[Entry], seconds: float) -> None:
        def renew(db: sqlite3.Connection) -> None:
            now = values.now()
            until = now + round(seconds * values.SECOND)
            db.executemany(_ADD, map(rows.entry_row, entries))
            sql = "DELETE FROM memory_leases WHERE sidecar = ? OR expire_time <= ?"
            db.execute(sql, (sidecar, now))
            leases = [(entry.digest, sidecar, until) for entry in entries]
            db.executemany("INSERT INTO memory_leases VALUES (?, ?, ?)", leases)

        await self._database.write(renew)

    async def forget(self, digests: Collection[str]) -> None:
        sql = f"DELETE FROM memories WHERE digest = ? AND NOT {_SERVED}"
        await self._run(sql, *((digest, values.now()) for digest in digests))

    async def add_audit_backend(self, location: Location) -> None:
        sql = "INSERT OR IGNORE INTO audit_backends VALUES (?, ?, ?)"
        await self._run(sql, rows.location_row(location))

    async def forget_audit_backend(self, location: Location) -> None:
        sql = f"DELETE FROM audit_backends WHERE ({rows.LOCATION_COLUMNS}) = (?, ?, ?)"
        await self._run(sql, rows.location_row(location))

    async def _run(self, sql: str, *arguments: Sequence[object]) -> None:
        await self._database.write(lambda db: db.executemany(sql, arguments).rowcount)
