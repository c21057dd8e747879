"""The vectors of the scopes that are searched most, kept up with the database by their clocks.

An item's vectors never change under its sequence number, and numbers are committed in order. So
whatever a matrix lacks has a number past its clock.
"""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from memwarden.core.errors import Refusal
from memwarden.core.scopes import Scope
from memwarden.storage.matrix import EXACT_PASSAGES, Halves, Matrices, Matrix
from memwarden.storage.postgres.database import PostgresDatabase
from memwarden.storage.sql.database import Queryable

log = logging.getLogger(__name__)

_SINCE = "SELECT * FROM memwarden.vectors_since($1, $2, $3, $4, $5)"
_LIVE = "SELECT array(SELECT seq FROM memwarden.items WHERE org = $1 AND scope = $2)"
_SLAB = 2048
_MOST_AWAITED = 4096  # passages that one search fetches, however many scopes it has
# A large scope takes long to load, so it pushes out only those that nobody has searched lately.
_IDLE_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class ScopeStats:
    """A scope as a search found it."""

    clock: int
    churn: int
    items: int
    passages: int


class VectorCache:
    def __init__(self, database: PostgresDatabase, budget: int) -> None:
        self._database = database
        self._matrices = Matrices(budget)
        self._loading: asyncio.Task[None] | None = None
        self.prunings = 0
        """How often it has taken deleted items out of a matrix."""

    async def current(
        self,
        caller: str,
        scopes: Sequence[Scope],
        all_stats: Mapping[int, ScopeStats],
        model: str,
        dimensions: int,
    ) -> dict[int, Matrix] | None:
        """By scope index. None if a scope isn't at hand, though it may be for a later search."""
        held, size, now = dict[int, Matrix](), 0, time.monotonic()
        for scope_index, stats in all_stats.items():
            scope = scopes[scope_index]
            matrix = self._matrices.get(scope)
            if matrix is None or not matrix.suits(stats.passages):
                self._matrices.forget(scope)
                matrix = Matrix.empty(stats.passages, stats.churn)
            else:
                self._matrices.use(scope, matrix, now)
            held[scope_index] = matrix
            size += (needed := matrix.size_at(stats.passages, dimensions))
            if needed > self._matrices.budget:
                self._matrices.forget(scope)
        if size > self._matrices.budget:
            return None  # they would push each other out, and be fetched for every search
        behind = {
            scope_index: max(all_stats[scope_index].passages - matrix.length, 0)
            for scope_index, matrix in held.items()
            if matrix.clock < all_stats[scope_index].clock
        }
        if far := [
            scope_index for scope_index, lacking in behind.items() if lacking > EXACT_PASSAGES
        ]:
            for scope_index in far:
                matrix, stats = held[scope_index], all_stats[scope_index]
                if self._may_load(matrix.size_at(stats.passages, dimensions) - matrix.size, now):
                    load = self._load(caller, scopes[scope_index], matrix, stats.clock, model)
                    self._loading = asyncio.create_task(load)
            return None
        if behind:
            totals = zip(behind, accumulate(behind.values()), strict=True)
            first = {scopes[p]: held[p] for p, total in totals if total <= _MOST_AWAITED}
            grown = await with_next_slab(self._database, caller, first, model)
            for scope_index in behind:
                held[scope_index] = grown.get(scopes[scope_index], held[scope_index])
            for scope, matrix in grown.items():
                self._matrices.use(scope, matrix, now)
            if any(
                held[scope_index].clock < all_stats[scope_index].clock for scope_index in behind
            ):
                return None
        return held

    def churns(self) -> dict[Scope, int]:
        return {scope: matrix.churn for scope, matrix in self._matrices.all().items()}

    async def prune(self, scope: Scope, stats: ScopeStats | None) -> None:
        """Forgets the vectors of items that were deleted by the time of `stats`."""
        if (matrix := self._matrices.get(scope)) is None:
            return
        if stats is None or matrix.exact:
            self._matrices.forget(scope)
            return
        [(live,)] = await self._database.fetch_as_operator(_LIVE, scope.org, scope.id)
        if matrix := self._matrices.get(scope):
            self._matrices.update(scope, matrix.keeping(live, stats.clock, stats.churn))
            self.prunings += 1

    def close(self) -> None:
        if self._loading:
            self._loading.cancel()

    async def settled(self) -> None:
        if self._loading:
            await asyncio.wait([self._loading])

    def _may_load(self, size: int, now: float) -> bool:
        idle = self._loading is None or self._loading.done()
        return idle and size <= self._matrices.room(now - _IDLE_SECONDS)

    async def _load(
        self, caller: str, scope: Scope, matrix: Matrix, clock: int, model: str
    ) -> None:
        try:
            while matrix.clock < clock:
                found = await with_next_slab(self._database, caller, {scope: matrix}, model)
                grown = found.get(scope)
                if grown is None or grown.clock <= matrix.clock:
                    return
                matrix = grown
            self._matrices.use(scope, matrix, time.monotonic())
        except Refusal:
            log.warning("a large scope's vectors couldn't be loaded; that will be tried again")


async def with_next_slab(
    source: Queryable, caller: str, matrices: Mapping[Scope, Matrix], model: str
) -> dict[Scope, Matrix]:
    """Without the scopes that are gone."""
    scopes, clocks = list(matrices), [matrix.clock for matrix in matrices.values()]
    found = await source.fetch(_SINCE, caller, [scope.id for scope in scopes], model, clocks, _SLAB)
    return {
        scopes[scope_index]: matrices[scopes[scope_index]].extended(clock, seqs, halves_of(data))
        for scope_index, clock, seqs, data in found
    }


def halfvec_bytes(dimensions: int) -> int:
    return 4 + 2 * dimensions


def halves_of(data: bytes) -> Halves:
    """From halfvecs in their binary form: 2 bytes of length, 2 unused, and the components."""
    if not data:
        return np.empty((0, 0), np.float16)
    return np.frombuffer(data, ">f2").reshape(-1, 2 + int.from_bytes(data[:2]))[:, 2:].astype("f2")
