"""Keeps the home database's registry of Memories in step with this sidecar's manifests.

A sidecar leases the version of each manifest that it serves. A version with no lease is forgotten
once another has taken its place in the same store, or once that store holds nothing of it.
"""

import asyncio
import hashlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from uuid import uuid4

import orjson
from pydantic import ValidationError

from memwarden.app.catalog import LoadedCatalog
from memwarden.app.links import Link
from memwarden.app.manifests import Manifest
from memwarden.domain.memory import Memory, PolicyRef
from memwarden.domain.remembered import Entry, Inventory, Location, Registry, Version
from memwarden.domain.scope import Tier

_LEASE_SECONDS = 30.0
_RENEW_SECONDS = 10.0
_UNREADABLE = PolicyRef("(those of a newer memwarden's manifest)")


def version_of(entry: Entry) -> Version:
    """A manifest that can't be read gets a policy that is never loaded, so its items are kept."""
    namespace, _, name = entry.memory.partition("/")
    try:
        memory = Manifest.model_validate(orjson.loads(entry.manifest)).memory(namespace)
    except ValidationError:
        memory = Memory(name, namespace, tiers=tuple(Tier), policies=(_UNREADABLE,))
    return Version(entry, memory)


class Remembered:
    def __init__(self, registry: Registry) -> None:
        self.versions: Sequence[Version] = ()
        """Oldest first."""
        self.audit_backends: Sequence[Location] = ()
        self._by_memory: dict[str, list[Version]] = {}
        self._registry = registry
        self._sidecar = uuid4().hex
        self._leased: set[str] = set()
        self._renew_at = 0.0
        self._leasing = asyncio.Lock()
        self._readings = itertools.count(1)
        self._latest = 0

    def of(self, memory_id: str, location: Location | None = None) -> list[Version]:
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
            Version(each, known[each.digest]) if each.digest in known else version_of(each)
            for each in entries
        ]
        self._by_memory = {}
        for version in self.versions:
            self._by_memory.setdefault(version.entry.memory, []).append(version)

    async def lease(self, served: Callable[[], tuple[LoadedCatalog, Iterable[Link]]]) -> None:
        """Writes only if what is `served` has changed, or the leases need renewing."""
        async with self._leasing:
            catalog, links = served()  # a reload may have come while the lock was awaited
            entries = {e.digest: e for link in links for e in self._entries(catalog, link)}
            listed = {each.entry.digest for each in self.versions if each.entry.served}
            is_current = entries.keys() == self._leased and self._leased <= listed
            if not is_current or time.monotonic() > self._renew_at:
                await self._lease(list(entries.values()))

    async def release(self) -> None:
        async with self._leasing:
            await self._lease([])

    async def forget_emptied(self, inventory: Inventory, location: Location) -> None:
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

    async def _lease(self, entries: Sequence[Entry]) -> None:
        began = time.monotonic()
        await self._registry.lease(self._sidecar, entries, _LEASE_SECONDS)
        self._leased, self._renew_at = {each.digest for each in entries}, began + _RENEW_SECONDS
        await self.read()
        if replaced := [each.entry.digest for each in self.versions if self._is_replaced(each)]:
            await self._registry.forget(replaced)
            await self.read()

    def _is_replaced(self, old: Version) -> bool:
        return not old.entry.served and any(
            new.entry.served and not (new.entry.built_in and old.outlasts_built_in)
            for new in self.of(old.entry.memory, old.entry.location)
        )

    def _entries(self, catalog: LoadedCatalog, link: Link) -> Iterator[Entry]:
        """A backend that was never opened holds nothing. One that is down is where it last was."""
        for memory in link.memories:
            earlier = (each.entry.location for each in reversed(self.of(memory.id)))
            location = link.location or next(
                (e for e in earlier if e.backend == link.backend), None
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
            yield Entry(digest, memory.id, manifest, location, built_in, changed)


def _layout(memory: Memory) -> object:
    """What decides where its items are, and in what form."""
    return memory.type, memory.tiers, memory.orgs, memory.has_vectors
