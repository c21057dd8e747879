"""Items that a change of their Memory's manifest left behind."""

from dataclasses import dataclass
from enum import StrEnum


class Cause(StrEnum):
    NAME = "name"
    TYPE = "type"
    TIER = "tier"
    BACKEND = "backend"


@dataclass(frozen=True, slots=True)
class Stranded:
    memory: str
    cause: Cause
    count: int | None
    """None if their store can't be reached."""
    advice: str
