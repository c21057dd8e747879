"""A card as Markdown, and back.

The Markdown is all that is stored of a card's text. So whatever the gate redacts or masks in
`content` is gone from the structure too. Cards are stored in this form: it must go on parsing.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from memwarden.cards.layout import fence_end, fenced, is_fence
from memwarden.cards.steps import listed_steps
from memwarden.core.card import AddedSection, Anchor, Card, Contribution, Step

LISTS = {
    "Conditions": "conditions",
    "Cautions": "cautions",
    "Verification": "verification",
    "Facts": "facts",
    "Also known as": "aliases",
}
_HEADINGS = {f"## {each}".lower(): each for each in ("Steps", *LISTS, "Anchors")}
_UNMERGED = "## As written"
_SOURCE = re.compile(rf"{_UNMERGED}|## From (.+)")
_OPENS_A_TEXT = re.compile(r"~{3,}+(?=markdown$)")
_HEAD = re.compile(r"(Status): (draft|verified)|(Scenario): (.+)|(Failed runs): (\d{1,9})")
_MOST_RUNS = 999_999_999
_UNVERIFIED = "**Unverified:** "
_MARKS = re.compile(rf"(?:{re.escape(_UNVERIFIED)}\s*+)++")
_MARKER = re.compile(r"(?:[-*+]|\d{1,9}[.)]) ")
_INDENT = "    "
# The PII guardian takes what follows "credential:" for a secret.
_LABELS = {each: each.value.replace("_", " ") for each in Anchor} | {Anchor.CREDENTIAL: "uses"}
_ANCHORS = {label: anchor for anchor, label in _LABELS.items()} | {a.value: a for a in Anchor}


def render(card: Card) -> str:
    """No text can start a section or change the status: it's fenced, or its lines are indented."""
    card = replace(card, steps=tuple(step for step in card.steps if tidy(step.text)))
    parts = [f"# {one_line(card.title)}", f"Status: {'verified' if card.verified else 'draft'}"]
    parts += [f"Failed runs: {min(card.failed_runs, _MOST_RUNS)}"] * bool(card.failed_runs)
    parts += [f"Scenario: {one_line(card.key)}"] * bool(card.key.strip())
    parts += _added(card, after="")
    source = None
    for each in card.contributions:
        if each.source != source:
            parts.append(f"## From {each.source}" if (source := each.source) else _UNMERGED)
        parts.append(fenced(each.text, "~", "markdown"))
    return "\n\n".join([*parts, *_sections(card)])


def whole_texts(card: Card) -> list[str]:
    """All that its authors said, as a merge keeps it: their texts, and the lists that they gave."""
    texts = [each.text for each in card.contributions]
    if is_merged(card):
        return texts
    title = (
        [] if one_line(card.title).rstrip("…") in one_line(" ".join(texts)) else [f"# {card.title}"]
    )
    title += _added(card, after="")
    lists = _sections(replace(card.as_draft(), anchors={}))
    if not texts:
        return ["\n\n".join([*title, *lists])]
    return [*title, *texts, *filter(None, ["\n\n".join(lists)])]


def meaning(card: Card) -> str:
    """For the embedder: without the headings and anchors, in which all cards are alike."""
    said = "\n".join(card.texts or [step.text for step in card.steps])
    return said if card.title in said else f"{card.title}\n{said}"


def is_merged(card: Card) -> bool:
    return any(each.source for each in card.contributions)


def _sections(card: Card) -> Iterator[str]:
    """Steps that the card's one text lists aren't repeated, unless only some are verified."""
    marked = card.verified
    steps = [_UNVERIFIED * (marked and not s.verified) + tidy(s.text) for s in card.steps]
    if tuple(steps) == _steps_in(card.contributions):
        steps = []
    lists = {_UNMERGED: [], "Steps": [_entry(f"{at}.", text) for at, text in enumerate(steps, 1)]}
    for heading, name in LISTS.items():
        lists[heading] = [_entry("-", each) for each in map(tidy, getattr(card, name)) if each]
    lists["Anchors"] = [
        f"- {_LABELS[anchor]}: {one_line(value)}"
        for anchor in Anchor
        for value in card.anchors.get(anchor, ())
        if value.strip()
    ]
    for heading, entries in lists.items():
        if entries:
            yield f"## {heading}\n\n" + "\n".join(entries)
        yield from _added(card, after=heading)


def _added(card: Card, after: str) -> list[str]:
    return [each.text for each in card.added if each.after == after]


