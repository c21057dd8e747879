"""One sidecar's part in keeping one feed: it checks the index, fills it, feeds it and clears it."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from memwarden.core.embedding import IndexDown, Neighbour, VectorIndex, Vectors
from memwarden.core.errors import SetupError
from memwarden.core.values import SECOND, Micros
from memwarden.storage.indexes.connection import IndexConnection
from memwarden.storage.indexes.outbox_sender import (
    BATCH_POINTS,
    CALL_SECONDS,
    OutboxSender,
    backoff,
)
from memwarden.storage.outbox import Feed, FeedStage, Labels, Outbox

log = logging.getLogger(__name__)

_CHECK_EVERY: Micros = 60 * SECOND  # some services charge for each query
_CLEAR_SECONDS = 20 * CALL_SECONDS
_LONGEST_RETRY_AFTER = 30.0  # whatever Retry-After says, so that a purge isn't put off for good
_BATCHES = 4  # in one run, after which the feed is read again
_URGENT_BATCHES = 100  # of removals, in a run that is likely to fail after them


class IndexSync:
    def __init__(
        self,
        outbox: Outbox,
        feed: Feed,
        connection: IndexConnection,
        clock: Callable[[], Micros],
        timeout: float,
    ) -> None:
        self.feed = feed
        """As it was last read."""
        self.labels = Labels(feed)
        self.wanted = False
        """Whether this sidecar's manifest names the index. If not, it only removes from it."""
        self.problem: SetupError | IndexDown | None = None
        """Why its last run failed."""
        self.answers = True
        """False while it fails its check, so that no search waits for it."""
        self._outbox = outbox
        self._connection = connection
        self._clock = clock
        self._timeout = timeout
        self._failures = 0
        self._next_check: Micros = 0
        self._next_run: Micros = 0
        self._next_search: Micros = 0
        self._prepared = -1
        """The opening of the connection at which the index was last prepared."""
        self._checked = -1, -1
        """The opening and the generation at its last check."""

    @property
    def has_work(self) -> bool:
        feed, now = self.feed, self._clock()
        if now < self._next_run:
            return False
        if self.problem or feed.stage is FeedStage.RETIRED or _is_due(feed.removals_due, now):
            return True
        return self.wanted and (
            feed.stage is not FeedStage.FILLED or self._needs_check() or _is_due(feed.puts_due, now)
        )

    async def run_once(self) -> bool:
        """Whether there may be more to do at once. Raises Refusal for the home database alone."""
        try:
            more = await self._work()
        except (SetupError, IndexDown) as error:
            if str(error) != str(self.problem):
                log.error("the index %s of %s: %s", self.feed.backend, self.feed.memory, error)
            wait = max(backoff(self._failures), _retry_after(error))
            self._next_run = self._clock() + int(wait * SECOND)
            self.problem, self._failures, self._next_check = error, self._failures + 1, 0
            return False
        if self.problem:
            log.info("the index %s of %s works again", self.feed.backend, self.feed.memory)
        self.problem, self._failures = None, 0
        return more

    async def nearest(
        self, scopes: Sequence[str], vector: Vectors, limit: int
    ) -> Sequence[Neighbour]:
        """Raises IndexDown, in words for a caller."""
        if self.answers and self._clock() >= self._next_search:
            try:
                if self._prepared != self._connection.openings:
                    await self._connection.open()
                async with self._connection.using(self._timeout) as index:
                    await self._prepare(index)
                    return await index.nearest(self.labels.space, scopes, vector, limit)
            except (SetupError, IndexDown) as error:
                self._next_check = 0
                self._next_search = self._clock() + int(_retry_after(error) * SECOND)
        raise IndexDown("this Memory's vector index doesn't answer; keyword mode still works")

    async def _work(self) -> bool:
        if self.feed.stage is FeedStage.RETIRED:
            return await self._clear()
        sender = OutboxSender(self._outbox, self.feed, self.labels, self._connection)
        if self.problem and self.wanted:
            await self._purge(sender)
        more = False
        if self.wanted and (self.feed.stage is FeedStage.NEW or self._needs_check()):
            more = await self._check()
        await self._connection.open()
        for _ in range(_BATCHES):
            moved = await sender.send_due(self._clock(), gone=True)
            if self.wanted:
                if self.feed.stage is FeedStage.FILLING:
                    moved |= await self._outbox.fill(self.feed, self._clock(), 4 * BATCH_POINTS)
                moved |= await sender.send_due(self._clock(), gone=False)
            if not moved:
                return more
        return True

    async def _purge(self, sender: OutboxSender) -> None:
        """An index that is full, or too slow to search, may well take removals."""
        with contextlib.suppress(SetupError, IndexDown):  # the rest of the run tells what is wrong
            await self._connection.open()
            for _ in range(_URGENT_BATCHES):
                if not await sender.send_due(self._clock(), gone=True):
                    break

    def _needs_check(self) -> bool:
        return (
            self._clock() >= self._next_check
            or self._checked != (self._connection.openings, self.feed.generation)
            or self._connection.is_stale()
        )

    async def _prepare(self, index: VectorIndex, *, again: bool = False) -> None:
        if (opening := self._connection.openings) != self._prepared or again:
            await index.prepare()
            self._prepared = opening

    async def _check(self) -> bool:
        """Fills an index that lacks the marker, or has a former one. Whether the stage changed."""
        feed, space = self.feed, self.labels.space
        is_new, current = feed.stage is FeedStage.NEW, {feed.generation}
        try:
            await self._connection.open()
            checked = self._connection.openings, feed.generation
            async with self._connection.using(CALL_SECONDS) as index:
                await self._prepare(index, again=is_new or bool(self.problem))
            found = await self._markers(self._timeout)
        except (SetupError, IndexDown):
            self.answers = False
            raise
        self.answers, self._checked, self._next_check = True, checked, self._clock() + _CHECK_EVERY
        if not is_new:
            if found != current:
                what = "has an outdated copy of" if found else "has lost"
                log.error("%s %s %s, and is filled again", feed.backend, what, feed.memory)
                await self._restage(feed, FeedStage.NEW)
            return found != current
        if found - current:  # it missed removals while the secret named another index
            async with self._connection.using(_CLEAR_SECONDS) as index:
                await index.clear(space)
            return False
        if not found:
            async with self._connection.using(CALL_SECONDS) as index:
                if await index.put(space, [self.labels.marker(feed.generation)]):
                    raise IndexDown("it turned a vector down")
            found = await self._markers(CALL_SECONDS)
        if found == current:
            await self._restage(feed, FeedStage.FILLING)
        return found == current

    async def _markers(self, seconds: float) -> set[int]:
        """The generations that a search finds."""
        marker = self.labels.marker(self.feed.generation)
        async with self._connection.using(seconds) as index:
            found = await index.nearest(self.labels.space, [marker.scope], marker.vector, 2)
        return self.labels.generations(each.id for each in found)

    async def _restage(self, checked: Feed, stage: FeedStage) -> None:
        await self._outbox.restage(checked, stage)
        self.feed = replace(checked, stage=stage)

    async def _clear(self) -> bool:
        """The feed is forgotten only once its marker is seen to be gone."""
        if await self._outbox.is_held(self.feed, self._clock()):
            return False
        await self._connection.open()
        marker = self.labels.marker(self.feed.generation)
        async with self._connection.using(_CLEAR_SECONDS) as index:
            await index.clear(self.labels.space)
            left = await index.visible(self.labels.space, [marker.id])
        if not left:
            await self._outbox.drop(self.feed)
        return not left


def _is_due(due: Micros | None, now: Micros) -> bool:
    return due is not None and due <= now


def _retry_after(error: Exception) -> float:
    return min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, IndexDown) else 0.0
