"""What a rule is, and what it is given: a text, and the words around any place in it."""

import html
import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

Span = tuple[int, int]

# An escape may itself have been escaped once or twice: JSON inside JSON, a URL inside a URL.
_ESCAPE = re.compile(
    r"""
      \\{1,4} (?: u[dD][89abAB]HEX{2} \\{1,4} u[dD][c-fC-F]HEX{2} | uHEX{4} | xHEX{2} | [nrt/] )
    | %(?:25){0,2} (?: [0-7]HEX | [cdCD]HEX MORE | [eE]HEX MORE{2} | [fF][0-4] MORE{3} )
    | &(?: \#[0-9]{1,7} | \#[xX]HEX{1,6} | nbsp|commat|period|plus|shy|zwn?j|quot|amp|lt|gt );
    """.replace("MORE", "(?:%(?:25){0,2}[89abAB]HEX)").replace("HEX", "[0-9a-fA-F]"),
    re.VERBOSE,
)
_REPEATED_PERCENT = re.compile(r"%(?:25){1,2}(?=[0-9a-fA-F]{2})")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_CONTROLS = "".join(map(chr, (*range(1, 9), *range(14, 32), 127)))
_UNPLAIN = re.compile(rf"[\\%&{_CONTROLS}]")
_DROPPED = re.compile(f"[\0{_CONTROLS}]+")
# Letters by category, and drawn as nothing.
_FILLERS = "\u115f\u1160\u3164\uffa0"
_DASHES = "\u2043\u2212\u02d7\u2796"

# Stands for each character of a placeholder, so that its name is neither a value nor context.
MASK = "\ufffc"
# How far context reaches, in characters. The bound keeps the work for each candidate constant.
REACH = 96
# Scripts that put no space between a word and a value next to it.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7ff\uf900-\ufaff\uff66-\uffdc"
UNSPACED += "\U00020000-\U0003ffff"

STOP = "."
NUMBER = "0"
_TOKEN = re.compile(
    rf"([A-Z]?[^\W\dA-Z_{UNSPACED}]+|[A-Z]+(?![a-z])|[{UNSPACED}]+)|(\d+)|[.!?;](?=\s)|\n"
)
_JOINED_BEFORE = re.compile(r"(?:[A-Za-z0-9][-_]?|[0-9]\.)\Z")
_JOINED_AFTER = re.compile(r"[-_]?[A-Za-z0-9]|\.[0-9]")


def vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_NAMES_A_THING = vocabulary("""
    id ids uid uuid guid order orders invoice ticket issue build run job task batch trace span
    request transaction txn tx ref reference serial sku part model item product tracking shipment
    parcel case po isbn ean upc gtin imei barcode version revision rev release commit hash checksum
    crc seed nonce offset cursor sequence seq lsn index timestamp ts epoch time size count total
    limit amount error code pid inode port ports snowflake event checkpoint block row rows sha
    booking confirmation receipt policy license licence zip postcode rfc pr cve
""")
_OF_A_NAME = vocabulary("number numbers no nr num is was")


class NormalizedText:
    """Escapes decoded, invisible characters dropped, and look-alikes made ASCII.

    It keeps the way back to the text as it was written.
    """

    def __init__(self, written: str) -> None:
        self.text = written
        self._steps: list[_Edits] = []
        if written.isascii() and not _UNPLAIN.search(written):
            return
        self._replace(_ESCAPE, _decode)
        if not self.text.isascii():
            folds = {each: _fold(each) for each in set(_NOT_ASCII.findall(self.text))}
            # Most of a long text's scan would be this one step, which holds the GIL.
            if changes := {ord(each): new for each, new in folds.items() if new != each}:
                self.text = self.text.translate(changes)
        self._replace(_DROPPED, lambda _: "")

    def shorten(self, pattern: re.Pattern[str], character: str) -> None:
        """Reads each match as that one character."""
        self._replace(pattern, lambda _: character)

    def written_span(self, start: int, end: int) -> Span:
        for edits in reversed(self._steps):
            start, end = edits.source(start)[0], edits.source(end - 1)[1]
        return start, end

    def _replace(self, pattern: re.Pattern[str], replacement: Callable[[str], str]) -> None:
        edits = _Edits()

        def record(match: re.Match[str]) -> str:
            new = replacement(match[0])
            if new != match[0]:
                edits.add(match.start(), match.end(), len(new))
            return new

        self.text = pattern.sub(record, self.text)
        self._steps.append(edits)