def parse(text: str) -> Card | None:
    """None unless it starts with a title. What fits nowhere else is kept as it stands."""
    first, *lines = text.replace("\r\n", "\n").strip().split("\n")
    if not first.startswith("# ") or not (title := first[2:].strip()):
        return None
    found = _Parts(lines)
    verified = found.head.get("Status") == "verified"
    listed = found.lists.get("Steps") or _steps_in(found.contributions)
    anchors: dict[Anchor, list[str]] = {}
    for entry in found.lists.get("Anchors", ()):
        label, _, value = entry.partition(": ")
        anchors.setdefault(_ANCHORS[label.lower()], []).append(value)
    card = Card(
        title,
        found.head.get("Scenario", ""),
        steps=tuple(Step(tidy(s), verified and not s.startswith(_UNVERIFIED)) for s in listed),
        anchors={anchor: tuple(values) for anchor, values in anchors.items()},
        contributions=tuple(found.contributions),
        added=tuple(found.added),
        failed_runs=int(found.head.get("Failed runs", 0)),
        text_verified=verified and not listed,
    )
    return with_lists(card, {name: found.lists.get(heading, ()) for heading, name in LISTS.items()})


def with_lists(card: Card, lists: Mapping[str, Iterable[str]]) -> Card:
    named: dict[str, Any] = {name: tuple(entries) for name, entries in lists.items()}
    return replace(card, **named)


def one_line(text: str) -> str:
    return " ".join(text.split())


def tidy(text: str) -> str:
    """An entry as it comes back from being rendered and parsed."""
    # Whatever some reader takes for the end of a line becomes one, so that it is indented too.
    text = "\n".join(line.rstrip() for line in text.strip().splitlines())
    marks = _MARKS.match(text)
    return text[marks.end() :] if marks else text


def _steps_in(contributions: Sequence[Contribution]) -> tuple[str, ...]:
    """A merged card always lists its steps."""
    if len(contributions) != 1 or contributions[0].source:
        return ()
    return tuple(filter(None, map(tidy, listed_steps(contributions[0].text))))


def _entry(marker: str, text: str) -> str:
    first, *rest = text.split("\n")
    return "\n".join([f"{marker} {first}", *(line and _INDENT + line for line in rest)])


class _Parts:
    """Reads the lines under a title. Each method takes a place, and returns the next one."""

    def __init__(self, lines: list[str]) -> None:
        self.head: dict[str, str] = {}
        self.contributions: list[Contribution] = []
        self.lists: dict[str, list[str]] = {}
        self.added: list[AddedSection] = []
        self._lines = lines
        self._after = ""
        at = 0
        while (at := self._filled(at)) < len(lines):
            at = self._head(at) or self._texts(at) or self._list(at) or self._other(at)

    def _filled(self, at: int) -> int:
        while at < len(self._lines) and not self._lines[at].strip():
            at += 1
        return at

    def _line(self, at: int) -> str:
        return self._lines[at].rstrip() if at < len(self._lines) else ""

    def _head(self, at: int) -> int:
        if self._after or not (found := _HEAD.fullmatch(self._line(at))):
            return 0
        name, value = filter(None, found.groups())
        if name in self.head:
            return 0
        self.head[name] = value
        return at + 1

    def _texts(self, at: int) -> int:
        if not (heading := _SOURCE.fullmatch(self._line(at))):
            return 0
        end, at = 0, self._filled(at + 1)
        while fence := _OPENS_A_TEXT.match(self._line(at)):
            end = at + 1
            while end < len(self._lines) and self._line(end) != fence[0]:
                end += 1
            if (text := "\n".join(self._lines[at + 1 : end])).strip():
                self.contributions.append(Contribution(text, heading[1] or ""))
            self._after = _UNMERGED
            at = end = self._filled(end + 1)
        return end

    def _list(self, at: int) -> int:
        """It ends at the first line that is no entry, so "Do not:" takes its own list along."""
        if not (heading := _HEADINGS.get(self._line(at).lower())):
            return 0
        end, at = 0, self._filled(at + 1)
        while marker := _MARKER.match(self._line(at)):
            entry, following = self._entry(at, marker.end())
            label, _, value = entry.partition(": ")
            if heading == "Anchors" and not (value and label.lower() in _ANCHORS):
                break
            self.lists.setdefault(heading, []).append(entry)
            self._after, at, end = heading, following, following
        return end

    def _entry(self, at: int, start: int) -> tuple[str, int]:
        lines, entry, at = self._lines, [self._lines[at][start:]], at + 1
        while at < len(lines):
            line, end = lines[at], at + 1
            if line.startswith("```"):
                entry += lines[at : (end := fence_end(lines, at))]
            elif line[:1] in " \t":
                entry.append(
                    line.removeprefix(_INDENT) if line.startswith(_INDENT) else line.strip()
                )
            else:
                break
            at = end
        return "\n".join(entry).strip(), at

    def _other(self, start: int) -> int:
        """Up to the next heading that isn't in code."""
        lines, at = self._lines, start
        while True:
            at = fence_end(lines, at) if is_fence(lines[at]) else at + 1
            if at >= len(lines) or lines[at].startswith("## "):
                break
        self.added.append(AddedSection("\n".join(lines[start:at]).rstrip(), self._after))
        return at
