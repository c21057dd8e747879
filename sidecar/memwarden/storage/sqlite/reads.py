"""Queries. Each runs in a reading thread, in one snapshot, and applies filters in Python."""

import heapq
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import orjson

from memwarden.core.erasure import DataSubject
from memwarden.core.items import Item
from memwarden.core.records import Keywords, Match, Permit, Probe, RequestReceipt, Span, Tombstone
from memwarden.core.scopes import Scope
from memwarden.core.values import Micros
from memwarden.storage import postings
from memwarden.storage.matrix import Halves, Matrices, Matrix, Query, with_margin
from memwarden.storage.postings import Ranked, Scored, by_tier
from memwarden.storage.sql import ITEM_COLUMNS, SCOPE_COLUMNS, item_of, placed_item_of

# Queries. Each runs in a reading thread, in one snapshot, and applies filters in Python.

_COLUMNS = ", ".join(f"i.{column}" for column in ITEM_COLUMNS)
_LIVE = "(i.expire_time IS NULL OR i.expire_time > :now)"
_IN_SCOPE = f"SELECT {_COLUMNS} FROM items i WHERE i.scope = :scope AND {_LIVE}"

PLACED = (
    f"SELECT {_COLUMNS}, i.scope, i.seq, "
    f"{', '.join(f's.{column}' for column in SCOPE_COLUMNS)} "
    "FROM items i CROSS JOIN scopes s ON s.id = i.scope"
)


def by_id(connection: sqlite3.Connection, permit: Permit, ids: Sequence[str]) -> list[Item]:
    sql = f"{PLACED} WHERE i.id = :id AND s.org IN (:org, '') AND s.memory = :memory AND {_LIVE}"
    fixed = {"org": permit.principal.org, "memory": permit.memory.id, "now": permit.now}
    return [
        placed_item_of(row)
        for item_id in dict.fromkeys(ids)
        for row in connection.execute(sql, {"id": item_id, **fixed})
    ]


def by_name(
    connection: sqlite3.Connection, now: Micros, column: str, names: Sequence[tuple[Scope, str]]
) -> list[Item]:
    sql = f"{_IN_SCOPE} AND i.{column} = :name AND i.{column} <> ''"
    return [
        item_of(row, scope)
        for scope, name in dict.fromkeys(names)
        for row in connection.execute(sql, {"scope": scope.id.bytes, "name": name, "now": now})
    ]


def page(connection: sqlite3.Connection, now: Micros, span: Span, limit: int) -> list[Item]:
    beyond, direction = (">", "ASC") if span.oldest_first else ("<", "DESC")
    sql = _IN_SCOPE
    if span.session_id is not None:
        sql += " AND i.session_id = :session"
    if span.after:
        sql += f" AND (i.create_time, i.id) {beyond} (:time, :id)"
    sql += f" ORDER BY i.create_time {direction}, i.id {direction}"
    time, item_id = span.after or (0, "")
    fixed = {"now": now, "session": span.session_id, "time": time, "id": item_id}
    cursors = [connection.execute(sql, {"scope": each.id.bytes, **fixed}) for each in span.scopes]

    def items(cursor: sqlite3.Cursor, scope: Scope) -> Iterator[Item]:
        return (item_of(row, scope) for row in cursor)

    try:
        merged = heapq.merge(
            *map(items, cursors, span.scopes),
            key=lambda item: item.position,
            reverse=not span.oldest_first,
        )
        return list(islice(filter(span.filter.holds, merged), limit))
    finally:
        for cursor in cursors:  # an unfinished one would keep its snapshot
            cursor.close()


def postings_of(
    connection: sqlite3.Connection, scopes: Sequence[Scope], keywords: Keywords
) -> list[postings.ScopePostings]:
    def joined(scope: Scope, spelt: str) -> bytes:
        sql = "SELECT entries FROM postings WHERE scope = ? AND term = ?"
        return b"".join(row[0] for row in connection.execute(sql, [scope.id.bytes, spelt]))

    found = []
    for place, scope in enumerate(scopes):
        sql = "SELECT item_count, term_count FROM scopes WHERE id = ?"
        for item_count, term_count in connection.execute(sql, [scope.id.bytes]).fetchall():
            terms = keywords.stored_in(scope).items()
            blocks = {term: data for spelt, term in terms if (data := joined(scope, spelt))}
            found.append(postings.ScopePostings(place, item_count, term_count, blocks))
    return found