class _Edits:
    """Spans that were each replaced by one character or by none."""

    def __init__(self) -> None:
        self._positions: list[int] = []
        self._edits: list[tuple[int, int, int]] = []
        self._removed = 0

    def add(self, start: int, end: int, length: int) -> None:
        self._positions.append(start - self._removed)
        self._edits.append((start, end, length))
        self._removed += end - start - length

    def source(self, position: int) -> Span:
        """The span that the character at `position` came from."""
        index = bisect_right(self._positions, position) - 1
        if index < 0:
            return position, position + 1
        start, end, length = self._edits[index]
        past = position - self._positions[index] - length
        return (start, end) if past < 0 else (end + past, end + past + 1)


def _decode(escape: str) -> str:
    decoded: str
    if escape[0] == "%":
        decoded = unquote(_REPEATED_PERCENT.sub("%", escape))
    elif escape[0] == "&":
        decoded = html.unescape(escape)
    else:
        single = "".join("\\" + part for part in escape.split("\\") if part)
        decoded = json.loads('"' + single.replace("\\x", "\\u00") + '"')
    return decoded if len(decoded) == 1 else escape


def _fold(character: str) -> str:
    """One character for one; NUL marks those to drop."""
    category = unicodedata.category(character)
    if category == "Lo" and character not in _FILLERS:
        return character
    if category in ("Zl", "Zp") or character == "\x85":
        return "\n"
    if category in ("Cf", "Cc", "Mn", "Me") or character in _FILLERS:
        return "\0"
    if category == "Zs":
        return " "
    if category == "Pd" or character in _DASHES:
        return "-"
    if category == "Cs":
        return "\ufffd"
    if (digit := unicodedata.digit(character, None)) is not None:
        return str(digit)
    plain = unicodedata.normalize("NFKC", character)
    return plain if len(plain) == 1 and plain.isascii() else character


def words(text: str) -> list[str]:
    """Lower case, with `homePhone` split, NUMBER for digits and STOP where a sentence ends."""
    return [
        match[1].lower() if match[1] else NUMBER if match[2] else STOP
        for match in _TOKEN.finditer(text)
    ]


def names_a_thing(before: list[str]) -> bool:
    """Whether the words before a number call it an order, a build, an offset or the like."""
    if before[-2:] in (["no", STOP], ["nr", STOP]):
        before = before[:-1]
    for word in reversed(before[-3:]):
        if word not in _OF_A_NAME:
            return word in _NAMES_A_THING
    return False


class Passage:
    def __init__(self, text: str, label: str = "") -> None:
        self.text = text
        self.label = label
        self.utf8 = text.encode(errors="replace")

    def before(self, position: int, reach: int = REACH) -> str:
        """The field's name reads as if it were written in front of the text."""
        if position >= reach or not self.label:
            return self.text[max(0, position - reach) : position]
        return f"{self.label}: {self.text[:position]}"[-reach:]

    def after(self, position: int, reach: int = REACH) -> str:
        return self.text[position : position + reach]

    def joined_before(self, start: int) -> bool:
        """Whether an identifier or a decimal number runs into this place."""
        return bool(_JOINED_BEFORE.search(self.text, max(0, start - 2), start))

    def joined_after(self, end: int) -> bool:
        return bool(_JOINED_AFTER.match(self.text, end))

    def characters(self, start: int, end: int) -> Span:
        """A span of `utf8` as a span of `text`."""
        if len(self.utf8) == len(self.text):
            return start, end
        return self._character_at[start], self._character_at[end]

    @cached_property
    def _character_at(self) -> list[int]:
        positions, character = [], -1
        for byte in self.utf8:
            character += byte & 0xC0 != 0x80
            positions.append(character)
        return [*positions, len(self.text)]


@dataclass(frozen=True, slots=True, eq=False)
class Rule:
    entity: str
    trigger: str | None
    """RE2 that matches the text, or `label:`, whenever `find` would find something.

    A rule with none runs on every text.
    """
    find: Callable[[Passage], Iterable[Span]]
