"""Calendar builtins. An instant is nanoseconds since the epoch, alone or as [instant, zone].

Times are formatted and parsed by Go's layouts, which spell out 2006-01-02 15:04:05 -0700.
"""

import calendar
import re
from datetime import UTC, datetime, timedelta, tzinfo
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

from memwarden.policy.builtins.values import Undefined, integer, string

_SECOND = 10**9
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY = 86400 * _SECOND
_UNITS = {
    "ns": 1,
    "us": 1000,
    "µs": 1000,
    "μs": 1000,
    "ms": 10**6,
    "s": _SECOND,
    "m": 60 * _SECOND,
    "h": 3600 * _SECOND,
    "d": _DAY,
    "w": 7 * _DAY,
    "y": 365 * _DAY,
}
_PART = re.compile(rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(_UNITS)})")
_NAMED = {
    "ANSIC": "Mon Jan _2 15:04:05 2006",
    "UnixDate": "Mon Jan _2 15:04:05 MST 2006",
    "RubyDate": "Mon Jan 02 15:04:05 -0700 2006",
    "RFC822": "02 Jan 06 15:04 MST",
    "RFC822Z": "02 Jan 06 15:04 -0700",
    "RFC850": "Monday, 02-Jan-06 15:04:05 MST",
    "RFC1123": "Mon, 02 Jan 2006 15:04:05 MST",
    "RFC1123Z": "Mon, 02 Jan 2006 15:04:05 -0700",
    "RFC3339": "2006-01-02T15:04:05Z07:00",
    "RFC3339Nano": "2006-01-02T15:04:05.999999999Z07:00",
}
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
_NAMES = {
    "January": _MONTHS,
    "Jan": tuple(name[:3] for name in _MONTHS),
    "Monday": _WEEKDAYS,
    "Mon": tuple(name[:3] for name in _WEEKDAYS),
}
# Each number's meaning, its format, and the text that it is read from.
_NUMBERS = {
    "2006": ("year", "04", r"\d{4}"),
    "06": ("short_year", "02", r"\d\d"),
    "01": ("month", "02", r"\d\d"),
    "1": ("month", "", r"\d\d?"),
    "02": ("day", "02", r"\d\d"),
    "_2": ("day", "2", r" ?\d\d?"),
    "2": ("day", "", r"\d\d?"),
    "15": ("hour", "02", r"\d\d?"),
    "03": ("hour12", "02", r"\d\d"),
    "3": ("hour12", "", r"\d\d?"),
    "04": ("minute", "02", r"\d\d"),
    "4": ("minute", "", r"\d\d?"),
    "05": ("second", "02", r"\d\d"),
    "5": ("second", "", r"\d\d?"),
}
_ELEMENT = re.compile(
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|2006|__2|002|_2(?!006)|0[1-6]|15|[1-5]|PM|pm"
    r"|[-Z]07(?:0000|:00:00|00|:00)?|[.,](?:0+|9+)(?![0-9]))"
)
_FRACTION = r"(?:[.,]\d+)?"


def zone(name: str) -> tzinfo | None:
    """None is the machine's own."""
    if name in ("", "UTC", "Local"):
        return None if name == "Local" else UTC
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise Undefined from None


def _moment(value: Any) -> tuple[datetime, int]:
    """The whole second in its zone, and the nanoseconds past it."""
    parts = value if isinstance(value, list) else [value]
    if not parts:
        raise Undefined
    if len(parts) > 2:
        string(parts[2])
    seconds, nanos = divmod(integer(parts[0]), _SECOND)
    where = zone(string(parts[1])) if len(parts) > 1 else UTC
    return (_EPOCH + timedelta(seconds=seconds)).astimezone(where), nanos


def _instant(when: datetime, nanos: int) -> int:
    total = (when - _EPOCH) // timedelta(seconds=1) * _SECOND + nanos
    if not -(2**63) <= total < 2**63:
        raise Undefined
    return total


def date(value: Any) -> tuple[int, ...]:
    return _moment(value)[0].timetuple()[:3]


def clock(value: Any) -> tuple[int, ...]:
    return _moment(value)[0].timetuple()[3:6]


def weekday(value: Any) -> str:
    return _WEEKDAYS[_moment(value)[0].weekday()]


def add_date(value: Any, years: Any, months: Any, days: Any) -> int:
    when, nanos = _moment([value])
    year, month = divmod((when.year + integer(years)) * 12 + when.month - 1 + integer(months), 12)
    try:
        # As in Go, a day past the month's end runs on into the next month.
        first = when.replace(year=year, month=month + 1, day=1)
        return _instant(first + timedelta(days=when.day - 1 + integer(days)), nanos)
    except (ValueError, OverflowError):
        raise Undefined from None


def diff(one: Any, other: Any) -> list[int]:
    first = _moment(one)[0]
    early, late = sorted(
        [first, _moment(other)[0].astimezone(first.tzinfo)], key=datetime.timestamp
    )
    parts = [b - a for a, b in zip(early.timetuple()[:6], late.timetuple()[:6], strict=True)]
    sizes = (0, 12, calendar.monthrange(early.year, early.month)[1], 24, 60, 60)
    for i in range(5, 0, -1):
        if parts[i] < 0:
            parts[i] += sizes[i]
            parts[i - 1] -= 1
    return parts


