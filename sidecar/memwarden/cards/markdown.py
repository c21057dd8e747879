"""A card as Markdown, and back.

The Markdown is all that is stored of a card's text. So whatever the gate redacts or masks in
`content` is gone from the structure too. Cards are stored in this form: it must go on parsing.
"""

import re
from collections.abc import Iterator

from memwarden.core.card import Anchor, Card, Step

_UNVERIFIED = "**Unverified:** "
_MARKS = re.compile(rf"(?:{re.escape(_UNVERIFIED)}\s*+)++")
_LISTS = {
    "Conditions": "conditions",
    "Cautions": "cautions",
    "Verification": "verification",
    "Facts": "facts",
    "Also known as": "aliases",
}
_SECTIONS = {"steps", "anchors", *(heading.lower() for heading in _LISTS)}
_MARKER = re.compile(r"(?:[-*+]|\d{1,9}[.)]) ")
_INDENT = "    "
# The PII guardian takes what follows "credential:" for a secret.
_LABELS = {each: each.value.replace("_", " ") for each in Anchor} | {Anchor.CREDENTIAL: "uses"}
_ANCHORS = {label: anchor for anchor, label in _LABELS.items()} | {a.value: a for a in Anchor}


def render(card: Card) -> str:
    """No text can start a section or change the status, since further lines are indented."""
    said = [Step(text, step.verified) for step in card.steps if (text := tidy(step.text))]
    marked = any(step.verified for step in said)
    head = [f"Status: {'verified' if marked else 'draft'}"]
    head += [f"Scenario: {one_line(card.key)}"] * bool(card.key.strip())
    steps = [
        _entry(f"{number}.", _UNVERIFIED * (marked and not step.verified) + step.text)
        for number, step in enumerate(said, 1)
    ]
    sections = {"Steps": steps}
    for heading, name in _LISTS.items():
        sections[heading] = [_entry("-", each) for each in map(tidy, getattr(card, name)) if each]
    sections["Anchors"] = [
        f"- {_LABELS[anchor]}: {one_line(value)}"
        for anchor in Anchor
        for value in card.anchors.get(anchor, ())
        if value.strip()
    ]
    parts = [f"# {one_line(card.title)}", "\n\n".join(head)]
    parts += (f"## {name}\n\n" + "\n".join(lines) for name, lines in sections.items() if lines)
    return "\n\n".join(parts)


def parse(text: str) -> Card | None:
    """None unless it starts with a title. A line that fits nowhere else is kept as a fact."""
    first, *lines = text.replace("\r\n", "\n").strip().split("\n")
    if not first.startswith("# ") or not (title := first[2:].strip()):
        return None
    found: dict[str, list[str]] = {name: [] for name in _LISTS.values()}
    steps: list[str] = []
    anchors: dict[Anchor, list[str]] = {}
    key, verified = "", False
    for section, entry in _entries(lines):
        label, _, value = entry.partition(": ")
        if section == "steps":
            steps.append(entry)
        elif section == "anchors" and value and (anchor := _ANCHORS.get(label.lower())):
            anchors.setdefault(anchor, []).append(value)
        elif not section and label == "Status" and value in ("draft", "verified"):
            verified = value == "verified"
        elif not section and label == "Scenario" and not key:
            key = value
        else:
            found[_LISTS.get(section.capitalize(), "facts")].append(entry)
    return Card(
        title,
        key,
        aliases=tuple(found["aliases"]),
        steps=tuple(Step(tidy(s), verified and not s.startswith(_UNVERIFIED)) for s in steps),
        conditions=tuple(found["conditions"]),
        cautions=tuple(found["cautions"]),
        verification=tuple(found["verification"]),
        facts=tuple(found["facts"]),
        anchors={anchor: tuple(values) for anchor, values in anchors.items()},
    )


def one_line(text: str) -> str:
    return " ".join(text.split())


def tidy(text: str) -> str:
    """An entry as it comes back from being rendered and parsed."""
    # Whatever some reader takes for the end of a line becomes one, so that it is indented too.
    text = "\n".join(line.rstrip() for line in text.strip().splitlines())
    marks = _MARKS.match(text)
    return text[marks.end() :] if marks else text


def _entry(marker: str, text: str) -> str:
    first, *rest = text.split("\n")
    return "\n".join([f"{marker} {first}", *(line and _INDENT + line for line in rest)])


def _entries(lines: list[str]) -> Iterator[tuple[str, str]]:
    section = ""
    entry: list[str] = []
    for line in [*lines, "."]:
        if entry and (not line.strip() or line[0] in " \t"):
            entry.append(line.removeprefix(_INDENT) if line.startswith(_INDENT) else line.strip())
            continue
        if text := "\n".join(entry).strip():
            yield section, text
        heading = line.removeprefix("## ").strip().lower() if line.startswith("## ") else ""
        if heading in _SECTIONS:
            section, entry = heading, []
        else:
            marker = _MARKER.match(line)
            entry = [line[marker.end() :] if marker else line] if line.strip() else []
