"""Opens a SQLite file as a store."""

from pathlib import Path

from memwarden.adapters.stores.matrix import DEFAULT_BUDGET
from memwarden.adapters.stores.notarized import NotarizedEraser
from memwarden.adapters.stores.opened import OpenStore
from memwarden.adapters.stores.sqlite.audit import SqliteAudit
from memwarden.adapters.stores.sqlite.database import Database
from memwarden.adapters.stores.sqlite.eraser import SqliteEraser
from memwarden.adapters.stores.sqlite.inventory import SqliteInventory
from memwarden.adapters.stores.sqlite.ledgers import SqliteLedgers
from memwarden.adapters.stores.sqlite.outbox import SqliteOutbox
from memwarden.adapters.stores.sqlite.records import SqliteRecords
from memwarden.adapters.stores.sqlite.registry import SqliteRegistry
from memwarden.adapters.stores.sqlite.shelves import SqliteShelves
from memwarden.adapters.stores.sqlite.upkeep import SqliteUpkeep
from memwarden.domain.audit_seal import Notary


async def open_sqlite(
    path: Path,
    *,
    migrate: bool = True,
    timeout: float = 10.0,
    vector_cache: int = DEFAULT_BUDGET,
    notary: Notary | None = None,
) -> OpenStore:
    database = Database(path, timeout)
    try:
        migrated = await database.prepare(migrate=migrate)
    except BaseException:
        await database.close()
        raise
    notary = notary or Notary()
    records = SqliteRecords(database, notary, vector_cache)
    upkeep = SqliteUpkeep(database, records)
    ledgers = SqliteLedgers(database)
    return OpenStore(
        name=str(path),
        records=records,
        eraser=NotarizedEraser(SqliteEraser(database, records.vectors), notary),
        upkeep=upkeep,
        close=database.close,
        audit=records,
        trail=SqliteAudit(database),
        notary=notary,
        vault=ledgers,
        journal=ledgers,
        registry=SqliteRegistry(database),
        inventory=SqliteInventory(database, upkeep),
        packs=SqliteShelves(database),
        outbox=SqliteOutbox(database),
        migrated=migrated,
    )
