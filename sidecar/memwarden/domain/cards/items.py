"""Cards as items: forming one, and folding several items into one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from memwarden.domain.cards.card import Card, Step
from memwarden.domain.cards.credit import credited
from memwarden.domain.cards.markdown import parse, render
from memwarden.domain.cards.merge import merge
from memwarden.domain.items import Item, Lineage, Origin, Source, earliest

SOURCES_KEPT = 200


def card_of(item: Item) -> Card | None:
    return parse(item.content) if item.is_card else None


def as_card(item: Item, card: Card) -> Item:
    lineage = replace(item.lineage or Lineage(), card=True)
    return replace(item, content=render(card), lineage=lineage)


def as_note(item: Item) -> Item:
    return replace(item, lineage=Lineage(sources=item.sources) if item.sources else None)


def confirmed(card: Card) -> Card:
    return replace(card, steps=tuple(Step(step.text, verified=True) for step in card.steps))


def unconfirmed(card: Card) -> Card:
    return replace(card, steps=tuple(Step(step.text) for step in card.steps))


def merged(into: Item, additions: Sequence[Item]) -> Item:
    """All are cards. Where they disagree, the result still needs a person's picks."""
    items = [into, *additions]
    card = reduce(merge, filter(None, map(card_of, items)))
    return credited(as_card(labelled(into, items), card), items)


def labelled(item: Item, parts: Sequence[Item]) -> Item:
    """With all that policies know of its parts: no label is lost, and no origin improves."""
    fields = {name: value for each in reversed(parts) for name, value in each.fields.items()}
    return replace(
        item,
        fields=fields,
        origin=reduce(Origin.least_with, (each.origin for each in parts)),
        pii=tuple(sorted({entity for each in parts for entity in each.pii})),
    )


def renewed(item: Item, into: Item, addition: Item) -> Item:
    """A merged card lives from now, for the shorter of its two parts' spans."""
    now = max(addition.update_time, into.update_time)
    span = into.expire_time and into.expire_time - into.update_time
    expiry = earliest(span and now + span, addition.expire_time)
    return replace(item, update_time=now, expire_time=expiry)


def absorbing(item: Item, sources: Sequence[Item]) -> Item:
    """With those items, and their own sources, among its sources."""
    listed = {each.id: each for each in item.sources}
    for source in sources:
        listed |= {each.id: each for each in source.sources}
        scope = source.scope
        listed[source.id] = Source(
            source.id, source.version, scope.tier, scope.owner, source.author, source.create_time
        )
    listed.pop(item.id, None)
    kept = tuple(listed.values())[-SOURCES_KEPT:]
    return replace(item, lineage=replace(item.lineage or Lineage(), sources=kept))


def absorbed_by(card: Item) -> set[tuple[str, int]]:
    """The ids and versions of the items that a card makes needless."""
    return {(each.id, each.version) for each in card.sources} if card.is_card else set()
