"""Work on the whole database: sweeping, erasing, HNSW indexes and changing the model."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from uuid import UUID

from memwarden.core.embedding import EmbeddingModel, Vectors
from memwarden.core.erasure import DataSubject, ErasurePermit
from memwarden.core.errors import Unavailable
from memwarden.core.items import Item
from memwarden.core.records import REMOVALS_KEPT, Transaction
from memwarden.core.scopes import Scope
from memwarden.core.validation import MIB
from memwarden.core.values import Micros
from memwarden.storage import sweeping
from memwarden.storage.ports import ModelState
from memwarden.storage.postgres.database import PostgresDatabase
from memwarden.storage.postgres.pool import FAILURES, Connection
from memwarden.storage.postgres.records import PostgresRecords
from memwarden.storage.postgres.write_params import (
    APPEND_AUDIT,
    WRITE,
    WriteParams,
    audit_json,
    vector_text,
)
from memwarden.storage.sql import SCOPE_COLUMNS, item_of, placed_item_of, scope_of
from memwarden.storage.sweeping import Deletion, DeletionCause, audit_records

log = logging.getLogger(__name__)

# An HNSW index for each large scope, built by one sidecar at a time, with no lock on writes.

_LOCK = 7882826992158143331
_MOST_DIMENSIONS = 4000
_NODE_BYTES = 1000
_BUILD_MIB = 1024
_LARGE = """
SELECT org, id, passage_count FROM memwarden.scopes WHERE passage_count >= $1 AND NOT has_hnsw
    AND memory NOT IN (SELECT memory FROM memwarden.feeds WHERE stage <> 'retired')
    AND NOT EXISTS (SELECT FROM memwarden.settings WHERE name = 'moving_from' AND value <> '')"""


async def build_missing(database: PostgresDatabase, vector_schema: str, threshold: int) -> bool:
    """False if another sidecar is at it."""
    async with database.as_operator() as connection:
        if not await connection.fetch(_LARGE, threshold):
            return True
    turn = _turn_through_pooler if database.pooled else _turn
    async with database.as_owner() as owner, turn(database, owner) as is_ours:
        if not is_ours:
            return False
        async with database.owning(owner):
            large = await owner.fetch(_LARGE, threshold)
        for org, scope, passages in large:
            await _build(database, owner, vector_schema, org, scope, passages)
    return True


async def try_lock(owner: Connection) -> bool:
    """Keeps builds from starting until the transaction ends, unless one is under way."""
    return bool(await owner.fetchval("SELECT pg_try_advisory_xact_lock($1)", _LOCK))


async def drop_all(owner: Connection) -> None:
    names = await owner.fetch(
        "SELECT indexname FROM pg_indexes WHERE schemaname = 'memwarden' AND indexname ~ $1",
        "^hnsw_[0-9a-f]{32}$",
    )
    for (name,) in names:
        await owner.execute(f"DROP INDEX memwarden.{name}")
    await owner.execute("UPDATE memwarden.scopes SET has_hnsw = false WHERE has_hnsw")


@contextlib.asynccontextmanager
async def _turn(database: PostgresDatabase, owner: Connection) -> AsyncIterator[bool]:
    """The lock lasts as long as the session, which the server ends if the sidecar is lost."""
    await owner.execute(
        f"SET idle_session_timeout = '{database.timeout:f}s'; SET statement_timeout = 0; "
        # Parallel builds need more shared memory than a container has by default.
        "SET max_parallel_maintenance_workers = 0"
    )
    yield await owner.fetchval("SELECT pg_try_advisory_lock($1)", _LOCK)


@contextlib.asynccontextmanager
async def _turn_through_pooler(
    database: PostgresDatabase, owner: Connection
) -> AsyncIterator[bool]:
    """A concurrent build can't be in a transaction, so a second connection holds the lock."""

    async def keep_alive() -> None:
        try:
            while True:
                # The first also drops the lock's portal, whose snapshot the build would wait for.
                await holder.execute("SELECT")
                await asyncio.sleep(database.timeout / 4)
        except FAILURES:
            owner.terminate()

    async with database.as_owner() as holder:
        # Closing the connection ends the transaction, whatever the heartbeat is doing just then.
        await database.begin_owning(holder)
        if not await try_lock(holder):
            await holder.execute("ROLLBACK")
            yield False
            return
        heartbeat = asyncio.create_task(keep_alive())
        try:
            await owner.execute("ALTER TABLE memwarden.vectors SET (parallel_workers = 0)")
            yield True
        finally:
            heartbeat.cancel()


