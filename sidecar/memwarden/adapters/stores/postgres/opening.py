"""Opens a PostgreSQL database as a store."""

from memwarden.adapters.stores.matrix import DEFAULT_BUDGET
from memwarden.adapters.stores.notarized import NotarizedEraser
from memwarden.adapters.stores.opened import OpenStore
from memwarden.adapters.stores.postgres import schema
from memwarden.adapters.stores.postgres.audit import PostgresAudit
from memwarden.adapters.stores.postgres.database import Database, Pooler, describe, explaining
from memwarden.adapters.stores.postgres.eraser import PostgresEraser
from memwarden.adapters.stores.postgres.inventory import PostgresInventory
from memwarden.adapters.stores.postgres.ledgers import PostgresLedgers
from memwarden.adapters.stores.postgres.outbox import PostgresOutbox
from memwarden.adapters.stores.postgres.records import PostgresRecords
from memwarden.adapters.stores.postgres.registry import PostgresRegistry
from memwarden.adapters.stores.postgres.shelves import PostgresShelves
from memwarden.adapters.stores.postgres.upkeep import PostgresUpkeep
from memwarden.domain.audit_seal import Notary


async def open_postgres(
    url: str,
    *,
    vectors: bool,
    migrate: bool = True,
    pool_size: int = 10,
    timeout: float = 10.0,
    pooler: Pooler = "auto",
    hnsw_threshold: int = 4000,
    vector_cache: int = DEFAULT_BUDGET,
    notary: Notary | None = None,
) -> OpenStore:
    database, name = Database(url, timeout, pooler), describe(url)
    with explaining(url):
        async with database.as_owner() as owner:
            await database.look_for_pooler(owner)
            prepared = await schema.prepare(database, owner, vectors=vectors, migrate=migrate)
        await database.open_pool(pool_size, prepared.role)
    notary = notary or Notary()
    records = PostgresRecords(database, notary, vector_cache)
    upkeep = PostgresUpkeep(database, records, prepared.vector_schema, hnsw_threshold)
    ledgers = PostgresLedgers(database)

    async def close() -> None:
        records.searches.lookout.mirror.close()
        await database.close()

    return OpenStore(
        name=name,
        records=records,
        eraser=NotarizedEraser(PostgresEraser(database), notary),
        upkeep=upkeep,
        close=close,
        audit=records,
        trail=PostgresAudit(database),
        notary=notary,
        vault=ledgers,
        journal=ledgers,
        registry=PostgresRegistry(database),
        inventory=PostgresInventory(database, upkeep),
        packs=PostgresShelves(database),
        outbox=PostgresOutbox(database),
        migrated=prepared.applied,
    )
