"""Work on the whole file: sweeping, erasing, and changing the embedding model."""

import sqlite3
from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

from memwarden.core.decision import AuditRecord
from memwarden.core.embedding import EmbeddingModel, Vectors
from memwarden.core.erasure import DataSubject, ErasurePermit
from memwarden.core.errors import Unavailable
from memwarden.core.items import Item
from memwarden.core.records import REMOVALS_KEPT, Transaction
from memwarden.core.scopes import Scope
from memwarden.core.values import Micros
from memwarden.storage import sweeping
from memwarden.storage.ports import ModelState
from memwarden.storage.sql import ITEM_COLUMNS, SCOPE_COLUMNS, placed_item_of, scope_of
from memwarden.storage.sqlite import reads, writes
from memwarden.storage.sqlite.database import SqliteDatabase
from memwarden.storage.sqlite.reads import VectorLeg
from memwarden.storage.sqlite.records import SqliteRecords
from memwarden.storage.sweeping import Deletion, DeletionCause, audit_records

# Work on the whole file: sweeping, and changing the embedding model.

_SET = "INSERT OR REPLACE INTO settings VALUES (?, ?)"
_RETIRE_FEEDS = "UPDATE feeds SET stage = 'retired'"
_EXPIRED = f"""
SELECT e.seq, e.term_count, {", ".join(SCOPE_COLUMNS)} FROM (
    SELECT i.seq, i.term_count, {", ".join(f"s.{column}" for column in SCOPE_COLUMNS)},
        row_number() OVER (PARTITION BY s.org ORDER BY i.expire_time) AS turn
    FROM items i INDEXED BY items_by_expiry CROSS JOIN scopes s
    WHERE i.expire_time <= ? AND s.id = i.scope
) e WHERE e.turn <= ? ORDER BY e.turn"""
_SETTLE = "DELETE FROM settings WHERE name = 'moving_from'"


class SqliteUpkeep:
    def __init__(self, database: SqliteDatabase, records: SqliteRecords) -> None:
        self._database = database
        self._records = records

    async def claim(self, name: str, value: str) -> str:
        def claim(db: sqlite3.Connection) -> str:
            db.execute("INSERT OR IGNORE INTO settings VALUES (?, ?)", (name, value))
            [(kept,)] = db.execute("SELECT value FROM settings WHERE name = ?", [name])
            return str(kept)

        return await self._database.write(claim)

    async def read_clock(self) -> tuple[Micros | None, str]:
        sql = "SELECT coalesce(max(value), '') FROM settings WHERE name = 'clock'"
        return None, str(await self._database.read(lambda db: db.execute(sql).fetchone()[0]))

    async def save_clock(self, old: str, new: str) -> None:
        sql = "INSERT INTO settings VALUES ('clock', ?) "
        sql += "ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE value = ?"
        await self._database.write(lambda db: db.execute(sql, (new, old)).rowcount)

    async def sweep(self, now: Micros, limit: int) -> int:
        found = await self._database.read(lambda db: db.execute(_EXPIRED, (now, limit)).fetchall())
        expired = [sweeping.Expired(scope_of(row), row[0], row[1]) for row in found]
        swept = await sweeping.in_turns(expired, partial(self._expire, now))
        swept += await self._database.write(partial(_sweep_receipts_and_removals, now, limit))
        await self._database.read(self._records.vectors.forget_deleted)
        if swept or self._records.log_holds_old_text:
            self._records.log_holds_old_text = False
            if not await self._database.empty_log():
                self._records.log_holds_old_text = True
        return swept

    async def _expire(self, now: Micros, scope: Scope, seqs: Sequence[int]) -> int:
        signer, place = self._records.signer, scope.id.bytes

        def expire(db: sqlite3.Connection) -> tuple[int, Sequence[AuditRecord]]:
            # Since it was listed, an item may have gone, or been given longer to live.
            sql = "SELECT 1 FROM items WHERE scope = ? AND seq = ? AND expire_time <= ?"
            deleted = [
                Deletion(DeletionCause.EXPIRE, scope, writes.forget(db, place, seq, now))
                for seq in seqs
                if db.execute(sql, (place, seq, now)).fetchall()
            ]
            writes.drop_if_empty(db, place)
            records = audit_records(deleted, now)
            writes.append_audit(db, signer.sealed(records))
            return len(deleted), records

        self._records.log_holds_old_text = True
        count, records = await self._database.write(expire)
        signer.stored(records)
        return count

    async def sizes(self, memories: Sequence[str]) -> dict[str, int]:
        sql = "SELECT memory, sum(item_count) FROM scopes GROUP BY memory"
        found = dict(await self._database.read(lambda db: db.execute(sql).fetchall()))
        return {memory: found.get(memory, 0) for memory in memories}

    async def holds(self, memory: str, *, encrypted: bool) -> bool:
        sql = (
            "SELECT 1 FROM scopes s WHERE s.memory = ? "
            "AND ? = (SELECT i.sealed FROM items i WHERE i.scope = s.id LIMIT 1) LIMIT 1"
        )
        return bool(
            await self._database.read(lambda db: db.execute(sql, (memory, encrypted)).fetchall())
        )

    async def tune(self) -> None:
        """Every scan here is exact, so there's no index to build."""

    async def claim_model(self, model: EmbeddingModel) -> ModelState:
        def claim(db: sqlite3.Connection) -> ModelState:
            embedded = "SELECT 1 FROM items WHERE model IS NOT NULL LIMIT 1"
            if writes.model_state(db).model != str(model) and not db.execute(embedded).fetchall():
                db.execute(_SET, ("model", str(model)))
                db.execute(_SETTLE)
                db.execute(_RETIRE_FEEDS)
            return writes.model_state(db)

        return await self._database.write(claim)

    async def begin_reembed(self, model: EmbeddingModel) -> int:
        def begin(db: sqlite3.Connection) -> int:
            if (state := writes.model_state(db)).model != str(model):
                db.execute(_SET, ("model", str(model)))
                db.execute(_SET, ("moving_from", state.moving_from or state.model))
                db.execute(_RETIRE_FEEDS)
            [(count,)] = db.execute("SELECT count(*) FROM items WHERE model <> ?", [str(model)])
            return int(count)

        return await self._database.write(begin)

    async def stale_items(self, model: EmbeddingModel, batch: int) -> AsyncIterator[list[Item]]:
        def stale(after: Sequence[object], db: sqlite3.Connection) -> list[Any]:
            later = "(i.scope, i.seq) > (?, ?) AND i.model <> ? ORDER BY i.scope, i.seq LIMIT ?"
            return db.execute(
                f"{reads.PLACED} WHERE {later}", (*after, str(model), batch)
            ).fetchall()

        after: Sequence[object] = (b"", 0)
        while found := await self._database.read(partial(stale, after)):
            after = found[-1][len(ITEM_COLUMNS) :][:2]
            yield [placed_item_of(row) for row in found]

    async def put_vectors(
        self, model: EmbeddingModel, done: Sequence[tuple[Item, Vectors | None]]
    ) -> None:
        def put(db: sqlite3.Connection) -> None:
            writes.check_model(db, model)
            for item, vectors in done:
                sql = "SELECT scope, seq, passage_count FROM items WHERE id = ? AND model <> ?"
                for scope, seq, before in db.execute(sql, (item.id, str(model))).fetchall():
                    db.execute("DELETE FROM vectors WHERE scope = ? AND seq = ?", (scope, seq))
                    count = writes.add_vectors(db, scope, seq, vectors)
                    sql = "UPDATE items SET model = ?, passage_count = ? WHERE id = ?"
                    db.execute(sql, (str(model), count, item.id))
                    sql = "UPDATE scopes SET passage_count = passage_count + ? WHERE id = ?"
                    db.execute(sql, (count - before, scope))

        await self._database.write(put)

    async def finish_reembed(self, model: EmbeddingModel) -> None:
        def finish(db: sqlite3.Connection) -> None:
            writes.check_model(db, model)
            db.execute(_SETTLE)

        await self._database.write(finish)


