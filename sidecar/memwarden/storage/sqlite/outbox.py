"""The outbox in a SQLite file."""

import sqlite3
from collections.abc import Sequence

import numpy as np

from memwarden.core.embedding import EmbeddingModel, Vectors
from memwarden.core.records import Match, Permit, Probe, WriteConflict
from memwarden.core.values import Micros
from memwarden.storage.matrix import Query
from memwarden.storage.outbox import (
    Feed,
    FeedStage,
    OutboxEntry,
    OutboxLease,
    OutboxResult,
    OutboxStep,
)
from memwarden.storage.ports import ModelChanged, ModelState
from memwarden.storage.postings import Scored
from memwarden.storage.sql import (
    FEED_COLUMNS,
    OUTBOX_COLUMNS,
    feed_of,
    feed_values,
    feeds_query,
    is_stray,
    outbox_entry_of,
    owed_query,
)
from memwarden.storage.sqlite import reads, writes
from memwarden.storage.sqlite.database import SqliteDatabase
from memwarden.storage.sqlite.reads import STORED

_OF_FEED = "FROM outbox WHERE feed = ? AND passages > 0"
_ONE = "scope = ? AND seq = ? AND feed = ?"
_EMBEDDINGS = "SELECT embeddings FROM vectors WHERE scope = ? AND seq = ?"
_ENTER = "INTO outbox (org, scope, seq, feed, passages, gone, since, due)"
_OLDER = """
SELECT s.org, v.scope, v.seq, v.passage_count FROM scopes s CROSS JOIN vectors v ON v.scope = s.id
WHERE s.id >= :scope AND s.memory = :memory AND v.seq > iif(s.id = :scope, :seq, 0)
ORDER BY s.id, v.seq LIMIT :room"""
_WAITING = """
SELECT count(*) FROM outbox INDEXED BY outbox_filling WHERE feed = ? AND since = 0 AND NOT gone"""
_OWED = owed_query("outbox INDEXED BY outbox_owed", ":feed", ":org")
_ADVANCE = "UPDATE feeds SET past_scope = ?, past_seq = ?, filled = filled + ? WHERE id = ?"
_START_OVER = f"""
INSERT {_ENTER} SELECT :org, :scope, :seq, id, :passages,
    NOT EXISTS (SELECT 1 FROM items WHERE scope = :scope AND seq = :seq), :since, :now
FROM feeds WHERE id = :feed AND stage <> 'retired'
ON CONFLICT (scope, seq, feed) DO UPDATE
SET gone = excluded.gone, step = 0, lease = NULL, due = iif(lease <> :lease, due, :now)"""


