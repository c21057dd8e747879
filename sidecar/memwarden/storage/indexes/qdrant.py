"""Qdrant, over REST: one collection, with each point's scope and space as its payload."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import orjson

from memwarden.core.embedding import MOST_HITS, IndexDown, Neighbour, Point, VectorIndex, Vectors
from memwarden.core.errors import Unsuitable
from memwarden.core.values import Json
from memwarden.storage.indexes.connection import IndexAddress
from memwarden.storage.indexes.rest import NoCollection, RestIndex, batches, ranked

# A request may hold 32 MB. These stay far below, since the event loop encodes it in one go.
_REQUEST_NUMBERS = 50_000
_REQUEST_ITEMS = 1000
_REQUEST_SCOPES = 10_000

_FIELDS = {"scope": {"type": "keyword", "is_tenant": True}, "space": {"type": "keyword"}}
# Through one replica, so that the others can't apply a put and a removal in different orders.
_IN_ORDER = "wait=true&ordering=medium"
_IDS_ONLY = {"with_payload": False, "with_vector": False}
_ANOTHER = "name a new collection with ?collection=NAME in the secret"


class _NoFieldIndex(IndexDown):
    pass


class _AlreadyMade(IndexDown):
    pass


def open_index(secret: str, dimensions: int) -> VectorIndex:
    address = IndexAddress.parsed(secret, ["collection"])
    name = address.options.get("collection", f"memwarden_{dimensions}")
    if not re.fullmatch(r"\w[\w.-]{0,254}", name, re.ASCII):
        raise Unsuitable(
            "the secret's collection must be up to 255 letters, digits, underscores, and "
            "inner hyphens or dots"
        )
    return _QdrantIndex(address, name, dimensions)


class _QdrantIndex(RestIndex):
    service = "Qdrant"

    def __init__(self, address: IndexAddress, name: str, dimensions: int) -> None:
        key = address.key.strip()
        super().__init__(address, dimensions, {"api-key": key} if key else {})
        self._name = name
        self._limits: dict[str, int | None] = {}
        """Those of the collection's strict mode."""

    async def prepare(self) -> None:
        try:
            found = await self._ask("GET", "")
        except NoCollection:
            cosine = {"size": self._dimensions, "distance": "Cosine"}
            with suppress(_AlreadyMade):
                await self._ask("PUT", "", {"vectors": cosine})
            found = await self._ask("GET", "")
        with self._parsing():
            strict = found["config"].get("strict_mode_config") or {}
            self._limits = strict if strict.get("enabled") else {}
            if objection := next(self._objections(found), None):
                raise Unsuitable(f"Qdrant's collection {objection}, or {_ANOTHER}")
        for field in _FIELDS:
            if field not in found["payload_schema"]:
                await self._index(field)

    async def put(self, space: str, points: Sequence[Point]) -> Collection[UUID]:
        """Qdrant fails a whole request, even one that some of its shards applied."""
        fitting = max(1, _REQUEST_NUMBERS // self._dimensions)
        limits = self._limits.get("upsert_max_batchsize"), self._limits.get("write_rate_limit")
        for batch in batches(points, _REQUEST_ITEMS, fitting, *limits):
            columns = {
                "ids": [each.id for each in batch],
                "vectors": [each.vector.tolist() for each in batch],
                "payloads": [{"scope": each.scope, "space": space} for each in batch],
            }
            await self._ask("PUT", f"/points?{_IN_ORDER}", {"batch": columns})
        return ()

    async def remove(self, space: str, ids: Sequence[UUID]) -> None:
        with suppress(NoCollection):
            for batch in batches(ids, _REQUEST_ITEMS, self._limits.get("write_rate_limit")):
                await self._delete({"points": batch})

    async def visible(self, space: str, ids: Sequence[UUID]) -> Collection[UUID]:
        """A point that Qdrant holds back from searches is held back from reads by id as well."""
        seen: set[UUID] = set()
        with suppress(NoCollection), self._parsing():
            for batch in batches(ids, _REQUEST_ITEMS, self._limits.get("read_rate_limit")):
                found = await self._ask("POST", "/points", {"ids": batch, **_IDS_ONLY})
                seen.update(map(_id_of, found))
            return seen
        return ()

    async def nearest(
        self, space: str, scopes: Sequence[str], vector: Vectors, limit: int
    ) -> Sequence[Neighbour]:
        cosines: dict[UUID, float] = {}
        query = {"query": {"nearest": vector.tolist()}, "limit": limit, **_IDS_ONLY}
        distinct = list(dict.fromkeys(scopes))
        for batch in batches(distinct, _REQUEST_SCOPES, self._limits.get("condition_max_size")):
            within = {"must": [{"key": "scope", "match": {"any": batch}}, _of_space(space)]}
            found = await self._ask("POST", "/points/query", {**query, "filter": within})
            with self._parsing():
                cosines |= {_id_of(hit): float(hit["score"]) for hit in found["points"]}
        return ranked(cosines, limit)

    async def clear(self, space: str) -> None:
        everything = {"filter": {"must": [_of_space(space)]}}
        with suppress(NoCollection):
            try:
                await self._delete(everything)
            except _NoFieldIndex:  # a sidecar stopped halfway through `prepare`
                await self._index("space")
                await self._delete(everything)

    def _objections(self, found: Any) -> Iterator[str]:
        params = found["config"]["params"]
        vectors = params.get("vectors") or {}
        if not isinstance(vectors.get("size"), int) or vectors.get("multivector_config"):
            yield "doesn't hold one unnamed vector for each point: delete it"
        elif (vectors["size"], vectors["distance"]) != (self._dimensions, "Cosine"):
            yield (
                f"has {vectors['size']} dimensions and the distance {vectors['distance']}, in "
                f"place of {self._dimensions} and Cosine: delete it"
            )
        elif vectors.get("datatype") == "uint8":
            yield "holds vectors of whole numbers (uint8): delete it"
        if params.get("sharding_method") == "custom":
            yield "has custom sharding: delete it"
        for field, index in found["payload_schema"].items():
            if field in _FIELDS and index["data_type"] != "keyword":
                yield f"has an index on {field} that isn't of keywords: delete that index"
        for setting, least in ("max_query_limit", MOST_HITS), ("filter_max_conditions", 2):
            if (allowed := self._limits.get(setting)) is not None and allowed < least:
                yield f"is in strict mode with a {setting} of {allowed}: raise that to {least}"

    async def _index(self, field: str) -> None:
        request = {"field_name": field, "field_schema": _FIELDS[field]}
        await self._ask("PUT", "/index?wait=true", request)

    async def _delete(self, which: object) -> None:
        await self._ask("POST", f"/points/delete?{_IN_ORDER}", which)

    async def _ask(self, method: str, path: str, body: object = None) -> Any:
        with self._parsing():
            return (await self._call(method, f"/collections/{self._name}{path}", body))["result"]

    def _failure(self, status: int, said: str) -> Exception:
        with suppress(ValueError, LookupError, TypeError):
            said = str(orjson.loads(said)["status"]["error"])
        if status == 404 and said.startswith("Not found: Collection"):
            return NoCollection(self._answered(status, said))
        if status in (400, 409) and "already exists" in said:
            return _AlreadyMade(self._answered(status, said))
        if status == 400 and "Index required" in said:
            return _NoFieldIndex(self._answered(status, said))
        return super()._failure(status, said)


def _of_space(space: str) -> Json:
    return {"key": "space", "match": {"value": space}}


def _id_of(point: Any) -> UUID:
    try:
        return UUID(str(point["id"]))
    except ValueError:
        raise Unsuitable(f"Qdrant's collection holds another's points: {_ANOTHER}") from None
