"""What the registry and the open stores say of Memories and backends that manifests once named."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from memwarden.app.catalog import LoadedCatalog
from memwarden.app.links import PENDING, Link
from memwarden.app.remembered import Remembered
from memwarden.domain.errors import Incapable, Unavailable
from memwarden.domain.memory import Backend, Declared, Memory, PolicyRef, merged
from memwarden.domain.placement import PolicyMissing
from memwarden.domain.remembered import Holding, Location
from memwarden.domain.stranded import Serving, Stranded, stranded_items

_NO_MANIFEST = "no manifest has this name any more"
_OTHER_DATABASE = "its secret now leads to another database than the one that was used"


@dataclass(frozen=True, slots=True)
class Former:
    catalog: LoadedCatalog
    loaded: frozenset[str]
    """The policies that this sidecar has."""
    remembered: Remembered
    links: Mapping[Backend | None, Link]

    def governing(self, link: Link, memory_id: str) -> Memory:
        """As Placement's."""
        memory = self.catalog.governing(memory_id)
        serving = self._serving(memory_id)
        versions = self.remembered.of(memory_id, link.location)
        policies = merged((*memory.policies, *(p for v in versions for p in v.memory.policies)))
        if not (serving and link.location and link.location.matches(serving.location)):
            last = versions[-1].memory if versions else memory
            backend = last.backend if last.store == link.backend else link.backend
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

    def unreached(self, org: str | None, memory: str | None) -> Iterator[tuple[Location, str]]:
        """Each store that may hold such items and isn't open, with why."""
        for version in self.remembered.versions:
            if memory in (None, version.entry.memory) and version.may_hold(org):
                yield from self._unless_open(version.entry.location)

    def unreached_audit(self, org: str | None) -> Iterator[tuple[Location, str]]:
        yield from (each for each in self.unreached(org, None) if not each[0].is_redis)
        for location in self.remembered.audit_backends:
            yield from self._unless_open(location)

    def may_hold(self, link: Link, memory_id: str) -> bool:
        return memory_id in link.found or any(
            version.is_in(link.location) for version in self.remembered.of(memory_id)
        )

    def undeclared(self) -> list[Declared]:
        """As Placement's."""
        ids = {each.entry.memory for each in self.remembered.versions}
        ids = ids.union(*(link.found for link in self.links.values()))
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
        for link in self.links.values():
            if link.location is None or link.location.database_id in seen:
                continue
            seen.add(link.location.database_id)
            here = {v.entry.memory for v in self.remembered.versions if v.is_in(link.location)}
            for id in sorted(link.found | here):
                if id in self.catalog.failures or self._is_served(id, link.location):
                    continue
                try:
                    yield Declared(self.governing(link, id))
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
        counted: dict[Location, Sequence[Holding]] = {}

        async def count(link: Link) -> None:
            if link.store and (location := link.location):
                is_own = serving is not None and location.matches(serving.location)
                changed = any(each.entry.changed for each in known if each.is_in(location))
                thorough = changed if is_own else location.is_redis
                with contextlib.suppress(Unavailable):
                    found = await link.store.inventory.holdings(memory_id, org, thorough=thorough)
                    # The system tier is shown only to the orgs that could read it.
                    counted[location] = [h for h in found if h.org == org or admitted]

        await asyncio.gather(
            *(count(k) for k in self.links.values() if self.may_hold(k, memory_id))
        )
        in_order = dict(sorted(counted.items(), key=lambda each: str(each[0])))
        shown = [each for each in known if each.entry.served or each.admits(org)]
        return list(stranded_items(serving, shown, in_order))

    def _serving(self, memory_id: str) -> Serving | None:
        if (memory := self.catalog.served(memory_id)) is None:
            return None
        location = link.location if (link := self.links.get(memory.store)) else None
        return Serving(memory, location, memory_id not in self.catalog.written)

    def _is_served(self, memory_id: str, location: Location) -> bool:
        serving = self._serving(memory_id)
        versions = self.remembered.of(memory_id, location)
        is_ours = serving is not None and location.matches(serving.location)
        return is_ours or any(each.entry.served for each in versions)

    def _unless_open(self, location: Location) -> Iterator[tuple[Location, str]]:
        if not any(location.matches(link.location) for link in self.links.values()):
            link = self.links.get(location.backend)
            yield location, (link.standing() if link else PENDING).reason or _OTHER_DATABASE

    def _has(self, policy: PolicyRef) -> bool:
        return policy.package in self.loaded


def _failed(memory_id: str, reason: str) -> Declared:
    namespace, _, name = memory_id.partition("/")
    return Declared(Memory(name, namespace), reason)
