"""Which store each Memory is in, and whether it can be served from there."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from memwarden.audit.chain import AuditDatabase
from memwarden.config.config import Config
from memwarden.config.secrets import Secrets
from memwarden.core import background_tasks
from memwarden.core.erasure import Eraser
from memwarden.core.errors import Incapable, Unavailable
from memwarden.core.items import Item
from memwarden.core.keys import derived
from memwarden.core.memory import Backend, BackendType, Declared, Memory
from memwarden.core.placement import ErasureTarget, MemoryStatus, Phase, Stranded
from memwarden.core.records import RecordStore
from memwarden.core.values import Micros
from memwarden.memory.indexer import Indexer
from memwarden.memory.manifests.catalog import LoadedCatalog
from memwarden.storage.encryption import EncryptedRecords, ItemCipher
from memwarden.storage.indexes.manager import Indexes
from memwarden.storage.inventory import StoreLocation
from memwarden.storage.keyring import WrappedKeyring
from memwarden.storage.ports import OpenBackend, OpenStore
from memwarden.storage.registry import FormerMemories, MemoryRegistry
from memwarden.storage.store_connections import PENDING, StoreConnection

log = logging.getLogger(__name__)

BackgroundStep = Callable[[], Awaitable[None]]

_OPEN_SECONDS = 5.0
_LEAVE_SECONDS = 2.0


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
        sweep_clock: Callable[[], Micros] | None = None,
    ) -> None:
        self._interval = config.background_interval
        self.indexes = Indexes(
            home, secrets, indexer, clock, config.memory.index_timeout, self._interval
        )
        self._connection = partial(
            StoreConnection,
            config=config,
            secrets=secrets,
            home=home,
            model=indexer.model,
            clock=sweep_clock or clock,
            replaced=self._replaced,
        )
        self._keyring = keyring
        self._cipher = ItemCipher(keyring)
        self._tending: set[asyncio.Task[None]] = set()
        self._same_keys: set[tuple[str, str, str]] = set()
        self._serving = serving
        self._catalog: LoadedCatalog
        self._loaded: frozenset[str] = frozenset()
        self._tasks: list[asyncio.Task[None]] = []
        self._dropped: list[StoreConnection] = []
        self.connections: dict[Backend | None, StoreConnection] = {None: self._connection(None)}
        self.remembered = MemoryRegistry(home.registry)

    @property
    def former(self) -> FormerMemories:
        return FormerMemories(self._catalog, self._loaded, self.remembered, self.connections)

    async def serve(self, catalog: LoadedCatalog, loaded: frozenset[str], patience: float) -> None:
        """Connects to what the catalog names, and remembers it, with `patience` for each step."""
        self._catalog, self._loaded = catalog, loaded
        self.indexes.want(catalog.memories)
        self._connect()
        connections = list(self.connections.values())
        await self._within(patience, [(f"looking after {k.name}", k.tend) for k in connections])
        if self._serving:
            await self._within(patience, [("remembering the Memories", self._remember)])
            self._tasks = self._tasks or self._start_tasks()
        for memory in catalog.memories:
            if (status := self.status(memory)).phase is Phase.FAILED:
                log.error("Memory %s is not served: %s", memory.id, status.reason)

    def _start_tasks(self) -> list[asyncio.Task[None]]:
        return [
            asyncio.create_task(background_tasks.every(seconds, name, step))
            for seconds, name, step in (
                (
                    self._interval / 2,
                    "remembering the Memories",
                    self._lease,
                ),  # mostly asks nothing
                (3 * self._interval, "reading the remembered Memories", self.refresh),
                (60 * self._interval, "forgetting emptied Memories", self._forget_emptied),
            )
        ]

    async def refresh(self) -> None:
        """As Placement's."""
        await self.remembered.read()
        self._connect()
        if new := [
            connection for connection in self.connections.values() if connection.status() is PENDING
        ]:
            await self._within(_OPEN_SECONDS, [(f"opening {k.name}", k.tend) for k in new])
        while self._dropped:
            await self._dropped.pop().close()

    def _connect(self) -> None:
        """Links each backend that is named or remembered, and no other."""
        placed: dict[Backend | None, list[Memory]] = {None: []}
        for memory in self._catalog.memories:
            placed.setdefault(memory.store, []).append(memory)
        named = [
            connection.location
            for backend, connection in self.connections.items()
            if backend in placed
        ]
        used = (each.entry.location for each in self.remembered.versions)
        for location in (*used, *self.remembered.audit_backends):
            if not any(map(location.matches, named)):  # else it's open under another secret
                placed.setdefault(location.backend, [])
        self._dropped += [
            self.connections.pop(backend) for backend in self.connections.keys() - placed.keys()
        ]
        for backend, memories in placed.items():
            if backend not in self.connections:
                self.connections[backend] = self._connection(backend)
            self.connections[backend].memories = memories

    async def _within(self, seconds: float, work: Sequence[tuple[str, BackgroundStep]]) -> None:
        """What takes longer goes on in the background."""
        tasks = [asyncio.create_task(background_tasks.attempt(name, step)) for name, step in work]
        for task in tasks:
            self._tending.add(task)
            task.add_done_callback(self._tending.discard)
        await asyncio.wait(tasks, timeout=seconds)

    async def _remember(self) -> None:
        await self._lease()
        await self._forget_emptied()

    async def _lease(self) -> None:
        await self.remembered.lease(lambda: (self._catalog, list(self.connections.values())))

    async def _forget_emptied(self) -> None:
        forget, turns = self.remembered.forget_emptied, []
        for connection in self.connections.values():
            if connection.store and connection.location:
                turn = partial(forget, connection.store.inventory, connection.location)
                turns.append(
                    background_tasks.attempt(f"counting what {connection.name} holds", turn)
                )
        await asyncio.gather(*turns)

    async def _replaced(self, store: OpenBackend, location: StoreLocation) -> None:
        """The last chance to find that a database is empty, as no secret leads to it any more."""
        if self._serving:
            await self._lease()
            await self.remembered.forget_emptied(store.inventory, location)

    def status(self, memory: Memory) -> MemoryStatus:
        if memory.needs_keys and self._keyring.problem:
            return MemoryStatus(Phase.FAILED, self._keyring.problem)
        connection = self.connections.get(memory.store)
        if connection is None or memory.retired:
            return connection.status() if connection else PENDING
        if not (status := connection.status(memory)).serves:
            return status
        # An item mustn't be stored where nothing would lead an erasure after a crash.
        if (
            self._serving
            and connection.backend
            and not self.remembered.of(memory.id, connection.location)
        ):
            return PENDING
        return self.indexes.status(memory)

    async def records_of(self, memory: Memory, org: str) -> RecordStore:
        self.status(memory).require_ready()
        store = self.connections[memory.store].store
        assert store is not None
        # What a manifest last said of encryption may be unknown, or may never have been honoured.
        encrypted = (
            await store.upkeep.holds(memory.id, encrypted=True)
            if memory.retired
            else memory.encrypted
        )
        if (encrypted or memory.needs_keys) and memory.store:
            await self._check_same_keys(store, memory, org)
        return EncryptedRecords(store.records, self._cipher) if encrypted else store.records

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

    def governing(self, place: ErasureTarget, memory_id: str) -> Memory:
        for connection in self.connections.values():
            if connection.name == place.name and connection.location:
                return self.former.governing(connection, memory_id)
        raise Unavailable(PENDING.reason, reason="STORE_UNAVAILABLE")

    def undeclared(self) -> Sequence[Declared]:
        return self.former.undeclared()

    async def stranded(self, org: str, memory_id: str) -> Sequence[Stranded]:
        return await self.former.stranded(org, memory_id)

    def places(self, org: str, memory: str | None) -> Sequence[ErasureTarget]:
        def concerns(each: Memory) -> bool:
            return memory in (None, each.id) and (each.orgs is None or org in each.orgs)

        former, places = self.former, []
        for backend, connection in self.connections.items():
            named = any(map(concerns, connection.memories))
            if connection.store and (
                named or not (memory and backend) or former.may_hold(connection, memory)
            ):
                places.append(ErasureTarget(connection.name, connection.store.eraser))
            elif named:
                places.append(ErasureTarget(connection.name, None, connection.status().reason))
        unreached = {self._name_of(where): why for where, why in former.unreached(org, memory)}
        listed = {place.name for place in places}
        places += (
            ErasureTarget(name, None, why) for name, why in unreached.items() if name not in listed
        )
        for broken in self._catalog.all_declared(org):
            if broken.failure and concerns(broken.memory):
                problem = "its manifest is broken, so its store and its policies are unknown"
                places.append(ErasureTarget(f"Memory {broken.memory.id}", None, problem))
        if self._catalog.has_nameless and memory is None:
            places.append(
                ErasureTarget("manifests", None, "one is too broken to tell what it names")
            )
        return places

    def _name_of(self, unreached: StoreLocation) -> str:
        connection = self.connections.get(unreached.backend)
        name = connection.name if connection else str(unreached)
        return f"{name} (former)" if connection and connection.location else name

    async def last_removal(self, org: str, memory: str | None) -> Micros:
        return await self.indexes.last_removal(org, memory)

    async def purges(self, org: str, memory: str | None, until: Micros) -> Mapping[str, str]:
        others = {e.id for e in self._catalog.memories if e.orgs is not None and org not in e.orgs}
        return await self.indexes.purges(org, memory, until, unlisted=others)

    def eraser_of(self, memory: Memory) -> Eraser | None:
        connection = self.connections.get(memory.store)
        return connection.store.eraser if connection and connection.store else None

    def audit_databases(self, org: str | None = None) -> Sequence[AuditDatabase]:
        """Each SQL database once, with those that may hold the org's records and aren't open."""

        def concerns(each: Memory) -> bool:
            return not org or each.orgs is None or org in each.orgs

        audit_databases: dict[str, AuditDatabase] = {}
        for backend, connection in self.connections.items():
            if isinstance(connection.store, OpenStore):
                audit_databases.setdefault(
                    connection.store.name, AuditDatabase(connection.name, connection.store.trail)
                )
            elif (
                backend
                and backend.type != BackendType.REDIS
                and any(map(concerns, connection.memories))
            ):
                audit_databases[connection.name] = AuditDatabase(
                    connection.name, None, connection.status().reason
                )
        for location, why in self.former.unreached_audit(org):
            name = self._name_of(location)
            audit_databases.setdefault(name, AuditDatabase(name, None, why))
        for broken in self._catalog.all_declared(org) if org else ():
            if broken.failure:
                name = f"Memory {broken.memory.id}"
                audit_databases[name] = AuditDatabase(
                    name, None, "its manifest is broken, so its store is unknown"
                )
        return list(audit_databases.values())

    async def opened(self, items: Sequence[Item]) -> list[Item]:
        return await self._cipher.opened(items, mixed=True)

    async def close(self) -> None:
        for task in (*self._tasks, *self._tending):
            await background_tasks.stop(task)
        if self._tasks:
            await self._within(_LEAVE_SECONDS, [("releasing the Memories", self._leave)])
        for task in list(self._tending):
            await background_tasks.stop(task)
        for connection in (*self.connections.values(), *self._dropped):
            await connection.close()
        await self.indexes.close()

    async def _leave(self) -> None:
        await self.remembered.release()
        await self._forget_emptied()
