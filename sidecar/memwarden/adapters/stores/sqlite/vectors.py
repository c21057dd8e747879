"""The vector leg on SQLite, which has no index for it: each scope is scanned in memory."""

import sqlite3
import threading
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memwarden.adapters.stores.matrix import Halves, Matrices, Matrix, Query, with_margin
from memwarden.adapters.stores.sqlite import reads
from memwarden.domain.records import Match, Probe
from memwarden.domain.scope import Scope
from memwarden.domain.values import Micros

STORED = np.dtype("<f2")

_SLAB = 2048
_STANDING = "SELECT clock, clock - item_count, passage_count FROM scopes WHERE id = ?"
_LIVE = "SELECT seq FROM vectors WHERE scope = ?"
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
            return reads.best(db, now, probe, scored)
        likely = reads.best(db, now, replace(probe, depth=with_margin(probe.depth)), scored)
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
            clock, churn, _ = db.execute(_STANDING, [scope.id.bytes]).fetchone() or (0, None, 0)
            if churn == matrix.churn:
                continue
            pruned = None
            if churn is not None and not matrix.exact:
                live = [seq for (seq,) in db.execute(_LIVE, [scope.id.bytes])]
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
        clock, churn, passages = db.execute(_STANDING, [scope.id.bytes]).fetchone() or (0, 0, 0)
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
