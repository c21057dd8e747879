"""Deletes expired items, and makes the audit records of deletions that no caller asked for.

Transactions are small, so that no org waits long for another's.
"""

import random
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import zip_longest
from typing import Any, NamedTuple, Protocol
from uuid import NAMESPACE_OID, uuid5

from memwarden.core.decision import AuditRecord
from memwarden.core.scopes import Scope
from memwarden.core.values import Json, Micros

MADE_BY = ("principal", "context")
"""The details that an eviction's record shares with its write's."""

# An item costs about as much to delete as it has terms. One that is over a bound goes alone.
_BATCH_TERMS = 5_000
_BATCH_ITEMS = 100
_ORG_TERMS = 100_000  # after this much, the sweep checks again for what has expired meanwhile
_SWEEP_LIMIT = 1000


class Sweeper(Protocol):
    """What every record store does."""

    async def sweep(self, now: Micros, limit: int) -> int:
        """Hard-deletes up to `limit` each of receipts, removals and every org's expired items.

        Each transaction deletes a few items of one scope, and audits them. Returns how many rows
        went in all: unless that is 0, more may be left.
        """

    async def sizes(self, memories: Sequence[str]) -> dict[str, int]:
        """How many items each has in all orgs, counting expired ones until they are swept."""

    async def holds(self, memory: str, *, encrypted: bool) -> bool:
        """Whether any org has items in that Memory that are encrypted, or that aren't."""

    async def claim(self, name: str, value: str) -> str:
        """The value kept under that name, which is `value` if there was none."""


class DeletionCause(StrEnum):
    """Each is the `operation` of its records."""

    EXPIRE = "expire"
    EVICT = "evict"


class Deletion(NamedTuple):
    cause: DeletionCause
    scope: Scope
    item_id: str


def audit_records(
    deleted: Iterable[Deletion], now: Micros, write: Sequence[AuditRecord] = ()
) -> list[AuditRecord]:
    """One for each cause and scope. `write` has the records of the write that needed the room.

    The same arguments give the same ids, so that records which are stored twice are kept once.
    """
    grouped: dict[tuple[DeletionCause, Scope], list[str]] = {}
    for cause, scope, item_id in deleted:
        grouped.setdefault((cause, scope), []).append(item_id)
    records = []
    for (cause, scope), ids in grouped.items():
        details: dict[str, Json] = {
            # An auditor who is bound to a client sees only the records that name it.
            "principal": {"org": scope.org, "client": scope.client},
            "memory": scope.memory,
            "operation": cause.value,
            "scope": [{"tier": scope.tier.value, "owner": scope.owner}],
            "items": ids,
        }
        if write:
            details["caused_by"] = write[-1].id
        if cause is DeletionCause.EVICT:
            details["evicted"] = ids
            if write:
                made_by = write[-1].details
                details |= {key: made_by[key] for key in MADE_BY if key in made_by}
        record_id = uuid5(NAMESPACE_OID, f"{cause} {ids[0]} {now}")
        records.append(AuditRecord(str(record_id), scope.org, now, details))
    return records


class Expired(NamedTuple):
    scope: Scope
    key: Any
    """Whatever the store finds the item by."""
    terms: int


async def in_turns(
    expired: Iterable[Expired], delete: Callable[[Scope, Sequence[Any]], Awaitable[int]]
) -> int:
    """Calls `delete` with a batch of each org in turn, and adds up what it returns.

    Of an org with much to delete, only the first items are dealt with.
    """
    by_org: dict[str, list[Expired]] = {}
    for each in expired:
        by_org.setdefault(each.scope.org, []).append(each)
    queues = [_batches(items) for items in by_org.values()]
    random.shuffle(queues)  # or a batch that always fails would always stop the same orgs
    deleted = 0
    for turn in zip_longest(*queues):
        for batch in filter(None, turn):
            deleted += await delete(batch[0].scope, [each.key for each in batch])
    return deleted


def _batches(items: Iterable[Expired]) -> Iterator[list[Expired]]:
    """One org's items, in batches of one scope each."""
    by_scope: dict[Scope, list[Expired]] = {}
    terms = 0
    for item in items:
        by_scope.setdefault(item.scope, []).append(item)
        if (terms := terms + item.terms) >= _ORG_TERMS:
            break
    for in_scope in by_scope.values():
        batch: list[Expired] = []
        terms = 0
        for item in in_scope:
            if batch and (terms + item.terms > _BATCH_TERMS or len(batch) == _BATCH_ITEMS):
                yield batch
                batch, terms = [], 0
            batch.append(item)
            terms += item.terms
        yield batch


async def sweep(upkeep: Sweeper, clock: Callable[[], Micros]) -> None:
    while await upkeep.sweep(clock(), _SWEEP_LIMIT):
        pass
