"""Qdrant, over REST: one collection, with each point's scope and space as its payload."""

import re
import ssl
from collections.abc import Awaitable, Collection, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar
from uuid import UUID

from qdrant_client import AsyncQdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from memwarden.core.embedding import MOST_HITS, IndexDown, Neighbour, Point, VectorIndex, Vectors
from memwarden.core.errors import Unsuitable
from memwarden.storage.indexes.connection import Address

T = TypeVar("T")

# A request may hold 32 MB. These stay far below, since the event loop encodes it in one go.
_REQUEST_NUMBERS = 50_000
_REQUEST_ITEMS = 1000
_REQUEST_SCOPES = 10_000
_TIMEOUT = 30

_KEYWORD = models.KeywordIndexType.KEYWORD
_FIELDS = {
    "scope": models.KeywordIndexParams(type=_KEYWORD, is_tenant=True),
    "space": models.KeywordIndexParams(type=_KEYWORD),
}
# Through one replica, so that the others can't apply a put and a removal in different orders.
_ORDERING = models.WriteOrdering.MEDIUM
_ANOTHER = "name a new collection with ?collection=NAME in the secret"


class _NoCollection(IndexDown):
    pass


class _NoFieldIndex(IndexDown):
    pass


class _AlreadyMade(IndexDown):
    pass


def open_index(secret: str, dimensions: int) -> VectorIndex:
    address = Address.parsed(secret, ["collection"])
    name = address.options.get("collection", f"memwarden_{dimensions}")
    if not re.fullmatch(r"\w[\w.-]{0,254}", name, re.ASCII):
        raise Unsuitable(
            "the secret's collection must be up to 255 letters, digits, underscores, and "
            "inner hyphens or dots"
        )
    return QdrantIndex(address, name, dimensions)


