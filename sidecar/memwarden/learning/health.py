"""Memory Health: recommends how to tidy what is within the caller's reach."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from memwarden.cards.merge import absorbed_by, card_of, disagreements, losses, signals_of
from memwarden.cards.recommendations import advise
from memwarden.cards.resolution import Remedy, Suggestion
from memwarden.cards.vocabulary import Vocabulary
from memwarden.core import validation
from memwarden.core.decision import Decision
from memwarden.core.errors import Refusal
from memwarden.core.fairness import HeavyWork, stop_if_cancelled
from memwarden.core.items import Item
from memwarden.core.records import Span
from memwarden.core.scopes import Scope
from memwarden.gate.call import Call
from memwarden.gate.edits import GatedItem
from memwarden.gate.gate import Gate
from memwarden.gate.policy_input import ReadRequest
from memwarden.gate.reading import GatedRead
from memwarden.learning.apply_recommendation import ITEMS, broadest, check_rights, planned
from memwarden.memory.cards import check_picker, check_unmasked, hides_by

_DEFAULT_LIMIT = 50
_MOST_ITEMS = 50_000
_MOST_BYTES = 64 << 20
_PAGE = 500
_AT_ONCE = 2  # each check holds up to _MOST_BYTES


@dataclass(frozen=True, slots=True)
class Recommendation:
    id: str
    advice: Suggestion
    items: Sequence[Item]
    target: Scope
    obstacle: str


@dataclass(frozen=True, slots=True)
class HealthReport:
    recommendations: list[Recommendation]
    more: bool
    cards: int
    notes: int
    truncated: bool
    decision: Decision


class CheckHealth:
    def __init__(self, gate: Gate, vocabulary: Vocabulary) -> None:
        self._gate = gate
        self._vocabulary = vocabulary
        self._heavy = HeavyWork("health", _AT_ONCE)
        self._turns = asyncio.Semaphore(_AT_ONCE)
        # An org's checks wait behind each other, so one at most is ahead of another org's.
        self._org_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self, call: Call, request: ReadRequest, limit: int) -> HealthReport:
        validation.check_range("limit", limit, 0, self._gate.limits.page_size)
        validation.check_owners("owners", request.owners)
        limit = limit or min(_DEFAULT_LIMIT, self._gate.limits.page_size)
        org = call.principal.org
        org_turn = self._org_turns.setdefault(org, asyncio.Lock())
        async with org_turn, self._turns, self._gate.deciding(call) as builder:
            reading = await self._gate.reading(builder, request)
            gated, truncated = await self._scan(reading)
            items = {name: each.item for name, each in gated.items()}
            advice = await self._heavy.run(org, self._advise, items, limit + 1)
            # Guardians review only what is about to be shown, and the advice is made anew of that.
            named = dict.fromkeys(name for each in advice[: limit + 1] for name in each.ids)
            shown = await _reviewed(reading, [gated[name] for name in named])
            more = len(advice) > limit
            if any(
                name not in shown or shown[name].item.content != items[name].content
                for name in named
            ):
                reviewed = {name: each.item for name, each in shown.items()}
                advice = await self._heavy.run(org, self._advise, reviewed, limit + 1)
            advice = advice[:limit]
            items = {n: item for n, item in items.items() if n in shown or n not in named}
            cards = sum(item.is_card for item in items.values())
            listed = dict.fromkeys(name for each in advice for name in each.ids)
            return HealthReport(
                [self._recommendation(call, each, shown) for each in advice],
                more,
                cards,
                len(items) - cards,
                truncated,
                await reading.release((("items", name), shown[name]) for name in listed),
            )

    async def _scan(self, reading: GatedRead) -> tuple[dict[str, GatedItem], bool]:
        span, gated = Span(reading.scopes()), dict[str, GatedItem]()
        count = size = 0
        while count < _MOST_ITEMS and size < _MOST_BYTES:
            store = await reading.store()
            items = await store.page(reading.permit, span, _PAGE) if span.scopes else []
            gated |= {each.item.id: each for each in await reading.sift(items)}
            if len(items) < _PAGE:
                return gated, False
            count, size = count + len(items), size + sum(len(item.content) for item in items)
            span = replace(span, after=items[-1].position)
        return gated, True

    def _advise(self, items: Mapping[str, Item], most: int) -> list[Suggestion]:
        clearing = list(_clearing(items))
        absorbed = {name for each in clearing for name in each.ids[1:]}
        oldest_first = sorted(items.values(), key=lambda item: item.position)
        remaining = [item for item in oldest_first if item.id not in absorbed]
        cards = {}
        for item in remaining:
            stop_if_cancelled()
            if card := card_of(item):
                cards[item.id] = card
        notes = {item.id: item.content for item in remaining if not item.is_card}
        advice = [*clearing, *advise(cards, notes, self._vocabulary, most)]
        advice = [replace(each, ids=each.ids[:ITEMS]) for each in advice]
        return sorted(advice, key=lambda each: (-each.score, each.ids))

    def _recommendation(
        self, call: Call, advice: Suggestion, shown: Mapping[str, GatedItem]
    ) -> Recommendation:
        stored = [shown[name].original for name in advice.ids]
        items = [shown[name].item for name in advice.ids]
        if advice.remedy is Remedy.CLEAR_SOURCES:
            target, found = stored[0].scope, losses(items[0], items[1:])
        else:
            target = broadest(stored)
            found = disagreements(items, planned(advice.remedy, items, target), hides_by(call))
        if found:
            remedy = Remedy.REVIEW if advice.remedy is Remedy.MERGE else advice.remedy
            advice = replace(advice, remedy=remedy, signals=(*advice.signals, *signals_of(found)))
        try:
            check_rights(call.reach, advice.remedy, stored, target)
            check_unmasked(stored, items, found)
            if found:
                check_picker(call)
            obstacle = ""
        except Refusal as refusal:
            obstacle = refusal.message
        versions = sorted([item.id, str(item.version)] for item in stored)
        name = self._gate.keys.hash("advice", [advice.remedy, versions])[:12]
        return Recommendation(name, advice, items, target, obstacle)


def _clearing(items: Mapping[str, Item]) -> Iterator[Suggestion]:
    for card in items.values():
        left = [n for n, version in absorbed_by(card) if n in items and items[n].version == version]
        # Apart by scope, since the rights to delete them differ.
        for scope in {items[name].scope for name in left}:
            ids = sorted(name for name in left if items[name].scope == scope)
            yield Suggestion(Remedy.CLEAR_SOURCES, (card.id, *ids))


async def _reviewed(reading: GatedRead, gated: list[GatedItem]) -> dict[str, GatedItem]:
    shown: dict[str, GatedItem] = {}
    for start in range(0, len(gated) or 1, _PAGE):
        shown |= {e.item.id: e for e in await reading.review(gated[start : start + _PAGE])}
    return shown
