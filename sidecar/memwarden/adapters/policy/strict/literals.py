"""Literal arguments that would leave a builtin undefined, or a comparison always false."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches

from memwarden.adapters.policy.builtins import clock, patterns
from memwarden.adapters.policy.builtins.values import Undefined
from memwarden.adapters.policy.modules import Node
from memwarden.adapters.policy.strict.operations import OPERATION
from memwarden.adapters.policy.strict.shapes import Input, Shapes, members, texts

_PATTERN_ARGUMENT = {
    "regex.match": 0,
    "regex.split": 0,
    "regex.find_n": 0,
    "regex.find_all_string_submatch_n": 0,
    "regex.replace": 1,
}
_ZONED = {"time.date", "time.clock", "time.weekday", "time.format", "time.add_date", "time.diff"}


def mistakes(builtin: str, terms: Sequence[Node], arguments: Sequence[Shapes]) -> Iterator[str]:
    if len(arguments) > _PATTERN_ARGUMENT.get(builtin, len(arguments)):
        for pattern in texts(arguments[_PATTERN_ARGUMENT[builtin]]):
            if problem := patterns.problem(pattern):
                yield f"the regular expression {pattern!r} is invalid: {problem}"
    elif builtin == "time.parse_duration_ns" and arguments:
        for text in texts(arguments[0]):
            try:
                clock.parse_duration_ns(text)
            except Undefined:
                yield f'{text!r} is not a duration; write it like "720h" or "1h30m"'
    elif builtin in _ZONED:
        for term in terms:
            if term["type"] == "array" and len(term["value"]) > 1:
                yield from _zone_mistakes(term["value"][1])
    elif builtin in ("equal", "neq", "eq") and len(arguments) > 1:
        yield from _near_misses(arguments[0], arguments[1])
        yield from _near_misses(arguments[1], arguments[0])
    elif builtin == "internal.member_2":
        yield from _near_misses(arguments[0], members(arguments[1]))
        yield from _near_misses(members(arguments[1]), arguments[0])


def _zone_mistakes(term: Node) -> Iterator[str]:
    if term["type"] == "string":
        try:
            clock.zone(term["value"])
        except Undefined:
            yield f'{term["value"]!r} is not a time zone; write it like "Europe/Berlin"'


def _near_misses(subject: Shapes, compared: Shapes) -> Iterator[str]:
    """Only slips count: any other word may be one that a later version sends."""
    part = next(iter(subject))
    if len(subject) == 1 and isinstance(part, Input) and part.path != OPERATION:
        candidates = texts(compared)
        for text in candidates:
            nearest = get_close_matches(text.lower(), part.words, n=1, cutoff=0.85)
            if nearest and text not in part.words and nearest[0] not in candidates:
                yield f'{part.path} is never "{text}"; did you mean "{nearest[0]}"?'
