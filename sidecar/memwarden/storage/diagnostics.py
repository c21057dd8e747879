"""What `memwarden doctor` finds. No text may hold a secret or anything that was stored."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

_SOON_DAYS = 14


class CheckOutcome(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"
    """It rests on something that failed."""


@dataclass(frozen=True, slots=True)
class Diagnostic:
    outcome: CheckOutcome
    text: str


def ok(text: str) -> Diagnostic:
    return Diagnostic(CheckOutcome.OK, text)


def warn(text: str) -> Diagnostic:
    return Diagnostic(CheckOutcome.WARN, text)


def fail(text: str) -> Diagnostic:
    return Diagnostic(CheckOutcome.FAIL, text)


def skip(text: str) -> Diagnostic:
    return Diagnostic(CheckOutcome.SKIP, text)


def validity(name: str, start: datetime, end: datetime) -> Diagnostic:
    """Of a certificate. One that lasts only hours is near its end only in its last fifth."""
    now, until = datetime.now(UTC), f"{end:%Y-%m-%d %H:%M} UTC"
    if now > end:
        return fail(f"{name} expired at {until}. Renew it.")
    if now < start:
        return fail(f"{name} isn't valid before {start:%Y-%m-%d %H:%M} UTC. Check the clocks.")
    if (end - now).days < _SOON_DAYS and end - now < (end - start) / 5:
        return warn(f"{name} expires at {until}. Renew it.")
    return ok(f"{name} is valid until {until}")
