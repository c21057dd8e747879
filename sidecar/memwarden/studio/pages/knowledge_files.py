"""What the knowledge pages share: a file's location, its text and its diffs."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from memwarden.client import (
    Caller,
    Diff,
    Diffs,
    File,
    FileHit,
    FoundFile,
    MemwardenError,
    NotFound,
    Tier,
)
from memwarden.client.errors import invalid
from memwarden.studio.request import PageRequest, View
from memwarden.text import normalised, text_if_any

TIERS: tuple[Tier, ...] = ("instance", "client", "worker", "org", "system")
OWNED: tuple[Tier, ...] = ("client", "worker")
_SKILL = re.compile(r"skills/[^/]+/")

LINES = 500
_HUNK = re.compile(r"@@ -(\d+),\d+ \+(\d+),\d+ @@")
_KINDS = {"+": "added", "-": "removed", " ": "same"}


@dataclass(frozen=True, slots=True)
class FileLocation:
    """A path in one repository. With no tier, it's in the effective tree."""

    path: str
    tier: Tier | None
    owner: str

    @property
    def repository(self) -> dict[str, Any]:
        return {"tier": self.tier, "owner": self.owner}

    @property
    def query(self) -> dict[str, Any]:
        """For a link, and for the client's methods."""
        return {"path": self.path, **self.repository}

    def __str__(self) -> str:
        return f"the {self.tier} tier" + f" of {self.owner}" * bool(self.owner)


@dataclass(frozen=True, slots=True)
class Layers:
    hidden_by: FileLocation | None
    hides: Sequence[FileLocation]


def requested(request: PageRequest) -> FileLocation:
    tier, caller = request.choice("tier", TIERS), request.caller
    own = {"client": caller.client, "worker": caller.agent}.get(tier or "", "")
    return FileLocation(request.get("path"), tier, request.get("owner") or own)


def requested_in_tier(request: PageRequest) -> FileLocation:
    """A change never goes to a tier that nobody chose."""
    if not (location := requested(request)).tier:
        raise invalid("tier", "must be chosen")
    return location


def browsed(request: PageRequest) -> FileLocation:
    """An owner that was left in the filter doesn't spoil a tier that has none."""
    location = requested(request)
    return location if location.tier in OWNED else FileLocation(location.path, location.tier, "")


def location_of(request: PageRequest, file: File | FileHit, *, effective: bool) -> FileLocation:
    """In their effective tree, staff have a client's files under clients/NAME/."""
    is_apart = effective and file.tier == "client" and "staff" in request.caller.roles
    return FileLocation(
        file.path.split("/", 2)[-1] if is_apart else file.path, file.tier, file.owner
    )


def read_if_any(request: PageRequest, location: FileLocation) -> FoundFile | None:
    try:
        return request.client.read_file(**location.query)
    except NotFound:
        return None


def layers(request: PageRequest, location: FileLocation) -> Layers:
    """Only a read of the effective tree tells, and a file that is named needn't be in that."""

    def stack(path: str) -> list[FileLocation]:
        found = read_if_any(request, FileLocation(path, None, ""))
        files = [found.file, *found.shadows] if found else []
        return [location_of(request, file, effective=True) for file in files]

    same, skill = stack(location.path), _SKILL.match(location.path)
    above = [*same, *stack(f"{skill[0]}SKILL.md")] if skill else same
    narrower = (each for each in above if _breadth(each) < _breadth(location))
    return Layers(
        next(narrower, None), [each for each in same if _breadth(each) > _breadth(location)]
    )


def page(
    request: PageRequest, name: str, *, problem: MemwardenError | None = None, **values: object
) -> View:
    """With the tiers worth offering. Whether the caller may use one is the sidecar's to say."""
    caller = request.caller
    nameable = _nameable(caller)
    own = {"instance": caller.instance, "client": caller.client, "worker": caller.agent}
    tiers = [tier for tier in TIERS if own.get(tier, True) or tier in nameable]
    return View(f"knowledge/{name}.html", {"tiers": tiers, "nameable": nameable, **values}, problem)


