"""Sends a batch of outbox entries to an index, and works out what becomes of each."""

import logging
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from uuid import UUID, uuid4

from memwarden.core.embedding import IndexDown, Point
from memwarden.core.errors import Unsuitable
from memwarden.core.values import SECOND, Micros
from memwarden.storage.indexes.connection import IndexConnection
from memwarden.storage.outbox import (
    Feed,
    Labels,
    Outbox,
    OutboxEntry,
    OutboxLease,
    OutboxResult,
    OutboxStep,
)

log = logging.getLogger(__name__)

BATCH_POINTS = 256
CALL_SECONDS = 15.0
LEASE: Micros = 20 * SECOND
"""Longer than a batch may take, and short enough to purge within a minute of a crash."""
LINGER: Micros = 30 * SECOND
"""Longer than a search takes, and than a request that was given up on stays under way."""
_FIRST_WAIT, _LONGEST_WAIT = 0.25, 10.0
_CONFIRM_ATTEMPTS = 6  # for a write that was acknowledged, before it's taken to be lost


def backoff(failures: int) -> float:
    """In seconds. The jitter keeps sidecars apart."""
    return min(_FIRST_WAIT * 2.0 ** min(failures, 10), _LONGEST_WAIT) * random.uniform(0.5, 1)


@dataclass(frozen=True, slots=True)
class OutboxSender:
    outbox: Outbox
    feed: Feed
    labels: Labels
    connection: IndexConnection

    async def send_due(self, now: Micros, *, gone: bool) -> bool:
        """Whether anything was due. Raises IndexDown or Unsuitable once the batch is put back."""
        lease = OutboxLease(uuid4(), now + LEASE)
        entries = await self.outbox.take(self.feed, now, lease, BATCH_POINTS, gone=gone)
        if not entries:
            return False
        ids = [self.labels.ids(entry) for entry in entries]
        try:
            refused, seen = await self._send(entries, ids, gone=gone)
        except (IndexDown, Unsuitable):
            # They go to the back of the queue, and it's the whole feed that backs off.
            await self._settle(
                now, lease, [OutboxResult(e, e.step, e.attempts, now) for e in entries]
            )
            raise
        results = [_result(*each, refused, seen, now) for each in zip(entries, ids, strict=True)]
        await self._settle(now, lease, results)
        if late := sum(result.step is OutboxStep.SEND for result in results):
            what = "removals" if gone else "writes"
            log.warning(
                "%s doesn't show %d %s, so they are sent again", self.feed.backend, late, what
            )
        if refused and all(refused.issuperset(own) for own in ids):
            raise IndexDown("it turned every vector down")
        return True

    async def _send(
        self, entries: Sequence[OutboxEntry], ids: Sequence[list[UUID]], *, gone: bool
    ) -> tuple[set[UUID], set[UUID]]:
        """The points that it refused, and those that show."""
        space, refused = self.labels.space, set[UUID]()
        unsent = [
            each for each in zip(entries, ids, strict=True) if each[0].step is OutboxStep.SEND
        ]
        points = [
            Point(point, self.labels.scope(entry.scope), vector)
            for entry, own in unsent
            if entry.vectors is not None
            for point, vector in zip(own, entry.vectors, strict=False)
        ]
        async with self.connection.using(CALL_SECONDS) as index:
            if gone and unsent:
                await index.remove(space, [point for _, own in unsent for point in own])
            elif points:
                refused.update(await index.put(space, points))
            return refused, set(await index.visible(space, [each for own in ids for each in own]))

    async def _settle(
        self, now: Micros, lease: OutboxLease, results: Sequence[OutboxResult]
    ) -> None:
        # The feed may have been cleared while this sidecar was stalled, and before its put landed.
        if orphans := await self.outbox.settle(self.feed, now, lease, results):
            ids = [point for entry in orphans for point in self.labels.ids(entry)]
            async with self.connection.using(CALL_SECONDS) as index:
                await index.remove(self.labels.space, ids)


def _result(
    entry: OutboxEntry, ids: list[UUID], refused: Collection[UUID], seen: set[UUID], now: Micros
) -> OutboxResult:
    if seen.isdisjoint(ids) if entry.gone else seen.issuperset(ids):
        is_filling = not entry.gone and not entry.since  # nobody searches that feed yet
        if entry.step is OutboxStep.RECHECK or is_filling:
            return OutboxResult(entry, None)
        return OutboxResult(entry, OutboxStep.RECHECK, 0, now + LINGER)
    was_taken = entry.step is OutboxStep.SEND and not any(point in refused for point in ids)
    may_yet_show = entry.step is OutboxStep.CONFIRM and entry.attempts % _CONFIRM_ATTEMPTS != 0
    step = OutboxStep.CONFIRM if was_taken or may_yet_show else OutboxStep.SEND
    return OutboxResult(
        entry, step, entry.attempts + 1, now + int(backoff(entry.attempts) * SECOND)
    )
