"""What the home database owes the vector indexes, and the labels that they get.

The home database keeps every vector, and an index holds a copy. A **feed** is one Memory's copy
in one index. A write adds an entry for each of its Memory's feeds, in its own transaction.

An entry is about one version of an item, which is put once and removed once, so the only order
that matters is that its removal comes last. One sidecar at a time holds an entry, under a lease.
A put that lands late all the same is caught: by the entry's second check, or, if its sidecar was
stalled for longer than that, when that sidecar finds its lease lost and starts the entry over.
"""

import hmac
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from memwarden.core.embedding import EmbeddingModel, Point, Vectors
from memwarden.core.memory import Backend
from memwarden.core.records import Match, Permit, Probe
from memwarden.core.values import Micros
from memwarden.storage.sql.database import Session, SqlDatabase

OUTBOX_COLUMNS = "org, scope, seq, passages, gone, step, attempts, since"
OF_FEED = "FROM memwarden.outbox WHERE feed = $1 AND passages > 0"

_FEED_COLUMNS = "id, memory, kind, secret, model, dimensions, key, stage"
_DUE = "SELECT min(due) FROM memwarden.outbox o WHERE o.feed = f.id AND o.passages > 0"
_FEEDS = f"""
SELECT {_FEED_COLUMNS}, filled, generation, ({_DUE} AND o.gone = false), ({_DUE} AND o.gone = true)
FROM memwarden.feeds f ORDER BY number"""
_BEGIN = f"""
INSERT INTO memwarden.feeds ({_FEED_COLUMNS}) SELECT $1, $2, $3, $4, $5, $6, $7, $8
WHERE NOT EXISTS (
    SELECT 1 FROM memwarden.feeds WHERE (memory, kind, secret) = ($2, $3, $4)
        AND stage <> 'retired' AND NOT ($9 AND stage = 'filled')
)"""
_RESTAGE = """
UPDATE memwarden.feeds SET stage = $3, filled = 0, {rewind}, past_seq = 0,
    generation = generation + ($3 = 'new')::integer
WHERE id = $1 AND stage = $2 AND generation = $4"""
_REWIND = {"postgres": "past_org = DEFAULT, past_scope = DEFAULT", "sqlite": "past_scope = x''"}
_OWED = "SELECT " + ", ".join(
    f"""(SELECT since FROM memwarden.outbox INDEXED BY outbox_owed
    WHERE feed = $1 AND org = {org} AND gone AND step < 2 ORDER BY since {order} LIMIT 1)"""
    for org in ("$2", "''")
    for order in ("ASC", "DESC")
)

_SCOPE, _SEQ, _PASSAGE = 8, 5, 3  # bytes of a point's id
_MARKER = 12  # bytes of a marker's id, before its generation


class FeedStage(StrEnum):
    NEW = "new"
    FILLING = "filling"
    """The items that were there before it are being entered."""
    FILLED = "filled"
    """Every vector is in the index or has an entry, so it can be searched."""
    RETIRED = "retired"
    """It gets no more entries, and is to be cleared."""


@dataclass(frozen=True, slots=True)
class Feed:
    id: UUID
    memory: str
    backend: Backend
    model: str
    dimensions: int
    key: bytes = field(repr=False)
    """Makes its ids and scopes opaque."""
    stage: FeedStage = FeedStage.NEW
    filled: int = 0
    """How many items its filling has entered."""
    generation: int = 0
    """How often it has had to start over. A copy of another generation is out of date."""
    puts_due: Micros | None = None
    removals_due: Micros | None = None


class OutboxStep(IntEnum):
    SEND = 0
    CONFIRM = 1
    """Sent, but not yet seen to have happened."""
    RECHECK = 2
    """Seen once. It stays a while, for searches that asked the index before that."""


@dataclass(frozen=True, slots=True)
class OutboxEntry:
    org: str
    scope: UUID
    seq: int
    passages: int
    gone: bool
    step: OutboxStep
    attempts: int
    since: Micros
    """0 for one that a feed's filling entered."""
    vectors: Vectors | None = None
    """Of one that is to be sent, unless its item has gone."""

    @staticmethod
    def from_row(row: Sequence[Any], vectors: Vectors | None) -> "OutboxEntry":
        """From a row that starts with OUTBOX_COLUMNS."""
        org, scope, seq, passages, gone, step, attempts, since = row[:8]
        return OutboxEntry(
            org, _uuid(scope), seq, passages, bool(gone), OutboxStep(step), attempts, since, vectors
        )

    @property
    def is_stray(self) -> bool:
        """A put whose item has gone without its entry being told, as when both race a filling."""
        return not self.gone and self.step is OutboxStep.SEND and self.vectors is None


class OutboxResult(NamedTuple):
    """What becomes of an entry. Without a step, it's done."""

    entry: OutboxEntry
    step: OutboxStep | None
    attempts: int = 0
    due: Micros = 0


class OutboxLease(NamedTuple):
    id: UUID
    until: Micros


