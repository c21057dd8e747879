"""What a Redis holds, in names and numbers. The keys are described in lua/keyspace.lua."""

import asyncio
import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator

from redis.asyncio.client import Pipeline

from memwarden.adapters.stores.redis import encoding
from memwarden.adapters.stores.redis.server import FAILURES, Server
from memwarden.domain.erasure import Eraser
from memwarden.domain.errors import Unavailable
from memwarden.domain.remembered import Holding
from memwarden.domain.scope import Scope, Tier

log = logging.getLogger(__name__)

_STEP = 500


class RedisInventory:
    def __init__(self, server: Server, eraser: Eraser) -> None:
        self._server = server
        self._eraser = eraser

    async def database_id(self) -> str:
        return encoding.tag(self._server.name)

    async def memories(self) -> frozenset[str]:
        async with self._pipeline() as pipeline:
            pipeline.hgetall("memwarden:holdings")
            [counts] = await pipeline.execute()
        return frozenset(name.decode().partition(":")[2] for name, n in counts.items() if int(n))

    async def holdings(self, memory: str, org: str | None, *, thorough: bool) -> list[Holding]:
        """Nothing is kept by tier, so even the counts take a scan of the org's scopes."""
        if not thorough:
            return []
        orgs = await self._eraser.orgs() if org is None else dict.fromkeys((org, ""))
        return [each for name in orgs for each in await self._holdings(memory, name)]

    async def has_audit_records(self) -> bool:
        return False  # they go to the home database

    async def _holdings(self, memory: str, org: str) -> list[Holding]:
        counts: Counter[Tier] = Counter()
        unwatched: Counter[Tier] = Counter()
        async for scopes in self._scopes(memory, org):
            async with self._pipeline() as pipeline:
                for scope in scopes:
                    pipeline.hmget(f"memwarden:scope:{scope.id.hex}", ["items", "watched"])
                found = await pipeline.execute()
            for scope, (items, watched) in zip(scopes, found, strict=True):
                counts[scope.tier] += int(items or 0)
                unwatched[scope.tier] += 0 if watched == b"1" else int(items or 0)
        return [
            Holding(memory, org, tier, n, n, unwatched[tier]) for tier, n in counts.items() if n
        ]

    async def _scopes(self, memory: str, org: str) -> AsyncIterator[list[Scope]]:
        start = "-"
        while listings := await self._server.read(
            "listings", org=encoding.tag(org), start=start, stop="+", limit=_STEP
        ):
            yield [scope for scope in map(encoding.scope_of, listings) if scope.memory == memory]
            start = f"({listings[-1].decode()}"

    @contextlib.asynccontextmanager
    async def _pipeline(self) -> AsyncIterator[Pipeline]:
        server = self._server
        try:
            async with asyncio.timeout(server.timeout), server.client.pipeline(False) as pipeline:
                yield pipeline
        except FAILURES as error:
            log.error("%s failed: %s (inventory)", server.name, type(error).__name__)
            raise Unavailable("the store can't answer", reason="STORE_UNAVAILABLE") from None
