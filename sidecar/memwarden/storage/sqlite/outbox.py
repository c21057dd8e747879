"""The outbox in a SQLite file."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memwarden.core.embedding import EmbeddingModel, Vectors
from memwarden.core.records import Match, Permit, Probe, WriteConflict
from memwarden.core.values import Micros
from memwarden.storage.matrix import Query
from memwarden.storage.outbox import (
    OUTBOX_COLUMNS,
    Feed,
    FeedStage,
    Outbox,
    OutboxEntry,
    OutboxLease,
    OutboxResult,
    OutboxStep,
)
from memwarden.storage.postings import Scored
from memwarden.storage.sql.database import ModelChanged, ModelState, Session
from memwarden.storage.sql.upkeep import model_state
from memwarden.storage.sqlite.database import SqliteDatabase
from memwarden.storage.sqlite.search import STORED, best, check_settled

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
_ADVANCE = "UPDATE feeds SET past_scope = ?, past_seq = ?, filled = filled + ? WHERE id = ?"
_START_OVER = f"""
INSERT {_ENTER} SELECT :org, :scope, :seq, id, :passages,
    NOT EXISTS (SELECT 1 FROM items WHERE scope = :scope AND seq = :seq), :since, :now
FROM feeds WHERE id = :feed AND stage <> 'retired'
ON CONFLICT (scope, seq, feed) DO UPDATE
SET gone = excluded.gone, step = 0, lease = NULL, due = iif(lease <> :lease, due, :now)"""


@dataclass(eq=False)
class SqliteOutbox(Outbox):
    _database: SqliteDatabase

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
                entries = [(*item, name, passages, now) for *item, passages in older]
                sql = f"INSERT OR IGNORE {_ENTER} VALUES (?, ?, ?, ?, ?, 0, 0, ?)"
                db.executemany(sql, entries)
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
                taken.append(OutboxEntry.from_row(row, vectors))
                leased = lease.id.bytes, lease.until, scope, seq, feed.id.bytes
                db.execute(f"UPDATE outbox SET lease = ?, due = ? WHERE {_ONE}", leased)
                if (room := room - passages) <= 0:
                    break
            return taken

        return await self._database.write(take)

    async def settle(
        self, feed: Feed, now: Micros, lease: OutboxLease, results: Sequence[OutboxResult]
    ) -> list[OutboxEntry]:
        def settle(db: sqlite3.Connection) -> list[OutboxEntry]:
            changed = [result.entry for result in results if not _settled(db, feed, lease, result)]
            orphans = [each for each in changed if not _started_over(db, feed, lease, each, now)]
            if orphans:
                sql = "UPDATE outbox SET lease = NULL WHERE feed = ? AND lease = ? AND passages > 0"
                db.execute(sql, (feed.id.bytes, lease.id.bytes))
            return orphans

        return await self._database.write(settle)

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
            check_settled(db, model)
            if _stage(db, feed) != FeedStage.FILLED:
                raise WriteConflict
            query, scored = Query(vector), []
            for scope_index, scope in enumerate(probe.scopes):
                sql = "SELECT seq FROM outbox WHERE scope = ? AND feed = ? AND NOT gone"
                seqs = {seq for (seq,) in db.execute(sql, (scope.id.bytes, feed.id.bytes))}
                seqs.update(seq for at, seq in offered if at == scope_index)
                scores = {
                    seq: query.cosines(np.frombuffer(data, STORED).reshape(-1, len(vector))).max()
                    for seq in seqs
                    for (data,) in db.execute(_EMBEDDINGS, (scope.id.bytes, seq))
                }
                if near := {seq: score for seq, score in scores.items() if score >= floor}:
                    scored.append(
                        Scored(scope_index, np.array([*near]), np.array([*near.values()]))
                    )
            return best(db, permit.now, probe, scored)

        return await self._database.read(search)

    async def _before_begin(self, session: Session, model: str) -> None:
        if await model_state(session) != ModelState(model):
            raise ModelChanged

    async def _outwait_readers(self) -> None:
        """Writes take turns, so each sees the feeds as they are."""


def _vectors(db: sqlite3.Connection, scope: bytes, seq: int, passages: int) -> Vectors | None:
    row = db.execute(_EMBEDDINGS, (scope, seq)).fetchone()
    return np.frombuffer(row[0], STORED).reshape(passages, -1).astype(np.float32) if row else None


def _stage(db: sqlite3.Connection, feed: Feed) -> FeedStage | None:
    row = db.execute("SELECT stage FROM feeds WHERE id = ?", [feed.id.bytes]).fetchone()
    return FeedStage(row[0]) if row else None


def _settled(db: sqlite3.Connection, feed: Feed, lease: OutboxLease, result: OutboxResult) -> bool:
    entry, ours = result.entry, f"{_ONE} AND lease = ? AND gone = ?"
    which = entry.scope.bytes, entry.seq, feed.id.bytes, lease.id.bytes, entry.gone
    if entry.is_stray:
        return False
    if result.step is None:
        return bool(db.execute(f"DELETE FROM outbox WHERE {ours}", which).rowcount)
    sql = f"UPDATE outbox SET step = ?, attempts = ?, due = ?, lease = NULL WHERE {ours}"
    return bool(db.execute(sql, (int(result.step), result.attempts, result.due, *which)).rowcount)


def _started_over(
    db: sqlite3.Connection, feed: Feed, lease: OutboxLease, entry: OutboxEntry, now: Micros
) -> bool:
    about = {"org": entry.org, "seq": entry.seq, "passages": entry.passages, "since": entry.since}
    ids = {"scope": entry.scope.bytes, "feed": feed.id.bytes, "lease": lease.id.bytes}
    return bool(db.execute(_START_OVER, {**about, **ids, "now": now}).rowcount)
