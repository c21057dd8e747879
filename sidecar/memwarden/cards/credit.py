"""Who brought which part of a card, so that erasing one of them takes their parts out."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import orjson

from memwarden.cards.markdown import parse, render
from memwarden.core.card import Card
from memwarden.core.items import Author, Item, Lineage
from memwarden.core.values import Json

_UNTITLED = "Untitled"


def contributors_of(item: Item) -> tuple[Author, ...]:
    return (item.lineage and item.lineage.contributors) or (item.author,)


def credited(item: Item, parents: Sequence[Item], writers: Iterable[Author] = ()) -> Item:
    """A card whose parts belong to those who brought them to its `parents`.

    A part that no parent has belongs to `writers`. Without any it's credited to nobody: it may
    be any contributor's, so it goes when the first of them is erased.
    """
    if item.lineage is None:
        return item
    known: dict[str, dict[Author, None]] = {}
    for parent in parents:
        for mark, authors in _credits_of(parent).items():
            known.setdefault(mark, {}).update(dict.fromkeys(authors))
    others = list(writers)
    credits = {mark: list(known.get(mark, others)) for mark in _marks(item)}
    everyone = [each for parent in parents for each in contributors_of(parent)]
    return _with_credits(item, credits, everyone)


def edited(card: Item, before: Item, editor: Author) -> Item:
    """After a person's or an agent's edit. What the edit only adds is the editor's.

    A part that comes as another's part goes may be theirs, reworded. So it stays theirs, and the
    editor is listed among those whose words can't be told apart. Where that would be two people's
    part, or the editor is the author, it's credited to nobody.
    """
    had, has = _credits_of(before), dict(_kinds(card))
    lost: dict[str, set[Author]] = {}
    only_others: set[str] = set()
    for mark, kind in _kinds(before):
        if mark not in has:
            owners = had[mark] or contributors_of(before)
            lost.setdefault(kind, set()).update(o for o in owners if o.identity != editor.identity)
            if all(each.identity != editor.identity for each in owners):
                only_others.add(kind)
    is_author = editor.identity == card.author.identity
    credits, rewords = {}, False
    for mark, kind in has.items():
        owners = [*lost.get(kind, ())]
        if mark in had:
            credits[mark] = had[mark]
        elif not owners:
            credits[mark] = [editor]
        elif kind not in only_others:  # the editor had brought all that went, too
            credits[mark] = [editor] if is_author else [editor, *owners]
            rewords |= not is_author
        else:
            credits[mark], rewords = owners if len(owners) == 1 and not is_author else [], True
    card = _with_credits(card, credits, contributors_of(before)) if card.lineage else card
    return card.with_editors([*card.editors, editor], card.editor) if rewords else card


def rewritten(before: Item, after: Item) -> Item:
    """After the gate's changes. A hash of what it took out mustn't stay to be guessed at."""
    if not (after.lineage and after.lineage.credits) or (
        (before.content, before.fields) == (after.content, after.fields)
    ):
        return after
    kept = set(_marks(after))
    changed = {tuple(authors) for mark, authors in _credits_of(before).items() if mark not in kept}
    return credited(after, [before], changed.pop() if len(changed) == 1 else ())


def without(item: Item, erased: Callable[[Author], bool]) -> Item | None:
    """The item less all that those authors brought to it, or None if nobody else did.

    One whose words can't be told from the rest stays among its `editors`.
    """
    contributors = contributors_of(item)
    if not (left := [each for each in contributors if not erased(each)]):
        return None
    if item.lineage is None:
        return item
    sources = tuple(each for each in item.sources if not erased(each.author))
    kept = replace(item, lineage=replace(item.lineage, sources=sources))
    if erased(item.author):
        kept = replace(kept, author=left[0], session_id="")
    if erased(item.editor) and item.editor not in item.editors:
        kept = kept.with_editors(item.editors, kept.author)
    if len(left) == len(contributors):
        return kept
    everyones = _credits_of(item)
    credits = {mark: [a for a in authors if not erased(a)] for mark, authors in everyones.items()}

    def stays(part: Json) -> bool:
        return bool(credits.get(_mark(part)))

    def left_of(text: str) -> str:
        """Nothing of their own text, or the lines that it shares with another would stay."""
        owners = [set(everyones.get(_mark(each), ())) for each in _lines(text)]
        whole = set.intersection(*filter(None, owners)) if any(owners) else set()
        if whole and all(map(erased, whole)):
            return ""
        kept = (each for each in text.split("\n") if not each.strip() or stays(_lines(each)[0]))
        return "\n".join(kept).strip("\n")

    if (card := parse(item.content)) is None:
        return None  # a guardian made it something else, whose parts can't be told apart
    kept = replace(
        kept,
        content=render(_only(card, stays, left_of)),
        key=item.key if stays(["key", item.key]) else "",
        fields={name: value for name, value in item.fields.items() if stays([name, value])},
        fingerprint="",
    )
    return _with_credits(kept, {mark: credits.get(mark) or left for mark in _marks(kept)}, left)


def _only(card: Card, stays: Callable[[Json], bool], left_of: Callable[[str], str]) -> Card:
    title, *aliases = [*filter(stays, (card.title, *card.aliases))] or [_UNTITLED]
    return Card(
        title,
        card.key if stays(card.key) else "",
        tuple(aliases),
        tuple(step for step in card.steps if stays(step.text)),
        tuple(filter(stays, card.conditions)),
        tuple(filter(stays, card.cautions)),
        tuple(filter(stays, card.verification)),
        tuple(filter(stays, card.facts)),
        {
            name: tuple(v for v in values if stays([name, v]))
            for name, values in card.anchors.items()
        },
        tuple(
            replace(e, text=text) for e in card.contributions if (text := left_of(e.text)).strip()
        ),
        tuple(replace(e, text=text) for e in card.added if (text := left_of(e.text)).strip()),
        card.failed_runs,
    )


def _lines(text: str) -> list[Json]:
    """A text is credited by the line, so that an edit takes no more than it changes."""
    return [["line", each.strip()] for each in text.split("\n") if each.strip()]


def _kinds(item: Item) -> Iterator[tuple[str, str]]:
    """Each part's mark, with what an edit could have made that part from."""
    if item.key:
        yield _mark(["key", item.key]), "key"
    yield from ((_mark([name, value]), f"fields.{name}") for name, value in item.fields.items())
    yield from ((_mark(part), "content") for part in _parts_of_content(item))


