"""The record store's port on a SQLite file."""

import sqlite3
from collections.abc import Callable, Sequence

from memwarden.audit.chain import AuditSigner
from memwarden.core.decision import AuditRecord
from memwarden.core.items import Item
from memwarden.core.memory import Memory
from memwarden.core.records import (
    Embedding,
    Keywords,
    Match,
    Matches,
    Permit,
    Probe,
    QueryVector,
    RequestReceipt,
    Sample,
    Span,
    Tombstone,
    Transaction,
)
from memwarden.core.scopes import Scope
from memwarden.core.stages import Stage, timed, timed_as
from memwarden.storage import postings
from memwarden.storage.matrix import Query
from memwarden.storage.ports import IndexLeg, ModelChanged, ModelState
from memwarden.storage.sqlite import reads, writes
from memwarden.storage.sqlite.database import SqliteDatabase
from memwarden.storage.sqlite.reads import VectorLeg


class SqliteRecords:
    def __init__(self, database: SqliteDatabase, signer: AuditSigner, vector_cache: int) -> None:
        self.signer = signer
        self._database = database
        self.vectors = VectorLeg(vector_cache)
        self.log_holds_old_text = True
        self.index_of: Callable[[Memory], IndexLeg | None] = lambda _: None

    @timed_as(Stage.LOOKUP)
    async def get(self, permit: Permit, ids: Sequence[str]) -> list[Item]:
        return await self._database.read(lambda db: reads.by_id(db, permit, ids))

    @timed_as(Stage.LOOKUP)
    async def by_key(self, permit: Permit, keys: Sequence[tuple[Scope, str]]) -> list[Item]:
        return await self._database.read(lambda db: reads.by_name(db, permit.now, "key", keys))

    @timed_as(Stage.LOOKUP)
    async def by_fingerprint(
        self, permit: Permit, fingerprints: Sequence[tuple[Scope, str]]
    ) -> list[Item]:
        return await self._database.read(
            lambda db: reads.by_name(db, permit.now, "fingerprint", fingerprints)
        )

    @timed_as(Stage.LOOKUP)
    async def page(self, permit: Permit, span: Span, limit: int) -> list[Item]:
        return await self._database.read(lambda db: reads.page(db, permit.now, span, limit))

    async def search(
        self, permit: Permit, probe: Probe, keywords: Keywords | None, embedding: Embedding | None
    ) -> Matches:
        found = Matches([], await self._by_keyword(permit, probe, keywords) if keywords else [])
        if embedding and (vector := await embedding):
            with timed(Stage.VECTOR):
                if index := self.index_of(permit.memory):
                    matches, probe = await index.nearest(permit, probe, vector)
                    found.by_vector.extend(matches)
                if probe.scopes:
                    found.by_vector.extend(await self._by_vector(permit, probe, vector))
        return found

    @timed_as(Stage.KEYWORD)
    async def _by_keyword(self, permit: Permit, probe: Probe, keywords: Keywords) -> list[Match]:
        def search(db: sqlite3.Connection) -> list[Match]:
            scored = postings.bm25(reads.postings_of(db, probe.scopes, keywords), keywords)
            return reads.best(db, permit.now, probe, scored)

        return await self._database.read(search)

    @timed_as(Stage.KEYWORD)
    async def sample(self, permit: Permit, scopes: Sequence[Scope], counts: Keywords) -> Sample:
        def draw(db: sqlite3.Connection) -> Sample:
            posted = reads.postings_of(db, scopes, counts)
            drawing = postings.Drawing(posted, postings.pick(posted, counts.weights.items()))
            probe = Probe(scopes, drawing.size)
            return drawing.sample(reads.best(db, permit.now, probe, drawing.scored))

        return await self._database.read(draw)

    async def _by_vector(self, permit: Permit, probe: Probe, query: QueryVector) -> list[Match]:
        vector, model, floor = query
        earlier = self.vectors.held(probe.scopes)

        def search(db: sqlite3.Connection) -> list[Match]:
            if writes.model_state(db) != ModelState(str(model)):
                raise ModelChanged
            return self.vectors.search(db, permit.now, probe, Query(vector), floor, earlier)

        return await self._database.read(search)

    @timed_as(Stage.LOOKUP)
    async def receipt(self, permit: Permit, receipt_id: str) -> RequestReceipt | None:
        return await self._database.read(lambda db: reads.receipt(db, permit.now, receipt_id))

    @timed_as(Stage.LOOKUP)
    async def count(self, permit: Permit) -> int:
        return await self._database.read(lambda db: reads.count(db, permit))

    async def clock(self, permit: Permit, scope: Scope) -> int:
        return await self._database.read(lambda db: reads.clock(db, scope))

    async def changes(
        self, permit: Permit, scope: Scope, after: int, limit: int
    ) -> list[Item | Tombstone]:
        return await self._database.read(lambda db: reads.changes(db, scope, after, limit))

    @timed_as(Stage.COMMIT)
    async def commit(self, permit: Permit, commit: Transaction) -> list[int]:
        try:
            versions, records = await self._database.write(
                lambda db: writes.audited_commit(db, permit, commit, self.signer)
            )
        finally:  # a new item too can take an expired one's place
            self.log_holds_old_text |= bool(commit.changes or commit.pack)
        self.signer.stored(records)
        return versions

    async def append_audit(self, records: Sequence[AuditRecord]) -> None:
        with self.signer.storing(records) as sealed:
            await self._database.write(lambda db: writes.append_audit(db, sealed))