async def _build(
    database: PostgresDatabase,
    owner: Connection,
    vector_schema: str,
    org: str,
    scope: UUID,
    passages: int,
) -> None:
    async with database.owning(owner):
        size = await owner.fetchval(
            f"SELECT {vector_schema}.vector_dims(embedding) FROM memwarden.vectors "
            "WHERE org = $1 AND scope = $2 LIMIT 1",
            org,
            scope,
        )
    if size is None or size > _MOST_DIMENSIONS:
        return
    name = f"hnsw_{scope.hex}"
    if not database.pooled:
        # A graph that doesn't fit is finished on disk, many times more slowly.
        needed = passages * (2 * size + _NODE_BYTES) // MIB
        await owner.execute(f"SET maintenance_work_mem = '{min(needed + 64, _BUILD_MIB)}MB'")
    await owner.execute(f"DROP INDEX CONCURRENTLY IF EXISTS memwarden.{name}")  # if a build died
    await owner.execute(
        f"CREATE INDEX CONCURRENTLY {name} ON memwarden.vectors USING hnsw "
        f"((embedding::{vector_schema}.halfvec({size})) {vector_schema}.halfvec_ip_ops) "
        f"WHERE scope = '{scope}'"
    )
    async with database.owning(owner):
        sql = "UPDATE memwarden.scopes SET has_hnsw = true WHERE org = $1 AND id = $2"
        await owner.execute(sql, org, scope)
    log.info("built the index %s for a large scope", name)


# Work on the whole database: sweeping, HNSW indexes, and changing the embedding model.

_WHOLE_TABLE_SECONDS = 3600
_RETRY_TIMEOUTS = 3
_SWEEP_PATIENCE = 6
_SET = (
    "INSERT INTO memwarden.settings VALUES ($1, $2) "
    "ON CONFLICT (name) DO UPDATE SET value = excluded.value"
)
_RETIRE_FEEDS = "UPDATE memwarden.feeds SET stage = 'retired'"
_READ_CLOCK = """
SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
    coalesce((SELECT value FROM memwarden.settings WHERE name = 'clock'), '')"""
_SAVE_CLOCK = """
INSERT INTO memwarden.settings AS s VALUES ('clock', $2)
ON CONFLICT (name) DO UPDATE SET value = excluded.value WHERE s.value = $1"""
_EXPIRED = f"""
SELECT seq, term_count, {", ".join(f"(home).{column}" for column in SCOPE_COLUMNS)}
FROM memwarden.expired_items($1, $2)"""
_STALE = f"""
SELECT f.*, i.scope, {", ".join(f"s.{column}" for column in SCOPE_COLUMNS)}
FROM (
    SELECT i FROM memwarden.items i
    WHERE (i.org, i.scope, i.seq) > ($2, $3, $4) AND i.model <> $1
    ORDER BY i.org, i.scope, i.seq LIMIT $5
) stale, LATERAL (SELECT (stale.i).org, (stale.i).scope, (stale.i).seq) i,
    memwarden.as_found(stale.i, 0, 0) f, memwarden.scopes s
WHERE s.org = i.org AND s.id = i.scope
ORDER BY i.org, i.scope, i.seq"""


