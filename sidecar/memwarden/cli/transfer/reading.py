"""A file's rows, whatever its format."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

from memwarden.cli.transfer import dates, json_reader, langgraph_rows
from memwarden.cli.transfer.columns import FIELD, IGNORED, NAMELESS, Column, Columns, plain
from memwarden.cli.transfer.csv_reader import CsvReader
from memwarden.cli.transfer.rows import BadRow, Record, Refused, Row
from memwarden.cli.transfer.source import Source
from memwarden.cli.transfer.spelling import Spelling
from memwarden.client import Card, Origin, Tier, cells
from memwarden.domain.cards import markdown
from memwarden.domain.duration import parse_duration
from memwarden.domain.validation import ID_CHARACTERS

_DOTTED = re.compile(r"\d+[.,]\d+")
_NUMBERING = re.compile(
    r"(?:(?<![a-z])|(?=[A-Z]))"
    r"(?i:version|ver|release|revision|rev|build|section|chapter|clause|step)(?![a-z])"
)


def read(
    source: Source,
    format: str | None,
    columns: Columns,
    spelling: Spelling,
    note: Callable[[str], None],
) -> Iterator[Row | Refused]:
    records: Iterable[Record | Refused]
    note = functools.cache(note)  # so that each thing is said once
    match format or json_reader.format_of(source.head) or "csv":
        case "csv":
            records = CsvReader(source, columns, note)
            spelling = replace(spelling, point_is_usual=records.header.separator != ";")
        case "jsonl":
            records = json_reader.read_lines(source)
        case _:
            records = json_reader.read_document(source, note)
    for record in records:
        try:
            yield record if isinstance(record, Refused) else _row(record, columns, spelling, note)
        except BadRow as error:
            yield Refused(record.line, str(error))


def choice(text: str, choices: Any) -> Any:
    """A tier, an origin or a kind, in any letter case and with or without the API's prefix."""
    wanted = plain(text).removeprefix("tier").removeprefix("origin")
    for each in get_args(choices):
        if plain(each) == wanted:
            return each
    raise BadRow(f"must be one of {', '.join(get_args(choices))}")


def _row(record: Record, columns: Columns, spelling: Spelling, note: Callable[[str], None]) -> Row:
    meant = columns.of(record.names)
    parts: dict[str, Any] = {}
    loose: dict[str, Any] = {}
    for column, given in zip(meant, record.values, strict=False):
        if column.role == IGNORED or given is None or given == "":
            continue
        if column.role == NAMELESS:
            raise BadRow("has a value with no name")
        value = cells.text_of(given) if record.is_csv else given
        try:
            if column.role != FIELD:
                part = "expire_time" if column.role == "last_day" else column.role
                if part in parts:
                    raise BadRow("is given twice")
                parts[part] = _part(column.role, value, spelling)
            if column.field:
                is_guessed = record.is_csv and column.role == FIELD
                is_guessed &= column.field not in columns.types
                loose[column.field] = (
                    _guessed(column.field, value, spelling, note) if is_guessed else value
                )
        except BadRow as error:
            raise BadRow(f"{_label(column)} {error}") from None
    # mem0 has a few names both beside its metadata and in it, where they are the user's own.
    stated = parts.pop("fields", {})
    fields = loose | stated
    if any(fields[name] != value for name, value in loose.items()):
        note("A name has one value in `fields` and another beside it. The one in `fields` is kept.")
    for name in sorted(fields.keys() & columns.types.keys()):
        try:
            fields[name] = spelling.declared(fields[name], columns.types[name])
        except BadRow as error:
            raise BadRow(f"field {name} {error}") from None
    if not record.is_csv and not columns.likeness(record.names):
        raise BadRow("has no `content`; name what holds its text with --content")
    if not parts.get("content", "").strip() and "kind" not in parts:  # an export is taken as it is
        has_column = any(column.role == "content" for column in meant)
        if not has_column and "key" in parts and langgraph_rows.is_one(fields, columns.types):
            return langgraph_rows.converted(Row(record.line, fields=fields, **parts))
        is_record = not has_column and "key" in parts and fields.keys() - {"user_id"}
        if not (is_record or stated or fields.keys() & columns.types.keys()):
            raise BadRow("has no content or `fields`")
    if parts.pop("kind", "") == "card":
        parts["card"] = _card(parts.get("content", ""))
    return Row(record.line, fields=fields, **parts)


def _guessed(field: str, text: str, spelling: Spelling, note: Callable[[str], None]) -> Any:
    """1.10 may be an amount, or the version after 1.9."""
    if _DOTTED.fullmatch(text) and _NUMBERING.search(field):
        return text
    value = spelling.undeclared(text)
    if isinstance(value, float) and _DOTTED.fullmatch(text) and text.endswith("0"):
        note(f"field {field} is read as numbers, so 1.10 is 1.1. --type {field}=string keeps it.")
    return value


def _card(content: str) -> Card | None:
    """None if an edit or an erasure has left no card, and then its text goes in as it is."""
    card = markdown.parse(content)
    if card is None or not card.steps:
        return None
    return Card(
        card.title,
        tuple(step.text for step in card.steps),
        key=card.key,
        aliases=card.aliases,
        conditions=card.conditions,
        cautions=card.cautions,
        verification=card.verification,
        facts=card.facts,
        anchors={anchor.value: values for anchor, values in card.anchors.items()},
        status="verified" if card.verified else "draft",
    )


def _label(column: Column) -> str:
    if column.role == FIELD:
        return f"field {column.field}"
    return "expiration_date" if column.role == "last_day" else column.role


def _part(role: str, value: Any, spelling: Spelling) -> Any:
    if role == "fields":
        fields = json_reader.parse(value) if isinstance(value, str) else value
        if not isinstance(fields, dict | None):
            raise BadRow("must be a JSON object")
        return fields or {}
    if role == "id" and isinstance(value, dict):
        return cells.to_json(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise BadRow("must be text")
    text = str(value)
    match role:
        case "tier":
            return choice(text, Tier)
        case "origin":
            return choice(text, Origin)
        case "kind":
            return choice(text, Literal["card", "note"])
        case "expire_time":
            return spelling.instant(text)
        case "last_day":
            return _end_of(text, spelling)
        case "ttl":
            return _ttl(text)
        case "session_id" if not (
            text.isascii() and text.isprintable() and len(text) <= ID_CHARACTERS
        ):
            # It is sent for a whole batch, which the sidecar would refuse with it.
            raise BadRow(f"must be at most {ID_CHARACTERS} printable ASCII characters")
        case _:
            return text


def _end_of(text: str, spelling: Spelling) -> datetime:
    """mem0 keeps a memory through the whole of its expiration date."""
    given = dates.moment(text.strip(), spelling.date_order)
    start = dates.instant(given, spelling.zone)
    return start if isinstance(given, datetime) or given.year == 9999 else start + timedelta(days=1)


def _ttl(text: str) -> timedelta:
    try:
        return timedelta(microseconds=parse_duration(text))
    except ValueError as error:
        raise BadRow(str(error)) from None
