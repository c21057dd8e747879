"""Queries that take several steps. Indexes name candidates, and the items themselves decide."""

import asyncio
import heapq
from collections.abc import Callable, Sequence
from itertools import islice, repeat
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from memwarden.adapters.stores import postings, ranked
from memwarden.adapters.stores.redis import encoding
from memwarden.adapters.stores.redis.server import Server
from memwarden.domain.items import Item
from memwarden.domain.records import Keywords, Match, Probe, Sample, Span
from memwarden.domain.scope import Scope
from memwarden.domain.values import Micros

MOST_AT_ONCE = 256
"""Items in one answer. Redis serves nobody else while it gathers them."""

_POSTING = np.dtype([("seq", ">f8"), ("frequency", "u1"), ("length", ">u2")])
_POSTINGS_WORTH_A_THREAD = 20_000
_LOW_BITS = 2**39 - 1

T = TypeVar("T")


async def items(
    server: Server,
    by: Literal["id", "key", "fingerprint", "seq"],
    asked: Sequence[tuple[Scope, str]],
) -> list[Item | None]:
    """One answer for each that was asked for. Expired items are among them."""
    found: list[Item | None] = []
    for start in range(0, len(asked), MOST_AT_ONCE):
        part = asked[start : start + MOST_AT_ONCE]
        answers = await server.read("items", by=by, asked=[(s.id.hex, name) for s, name in part])
        found += (
            answer and encoding.item_of(answer, scope)
            for answer, (scope, _) in zip(answers, part, strict=True)
        )
    return found


async def page(server: Server, now: Micros, span: Span, limit: int) -> list[Item]:
    prefix = "" if span.session_id is None else encoding.tag(span.session_id)
    low, high = f"({prefix}", f"({prefix}g"  # positions start with a hex digit
    start, stop = (low, high) if span.oldest_first else (high, low)
    if span.after:
        start = f"({prefix}{encoding.position(*span.after)}"
    found: list[Item] = []
    step = min(limit, MOST_AT_ONCE)
    while len(found) < limit:
        by_scope = await server.read(
            "positions",
            scopes=[scope.id.hex for scope in span.scopes],
            index="sessions" if prefix else "order",
            oldest_first=span.oldest_first,
            start=start,
            stop=stop,
            limit=step,
        )
        placed = (zip(entries, repeat(place)) for place, entries in enumerate(by_scope))
        merged = heapq.merge(*placed, reverse=not span.oldest_first)
        first = [(entry.decode(), span.scopes[place]) for entry, place in islice(merged, step)]
        asked = [(scope, entry.partition(":")[2]) for entry, scope in first]
        found += (
            item
            for item, (entry, _) in zip(await items(server, "id", asked), first, strict=True)
            if item
            and item.live_at(now)
            and entry == prefix + encoding.position(*item.position)
            and span.session_id in (None, item.session_id)
            and span.filter.holds(item)
        )
        if len(first) < step:
            break
        start, step = f"({first[-1][0]}", min(step * 4, MOST_AT_ONCE)
    return found[:limit]


async def by_keyword(server: Server, now: Micros, probe: Probe, keywords: Keywords) -> list[Match]:
    """An item that is replaced after its postings were read has a new seq. So if one of the best is
    gone, they're read again, in one step with the items that were written meanwhile."""

    async def ranking(answers: Sequence[Any], loader: _Loader) -> list[Match]:
        def score() -> tuple[NDArray[np.int64], list[ranked.Scored]]:
            seqs, scopes = _packed(answers, keywords, by_rank=True)
            return seqs, postings.bm25(scopes, keywords)

        seqs, scored = await _scoring(answers, score)
        return await loader.best(scored, lambda rank: int(seqs[rank]))

    loader = _Loader(server, now, probe)
    answers = await _postings(server, probe.scopes, keywords)
    matches = await ranking(answers, loader)
    if not loader.missed:
        return matches
    answers = await _postings(server, probe.scopes, keywords, [each[3] for each in answers])
    for scope, (*_, later) in zip(probe.scopes, answers, strict=True):
        loader.loaded |= {int(seq): each and encoding.item_of(each, scope) for seq, each in later}
    return await ranking(answers, loader)


