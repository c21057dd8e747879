"""Weaviate: one collection, with each object's scope and space as its properties.

The schema goes over REST, and the objects over gRPC. Of Weaviate's client only the generated
messages are used: the rest would retry for a minute, and log the vectors that were refused.
"""

import logging
import re
import ssl
import warnings
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

import grpc
import numpy as np
from yarl import URL

from memwarden.core.embedding import MOST_HITS, IndexDown, Neighbour, Point, VectorIndex, Vectors
from memwarden.core.errors import Unsuitable
from memwarden.core.validation import MIB
from memwarden.http_client import bearer
from memwarden.storage.indexes.connection import IndexAddress
from memwarden.storage.indexes.rest import REQUEST_SECONDS, NoCollection, RestIndex, batches, ranked

with warnings.catch_warnings():  # the import turns on every warning, for the whole process
    from weaviate.proto.v1 import base_pb2, batch_delete_pb2, batch_pb2, search_get_pb2
    from weaviate.proto.v1 import weaviate_pb2_grpc as service_pb2

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_LABELS = ("scope", "space")
_MOST_POINTS = 100  # a batch is encoded without yielding to the event loop
_ID_BYTES = 100  # ample for one id in a filter, or one hit
# A search asks one replica whatever its level, so a write has to reach all of them.
_READ_LEVEL, _WRITE_LEVEL = base_pb2.CONSISTENCY_LEVEL_ONE, base_pb2.CONSISTENCY_LEVEL_ALL
_CHANNEL = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # gRPC would wait up to two minutes to look whether the server is back.
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)

_ELSEWHERE = "name another collection with ?collection=NAME in the secret, or delete this one"
_KEY = "check the key in the secret, which must read, create, update and delete in the collection"
_QUOTA = "USAGE_LIMIT_EXCEEDED"
# Most of Weaviate's errors have no code of their own, and a batch's have none at all.
_REMEDIES = {
    "insufficient permissions": _KEY,
    "vector with length": _ELSEWHERE,
    "vector lengths don't match": _ELSEWHERE,
    "query maximum results exceeded": f"set its QUERY_MAXIMUM_RESULTS to {MOST_HITS} or more",
    _QUOTA: "raise the cluster's limit, or make room in it",
}


def open_index(secret: str, dimensions: int) -> VectorIndex:
    address = IndexAddress.parsed(secret, ("collection", "grpc"))
    name = address.options.get("collection", f"Memwarden_{dimensions}")
    if not re.fullmatch(r"[A-Z][_0-9A-Za-z]{0,254}", name):
        raise Unsuitable(
            "the secret's collection must be a capital letter and then up to 254 letters, digits "
            "and underscores"
        )
    if address.key != address.key.strip():
        raise Unsuitable("the key in the secret's URL begins or ends with a space")
    if address.url.path != "/":
        raise Unsuitable("the secret's URL takes no path for Weaviate")
    return _WeaviateIndex(address, name, dimensions)


def _grpc_url(address: IndexAddress) -> URL:
    host = address.url.host_subcomponent or ""
    usual = f"{host}:50051"
    if host.endswith(".weaviate.cloud"):
        usual = f"grpc-{host}:443"
    elif host.endswith(".weaviate.network"):
        usual = f"{host.replace('.', '.grpc.', 1)}:443"
    target = address.options.get("grpc", usual)
    with suppress(ValueError):
        url = URL(f"{address.url.scheme}://{target}")
        is_apart = (url.host, url.port) != (address.url.host, address.url.port)
        if url.host and url.explicit_port and is_apart and not re.search(r"[/@?#\s]", target):
            return url
    raise Unsuitable("the secret's grpc must be a HOST:PORT, and not that of the REST API")


