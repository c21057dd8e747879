"""Opens a SQLite file as a store."""

from pathlib import Path

from memwarden.audit.chain import AuditSigner
from memwarden.storage.matrix import DEFAULT_BUDGET
from memwarden.storage.ports import OpenStore, SigningEraser
from memwarden.storage.sqlite.audit import SqliteAudit
from memwarden.storage.sqlite.database import SqliteDatabase
from memwarden.storage.sqlite.diagnostics import SqliteInventory
from memwarden.storage.sqlite.home import SqliteGitPacks, SqliteKeysAndJobs, SqliteRegistry
from memwarden.storage.sqlite.outbox import SqliteOutbox
from memwarden.storage.sqlite.records import SqliteRecords
from memwarden.storage.sqlite.upkeep import SqliteEraser, SqliteUpkeep


async def open_sqlite(
    path: Path,
    *,
    migrate: bool = True,
    timeout: float = 10.0,
    vector_cache: int = DEFAULT_BUDGET,
    signer: AuditSigner | None = None,
) -> OpenStore:
    database = SqliteDatabase(path, timeout)
    try:
        migrated = await database.prepare(migrate=migrate)
    except BaseException:
        await database.close()
        raise
    signer = signer or AuditSigner()
    records = SqliteRecords(database, signer, vector_cache)
    upkeep = SqliteUpkeep(database, records)
    keys_and_jobs = SqliteKeysAndJobs(database)
    return OpenStore(
        name=str(path),
        records=records,
        eraser=SigningEraser(SqliteEraser(database, records.vectors), signer),
        upkeep=upkeep,
        close=database.close,
        audit=records,
        trail=SqliteAudit(database),
        signer=signer,
        root_keys=keys_and_jobs,
        erasure_jobs=keys_and_jobs,
        registry=SqliteRegistry(database),
        inventory=SqliteInventory(database, upkeep),
        packs=SqliteGitPacks(database),
        outbox=SqliteOutbox(database),
        migrated=migrated,
    )
