"""Weaviate, at `https://:API_KEY@HOST:PORT?collection=NAME&grpc=HOST:PORT`."""

import asyncio
import logging
import re
import ssl
import warnings
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast
from uuid import UUID

import certifi
import grpc
import httpx
from yarl import URL

from memwarden.core.embedding import MOST_HITS, IndexDown, Neighbour, Point, VectorIndex, Vectors
from memwarden.core.errors import Unsuitable
from memwarden.storage.indexes.connection import Address

logger = logging.getLogger(__name__)

# A connection of Weaviate's client that neither retries nor logs, and fails as the port says.

with warnings.catch_warnings():  # the import turns on every warning, for the whole process
    from weaviate.classes.init import Auth, GrpcConfig, Timeout
    from weaviate.config import ConnectionConfig
    from weaviate.connect import ConnectionParams
    from weaviate.connect.v4 import ConnectionAsync
    from weaviate.exceptions import WeaviateBaseError

_T = TypeVar("_T")
ELSEWHERE = "name another collection with ?collection=NAME in the secret, or delete this one"
_KEY = "check the key in the secret, which must read, create, update and delete in the collection"
_QUOTA = "USAGE_LIMIT_EXCEEDED"
# Most of Weaviate's errors have no code of their own, and a batch's have none at all.
_REMEDIES = {
    "insufficient permissions": _KEY,
    "vector with length": ELSEWHERE,
    "vector lengths don't match": ELSEWHERE,
    "query maximum results exceeded": f"set its QUERY_MAXIMUM_RESULTS to {MOST_HITS} or more",
    _QUOTA: "raise the cluster's limit, or make room in it",
}
_CHANNEL = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    # gRPC would wait up to two minutes to look whether the server is back.
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)


class NoCollection(IndexDown):
    """The node that answered knows no such collection."""


class WeaviateRefused(Exception):
    def __init__(self, reasons: dict[int, str]) -> None:
        self.reasons = reasons
        """By position in the batch."""


