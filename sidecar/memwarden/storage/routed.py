"""One record store in front of all of them, which picks by the Permit's Memory."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from memwarden.core.embedding import EmbeddingModel, Vectors
from memwarden.core.errors import Incapable
from memwarden.core.items import Item
from memwarden.core.records import (
    Keywords,
    Match,
    Permit,
    Probe,
    RecordStore,
    RequestReceipt,
    Sample,
    Span,
    Tombstone,
    Transaction,
)
from memwarden.core.scopes import Scope
from memwarden.core.stages import Stage, timed

T = TypeVar("T", bound=Item | Match | Tombstone)


class RoutedRecords:
    def __init__(self, store_of: Callable[[Permit], Awaitable[RecordStore]]) -> None:
        """`store_of` raises the Refusal for a Memory that isn't ready."""
        self._of = store_of

    async def get(self, permit: Permit, ids: Sequence[str]) -> list[Item]:
        with timed(Stage.LOOKUP):
            return _plain(await (await self._of(permit)).get(permit, ids))

    async def by_key(self, permit: Permit, keys: Sequence[tuple[Scope, str]]) -> list[Item]:
        with timed(Stage.LOOKUP):
            return _plain(await (await self._of(permit)).by_key(permit, keys))

    async def by_fingerprint(
        self, permit: Permit, fingerprints: Sequence[tuple[Scope, str]]
    ) -> list[Item]:
        with timed(Stage.LOOKUP):
            return _plain(await (await self._of(permit)).by_fingerprint(permit, fingerprints))

    async def page(self, permit: Permit, span: Span, limit: int) -> list[Item]:
        with timed(Stage.LOOKUP):
            return _plain(await (await self._of(permit)).page(permit, span, limit))

    async def by_keyword(self, permit: Permit, probe: Probe, keywords: Keywords) -> list[Match]:
        with timed(Stage.KEYWORD):
            return _plain(await (await self._of(permit)).by_keyword(permit, probe, keywords))

    async def sample(self, permit: Permit, scopes: Sequence[Scope], counts: Keywords) -> Sample:
        with timed(Stage.KEYWORD):
            sample = await (await self._of(permit)).sample(permit, scopes, counts)
            _plain([each.item for holders in sample.holders.values() for each in holders])
            return sample

    async def by_vector(
        self, permit: Permit, probe: Probe, vector: Vectors, model: EmbeddingModel, floor: float
    ) -> list[Match]:
        with timed(Stage.VECTOR):
            store = await self._of(permit)
            return _plain(await store.by_vector(permit, probe, vector, model, floor))

    async def receipt(self, permit: Permit, receipt_id: str) -> RequestReceipt | None:
        with timed(Stage.LOOKUP):
            return await (await self._of(permit)).receipt(permit, receipt_id)

    async def commit(self, permit: Permit, commit: Transaction) -> list[int]:
        with timed(Stage.COMMIT):
            return await (await self._of(permit)).commit(permit, commit)

    async def count(self, permit: Permit) -> int:
        with timed(Stage.LOOKUP):
            return await (await self._of(permit)).count(permit)

    async def clock(self, permit: Permit, scope: Scope) -> int:
        return await (await self._of(permit)).clock(permit, scope)

    async def changes(
        self, permit: Permit, scope: Scope, after: int, limit: int
    ) -> list[Item | Tombstone]:
        return _plain(await (await self._of(permit)).changes(permit, scope, after, limit))


def _plain(found: list[T]) -> list[T]:
    """A sidecar with another manifest may have encrypted an item. Ciphertext is never an answer."""
    for each in found:
        if getattr(each.item if isinstance(each, Match) else each, "encrypted", False):
            raise Incapable(
                "this Memory holds encrypted items, but its manifest has no `encryption: required`",
                reason="UNDECRYPTABLE",
            )
    return found
