"""Turns an argument into one for which OPA's compiled library gives OPA's own answer."""

import re
from typing import Any, NoReturn

from memwarden.adapters.policy.builtins.values import Number, Undefined, members, order

_INDEX = re.compile(r"[-+]?[0-9]{1,100}")
_GLOB_PART = re.compile(r"\[(?:\\.|[^\]])*\]|\\?([()$])|\\.", re.DOTALL)


def data_key(number: Number) -> str:
    """OPA's store finds a key by the number as it is written, so 3.0 doesn't find "3"."""
    return number.text


def data_index(text: str) -> int:
    if not _INDEX.fullmatch(text):
        raise Undefined
    return int(text)


def in_order(collection: Any) -> list[Any]:
    return sorted(members(collection), key=order)


def glob_pattern(pattern: Any) -> Any:
    """The library makes a regular expression of it, and forgets to escape these marks."""
    if not isinstance(pattern, str):
        return pattern
    return _GLOB_PART.sub(lambda part: f"[{part[1]}]" if part[1] else part[0], pattern)


def glob_delimiters(delimiters: Any) -> Any:
    """The library puts them between brackets, where a hyphen is a range unless it is last."""
    if not (isinstance(delimiters, list) and "-" in delimiters):
        return delimiters
    return [*(each for each in delimiters if each != "-"), "-"]


def unknown() -> NoReturn:
    raise NotImplementedError
