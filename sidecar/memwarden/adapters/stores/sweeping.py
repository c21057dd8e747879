"""Deletes expired items in small transactions, so that no org waits long for another's."""

import random
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from memwarden.domain.scope import Scope

# An item costs about as much to delete as it has terms. One that is over a bound goes alone.
_BATCH_TERMS = 5_000
_BATCH_ITEMS = 100
_ORG_TERMS = 100_000  # after this much, the sweep looks again for what has expired meanwhile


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
