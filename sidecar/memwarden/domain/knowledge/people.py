"""The lines of a commit that name people: its author, its committer, and its sign-offs."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from memwarden.domain.decision import Redaction
from memwarden.text import normalised

_HEADER = re.compile(r"^(author|committer) ([^<>\n]*) <([^<>\n]*)>.*$", re.MULTILINE)
_SIGN_OFF = re.compile(
    r"^((?:signed-off|co-authored|reviewed|acked|tested)-by:) ([^<>\n]{1,100}) <([^<>\s]{1,254})>$",
    re.IGNORECASE | re.MULTILINE,
)
# What the PII guardian may take a person's name, or the parts of their address, for.
_NAMING = frozenset({"PERSON", "LOCATION", "ORGANIZATION", "URL"})


class Person(NamedTuple):
    name: str
    address: str


def people_in(headers: str, message: str) -> list[tuple[str, Person]]:
    """Each with their role in lower case, such as `author` or `signed-off-by:`."""
    found = [*_HEADER.findall(headers), *_SIGN_OFF.findall(normalised(message))]
    return [(role.lower(), Person(name, address)) for role, name, address in found]


def without_sign_offs(message: str) -> str:
    """Each leaves an empty line in its place."""
    return _SIGN_OFF.sub("", normalised(message))


def as_judged(headers: str, message: str) -> str:
    """What a commit says besides `without_sign_offs`, as the gate sees it.

    These lines give addresses on purpose, so each is split at its @, and is scanned as words.
    """
    lines = (f"{name} {address}" for _, (name, address) in people_in(headers, message))
    signature = _HEADER.sub("", headers).strip()
    return "\n".join([*dict.fromkeys(lines), signature]).replace("@", " ").strip()


def only_names(redactions: Iterable[Redaction], start: int = 0) -> bool:
    """Whether they all hide what such lines are for. Those lines begin at `start`."""
    return all(each.entity in _NAMING and each.start >= start for each in redactions)


def renamed(text: str, people: frozenset[Person], name: str) -> str:
    """Headers or a message, in which those people have that name and no address."""

    def line(found: re.Match[str]) -> str:
        if Person(found[2], found[3]) not in people:
            return found[0]
        return f"{found[1]} {name} <{found.string[found.end(3) : found.end()]}"

    named = _SIGN_OFF.sub(line, _HEADER.sub(line, plain := normalised(text)))
    return text if named == plain else named
