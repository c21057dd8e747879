"""Knowledge repositories' packs on a SQLite file."""

import sqlite3
from collections.abc import Sequence
from dataclasses import astuple

from memwarden.adapters.stores import rows
from memwarden.adapters.stores.sqlite.database import Database
from memwarden.domain.records import Conflict, PackWrite, Permit, Shelved
from memwarden.domain.scope import Scope

_SCOPES = f"SELECT {', '.join(rows.SCOPE_COLUMNS)} FROM repositories WHERE org = ?"


class SqliteShelves:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.era = ""  # a file is restored only while no sidecar has it open

    async def shelved(self, permit: Permit, scopes: Sequence[Scope]) -> list[Shelved | None]:
        return await self._database.read(lambda db: [_shelved(db, scope) for scope in scopes])

    async def packs(
        self, permit: Permit, scope: Scope, shelved: Shelved, after: int
    ) -> list[bytes]:
        sql = (
            "SELECT data FROM packs WHERE scope = ? AND epoch = ? AND number > ? AND number <= ? "
            "ORDER BY number"
        )
        place = (scope.id.bytes, shelved.epoch, after, shelved.packs)
        return await self._database.read(lambda db: [data for (data,) in db.execute(sql, place)])

    async def clients(self, permit: Permit) -> list[Scope]:
        sql = f"{_SCOPES} AND tier = 'client' AND memory = ? ORDER BY client"
        return await self._scopes(sql, permit.principal.org, permit.memory.id)

    async def scopes(self, org: str) -> list[Scope]:
        return await self._scopes(_SCOPES, org)

    async def epochs(self, scopes: Sequence[Scope]) -> set[str]:
        found = await self._database.read(lambda db: [_shelved(db, scope) for scope in scopes])
        return {each.epoch for each in found if each}

    async def sealings(self, memory: str) -> set[bool]:
        sql = "SELECT DISTINCT sealed FROM repositories WHERE memory = ? AND size > 0"
        return await self._database.read(lambda db: {bool(s) for (s,) in db.execute(sql, [memory])})

    async def _scopes(self, sql: str, *arguments: str) -> list[Scope]:
        return await self._database.read(
            lambda db: list(map(rows.scope_of, db.execute(sql, arguments)))
        )


def shelve(connection: sqlite3.Connection, write: PackWrite) -> None:
    name, before, after = write.scope.id.bytes, write.before, write.after
    if _shelved(connection, write.scope) != before:
        raise Conflict
    connection.execute("DELETE FROM repositories WHERE id = ?", [name])
    if before and not (after and after.epoch == before.epoch):
        connection.execute("DELETE FROM packs WHERE scope = ?", [name])
    if after:
        row = (name, *rows.scope_row(write.scope).values(), *astuple(after))
        connection.execute(f"INSERT INTO repositories VALUES ({', '.join('?' * len(row))})", row)
        pack = (name, after.packs, after.epoch, write.data)
        connection.execute("INSERT INTO packs VALUES (?, ?, ?, ?)", pack)


def _shelved(connection: sqlite3.Connection, scope: Scope) -> Shelved | None:
    sql = "SELECT epoch, packs, size, sealed FROM repositories WHERE id = ?"
    row = connection.execute(sql, [scope.id.bytes]).fetchone()
    return Shelved(row[0], row[1], row[2], bool(row[3])) if row else None
