"""The rows of the registry of Memories, which are alike in both SQL stores."""

from collections.abc import Iterable
from typing import Any

from memwarden.domain.memory import Backend
from memwarden.domain.remembered import Entry, Holding, Location
from memwarden.domain.scope import Tier

LOCATION_COLUMNS = "backend_type, backend_secret, database_id"
ENTRY_COLUMNS = f"digest, memory, manifest, built_in, changed, {LOCATION_COLUMNS}"


def location_row(location: Location) -> tuple[str, str, str]:
    backend = location.backend or Backend("")
    return str(backend.type), backend.secret, location.database_id


def location_of(row: Iterable[str]) -> Location:
    kind, secret, database_id = row
    return Location(Backend(kind, secret) if secret else None, database_id)


def entry_row(entry: Entry) -> tuple[str | bool, ...]:
    own = (entry.digest, entry.memory, entry.manifest, entry.built_in, entry.changed)
    return (*own, *location_row(entry.location))


def entry_of(row: Iterable[Any]) -> Entry:
    """From ENTRY_COLUMNS, and then whether it's served."""
    digest, memory, manifest, built_in, changed, *location, served = row
    flags = map(bool, (built_in, changed, served))
    return Entry(digest, memory, manifest, location_of(location), *flags)


def holding_of(row: Iterable[Any]) -> Holding:
    memory, org, tier, *counts = row
    return Holding(memory, org, Tier(tier), *map(int, counts))
