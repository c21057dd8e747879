"""Forms cards from drafts, and finds the card that a new one belongs with."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, TypeVar

from memwarden.cards.anchors import anchored
from memwarden.cards.credit import contributors_of
from memwarden.cards.distil import distil, proves_success
from memwarden.cards.markdown import parse, tidy
from memwarden.cards.merge import (
    Disagreement,
    as_card,
    card_of,
    confirmed,
    disagreements,
    has_masked_field,
    labelled,
    merged,
    signals_of,
    unconfirmed,
)
from memwarden.cards.resolution import Bearing, Outcome, Resolution, Signal, resolve
from memwarden.cards.vocabulary import Vocabulary
from memwarden.core.card import Anchor, Card, Step, ToolCall
from memwarden.core.errors import Forbidden, Invalid
from memwarden.core.fairness import HeavyWork
from memwarden.core.filters import Condition, Filter, Operator
from memwarden.core.items import Draft, Item, Origin
from memwarden.core.memory import Memory, MemoryType
from memwarden.core.records import Keywords, Probe
from memwarden.core.scopes import Scope
from memwarden.core.validation import Limits
from memwarden.gate.call import Call
from memwarden.gate.edits import GatedItem
from memwarden.gate.writing import GatedWrite
from memwarden.memory.indexer import Indexer

T = TypeVar("T")


def hides_by(call: Call) -> frozenset[str]:
    """The names by which the enforced policies may hide an item from any reader."""
    words = call.policy_set.hides_by
    names = frozenset[str]().union(
        *(words.get(p.package, ()) for p in call.policies if not p.shadow)
    )
    # To publish or promote is to choose the text's scope already.
    return names - {"tier", "owner"} if call.operation in ("publish", "promote") else names


def check_unmasked(
    stored: Sequence[Item], shown: Sequence[Item], found: Sequence[Disagreement]
) -> None:
    """Nobody decides for what they can't see. Even whether a masked value agrees would tell."""
    if any(
        has_masked_field(one, seen) or (found and one.content != seen.content)
        for one, seen in zip(stored, shown, strict=True)
    ):
        raise Forbidden("part of an item is masked for the caller", reason="WOULD_UNMASK")


def check_picker(call: Call) -> None:
    if not call.principal.in_person:
        raise Forbidden("only a user in person picks where items disagree", reason="OUT_OF_REACH")


_CARDS = Filter([Condition("$kind", Operator.EQ, "card")])
_CANDIDATES = 20
_QUERY_CHARACTERS = 2000
_INLINE_CHARACTERS = 4096


def brings_card(memory: Memory, draft: Draft) -> bool:
    return memory.type is MemoryType.PROCEDURAL or draft.card is not None or bool(draft.evidence)


def cards_in(scope: Scope) -> str:
    """What writes of cards to a scope take turns on."""
    return f"{scope.id} cards"


@dataclass(frozen=True, slots=True)
class CardMatch:
    resolution: Resolution
    into: Item | None
    """The card to merge into, as stored."""
    since: int
    """The scope's clock before the search. A card that came later might have been the one."""


