"""Pinecone's data plane, over REST: a namespace for each space, in an index made beforehand."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from uuid import UUID

from memwarden.core.embedding import IndexDown, Neighbour, Point, VectorIndex, Vectors
from memwarden.core.errors import Unsuitable
from memwarden.storage.indexes.connection import IndexAddress
from memwarden.storage.indexes.rest import NoCollection, RestIndex, batches, ranked

_API_VERSION = "2026-07"
_UNUSED_NAMESPACE = "memwarden-probe"

# Pinecone's limits on a request.
_REQUEST_ITEMS = 1000
_REQUEST_NUMBERS = 50_000  # at up to 25 bytes each, of the 2 MB that an upsert may hold
_FILTER_VALUES = 10_000


def open_index(secret: str, dimensions: int) -> VectorIndex:
    address = IndexAddress.parsed(secret)
    if not (key := address.key.strip()):
        raise Unsuitable("the secret must hold a key, as in https://:API_KEY@INDEX_HOST")
    if "." not in (host := str(address.url.host)) and host != "localhost":
        raise Unsuitable("the secret must name the index's host, not just the index")
    headers = {"Api-Key": key, "X-Pinecone-Api-Version": _API_VERSION}
    return _PineconeIndex(address, dimensions, headers)


class _PineconeIndex(RestIndex):
    service = "Pinecone"

    async def prepare(self) -> None:
        stats = await self._call("POST", "/describe_index_stats", {})
        # Only a write shows a document index, or a key that can only read. This changes nothing.
        await self.remove(_UNUSED_NAMESPACE, [UUID(int=0)])
        with self._parsing():
            dimensions, metric = stats.get("dimension"), stats.get("metric")
        if (dimensions, metric) != (self._dimensions, "cosine"):
            raise self._unsuitable(f"has {dimensions or 'no'} dimensions and the metric {metric}")

    async def put(self, space: str, points: Sequence[Point]) -> Collection[UUID]:
        """Pinecone says how many it took, but never which."""
        for batch in batches(points, _REQUEST_ITEMS, max(1, _REQUEST_NUMBERS // self._dimensions)):
            records = [
                {
                    "id": each.id.hex,
                    "values": each.vector.tolist(),
                    "metadata": {"scope": each.scope, "id": each.id.hex},
                }
                for each in batch
            ]
            request = {"namespace": space, "vectors": records}
            with self._parsing():
                taken = (await self._call("POST", "/vectors/upsert", request))["upsertedCount"]
                if taken < len({each.id for each in batch}):
                    raise IndexDown(f"Pinecone took {taken} of {len(batch)} points")
        return ()

    async def remove(self, space: str, ids: Sequence[UUID]) -> None:
        with suppress(NoCollection):
            for batch in batches([each.hex for each in ids], _REQUEST_ITEMS):
                await self._call("POST", "/vectors/delete", {"namespace": space, "ids": batch})

    async def visible(self, space: str, ids: Sequence[UUID]) -> Collection[UUID]:
        """Searches for them, which is why the metadata repeats the id.

        A fetch can see a write before a search does, and is billed by the record.
        """
        seen: set[UUID] = set()
        for batch in batches([each.hex for each in ids], _REQUEST_ITEMS):
            seen.update(await self._query(space, "id", batch, self._any_direction, len(batch)))
        return seen

    async def nearest(
        self, space: str, scopes: Sequence[str], vector: Vectors, limit: int
    ) -> Sequence[Neighbour]:
        cosines: dict[UUID, float] = {}
        for batch in batches(list(dict.fromkeys(scopes)), _FILTER_VALUES):
            cosines |= await self._query(space, "scope", batch, vector.tolist(), limit)
        return ranked(cosines, limit)

    async def clear(self, space: str) -> None:
        with suppress(NoCollection):
            await self._call("POST", "/vectors/delete", {"namespace": space, "deleteAll": True})
            # An empty one still counts against the plan. A pod-based index has no such call.
            with suppress(IndexDown, Unsuitable):
                await self._call("DELETE", f"/namespaces/{space}")

    async def _query(
        self, space: str, field: str, among: Sequence[str], vector: list[float], limit: int
    ) -> dict[UUID, float]:
        request = {
            "namespace": space,
            "vector": vector,
            "topK": limit,
            "filter": {field: {"$in": among}},
            "includeValues": False,
            "includeMetadata": False,
        }
        try:
            with self._parsing():
                hits = (await self._call("POST", "/query", request)).get("matches", ())
                cosines = {str(hit["id"]): float(hit["score"]) for hit in hits}
            return {UUID(id): cosine for id, cosine in cosines.items()}
        except NoCollection:
            return {}
        except ValueError:
            raise Unsuitable(f"Pinecone's namespace {space} holds another's records") from None

    def _failure(self, status: int, said: str) -> Exception:
        if status == 404 and "namespace not found" in said.lower():
            return NoCollection(self._answered(status, said))
        if status == 400 and "document schema" in said.lower():
            return self._unsuitable("is a document index, which takes no plain vectors")
        return super()._failure(status, said)

    def _unsuitable(self, objection: str) -> Unsuitable:
        return Unsuitable(
            f"Pinecone's index {objection}: make a vector index, as its Python client does with "
            f"create_index(name, dimension={self._dimensions}, metric='cosine', spec=...), and "
            "put its host in the secret"
        )
