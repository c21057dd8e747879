"""Cuts a text along its layout: lines of prose, lists and code. It reads no word's meaning."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

_FENCE = re.compile(r"`{3,}+(?=[^`]*+$)|~{3,}+")
_STEP = r"(?i:step|schritt|paso|passo|[ée]tape|stap|krok|adım|шаг|步骤|ステップ|手順) ?#?\d{1,3}\b"
_NUMBER = re.compile(
    rf"(?:\*\*)?(?:{_STEP} ?(?:[:.)：、–—-]|(?=\*\*))|[(（]?\d{{1,3}}(?:[.)](?=[\s*])|[、．）])"
    r"|\(?[a-h]\)(?= )|[①-⑳])(?:\*\*(?=\s))?\s*+"
)
_BULLET = re.compile(r"(?:[-*+–]\s++|[•◦▪‣・·●]\s*+)(?:\[[ xX]\] )?")
_NUMBER_IN_LINE = re.compile(r"(?<!\S)\(?(\d{1,2})[.)] ")
_CODE = re.compile(r"`[^`]{1,2000}+`")
_SENTENCE_END = re.compile(
    r"(?<=[^\s.][.!?])(?<!\be\.g\.)(?<!\bi\.e\.)(?<!\bvs\.)\s++|(?<=[。！？])"
)


@dataclass(frozen=True, slots=True)
class Line:
    text: str

    @property
    def level(self) -> int:
        """Of a heading, or 0."""
        marks, _, rest = self.text.partition(" ")
        return len(marks) if rest and not marks.strip("#") else 0


@dataclass(frozen=True, slots=True)
class Code:
    text: str


@dataclass(frozen=True, slots=True)
class ItemList:
    items: tuple[str, ...]
    """Each without its marker, and with what stands under it."""
    number: str
    """The first item's marker, unless that is a bullet."""


Block = Line | Code | ItemList


def blocks(text: str) -> Iterator[Block]:
    lines, at = text.split("\n"), 0
    while at < len(lines):
        start, line = at, lines[at].strip()
        if _FENCE.match(line):
            at = fence_end(lines, at)
            yield Code("\n".join(lines[start:at]))
        elif not line.strip("-=*_ "):
            at += 1
        elif (inline := _list_in_line(line)) and not _BULLET.match(line):
            at += 1
            yield from inline
        elif marker := _marker(line):
            items = []
            while at < len(lines) and (each := _marker(lines[at].strip())) and each.re is marker.re:
                start, at = at, _item_end(lines, at)
                items.append(_item(each, lines[start + 1 : at]))
            yield ItemList(tuple(items), marker[0] if marker.re is _NUMBER else "")
        else:
            at += 1
            yield Line(line)


def sentences(line: str) -> list[str]:
    ends = [each.end() for each in _SENTENCE_END.finditer(without_code(line))]
    return [said for a, b in pairwise([0, *ends, len(line)]) if (said := line[a:b].strip())]


def without_code(text: str) -> str:
    """Of the same length."""
    return _CODE.sub(lambda code: "_" * len(code[0]), text)


def fence_end(lines: Sequence[str], start: int) -> int:
    """The line after the code that `start` opens. Code that is never closed runs to the end."""
    opening = lines[start].strip()
    fence = opening[: len(opening) - len(opening.lstrip(opening[0]))]
    closing = (at for at in range(start + 1, len(lines)) if lines[at].lstrip().startswith(fence))
    return next(closing, len(lines) - 1) + 1


def is_fence(line: str) -> bool:
    return bool(_FENCE.match(line))


def fenced(text: str, mark: str, language: str = "") -> str:
    """The fence is longer than any in the text, so no line of it can end the block."""
    fence = mark * max(3, 1 + max(map(len, re.findall(f"{mark}+", text)), default=0))
    return f"{fence}{language}\n{text}\n{fence}"


def _marker(line: str) -> re.Match[str] | None:
    return (_NUMBER.match(line) or _BULLET.match(line)) if line.strip("-=*_ ") else None


def _item(marker: re.Match[str], under: Sequence[str]) -> str:
    first = marker.string[marker.end() :]
    first = first.replace("**", "", 1) if marker[0].count("**") == 1 else first
    return "\n".join([first, textwrap.dedent("\n".join(under))]).strip()


def _item_end(lines: Sequence[str], start: int) -> int:
    """An item takes what is indented under it, and code that follows it."""
    at, margin = start + 1, _indent(lines[start])
    while at < len(lines):
        line = lines[at].strip()
        if _FENCE.match(line):
            at = fence_end(lines, at)
        elif not line or _indent(lines[at]) > margin + 1:
            at += 1
        else:
            break
    return at


def _indent(line: str) -> int:
    line = line.expandtabs(4)
    return len(line) - len(line.lstrip())


def _list_in_line(line: str) -> list[Block]:
    """As in "Steps: 1. Drain it 2. Reboot". Its numbers count up from 1, unlike other numbers."""
    markers = list(_NUMBER_IN_LINE.finditer(without_code(line)))
    if len(markers) < 2 or [int(each[1]) for each in markers] != [*range(1, len(markers) + 1)]:
        return []
    lead = line[: markers[0].start()].strip()
    items = [line[one.end() : other.start()].strip(" ,;") for one, other in pairwise(markers)]
    last = line[markers[-1].end() :]
    # After a second sentence nobody can tell where the last item ends.
    if (lead and lead[-1] not in ":.!?") or len(sentences(last)) != 1:
        return []
    return [*[Line(lead)] * bool(lead), ItemList((*items, last), "1.")]
