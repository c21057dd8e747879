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
    notary: AuditSigner | None = None,
) -> OpenStore:
    database = SqliteDatabase(path, timeout)
    try:
        migrated = await database.prepare(migrate=migrate)
    except BaseException:
        await database.close()
        raise
    notary = notary or AuditSigner()
    records = SqliteRecords(database, notary, vector_cache)
    upkeep = SqliteUpkeep(database, records)
    ledgers = SqliteKeysAndJobs(database)
    return OpenStore(
        name=str(path),
        records=records,
        eraser=SigningEraser(SqliteEraser(database, records.vectors), notary),
        upkeep=upkeep,
        close=database.close,
        audit=records,
        trail=SqliteAudit(database),
        notary=notary,
        vault=ledgers,
        journal=ledgers,
        registry=SqliteRegistry(database),
        inventory=SqliteInventory(database, upkeep),
        packs=SqliteGitPacks(database),
        outbox=SqliteOutbox(database),
        migrated=migrated,
    )
