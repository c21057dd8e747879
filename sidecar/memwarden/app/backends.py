"""Which store each Memory is in, and whether it can be served from there."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from memwarden.adapters.keyring import WrappedKeyring
from memwarden.adapters.stores.opened import OpenBackend, OpenStore
from memwarden.adapters.stores.sealed import SealedRecords, Seals
from memwarden.app.catalog import LoadedCatalog
from memwarden.app.config import Config
from memwarden.app.indexes import Indexes
from memwarden.app.links import PENDING, Link
from memwarden.app.secrets import Secrets
from memwarden.domain.audit_chain import Shelf
from memwarden.domain.erasure import Eraser
from memwarden.domain.errors import Incapable
from memwarden.domain.items import Item
from memwarden.domain.memory import Backend, BackendType, Memory
from memwarden.domain.placement import Phase, Place, Standing
from memwarden.domain.records import Permit, RecordStore
from memwarden.domain.sealing import derived
from memwarden.domain.values import Micros
from memwarden.service.indexer import Indexer

log = logging.getLogger(__name__)


class Backends:
    def __init__(
        self,
        config: Config,
        secrets: Secrets,
        home: OpenStore,
        keyring: WrappedKeyring,
        indexer: Indexer,
        clock: Callable[[], Micros],
        *,
        serving: bool = True,
    ) -> None:
        self.indexes = Indexes(home, secrets, indexer, clock, config.memory.index_timeout)
        self._link = partial(
            Link, config=config, secrets=secrets, home=home, model=indexer.model, clock=clock
        )
        self._keyring = keyring
        self._seals = Seals(keyring)
        self._tending: set[asyncio.Task[None]] = set()
        self._same_keys: set[tuple[str, str, str]] = set()
        self._catalog: LoadedCatalog
        self.links: dict[Backend | None, Link] = {None: self._link(None)}

    async def serve(self, catalog: LoadedCatalog, patience: float) -> None:
        """Connects to what the catalog names, waiting for it no longer than `patience`."""
        self._catalog = catalog
        self.indexes.want(catalog.memories)
        wanted = dict.fromkeys(memory.store for memory in catalog.memories)
        for backend in wanted.keys() - self.links.keys():
            self.links[backend] = self._link(backend)
        for backend, link in list(self.links.items()):
            link.memories = [each for each in catalog.memories if each.store == backend]
            # One that was ever open stays, so that sweeps and erasures still reach its items.
            if backend not in wanted and link.store is None:
                await self.links.pop(backend).close()
            else:
                self._tending.add(task := asyncio.create_task(link.tend()))
                task.add_done_callback(self._tending.discard)
        if self._tending:
            await asyncio.wait(self._tending, timeout=patience)
        for memory in catalog.memories:
            if (standing := self.standing(memory)).phase is Phase.FAILED:
                log.error("Memory %s is not served: %s", memory.id, standing.reason)

    def standing(self, memory: Memory) -> Standing:
        if memory.needs_keys and self._keyring.problem:
            return Standing(Phase.FAILED, self._keyring.problem)
        link = self.links.get(memory.store)
        standing = link.standing(memory) if link else PENDING
        return self.indexes.standing(memory) if standing.serves else standing

    async def records_of(self, permit: Permit) -> RecordStore:
        memory = permit.memory
        self.standing(memory).require_ready()
        store = self.links[memory.store].store
        assert store is not None
        if memory.needs_keys and memory.store:
            await self._check_same_keys(store, memory, permit.principal.org)
        records = self.indexes.records_of(memory) if memory.index else store.records
        return SealedRecords(records, self._seals) if memory.encrypted else records

    async def _check_same_keys(self, store: OpenBackend, memory: Memory, org: str) -> None:
        """Root keys are at home. Under another home's, this backend's items would be nonsense."""
        if (store.name, memory.id, org) in self._same_keys:
            return
        ours = derived(await self._keyring.root(org), "check").hex()
        if await store.upkeep.claim(f"keys {memory.id} {org}", ours) != ours:
            raise Incapable(
                "this Memory's backend was first used with another home database, which holds "
                "its keys; all its sidecars need that one as --database",
                reason="OTHER_HOME",
            )
        self._same_keys.add((store.name, memory.id, org))

    async def refresh(self) -> None:
        """As Placement's."""

    def governing(self, place: Place, memory_id: str) -> Memory:
        return self._catalog.governing(memory_id)

    def places(self, org: str, memory: str | None) -> Sequence[Place]:
        def concerns(each: Memory) -> bool:
            return memory in (None, each.id) and (each.orgs is None or org in each.orgs)

        places = []
        for backend, link in self.links.items():
            if link.store and (
                memory is None or backend is None or any(map(concerns, link.memories))
            ):
                places.append(Place(link.name, link.store.eraser))
            elif any(map(concerns, link.memories)):
                places.append(Place(link.name, None, link.standing().reason))
        for broken in self._catalog.all_declared(org):
            if broken.failure and concerns(broken.memory):
                problem = "its manifest is broken, so its store and its policies are unknown"
                places.append(Place(f"Memory {broken.memory.id}", None, problem))
        if self._catalog.has_nameless and memory is None:
            places.append(Place("manifests", None, "one is too broken to tell what it names"))
        return places

    async def last_removal(self, org: str, memory: str | None) -> Micros:
        return await self.indexes.last_removal(org, memory)

    async def purges(self, org: str, memory: str | None, until: Micros) -> Mapping[str, str]:
        others = {e.id for e in self._catalog.memories if e.orgs is not None and org not in e.orgs}
        return await self.indexes.purges(org, memory, until, unlisted=others)

    def eraser_of(self, memory: Memory) -> Eraser | None:
        link = self.links.get(memory.store)
        return link.store.eraser if link and link.store else None

    def shelves(self, org: str | None = None) -> Sequence[Shelf]:
        """Each SQL database once, with those that may hold the org's records and aren't open."""

        def concerns(each: Memory) -> bool:
            return not org or each.orgs is None or org in each.orgs

        shelves: dict[str, Shelf] = {}
        for backend, link in self.links.items():
            if isinstance(link.store, OpenStore):
                shelves.setdefault(link.store.name, Shelf(link.name, link.store.trail))
            elif (
                backend and backend.type != BackendType.REDIS and any(map(concerns, link.memories))
            ):
                shelves[link.name] = Shelf(link.name, None, link.standing().reason)
        for broken in self._catalog.all_declared(org) if org else ():
            if broken.failure:
                name = f"Memory {broken.memory.id}"
                shelves[name] = Shelf(name, None, "its manifest is broken, so its store is unknown")
        return list(shelves.values())

    async def opened(self, items: Sequence[Item]) -> list[Item]:
        return await self._seals.opened(items, mixed=True)

    async def close(self) -> None:
        for task in list(self._tending):
            task.cancel()
        for link in self.links.values():
            await link.close()
        await self.indexes.close()
