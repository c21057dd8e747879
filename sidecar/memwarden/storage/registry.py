"""Keeps the registry of Memories in step with the manifests, and tells of retired Memories.

A sidecar leases the version of each manifest that it serves. A version with no lease is forgotten
once another has replaced it in the same store, or once that store holds nothing of it.
"""

import asyncio
import contextlib
import hashlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

import orjson
from pydantic import ValidationError

from memwarden.core.errors import Incapable, Unavailable
from memwarden.core.memory import Backend, Declared, Memory, PolicyRef, merged
from memwarden.core.placement import PolicyMissing, Stranded
from memwarden.core.scopes import Tier
from memwarden.memory.manifests.catalog import LoadedCatalog
from memwarden.memory.manifests.model import Manifest
from memwarden.storage.inventory import (
    Inventory,
    ItemCounts,
    MemoryVersion,
    RegistryEntry,
    Serving,
    StoreLocation,
    stranded_items,
)
from memwarden.storage.sql.home import Registry
from memwarden.storage.store_connections import PENDING, StoreConnection

_LEASE_SECONDS = 30.0
_RENEW_SECONDS = 10.0
_UNREADABLE = PolicyRef("(those of a newer memwarden's manifest)")
_NO_MANIFEST = "no manifest has this name any more"
_OTHER_DATABASE = "its secret now leads to another database than the one that was used"


def version_of(entry: RegistryEntry) -> MemoryVersion:
    """A manifest that can't be read gets a policy that is never loaded, so its items are kept."""
    namespace, _, name = entry.memory.partition("/")
    try:
        memory = Manifest.model_validate(orjson.loads(entry.manifest)).memory(namespace)
    except ValidationError:
        memory = Memory(name, namespace, tiers=tuple(Tier), policies=(_UNREADABLE,))
    return MemoryVersion(entry, memory)


class MemoryRegistry:
    def __init__(self, registry: Registry) -> None:
        self.versions: Sequence[MemoryVersion] = ()
        """Oldest first."""
        self.audit_backends: Sequence[StoreLocation] = ()
        self._by_memory: dict[str, list[MemoryVersion]] = {}
        self._registry = registry
        self._sidecar = uuid4().hex
        self._leased: set[str] = set()
        self._renew_at = 0.0
        self._leasing = asyncio.Lock()
        self._readings = itertools.count(1)
        self._latest = 0

    def of(self, memory_id: str, location: StoreLocation | None = None) -> list[MemoryVersion]:
        found = self._by_memory.get(memory_id, [])
        return [each for each in found if location is None or each.is_in(location)]

    async def read(self) -> None:
        number = next(self._readings)
        entries, audit_backends = await self._registry.read()
        if number < self._latest:  # a later reading came back first
            return
        known = {each.entry.digest: each.memory for each in self.versions}
        self._latest, self.audit_backends = number, audit_backends
        self.versions = [
            MemoryVersion(each, known[each.digest]) if each.digest in known else version_of(each)
            for each in entries
        ]
        self._by_memory = {}
        for version in self.versions:
            self._by_memory.setdefault(version.entry.memory, []).append(version)

    async def lease(
        self, served: Callable[[], tuple[LoadedCatalog, Iterable[StoreConnection]]]
    ) -> None:
        """Writes only if what is `served` has changed, or the leases need renewing."""
        async with self._leasing:
            catalog, connections = served()  # a reload may have come while the lock was awaited
            entries = {e.digest: e for each in connections for e in self._entries(catalog, each)}
            listed = {each.entry.digest for each in self.versions if each.entry.served}
            is_current = entries.keys() == self._leased and self._leased <= listed
            if not is_current or time.monotonic() > self._renew_at:
                await self._lease(list(entries.values()))

    async def release(self) -> None:
        async with self._leasing:
            await self._lease([])

    async def forget_emptied(self, inventory: Inventory, location: StoreLocation) -> None:
        """Forgets the Memories that nobody serves in that store, and that hold nothing there."""
        unserved = [v.entry for v in self.versions if v.is_in(location) and not v.entry.served]
        kept_for_audit = list(filter(location.matches, self.audit_backends))
        if not unserved and not kept_for_audit:
            return
        found = await inventory.memories()
        emptied = [each.digest for each in unserved if each.memory not in found]
        if location.backend and await inventory.has_audit_records():
            if emptied:
                await self._registry.add_audit_backend(location)
        else:
            for each in kept_for_audit:
                await self._registry.forget_audit_backend(each)
        if emptied:
            await self._registry.forget(emptied)
        await self.read()

    async def _lease(self, entries: Sequence[RegistryEntry]) -> None:
        began = time.monotonic()
        await self._registry.lease(self._sidecar, entries, _LEASE_SECONDS)
        self._leased, self._renew_at = {each.digest for each in entries}, began + _RENEW_SECONDS
        await self.read()
        if replaced := [each.entry.digest for each in self.versions if self._is_replaced(each)]:
            await self._registry.forget(replaced)
            await self.read()

    def _is_replaced(self, old: MemoryVersion) -> bool:
        return not old.entry.served and any(
            new.entry.served and not (new.entry.built_in and old.outlasts_built_in)
            for new in self.of(old.entry.memory, old.entry.location)
        )

    def _entries(
        self, catalog: LoadedCatalog, connection: StoreConnection
    ) -> Iterator[RegistryEntry]:
        """A backend that was never opened holds nothing. One that is down is where it last was."""
        for memory in connection.memories:
            earlier = (each.entry.location for each in reversed(self.of(memory.id)))
            location = connection.location or next(
                (e for e in earlier if e.backend == connection.backend), None
            )
            if location is None:
                continue
            manifest, built_in = catalog.manifests[memory.id], memory.id not in catalog.written
            parts = [memory.id, manifest, built_in, str(location), location.database_id]
            digest = hashlib.sha256(orjson.dumps(parts)).hexdigest()
            changed = any(
                each.entry.changed or _layout(each.memory) != _layout(memory)
                for each in self.of(memory.id, location)
            )
            yield RegistryEntry(digest, memory.id, manifest, location, built_in, changed)


