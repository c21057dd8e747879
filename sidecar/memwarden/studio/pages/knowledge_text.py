"""A file's bytes as the text of a form, and back without loss."""

import hashlib
from dataclasses import dataclass

from memwarden.client import FoundFile
from memwarden.text import normalised, text_if_any


@dataclass(frozen=True, slots=True)
class Spelling:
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


_SPELLINGS = [
    Spelling(encoding, mark, newline)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
    for mark in ("", "\ufeff")
    for newline in ("\n", "\r\n")
]


@dataclass(frozen=True, slots=True)
class Body:
    text: str | None
    """None if it isn't text."""
    spelling: Spelling
    obstacle: str
    """Why saving this text would lose something: "masked", "binary" or "mixed". Else empty."""


def body_of(found: FoundFile) -> Body:
    data, masked = found.file.data, "masked" * (found.decision.verdict != "allow")
    if data is None:
        return Body(found.file.content, Spelling(), masked)
    if (stored := text_if_any(data)) is None:
        return Body(None, Spelling(), "binary")
    text = normalised(stored)
    exact = next((each for each in _SPELLINGS if each.encode(text) == data), None)
    return Body(text, exact or Spelling(), masked or "mixed" * (exact is None))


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
