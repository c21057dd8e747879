"""The vector indexes of a sidecar's Memories: which feed each is searched by, and their chores."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Container, Iterable
from functools import partial
from uuid import UUID, uuid4

from memwarden.adapters.indexes.feeder import Feeder
from memwarden.adapters.indexes.indexed import IndexedRecords
from memwarden.adapters.indexes.line import Line
from memwarden.adapters.stores.opened import OpenStore
from memwarden.app import chores
from memwarden.app.secrets import Secrets
from memwarden.domain.errors import SetupError
from memwarden.domain.memory import Backend, Memory
from memwarden.domain.outbox import Feed, FeedStage
from memwarden.domain.placement import Phase, Standing
from memwarden.domain.records import RecordStore
from memwarden.domain.values import Micros
from memwarden.service.indexer import Indexer

SECRET_KEY = "spec.backend.connectionSecretRef"
_PURGE_SECONDS, _PURGE_LOOKS = 2.0, 10
_READY = Standing(Phase.READY)
_FILLING = Standing(
    Phase.READY, "its index is being filled; till then the home database is scanned"
)
_FORMER = Standing(Phase.READY, "a former index still holds its vectors; run `memwarden reindex`")


class Indexes:
    def __init__(
        self,
        home: OpenStore,
        secrets: Secrets,
        indexer: Indexer,
        clock: Callable[[], Micros],
        timeout: float,
        interval: float,
    ) -> None:
        self.feeders: dict[UUID, Feeder] = {}
        """Oldest first."""
        self._home = home
        self._secrets = secrets
        self._indexer = indexer
        self._clock = clock
        self._timeout = timeout
        self._interval = interval
        self._wanted: dict[str, Backend] = {}
        self._by_memory: dict[str, list[Feeder]] = {}
        self._lines: dict[tuple[Backend, int], Line] = {}
        self._going: dict[UUID, asyncio.Task[None]] = {}
        self._looking = asyncio.Lock()
        self._tending: asyncio.Task[None] | None = None
        self._wake = asyncio.Event()

    def want(self, memories: Iterable[Memory]) -> None:
        self._wanted = {
            memory.id: memory.index
            for memory in memories
            if memory.index and self._indexer.has_vectors(memory)
        }
        self._wake.set()

    async def run(self) -> None:
        """Until it's cancelled. Another sidecar's feeds are looked for, too, to remove from."""

        async def look() -> None:
            self._wake.clear()
            await self.look()
            # Apart, since it may wait for the embedder, and removals mustn't.
            if not self._tending or self._tending.done():
                self._tending = asyncio.create_task(self._tend())

        while True:
            await chores.attempt("feeding the vector indexes", look)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._interval * (0.5 if self.feeders else 5)):
                    await self._wake.wait()

    async def look(self) -> None:
        """Reads the feeds, and sets to work where there is any."""
        async with self._looking:
            feeds = await self._home.outbox.feeds()
            self._follow(feeds)
            for feeder in self.feeders.values():
                if feeder.feed.id not in self._going and feeder.has_work:
                    self._going[feeder.feed.id] = asyncio.create_task(self._go(feeder))

    async def begin(self, memory: str, *, anew: bool) -> None:
        if backend := self._wanted.get(memory):
            model, dimensions = str(self._indexer.model), await self._indexer.dimensions()
            feed = Feed(uuid4(), memory, backend, model, dimensions, os.urandom(32))
            await self._home.outbox.begin(feed, anew=anew)
            self._wake.set()

    def of(self, memory: str) -> list[Feeder]:
        """Oldest first."""
        return self._by_memory.get(memory, [])

    def records_of(self, memory: Memory) -> RecordStore:
        feeder = self._searched(memory)
        home = self._home
        return IndexedRecords(home.records, home.outbox, feeder) if feeder else home.records

    def standing(self, memory: Memory) -> Standing:
        """Calls are served whatever it is."""
        feeder = self._searched(memory)
        if feeder and feeder.problem:
            return Standing(Phase.DEGRADED, f"its index {_trouble(feeder)}", serves_anyway=True)
        if memory.id in self._wanted and not (feeder and feeder.feed.stage is FeedStage.FILLED):
            return _FILLING
        return _READY if all(each.wanted for each in self.of(memory.id)) else _FORMER

    async def last_removal(self, org: str, memory: str | None) -> Micros:
        """As Placement's."""
        owed = [await self._home.outbox.owed(each.feed, org) for each in await self._fresh(memory)]
        return max((time for times in owed for time in times), default=0)

    async def purges(
        self, org: str, memory: str | None, until: Micros, unlisted: Container[str]
    ) -> dict[str, str]:
        """As Placement's. It waits a little for an index that works.

        The index of an `unlisted` Memory is named only if it holds something of the org's.
        """
        for looks_left in reversed(range(_PURGE_LOOKS)):
            pending, hopeful = dict[str, str](), False
            for feeder in await self._fresh(memory):
                feed, name = feeder.feed, str(feeder.feed.backend)
                if is_listed := feed.memory not in unlisted:
                    pending.setdefault(name, "")
                uncleared = is_listed and feed.stage is FeedStage.RETIRED
                if uncleared or any(t <= until for t in await self._home.outbox.owed(feed, org)):
                    pending[name] = f"the index {_trouble(feeder)}"
                    hopeful |= not feeder.problem
            if not hopeful or not looks_left:
                break
            await asyncio.sleep(_PURGE_SECONDS / _PURGE_LOOKS)
        return pending

    async def close(self) -> None:
        for task in filter(None, [self._tending, *self._going.values()]):
            await chores.stop(task)
        for line in self._lines.values():
            await line.close()

    async def _fresh(self, memory: str | None) -> list[Feeder]:
        await self.look()
        return self.of(memory) if memory else list(self.feeders.values())

    async def _tend(self) -> None:
        """Retires the feeds that a rebuild has replaced, and begins those that are missing."""
        missing, replaced = list[str](), list[Feed]()
        for memory in self._wanted:
            feeds = [each.feed for each in self.of(memory) if each.wanted]
            missing += [] if feeds else [memory]
            filled = (n for n, feed in enumerate(feeds) if feed.stage is FeedStage.FILLED)
            replaced += feeds[: max(filled, default=0)]

        async def tend() -> None:
            for feed in replaced:
                await self._home.outbox.restage(feed, FeedStage.RETIRED)
            for memory in missing:
                await self.begin(memory, anew=False)

        if missing or replaced:
            await chores.attempt("setting up a vector index", tend)
            await asyncio.sleep(self._interval / 2)

    def _searched(self, memory: Memory) -> Feeder | None:
        """While it's being rebuilt, the last that was filled."""
        wanted = [e for e in self.of(memory.id) if e.wanted and e.feed.backend == memory.index]
        filled = [each for each in wanted if each.feed.stage is FeedStage.FILLED]
        return (filled or wanted)[-1] if wanted else None

    def _follow(self, feeds: Iterable[Feed]) -> None:
        known, self.feeders, self._by_memory = self.feeders, {}, {}
        for feed in feeds:
            feeder = self.feeders[feed.id] = known.get(feed.id) or self._feeder(feed)
            self._by_memory.setdefault(feed.memory, []).append(feeder)
            feeder.feed = feed
            feeder.wanted = (
                self._wanted.get(feed.memory) == feed.backend
                and feed.model == str(self._indexer.model)
                and feed.stage is not FeedStage.RETIRED
            )

    def _feeder(self, feed: Feed) -> Feeder:
        backend = feed.backend
        secret = partial(self._secrets.read, backend.secret, SECRET_KEY)
        line = Line(backend.type, feed.dimensions, secret)
        line = self._lines.setdefault((backend, feed.dimensions), line)
        return Feeder(self._home.outbox, feed, line, self._clock, self._timeout)

    async def _go(self, feeder: Feeder) -> None:
        async def go() -> None:
            if await feeder.go():
                self._wake.set()

        try:
            await chores.attempt(f"feeding {feeder.feed.backend}", go)
        finally:
            del self._going[feeder.feed.id]


def _trouble(feeder: Feeder) -> str:
    """For callers, so it names no host."""
    if isinstance(feeder.problem, SetupError):
        return "can't be used as it's set up; the sidecar's log says why"
    if feeder.problem:
        return "doesn't answer; the sidecar's log says why"
    return "has yet to confirm that the vectors are gone"