def _nameable(caller: Caller) -> tuple[Tier, ...]:
    if "org-admin" in caller.roles and caller.user and not caller.agent:
        return OWNED
    return ("client",) if "staff" in caller.roles else ()


def _breadth(location: FileLocation) -> int:
    return TIERS.index(location.tier) if location.tier in TIERS else len(TIERS)


@dataclass(frozen=True, slots=True)
class TextEncoding:
    """How text is saved. A script can depend on it."""

    encoding: str = "utf-8"
    mark: str = ""
    newline: str = "\n"

    def encode(self, text: str) -> bytes:
        return (self.mark + text.replace("\n", self.newline)).encode(self.encoding)

    def __str__(self) -> str:
        """What is unusual about it."""
        name = self.encoding.upper() + " with a byte order mark" * bool(self.mark)
        unusual = [name] * (name != "UTF-8") + ["CRLF line endings"] * (self.newline != "\n")
        return " and ".join(unusual)


_ENCODINGS = [
    TextEncoding(encoding, mark, newline)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    for mark in ("", "\ufeff")
    for newline in ("\n", "\r\n")
]


@dataclass(frozen=True, slots=True)
class EditableText:
    text: str | None
    """None if it isn't text."""
    encoding: TextEncoding
    obstacle: str
    """Why saving this text would lose something: "masked", "binary" or "mixed". Else empty."""


def body_of(found: FoundFile) -> EditableText:
    data, masked = found.file.data, "masked" * (found.decision.verdict != "allow")
    if data is None:
        return EditableText(found.file.content, TextEncoding(), masked)
    if (stored := text_if_any(data)) is None:
        return EditableText(None, TextEncoding(), "binary")
    text = normalised(stored)
    exact = next((each for each in _ENCODINGS if each.encode(text) == data), None)
    return EditableText(text, exact or TextEncoding(), masked or "mixed" * (exact is None))


def fingerprint(found: FoundFile | None) -> str:
    """Of one file, where a revision is of them all. The time tells of a change under a mask."""
    if found is None:
        return ""
    file = found.file
    state = (file.content, file.data, file.executable, file.update_time)
    return hashlib.sha256(repr(state).encode()).hexdigest()


def is_markdown(path: str) -> bool:
    return path.lower().endswith((".md", ".markdown", ".mdx"))


def front_matter(text: str) -> tuple[str, str]:
    """And the rest. Markdown would take it for a heading."""
    matter, closed, rest = text.removeprefix("---\n").partition("\n---\n")
    return (matter, rest) if text.startswith("---\n") and closed else ("", text)


@dataclass(frozen=True, slots=True)
class DiffLine:
    kind: str
    """One of `_KINDS`, or "note"."""
    text: str
    old: int | None = None
    new: int | None = None


@dataclass(frozen=True, slots=True)
class Patches:
    files: Sequence[tuple[Diff, Sequence[DiffLine]]]
    has_more: bool
    truncated: bool


def patches(diffs: Diffs, start: int = 0) -> Patches:
    every = ((diff, line) for diff in diffs.diffs for line in _lines(diff.patch))
    some = list(islice(every, start, start + LINES + 1))
    grouped = groupby(some[:LINES], key=lambda pair: pair[0])
    files = [(diff, [line for _, line in pairs]) for diff, pairs in grouped]
    return Patches(files, len(some) > LINES, diffs.truncated)


def _lines(patch: str) -> Iterator[DiffLine]:
    if not patch:
        yield DiffLine("note", "No lines to show: it's empty or isn't text, or they read the same.")
    old = new = 0
    for line in patch.split("\n")[2:-1]:
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            if max(old, new) > 1:
                yield DiffLine("note", f"From line {new}")
        elif kind := _KINDS.get(line[:1]):
            in_old, in_new = kind != "added", kind != "removed"
            yield DiffLine(kind, line[1:], old if in_old else None, new if in_new else None)
            old, new = old + in_old, new + in_new
        else:
            yield DiffLine("note", line.removeprefix("\\ "))
