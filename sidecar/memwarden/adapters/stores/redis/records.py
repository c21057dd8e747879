"""The record store's port on Redis."""

from collections.abc import Sequence
from typing import Literal

import orjson

from memwarden.adapters.stores.redis import encoding, reads
from memwarden.adapters.stores.redis.server import Server
from memwarden.adapters.stores.redis.writes import Writer
from memwarden.domain.embedding import Model, Vectors
from memwarden.domain.errors import Incapable
from memwarden.domain.items import Item
from memwarden.domain.records import (
    Commit,
    Keywords,
    Match,
    Permit,
    Probe,
    Receipt,
    Removal,
    Sample,
    Span,
)
from memwarden.domain.scope import Scope


class RedisRecords:
    def __init__(self, server: Server, writer: Writer) -> None:
        self._server = server
        self._writer = writer

    async def get(self, permit: Permit, ids: Sequence[str]) -> list[Item]:
        answers = await self._server.read(
            "placed_items", shelves=_shelves(permit), ids=list(dict.fromkeys(ids))
        )
        found = (encoding.item_of(answer, encoding.scope_of(where)) for where, answer in answers)
        return [item for item in found if item.live_at(permit.now)]

    async def by_key(self, permit: Permit, keys: Sequence[tuple[Scope, str]]) -> list[Item]:
        return await self._named(permit, "key", keys)

    async def by_fingerprint(
        self, permit: Permit, fingerprints: Sequence[tuple[Scope, str]]
    ) -> list[Item]:
        return await self._named(permit, "fingerprint", fingerprints)

    async def page(self, permit: Permit, span: Span, limit: int) -> list[Item]:
        return await reads.page(self._server, permit.now, span, limit)

    async def by_keyword(self, permit: Permit, probe: Probe, keywords: Keywords) -> list[Match]:
        return await reads.by_keyword(self._server, permit.now, probe, keywords)

    async def sample(self, permit: Permit, scopes: Sequence[Scope], counts: Keywords) -> Sample:
        return await reads.sample(self._server, permit.now, scopes, counts)

    async def by_vector(
        self, permit: Permit, probe: Probe, vector: Vectors, model: Model, floor: float
    ) -> list[Match]:
        raise Incapable("a Memory on Redis has no vectors; search it by keyword")

    async def receipt(self, permit: Permit, receipt_id: str) -> Receipt | None:
        if (answer := await self._server.read("receipt", id=receipt_id)) is None:
            return None
        kept = orjson.loads(answer)
        if (expiry := int(kept["expire_time"])) <= permit.now:
            return None
        return Receipt(receipt_id, kept["digest"], orjson.loads(kept["outcomes"]), expiry)

    async def commit(self, permit: Permit, commit: Commit) -> list[int]:
        return await self._writer.commit(permit.now, commit, permit.memory)

    async def count(self, permit: Permit) -> int:
        return int(await self._server.read("count", now=str(permit.now), shelves=_shelves(permit)))

    async def clock(self, permit: Permit, scope: Scope) -> int:
        return int(await self._server.read("clock", scope=scope.id.hex))

    async def changes(
        self, permit: Permit, scope: Scope, after: int, limit: int
    ) -> list[Item | Removal]:
        answers = await self._server.read(
            "changes", scope=scope.id.hex, after=str(after), limit=limit
        )
        return [
            encoding.item_of(each, scope) if each[1] else Removal(each[2].decode(), int(each[0]))
            for each in answers
        ]

    async def _named(
        self, permit: Permit, by: Literal["key", "fingerprint"], names: Sequence[tuple[Scope, str]]
    ) -> list[Item]:
        found = await reads.items(self._server, by, list(dict.fromkeys(names)))
        return [item for item in found if item and item.live_at(permit.now)]


def _shelves(permit: Permit) -> list[str]:
    return encoding.shelves(permit.memory.id, permit.principal.org)