def _parts_of_content(item: Item) -> Iterator[Json]:
    if card := parse(item.content):
        yield from filter(None, (card.title, card.key, *card.aliases))
        yield from (step.text for step in card.steps)
        yield from (*card.conditions, *card.cautions, *card.verification, *card.facts)
        yield from ([name, value] for name, values in card.anchors.items() for value in values)
        yield from (line for text in card.texts for line in _lines(text))
    else:
        yield ["content", item.content]


def _mark(part: Json) -> str:
    return hashlib.sha256(orjson.dumps(part, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]


def _marks(item: Item) -> list[str]:
    return list(dict(_kinds(item)))


def _credits_of(item: Item) -> Mapping[str, Sequence[Author]]:
    everyone = contributors_of(item)
    if not (item.lineage and item.lineage.credits):
        return dict.fromkeys(_marks(item), everyone)
    stored = item.lineage.credits
    return {mark: [everyone[place] for place in stored.get(mark, ())] for mark in _marks(item)}


def _with_credits(
    item: Item, credits: Mapping[str, Sequence[Author]], everyone: Sequence[Author]
) -> Item:
    lineage = item.lineage or Lineage()
    authors = list(dict.fromkeys(each for some in credits.values() for each in some or everyone))
    if not lineage.card or all(each.identity == item.author.identity for each in authors):
        return replace(item, lineage=replace(lineage, contributors=(), credits={}))
    place = {author: index for index, author in enumerate(authors)}
    places = {mark: tuple(sorted({place[a] for a in some})) for mark, some in credits.items()}
    return replace(item, lineage=replace(lineage, contributors=tuple(authors), credits=places))
