"""A ground for taking two cards for one scenario, or for keeping them apart."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

_SHOWN = 4


class Bearing(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    VETOES = "vetoes"


@dataclass(frozen=True, slots=True)
class Signal:
    name: str
    """An anchor's name, or another ground such as title, steps, values, cautions or fields."""
    bearing: Bearing
    detail: str = ""


def listed(values: Iterable[str]) -> str:
    first = sorted(set(values))
    return ", ".join(each[:80] for each in first[:_SHOWN]) + ", ..." * (len(first) > _SHOWN)


def against(ours: Iterable[str], theirs: Iterable[str]) -> str:
    """It reads the same whichever card comes first."""
    return " against ".join(sorted((listed(ours), listed(theirs))))