class QdrantIndex:
    def __init__(self, address: Address, name: str, dimensions: int) -> None:
        self._name = name
        self._dimensions = dimensions
        self._key = address.key.strip()
        self._strict = models.StrictModeConfigOutput()
        self._client = AsyncQdrantClient(
            url=str(address.url),
            port=address.url.port,  # or a URL that names none would mean 6333
            # `api_key` warns of plain HTTP, which is what a mesh's proxy is spoken to in.
            headers={"api-key": self._key} if self._key else None,
            timeout=_TIMEOUT,
            check_compatibility=False,
            cloud_inference=True,  # only stops it from combing each request for text to embed
            trust_env=False,
            verify=ssl.create_default_context(),
        )

    async def prepare(self) -> None:
        try:
            found = await self._ask(self._client.get_collection(self._name))
        except _NoCollection:
            cosine = models.VectorParams(size=self._dimensions, distance=models.Distance.COSINE)
            with suppress(_AlreadyMade):
                await self._ask(self._client.create_collection(self._name, cosine))
            found = await self._ask(self._client.get_collection(self._name))
        strict = found.config.strict_mode_config
        self._strict = strict if strict and strict.enabled else models.StrictModeConfigOutput()
        if objection := next(self._objections(found), None):
            raise Unsuitable(f"Qdrant's collection {objection}, or {_ANOTHER}")
        for field in _FIELDS:
            if field not in found.payload_schema:
                await self._index(field)

    async def put(self, space: str, points: Sequence[Point]) -> Collection[UUID]:
        """Qdrant fails a whole request, even one that some of its shards applied."""
        fitting = max(1, _REQUEST_NUMBERS // self._dimensions)
        limits = self._strict.upsert_max_batchsize, self._strict.write_rate_limit
        for some in _split(points, _REQUEST_ITEMS, fitting, *limits):
            batch = models.Batch(
                ids=[str(each.id) for each in some],
                vectors=[each.vector.tolist() for each in some],
                payloads=[{"scope": each.scope, "space": space} for each in some],
            )
            await self._ask(self._client.upsert(self._name, batch, wait=True, ordering=_ORDERING))
        return ()

    async def remove(self, space: str, ids: Sequence[UUID]) -> None:
        with suppress(_NoCollection):
            for some in _split(ids, _REQUEST_ITEMS, self._strict.write_rate_limit):
                await self._delete(models.PointIdsList(points=[str(each) for each in some]))

    async def visible(self, space: str, ids: Sequence[UUID]) -> Collection[UUID]:
        """A point that Qdrant holds back from searches is held back from reads by id as well."""
        seen: set[UUID] = set()
        try:
            for some in _split(ids, _REQUEST_ITEMS, self._strict.read_rate_limit):
                asked = self._client.retrieve(self._name, [*map(str, some)], with_payload=False)
                seen.update(_id_of(each.id) for each in await self._ask(asked))
        except _NoCollection:
            return ()
        return seen

    async def nearest(
        self, space: str, scopes: Sequence[str], vector: Vectors, limit: int
    ) -> Sequence[Neighbour]:
        found: list[Neighbour] = []
        distinct = list(dict.fromkeys(scopes))
        for some in _split(distinct, _REQUEST_SCOPES, self._strict.condition_max_size):
            within = models.FieldCondition(key="scope", match=models.MatchAny(any=list(some)))
            asked = self._client.query_points(
                self._name,
                vector.tolist(),
                query_filter=models.Filter(must=[within, _of_space(space)]),
                limit=limit,
                with_payload=False,
            )
            hits = (await self._ask(asked)).points
            found += (Neighbour(_id_of(hit.id), max(-1.0, min(1.0, hit.score))) for hit in hits)
        return sorted(found, key=lambda each: -each.similarity)[:limit]

    async def clear(self, space: str) -> None:
        everything = models.FilterSelector(filter=models.Filter(must=[_of_space(space)]))
        with suppress(_NoCollection):
            try:
                await self._delete(everything)
            except _NoFieldIndex:  # a sidecar stopped halfway through `prepare`
                await self._index("space")
                await self._delete(everything)

    async def close(self) -> None:
        await self._client.close()

    def _objections(self, found: models.CollectionInfo) -> Iterator[str]:
        vectors = found.config.params.vectors
        if not isinstance(vectors, models.VectorParams) or vectors.multivector_config:
            yield "doesn't hold one unnamed vector for each point: delete it"
        elif (vectors.size, vectors.distance) != (self._dimensions, models.Distance.COSINE):
            yield (
                f"has {vectors.size} dimensions and the distance {vectors.distance.value}, in "
                f"place of {self._dimensions} and Cosine: delete it"
            )
        elif vectors.datatype == models.Datatype.UINT8:
            yield "holds vectors of whole numbers (uint8): delete it"
        if found.config.params.sharding_method == models.ShardingMethod.CUSTOM:
            yield "has custom sharding: delete it"
        for field, index in found.payload_schema.items():
            if field in _FIELDS and index.data_type != models.PayloadSchemaType.KEYWORD:
                yield f"has an index on {field} that isn't of keywords: delete that index"
        for setting, least in ("max_query_limit", MOST_HITS), ("filter_max_conditions", 2):
            if (allowed := getattr(self._strict, setting)) is not None and allowed < least:
                yield f"is in strict mode with a {setting} of {allowed}: raise that to {least}"

    async def _index(self, field: str) -> None:
        await self._ask(
            self._client.create_payload_index(self._name, field, _FIELDS[field], wait=True)
        )

    async def _delete(self, which: models.PointIdsList | models.FilterSelector) -> None:
        await self._ask(self._client.delete(self._name, which, wait=True, ordering=_ORDERING))

    async def _ask(self, request: Awaitable[T]) -> T:
        try:
            return await request
        except ResourceExhaustedResponse as error:
            message = f"Qdrant answered 429: {self._quoted(error.message)}"
            raise IndexDown(message, retry_after=max(0, error.retry_after_s)) from None
        except UnexpectedResponse as error:
            raise self._failure(error) from None
        except Exception as error:  # the client meets a strange answer with asserts, among others
            cause = error.source if isinstance(error, ResponseHandlingException) else error
            said = self._quoted(f"{type(cause).__name__} {cause}")
            raise IndexDown(f"Qdrant gave no usable answer: {said}") from None

    def _failure(self, error: UnexpectedResponse) -> Exception:
        try:
            said = str(error.structured()["status"]["error"])
        except (ValueError, LookupError, TypeError):
            said = error.content.decode(errors="replace")
        status = error.status_code or 0
        message = f"Qdrant answered {status}: {self._quoted(said)}"
        # A proxy's 404 must not pass for an empty index, or a removal would pass for done.
        if status == 404 and said.startswith("Not found: Collection"):
            return _NoCollection(message)
        if status in (400, 409) and "already exists" in said:
            return _AlreadyMade(message)
        if status == 400 and "Index required" in said:
            return _NoFieldIndex(message)
        if status in (401, 403):
            return Unsuitable(f"the secret's key is wrong, or lacks the right. {message}")
        if status in (400, 413, 422) or 300 <= status < 400:
            return Unsuitable(message)
        return IndexDown(message)

    def _quoted(self, said: str) -> str:
        return " ".join((said.replace(self._key, "[key]") if self._key else said).split())[:300]


def _of_space(space: str) -> models.FieldCondition:
    return models.FieldCondition(key="space", match=models.MatchValue(value=space))


def _id_of(given: object) -> UUID:
    try:
        return UUID(str(given))
    except ValueError:
        raise Unsuitable(f"Qdrant's collection holds another's points: {_ANOTHER}") from None


def _split(items: Sequence[T], *limits: int | None) -> Iterator[Sequence[T]]:
    size = min(filter(None, limits))
    return (items[start : start + size] for start in range(0, len(items), size))
