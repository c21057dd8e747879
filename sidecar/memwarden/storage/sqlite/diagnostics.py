"""What a SQLite file holds, and whether it is fit for use."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path
from uuid import uuid4

from memwarden.core.errors import SetupError
from memwarden.core.validation import MIB
from memwarden.storage.diagnostics import fail, ok, warn
from memwarden.storage.inventory import DATABASE_ID, Holding
from memwarden.storage.ports import DatabaseDiagnostics, Sweeper
from memwarden.storage.sql import holding_of, pending
from memwarden.storage.sqlite import home
from memwarden.storage.sqlite.database import APPLICATION_ID, MIGRATIONS, SqliteDatabase

# What a SQLite file holds, in names and numbers.

_MEMORIES = "SELECT memory FROM scopes WHERE item_count > 0 UNION SELECT memory FROM repositories"
_BY_SCOPES = """
SELECT memory, org, tier, sum(item_count) FROM scopes s
WHERE item_count > 0 AND {} GROUP BY 1, 2, 3"""
_BY_ITEMS = """
SELECT s.memory, s.org, s.tier, count(*), sum(i.model IS NULL), sum(NOT i.watched)
FROM scopes s CROSS JOIN items i ON i.scope = s.id WHERE {} GROUP BY 1, 2, 3"""


def diagnose(db: sqlite3.Connection, found: DatabaseDiagnostics) -> None:
    """The file may be of an older schema."""
    found.holdings = [holding_of(row) for row in db.execute(_BY_ITEMS.format("true"))]
    if db.execute("SELECT 1 FROM sqlite_master WHERE name = 'memories'").fetchall():
        found.entries, found.audit_backends = home.read(db)


class SqliteInventory:
    def __init__(self, database: SqliteDatabase, upkeep: Sweeper) -> None:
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


# Looks at a SQLite file, and neither makes nor changes it.

_LOW_BYTES = 100 * MIB


def diagnose_sqlite(path: Path, timeout: float) -> DatabaseDiagnostics:
    """Raises SetupError."""
    found = DatabaseDiagnostics(str(path))
    try:
        folder = next(each for each in path.absolute().parents if each.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise OSError(f"{folder} is no folder that this user may write")
        applied = _read(path, timeout, found) if path.exists() else 0
        free = shutil.disk_usage(folder).free
    except (sqlite3.Error, OSError) as error:
        raise SetupError(
            f"can't use {path}: {error}. Name a memwarden database or a new file, in a folder "
            "that this user may write."
        ) from None
    found.pending = [each.name for each in pending(MIGRATIONS, applied, found.name)]
    if free < _LOW_BYTES:
        found.notes.append(warn(f"its disk has only {free // MIB} MiB free. Make room."))
    return found


def _read(path: Path, timeout: float, found: DatabaseDiagnostics) -> int:
    # Even a reader makes the write-ahead log's files, unless told that nobody writes.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    uri = f"{path.absolute().as_uri()}?{mode}"
    with contextlib.closing(sqlite3.connect(uri, timeout, uri=True)) as db:
        [(application,)] = db.execute("PRAGMA application_id")
        [(applied,)] = db.execute("PRAGMA user_version")
        tables = {name for (name,) in db.execute("SELECT name FROM sqlite_master")}
        if tables and application != APPLICATION_ID:
            raise sqlite3.DatabaseError("it belongs to another program")
        if {"settings", "items", "root_keys"} <= tables:
            found.settings = dict(db.execute("SELECT name, value FROM settings"))
            embedded = "SELECT 1 FROM items WHERE model IS NOT NULL LIMIT 1"
            found.has_vectors = bool(db.execute(embedded).fetchall())
            wrapped = db.execute("SELECT wrapped FROM root_keys")
            found.masters = frozenset(each.partition(":")[0] for (each,) in wrapped)
            diagnose(db, found)
    found.notes.append(ok(f"SQLite at {path} can be read"))
    if not os.access(path, os.W_OK):
        found.notes.append(fail(f"this user may not write {path}. Run as its owner."))
    if path.stat().st_mode & 0o006:
        found.notes.append(warn(f"every user can read {path}, past the gate. `chmod 600` it."))
    return int(applied)
