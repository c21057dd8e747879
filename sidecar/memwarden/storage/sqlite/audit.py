"""Reads, links and retires audit records."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from memwarden.audit.chain import AuditRow, Position, details_in
from memwarden.core.values import Fields
from memwarden.storage.sqlite.database import SqliteDatabase

# A column can be given a value of any type, so each is cast to the one that is expected.
# A time or id of another type is hidden from searches, so it mustn't pass for the same text.
_ROWS = """
SELECT CASE typeof(time) WHEN 'text' THEN time ELSE quote(time) END,
    CASE typeof(id) WHEN 'text' THEN id ELSE quote(id) END,
    CAST(details AS BLOB), CAST(seal AS TEXT),
    CAST(number AS INTEGER), CAST(coalesce(previous, '') AS TEXT), CAST(coalesce(link, '') AS TEXT)
FROM audit """
_UNLINKED = """INDEXED BY audit_unlinked
WHERE org = ? AND number IS NULL AND (time, id) > (?, ?) ORDER BY time, id LIMIT ?"""
_LINKED = """
WHERE org = ? AND number >= ? AND (number > ? OR id > ?) ORDER BY number, id LIMIT ?"""
_NEWEST = """
WHERE org = ? AND time >= ? AND (time, id) < (?, ?) ORDER BY time DESC, id DESC LIMIT ?"""
# With `+ 0`, it reads the records since then, and not the chain from its start.
_FIRST = "SELECT CAST(min(number + 0) AS INTEGER) FROM audit WHERE org = ? AND time >= ?"
_RETIRE = "DELETE FROM audit WHERE org = ? AND number >= ? AND number < ?"
_HEAD = """
SELECT (SELECT CAST(head AS TEXT) FROM audit_heads WHERE org = ?), (
    SELECT CAST(coalesce(max(number), 0) AS INTEGER) FROM audit WHERE org = ? AND number IS NOT NULL
)"""
_LINK = """
UPDATE audit SET number = ?, previous = ?, link = ?
WHERE org = ? AND time = ? AND id = ? AND number IS NULL"""


class SqliteAudit:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    async def unlinked_orgs(self) -> list[str]:
        sql = "SELECT DISTINCT org FROM audit INDEXED BY audit_unlinked WHERE number IS NULL"
        return [org for (org,) in await self._read(sql)]

    async def chained_orgs(self) -> list[str]:
        return [org for (org,) in await self._read("SELECT org FROM audit_heads")]

    async def head(self, org: str) -> tuple[str | None, int]:
        [(head, last)] = await self._read(_HEAD, org, org)
        return head, last

    async def unlinked(
        self, org: str, after: Position | None, limit: int, *, brief: bool = False
    ) -> list[AuditRow]:
        return await self._rows(_UNLINKED, org, *(after or ("", "")), limit)

    async def linked(self, org: str, after: tuple[int, str] | None, limit: int) -> list[AuditRow]:
        number, name = after or (-(2**63), "")
        return await self._rows(_LINKED, org, number, number, name, limit)

    async def first_since(self, org: str, since: str) -> int | None:
        number: int | None = (await self._read(_FIRST, org, since))[0][0]
        return number

    async def newest(self, org: str, since: str, before: Position, limit: int) -> list[AuditRow]:
        return await self._rows(_NEWEST, org, since, *before, limit)

    async def by_id(self, org: str, record_id: str) -> list[AuditRow]:
        return await self._rows("WHERE org = ? AND id = ? LIMIT 1", org, record_id)

    async def advance(
        self, org: str, old: str | None, new: str, links: Sequence[AuditRow], retired: range
    ) -> bool:
        def advance(db: sqlite3.Connection) -> bool:
            if db.execute(_HEAD, (org, org)).fetchone()[0] != old:
                return False
            db.execute("INSERT OR REPLACE INTO audit_heads VALUES (?, ?)", (org, new))
            db.executemany(_LINK, [(r.number, r.previous, r.link, org, *r.position) for r in links])
            if retired:
                db.execute(_RETIRE, (org, retired.start, retired.stop))
            return True

        return await self._database.write(advance)

    async def keys(self) -> Mapping[str, str]:
        sql = "SELECT name, value FROM settings WHERE name LIKE 'audit key%'"
        return dict(await self._read(sql))

    async def forget_key(self, name: str) -> None:
        sql = "DELETE FROM settings WHERE name = ?"
        await self._database.write(lambda db: db.execute(sql, [name]).rowcount)

    async def _rows(self, clauses: str, *arguments: object) -> list[AuditRow]:
        found = await self._read(_ROWS + clauses, *arguments)
        return [AuditRow(time, name, _details(text), *rest) for time, name, text, *rest in found]

    async def _read(self, sql: str, *arguments: object) -> list[Any]:
        return await self._database.read(lambda db: db.execute(sql, arguments).fetchall())


def _details(text: bytes) -> Fields:
    """Empty if a key is there twice: SQLite's queries would see the first, and we the last."""
    details = details_in(text)
    try:
        if len(orjson.dumps(details)) != len(text):
            json.loads(text, object_pairs_hook=_refuse_repeats)
    except (ValueError, TypeError, RecursionError):
        return {}
    return details


def _refuse_repeats(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError
