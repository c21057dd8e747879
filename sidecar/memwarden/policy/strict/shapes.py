"""What is known, before any call, about the value of an expression."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, TypeAlias

Shapes: TypeAlias = frozenset["Shape"]
"""The value is one of these."""

_MOST_LITERALS = 1000


class MissingKey(Exception):
    """A key that can never be there."""


@dataclass(frozen=True)
class Shape:
    """Any value at all."""

    def key(self, name: str) -> Shapes:
        return UNKNOWN

    def members(self) -> Shapes:
        return UNKNOWN

    def keys(self) -> Shapes:
        """What it can be looked up by."""
        return UNKNOWN


UNKNOWN: Shapes = frozenset([Shape()])


@dataclass(frozen=True)
class TextShape(Shape):
    value: str
    tabled: bool = False
    """It is from an object, where what it is for may depend on the keys beside it."""


@dataclass(frozen=True)
class CollectionShape(Shape):
    of: Shapes

    def key(self, name: str) -> Shapes:
        return self.of

    def members(self) -> Shapes:
        return self.of


@dataclass(frozen=True)
class SetShape(CollectionShape):
    def keys(self) -> Shapes:
        return self.of


@dataclass(frozen=True)
class Array(Shape):
    elements: tuple[Shapes, ...]

    def members(self) -> Shapes:
        return union(self.elements)


@dataclass(frozen=True)
class ObjectShape(Shape):
    """An object that is written out."""

    entries: tuple[tuple[str, Shapes], ...]

    def key(self, name: str) -> Shapes:
        return _tabled(dict(self.entries).get(name, UNKNOWN))

    def members(self) -> Shapes:
        return _tabled(union(value for _, value in self.entries))

    def keys(self) -> Shapes:
        return table([name for name, _ in self.entries])


@dataclass(frozen=True)
class Open(Shape):
    """A part of the input that may be missing, as a claim, a field or a label may."""

    path: str

    def key(self, name: str) -> Shapes:
        return frozenset([Open(f"{self.path}.{name}")])


@dataclass(frozen=True)
class Input(Shape):
    """A part of the input, by its JSON Schema."""

    path: str
    schema: dict[str, Any] = field(compare=False)
    definitions: dict[str, Any] = field(compare=False)

    def key(self, name: str) -> Shapes:
        properties = self.schema.get("properties")
        if properties is None:
            return Open(self.path).key(name) if self.schema.get("type") == "object" else UNKNOWN
        if name not in properties:
            hint = suggestion(name, properties)
            raise MissingKey(f"{self.path}.{name} is not in the input schema; {hint}")
        return self._part(f"{self.path}.{name}", properties[name])

    def members(self) -> Shapes:
        items = self.schema.get("items")
        return UNKNOWN if items is None else self._part(f"{self.path}[_]", items)

    @property
    def words(self) -> Sequence[str]:
        """The strings that it usually holds."""
        return self.schema.get("enum") or self.schema.get("examples") or ()

    def _part(self, path: str, schema: dict[str, Any]) -> Shapes:
        if "$ref" in schema:
            schema = self.definitions[schema["$ref"].rpartition("/")[2]]
        return frozenset([Input(path, schema, self.definitions)])


def union(parts: Iterable[Shapes]) -> Shapes:
    return frozenset().union(*parts) or UNKNOWN


def members(shapes: Shapes) -> Shapes:
    return union(shape.members() for shape in shapes)


def keys(shapes: Shapes) -> Shapes:
    return union(shape.keys() for shape in shapes)


def at(shapes: Shapes, index: int) -> Shapes:
    return union(
        union(shape.elements[index : index + 1]) if isinstance(shape, Array) else shape.members()
        for shape in shapes
    )


def texts(shapes: Shapes) -> list[str]:
    return sorted(
        shape.value for shape in shapes if isinstance(shape, TextShape) and not shape.tabled
    )


def literals(values: Sequence[Any]) -> Shapes:
    """Any one of these JSON values."""
    if len(values) > _MOST_LITERALS:
        return UNKNOWN
    return union(frozenset([_literal(value)]) for value in values)


def table(values: Sequence[Any]) -> Shapes:
    return _tabled(literals(values))


def _literal(value: Any) -> Shape:
    if isinstance(value, str):
        return TextShape(value)
    if not isinstance(value, list | dict) or len(value) > _MOST_LITERALS:
        return Shape()
    if isinstance(value, list):
        return Array(tuple(table([member]) for member in value))
    return ObjectShape(tuple((key, literals([member])) for key, member in value.items()))


def _tabled(shapes: Shapes) -> Shapes:
    def mark(shape: Shape) -> Shape:
        match shape:
            case TextShape(value):
                return TextShape(value, tabled=True)
            case CollectionShape(of):
                return replace(shape, of=_tabled(of))
            case Array(elements):
                return Array(tuple(map(_tabled, elements)))
        return shape

    return frozenset(map(mark, shapes))


def suggestion(name: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    if nearest := get_close_matches(name, known, n=1):
        return f"did you mean {nearest[0]}?"
    return f"the keys there are {', '.join(known[:15])}" if known else "it has no keys"
