"""Merges cards into one, and items that hold them."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import reduce

from memwarden.cards import labels
from memwarden.cards.conflicts import conflicts, is_alike
from memwarden.cards.credit import contributors_of, credited
from memwarden.cards.forming import as_kept, tells_of_a_fix, written
from memwarden.cards.gist import gist
from memwarden.cards.markdown import (
    LISTS,
    is_merged,
    one_line,
    parse,
    render,
    whole_texts,
    with_lists,
)
from memwarden.cards.traits import Terms, Traits
from memwarden.core.card import Card, Contribution, Step
from memwarden.core.items import Item, Lineage, Origin, Source, earliest
from memwarden.core.values import SECOND

_SOURCES_KEPT = 200


def merge(base: Card, addition: Card) -> Card:
    """Of cards whose texts are `under` their sources. No text is rewritten, and none is lost."""
    title, key = base.title or addition.title, base.key or addition.key
    own = {_name(title), _name(key)}
    names = (addition.title, addition.key, *addition.aliases)
    lists = {n: _united(getattr(base, n), getattr(addition, n), gist) for n in LISTS.values()}
    lists["aliases"] = _united(base.aliases, (n for n in names if _name(n) not in own), _name)
    anchors = dict(base.anchors)
    for anchor, values in addition.anchors.items():
        anchors[anchor] = _united(anchors.get(anchor, ()), values, one_line)
    # A contribution that is there already isn't added, and its failed runs were counted.
    is_new = not set(base.texts).issuperset(addition.texts)
    runs = (base.failed_runs, addition.failed_runs)
    steps = _merged_steps(base, addition) if is_new else _verified_as(base.steps, addition.steps)
    verified = all if is_new else any
    return replace(
        with_lists(base, lists),
        title=title,
        key=key,
        steps=steps,
        anchors=anchors,
        contributions=base.contributions + addition.contributions * is_new,
        added=tuple(dict.fromkeys(base.added + addition.added)),
        failed_runs=sum(runs) if is_new else max(runs),
        text_verified=not steps and verified([base.text_verified, addition.text_verified]),
    )


def under(card: Card, source: str) -> Card:
    """With all that it says as contributions from that source, unless it was merged before."""
    if is_merged(card):
        return card
    texts = tuple(Contribution(text, source) for text in whole_texts(card))
    return replace(card, contributions=texts, added=())


def _merged_steps(base: Card, addition: Card) -> tuple[Step, ...]:
    """Never a procedure that neither author would run."""
    reader = Terms()
    ours, theirs = Traits(base, reader), Traits(addition, reader)
    found = {each.name for each in conflicts(ours, theirs)}
    if "cautions" in found:
        return ()
    if found - {"text"}:
        return _verified_as(base.steps, addition.steps)
    only_ours = [step for same, step in ours.own_steps.items() if same not in theirs.own_steps]
    reworded = {
        same
        for same, step in theirs.own_steps.items()
        if same not in ours.own_steps and any(is_alike(step, each) for each in only_ours)
    }
    return _interleaved(base.steps, [s for s in addition.steps if gist(s.text) not in reworded])


def _verified_as(kept: Sequence[Step], others: Sequence[Step]) -> tuple[Step, ...]:
    proven = {gist(step.text) for step in others if step.verified}
    return tuple(Step(step.text, step.verified or gist(step.text) in proven) for step in kept)


def _interleaved(kept: Sequence[Step], added: Sequence[Step]) -> tuple[Step, ...]:
    """A new step follows the shared one that it followed, or else precedes the next."""
    places = {gist(step.text): place for place, step in reversed(list(enumerate(kept)))}
    theirs = [(gist(step.text), step) for step in added]
    gap = next((places[same] for same, _ in theirs if same in places), len(kept))
    before: dict[int, list[Step]] = {}
    for same, step in theirs:
        if same in places:
            gap = max(gap, places[same] + 1)
        else:
            before.setdefault(gap, []).append(step)
    steps: list[Step] = []
    for place, step in enumerate(_verified_as(kept, added)):
        steps += [*before.get(place, ()), step]
    return (*steps, *before.get(len(kept), ()))


def _name(text: str) -> str:
    return one_line(text).casefold()


def _united(
    kept: Sequence[str], added: Iterable[str], identity: Callable[[str], Hashable]
) -> tuple[str, ...]:
    known = set(map(identity, kept))
    new: dict[Hashable, str] = {}
    for text in added:
        if text.strip() and (same := identity(text)) not in known:
            new.setdefault(same, text)
    return (*kept, *new.values())


def card_of(item: Item) -> Card | None:
    return parse(item.content) if item.is_card else None


def as_card(item: Item, card: Card) -> Item:
    lineage = replace(item.lineage or Lineage(), card=True)
    return replace(item, content=render(card), lineage=lineage)


def as_note(item: Item) -> Item:
    return replace(item, lineage=Lineage(sources=item.sources) if item.sources else None)


def merged(into: Item, additions: Sequence[Item]) -> Item:
    """All are cards. Where their labels disagree, the result still needs a person's picks."""
    items = [into, *additions]
    cards = [(item, card) for item in items if (card := card_of(item))]
    sources = [
        _source_of(into),
        *(f"item {e.id}" if e.version else _source_of(e) for e in additions),
    ]
    card = reduce(merge, map(under, (card for _, card in cards), sources))
    # Evidence that came with this save is later than any failure. A stored card's may be older.
    is_fresh = all(not each.version and not each.sources for each in additions)
    if not is_fresh and any(each.failed_runs and not each.verified for _, each in cards):
        card = card.as_draft()
    first = cards[0][1]
    if card.contributions == under(first, sources[0]).contributions:  # it was a repeat
        card = replace(card, contributions=first.contributions, added=first.added)
    parents = [*items, *(_as_contribution(*each) for each in cards)]
    return credited(as_card(labelled(into, items), card), parents)


def gathered(notes: Sequence[tuple[str, str]]) -> Card | None:
    """One card from texts and their sources, oldest first. None unless they tell of a fix."""
    said = [(text, source) for note, source in notes if (text := as_kept(note))]
    if not tells_of_a_fix("\n".join(text for text, _ in said)):
        return None
    cards = [under(written(text), source) for text, source in said]
    problems = (each.title for each in cards if labels.TROUBLE.search(each.title))
    return replace(reduce(merge, cards), title=next(problems, cards[0].title), aliases=())


def _source_of(item: Item) -> str:
    """It names no author, since another client's readers mustn't learn who that is."""
    if item.sources:
        return f"item {item.sources[-1].id}"
    return f"a save on {datetime.fromtimestamp(item.create_time / SECOND, UTC):%Y-%m-%d}"


def _as_contribution(item: Item, card: Card) -> Item:
    """For credit: its lists, written out as a text, belong to whoever brought all of them."""
    writers = contributors_of(item)
    whole = as_card(item, under(card, "itself"))
    return credited(whole, [item], writers if len(writers) == 1 else ())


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
    kept = tuple(listed.values())[-_SOURCES_KEPT:]
    return replace(item, lineage=replace(item.lineage or Lineage(), sources=kept))


def absorbed_by(card: Item) -> set[tuple[str, int]]:
    """The ids and versions of the items that a card makes needless."""
    return {(each.id, each.version) for each in card.sources} if card.is_card else set()