class Cards:
    def __init__(self, indexer: Indexer, vocabulary: Vocabulary, limits: Limits) -> None:
        self._indexer = indexer
        self._limits = limits
        self._heavy = HeavyWork("cards")
        self.vocabulary = vocabulary

    async def form(self, writing: GatedWrite, gated: GatedItem, draft: Draft, prefix: str) -> None:
        """Makes a screened draft a card, if it forms one. Only redacted text is distilled."""
        given, calls = draft.card, draft.evidence
        if given or calls:
            given, calls = await _redacted(writing, gated, given, calls)
        card = await self.distilled(gated.item, calls, given)
        if card is None and given:
            raise Invalid(f"{prefix}card", "needs steps, and a title or content to take one from")
        if card:
            card = confirmed(card) if proves_success(calls) else card
            await writing.reshape(gated, as_card(gated.item, card), prefix)

    async def distilled(
        self, item: Item, calls: Sequence[ToolCall] = (), given: Card | None = None
    ) -> Card | None:
        text = item.content

        def work() -> Card | None:
            card = distil(text, calls, given)
            # Whatever the text says of itself, only evidence or a report of a run verifies it.
            return card and unconfirmed(anchored(card, self.vocabulary, calls))

        size = len(text) + sum(len(each.input) + len(each.output) for each in calls)
        return await self._sized(item, work, size + len(repr(given)))

    async def revised(self, before: Item, content: str) -> Card | None:
        """An edited card. A step stays verified only while it reads as it did."""
        # One that has lost its steps stays a card, or whose words it holds would be forgotten.
        if (card := parse(content)) and (card.steps or before.is_card):
            card = await self._sized(before, partial(anchored, card, self.vocabulary), len(content))
        elif (card := await self.distilled(replace(before, content=content))) is None:
            return None
        old = card_of(before)
        proven = {step.text for step in old.steps if step.verified} if old else set()
        steps = tuple(Step(step.text, tidy(step.text) in proven) for step in card.steps)
        return replace(card, steps=steps)

    async def merged(self, into: Item, item: Item) -> Item:
        return await self._sized(
            into, lambda: merged(into, [item]), len(into.content + item.content)
        )

    def terms(self, item: Item) -> Mapping[str, float]:
        """What the cards of the same scenario are looked up by."""
        return self._indexer.query_terms(_telling(card_of(item) or Card())[:_QUERY_CHARACTERS])

    async def match(
        self,
        writing: GatedWrite,
        item: Item,
        may_replace: Callable[[Item], bool],
        overlay: Callable[[list[Item]], list[Item]] = list,
        alone: Callable[[], Awaitable[Item]] | None = None,
    ) -> CardMatch:
        """`overlay` makes the stored candidates what the same commit's earlier changes leave.

        `alone` gives the item as the gate would store it apart.
        """
        permit, terms = writing.permit, self.terms(item)
        store = await writing.store()
        since = await store.clock(permit, item.scope)
        probe = Probe([item.scope], _CANDIDATES, _CARDS)
        _, found = await store.search(permit, probe, Keywords(terms) if terms else None, None)
        stored = {each.id: each for each in overlay([match.item for match in found])}
        # Judged as the caller would read them, so that no signal tells of what is hidden.
        shown = await writing.readable(list(stored.values()))
        resolution = await self._resolved(item, shown)
        if resolution.outcome is Outcome.DISTINCT:
            return CardMatch(resolution, None, since)
        item = await alone() if alone else item
        objections = {
            name: _objection(writing.call, item, stored[name], seen, may_replace)
            for name, seen in shown.items()
        }
        # Cards of one scenario can stand side by side, each under its own labels.
        if any(objections[each.id] for each in resolution.candidates):
            open_to_it = {name: each for name, each in shown.items() if not objections[name]}
            if (second := await self._resolved(item, open_to_it)).outcome is Outcome.MERGE:
                resolution = second
        if resolution.outcome is not Outcome.MERGE:
            return CardMatch(resolution, None, since)
        into = stored[resolution.candidates[0].id]
        if objection := objections[into.id] or await self._too_large(into, item):
            return CardMatch(_for_review(resolution, objection), None, since)
        return CardMatch(resolution, into, since)

    async def _resolved(self, item: Item, shown: Mapping[str, Item]) -> Resolution:
        def work() -> Resolution:
            card = card_of(item) or Card()
            cards = {name: other for name, each in shown.items() if (other := card_of(each))}
            # A repeat goes to its twin however near others are, or each would add one more card.
            twins = sorted(name for name, other in cards.items() if other == card)
            return resolve(card, {twins[0]: card} if twins else cards, self.vocabulary)

        size = sum(len(each.content) for each in (item, *shown.values()))
        return await self._sized(item, work, size // 4)

    async def _too_large(self, into: Item, item: Item) -> Signal | None:
        if len((await self.merged(into, item)).content.encode()) > self._limits.content_bytes:
            return Signal("size", Bearing.DIFFERS, "together they are over the limit of an item")
        return None

    async def _sized(self, item: Item, work: Callable[[], T], characters: int) -> T:
        """In a thread, unless the job is smaller than the hop."""
        if characters <= _INLINE_CHARACTERS:
            return work()
        return await self._heavy.run(item.scope.org, work)


def _objection(
    call: Call, item: Item, into: Item, shown: Item, may_replace: Callable[[Item], bool]
) -> Signal | None:
    """Why two cards have to stay apart for now, even if they are of one scenario."""
    if call.memory.type is MemoryType.EPISODIC or not may_replace(into):
        return Signal("reach", Bearing.DIFFERS, "the caller may not change that card")
    if has_masked_field(into, shown):
        return Signal("masked", Bearing.DIFFERS, "a field of that card is masked for the caller")
    if item.origin.is_untrusted and _is_a_persons(into):
        return Signal("origin", Bearing.DIFFERS, "untrusted text isn't added to a person's card")
    if found := disagreements([into, item], labelled(into, [into, item]), hides_by(call)):
        return signals_of(found)[-1]
    if item.expire_time is not None and into.expire_time is None:
        return Signal("ttl", Bearing.DIFFERS, "one of them expires and the other doesn't")
    return None


def _is_a_persons(card: Item) -> bool:
    writers = (*card.writers, card.editor, *contributors_of(card))
    by_hand = card.origin is Origin.USER_INPUT or any(each.in_person for each in writers)
    return by_hand and not card.origin.is_untrusted


async def sized(work: Callable[[], T], characters: int) -> T:
    """For a search's cards. In a thread, unless the job is smaller than the hop."""
    return work() if characters <= _INLINE_CHARACTERS else await asyncio.to_thread(work)


def _telling(card: Card) -> str:
    anchors = (value for values in card.anchors.values() for value in values)
    return " ".join([card.title, card.key, *anchors, *card.aliases, *(s.text for s in card.steps)])


def _for_review(resolution: Resolution, objection: Signal) -> Resolution:
    best, *rest = resolution.candidates
    signals = (*best.comparison.signals, objection)
    comparison = replace(best.comparison, outcome=Outcome.REVIEW, signals=signals)
    return Resolution(Outcome.REVIEW, (replace(best, comparison=comparison), *rest))


async def _redacted(
    writing: GatedWrite, gated: GatedItem, card: Card | None, calls: Sequence[ToolCall]
) -> tuple[Card | None, tuple[ToolCall, ...]]:
    parts: dict[str, Any] = {"evidence": [asdict(each) for each in calls]}
    if card:
        # By position, since a value under the name "credential" would be taken for a secret.
        parts["card"] = {**asdict(card), "anchors": list(card.anchors.values())}
        parts["card"]["scenario"] = parts["card"].pop("key")
    clean: Any = await writing.screen_beside(gated, parts)
    calls = tuple(ToolCall(**each) for each in clean["evidence"])
    if card is None:
        return None, calls
    said = clean["card"]
    anchors: dict[Anchor, tuple[str, ...]] = dict(
        zip(card.anchors, map(tuple, said.pop("anchors")), strict=True)
    )
    return Card(
        said.pop("title"),
        said.pop("scenario"),
        steps=tuple(Step(step["text"]) for step in said.pop("steps")),
        anchors=anchors,
        **{name: tuple(texts) for name, texts in said.items()},
    ), calls
