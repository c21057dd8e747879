"""JSON Lines, and JSON documents that are read a row at a time."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from memwarden.cli.transfer.rows import BadRow, Record, Refused
from memwarden.cli.transfer.source import BOM, ROW_CHARACTERS, TOO_LONG, Source

_LISTS = ("results", "items")
"""Where mem0's `get_all`, and `memwarden list --json`, have their rows."""
_DOCUMENT = re.compile(
    r"""\[\s*[{\]]
      | \{\s*(?:"(?:count|next|previous)"\s*:\s*(?:null|\d+|"[^"]*")\s*,\s*)*
        "(?:results|relations|items)"\s*:\s*\[
      | \{[ \t]*[\r\n]""",
    re.VERBOSE | re.IGNORECASE,
)
_REMARKS = ("#", "//", "```")
"""Comments, and the fence around what was copied from a chat."""
_PREAMBLE = re.compile(r"(?:(?:#|//|```)[^\r\n]*\s*)*+")
_BLANK = re.compile(f"[\\s{BOM}]*")
_CHUNK = 64 * 1024
_LOOKAHEAD = 16
"""So near the end of a chunk, a value may go on in the next."""


class _Decoder(json.JSONDecoder):
    """Notes a name that is given twice, of which Python would silently keep the last."""

    def __init__(self) -> None:
        super().__init__(object_pairs_hook=self._object, strict=False)
        self.repeats = False

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        built = dict(pairs)
        self.repeats |= len(built) < len(pairs)
        return built


def format_of(head: str) -> str | None:
    """None if it isn't JSON."""
    start = _PREAMBLE.sub("", head, count=1)
    if _DOCUMENT.match(start):
        return "mem0"
    return "jsonl" if start.startswith("{") else None


def parse(text: str) -> Any:
    decoder = _Decoder()
    try:
        value = decoder.decode(text)
    except (ValueError, RecursionError) as error:
        raise BadRow(_problem(error)) from None
    if decoder.repeats:
        raise BadRow("has one name twice in an object")
    return value


def read_lines(source: Source) -> Iterator[Record | Refused]:
    for line, text in enumerate(source.lines(), 1):
        if fault := source.fault_in(text):
            yield Refused(line, fault)
        elif (text := text.lstrip(BOM).strip()) and not text.startswith(_REMARKS):
            try:
                yield _record(line, parse(text.removesuffix(",")))
            except BadRow as error:
                yield Refused(line, str(error))


def read_document(source: Source, note: Callable[[str], None]) -> Iterator[Record | Refused]:
    """Lists of rows, objects that hold such a list, or rows; any number, as pages are joined."""
    cursor = _Cursor(source)
    while first := cursor.peek():
        yield from _list(cursor) if first == "[" else _object(cursor, note)


def _list(cursor: "_Cursor") -> Iterator[Record | Refused]:
    for _ in cursor.members("[", "]"):
        line = cursor.line
        value, fault = cursor.value()
        yield Refused(line, fault) if fault else _record(line, value)


def _object(cursor: "_Cursor", note: Callable[[str], None]) -> Iterator[Record | Refused]:
    line, start, holds_rows, fault = cursor.line, cursor.offset, False, ""
    names: list[str] = []
    values: list[Any] = []
    for _ in cursor.members("{", "}"):
        if cursor.peek() != '"':
            raise cursor.unreadable("isn't valid JSON: a name in double quotes is expected")
        name, name_fault = cursor.value()
        cursor.take(":")
        if name.lower() in _LISTS and cursor.peek() == "[":
            holds_rows = True
            yield from _list(cursor)
        elif name == "relations" and cursor.peek() == "[" and (holds_rows or not names):
            for _ in cursor.members("[", "]"):  # mem0's graph, which can be as long as its rows
                note("mem0's graph, `relations`, isn't imported.")
                cursor.value()
        else:
            value, value_fault = cursor.value()
            fault = fault or name_fault or value_fault
            if not holds_rows:
                if cursor.offset - start > ROW_CHARACTERS:
                    raise cursor.unreadable(TOO_LONG)
                names.append(name)
                values.append(value)
    if not holds_rows:
        yield Refused(line, fault) if fault else Record(line, tuple(names), tuple(values))


def _record(line: int, value: object) -> Record | Refused:
    if not isinstance(value, dict):
        return Refused(line, "isn't a JSON object")
    return Record(line, tuple(value), tuple(value.values()))


def _problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return f"isn't valid JSON: {cause[0].lower()}{cause[1:]}"
    return "is nested too deeply" if isinstance(error, RecursionError) else "has too long a number"


class _Cursor:
    """A window on the text. Streaming parsers don't tell lines, and refusals need them."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._decoder = _Decoder()
        self._text = ""
        self._at = 0
        self.line = 1
        self.offset = 0

    def peek(self) -> str:
        """The next character that isn't blank, or none at the end."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            self._move(blank.end() if blank else self._at)
            if len(self._text) - self._at < _LOOKAHEAD and self._extend():
                continue
            if not self._text.startswith(_REMARKS, self._at):
                return self._text[self._at : self._at + 1]
            if (end := self._text.find("\n", self._at)) >= 0:
                self._move(end)
            elif not self._extend():
                return ""

    def take(self, wanted: str) -> None:
        if not (found := self.peek()):
            raise self.unreadable("the file ends before its JSON does")
        if found != wanted:
            raise self.unreadable(f"isn't valid JSON: '{wanted}' is expected")
        self._move(self._at + 1)

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member, for the caller to read it."""
        self.take(opening)
        while self.peek() not in (closing, ""):
            yield
            if self.peek() != closing:
                self.take(",")
        self.take(closing)

    def value(self) -> tuple[Any, str]:
        """The next value, and why it can't be used if it can't."""
        self.peek()
        while True:
            self._decoder.repeats = False
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
                if len(self._text) - end > _LOOKAHEAD or not self._extend():
                    break
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterm") or len(self._text) - error.pos < _LOOKAHEAD
                if not (is_cut and self._extend()):
                    self._move(error.pos)
                    raise self.unreadable(_problem(error)) from None
            except (ValueError, RecursionError) as error:
                raise self.unreadable(_problem(error)) from None
        fault = self._source.fault_in(self._text[self._at : end])
        self._move(end)
        return value, fault or ("has one name twice in an object" if self._decoder.repeats else "")

    def unreadable(self, problem: str) -> Exception:
        return self._source.unreadable(self.line, problem)

    def _move(self, to: int) -> None:
        self.line += self._text.count("\n", self._at, to)
        self.offset += to - self._at
        self._at = to

    def _extend(self) -> bool:
        unread = len(self._text) - self._at
        if unread > ROW_CHARACTERS:
            raise self.unreadable(TOO_LONG)
        # Doubling keeps a long row from being parsed once for each chunk.
        if more := self._source.read(max(_CHUNK, unread)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
