"""Finds each card of a batch its place: among the stored cards, and the batch's earlier ones."""

import heapq
from dataclasses import dataclass, replace
from functools import partial

from memwarden.cards.merge import renewed
from memwarden.cards.resolution import Resolution
from memwarden.core.decision import Path
from memwarden.core.errors import Forbidden
from memwarden.core.items import Item
from memwarden.core.records import Change
from memwarden.gate.call import DecisionBuilder
from memwarden.gate.edits import GatedItem
from memwarden.gate.writing import GatedWrite
from memwarden.memory.cards import Cards
from memwarden.memory.changes import allowed, shown_unless_unmasked

_NEAREST = 10


@dataclass(frozen=True, slots=True)
class Upsert:
    item: Item
    resolution: Resolution
    change: Change | None = None
    """None if the stored card says it all."""
    shown: Item | None = None


class CardUpserts:
    def __init__(self, writing: GatedWrite, cards: Cards) -> None:
        self._writing = writing
        self._cards = cards
        self.pending: dict[str, Item] = {}
        """What the commit writes so far, by id."""
        self._terms: dict[str, frozenset[str]] = {}

    def add(self, item: Item) -> None:
        self.pending[item.id] = item
        if item.is_card:
            self._terms[item.id] = frozenset(self._cards.terms(item))

    async def admit(
        self, builder: DecisionBuilder, gated: GatedItem, fingerprint: str, path: Path, prefix: str
    ) -> Upsert:
        """A new card takes the fingerprint."""
        writing, new = self._writing, gated.item
        home = await self._cards.home(
            writing,
            new,
            self._may_replace,
            partial(self._overlaid, new),
            partial(self._alone, new, prefix),
        )
        if into := home.into:
            together = await self._cards.merged(into, new)
            await writing.reshape(gated, renewed(together, into, new), prefix)
        change = await writing.admit(builder, gated, into, path, prefix)
        if into is None:
            change = replace(change, since=home.since).with_fingerprint(fingerprint)
            self.add(change.item)
            return Upsert(change.item, home.resolution, change, change.item)
        follows = into.id in self.pending
        if not follows and replace(change.item, update_time=into.update_time) == into:
            return Upsert(into, home.resolution)
        if into.sources:  # it's no longer a mere copy, for the next publishing to replace
            change = change.with_fingerprint("")
        shown = await shown_unless_unmasked(writing, builder, change.item, [into])
        self.add(change.item)
        return Upsert(
            change.item, home.resolution, change.following() if follows else change, shown
        )

    async def _alone(self, new: Item, prefix: str) -> Item:
        """With the fields that policies and guardians would give it. Nothing is recorded."""
        aside = DecisionBuilder(self._writing.call)
        try:
            change = await self._writing.admit(aside, GatedItem(new, new), None, (), prefix)
        except Forbidden:
            return new  # the gate has yet to judge what is really saved
        return replace(new, fields=change.item.fields)

    def _may_replace(self, item: Item) -> bool:
        return allowed(lambda: self._writing.call.reach.check_write(item.scope, item))

    def _overlaid(self, new: Item, stored: list[Item]) -> list[Item]:
        """Only the nearest of the batch's own, so that not every pair in it is compared."""
        terms = frozenset(self._cards.terms(new) if self._terms else ())
        nearest = heapq.nlargest(
            _NEAREST,
            (name for name in self._terms if self.pending[name].scope == new.scope),
            key=lambda name: len(terms & self._terms[name]) / (len(terms | self._terms[name]) or 1),
        )
        return [self.pending.get(each.id, each) for each in stored] + [
            self.pending[name] for name in nearest
        ]
