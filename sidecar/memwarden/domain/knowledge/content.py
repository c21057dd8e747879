"""A file's bytes as the text that the gate judges."""

import re
from dataclasses import dataclass

from memwarden.domain.errors import Invalid
from memwarden.domain.knowledge.paths import is_attributes, is_markdown, skill_of
from memwarden.text import decode, encoding_of, normalised

_ATTRIBUTE_LINE_BYTES = 2047
_WORDS = re.compile(rb"[\x20-\x7e]{6,}|(?:[\x20-\x7e]\x00){6,}")
_LEGIBLE = r"[^\x00-\x08\x0e-\x1f\x7f\ufeff\ufffd]"
_RUN = re.compile(f"{_LEGIBLE}+")
_LONG_RUN = re.compile(f"{_LEGIBLE}{{8,}}")  # an image is full of shorter ones


@dataclass(frozen=True, slots=True)
class Content:
    text: str
    """Without a byte order mark, and with \\n ending its lines. For an asset, its legible runs."""
    is_asset: bool = False
    is_wide: bool = False
    """Text in UTF-16 or UTF-32."""
    other_text: str = ""
    """What else a program that is given the bytes can read in them. It has to pass the gate too.

    Nearly any bytes are valid UTF-16, so plain ASCII after a byte order mark is gibberish in
    `text`, and yet `cat` and `grep` show it.
    """


def content_of(field: str, path: str, data: bytes) -> Content:
    try:
        text = normalised(decode(data))
    except ValueError as error:
        if may_be_asset(path):
            return _asset(data)
        raise Invalid(field, f"isn't text, and isn't a skill's asset: {error}") from None
    if encoding_of(data).startswith("utf-8"):
        return Content(text)
    other = "" if text.isascii() else _other_text(_narrow_readings(data), _RUN, text)
    return Content(text, is_wide=True, other_text=other)


def _asset(data: bytes) -> Content:
    text = "\n".join(run.replace(b"\0", b"").decode() for run in _WORDS.findall(data))
    readings = _narrow_readings(data)
    # With a byte order mark an editor opens it as text, whatever is broken in it.
    if (encoding := encoding_of(data)) in ("utf-16", "utf-32"):
        readings.append(data.decode(encoding, "replace"))
    return Content(text, is_asset=True, other_text=_other_text(readings, _LONG_RUN, text))


def _narrow_readings(data: bytes) -> list[str]:
    """As UTF-8. A NUL ends a word for `strings`, and a terminal or a shell skips it."""
    return [each.decode(errors="replace") for each in (data, data.replace(b"\0", b""))]


def _other_text(readings: list[str], legible: re.Pattern[str], text: str) -> str:
    runs = dict.fromkeys(run for each in readings for run in legible.findall(each))
    known = set(text.split("\n"))
    return normalised("\n".join(run for run in runs if run not in known))


def may_be_asset(path: str) -> bool:
    """Only a skill may hold what isn't text, and then not as Markdown."""
    return bool(skill_of(path)) and not is_markdown(path)


def check_attributes(field: str, path: str, data: bytes) -> None:
    """A git that checks what it fetches would refuse the whole repository over one such line."""
    for number, line in enumerate(data.split(b"\n") if is_attributes(path) else (), 1):
        if len(line) > (most := _ATTRIBUTE_LINE_BYTES):
            problem = f"is over git's limit of {most} bytes on line {number}"
            raise Invalid(field, problem, limit=most)