class Outbox(ABC):
    """Every method raises Unavailable when the home database can't answer."""

    _database: SqlDatabase

    async def feeds(self) -> list[Feed]:
        """Oldest first."""
        if not await self._database.fetch("SELECT 1 FROM memwarden.feeds LIMIT 1"):
            return []
        return [_feed_of(row) for row in await self._database.fetch_by_index(_FEEDS)]

    async def begin(self, feed: Feed, *, anew: bool) -> None:
        """Adds it, unless its Memory has one in that index: a filled one counts unless `anew`.

        Raises ModelChanged unless its model is the database's.
        """

        async def begin(session: Session) -> None:
            await self._before_begin(session, feed.model)
            index = feed.memory, str(feed.backend.type), feed.backend.secret
            rest = feed.model, feed.dimensions, feed.key, feed.stage.value
            await session.fetch(_BEGIN, feed.id, *index, *rest, anew)

        await self._database.transact(begin)

    async def restage(self, feed: Feed, stage: FeedStage) -> None:
        """If its stage and generation are still those of `feed`. Any filling starts over.

        Going back to NEW begins the next generation.
        """
        if stage is FeedStage.FILLING:
            await self._outwait_readers()
        sql = _RESTAGE.format(rewind=_REWIND[self._database.dialect])
        await self._database.fetch_by_index(
            sql, feed.id, feed.stage.value, stage.value, feed.generation
        )

    @abstractmethod
    async def fill(self, feed: Feed, now: Micros, most: int) -> bool:
        """Enters more of the older items, unless `most` are waiting. Whether anything changed.

        The feed is filled once the last of them has been seen in the index.
        """

    @abstractmethod
    async def take(
        self, feed: Feed, now: Micros, lease: OutboxLease, points: int, *, gone: bool
    ) -> list[OutboxEntry]:
        """The longest due, with about so many points in all."""

    @abstractmethod
    async def settle(
        self, feed: Feed, now: Micros, lease: OutboxLease, results: Sequence[OutboxResult]
    ) -> list[OutboxEntry]:
        """Starts over each one that has changed, or changed hands, since it was taken.

        Returns those that it couldn't, because the feed has been retired.
        """

    async def owed(self, feed: Feed, org: str) -> list[Micros]:
        """Some times of the org's and the system tier's unconfirmed removals, with both ends."""
        [ends] = await self._database.fetch_by_index(_OWED, feed.id, org)
        return [each for each in ends if each is not None]

    async def is_held(self, feed: Feed, now: Micros) -> bool:
        """Whether a sidecar may be sending any of it."""
        await self._outwait_readers()
        held = "gone IN (false, true) AND due > $2 AND lease IS NOT NULL"
        sql = f"SELECT 1 {OF_FEED} AND {held} LIMIT 1"
        return bool(await self._database.fetch_by_index(sql, feed.id, now))

    @abstractmethod
    async def drop(self, feed: Feed) -> None:
        """Forgets a retired feed."""

    @abstractmethod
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
        """As the vector leg, among the items that were offered and those that have an entry.

        An offer is a scope's index in the probe, and an item's sequence number there. Raises
        WriteConflict if the feed is no longer filled.
        """

    @abstractmethod
    async def _before_begin(self, session: Session, model: str) -> None:
        """Keeps others from adding a feed, and raises ModelChanged as `begin` does."""

    @abstractmethod
    async def _outwait_readers(self) -> None:
        """Until every transaction has ended that may know the feeds as they were before now."""


def _feed_of(row: Sequence[Any]) -> Feed:
    name, memory, kind, secret, model, dimensions, key, stage, *rest = row
    backend = Backend(kind, secret)
    return Feed(_uuid(name), memory, backend, model, dimensions, key, FeedStage(stage), *rest)


def _uuid(value: UUID | bytes) -> UUID:
    return UUID(bytes=value if isinstance(value, bytes) else value.bytes)


class Labels:
    """The names that an index knows things by. Without the feed's key they say nothing."""

    def __init__(self, feed: Feed) -> None:
        self.space = feed.id.hex
        self._key = feed.key
        # An id is a single block, so this mode is a plain keyed permutation of the ids.
        self._cipher = Cipher(algorithms.AES(self._keyed(b"ids")), modes.ECB())
        self._direction = np.full(feed.dimensions, feed.dimensions**-0.5, np.float32)
        self._marker = self._keyed(b"marker")

    def marker(self, generation: int) -> Point:
        """In a scope of its own. An index that has lost it has lost the rest."""
        name = self._marker[:_MARKER] + generation.to_bytes(16 - _MARKER)
        return Point(UUID(bytes=name), self._marker[16:].hex(), self._direction)

    def generations(self, ids: Iterable[UUID]) -> set[int]:
        """Of the markers among them."""
        markers = (each.bytes for each in ids if each.bytes[:_MARKER] == self._marker[:_MARKER])
        return {int.from_bytes(each[_MARKER:]) for each in markers}

    def scope(self, scope: UUID) -> str:
        return self._keyed(scope.bytes)[:16].hex()

    def ids(self, entry: OutboxEntry) -> list[UUID]:
        item = self._keyed(entry.scope.bytes)[-_SCOPE:] + entry.seq.to_bytes(_SEQ)
        plain = b"".join(item + passage.to_bytes(_PASSAGE) for passage in range(entry.passages))
        return [UUID(bytes=block) for block in _blocks(self._cipher.encryptor().update(plain))]

    def slots(self, scopes: Sequence[UUID], ids: Iterable[UUID]) -> list[tuple[int, int]]:
        """Each item's scope, by its index, and sequence number. Any other id is left out."""
        indexes = {
            self._keyed(scope.bytes)[-_SCOPE:]: scope_index
            for scope_index, scope in enumerate(scopes)
        }
        plain = self._cipher.decryptor().update(b"".join(each.bytes for each in ids))
        found = {
            (indexes[block[:_SCOPE]], int.from_bytes(block[_SCOPE:-_PASSAGE]))
            for block in _blocks(plain)
            if block[:_SCOPE] in indexes
        }
        return sorted(found)

    def _keyed(self, data: bytes) -> bytes:
        return hmac.digest(self._key, data, "sha256")


def _blocks(data: bytes) -> list[bytes]:
    return [data[start : start + 16] for start in range(0, len(data), 16)]
