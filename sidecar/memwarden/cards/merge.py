"""Merges cards and items into one, and finds where they disagree."""

import hashlib
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import orjson

from memwarden.cards.credit import credited
from memwarden.cards.cues import is_command, root
from memwarden.cards.markdown import one_line, parse, render
from memwarden.cards.resolution import Bearing, Signal
from memwarden.core.card import Card, Step
from memwarden.core.errors import Invalid
from memwarden.core.items import Item, Lineage, Origin, Source, earliest
from memwarden.core.policy import RESULT_PARTS
from memwarden.core.values import Json

_FIELD = "fields."
# The result has these from one of its parts, or from its scope.
_INHERITED: dict[str, Callable[[Item], Json]] = {
    "tier": lambda item: item.scope.tier.value,
    "owner": lambda item: item.scope.owner,
    "author": lambda item: {"user": item.author.user, "agent": item.author.agent},
    "origin": lambda item: item.origin.value,
}
# It has its own of these, whatever its parts had.
_REPLACED = sorted(RESULT_PARTS - {"key", "fields", *_INHERITED})
_DETAILS = {
    "fields": "a field has another value, or only one has it",
    "key": "a key would be dropped, or would cover other text",
}

_Value = tuple[Json, ...]
"""Empty where an item has none, since a field's value can be null."""

_TOKEN = re.compile(r"(?<!`)`++([^`]++)`++|(\"[^\"]{1,300}+\")|([^\s`]++)")
_FILLERS = frozenset({"the", "a", "an", "your", "our", "my", "please", "just", "simply"})
_VERBS = {
    word: group[0]
    for group in (
        ("run", "execute"),
        ("delete", "remove"),
        ("clear", "flush", "purge", "empty"),
        ("check", "verify", "confirm"),
        ("increase", "raise", "bump"),
        ("decrease", "lower", "reduce"),
        ("restart", "bounce"),
        ("select", "choose", "pick"),
        ("edit", "modify"),
        ("click", "press", "tap"),
    )
    for word in group
}
_LINKS = {"using": "with", "via": "with", "into": "to", "onto": "to"}
_OPENING = re.compile(
    r"(?i)^(?:(?:and|first|then|next|finally|lastly|now|just|please|after that|i|we|you"
    r"|(?:had|have|need) to),? (?=\S)){1,4}"
)
_PLACE_FIRST = re.compile(r"(?i)((?:in|on|from|with|using|at|as) [^,`]{1,60}+), (.+)")

_SOURCES_KEPT = 200


@dataclass(frozen=True, slots=True)
class Option:
    id: str
    """Empty if the result can't have this value."""
    value: _Value
    items: tuple[str, ...]
    """Those that have it."""


@dataclass(frozen=True, slots=True)
class Disagreement:
    name: str
    options: tuple[Option, ...]


def disagreements(
    parts: Sequence[Item], result: Item, hides_by: Collection[str], taken: Collection[str] = ()
) -> list[Disagreement]:
    """`result` is what they would become. `taken` are the keys that it can't have.

    Policies hide an item by its fields, its key and more. If its text came under other values
    unasked, it could be shown to somebody from whom it was hidden.
    """
    found = [
        _inherited(parts, result, name)
        for name, read in _INHERITED.items()
        if name in hides_by and any(read(each) != read(result) for each in parts)
    ]
    if len({each.content for each in parts}) > 1:
        found += (_between([], name, _key, also=()) for name in _REPLACED if name in hides_by)
    if any(each.key != result.key and (each.key or "key" in hides_by) for each in parts):
        unfit = [(key,) for key in taken]
        found.append(_between(parts, "key", _key, lambda value: value not in unfit, also=()))
    return [*found, *_in_fields(parts)]


def losses(card: Item, sources: Sequence[Item]) -> list[Disagreement]:
    """The keys and values that would go with a card's sources. Only the card's can be picked."""
    lost = []
    for each in disagreements([card, *sources], card, ()):
        if any(option.value and card.id not in option.items for option in each.options):
            options = (o if card.id in o.items else replace(o, id="") for o in each.options)
            lost.append(replace(each, options=tuple(options)))
    return lost


def picked(found: Sequence[Disagreement], picks: Collection[str]) -> dict[str, Option]:
    """By the name of each disagreement that has a pick."""
    offered = {o.id: (each.name, o) for each in found for o in each.options if o.id}
    if not set(picks) <= offered.keys():
        raise Invalid("picks", "has one that isn't offered; the items may have changed")
    chosen = dict(offered[each] for each in picks)
    if len(chosen) < len(set(picks)):
        raise Invalid("picks", "has two for one disagreement")
    return chosen


def with_picks(item: Item, chosen: dict[str, Option]) -> Item:
    """Only a key and fields leave a choice. To pick anything else is to accept the result's."""
    key, fields = item.key, dict(item.fields)
    for name, option in chosen.items():
        if name == "key":
            key = str(option.value[0]) if option.value else ""
        elif name.startswith(_FIELD) and option.value:
            fields[name.removeprefix(_FIELD)] = option.value[0]
        elif name.startswith(_FIELD):
            del fields[name.removeprefix(_FIELD)]
    return replace(item, key=key, fields=fields)


def signals_of(found: Sequence[Disagreement]) -> list[Signal]:
    return [
        Signal(name, Bearing.DIFFERS, _DETAILS.get(name, "a policy may hide text by it"))
        for name in dict.fromkeys(each.name.partition(".")[0] for each in found)
    ]


def changed_fields(before: Item, after: Item) -> set[str]:
    return {each.name.removeprefix(_FIELD) for each in _in_fields([before, after])}


