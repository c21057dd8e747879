"""Pinecone's data plane, over REST: a namespace for each space, in an index made beforehand."""

import math
from collections.abc import Awaitable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar
from uuid import UUID

from pinecone import ApiError, AsyncIndex, PineconeError, RateLimitError, RetryConfig, Vector

from memwarden.core.embedding import IndexDown, Neighbour, Point, VectorIndex, Vectors
from memwarden.core.errors import Unsuitable
from memwarden.storage.indexes.connection import Address

T = TypeVar("T")

# The client enforces none of Pinecone's limits on these.
_REQUEST_ITEMS = 1000
_REQUEST_NUMBERS = 50_000  # at up to 25 bytes each, of the 2 MB that an upsert may hold
_FILTER_VALUES = 10_000

_UNUSED_NAMESPACE = "memwarden-probe"


class _NoNamespace(IndexDown):
    pass


def open_index(secret: str, dimensions: int) -> VectorIndex:
    return PineconeIndex(Address.parsed(secret), dimensions)


class PineconeIndex:
    def __init__(self, address: Address, dimensions: int) -> None:
        self._dimensions = dimensions
        self._key = address.key.strip()
        if not self._key:  # or the client would send whichever key is in the environment
            raise Unsuitable("the secret must hold a key, as in https://:API_KEY@INDEX_HOST")
        try:
            self._client = AsyncIndex(host=str(address.url), api_key=self._key)
        except PineconeError:
            raise Unsuitable("the secret must name the index's host, not just the index") from None
        # It retries for up to minutes, and an index's client takes no setting for that.
        http = self._client._http
        http._config = replace(http._config, retry_config=RetryConfig(max_retries=0))
        http._ensure_client()  # loads the certificates now, not on the event loop in a search

    async def prepare(self) -> None:
        found = await self._ask(self._client.describe_index_stats())
        # Only a write shows a document index, or a key that can only read. This changes nothing.
        await self.remove(_UNUSED_NAMESPACE, [UUID(int=0)])
        if (found.dimension, found.metric) != (self._dimensions, "cosine"):
            raise self._unsuitable(
                f"has {found.dimension or 'no'} dimensions and the metric {found.metric}"
            )

    async def put(self, space: str, points: Sequence[Point]) -> Collection[UUID]:
        """Pinecone says how many it took, but never which."""
        fitting = max(1, _REQUEST_NUMBERS // self._dimensions)
        for some in _split(points, min(_REQUEST_ITEMS, fitting)):
            records = [
                Vector(
                    id=each.id.hex,
                    values=each.vector.tolist(),
                    metadata={"scope": each.scope, "id": each.id.hex},
                )
                for each in some
            ]
            answer = await self._ask(self._client.upsert(vectors=records, namespace=space))
            if answer.upserted_count < len({each.id for each in some}):
                raise IndexDown(f"Pinecone took {answer.upserted_count} of {len(some)} points")
        return ()

    async def remove(self, space: str, ids: Sequence[UUID]) -> None:
        with suppress(_NoNamespace):
            for some in _split([each.hex for each in ids], _REQUEST_ITEMS):
                await self._ask(self._client.delete(ids=some, namespace=space))

    async def visible(self, space: str, ids: Sequence[UUID]) -> Collection[UUID]:
        """Searches for them, which is why the metadata repeats the id.

        A fetch can see a write before a search does, and is billed by the record.
        """
        anywhere = [self._dimensions**-0.5] * self._dimensions
        seen: set[UUID] = set()
        for some in _split([each.hex for each in ids], _REQUEST_ITEMS):
            seen.update(hit.id for hit in await self._query(space, "id", some, anywhere, len(some)))
        return seen

    async def nearest(
        self, space: str, scopes: Sequence[str], vector: Vectors, limit: int
    ) -> Sequence[Neighbour]:
        found: list[Neighbour] = []
        for some in _split(list(dict.fromkeys(scopes)), _FILTER_VALUES):
            found += await self._query(space, "scope", some, vector.tolist(), limit)
        return sorted(found, key=lambda each: -each.similarity)[:limit]

    async def clear(self, space: str) -> None:
        with suppress(_NoNamespace):
            await self._ask(self._client.delete(delete_all=True, namespace=space))
            # An empty one still counts against the plan. A pod-based index has no such call.
            with suppress(IndexDown, Unsuitable):
                await self._ask(self._client.delete_namespace(name=space))

    async def close(self) -> None:
        await self._client.close()

    async def _query(
        self, space: str, field: str, among: Sequence[str], vector: list[float], limit: int
    ) -> list[Neighbour]:
        asked = self._client.query(
            namespace=space, vector=vector, top_k=limit, filter={field: {"$in": among}}
        )
        try:
            hits = (await self._ask(asked)).matches
        except _NoNamespace:
            return []
        try:
            return [Neighbour(UUID(hit.id), max(-1.0, min(1.0, hit.score))) for hit in hits]
        except ValueError:
            raise Unsuitable(f"Pinecone's namespace {space} holds another's records") from None

    async def _ask(self, request: Awaitable[T]) -> T:
        try:
            return await request
        except ApiError as error:
            raise self._failure(error) from None
        except Exception as error:  # the client lets some of its HTTP library's errors through
            said = self._quoted(f"{type(error).__name__} {error}")
            raise IndexDown(f"Pinecone gave no usable answer: {said}") from None

    def _failure(self, error: ApiError) -> Exception:
        status, said = error.status_code, error.message.lower()
        message = f"Pinecone answered {status}: {self._quoted(error.message)}"
        if isinstance(error, RateLimitError):
            wait = error.retry_after or 0.0
            return IndexDown(message, retry_after=wait if math.isfinite(wait) else 0.0)
        # Another 404 must not pass for an empty space, or a removal would pass for done.
        if status == 404 and "namespace not found" in said:
            return _NoNamespace(message)
        if status == 400 and "document schema" in said:
            return self._unsuitable("is a document index, which takes no plain vectors")
        if status in (401, 403):
            return Unsuitable(
                f"the secret's key is wrong or lacks the right, or a quota is used up. {message}"
            )
        if status in (400, 402, 413, 414, 422) or 300 <= status < 400:
            return Unsuitable(message)
        return IndexDown(message)

    def _unsuitable(self, objection: str) -> Unsuitable:
        return Unsuitable(
            f"Pinecone's index {objection}: make a vector index, as its Python client does with "
            f"create_index(name, dimension={self._dimensions}, metric='cosine', spec=...), and "
            "put its host in the secret"
        )

    def _quoted(self, said: str) -> str:
        return " ".join(said.replace(self._key, "[key]").split())[:300]


def _split(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
