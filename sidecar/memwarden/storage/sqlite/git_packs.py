"""Knowledge repositories' packs on a SQLite file."""

import sqlite3
from collections.abc import Sequence
from dataclasses import astuple

from memwarden.core.records import PackHead, PackWrite, Permit, WriteConflict
from memwarden.core.scopes import Scope
from memwarden.storage.sql.home import SqlGitPacks
from memwarden.storage.sql.rows import SCOPE_SQL, scope_of, scope_row
from memwarden.storage.sqlite.database import SqliteDatabase


class SqliteGitPacks(SqlGitPacks):
    _database: SqliteDatabase

    async def pack_heads(self, permit: Permit, scopes: Sequence[Scope]) -> list[PackHead | None]:
        return await self._database.read(lambda db: [_pack_head(db, scope) for scope in scopes])

    async def packs(
        self, permit: Permit, scope: Scope, pack_head: PackHead, after: int
    ) -> list[bytes]:
        sql = """SELECT data FROM packs
            WHERE scope = $1 AND epoch = $2 AND number > $3 AND number <= $4 ORDER BY number"""
        found = await self._database.fetch(sql, scope.id, pack_head.epoch, after, pack_head.packs)
        return [data for (data,) in found]

    async def clients(self, permit: Permit) -> list[Scope]:
        sql = f"""SELECT {SCOPE_SQL} FROM repositories
            WHERE org = $1 AND tier = 'client' AND memory = $2 ORDER BY client"""
        found = await self._database.fetch(sql, permit.principal.org, permit.memory.id)
        return [scope_of(row) for row in found]

    async def epochs(self, scopes: Sequence[Scope]) -> set[str]:
        found = await self._database.read(lambda db: [_pack_head(db, scope) for scope in scopes])
        return {each.epoch for each in found if each}


def add_pack(db: sqlite3.Connection, write: PackWrite) -> None:
    name, before, after = write.scope.id.bytes, write.before, write.after
    if _pack_head(db, write.scope) != before:
        raise WriteConflict
    db.execute("DELETE FROM repositories WHERE id = ?", [name])
    if before and not (after and after.epoch == before.epoch):
        db.execute("DELETE FROM packs WHERE scope = ?", [name])
    if after:
        row = (name, *scope_row(write.scope).values(), *astuple(after))
        db.execute(f"INSERT INTO repositories VALUES ({', '.join('?' * len(row))})", row)
        pack = (name, after.packs, after.epoch, write.data)
        db.execute("INSERT INTO packs VALUES (?, ?, ?, ?)", pack)


def _pack_head(db: sqlite3.Connection, scope: Scope) -> PackHead | None:
    sql = "SELECT epoch, packs, size, sealed FROM repositories WHERE id = ?"
    row = db.execute(sql, [scope.id.bytes]).fetchone()
    return PackHead(row[0], row[1], row[2], bool(row[3])) if row else None