class WeaviateConnection(ConnectionAsync):
    """The client's connection, with every failure raised as ours before the client sees it.

    It has no setting for that. It would retry for a minute, and log the vectors that were refused.
    """

    def __init__(self, where: ConnectionParams, key: str) -> None:
        super().__init__(
            connection_params=where,
            auth_client_secret=Auth.api_key(key) if key else None,
            timeout_config=Timeout(query=30, insert=30),
            proxies=None,
            trust_env=False,
            additional_headers=None,
            connection_config=ConnectionConfig(),
            skip_init_checks=True,  # they ask PyPI for its version, and look for an OIDC issuer
        )
        self._key = key
        self._loading = asyncio.Lock()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        try:
            async with self._loading:
                if self._client is None:
                    self._client, self._grpc_config = await asyncio.to_thread(self._transports)
            await self.connect()
            yield
        except (WeaviateBaseError, httpx.HTTPError, OSError) as error:
            if "is not supported. Please use" in str(error):
                raise Unsuitable(self.quoted(str(error))) from None
            cause: BaseException = error
            while isinstance(cause, WeaviateBaseError) and cause.__cause__:
                cause = cause.__cause__
            raise self.failure(f"{type(cause).__name__}: {cause}") from None
        except (ValueError, LookupError, TypeError, AttributeError, AssertionError) as error:
            raise IndexDown(f"the answer is not Weaviate's ({type(error).__name__})") from None

    def fitting(self, items: Sequence[_T], size: int, most: int) -> Iterator[Sequence[_T]]:
        """In batches that take at most half of the largest message that the server announced."""
        step = max(1, min(most, (self._grpc_max_msg_size or 2**22) // 2 // size))
        return (items[start : start + step] for start in range(0, len(items), step))

    def quoted(self, said: str) -> str:
        return " ".join((said.replace(self._key, "***") if self._key else said).split())[:300]

    def failure(self, said: str, *, denied: bool = False, wait: float = 0.0) -> Exception:
        message = f"Weaviate: {self.quoted(said)}"
        remedy = _KEY if denied else next((v for k, v in _REMEDIES.items() if k in said), "")
        if remedy:
            return Unsuitable(f"{message}; {remedy}")
        return (NoCollection if "could not find class" in said else IndexDown)(
            message, retry_after=wait
        )

    def _transports(self) -> tuple[httpx.AsyncClient, GrpcConfig]:
        """Both trust the system's authorities, or SSL_CERT_FILE. Loading them is slow."""
        roots = Path(ssl.get_default_verify_paths().cafile or certifi.where())
        http = httpx.AsyncClient(
            verify=ssl.create_default_context(cafile=roots),
            trust_env=False,
            event_hooks={"response": [self._answered]},
        )
        credentials = grpc.ssl_channel_credentials(roots.read_bytes())
        return http, GrpcConfig(channel_options=_CHANNEL, credentials=credentials)

    def _make_client(self, colour: str) -> Any:
        return self._client

    def open_connection_grpc(self, colour: Any) -> None:
        if self._grpc_channel is None:  # several calls may be connecting at once
            super().open_connection_grpc(colour)
            used = ("Search", "BatchObjects", "BatchDelete")
            once = {name: partial(self._once, getattr(self._grpc_stub, name)) for name in used}
            self._grpc_stub = cast(Any, SimpleNamespace(**once))

    async def _answered(self, response: httpx.Response) -> None:
        status, path = response.status_code, response.url.path
        if status != 200 and not (status in (404, 422) and path.startswith("/v1/schema")):
            await response.aread()
            wait = response.headers.get("retry-after", "")
            raise self.failure(
                f"{status} for {path} {response.text}",
                denied=status in (401, 403),
                wait=float(wait) if re.fullmatch(r"[0-9]{1,6}", wait) else 0.0,
            )

    async def _once(self, method: Any, request: Any, **options: Any) -> Any:
        try:
            reply = await method(request, **options)
        except grpc.aio.AioRpcError as error:
            code = error.code().name
            if _QUOTA in str(error.trailing_metadata()):
                code = _QUOTA
            denied = code in ("UNAUTHENTICATED", "PERMISSION_DENIED")
            raise self.failure(f"{code} over gRPC: {error.details()}", denied=denied) from None
        if errors := getattr(reply, "errors", None):
            raise WeaviateRefused({each.index: each.error for each in errors})
        return reply


with warnings.catch_warnings():  # the import turns on every warning, for the whole process
    from weaviate.classes.config import ConsistencyLevel
    from weaviate.classes.data import DataObject
    from weaviate.classes.query import Filter, FilterReturn, MetadataQuery
    from weaviate.collections import CollectionAsync
    from weaviate.connect import ConnectionParams, ProtocolParams
    from weaviate.connect.executor import aresult

_LABELS = ("scope", "space")
_MOST_POINTS = 100  # the client encodes a batch without yielding to the event loop


def open_index(secret: str, dimensions: int) -> VectorIndex:
    address = Address.parsed(secret, ("collection", "grpc"))
    name = address.options.get("collection", f"Memwarden_{dimensions}")
    if not re.fullmatch(r"[A-Z][_0-9A-Za-z]{0,254}", name):
        raise Unsuitable(
            "the secret's collection must be a capital letter and then up to 254 letters, digits "
            "and underscores"
        )
    if address.key != address.key.strip():
        raise Unsuitable("the key in the secret's URL begins or ends with a space")
    return _Index(WeaviateConnection(endpoints(address), address.key), name, dimensions)


def endpoints(address: Address) -> ConnectionParams:
    url, secure = address.url, address.url.scheme == "https"
    if url.path != "/":
        raise Unsuitable("the secret's URL takes no path for Weaviate")
    host = url.host_subcomponent or ""
    usual = f"{host}:50051"
    if host.endswith(".weaviate.cloud"):
        usual = f"grpc-{host}:443"
    elif host.endswith(".weaviate.network"):
        usual = f"{host.replace('.', '.grpc.', 1)}:443"
    target = address.options.get("grpc", usual)
    with suppress(ValueError):  # also the client's objection to one address for both
        other = URL(f"//{target}")
        if other.host_subcomponent and other.port and not re.search(r"[/@?#\s]", target):
            return ConnectionParams(
                http=ProtocolParams(host=host, port=url.port or 0, secure=secure),
                grpc=ProtocolParams(host=other.host_subcomponent, port=other.port, secure=secure),
            )
    raise Unsuitable("the secret's grpc must be a HOST:PORT, and not that of the REST API")


class _Index:
    def __init__(self, connection: WeaviateConnection, name: str, dimensions: int) -> None:
        self._connection, self._name, self._dimensions = connection, name, dimensions

    async def prepare(self) -> None:
        async with self._connection.opened():
            self._check(await self._definition() or await self._create())
            # A definition holds no length: the first vector sets it.
            sample = await self._at(ConsistencyLevel.ONE).query.fetch_objects(
                limit=1, include_vector=True, return_properties=[]
            )
        for length in (len(vector) for each in sample.objects for vector in each.vector.values()):
            if length != self._dimensions:
                raise self._unsuitable(f"holds {length} dimensions, not {self._dimensions}")

    async def put(self, space: str, points: Sequence[Point]) -> Collection[UUID]:
        refused: list[UUID] = []
        sent, size = 0, 4 * self._dimensions + len(self._name) + 200
        async with self._connection.opened():
            # Writing to a collection that was lost would have Weaviate make up one that won't suit.
            if not (definition := await self._definition()):
                raise IndexDown(f"Weaviate no longer has the collection {self._name}")
            self._check(definition)
            for batch in self._connection.fitting(points, size, _MOST_POINTS):
                sent += len(batch)
                objects = [
                    DataObject({"scope": p.scope, "space": space}, p.id, p.vector.tolist())
                    for p in batch
                ]
                try:
                    await self._at(ConsistencyLevel.ALL).data.insert_many(objects)
                except WeaviateRefused as error:
                    refused += (batch[position].id for position in error.reasons)
                    failure = self._connection.failure("; ".join({*error.reasons.values()}))
                    if len(refused) == sent or isinstance(failure, Unsuitable):
                        raise failure from None
                    logger.warning("%d vectors were refused. %s", len(error.reasons), failure)
        return refused

    async def remove(self, space: str, ids: Sequence[UUID]) -> None:
        async with self._if_there():
            for batch in self._connection.fitting(ids, 100, MOST_HITS):
                await self._delete(_within(space) & Filter.by_id().contains_any(batch), len(batch))

    async def visible(self, space: str, ids: Sequence[UUID]) -> Collection[UUID]:
        # With ASYNC_INDEXING, an object can be fetched before a search finds it. So this is a
        # search, which is exhaustive when its filter leaves so few.
        anywhere = [self._dimensions**-0.5] * self._dimensions
        seen: list[UUID] = []
        async with self._if_there():
            for batch in self._connection.fitting(ids, 100, MOST_HITS):
                where = _within(space) & Filter.by_id().contains_any(batch)
                seen += (each.id for each in await self._search(where, anywhere, len(batch)))
        return seen

    async def nearest(
        self, space: str, scopes: Sequence[str], vector: Vectors, limit: int
    ) -> Sequence[Neighbour]:
        if not (scopes and limit):  # Weaviate takes a limit of 0 for its default
            return []
        async with self._connection.opened():
            where = _within(space) & Filter.by_property("scope").contains_any(list(scopes))
            return await self._search(where, vector.tolist(), limit)

    async def clear(self, space: str) -> None:
        async with self._if_there():
            await self._delete(_within(space), float("inf"))

    async def close(self) -> None:
        await aresult(self._connection.close("async"))

    def _at(self, level: ConsistencyLevel) -> CollectionAsync[Any, Any]:
        """A search asks one replica whatever its level, so a write has to reach ALL of them."""
        return CollectionAsync(self._connection, self._name, False, level)

    @asynccontextmanager
    async def _if_there(self) -> AsyncIterator[None]:
        async with self._connection.opened():
            try:
                yield
            except NoCollection:
                if await self._definition():  # the leader has it, so that node is only behind
                    raise

    async def _search(
        self, where: FilterReturn, vector: list[float], limit: int
    ) -> list[Neighbour]:
        found = await self._at(ConsistencyLevel.ONE).query.near_vector(
            vector,
            limit=limit,
            filters=where,
            return_metadata=MetadataQuery(distance=True),
            return_properties=[],
        )
        cosines = ((each.uuid, 1 - cast(float, each.metadata.distance)) for each in found.objects)
        return [Neighbour(UUID(int=id.int), max(-1.0, min(1.0, cosine))) for id, cosine in cosines]

    async def _delete(self, where: FilterReturn, most: float) -> None:
        """One request deletes no more than QUERY_MAXIMUM_RESULTS, and succeeds even so."""
        while most > 0:
            done = await self._at(ConsistencyLevel.ALL).data.delete_many(where)
            if not done.matches:
                return
            if done.failed or not done.successful:
                raise IndexDown(f"Weaviate deleted only {done.successful} of {done.matches}")
            most -= done.successful

    async def _definition(self) -> Any:
        answer = await aresult(self._connection.get(f"/schema/{self._name}"))
        return None if answer.status_code == 404 else answer.raise_for_status().json()

    async def _create(self) -> Any:
        label = {"dataType": ["text"], "tokenization": "field", "indexSearchable": False}
        properties = [{"name": name, "indexFilterable": True, **label} for name in _LABELS]
        # Some clusters allow only their own kind of index, whose distance is the cosine too.
        for index in ({"vectorIndexType": "hnsw", "vectorIndexConfig": {"distance": "cosine"}}, {}):
            vectors = {"default": {"vectorizer": {"none": {}}, **index}}
            wanted = {"class": self._name, "properties": properties, "vectorConfig": vectors}
            answer = await aresult(self._connection.post("/schema", wanted))
            if answer.status_code == 200:
                return answer.json()
            if "CONFIG_NOT_ALLOWED" not in answer.text:
                if made_by_another := await self._definition():
                    return made_by_another
                raise self._connection.failure(f"{self._name} was not created: {answer.text}")
        raise Unsuitable(
            f"Weaviate: {self._connection.quoted(answer.text)}; create {self._name} by hand"
        )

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
        return Unsuitable(f"Weaviate's collection {self._name} {flaw}; {ELSEWHERE}")


def _within(space: str) -> FilterReturn:
    return Filter.by_property("space").equal(space)
