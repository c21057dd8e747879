"""Keyword statistics that count only what the caller may see.

A store counts every item, so by its statistics a score would tell whether a hidden item holds a
word. Here each term's holders are drawn in an order that their text has no part in, and judged,
until enough of them are visible. Nothing but those decides the term's rarity.
"""

import math
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace

from memwarden.domain.bm25 import Statistics
from memwarden.domain.items import Item
from memwarden.domain.priority import in_steps
from memwarden.domain.records import Holder, Sample

_SAMPLE = 32  # visible holders for a whole query, which its terms share by their weights
_LEAST = 2
_TERMS_AT_ONCE = 512

Draw = Callable[[Mapping[str, int]], Awaitable[Sample]]
"""Fetches so many holders of each term."""
Judge = Callable[[Sequence[Item]], Awaitable[Mapping[str, Collection[str]]]]
"""By id, the items that aren't shown whole, each with the terms that still show of it."""


class TermStatistics:
    """For one search."""

    def __init__(self, weights: Mapping[str, float], draw: Draw, refill: int) -> None:
        share = _SAMPLE / (sum(weights.values()) or 1)
        self._wanted = {t: max(_LEAST, math.ceil(share * weight)) for t, weight in weights.items()}
        self._draw = draw
        self._refill = refill
        self._counts = dict(self._wanted)
        self._sample: Sample | None = None

    @property
    def items(self) -> list[Item]:
        """Those that were drawn."""
        return _items(self._sample) if self._sample else []

    async def presumed(self) -> Statistics:
        """As they are if every holder that was drawn turns out to be visible."""
        return await self._estimated(await self._drawn(), {})

    async def judged(self, judge: Judge) -> Statistics:
        while True:
            sample = await self._drawn()
            hidden = await judge(_items(sample))
            more = {
                term: min(count * 4, self._wanted[term] + self._refill)
                for term, count in self._counts.items()
                if count < min(sample.statistics.holding[term], self._wanted[term] + self._refill)
                and len(self._visible(sample, term, hidden)) < self._wanted[term]
            }
            if not more:
                return await self._estimated(sample, hidden)
            self._counts |= more
            self._sample = None

    async def corrected(self, judge: Judge) -> Statistics:
        """The store's own, less the hidden holders among one draw."""
        sample = await self._drawn()
        hidden, holding = await judge(_items(sample)), dict(sample.statistics.holding)
        for term, holders in sample.holders.items():
            holding[term] -= sum(term not in hidden.get(each.item.id, [term]) for each in holders)
        return replace(sample.statistics, holding=holding)

    async def _drawn(self) -> Sample:
        self._sample = self._sample or await self._draw(self._counts)
        return self._sample

    def _visible(
        self, sample: Sample, term: str, hidden: Mapping[str, Collection[str]]
    ) -> list[Holder]:
        shown = (each for each in sample.holders[term] if term in hidden.get(each.item.id, [term]))
        return list(shown)[: self._wanted[term]]

    async def _estimated(self, sample: Sample, hidden: Mapping[str, Collection[str]]) -> Statistics:
        items, holding, lengths = sample.statistics.items, {}, dict[str, int]()
        async for terms in in_steps(self._wanted, _TERMS_AT_ONCE):
            for term in terms:
                visible = self._visible(sample, term, hidden)
                lengths |= {h.item.id: h.length for h in visible if h.item.id not in hidden}
                holding[term] = _holders(visible, self._wanted[term], items)
        return Statistics(items, max(sum(lengths.values()), 1) / max(len(lengths), 1), holding)


def _holders(visible: Sequence[Holder], wanted: int, items: int) -> int:
    """If the last was drawn a quarter of the way through, there are four times as many.

    Rounding to a power of two keeps a write from changing every score a little.
    """
    if len(visible) < wanted:
        return len(visible)
    return min(wanted << round(-math.log2(visible[-1].draw)), items)


def _items(sample: Sample) -> list[Item]:
    return [each.item for holders in sample.holders.values() for each in holders]
