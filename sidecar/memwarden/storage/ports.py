"""What an open store offers, port by port."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from memwarden.audit.chain import AuditSigner, AuditStore
from memwarden.core.embedding import EmbeddingModel, Vectors
from memwarden.core.erasure import Eraser, ErasureJobs, ErasurePermit
from memwarden.core.errors import Incapable
from memwarden.core.items import Item
from memwarden.core.keys import RootKeys
from memwarden.core.memory import Memory
from memwarden.core.records import (
    AuditSink,
    Match,
    Permit,
    Probe,
    QueryVector,
    RecordStore,
    Transaction,
)
from memwarden.core.values import Micros
from memwarden.knowledge.repository import GitPacks
from memwarden.storage.diagnostics import Diagnostic
from memwarden.storage.inventory import Holding, Inventory, Registry, RegistryEntry, StoreLocation
from memwarden.storage.outbox import Outbox

# The port for work on a whole database, which no caller's request can start.


@dataclass(frozen=True, slots=True)
class ModelState:
    model: str
    """The model that the stored vectors are made with."""
    moving_from: str = ""
    """Set while `reembed` hasn't finished."""


class ModelChanged(Incapable):
    def __init__(self) -> None:
        super().__init__(
            "the database was re-embedded with another model; restart the sidecar with that one",
            reason="EMBEDDING_MODEL_CHANGED",
        )


class Sweeper(Protocol):
    """What every record store does."""

    async def sweep(self, now: Micros, limit: int) -> int:
        """Hard-deletes up to `limit` each of receipts, removals and every org's expired items.

        Each transaction deletes a few items of one scope, and audits them. Returns how many rows
        went in all: unless that is 0, more may be left.
        """

    async def sizes(self, memories: Sequence[str]) -> dict[str, int]:
        """How many items each has in all orgs, counting expired ones until they are swept."""

    async def holds(self, memory: str, *, encrypted: bool) -> bool:
        """Whether any org has items in that Memory that are encrypted, or that aren't."""

    async def claim(self, name: str, value: str) -> str:
        """The value kept under that name, which is `value` if there was none."""


class Upkeep(Sweeper, Protocol):
    """What the SQL stores do besides."""

    async def read_clock(self) -> tuple[Micros | None, str]:
        """The server's time, if the database has a server, and the saved mark, or ""."""

    async def save_clock(self, old: str, new: str) -> None:
        """Replaces the mark, if it's still `old`."""

    async def tune(self) -> None:
        """Builds whatever indexes the data has grown to need."""

    async def claim_model(self, model: EmbeddingModel) -> ModelState:
        """The database's model, which becomes `model` if no item has been embedded yet."""

    async def begin_reembed(self, model: EmbeddingModel) -> int:
        """Makes `model` the only one that may write. Returns how many items are left to do."""

    def stale_items(self, model: EmbeddingModel, batch: int) -> AsyncIterator[list[Item]]: ...

    async def put_vectors(
        self, model: EmbeddingModel, done: Sequence[tuple[Item, Vectors | None]]
    ) -> None:
        """Skips an item whose content has been replaced or deleted meanwhile."""

    async def finish_reembed(self, model: EmbeddingModel) -> None: ...


# A store that is ready for use, by the ports that it serves.


class IndexLeg(Protocol):
    async def nearest(
        self, permit: Permit, probe: Probe, query: QueryVector
    ) -> tuple[list[Match], Probe]: ...


class SqlRecords(RecordStore, Protocol):
    index_of: Callable[[Memory], IndexLeg | None]
    """The vector index that a Memory is searched through. Only a home database has any."""


@dataclass(frozen=True, slots=True)
class OpenBackend:
    name: str
    """For the operator's messages. It holds no password."""
    records: RecordStore
    eraser: Eraser
    upkeep: Sweeper
    close: Callable[[], Awaitable[None]]
    inventory: Inventory


@dataclass(frozen=True, slots=True)
class OpenStore(OpenBackend):
    """A SQL store, which can also be the home database."""

    records: SqlRecords
    upkeep: Upkeep
    audit: AuditSink
    trail: AuditStore
    signer: AuditSigner
    root_keys: RootKeys
    erasure_jobs: ErasureJobs
    registry: Registry
    packs: GitPacks
    outbox: Outbox
    migrated: Sequence[str]
    """The migrations that opening it applied."""


# An eraser whose commits' audit records pass the signer, as every other commit's do.


class SigningEraser:
    def __init__(self, eraser: Eraser, signer: AuditSigner) -> None:
        self._eraser = eraser
        self._signer = signer

    async def orgs(self) -> list[str]:
        return await self._eraser.orgs()

    def items_of(self, erasure_permit: ErasurePermit, batch: int) -> AsyncIterator[list[Item]]:
        return self._eraser.items_of(erasure_permit, batch)

    async def remove(self, erasure_permit: ErasurePermit, now: Micros, commit: Transaction) -> None:
        with self._signer.storing(commit.audit) as sealed:
            await self._eraser.remove(erasure_permit, now, replace(commit, audit=sealed))

    async def scrub(self, erasure_permit: ErasurePermit) -> None:
        await self._eraser.scrub(erasure_permit)


# What a SQL database says of itself to someone who only reads.


@dataclass(slots=True)
class DatabaseDiagnostics:
    name: str
    pending: list[str] = field(default_factory=list)
    """The migrations that it needs."""
    notes: list[Diagnostic] = field(default_factory=list)
    """On what is particular to its kind."""
    settings: Mapping[str, str] = field(default_factory=dict)
    has_vectors: bool = False
    """Whether any item has been embedded, which ties it to a model."""
    masters: frozenset[str] = frozenset()
    """The ids of the master keys that wrap its keys."""
    holdings: list[Holding] = field(default_factory=list)
    entries: list[RegistryEntry] = field(default_factory=list)
    """The Memories that it remembers, as a home database."""
    audit_backends: list[StoreLocation] = field(default_factory=list)
