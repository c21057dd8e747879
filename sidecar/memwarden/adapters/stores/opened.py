"""A store that is ready for use, by the ports that it serves."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from memwarden.adapters.stores.shelves import PackStore
from memwarden.domain.audit_chain import AuditStore
from memwarden.domain.audit_seal import Notary
from memwarden.domain.erasure import Eraser, Journal
from memwarden.domain.outbox import Outbox
from memwarden.domain.records import AuditSink, RecordStore
from memwarden.domain.remembered import Inventory, Registry
from memwarden.domain.sealing import Vault
from memwarden.domain.upkeep import Sweeper, Upkeep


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

    upkeep: Upkeep
    audit: AuditSink
    trail: AuditStore
    notary: Notary
    vault: Vault
    journal: Journal
    registry: Registry
    packs: PackStore
    outbox: Outbox
    migrated: Sequence[str]
    """The migrations that opening it applied."""
