"""What a PostgreSQL database holds, in names and numbers."""

from typing import Any
from uuid import uuid4

from memwarden.adapters.stores.examined import Examined
from memwarden.adapters.stores.postgres import registry
from memwarden.adapters.stores.postgres.database import Database
from memwarden.adapters.stores.postgres.pool import Connection
from memwarden.adapters.stores.registry_rows import holding_of
from memwarden.domain.remembered import DATABASE_ID, Holding
from memwarden.domain.upkeep import Sweeper

_SCAN_SECONDS = 600
_MEMORIES = """
SELECT memory FROM memwarden.scopes WHERE item_count > 0
UNION SELECT memory FROM memwarden.repositories"""
_BY_SCOPES = """
SELECT memory, org, tier, sum(item_count) FROM memwarden.scopes s
WHERE item_count > 0 AND {} GROUP BY 1, 2, 3"""
_BY_ITEMS = """
SELECT s.memory, s.org, s.tier, count(*), count(*) FILTER (WHERE i.model IS NULL),
    count(*) FILTER (WHERE NOT i.watched)
FROM memwarden.scopes s JOIN memwarden.items i ON i.org = s.org AND i.scope = s.id
WHERE {} GROUP BY 1, 2, 3"""


async def examine(connection: Connection, found: Examined) -> None:
    """As the operator. The database may be of an older schema."""
    counted = await connection.fetch(_BY_ITEMS.format("true"), timeout=_SCAN_SECONDS)
    found.holdings = [holding_of(row) for row in counted]
    if await connection.fetchval("SELECT to_regclass('memwarden.memories') IS NOT NULL"):
        found.entries, found.audit_backends = await registry.read(connection)


class PostgresInventory:
    def __init__(self, database: Database, upkeep: Sweeper) -> None:
        self._database = database
        self._upkeep = upkeep

    async def database_id(self) -> str:
        return await self._upkeep.claim(DATABASE_ID, uuid4().hex)

    async def memories(self) -> frozenset[str]:
        return frozenset(memory for (memory,) in await self._fetch(_MEMORIES))

    async def holdings(self, memory: str, org: str | None, *, thorough: bool) -> list[Holding]:
        sql = _BY_ITEMS if thorough else _BY_SCOPES
        if org is None:
            found = await self._fetch(sql.format("s.memory = $1"), memory)
        else:
            found = await self._fetch(
                sql.format("s.memory = $1 AND s.org IN ($2, '')"), memory, org
            )
        return [holding_of(row) for row in found]

    async def has_audit_records(self) -> bool:
        return bool(await self._fetch("SELECT 1 FROM memwarden.audit LIMIT 1"))

    async def _fetch(self, sql: str, *arguments: object) -> list[Any]:
        async with self._database.as_operator() as connection:
            return list(await connection.fetch(sql, *arguments))
