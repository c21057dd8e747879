"""What only a home database keeps: root keys, erasure jobs, the registry and git packs."""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple

import orjson

from memwarden.core import values
from memwarden.core.records import PackHead, PackWrite, Permit, WriteConflict
from memwarden.core.scopes import Scope
from memwarden.core.values import Fields, Micros
from memwarden.storage.inventory import RegistryEntry, StoreLocation
from memwarden.storage.sql import (
    LOCATION_COLUMNS,
    REGISTRY_COLUMNS,
    SCOPE_COLUMNS,
    entry_row,
    location_of,
    location_row,
    registry_entry_of,
    scope_of,
    scope_row,
)
from memwarden.storage.sqlite.database import SqliteDatabase

# What only the home database keeps: wrapped keys, and unfinished erasures.


class SqliteKeysAndJobs:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    async def wrapped(self, org: str, new: str) -> str:
        def keep(db: sqlite3.Connection) -> str:
            db.execute("INSERT OR IGNORE INTO root_keys VALUES (?, ?)", (org, new))
            [(wrapped,)] = db.execute("SELECT wrapped FROM root_keys WHERE org = ?", [org])
            return str(wrapped)

        return await self._database.write(keep)

    async def all_wrapped(self) -> Mapping[str, str]:
        return await self._database.read(lambda db: dict(db.execute("SELECT * FROM root_keys")))

    async def era(self) -> str:
        return ""  # a file is restored only while no sidecar has it open

    async def rewrap(self, org: str, wrapped: str) -> None:
        await self._run("UPDATE root_keys SET wrapped = ? WHERE org = ?", wrapped, org)

    async def note(self, org: str, erasure_id: str, job: Fields, due: Micros) -> None:
        row = (org, erasure_id, orjson.dumps(job).decode(), due)
        await self._run("INSERT OR REPLACE INTO erasures VALUES (?, ?, ?, ?)", *row)

    async def take_due(self, now: Micros, due: Micros) -> tuple[str, str, Fields] | None:
        def take(db: sqlite3.Connection) -> tuple[str, str, Fields] | None:
            sql = "SELECT org, id, job FROM erasures WHERE due <= ? ORDER BY due LIMIT 1"
            for org, erasure_id, job in db.execute(sql, [now]).fetchall():
                sql = "UPDATE erasures SET due = ? WHERE org = ? AND id = ?"
                db.execute(sql, (due, org, erasure_id))
                return org, erasure_id, orjson.loads(job)
            return None

        return await self._database.write(take)

    async def strike(self, org: str, erasure_id: str) -> None:
        await self._run("DELETE FROM erasures WHERE org = ? AND id = ?", org, erasure_id)

    async def _run(self, sql: str, *arguments: object) -> None:
        await self._database.write(lambda db: db.execute(sql, arguments).rowcount)


# The registry of Memories in a SQLite home database.

_SERVED = """EXISTS (
    SELECT 1 FROM memory_leases l WHERE l.digest = memories.digest AND l.expire_time > ?
)"""
_ADD = f"""
INSERT INTO memories ({REGISTRY_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (digest) DO UPDATE SET changed = 1 WHERE excluded.changed AND NOT changed"""


def read(db: sqlite3.Connection) -> tuple[list[RegistryEntry], list[StoreLocation]]:
    sql = f"SELECT {REGISTRY_COLUMNS}, {_SERVED} FROM memories ORDER BY rowid"
    entries = [registry_entry_of(row) for row in db.execute(sql, [values.now()])]
    backends = db.execute(f"SELECT {LOCATION_COLUMNS} FROM audit_backends")
    return entries, [location_of(row) for row in backends]