def has_masked_field(stored: Item, shown: Item) -> bool:
    return not changed_fields(stored, shown).isdisjoint(stored.fields)


def _inherited(parts: Sequence[Item], result: Item, name: str) -> Disagreement:
    read = _INHERITED[name]
    only = (read(result),)
    return _between(parts, name, lambda item: (read(item),), only.__eq__, also=only)


def _in_fields(parts: Sequence[Item]) -> Iterator[Disagreement]:
    for name in sorted({name for each in parts for name in each.fields}):

        def value_of(item: Item, name: str = name) -> _Value:
            return (item.fields[name],) if name in item.fields else ()

        if len({_written(value_of(each)) for each in parts}) > 1:
            yield _between(parts, _FIELD + name, value_of)


def _between(
    parts: Sequence[Item],
    name: str,
    value_of: Callable[[Item], _Value],
    fits: Callable[[_Value], bool] = lambda _: True,
    *,
    also: _Value | None = None,
) -> Disagreement:
    """`also` is an option even if no part has it."""
    options: dict[bytes, Option] = {}
    for item in parts:
        value = value_of(item)
        option = options.get(_written(value), Option("", value, ()))
        options[_written(value)] = replace(option, items=(*option.items, item.id))
    if also is not None:
        options.setdefault(_written(also), Option("", also, ()))
    # An id covers the values that it was picked from, so it's void once one of them changes.
    among = hashlib.sha256(b"\0".join([_written((name,)), *sorted(options)])).digest()
    ids = {written: hashlib.sha256(among + written).hexdigest()[:12] for written in options}
    return Disagreement(
        name, tuple(replace(o, id=ids[at]) if fits(o.value) else o for at, o in options.items())
    )


def _written(value: _Value) -> bytes:
    """For comparing, as Python takes true for 1 and a policy doesn't."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def _key(item: Item) -> _Value:
    return (item.key,) if item.key else ()


def gist(text: str) -> tuple[str, ...]:
    """Equal for rewordings. Commands, flags, numbers, names and negations count, in order.

    A step kept twice costs a line, while two steps taken for one lose an instruction.
    """
    text = text.strip()
    if "\n" in text:
        first, *rest = text.split("\n")
        return (*gist(first), *rest)
    if moved := _PLACE_FIRST.fullmatch(text):
        text = f"{moved[2].removesuffix('.')} {moved[1]}"
    text = _OPENING.sub("", text)
    literal = is_command(text) and not text.startswith("`")
    tokens = _TOKEN.findall(text.removeprefix("$ "))
    words: list[str] = []
    for place, (code, quoted, word) in enumerate(tokens):
        if code or quoted:
            words += code.split() or [quoted]
        elif not word.strip(".,;:!") and place and tokens[place - 1][2] == "":
            continue
        elif not place and not literal and (verb := root(word.rstrip(".,:"))):
            words += [_VERBS.get(verb, verb)]
            literal = is_command(text.partition(" ")[2]) and "`" not in text
        else:
            word = word.rstrip(".,;:!") or word
            plain = word.lower() if word.isalpha() and word.istitle() and not literal else word
            # The last word is a name, as in "drain node a".
            is_name = place == len(tokens) - 1 or (word == "A" and place)
            if literal or plain not in _FILLERS or is_name:
                words.append(plain if literal else _LINKS.get(plain, plain))
    return tuple(words[1:] if words[:1] == ["run"] and len(words) > 1 else words)


def merge(base: Card, addition: Card) -> Card:
    """No text is rewritten, as credit goes by exact text. A repeated merge changes nothing."""
    title, key = base.title or addition.title, base.key or addition.key
    own = {_name(title), _name(key)}
    names = (addition.title, addition.key, *addition.aliases)
    anchors = dict(base.anchors)
    for anchor, values in addition.anchors.items():
        anchors[anchor] = _united(anchors.get(anchor, ()), values, one_line)
    return Card(
        title,
        key,
        _united(base.aliases, (each for each in names if _name(each) not in own), _name),
        _steps(base.steps, addition.steps),
        _united(base.conditions, addition.conditions, gist),
        _united(base.cautions, addition.cautions, gist),
        _united(base.verification, addition.verification, gist),
        _united(base.facts, addition.facts, gist),
        anchors,
    )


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


def _steps(kept: Sequence[Step], added: Sequence[Step]) -> tuple[Step, ...]:
    """A new step follows the shared one that it followed, or else precedes the next."""
    ours = [(gist(step.text), step) for step in kept]
    theirs = [(gist(step.text), step) for step in added if step.text.strip()]
    proven = {same for same, step in theirs if step.verified}
    proven -= {same for same, step in ours if step.verified}
    places = {same: place for place, (same, _) in reversed(list(enumerate(ours)))}
    gap = next((places[same] for same, _ in theirs if same in places), len(kept))
    before: dict[int, list[Step]] = {}
    seen = set()
    for same, step in theirs:
        if same in places:
            gap = max(gap, places[same] + 1)
        elif same not in seen:
            seen.add(same)
            before.setdefault(gap, []).append(Step(step.text, same in proven))
    steps: list[Step] = []
    for place, (same, step) in enumerate(ours):
        steps += [*before.get(place, ()), Step(step.text, step.verified or same in proven)]
    return (*steps, *before.get(len(kept), ()))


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
    kept = tuple(listed.values())[-_SOURCES_KEPT:]
    return replace(item, lineage=replace(item.lineage or Lineage(), sources=kept))


def absorbed_by(card: Item) -> set[tuple[str, int]]:
    """The ids and versions of the items that a card makes needless."""
    return {(each.id, each.version) for each in card.sources} if card.is_card else set()