class SqliteOutbox:
    def __init__(self, database: SqliteDatabase) -> None:
        self._database = database

    async def feeds(self) -> list[Feed]:
        found = await self._database.read(lambda db: db.execute(feeds_query()).fetchall())
        return [feed_of(row) for row in found]

    async def begin(self, feed: Feed, *, anew: bool) -> None:
        def begin(db: sqlite3.Connection) -> None:
            _check_settled(db, feed.model)
            values = feed_values(feed)
            sql = (
                "SELECT 1 FROM feeds WHERE (memory, kind, secret) = (?, ?, ?) "
                "AND stage <> 'retired' AND NOT (? AND stage = 'filled')"
            )
            if not db.execute(sql, (*values[:3], anew)).fetchall():
                sql = f"INSERT INTO feeds ({FEED_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
                db.execute(sql, (feed.id.bytes, *values))

        await self._database.write(begin)

    async def restage(self, feed: Feed, stage: FeedStage) -> None:
        sql = (
            "UPDATE feeds SET stage = ?, generation = generation + ?, filled = 0, "
            "past_scope = x'', past_seq = 0 WHERE id = ? AND stage = ? AND generation = ?"
        )
        which = feed.id.bytes, feed.stage.value, feed.generation
        values = stage.value, stage is FeedStage.NEW, *which
        await self._database.write(lambda db: db.execute(sql, values).rowcount)

    async def fill(self, feed: Feed, now: Micros, most: int) -> bool:
        name = feed.id.bytes

        def fill(db: sqlite3.Connection) -> bool:
            sql = "SELECT past_scope, past_seq FROM feeds WHERE id = ? AND stage = 'filling'"
            past = db.execute(sql, [name]).fetchone()
            room = most - db.execute(_WAITING, [name]).fetchone()[0]
            if past is None or room < most // 2:
                return False
            asked = {"memory": feed.memory, "scope": past[0], "seq": past[1], "room": room}
            if older := db.execute(_OLDER, asked).fetchall():
                entries = [(*place, name, passages, now) for *place, passages in older]
                db.executemany(
                    f"INSERT OR IGNORE {_ENTER} VALUES (?, ?, ?, ?, ?, 0, 0, ?)", entries
                )
                db.execute(_ADVANCE, (*older[-1][1:3], len(older), name))
            # Newer items have entries of their own, so steady writes don't put the end off.
            is_done = len(older) < room and not db.execute(_WAITING, [name]).fetchone()[0]
            if is_done:
                db.execute("UPDATE feeds SET stage = 'filled' WHERE id = ?", [name])
            return bool(older or is_done)

        return await self._database.write(fill)

    async def take(
        self, feed: Feed, now: Micros, lease: OutboxLease, points: int, *, gone: bool
    ) -> list[OutboxEntry]:
        def take(db: sqlite3.Connection) -> list[OutboxEntry]:
            if _stage(db, feed) in (None, FeedStage.RETIRED):
                return []
            sql = f"SELECT {OUTBOX_COLUMNS} {_OF_FEED} AND gone = ? AND due <= ? ORDER BY due"
            taken, room = list[OutboxEntry](), points
            for row in db.execute(f"{sql} LIMIT ?", (feed.id.bytes, gone, now, points)).fetchall():
                _, scope, seq, passages, _, step, *_ = row
                vectors = _vectors(db, scope, seq, passages) if step == OutboxStep.SEND else None
                taken.append(outbox_entry_of(row, vectors))
                leased = lease.id.bytes, lease.until, scope, seq, feed.id.bytes
                db.execute(f"UPDATE outbox SET lease = ?, due = ? WHERE {_ONE}", leased)
                if (room := room - passages) <= 0:
                    break
            return taken

        return await self._database.write(take)

    async def settle(
        self, feed: Feed, now: Micros, lease: OutboxLease, turns: Sequence[OutboxResult]
    ) -> list[OutboxEntry]:
        def settle(db: sqlite3.Connection) -> list[OutboxEntry]:
            changed = [turn.entry for turn in turns if not _settled(db, feed, lease, turn)]
            if orphans := [
                each for each in changed if not _started_over(db, feed, lease, each, now)
            ]:
                sql = "UPDATE outbox SET lease = NULL WHERE feed = ? AND lease = ? AND passages > 0"
                db.execute(sql, (feed.id.bytes, lease.id.bytes))
            return orphans

        return await self._database.write(settle)

    async def owed(self, feed: Feed, org: str) -> list[Micros]:
        asked = {"feed": feed.id.bytes, "org": org}
        ends = await self._database.read(lambda db: db.execute(_OWED, asked).fetchone())
        return [each for each in ends if each is not None]

    async def is_held(self, feed: Feed, now: Micros) -> bool:
        sql = f"SELECT 1 {_OF_FEED} AND gone IN (0, 1) AND due > ? AND lease IS NOT NULL LIMIT 1"
        values = feed.id.bytes, now
        return bool(await self._database.read(lambda db: db.execute(sql, values).fetchall()))

    async def drop(self, feed: Feed) -> None:
        def drop(db: sqlite3.Connection) -> None:
            db.execute(f"DELETE {_OF_FEED}", [feed.id.bytes])
            db.execute("DELETE FROM feeds WHERE id = ?", [feed.id.bytes])

        await self._database.write(drop)

    async def joined(
        self,
        permit: Permit,
        probe: Probe,
        feed: Feed,
        offered: Sequence[tuple[int, int]],
        vector: Vectors,
        model: EmbeddingModel,
        floor: float,
    ) -> list[Match]:
        def search(db: sqlite3.Connection) -> list[Match]:
            _check_settled(db, str(model))
            if _stage(db, feed) != FeedStage.FILLED:
                raise WriteConflict
            query, scored = Query(vector), []
            for place, scope in enumerate(probe.scopes):
                sql = "SELECT seq FROM outbox WHERE scope = ? AND feed = ? AND NOT gone"
                seqs = {seq for (seq,) in db.execute(sql, (scope.id.bytes, feed.id.bytes))}
                seqs.update(seq for at, seq in offered if at == place)
                scores = {
                    seq: query.cosines(np.frombuffer(data, STORED).reshape(-1, len(vector))).max()
                    for seq in seqs
                    for (data,) in db.execute(_EMBEDDINGS, (scope.id.bytes, seq))
                }
                if near := {seq: score for seq, score in scores.items() if score >= floor}:
                    scored.append(Scored(place, np.array([*near]), np.array([*near.values()])))
            return reads.best(db, permit.now, probe, scored)

        return await self._database.read(search)


def _vectors(db: sqlite3.Connection, scope: bytes, seq: int, passages: int) -> Vectors | None:
    row = db.execute(_EMBEDDINGS, (scope, seq)).fetchone()
    return np.frombuffer(row[0], STORED).reshape(passages, -1).astype(np.float32) if row else None


def _check_settled(db: sqlite3.Connection, model: str) -> None:
    if writes.model_state(db) != ModelState(model):
        raise ModelChanged


def _stage(db: sqlite3.Connection, feed: Feed) -> FeedStage | None:
    row = db.execute("SELECT stage FROM feeds WHERE id = ?", [feed.id.bytes]).fetchone()
    return FeedStage(row[0]) if row else None


def _settled(db: sqlite3.Connection, feed: Feed, lease: OutboxLease, turn: OutboxResult) -> bool:
    entry, ours = turn.entry, f"{_ONE} AND lease = ? AND gone = ?"
    which = entry.scope.bytes, entry.seq, feed.id.bytes, lease.id.bytes, entry.gone
    if is_stray(entry):
        return False
    if turn.step is None:
        return bool(db.execute(f"DELETE FROM outbox WHERE {ours}", which).rowcount)
    sql = f"UPDATE outbox SET step = ?, attempts = ?, due = ?, lease = NULL WHERE {ours}"
    return bool(db.execute(sql, (int(turn.step), turn.attempts, turn.due, *which)).rowcount)


def _started_over(
    db: sqlite3.Connection, feed: Feed, lease: OutboxLease, entry: OutboxEntry, now: Micros
) -> bool:
    about = {"org": entry.org, "seq": entry.seq, "passages": entry.passages, "since": entry.since}
    ids = {"scope": entry.scope.bytes, "feed": feed.id.bytes, "lease": lease.id.bytes}
    return bool(db.execute(_START_OVER, {**about, **ids, "now": now}).rowcount)
