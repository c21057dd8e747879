"""Regular expressions. Go's syntax is RE2's, but it steps over empty matches its own way."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import re2

from memwarden.adapters.policy.builtins.values import Undefined, integer, string

_GROUP = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})")
_TOKEN = re.compile(r"\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\(\?<", re.DOTALL)
# Go allows larger patterns, more names of classes, and two groups of one name.
_GO_MAY_ALLOW = re.compile(rb"pattern too large|invalid character class.*\\[pP]|invalid named")


def problem(pattern: str) -> str | None:
    """Why one of the engines would reject the pattern."""
    try:
        re2.compile(pattern, _quiet())
    except re2.error as error:
        why = error.args[0].decode(errors="replace")
        return f"{why} (the syntax is RE2's, without lookarounds or backreferences)"
    tokens = _TOKEN.findall(pattern)
    if "(?<" in tokens:
        return "write a named group as (?P<name>...)"
    return "\\C is not supported" if "\\C" in tokens else None


def is_valid(pattern: Any) -> bool:
    try:
        _compile(pattern)
    except Undefined:
        return False
    return True


def has_match(pattern: Any, text: Any) -> bool:
    return any(True for _ in _matches(_compile(pattern), string(text).encode()))


def find_groups(pattern: Any, text: Any, most: Any) -> list[list[str]]:
    limit = integer(most)
    if not most.text.lstrip("-").isdigit():
        raise Undefined
    found = _matches(_compile(pattern), string(text).encode())
    return [
        [(group or b"").decode() for group in (match[0], *match.groups())]
        for match in islice(found, None if limit < 0 else limit)
    ]


def find_n(pattern: Any, text: Any, most: Any) -> list[str]:
    return [groups[0] for groups in find_groups(pattern, text, most)]


def split(pattern: Any, text: Any) -> list[str]:
    compiled, encoded = _compile(pattern), string(text).encode()
    if pattern and not text:
        return [""]
    parts, position, last_start = [], 0, 0
    for match in _matches(compiled, encoded):
        last_start = match.start()
        if match.end():
            parts.append(encoded[position:last_start].decode())
        position = match.end()
    return parts if last_start == len(encoded) else [*parts, encoded[position:].decode()]


def replace(text: Any, pattern: Any, template: Any) -> str:
    compiled, encoded = _compile(pattern), string(text).encode()
    string(template)
    parts: list[str] = []
    position = 0
    for match in _matches(compiled, encoded):
        parts += (encoded[position : match.start()].decode(), _expand(template, match))
        position = match.end()
    return "".join(parts) + encoded[position:].decode()


def _expand(template: str, match: Any) -> str:
    def group(reference: re.Match[str]) -> str:
        if reference[1]:
            return "$"
        name = reference[2] or reference[3]
        numbered = re.fullmatch(r"0|[1-9][0-9]{0,8}", name)
        number = int(name) if numbered else match.re.groupindex.get(name.encode(), -1)
        return (match[number] or b"").decode() if 0 <= number <= match.re.groups else ""

    return _GROUP.sub(group, template)


def _matches(compiled: Any, text: bytes) -> Iterator[Any]:
    position, last_end = 0, -1
    while position <= len(text) and (match := compiled.search(text, position)):
        start, end = match.span()
        inside_character = end < len(text) and text[end] & 0xC0 == 0x80
        if (start < end or start != last_end) and not inside_character:
            yield match
        position, last_end = end + (start == end), end


def _compile(pattern: Any) -> Any:
    if "\\C" in string(pattern) and "\\C" in _TOKEN.findall(pattern):
        raise Undefined
    try:
        return re2.compile(pattern.encode(), _quiet())
    except re2.error as error:
        if _GO_MAY_ALLOW.match(error.args[0]):
            raise NotImplementedError from None
        raise Undefined from None


def _quiet() -> Any:
    """RE2 would print a bad pattern, which may have come from the input."""
    options = re2.Options()
    options.log_errors = False
    return options
