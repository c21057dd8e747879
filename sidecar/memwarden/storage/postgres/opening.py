"""Opens a PostgreSQL database as a store."""

from memwarden.audit.chain import AuditSigner
from memwarden.storage.matrix import DEFAULT_BUDGET
from memwarden.storage.ports import OpenStore, SigningEraser
from memwarden.storage.postgres import schema
from memwarden.storage.postgres.audit import PostgresAudit
from memwarden.storage.postgres.database import Pooler, PostgresDatabase, describe, explaining
from memwarden.storage.postgres.diagnostics import PostgresInventory
from memwarden.storage.postgres.home import PostgresGitPacks, PostgresKeysAndJobs, PostgresRegistry
from memwarden.storage.postgres.outbox import PostgresOutbox
from memwarden.storage.postgres.records import PostgresRecords
from memwarden.storage.postgres.upkeep import PostgresEraser, PostgresUpkeep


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
    signer: AuditSigner | None = None,
) -> OpenStore:
    database, name = PostgresDatabase(url, timeout, pooler), describe(url)
    with explaining(url):
        async with database.as_owner() as owner:
            await database.look_for_pooler(owner)
            prepared = await schema.prepare(database, owner, vectors=vectors, migrate=migrate)
        await database.open_pool(pool_size, prepared.role)
    signer = signer or AuditSigner()
    records = PostgresRecords(database, signer, vector_cache)
    upkeep = PostgresUpkeep(database, records, prepared.vector_schema, hnsw_threshold)
    keys_and_jobs = PostgresKeysAndJobs(database)

    async def close() -> None:
        records.snapshots.vector_cache.close()
        await database.close()

    return OpenStore(
        name=name,
        records=records,
        eraser=SigningEraser(PostgresEraser(database), signer),
        upkeep=upkeep,
        close=close,
        audit=records,
        trail=PostgresAudit(database),
        signer=signer,
        root_keys=keys_and_jobs,
        erasure_jobs=keys_and_jobs,
        registry=PostgresRegistry(database),
        inventory=PostgresInventory(database, upkeep),
        packs=PostgresGitPacks(database),
        outbox=PostgresOutbox(database),
        migrated=prepared.applied,
    )
