"""Where items that would become one differ in their labels, and a person's picks among those."""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import orjson

from memwarden.cards.signals import Bearing, Signal
from memwarden.core.errors import Invalid
from memwarden.core.items import Item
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
