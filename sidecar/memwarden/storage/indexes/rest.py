"""What the adapters for Qdrant, Weaviate and Pinecone have in common."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, TypeVar
from uuid import UUID

import orjson

from memwarden.core.embedding import IndexDown, Neighbour
from memwarden.core.errors import Unsuitable
from memwarden.core.validation import MIB
from memwarden.http_client import ANY_STATUS, JSON, HttpClient, HttpError, HttpReply, retry_after
from memwarden.storage.indexes.connection import IndexAddress

_T = TypeVar("_T")

REQUEST_SECONDS = 30
_ANSWER_BYTES = 64 * MIB
_QUOTED_CHARACTERS = 300


class NoCollection(IndexDown):
    """The service itself said that it has no such collection or namespace.

    A proxy's 404 must not pass for this, or a removal would pass for done.
    """


class RestIndex:
    service: ClassVar[str]

    def __init__(self, address: IndexAddress, dimensions: int, headers: Mapping[str, str]) -> None:
        self._url = str(address.url).rstrip("/")
        self._key = address.key.strip()
        self._dimensions = dimensions
        self._any_direction = [dimensions**-0.5] * dimensions
        self._http = HttpClient({**JSON, **headers})

    async def close(self) -> None:
        await self._http.close()

    async def _call(self, method: str, path: str, body: object = None) -> Any:
        return self._decoded(await self._send(method, path, body))

    async def _send(self, method: str, path: str, body: object = None) -> HttpReply:
        url, data = self._url + path, None if body is None else orjson.dumps(body)
        try:
            return await self._http.send(
                method, url, data, limit=_ANSWER_BYTES, accept=ANY_STATUS, seconds=REQUEST_SECONDS
            )
        except HttpError as error:
            raise IndexDown(f"{self.service} {error}") from None
        except TimeoutError:
            raise IndexDown(f"{self.service} didn't answer within {REQUEST_SECONDS}s") from None

    def _decoded(self, reply: HttpReply) -> Any:
        if not 200 <= reply.status < 300:
            error = self._failure(reply.status, reply.body.decode(errors="replace"))
            if isinstance(error, IndexDown):
                error.retry_after = retry_after(reply.headers)
            raise error
        with self._parsing():
            return orjson.loads(reply.body or b"{}")

    def _failure(self, status: int, said: str) -> Exception:
        message = self._answered(status, said)
        if status in (401, 403):
            return Unsuitable(
                f"the secret's key is wrong or lacks the right, or a quota is used up. {message}"
            )
        if status in (400, 402, 413, 414, 422) or 300 <= status < 400:
            return Unsuitable(message)
        return IndexDown(message)

    def _answered(self, status: int, said: str) -> str:
        return f"{self.service} answered {status}: {self._quoted(said)}"

    def _quoted(self, said: str) -> str:
        hidden = said.replace(self._key, "[key]") if self._key else said
        return " ".join(hidden.split())[:_QUOTED_CHARACTERS]

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        """An answer of another shape than the block expects is an outage."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise IndexDown(f"{self.service} gave no usable answer") from None


def batches(items: Sequence[_T], *limits: int | None) -> Iterator[Sequence[_T]]:
    """Each within all the limits that are set."""
    size = min(filter(None, limits))
    return (items[start : start + size] for start in range(0, len(items), size))


def ranked(cosines: Mapping[UUID, float], limit: int) -> list[Neighbour]:
    found = (Neighbour(id, max(-1.0, min(1.0, cosine))) for id, cosine in cosines.items())
    return sorted(found, key=lambda each: -each.similarity)[:limit]