def best(
    connection: sqlite3.Connection, now: Micros, probe: Probe, scored: Sequence[Scored]
) -> list[Match]:
    """Each tier's best of the scored items that are live and pass the filter."""

    def matches(tier: Ranked) -> Iterator[Match]:
        for place, seq, score in tier.stream(probe.depth):
            scope = probe.scopes[place]
            asked = {"scope": scope.id.bytes, "seq": seq, "now": now}
            for row in connection.execute(f"{_IN_SCOPE} AND i.seq = :seq", asked).fetchall():
                if probe.filter.holds(item := item_of(row, scope)):
                    yield Match(item, score)

    tiers = by_tier(probe.scopes, scored).values()
    return [match for tier in tiers for match in islice(matches(tier), probe.depth)]


def receipt(connection: sqlite3.Connection, now: Micros, receipt_id: str) -> RequestReceipt | None:
    sql = "SELECT digest, outcomes, expire_time FROM receipts WHERE id = ? AND expire_time > ?"
    row = connection.execute(sql, [receipt_id, now]).fetchone()
    return RequestReceipt(receipt_id, row[0], orjson.loads(row[1]), row[2]) if row else None


def count(connection: sqlite3.Connection, permit: Permit) -> int:
    ours = "s.org IN (:org, '') AND s.memory = :memory"
    [(live,)] = connection.execute(
        f"SELECT (SELECT total(item_count) FROM scopes s WHERE {ours}) - count(*) "
        f"FROM items i CROSS JOIN scopes s ON s.id = i.scope "
        f"WHERE i.expire_time <= :now AND {ours}",
        {"org": permit.principal.org, "memory": permit.memory.id, "now": permit.now},
    )
    return int(live)


def clock(connection: sqlite3.Connection, scope: Scope) -> int:
    sql = "SELECT coalesce(max(clock), 0) FROM scopes WHERE id = ?"
    return int(connection.execute(sql, [scope.id.bytes]).fetchall()[0][0])


def changes(
    connection: sqlite3.Connection, scope: Scope, after: int, limit: int
) -> list[Item | Tombstone]:
    later, asked = (
        "scope = ? AND version > ? ORDER BY version LIMIT ?",
        (scope.id.bytes, after, limit),
    )
    items = connection.execute(f"SELECT {_COLUMNS} FROM items i WHERE watched AND {later}", asked)
    removals = connection.execute(f"SELECT id, version FROM removals WHERE {later}", asked)
    found: list[Item | Tombstone] = [item_of(row, scope) for row in items]
    found += (Tombstone(*row) for row in removals)
    return sorted(found, key=lambda each: each.version)[:limit]


def authored(
    connection: sqlite3.Connection, scope: Scope, author: DataSubject | None, after: int, limit: int
) -> list[tuple[int, Item]]:
    """The scope's items, or those that the subject may have a part in, each with its seq."""
    sql = f"SELECT {_COLUMNS}, i.seq FROM items i WHERE i.scope = :scope AND i.seq > :after"
    asked: dict[str, object] = {"scope": scope.id.bytes, "after": after, "limit": limit}
    if author:
        sql += (
            " AND (i.lineage <> '' OR i.author_org = :org"
            " AND i.author_client = coalesce(:client, i.author_client)"
            " AND i.author_user = coalesce(:user, i.author_user))"
        )
        asked |= {"org": author.org, "client": author.client, "user": author.user}
    found = connection.execute(f"{sql} ORDER BY i.seq LIMIT :limit", asked)
    return [(row[-1], item_of(row, scope)) for row in found]


# The vector leg on SQLite, which has no index for it: each scope is scanned in memory.

STORED = np.dtype("<f2")

_SLAB = 2048
_SCOPE_STATS = "SELECT clock, clock - item_count, passage_count FROM scopes WHERE id = ?"
_SEQS = "SELECT seq FROM vectors WHERE scope = ?"
_MODEL_ROW = "SELECT rowid FROM settings WHERE name = 'model'"
_SINCE = (
    "SELECT seq, passage_count, embeddings FROM vectors WHERE scope = ? AND seq > ? ORDER BY seq"
)
_OF_ITEM = (
    "SELECT v.passage_count, v.embeddings FROM items i "
    "JOIN vectors v ON v.scope = i.scope AND v.seq = i.seq WHERE i.id = ? AND i.scope = ?"
)