def _sweep_receipts_and_removals(now: Micros, limit: int, db: sqlite3.Connection) -> int:
    sql = "SELECT scope, version FROM removals WHERE time <= ? ORDER BY time LIMIT ?"
    old = db.execute(sql, (now - REMOVALS_KEPT, limit)).fetchall()
    db.executemany("DELETE FROM removals WHERE scope = ? AND version = ?", old)
    for scope in {scope for scope, _ in old}:
        writes.drop_if_empty(db, scope)
    due = "SELECT id FROM receipts WHERE expire_time <= ? ORDER BY expire_time LIMIT ?"
    return len(old) + db.execute(f"DELETE FROM receipts WHERE id IN ({due})", (now, limit)).rowcount


# Erasure on a SQLite file, from which the text has to leave altogether.


class SqliteEraser:
    def __init__(self, database: SqliteDatabase, vectors: VectorLeg) -> None:
        self._database = database
        self._vectors = vectors

    async def orgs(self) -> list[str]:
        sql = "SELECT org FROM scopes UNION SELECT org FROM repositories ORDER BY org"
        return await self._database.read(lambda db: [org for (org,) in db.execute(sql)])

    async def items_of(
        self, erasure_permit: ErasurePermit, batch: int
    ) -> AsyncIterator[list[Item]]:
        subject = erasure_permit.subject
        for scope in await self._database.read(partial(_scopes, subject)):
            author, after = None if subject.owns(scope) else subject, 0
            while found := await self._database.read(
                partial(reads.authored, scope=scope, author=author, after=after, limit=batch)
            ):
                after = found[-1][0]
                yield [item for _, item in found]

    async def remove(self, erasure_permit: ErasurePermit, now: Micros, commit: Transaction) -> None:
        await self._database.write(lambda db: writes.commit(db, now, commit, None))

    async def scrub(self, erasure_permit: ErasurePermit) -> None:
        subject = erasure_permit.subject

        def drop_empty(db: sqlite3.Connection) -> None:
            for scope in filter(subject.owns, _scopes(subject, db)):
                writes.drop_if_empty(db, scope.id.bytes)

        await self._database.write(drop_empty)
        if not subject.clears_one_run:
            self._vectors.clear()
            await self._database.rebuild()
        if not await self._database.empty_log(tries=60):
            raise Unavailable("a reader is holding the write-ahead log", reason="STORE_UNAVAILABLE")


def _scopes(subject: DataSubject, connection: sqlite3.Connection) -> list[Scope]:
    found = connection.execute(
        f"SELECT {', '.join(SCOPE_COLUMNS)} FROM scopes WHERE org IN (:org, '') "
        "AND name = coalesce(:run, name) AND (:user IS NULL OR user_name IN (:user, ''))",
        {"org": subject.org, "run": subject.execution_id, "user": subject.user},
    )
    return list(filter(subject.concerns, map(scope_of, found)))