def parse_duration_ns(value: Any) -> int:
    text = string(value)
    negative = text.startswith("-")
    text = text[1:] if text.startswith(("-", "+")) else text
    total = position = 0
    while text != "0" and (position < len(text) or not text):
        if not (part := _PART.match(text, position)):
            raise Undefined
        total += int(Fraction(part[1]) * _UNITS[part[2]])
        position = part.end()
    if total >= 2**63 + negative:
        raise Undefined
    return -total if negative else total


def _split(layout: str) -> list[str]:
    """Literal text and elements, in turn."""
    parts = _ELEMENT.split(_NAMED.get(layout, layout))
    if "002" in parts or "__2" in parts:
        raise NotImplementedError
    return parts


def format_time(value: Any) -> str:
    when, nanos = _moment(value)
    layout = value[2] if isinstance(value, list) and len(value) > 2 else ""
    parts = _split(layout or "RFC3339Nano")
    parts[1::2] = (_write(element, when, nanos) for element in parts[1::2])
    return "".join(parts)


def _write(element: str, when: datetime, nanos: int) -> str:
    if element in _NUMBERS:
        meaning, style, _ = _NUMBERS[element]
        derived = {"short_year": when.year % 100, "hour12": when.hour % 12 or 12}
        return format(derived[meaning] if meaning in derived else getattr(when, meaning), style)
    if element in _NAMES:
        return _NAMES[element][when.month - 1 if element[0] == "J" else when.weekday()]
    if element in ("PM", "pm"):
        return element if when.hour >= 12 else element.replace("P", "A").replace("p", "a")
    if element == "MST":
        return when.tzname() or ""
    if element[0] in ".,":
        digits = f"{nanos:09}"[: len(element) - 1]
        digits = digits.rstrip("0") if element[1] == "9" else digits
        return digits and element[0] + digits
    offset = (when.utcoffset() or timedelta()) // timedelta(seconds=1)
    if element[0] == "Z" and not offset:
        return "Z"
    fields = iter([abs(offset) // 3600, abs(offset) // 60 % 60, abs(offset) % 60])
    return "-+"[offset >= 0] + re.sub(r"\d\d", lambda _: f"{next(fields):02}", element[1:])


def parse_ns(layout: Any, value: Any) -> int:
    parts, text = _split(string(layout)), string(value)
    read = {"year": 0, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
    position = 0
    for i, part in enumerate(parts):
        pattern = _pattern(part, parts[i + 2 : i + 3]) if i % 2 else _literal(part)
        if not (match := re.compile(pattern, re.ASCII).match(text, position)):
            raise Undefined
        if i % 2:
            read |= _read(part, match[0])
        position = match.end()
    if position < len(text):
        raise Undefined
    return _parsed_instant(read)


def _literal(text: str) -> str:
    return "(?: +|\\Z)".join(map(re.escape, re.split(" +", text)))


def _pattern(element: str, following: list[str]) -> str:
    if element in _NUMBERS:
        meaning, _, pattern = _NUMBERS[element]
        # Seconds may have a fraction that the layout doesn't mention.
        spelled = following and following[0][0] in ".,"
        return pattern + (_FRACTION if meaning == "second" and not spelled else "")
    if element in _NAMES:
        return f"(?i:{'|'.join(_NAMES[element])})"
    if element[0] in ".,":
        return _FRACTION if element[1] == "9" else rf"[.,]\d{{{len(element) - 1}}}"
    if element[0] in "-Z":
        return "Z|" * (element[0] == "Z") + "[-+]" + re.sub(r"\d", r"\\d", element[1:])
    return {"PM": "[AP]M", "pm": "[ap]m", "MST": r"[-+A-Za-z][-+\w]*"}[element]


def _read(element: str, text: str) -> dict[str, int]:
    whole, _, fraction = text.replace(",", ".").partition(".")
    read = {"nanos": int(fraction[:9].ljust(9, "0"))} if fraction else {}
    if element in _NUMBERS:
        meaning, number = _NUMBERS[element][0], int(whole)
        if meaning == "short_year":
            return {"year": number + (1900 if number >= 69 else 2000)}
        if meaning == "hour12" and number > 12:
            raise Undefined
        read[meaning.removesuffix("12")] = number
    elif element[0] == "J":
        read["month"] = _NAMES[element].index(text.title()) + 1
    elif element in ("PM", "pm"):
        read["afternoon"] = text[0] in "Pp"
    elif element == "MST" and text not in ("UTC", "GMT"):
        # What another abbreviation means to Go depends on the machine's own zone.
        raise NotImplementedError
    elif element[0] in "-Z" and text != "Z":
        hours, minutes, seconds, *_ = *map(int, re.findall(r"\d\d", text)), 0, 0
        if hours > 24 or minutes > 60 or seconds > 60:
            raise Undefined
        read["offset"] = (hours * 3600 + minutes * 60 + seconds) * (-1 if text[0] == "-" else 1)
    return read


def _parsed_instant(read: dict[str, int]) -> int:
    hour = read["hour"]
    if "afternoon" in read and hour <= 12:
        hour = hour % 12 + 12 * read["afternoon"]
    try:
        day = datetime(read["year"], read["month"], read["day"], tzinfo=UTC)
        when = day.replace(hour=hour, minute=read["minute"], second=read["second"])
    except ValueError:
        raise Undefined from None
    return _instant(when, read.get("nanos", 0) - read.get("offset", 0) * _SECOND)
