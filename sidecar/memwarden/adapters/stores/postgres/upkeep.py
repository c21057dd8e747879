"""Work on the whole database: sweeping, HNSW indexes, and changing the embedding model."""

import time
from collections.abc import AsyncIterator, Sequence
from functools import partial
from uuid import UUID

from memwarden.adapters.stores import rows, sweeping
from memwarden.adapters.stores.deletions import Cause, Deletion, audit_records
from memwarden.adapters.stores.postgres import hnsw
from memwarden.adapters.stores.postgres.database import Database
from memwarden.adapters.stores.postgres.pool import Connection
from memwarden.adapters.stores.postgres.records import PostgresRecords
from memwarden.adapters.stores.postgres.work import APPEND_AUDIT, audit_json, vector_text
from memwarden.domain.embedding import Model, Vectors
from memwarden.domain.errors import Unavailable
from memwarden.domain.items import Item
from memwarden.domain.records import REMOVALS_KEPT
from memwarden.domain.scope import Scope
from memwarden.domain.upkeep import ModelState
from memwarden.domain.values import Micros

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
SELECT seq, term_count, {", ".join(f"(home).{column}" for column in rows.SCOPE_COLUMNS)}
FROM memwarden.expired_items($1, $2)"""
_STALE = f"""
SELECT f.*, i.scope, {", ".join(f"s.{column}" for column in rows.SCOPE_COLUMNS)}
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
        database: Database,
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
        expired = [sweeping.Expired(rows.scope_of(row), row[0], row[1]) for row in found]
        swept = await sweeping.in_turns(expired, partial(self._expire, now))
        sql = "SELECT memwarden.sweep_receipts_and_removals($1, $2, $3)"
        [(others,)] = await self._database.fetch(
            sql, now, now - REMOVALS_KEPT, limit, patience=_SWEEP_PATIENCE
        )
        await self._records.searches.lookout.forget_changed()
        return swept + int(others)

    async def _expire(self, now: Micros, scope: Scope, seqs: Sequence[int]) -> int:
        notary = self._records.notary
        async with self._database.transaction() as connection:
            ids = await connection.fetchval(
                "SELECT memwarden.expire($1, $2, $3, $4)",
                *(scope.org, scope.id, seqs, now),
                timeout=self._database.timeout * _SWEEP_PATIENCE,
            )
            if records := audit_records((Deletion(Cause.EXPIRE, scope, i) for i in ids), now):
                await connection.execute(APPEND_AUDIT, audit_json(notary.sealed(records)))
        notary.stored(records)
        return len(ids)

    async def sizes(self, memories: Sequence[str]) -> dict[str, int]:
        sql = """SELECT memory, sum(item_count)::bigint FROM memwarden.scopes
            WHERE memory = ANY ($1::text[]) GROUP BY memory"""
        async with self._database.as_operator() as connection:
            return dict.fromkeys(memories, 0) | dict(await connection.fetch(sql, memories))

    async def holds(self, memory: str, *, sealed: bool) -> bool:
        sql = """SELECT EXISTS (SELECT FROM memwarden.scopes s WHERE s.memory = $1 AND $2 = (
            SELECT i.sealed FROM memwarden.items i WHERE i.org = s.org AND i.scope = s.id
            ORDER BY i.seq LIMIT 1
        ))"""
        async with self._database.as_operator() as connection:
            return bool(await connection.fetchval(sql, memory, sealed))

    async def tune(self) -> None:
        if not self._vector_schema or not self._records.wrote_vectors:
            return
        if time.monotonic() < self._next_build:  # one that can't succeed is costly to repeat
            return
        self._records.wrote_vectors = False
        done = False
        try:
            with self._database.failures():
                done = await hnsw.build_missing(
                    self._database, self._vector_schema, self._threshold
                )
        except Unavailable:
            self._next_build = time.monotonic() + _RETRY_TIMEOUTS * self._database.timeout
            raise
        finally:  # look again if it failed, or another sidecar is building
            self._records.wrote_vectors |= not done

    async def claim_model(self, model: Model) -> ModelState:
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

    async def begin_reembed(self, model: Model) -> int:
        database = self._database
        with database.failures():
            async with database.as_owner() as owner:
                # Polled, since an index build waits for every statement that is older than itself.
                while not await self._move_to(owner, model):
                    await owner.execute("SELECT pg_sleep(0.5)")
                async with database.owning(owner):
                    count = "SELECT count(*) FROM memwarden.items WHERE model <> $1"
                    return int(await owner.fetchval(count, str(model)))

    async def _move_to(self, owner: Connection, model: Model) -> bool:
        async with self._database.owning(owner):
            if not await hnsw.try_lock(owner):
                return False
            await owner.execute("SELECT pg_advisory_xact_lock(memwarden.model_lock())")
            if (state := await _state(owner)).model != str(model):
                await owner.execute(_SET, "model", str(model))
                await owner.execute(_SET, "moving_from", state.moving_from or state.model)
                await hnsw.drop_all(owner)
                await owner.execute(_RETIRE_FEEDS)
        return True

    async def stale_items(self, model: Model, batch: int) -> AsyncIterator[list[Item]]:
        after = ("", UUID(int=0), 0)
        while True:
            async with self._database.as_patient_operator() as connection:
                found = await connection.fetch(
                    _STALE, str(model), *after, batch, timeout=_WHOLE_TABLE_SECONDS
                )
            if not found:
                return
            after = (found[-1]["org"], found[-1]["scope"], found[-1]["seq"])
            yield [rows.placed_item_of(row) for row in found]

    async def put_vectors(self, model: Model, done: Sequence[tuple[Item, Vectors | None]]) -> None:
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

    async def finish_reembed(self, model: Model) -> None:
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
