"""Rows of a LangGraph store, as the items that `MemwardenStore` would put."""

from collections.abc import Collection
from dataclasses import replace

from memwarden.cli.item_input import BadUsage
from memwarden.cli.transfer.rows import BadRow, Row
from memwarden.client import InvalidArgument

_NAMES = {"namespace", "value"}
_BOOKKEEPING = {"created_at", "updated_at", "createdAt", "updatedAt", "score"}
_EVERY_STRING = ["$"]


def is_one(fields: Collection[str], declared: Collection[str]) -> bool:
    """For a row with a key and no text. A schema that declares these names means its own."""
    return _NAMES.issubset(fields) and _NAMES.isdisjoint(declared)


def converted(row: Row) -> Row:
    """The namespace becomes part of the key, since a key is unique only within one."""
    try:
        from memwarden.integrations import langgraph_items, langgraph_text
    except ImportError:
        raise BadUsage("LangGraph's rows need the extra: pip install '.[langgraph]'") from None

    beside = {name: each for name, each in row.fields.items() if name not in _BOOKKEEPING}
    namespace, value = _labels(beside.pop("namespace")), beside.pop("value")
    value = value if isinstance(value, dict) else {"value": value}
    if any(value.get(name, each) != each for name, each in beside.items()):
        raise BadRow("has a name both in its value and beside it")
    try:
        return replace(
            row,
            key=langgraph_items.item_key(namespace, row.key),
            content=langgraph_text.text_of(value, _EVERY_STRING),
            fields=langgraph_items.fields_of(namespace, row.key, beside | value),
        )
    except InvalidArgument as error:
        raise BadRow(str(error)) from None


def _labels(namespace: object) -> tuple[str, ...]:
    """LangGraph's databases join them with dots, which no label may hold."""
    labels = namespace.split(".") if isinstance(namespace, str) else namespace
    if not isinstance(labels, list) or not all(isinstance(each, str) for each in labels):
        raise BadRow("namespace must be a list of strings, or labels with dots between them")
    return tuple(labels)
