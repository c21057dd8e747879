"""What a SQL database says of itself to someone who only reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from memwarden.domain.diagnosis import Note
from memwarden.domain.remembered import Entry, Holding, Location


@dataclass(slots=True)
class Examined:
    name: str
    pending: list[str] = field(default_factory=list)
    """The migrations that it needs."""
    notes: list[Note] = field(default_factory=list)
    """On what is particular to its kind."""
    settings: Mapping[str, str] = field(default_factory=dict)
    has_vectors: bool = False
    """Whether any item has been embedded, which ties it to a model."""
    masters: frozenset[str] = frozenset()
    """The ids of the master keys that wrap its keys."""
    holdings: list[Holding] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)
    """The Memories that it remembers, as a home database."""
    audit_backends: list[Location] = field(default_factory=list)