async def sample(server: Server, now: Micros, scopes: Sequence[Scope], counts: Keywords) -> Sample:
    answers = await _postings(server, scopes, counts)

    def draw() -> tuple[NDArray[np.int64], postings.Drawing]:
        seqs, packed = _packed(answers, counts, by_rank=False)
        return seqs, postings.Drawing(packed, postings.pick(packed, counts.weights.items()))

    seqs, drawing = await _scoring(answers, draw)
    loader = _Loader(server, now, Probe(scopes, drawing.size))
    matches = await loader.best(drawing.scored, lambda low: int(seqs[seqs & _LOW_BITS == low][0]))
    return drawing.sample(matches)


class _Loader:
    def __init__(self, server: Server, now: Micros, probe: Probe) -> None:
        self._server, self._now, self._probe = server, now, probe
        self.loaded: dict[int, Item | None] = {}
        """By seq, which no two scopes share."""
        self.missed = False

    async def best(
        self, scored: Sequence[ranked.Scored], seq_of: Callable[[int], int]
    ) -> list[Match]:
        """Each tier's best that are live and pass the filter."""
        tiers = ranked.by_tier(self._probe.scopes, scored).values()
        return [match for tier in tiers for match in await self._of_tier(tier, seq_of)]

    async def _of_tier(self, tier: ranked.Ranked, seq_of: Callable[[int], int]) -> list[Match]:
        probe, matches = self._probe, list[Match]()
        step = probe.depth
        while len(matches) < probe.depth and (taken := tier.take(step)):
            for start in range(0, len(taken), MOST_AT_ONCE):
                part = [
                    (p, seq_of(n), score) for p, n, score in taken[start : start + MOST_AT_ONCE]
                ]
                lacking = {seq: probe.scopes[p] for p, seq, _ in part if seq not in self.loaded}
                named = [(scope, str(seq)) for seq, scope in lacking.items()]
                found = await items(self._server, "seq", named)
                self.missed |= not all(found)
                self.loaded.update(zip(lacking, map(self._if_wanted, found), strict=True))
                matches += (
                    Match(item, score)
                    for _, seq, score in part
                    if (item := self._if_wanted(self.loaded[seq]))
                )
                if len(matches) >= probe.depth:
                    break
            step *= 8
        return matches[: probe.depth]

    def _if_wanted(self, item: Item | None) -> Item | None:
        return item if item and item.live_at(self._now) and self._probe.filter.holds(item) else None


async def _postings(
    server: Server, scopes: Sequence[Scope], keywords: Keywords, clocks: Sequence[bytes] = ()
) -> Sequence[Any]:
    asked: list[list[object]] = [[each.id.hex, list(keywords.stored_in(each))] for each in scopes]
    for each, clock in zip(asked, clocks, strict=False):
        each.append(clock.decode())
    answers: Sequence[Any] = await server.read("postings", asked=asked)
    return answers


async def _scoring(answers: Sequence[Any], score: Callable[[], T]) -> T:
    size = sum(len(data) for each in answers for data in each[2]) // _POSTING.itemsize
    return score() if size < _POSTINGS_WORTH_A_THREAD else await asyncio.to_thread(score)


def _packed(
    answers: Sequence[Any], keywords: Keywords, *, by_rank: bool
) -> tuple[NDArray[np.int64], list[postings.ScopePostings]]:
    """A seq here is a version, too long for a packed posting. Its rank stands in for it, which
    keeps their order, or else its low bits, which don't depend on the other postings.

    Returns the seqs by rank, and the postings.
    """
    held = np.frombuffer(b"".join(data for each in answers for data in each[2]), _POSTING)
    seqs, ranks = np.unique(held["seq"].astype(np.int64), return_inverse=True)
    short = ranks if by_rank else seqs[ranks] & _LOW_BITS
    packed = (short << 24 | held["frequency"].astype(np.int64) << 16 | held["length"]).astype(">i8")
    scopes, start = [], 0
    for place, (item_count, term_count, lists, *_) in enumerate(answers):
        by_term = {}
        for term, data in zip(keywords.weights, lists, strict=False):  # none if it's empty
            if count := len(data) // _POSTING.itemsize:
                by_term[term] = packed[start : start + count].tobytes()
                start += count
        scopes.append(postings.ScopePostings(place, item_count, term_count, by_term))
    return seqs, scopes
