"""Writes the status of one namespace's Memory resources, while this sidecar holds its Lease."""

import asyncio
import contextlib
import logging
import random
import time

from memwarden.core.errors import Refusal
from memwarden.core.placement import MemoryStatus, Phase
from memwarden.memory.manifests.catalog import LoadedCatalog
from memwarden.memory.manifests.kubernetes_api import ApiError, LeaderLease, Object
from memwarden.memory.manifests.resources import Memories, Resource
from memwarden.policy.reloading import LiveRules
from memwarden.storage.backends import Backends

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_RELEASE_SECONDS = 1.0
_WRITE_PAUSE = 0.05  # each write goes out to every sidecar's watch
_OVERTAKEN = (404, 409)
_REASON_CHARACTERS = 1000


class StatusWriter:
    def __init__(
        self, memories: Memories, rules: LiveRules, backends: Backends, interval: float
    ) -> None:
        self._memories = memories
        self._rules = rules
        self._backends = backends
        self._interval = interval
        self._lease = LeaderLease(memories.api, memories.namespace, 3 * interval)
        self._problem = ""

    async def turn(self) -> None:
        """Takes about one interval if it holds the Lease, and otherwise two."""
        try:
            if await self._lease.hold():
                await self._lead()
                self._problem = ""
                return
        except ApiError as error:
            if str(error) != self._problem:
                log.warning("no status is written in %s: %s", self._memories.namespace, error)
            self._problem = str(error)
        await asyncio.sleep(self._interval * random.uniform(1, 3))

    async def close(self) -> None:
        with contextlib.suppress(ApiError, TimeoutError):
            await asyncio.wait_for(self._lease.release(), _RELEASE_SECONDS)

    async def _lead(self) -> None:
        """Counts once, but reports a new phase or generation as soon as it's seen."""
        counts: dict[str, int | MemoryStatus] = {}
        until = time.monotonic() + self._interval
        while True:
            await self._count(counts)
            for resource in list(self._memories.resources.values()):
                status = self._status(resource, counts)
                if status and any(resource.status.get(k) != v for k, v in status.items()):
                    await self._write(resource, status)
                    if time.monotonic() > until:
                        return
            await asyncio.sleep(min(_POLL_SECONDS, self._interval))
            if time.monotonic() > until:
                return

    async def _count(self, counts: dict[str, int | MemoryStatus]) -> None:
        """Adds the ready Memories that it lacks, with one query for each store."""
        for connection in list(self._backends.connections.values()):
            ids = [
                memory.id
                for memory in connection.memories
                if memory.id not in counts
                and memory.namespace == self._memories.namespace
                and memory.name in self._memories.resources
                and self._backends.status(memory).serves
            ]
            if not ids or not connection.store:
                continue
            try:
                counts |= await connection.store.upkeep.sizes(ids)
            except Refusal:
                counts |= dict.fromkeys(
                    ids, MemoryStatus(Phase.DEGRADED, "its store doesn't answer")
                )

    def _status(self, resource: Resource, counts: dict[str, int | MemoryStatus]) -> Object | None:
        """None until the sidecar serves what the resource now says. A null removes a key."""
        served = self._rules.served_resources.get(resource.id)
        catalog = self._rules.current.catalog
        if served is None or served.manifest != resource.manifest:
            return None
        assert isinstance(catalog, LoadedCatalog)
        if failure := catalog.failures.get(resource.id):
            status = MemoryStatus(Phase.FAILED, failure.reason)
        else:
            status = self._backends.status(catalog.governing(resource.id))
        count = counts.get(resource.id) if status.serves else None
        if isinstance(count, MemoryStatus):
            status, count = count, None
        return {
            "phase": status.phase.capitalize(),
            "reason": status.reason[:_REASON_CHARACTERS] or None,
            "itemCount": count,
            "observedGeneration": resource.generation,
        }

    async def _write(self, resource: Resource, status: Object) -> None:
        try:
            await self._memories.write_status(resource, status)
        except ApiError as error:
            if error.status not in _OVERTAKEN:
                raise
            # If the watch has stalled, the next try would be just as stale.
            await asyncio.sleep(_POLL_SECONDS)
        await asyncio.sleep(_WRITE_PAUSE)
