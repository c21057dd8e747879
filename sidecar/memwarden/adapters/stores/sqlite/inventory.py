"""What a SQLite file holds, in names and numbers."""

import sqlite3
from uuid import uuid4

from memwarden.adapters.stores.examined import Examined
from memwarden.adapters.stores.registry_rows import holding_of
from memwarden.adapters.stores.sqlite import registry
from memwarden.adapters.stores.sqlite.database import Database
from memwarden.domain.remembered import DATABASE_ID, Holding
from memwarden.domain.upkeep import Sweeper

_MEMORIES = "SELECT memory FROM scopes WHERE item_count > 0 UNION SELECT memory FROM repositories"
_BY_SCOPES = """
SELECT memory, org, tier, sum(item_count) FROM scopes s
WHERE item_count > 0 AND {} GROUP BY 1, 2, 3"""
_BY_ITEMS = """
SELECT s.memory, s.org, s.tier, count(*), sum(i.model IS NULL), sum(NOT i.watched)
FROM scopes s CROSS JOIN items i ON i.scope = s.id WHERE {} GROUP BY 1, 2, 3"""


def examine(db: sqlite3.Connection, found: Examined) -> None:
    """The file may be of an older schema."""
    found.holdings = [holding_of(row) for row in db.execute(_BY_ITEMS.format("true"))]
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'memories'").fetchall():
        found.entries, found.audit_backends = registry.read(db)


class SqliteInventory:
    def __init__(self, database: Database, upkeep: Sweeper) -> None:
        self._database = database
        self._upkeep = upkeep

    async def database_id(self) -> str:
        return await self._upkeep.claim(DATABASE_ID, uuid4().hex)

    async def memories(self) -> frozenset[str]:
        return await self._database.read(lambda db: frozenset(m for (m,) in db.execute(_MEMORIES)))

    async def holdings(self, memory: str, org: str | None, *, thorough: bool) -> list[Holding]:
        which = "s.memory = :memory" + ("" if org is None else " AND s.org IN (:org, '')")
        sql = (_BY_ITEMS if thorough else _BY_SCOPES).format(which)
        names = {"memory": memory, "org": org}
        return await self._database.read(lambda db: list(map(holding_of, db.execute(sql, names))))

    async def has_audit_records(self) -> bool:
        sql = "SELECT 1 FROM audit LIMIT 1"
        return await self._database.read(lambda db: bool(db.execute(sql).fetchall()))