class _WeaviateIndex(RestIndex):
    service = "Weaviate"

    def __init__(self, address: IndexAddress, name: str, dimensions: int) -> None:
        super().__init__(address, dimensions, bearer(address.key))
        self._name = name
        self._grpc_url = _grpc_url(address)
        self._metadata = [("authorization", f"Bearer {self._key}")] if self._key else []
        self._channel: grpc.aio.Channel | None = None
        self._message_bytes = 0
        """The most that the server takes, once it has said."""

    async def prepare(self) -> None:
        async with self._connected():
            self._check(await self._definition() or await self._create())
            # A definition holds no length: the first vector sets it.
            for sample in await self._search(limit=1, metadata={"uuid": True, "vector": True}):
                packed = (sample.vectors[0] if sample.vectors else sample).vector_bytes
                if (length := len(packed) // 4) not in (0, self._dimensions):
                    raise self._unsuitable(f"holds {length} dimensions, not {self._dimensions}")

    async def put(self, space: str, points: Sequence[Point]) -> Collection[UUID]:
        refused: list[UUID] = []
        sent, size = 0, 4 * self._dimensions + len(self._name) + 200
        async with self._connected():
            # Writing to a collection that was lost would have Weaviate make up one that won't suit.
            if not (definition := await self._definition()):
                raise IndexDown(f"Weaviate no longer has the collection {self._name}")
            self._check(definition)
            for batch in self._batches(points, size, _MOST_POINTS):
                sent += len(batch)
                request = batch_pb2.BatchObjectsRequest(consistency_level=_WRITE_LEVEL)
                for point in batch:
                    added = request.objects.add(
                        collection=self._name,
                        uuid=str(point.id),
                        vector_bytes=_packed(point.vector),
                    )
                    added.properties.non_ref_properties.update(
                        {"scope": point.scope, "space": space}
                    )
                if errors := (await self._rpc(self._stub.BatchObjects, request)).errors:
                    refused += (batch[each.index].id for each in errors)
                    failure = self._explained("; ".join({each.error for each in errors}))
                    if len(refused) == sent or isinstance(failure, Unsuitable):
                        raise failure
                    log.warning("%d vectors were refused. %s", len(errors), failure)
        return refused

    async def remove(self, space: str, ids: Sequence[UUID]) -> None:
        async with self._unless_missing():
            for batch in self._batches(ids, _ID_BYTES, MOST_HITS):
                await self._delete(_among(space, "_id", batch), len(batch))

    async def visible(self, space: str, ids: Sequence[UUID]) -> Collection[UUID]:
        # With ASYNC_INDEXING, an object can be fetched before a search finds it. So this is a
        # search, which is exhaustive when its filter leaves so few.
        seen: list[UUID] = []
        async with self._unless_missing():
            for batch in self._batches(ids, _ID_BYTES, MOST_HITS):
                where = _among(space, "_id", batch)
                seen += await self._cosines(where, self._any_direction, len(batch))
        return seen

    async def nearest(
        self, space: str, scopes: Sequence[str], vector: Vectors, limit: int
    ) -> Sequence[Neighbour]:
        if not (scopes and limit):  # Weaviate takes a limit of 0 for its default
            return []
        async with self._connected():
            return ranked(await self._cosines(_among(space, "scope", scopes), vector, limit), limit)

    async def clear(self, space: str) -> None:
        async with self._unless_missing():
            await self._delete(_within(space), float("inf"))

    async def close(self) -> None:
        await super().close()
        if self._channel:
            await self._channel.close()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        with self._parsing():
            if not self._message_bytes:
                meta = await self._call("GET", "/v1/meta")
                major, minor, *_ = meta["version"].removeprefix("v").split(".")
                if (int(major), int(minor)) < (1, 32):
                    raise Unsuitable(
                        f"Weaviate {major}.{minor} is not supported; use 1.32 or later"
                    )
                self._message_bytes = int(meta.get("grpcMaxMessageSize") or 4 * MIB)
            yield

    @asynccontextmanager
    async def _unless_missing(self) -> AsyncIterator[None]:
        async with self._connected():
            try:
                yield
            except NoCollection:
                if await self._definition():  # the leader has it, so that node is only behind
                    raise

    def _batches(self, items: Sequence[_T], size: int, most: int) -> Iterator[Sequence[_T]]:
        """Each takes at most half of the largest message."""
        return batches(items, most, max(1, self._message_bytes // 2 // size))

    async def _cosines(
        self, where: object, vector: Vectors | list[float], limit: int
    ) -> dict[UUID, float]:
        near = {"vectors": [{"vector_bytes": _packed(vector), "type": "VECTOR_TYPE_SINGLE_FP32"}]}
        hits = await self._search(
            near_vector=near, filters=where, limit=limit, metadata={"uuid": True, "distance": True}
        )
        # An id comes without its leading zeros.
        return {UUID(int=int.from_bytes(hit.id_as_bytes)): 1 - hit.distance for hit in hits}

    async def _search(self, **fields: Any) -> list[Any]:
        request = search_get_pb2.SearchRequest(
            collection=self._name,
            consistency_level=_READ_LEVEL,
            properties={},
            uses_123_api=True,
            uses_125_api=True,
            uses_127_api=True,
            **fields,
        )
        return [each.metadata for each in (await self._rpc(self._stub.Search, request)).results]

    async def _delete(self, where: Any, most: float) -> None:
        """One request deletes no more than QUERY_MAXIMUM_RESULTS, and succeeds even so."""
        request = batch_delete_pb2.BatchDeleteRequest(
            collection=self._name, filters=where, consistency_level=_WRITE_LEVEL
        )
        while most > 0:
            done = await self._rpc(self._stub.BatchDelete, request)
            if not done.matches:
                return
            if done.failed or not done.successful:
                raise IndexDown(f"Weaviate deleted only {done.successful} of {done.matches}")
            most -= done.successful

    @cached_property
    def _stub(self) -> Any:
        """Made at first use, because a channel belongs to the running loop."""
        host = self._grpc_url.host_subcomponent
        target = f"{host}:{self._grpc_url.port}"
        options = [*_CHANNEL, ("grpc.default_authority", host)]
        if self._grpc_url.scheme == "https":
            # The same authorities as over REST: SSL_CERT_FILE, or the system's.
            roots = ssl.get_default_verify_paths().cafile
            trust = grpc.ssl_channel_credentials(Path(roots).read_bytes() if roots else None)
            self._channel = grpc.aio.secure_channel(target, trust, options)
        else:
            self._channel = grpc.aio.insecure_channel(target, options)
        return service_pb2.WeaviateStub(self._channel)  # type: ignore[no-untyped-call]

    async def _rpc(self, method: Any, request: object) -> Any:
        try:
            return await method(request, metadata=self._metadata, timeout=REQUEST_SECONDS)
        except grpc.aio.AioRpcError as error:
            code = _QUOTA if _QUOTA in str(error.trailing_metadata()) else error.code().name
            denied = code in ("UNAUTHENTICATED", "PERMISSION_DENIED")
            raise self._explained(f"{code} over gRPC: {error.details()}", denied=denied) from None

    async def _definition(self) -> Any:
        reply = await self._send("GET", f"/v1/schema/{self._name}")
        return None if reply.status == 404 else self._decoded(reply)

    async def _create(self) -> Any:
        label = {"dataType": ["text"], "tokenization": "field", "indexSearchable": False}
        properties = [{"name": name, "indexFilterable": True, **label} for name in _LABELS]
        # Some clusters allow only their own kind of index, whose distance is the cosine too.
        for index in ({"vectorIndexType": "hnsw", "vectorIndexConfig": {"distance": "cosine"}}, {}):
            vectors = {"default": {"vectorizer": {"none": {}}, **index}}
            wanted = {"class": self._name, "properties": properties, "vectorConfig": vectors}
            reply = await self._send("POST", "/v1/schema", wanted)
            if reply.status != 422:
                return self._decoded(reply)
            if "CONFIG_NOT_ALLOWED" not in (said := reply.body.decode(errors="replace")):
                if made_by_another := await self._definition():
                    return made_by_another
                raise self._explained(f"{self._name} was not created: {said}")
        raise Unsuitable(f"Weaviate: {self._quoted(said)}; create {self._name} by hand")

    def _check(self, definition: Any) -> None:
        if (definition.get("multiTenancyConfig") or {}).get("enabled"):
            raise self._unsuitable("has multi-tenancy enabled")
        if (definition.get("objectTtlConfig") or {}).get("enabled"):
            raise self._unsuitable("expires its objects")
        properties = {each["name"]: each for each in definition.get("properties") or ()}
        for name in _LABELS:
            found = properties.get(name, {})
            kind = found.get("dataType"), found.get("tokenization"), found.get("indexFilterable")
            if kind != (["text"], "field", True):
                raise self._unsuitable(
                    f"has no filterable text property {name} with field tokenization"
                )
        unnamed = [definition] if definition.get("vectorIndexConfig") else []
        vectors = [*unnamed, *(definition.get("vectorConfig") or {}).values()]
        if len(vectors) != 1:
            raise self._unsuitable(f"has {len(vectors)} vectors for each object, not one")
        if vectors[0].get("vectorizer") != "none" and [*vectors[0]["vectorizer"]] != ["none"]:
            raise self._unsuitable("has a vectorizer")
        index = vectors[0].get("vectorIndexConfig")
        if not index or index.get("skip") or (index.get("multivector") or {}).get("enabled"):
            raise self._unsuitable("has no index of single vectors")
        if index.get("distance") != "cosine":
            raise self._unsuitable("has a distance other than cosine")

    def _unsuitable(self, flaw: str) -> Unsuitable:
        return Unsuitable(f"Weaviate's collection {self._name} {flaw}; {_ELSEWHERE}")

    def _failure(self, status: int, said: str) -> Exception:
        return self._explained(f"{status} over REST: {said}", denied=status in (401, 403))

    def _explained(self, said: str, *, denied: bool = False) -> Exception:
        message = f"Weaviate: {self._quoted(said)}"
        remedy = _KEY if denied else next((v for k, v in _REMEDIES.items() if k in said), "")
        if remedy:
            return Unsuitable(f"{message}; {remedy}")
        return NoCollection(message) if "could not find class" in said else IndexDown(message)


def _packed(vector: Vectors | list[float]) -> bytes:
    return np.asarray(vector, "<f4").tobytes()


def _within(space: str) -> object:
    return {"operator": "OPERATOR_EQUAL", "target": {"property": "space"}, "value_text": space}


def _among(space: str, name: str, values: Sequence[object]) -> object:
    """The filter for the space's objects whose property has one of the values."""
    any_of = {
        "operator": "OPERATOR_CONTAINS_ANY",
        "target": {"property": name},
        "value_text_array": {"values": [str(each) for each in values]},
    }
    return {"operator": "OPERATOR_AND", "filters": [_within(space), any_of]}