class SqliteRegistry:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    async def read(self) -> tuple[list[RegistryEntry], list[StoreLocation]]:
        return await self._database.read(read)

    async def lease(self, sidecar: str, entries: Sequence[RegistryEntry], seconds: float) -> None:
        def renew(db: sqlite3.Connection) -> None:
            now = values.now()
            until = now + round(seconds * values.SECOND)
            db.executemany(_ADD, map(entry_row, entries))
            sql = "DELETE FROM memory_leases WHERE sidecar = ? OR expire_time <= ?"
            db.execute(sql, (sidecar, now))
            leases = [(entry.digest, sidecar, until) for entry in entries]
            db.executemany("INSERT INTO memory_leases VALUES (?, ?, ?)", leases)

        await self._database.write(renew)

    async def forget(self, digests: Collection[str]) -> None:
        sql = f"DELETE FROM memories WHERE digest = ? AND NOT {_SERVED}"
        await self._run(sql, *((digest, values.now()) for digest in digests))

    async def add_audit_backend(self, location: StoreLocation) -> None:
        sql = "INSERT OR IGNORE INTO audit_backends VALUES (?, ?, ?)"
        await self._run(sql, location_row(location))

    async def forget_audit_backend(self, location: StoreLocation) -> None:
        sql = f"DELETE FROM audit_backends WHERE ({LOCATION_COLUMNS}) = (?, ?, ?)"
        await self._run(sql, location_row(location))

    async def _run(self, sql: str, *arguments: Sequence[object]) -> None:
        await self._database.write(lambda db: db.executemany(sql, arguments).rowcount)


# Knowledge repositories' packs on a SQLite file.

_SCOPES = f"SELECT {', '.join(SCOPE_COLUMNS)} FROM repositories WHERE org = ?"


class SqliteGitPacks:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database
        self.era = ""  # a file is restored only while no sidecar has it open

    async def pack_head(self, permit: Permit, scopes: Sequence[Scope]) -> list[PackHead | None]:
        return await self._database.read(lambda db: [_pack_head(db, scope) for scope in scopes])

    async def packs(
        self, permit: Permit, scope: Scope, pack_head: PackHead, after: int
    ) -> list[bytes]:
        sql = (
            "SELECT data FROM packs WHERE scope = ? AND epoch = ? AND number > ? AND number <= ? "
            "ORDER BY number"
        )
        place = (scope.id.bytes, pack_head.epoch, after, pack_head.packs)
        return await self._database.read(lambda db: [data for (data,) in db.execute(sql, place)])

    async def clients(self, permit: Permit) -> list[Scope]:
        sql = f"{_SCOPES} AND tier = 'client' AND memory = ? ORDER BY client"
        return await self._scopes(sql, permit.principal.org, permit.memory.id)

    async def scopes(self, org: str) -> list[Scope]:
        return await self._scopes(_SCOPES, org)

    async def epochs(self, scopes: Sequence[Scope]) -> set[str]:
        found = await self._database.read(lambda db: [_pack_head(db, scope) for scope in scopes])
        return {each.epoch for each in found if each}

    async def encryption_states(self, memory: str) -> set[bool]:
        sql = "SELECT DISTINCT sealed FROM repositories WHERE memory = ? AND size > 0"
        return await self._database.read(lambda db: {bool(s) for (s,) in db.execute(sql, [memory])})

    async def _scopes(self, sql: str, *arguments: str) -> list[Scope]:
        return await self._database.read(lambda db: list(map(scope_of, db.execute(sql, arguments))))


def add_pack(connection: sqlite3.Connection, write: PackWrite) -> None:
    name, before, after = write.scope.id.bytes, write.before, write.after
    if _pack_head(connection, write.scope) != before:
        raise WriteConflict
    connection.execute("DELETE FROM repositories WHERE id = ?", [name])
    if before and not (after and after.epoch == before.epoch):
        connection.execute("DELETE FROM packs WHERE scope = ?", [name])
    if after:
        row = (name, *scope_row(write.scope).values(), *astuple(after))
        connection.execute(f"INSERT INTO repositories VALUES ({', '.join('?' * len(row))})", row)
        pack = (name, after.packs, after.epoch, write.data)
        connection.execute("INSERT INTO packs VALUES (?, ?, ?, ?)", pack)


def _pack_head(connection: sqlite3.Connection, scope: Scope) -> PackHead | None:
    sql = "SELECT epoch, packs, size, sealed FROM repositories WHERE id = ?"
    row = connection.execute(sql, [scope.id.bytes]).fetchone()
    return PackHead(row[0], row[1], row[2], bool(row[3])) if row else None