class PostgresUpkeep:
    def __init__(
        self,
        database: PostgresDatabase,
        records: PostgresRecords,
        vector_schema: str | None,
        hnsw_threshold: int,
    ) -> None:
        self._database = database
        self._records = records
        self._vector_schema = vector_schema
        self._threshold = hnsw_threshold
        self._next_build = 0.0

    async def claim(self, name: str, value: str) -> str:
        sql = "INSERT INTO memwarden.settings VALUES ($1, $2) ON CONFLICT DO NOTHING"
        await self._database.fetch(sql, name, value)
        sql = "SELECT value FROM memwarden.settings WHERE name = $1"
        return str((await self._database.fetch(sql, name))[0][0])

    async def read_clock(self) -> tuple[Micros | None, str]:
        [(now, mark)] = await self._database.fetch(_READ_CLOCK)
        return now, mark

    async def save_clock(self, old: str, new: str) -> None:
        await self._database.fetch(_SAVE_CLOCK, old, new)

    async def sweep(self, now: Micros, limit: int) -> int:
        found = await self._database.fetch(_EXPIRED, now, limit, patience=_SWEEP_PATIENCE)
        expired = [sweeping.Expired(scope_of(row), row[0], row[1]) for row in found]
        swept = await sweeping.in_turns(expired, partial(self._expire, now))
        sql = "SELECT memwarden.sweep_receipts_and_removals($1, $2, $3)"
        [(others,)] = await self._database.fetch(
            sql, now, now - REMOVALS_KEPT, limit, patience=_SWEEP_PATIENCE
        )
        await self._records.snapshots.forget_changed()
        return swept + int(others)

    async def _expire(self, now: Micros, scope: Scope, seqs: Sequence[int]) -> int:
        signer = self._records.signer
        async with self._database.transaction() as connection:
            ids = await connection.fetchval(
                "SELECT memwarden.expire($1, $2, $3, $4)",
                *(scope.org, scope.id, seqs, now),
                timeout=self._database.timeout * _SWEEP_PATIENCE,
            )
            if records := audit_records(
                (Deletion(DeletionCause.EXPIRE, scope, i) for i in ids), now
            ):
                await connection.execute(APPEND_AUDIT, audit_json(signer.sealed(records)))
        signer.stored(records)
        return len(ids)

    async def sizes(self, memories: Sequence[str]) -> dict[str, int]:
        sql = """SELECT memory, sum(item_count)::bigint FROM memwarden.scopes
            WHERE memory = ANY ($1::text[]) GROUP BY memory"""
        async with self._database.as_operator() as connection:
            return dict.fromkeys(memories, 0) | dict(await connection.fetch(sql, memories))

    async def holds(self, memory: str, *, encrypted: bool) -> bool:
        sql = """SELECT EXISTS (SELECT FROM memwarden.scopes s WHERE s.memory = $1 AND $2 = (
            SELECT i.sealed FROM memwarden.items i WHERE i.org = s.org AND i.scope = s.id
            ORDER BY i.seq LIMIT 1
        ))"""
        async with self._database.as_operator() as connection:
            return bool(await connection.fetchval(sql, memory, encrypted))

    async def tune(self) -> None:
        if not self._vector_schema or not self._records.wrote_vectors:
            return
        if time.monotonic() < self._next_build:  # one that can't succeed is costly to repeat
            return
        self._records.wrote_vectors = False
        done = False
        try:
            with self._database.failures():
                done = await build_missing(self._database, self._vector_schema, self._threshold)
        except Unavailable:
            self._next_build = time.monotonic() + _RETRY_TIMEOUTS * self._database.timeout
            raise
        finally:  # look again if it failed, or another sidecar is building
            self._records.wrote_vectors |= not done

    async def claim_model(self, model: EmbeddingModel) -> ModelState:
        async with self._database.as_patient_operator() as connection:
            if (state := await _state(connection)).model == str(model):
                return state
            await connection.execute("SELECT pg_advisory_xact_lock(memwarden.model_lock())")
            if await connection.fetchval(
                "SELECT EXISTS (SELECT FROM memwarden.items WHERE model IS NOT NULL) "
                "OR EXISTS (SELECT FROM memwarden.scopes WHERE has_hnsw)",
                timeout=_WHOLE_TABLE_SECONDS,
            ):
                return await _state(connection)
            await connection.execute(_SET, "model", str(model))
            await connection.execute("DELETE FROM memwarden.settings WHERE name = 'moving_from'")
            await connection.execute(_RETIRE_FEEDS)
            return ModelState(str(model))

    async def begin_reembed(self, model: EmbeddingModel) -> int:
        database = self._database
        with database.failures():
            async with database.as_owner() as owner:
                # Polled, since an index build waits for every statement that is older than itself.
                while not await self._move_to(owner, model):
                    await owner.execute("SELECT pg_sleep(0.5)")
                async with database.owning(owner):
                    count = "SELECT count(*) FROM memwarden.items WHERE model <> $1"
                    return int(await owner.fetchval(count, str(model)))

    async def _move_to(self, owner: Connection, model: EmbeddingModel) -> bool:
        async with self._database.owning(owner):
            if not await try_lock(owner):
                return False
            await owner.execute("SELECT pg_advisory_xact_lock(memwarden.model_lock())")
            if (state := await _state(owner)).model != str(model):
                await owner.execute(_SET, "model", str(model))
                await owner.execute(_SET, "moving_from", state.moving_from or state.model)
                await drop_all(owner)
                await owner.execute(_RETIRE_FEEDS)
        return True

    async def stale_items(self, model: EmbeddingModel, batch: int) -> AsyncIterator[list[Item]]:
        after = ("", UUID(int=0), 0)
        while True:
            async with self._database.as_patient_operator() as connection:
                found = await connection.fetch(
                    _STALE, str(model), *after, batch, timeout=_WHOLE_TABLE_SECONDS
                )
            if not found:
                return
            after = (found[-1]["org"], found[-1]["scope"], found[-1]["seq"])
            yield [placed_item_of(row) for row in found]

    async def put_vectors(
        self, model: EmbeddingModel, done: Sequence[tuple[Item, Vectors | None]]
    ) -> None:
        async with self._database.as_operator() as connection:
            await connection.execute("SELECT pg_advisory_xact_lock_shared(memwarden.model_lock())")
            await connection.execute(
                "SET LOCAL search_path = memwarden; SET LOCAL enable_seqscan = off"
            )
            await connection.execute("SELECT check_model($1)", str(model))
            for item, vectors in sorted(done, key=lambda each: each[0].scope.id):
                passages = [] if vectors is None else [vector_text(row) for row in vectors]
                await connection.execute(
                    "SELECT replace_vectors($1, $2, $3, $4, $5)",
                    item.scope.org,
                    item.scope.id,
                    item.id,
                    str(model),
                    passages,
                )

    async def finish_reembed(self, model: EmbeddingModel) -> None:
        async with self._database.as_operator() as connection:
            await connection.execute("SET LOCAL search_path = memwarden")
            await connection.execute("SELECT pg_advisory_xact_lock_shared(model_lock())")
            await connection.execute("SELECT check_model($1)", str(model))
            await connection.execute("DELETE FROM settings WHERE name = 'moving_from'")