def _layout(memory: Memory) -> object:
    """What decides where its items are, and in what form."""
    return memory.type, memory.tiers, memory.orgs, memory.has_vectors


@dataclass(frozen=True, slots=True)
class MemoryHistory:
    """What the registry and the open stores say of what manifests once named."""

    catalog: LoadedCatalog
    loaded: frozenset[str]
    """The policies that this sidecar has."""
    remembered: MemoryRegistry
    connections: Mapping[Backend | None, StoreConnection]

    def governing(self, connection: StoreConnection, memory_id: str) -> Memory:
        """As Placement's."""
        memory = self.catalog.governing(memory_id)
        serving = self._serving(memory_id)
        versions = self.remembered.of(memory_id, connection.location)
        policies = merged((*memory.policies, *(p for v in versions for p in v.memory.policies)))
        if not (serving and connection.location and connection.location.matches(serving.location)):
            last = versions[-1].memory if versions else memory
            backend = last.backend if last.store == connection.backend else connection.backend
            memory = replace(last, backend=backend, policies=policies, retired=True)
        elif serving.built_in:
            memory = replace(memory, policies=policies)
        if missing := [p.name for p in memory.policies if not (p.shadow or self._has(p))]:
            raise PolicyMissing(f"{missing[0]} governs some of the items, and isn't loaded")
        return memory

    def inherited(self) -> dict[str, tuple[PolicyRef, ...]]:
        """The loaded policies that each built-in Memory keeps from a manifest of its name."""
        kept: dict[str, tuple[PolicyRef, ...]] = {}
        for version in self.remembered.versions:
            memory = version.memory
            if version.outlasts_built_in and memory.id not in self.catalog.written:
                loaded = filter(self._has, memory.policies)
                kept[memory.id] = merged((*kept.get(memory.id, ()), *loaded))
        return kept

    def unreached(self, org: str | None, memory: str | None) -> Iterator[tuple[StoreLocation, str]]:
        """Each store that may hold such items and isn't open, with why."""
        for version in self.remembered.versions:
            if memory in (None, version.entry.memory) and version.may_hold(org):
                yield from self._unless_open(version.entry.location)

    def unreached_audit(self, org: str | None) -> Iterator[tuple[StoreLocation, str]]:
        yield from (each for each in self.unreached(org, None) if not each[0].is_redis)
        for location in self.remembered.audit_backends:
            yield from self._unless_open(location)

    def may_hold(self, connection: StoreConnection, memory_id: str) -> bool:
        return memory_id in connection.found or any(
            version.is_in(connection.location) for version in self.remembered.of(memory_id)
        )

    def undeclared(self) -> list[Declared]:
        """As Placement's."""
        ids = {each.entry.memory for each in self.remembered.versions}
        ids = ids.union(*(connection.found for connection in self.connections.values()))
        found = []
        for id in sorted(ids - {each.memory.id for each in self.catalog.all_declared(None)}):
            namespace, _, name = id.partition("/")
            policies = (p for each in self.remembered.of(id) for p in each.memory.policies)
            memory = Memory(name, namespace, policies=merged(filter(self._has, policies)))
            found.append(Declared(memory, _NO_MANIFEST))
        return found

    def retired(self) -> Iterator[Declared]:
        """Each Memory once for each store in which it may hold items that no sidecar serves."""
        seen: set[str] = set()
        for connection in self.connections.values():
            location = connection.location
            if location is None or location.database_id in seen:
                continue
            seen.add(location.database_id)
            here = {v.entry.memory for v in self.remembered.versions if v.is_in(location)}
            for id in sorted(connection.found | here):
                if id in self.catalog.failures or self._is_served(id, location):
                    continue
                try:
                    yield Declared(self.governing(connection, id))
                except Incapable as refusal:
                    yield _failed(id, refusal.message)
        for version in self.remembered.versions:
            for location, why in self._unless_open(version.entry.location):
                if not version.entry.served:
                    yield _failed(version.entry.memory, f"{location}, which it used: {why}")

    async def stranded(self, org: str, memory_id: str) -> list[Stranded]:
        """As Placement's."""
        serving, known = self._serving(memory_id), self.remembered.of(memory_id)
        if serving is None and any(each.entry.served for each in known):
            return []  # it's another sidecar's
        admitted = serving is not None or any(each.admits(org) for each in known)
        counted: dict[StoreLocation, Sequence[ItemCounts]] = {}

        async def count(connection: StoreConnection) -> None:
            if connection.store and (location := connection.location):
                is_own = serving is not None and location.matches(serving.location)
                changed = any(each.entry.changed for each in known if each.is_in(location))
                thorough = changed if is_own else location.is_redis
                with contextlib.suppress(Unavailable):
                    found = await connection.store.inventory.item_counts(
                        memory_id, org, thorough=thorough
                    )
                    # The system tier is shown only to the orgs that could read it.
                    counted[location] = [h for h in found if h.org == org or admitted]

        stores = [each for each in self.connections.values() if self.may_hold(each, memory_id)]
        await asyncio.gather(*map(count, stores))
        in_order = dict(sorted(counted.items(), key=lambda each: str(each[0])))
        shown = [each for each in known if each.entry.served or each.admits(org)]
        return list(stranded_items(serving, shown, in_order))

    def _serving(self, memory_id: str) -> Serving | None:
        if (memory := self.catalog.served(memory_id)) is None:
            return None
        connection = self.connections.get(memory.store)
        location = connection.location if connection else None
        return Serving(memory, location, memory_id not in self.catalog.written)

    def _is_served(self, memory_id: str, location: StoreLocation) -> bool:
        serving = self._serving(memory_id)
        versions = self.remembered.of(memory_id, location)
        is_ours = serving is not None and location.matches(serving.location)
        return is_ours or any(each.entry.served for each in versions)

    def _unless_open(self, location: StoreLocation) -> Iterator[tuple[StoreLocation, str]]:
        if not any(location.matches(each.location) for each in self.connections.values()):
            connection = self.connections.get(location.backend)
            status = connection.status() if connection else PENDING
            yield location, status.reason or _OTHER_DATABASE

    def _has(self, policy: PolicyRef) -> bool:
        return policy.package in self.loaded


def _failed(memory_id: str, reason: str) -> Declared:
    namespace, _, name = memory_id.partition("/")
    return Declared(Memory(name, namespace), reason)