Held = tuple[Matrices, Sequence[Matrix | None]]
"""The cache, and what it had of each scope."""


class VectorLeg:
    """Safe to call from several threads."""

    def __init__(self, budget: int) -> None:
        self._matrices = Matrices(budget)
        self._era: object = None
        self._lock = threading.Lock()

    def held(self, scopes: Sequence[Scope]) -> Held:
        """Taken before a search's snapshot. A later matrix may lack an item that it still has."""
        with self._lock:
            return self._matrices, [self._matrices.get(scope) for scope in scopes]

    def search(
        self,
        db: sqlite3.Connection,
        now: Micros,
        probe: Probe,
        query: Query,
        floor: float,
        earlier: Held,
    ) -> list[Match]:
        matrices = self._confirmed(db)
        starts = earlier[1] if earlier[0] is matrices else [None] * len(probe.scopes)
        held = [
            self._current(db, matrices, scope, start, query.halves.size)
            for scope, start in zip(probe.scopes, starts, strict=True)
        ]
        scored = [part for at, each in enumerate(held) for part in each.scored(at, query, floor)]
        if all(matrix.exact for matrix in held):
            return best(db, now, probe, scored)
        likely = best(db, now, replace(probe, depth=with_margin(probe.depth)), scored)
        stored = [
            db.execute(_OF_ITEM, [each.item.id, each.item.scope.id.bytes]).fetchone()
            for each in likely
        ]
        rows = _halves(b"".join(data for _, data in stored), query.halves.size)
        return query.rescored(likely, rows, [count for count, _ in stored], floor, probe.depth)

    def clear(self) -> None:
        with self._lock:
            self._matrices.clear()

    def forget_deleted(self, db: sqlite3.Connection) -> None:
        """So that their vectors leave this process's memory, though nobody searches again."""
        matrices = self._confirmed(db)
        with self._lock:
            held = matrices.all()
        for scope, matrix in held.items():
            clock, churn, _ = db.execute(_SCOPE_STATS, [scope.id.bytes]).fetchone() or (0, None, 0)
            if churn == matrix.churn:
                continue
            pruned = None
            if churn is not None and not matrix.exact:
                live = [seq for (seq,) in db.execute(_SEQS, [scope.id.bytes])]
                pruned = matrix.keeping(live, clock, churn)
            with self._lock:
                if pruned is None:
                    matrices.forget(scope)
                elif matrices.get(scope):  # a search fetches again whatever was added meanwhile
                    matrices.update(scope, pruned)

    def _confirmed(self, db: sqlite3.Connection) -> Matrices:
        """After a restore or a change of model, a sequence number can mean another vector.

        A restore raises the schema's version, and each model is set in a new row.
        """
        era = db.execute(_MODEL_ROW).fetchone(), db.execute("PRAGMA schema_version").fetchone()
        with self._lock:
            if era != self._era:
                self._era, self._matrices = era, Matrices(self._matrices.budget)
            return self._matrices

    def _current(
        self,
        db: sqlite3.Connection,
        matrices: Matrices,
        scope: Scope,
        start: Matrix | None,
        dimensions: int,
    ) -> Matrix:
        clock, churn, passages = db.execute(_SCOPE_STATS, [scope.id.bytes]).fetchone() or (0, 0, 0)
        matrix = start if start and start.suits(passages) else Matrix.empty(passages, churn)
        if matrix.clock < clock:
            cursor = db.execute(_SINCE, [scope.id.bytes, matrix.clock])
            while found := cursor.fetchmany(_SLAB):
                seqs = [seq for seq, count, _ in found for _ in range(count)]
                data = b"".join(row[2] for row in found)
                matrix = matrix.extended(clock, seqs, _halves(data, dimensions))
            matrix = replace(matrix, clock=clock)
        with self._lock:
            matrices.use(scope, matrix, 0)
        return matrix


def _halves(data: bytes, dimensions: int) -> Halves:
    return np.frombuffer(data, STORED).reshape(-1, dimensions).astype(np.float16, copy=False)
