"""Reads, links and retires audit records."""

from collections.abc import Mapping, Sequence
from typing import Any

from memwarden.audit.chain import LEAST_ID, AuditRow, Position, details_in
from memwarden.storage.postgres.database import PostgresDatabase

# to_char() leaves out the era, and a record that was moved to BC mustn't pass for the same.
_SELECT = """
SELECT CASE WHEN a.time >= '0001-01-01Z' AND isfinite(a.time)
    THEN to_char(a.time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') ELSE a.time::text END,
    a.id::text, ({details})::text, seal, number, coalesce(previous, ''), coalesce(link, '')
FROM memwarden.audit a WHERE org = $1 AND """
_ROWS = _SELECT.format(details="details")
_BRIEF_ROWS = _SELECT.format(
    details="CASE WHEN details ? 'evicted' "
    "THEN jsonb_build_object('evicted', details->'evicted') ELSE '{}' END"
)
_UNLINKED = """number IS NULL AND (a.time, a.id) > ($2::text::timestamptz, $3::text::uuid)
ORDER BY a.time, a.id LIMIT $4"""
_LINKED = """number >= $2 AND (number > $2 OR a.id > $3::text::uuid)
ORDER BY number, a.id LIMIT $4"""
_NEWEST = """a.time >= $2::text::timestamptz
AND (a.time, a.id) < ($3::text::timestamptz, $4::text::uuid)
ORDER BY a.time DESC, a.id DESC LIMIT $5"""
# With `+ 0`, it reads the records since then, and not the chain from its start.
_FIRST = """
SELECT min(number + 0) FROM memwarden.audit WHERE org = $1 AND time >= $2::text::timestamptz"""
_RETIRE = "DELETE FROM memwarden.audit WHERE org = $1 AND number >= $2 AND number < $3"
_HEAD = """
SELECT (SELECT head FROM memwarden.audit_heads WHERE org = $1),
    (SELECT coalesce(max(number), 0) FROM memwarden.audit WHERE org = $1 AND number IS NOT NULL)"""
_BEGIN = "INSERT INTO memwarden.audit_heads VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING true"
_MOVE = "UPDATE memwarden.audit_heads SET head = $2 WHERE org = $1 AND head = $3 RETURNING true"
# Row by row: as one join, it can be planned to read all of an org's unlinked records for each.
_LINK = """
UPDATE memwarden.audit SET number = $4, previous = $5, link = $6
WHERE org = $1 AND time = $2::text::timestamptz AND id = $3::text::uuid"""
# A young table's statistics say nothing of how few records are unlinked, or how many an org has.
_SETTINGS = """
SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off;
SET LOCAL enable_sort = off"""


class PostgresAudit:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database

    async def unlinked_orgs(self) -> list[str]:
        sql = "SELECT DISTINCT org FROM memwarden.audit WHERE number IS NULL"
        return [org for (org,) in await self._run(sql)]

    async def chained_orgs(self) -> list[str]:
        return [org for (org,) in await self._run("SELECT org FROM memwarden.audit_heads")]

    async def head(self, org: str) -> tuple[str | None, int]:
        [(head, last)] = await self._run(_HEAD, org)
        return head, last

    async def unlinked(
        self, org: str, after: Position | None, limit: int, *, brief: bool = False
    ) -> list[AuditRow]:
        sql = (_BRIEF_ROWS if brief else _ROWS) + _UNLINKED
        return await self._rows(sql, org, *(after or ("-infinity", LEAST_ID)), limit)

    async def linked(self, org: str, after: tuple[int, str] | None, limit: int) -> list[AuditRow]:
        return await self._rows(_ROWS + _LINKED, org, *(after or (-(2**63), LEAST_ID)), limit)

    async def first_since(self, org: str, since: str) -> int | None:
        number: int | None = (await self._run(_FIRST, org, since))[0][0]
        return number

    async def newest(self, org: str, since: str, before: Position, limit: int) -> list[AuditRow]:
        return await self._rows(_ROWS + _NEWEST, org, since, *before, limit)

    async def by_id(self, org: str, record_id: str) -> list[AuditRow]:
        return await self._rows(_ROWS + "a.id = $2::text::uuid LIMIT 1", org, record_id)

    async def advance(
        self, org: str, old: str | None, new: str, links: Sequence[AuditRow], retired: range
    ) -> bool:
        async with self._database.as_operator() as connection:
            await connection.execute(f"{_SETTINGS}; SET LOCAL memwarden.sealer = 'on'")
            step = (_BEGIN, org, new) if old is None else (_MOVE, org, new, old)
            if not await connection.fetchval(*step):
                return False
            if links:
                given = [(org, r.time, r.id, r.number, r.previous, r.link) for r in links]
                await connection.executemany(_LINK, given)
            if retired:
                await connection.execute(_RETIRE, org, retired.start, retired.stop)
        return True

    async def keys(self) -> Mapping[str, str]:
        sql = "SELECT name, value FROM memwarden.settings WHERE name LIKE 'audit key%'"
        return dict(await self._run(sql))

    async def forget_key(self, name: str) -> None:
        await self._run("DELETE FROM memwarden.settings WHERE name = $1", name)

    async def _rows(self, sql: str, *arguments: object) -> list[AuditRow]:
        found = await self._run(sql, *arguments)
        return [AuditRow(time, name, details_in(text), *rest) for time, name, text, *rest in found]

    async def _run(self, sql: str, *arguments: object) -> list[Any]:
        async with self._database.as_operator() as connection:
            await connection.execute(_SETTINGS)
            return list(await connection.fetch(sql, *arguments))