async def _state(connection: Connection) -> ModelState:
    settings = dict(
        await connection.fetch(
            "SELECT * FROM memwarden.settings WHERE name IN ('model', 'moving_from')"
        )
    )
    return ModelState(settings.get("model", ""), settings.get("moving_from", ""))


# Erasure on PostgreSQL. It goes past its caller's reach, so it runs as the operator.

_SCAN_SECONDS = 600
_SCOPES = f"""
SELECT {", ".join(SCOPE_COLUMNS)} FROM memwarden.scopes
WHERE org IN ($1, '') AND name = coalesce($2, name) AND ($3::text IS NULL OR user_name IN ($3, ''))
ORDER BY id"""
_ITEMS = """
SELECT f.* FROM memwarden.items i, memwarden.as_found(i, 0, 0) f
WHERE i.org = $1 AND i.scope = $2 AND i.seq > $3 AND ($5 OR i.lineage <> '' OR (
    i.author_org = $6 AND i.author_client = coalesce($7, i.author_client)
    AND i.author_user = coalesce($8, i.author_user)
))
ORDER BY i.seq LIMIT $4"""
_DROP = """
SELECT memwarden.drop_if_empty(s) FROM (
    SELECT s FROM memwarden.scopes s WHERE org = $1 AND id = ANY ($2) ORDER BY id FOR UPDATE
) locked"""


class PostgresEraser:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database

    async def orgs(self) -> list[str]:
        sql = """SELECT org FROM memwarden.scopes UNION SELECT org FROM memwarden.repositories
        ORDER BY org"""
        async with self._database.as_patient_operator() as connection:
            return [org for (org,) in await connection.fetch(sql, timeout=_SCAN_SECONDS)]

    async def items_of(
        self, erasure_permit: ErasurePermit, batch: int
    ) -> AsyncIterator[list[Item]]:
        subject = erasure_permit.subject
        for scope in await self._scopes(subject):
            whose = (subject.owns(scope), subject.org, subject.client, subject.user)
            after = 0
            while True:
                async with self._database.as_patient_operator() as connection:
                    found = await connection.fetch(
                        _ITEMS, scope.org, scope.id, after, batch, *whose, timeout=_SCAN_SECONDS
                    )
                if not found:
                    break
                after = found[-1]["seq"]
                yield [item_of(row, scope) for row in found]

    async def remove(self, erasure_permit: ErasurePermit, now: Micros, commit: Transaction) -> None:
        arguments = WriteParams(commit, None).arguments(erasure_permit.subject.org)
        async with self._database.as_patient_operator() as connection:
            await connection.execute(WRITE, "{}", now, *arguments, timeout=_SCAN_SECONDS)

    async def scrub(self, erasure_permit: ErasurePermit) -> None:
        subject = erasure_permit.subject
        owned = [scope.id for scope in await self._scopes(subject) if subject.owns(scope)]
        async with self._database.as_patient_operator() as connection:
            await connection.execute(_DROP, subject.org, owned, timeout=_SCAN_SECONDS)

    async def _scopes(self, subject: DataSubject) -> list[Scope]:
        async with self._database.as_operator() as connection:
            found = await connection.fetch(_SCOPES, subject.org, subject.execution_id, subject.user)
        return list(filter(subject.concerns, map(scope_of, found)))
