"""Python values and cards, to protobuf and from it. The only number of its JSON is a double."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from numbers import Integral
from typing import Any, TypeVar

from google.protobuf.message import Message
from google.protobuf.struct_pb2 import NULL_VALUE, Struct, Value

from memwarden.client.errors import invalid
from memwarden.client.model import Card, ToolCall
from memwarden.v1 import memory_pb2 as pb

_LARGEST_EXACT = 2**53
# Deeper, and protobuf's parser gives up before the sidecar can state its own limit.
_DEEPEST = 30

_M = TypeVar("_M", bound=Message)
_T = TypeVar("_T")

NEWER: Any = "unknown"
"""For a value that a newer sidecar has and this client lacks."""

_LISTS = ("aliases", "conditions", "cautions", "verification", "facts")
_ANCHORS = tuple(pb.Card.Anchors.DESCRIPTOR.fields_by_name)


def to_value(value: object, field: str) -> Value:
    """Refuses what wouldn't come back the same. Errors name `field` alone: a name may be PII."""
    message = Value()
    try:
        _fill(message, value, field, 0)
    except UnicodeError:
        raise invalid(field, "holds text that isn't valid Unicode") from None
    return message


def to_struct(fields: Mapping[str, object] | None) -> Struct | None:
    if fields is None:
        return None
    if not isinstance(fields, Mapping):
        raise invalid("fields", "must be a dict")
    return to_value(fields, "fields").struct_value


def from_struct(struct: Struct) -> dict[str, Any]:
    """In order of name, since protobuf keeps none."""
    fields = struct.fields
    return {name: from_value(fields[name]) for name in sorted(fields)}


def _fill(message: Value, value: object, field: str, depth: int) -> None:
    if depth > _DEEPEST:
        raise invalid(field, f"is nested more than {_DEEPEST} levels deep")
    match value:
        case None:
            message.null_value = NULL_VALUE
        case bool():
            message.bool_value = value
        case str():
            message.string_value = _checked(value)
        case Integral():
            if abs(int(value)) > _LARGEST_EXACT:
                raise invalid(
                    field, "holds an integer past 2**53, which would lose digits; use str"
                )
            message.number_value = int(value)
        case float():
            if not math.isfinite(value):
                raise invalid(field, "holds NaN or an infinity")
            message.number_value = value
        case datetime():
            if value.utcoffset() is None:
                raise invalid(field, "holds a datetime with no time zone")
            message.string_value = value.astimezone(UTC).isoformat().replace("+00:00", "Z")
        case Mapping():
            message.struct_value.SetInParent()
            for name, member in value.items():
                if not isinstance(name, str):
                    raise invalid(field, "holds a name that isn't a string")
                _fill(message.struct_value.fields[_checked(name)], member, field, depth + 1)
        case list() | tuple():
            message.list_value.SetInParent()
            for element in value:
                _fill(message.list_value.values.add(), element, field, depth + 1)
        case _:
            raise invalid(field, f"holds a value of type {type(value).__name__}, which isn't JSON")


def _checked(text: str) -> str:
    """Protobuf's own complaint about a lone surrogate may quote the text."""
    text.encode()
    return text


def from_value(value: Value) -> Any:
    match value.WhichOneof("kind"):
        case "string_value":
            return value.string_value
        case "number_value":
            number = value.number_value
            return int(number) if number.is_integer() and abs(number) <= _LARGEST_EXACT else number
        case "bool_value":
            return value.bool_value
        case "struct_value":
            return from_struct(value.struct_value)
        case "list_value":
            return [from_value(element) for element in value.list_value.values]
        case _:
            return None


def message(kind: type[_M], /, **values: Any) -> _M:
    """Leaves None unset. A bad value is refused by name, where protobuf would quote it."""
    try:
        return kind(**values)
    except (TypeError, ValueError, OverflowError):
        field = next(name for name, value in values.items() if not _fits(kind, name, value))
    raise invalid(field, "is of the wrong type, out of range, or not valid Unicode")


def _fits(kind: type[Message], name: str, value: object) -> bool:
    try:
        kind(**{name: value})
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def one_or_many(given: Iterable[Any]) -> list[Any]:
    """A lone string is one value, not its letters."""
    return [given] if isinstance(given, str) else list(given)


def each_of(kind: type[_T], field: str, given: Iterable[_T]) -> list[_T]:
    if isinstance(given, Iterable):
        values = list(given)
        if all(isinstance(each, kind) for each in values):
            return values
    raise invalid(field, f"must be a list of {kind.__name__}")


def flag(field: str, given: bool) -> bool:
    if not isinstance(given, bool):
        raise invalid(field, "must be True or False")
    return given


def choice(field: str, given: str | None, choices: tuple[str, ...]) -> str | None:
    """The name of the enum's value, which starts with the field's."""
    if given is None:
        return None
    if given not in choices:
        raise invalid(field, f"must be one of {', '.join(choices)}")
    return f"{field}_{given}".upper()


def names(enum: Any) -> dict[int, Any]:
    return {number: name.partition("_")[2].lower() for name, number in enum.items()}


_STATUSES = names(pb.Card.Status)


def to_card(card: Card | None) -> pb.Card | None:
    if card is None:
        return None
    if not isinstance(card, Card):
        raise invalid("card", "must be a Card")
    if not isinstance(card.anchors, Mapping) or card.anchors.keys() - _ANCHORS:
        raise invalid("anchors", f"must be a dict whose names are among {', '.join(_ANCHORS)}")
    anchors = {name: _texts(name, values) for name, values in card.anchors.items()}
    return message(
        pb.Card,
        title=card.title,
        key=card.key,
        steps=[{"text": text} for text in _texts("steps", card.steps)],
        anchors=message(pb.Card.Anchors, **anchors),
        **{name: _texts(name, getattr(card, name)) for name in _LISTS},
    )


def _texts(field: str, given: Iterable[str]) -> list[str]:
    return each_of(str, field, [given] if isinstance(given, str) else given)


def to_calls(field: str, calls: Iterable[ToolCall]) -> list[pb.ToolCall]:
    return [
        message(
            pb.ToolCall,
            tool=each.tool,
            input=each.input,
            output=each.output,
            succeeded=each.succeeded is not None and flag("succeeded", each.succeeded),
            outcome_unknown=each.succeeded is None,
        )
        for each in each_of(ToolCall, field, calls)
    ]


def from_card(card: pb.Card) -> Card:
    lists: dict[str, Any] = {name: tuple(getattr(card, name)) for name in _LISTS}
    return Card(
        card.title,
        tuple(step.text for step in card.steps),
        key=card.key,
        anchors={anchor.name: tuple(values) for anchor, values in card.anchors.ListFields()},
        status=_STATUSES.get(card.status, NEWER),
        unverified_steps=tuple(step.text for step in card.steps if not step.verified),
        failed_runs=card.failed_runs,
        **lists,
    )
