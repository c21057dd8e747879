"""What the home database remembers of Memories, so that their items outlast a manifest."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from memwarden.domain.memory import Backend, BackendType, Memory
from memwarden.domain.scope import Tier

DATABASE_ID = "database_id"
"""The setting that tells one SQL database from another, whatever URL leads to it."""


@dataclass(frozen=True, slots=True)
class Location:
    """A record store. Its URL is a secret, so only the secret's name is here."""

    backend: Backend | None
    """None is the home database."""
    database_id: str

    def __str__(self) -> str:
        return str(self.backend or "the home database")

    @property
    def is_redis(self) -> bool:
        return self.backend is not None and self.backend.type == BackendType.REDIS

    def matches(self, other: "Location | None") -> bool:
        """Redis may keep nothing over a restart, so it's known by its address or its secret."""
        return other is not None and (
            self.database_id == other.database_id
            or (self.is_redis and self.backend == other.backend)
        )


@dataclass(frozen=True, slots=True)
class Entry:
    """One version of a Memory's manifest, with the store in which it was served."""

    digest: str
    memory: str
    manifest: str
    """As JSON."""
    location: Location
    built_in: bool
    changed: bool
    """Its items may have been stored under another type, other tiers or other orgs."""
    served: bool = False
    """A running sidecar has a lease on it."""


@dataclass(frozen=True, slots=True)
class Version:
    """An entry, with the Memory that its manifest declares."""

    entry: Entry
    memory: Memory

    @property
    def outlasts_built_in(self) -> bool:
        """A built-in Memory that replaces a manifest mustn't silently lift its restrictions."""
        memory = self.memory
        has_access_list = memory.readable_by is not None or memory.writable_by is not None
        return self.entry.location.backend is None and (bool(memory.policies) or has_access_list)

    def is_in(self, location: Location | None) -> bool:
        return self.entry.location.matches(location)

    def admits(self, org: str) -> bool:
        return self.memory.orgs is None or org in self.memory.orgs

    def may_hold(self, org: str | None) -> bool:
        return not org or self.entry.changed or self.admits(org)


@dataclass(frozen=True, slots=True)
class Holding:
    """The items of one org in one tier of a Memory, with expired ones until they are swept."""

    memory: str
    org: str
    tier: Tier
    count: int
    without_vectors: int = 0
    unwatched: int = 0


class Registry(Protocol):
    """The home database's list of Memories, which all its sidecars share."""

    async def read(self) -> tuple[list[Entry], list[Location]]:
        """The entries, oldest first; and the former backends that still hold audit records."""

    async def lease(self, sidecar: str, entries: Sequence[Entry], seconds: float) -> None:
        """Adds the entries, and makes them the only ones that this sidecar serves."""

    async def forget(self, digests: Collection[str]) -> None:
        """Spares an entry that a sidecar has begun to serve meanwhile."""

    async def add_audit_backend(self, location: Location) -> None: ...

    async def forget_audit_backend(self, location: Location) -> None: ...


class Inventory(Protocol):
    """What a record store holds, in names and numbers."""

    async def database_id(self) -> str: ...

    async def memories(self) -> frozenset[str]:
        """Those that hold items or files."""

    async def holdings(self, memory: str, org: str | None, *, thorough: bool) -> list[Holding]:
        """That org's and the system tier's, or with None everyone's.

        Unless `thorough`, a store leaves out whatever it would need a long scan for.
        """

    async def has_audit_records(self) -> bool: ...
