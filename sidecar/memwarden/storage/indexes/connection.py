"""The connection to one vector index, which follows its secret and bounds every call."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.metadata import entry_points
from typing import cast

from yarl import URL

from memwarden.config.addresses import checked_url
from memwarden.core.embedding import IndexDown, IndexOpener, VectorIndex
from memwarden.core.errors import SetupError, Unsuitable

_ENTRY_POINTS = "memwarden.vector_indexes"
_OURS = ("qdrant", "weaviate", "pinecone")
_CLOSE_SECONDS = 2.0


@dataclass(frozen=True, slots=True)
class IndexAddress:
    """The URL in an index's secret: `https://:API_KEY@HOST:PORT/PATH?NAME=VALUE`."""

    url: URL
    """Without the key and the options."""
    options: Mapping[str, str]
    key: str = field(repr=False)

    @staticmethod
    def parsed(secret: str, options: Collection[str] = ()) -> "IndexAddress":
        """No message quotes the secret, since a misplaced key could be any part of it."""
        secret = checked_url(secret.strip())
        try:
            url = URL(secret)
            well_formed = url.scheme in ("http", "https") and url.host and url.port
        except ValueError:
            well_formed = False
        if not well_formed or url.fragment:
            raise Unsuitable(
                "the secret must hold a URL such as https://:API_KEY@HOST:PORT, with any "
                "punctuation in the key percent-encoded"
            )
        if set(url.query) - set(options) or len(set(url.query)) < len(url.query):
            allowed = f"only {' and '.join(options)}, once" if options else "no options"
            raise Unsuitable(f"the secret's URL takes {allowed} after its ?")
        key = url.password or url.user or ""
        if not (key.isascii() and key.isprintable()):
            raise Unsuitable("the key in the secret's URL has a character that no header can hold")
        return IndexAddress(url.with_user(None).with_query(None), dict(url.query), key)


def opener_of(kind: str) -> IndexOpener:
    """Imports the adapter for a `backend.type`, ours or an entry point. That can take seconds."""
    if kind in _OURS:
        try:
            return cast(IndexOpener, import_module(f"{__package__}.{kind}").open_index)
        except ImportError as error:
            raise Unsuitable(
                f"the backend {kind} needs memwarden's extra of that name, as in "
                f"`pip install '.[{kind}]'` ({error})"
            ) from None
    found = entry_points(group=_ENTRY_POINTS, name=kind)
    if len(found) != 1:
        who = "several installed packages offer" if found else "no installed package offers"
        raise Unsuitable(f"{who} the backend {kind}, as an entry point in {_ENTRY_POINTS}")
    try:
        return cast(IndexOpener, found[kind].load())
    except Exception as error:
        raise Unsuitable(f"the backend {kind} failed to load: {error!r}") from None


class IndexConnection:
    def __init__(self, kind: str, dimensions: int, secret: Callable[[], str]) -> None:
        self.openings = 0
        """It may lead to another index after each."""
        self._kind = kind
        self._dimensions = dimensions
        self._secret = secret
        self._opened_with = ""
        self._index: VectorIndex | None = None
        self._opening = asyncio.Lock()

    def is_stale(self) -> bool:
        """Whether its secret has changed. One that can't be read just now hasn't."""
        with contextlib.suppress(SetupError):
            return self._secret() != self._opened_with
        return False

    async def open(self) -> None:
        """Raises SetupError."""
        async with self._opening:
            if self._index and not self.is_stale():
                return
            secret = self._secret()
            opener = await asyncio.to_thread(opener_of, self._kind)
            try:
                index = opener(secret, self._dimensions)
            except Unsuitable:
                raise
            except Exception as error:  # its message may quote the secret
                raise Unsuitable(f"its adapter raised {type(error).__name__}") from None
            await self.close()
            self._index, self._opened_with = index, secret
            self.openings += 1

    @contextlib.asynccontextmanager
    async def using(self, seconds: float) -> AsyncIterator[VectorIndex]:
        """Whatever goes wrong in the block is IndexDown, or else Unsuitable."""
        if self._index is None:
            raise IndexDown("it isn't connected")
        try:
            async with asyncio.timeout(seconds):
                yield self._index
        except (IndexDown, Unsuitable):
            raise
        except TimeoutError:
            raise IndexDown(f"it didn't answer within {seconds:g}s") from None
        except Exception as error:
            raise IndexDown(f"its adapter raised {type(error).__name__}") from None

    async def close(self) -> None:
        with contextlib.suppress(IndexDown, Unsuitable):
            async with self.using(_CLOSE_SECONDS) as index:
                self._index = None
                await index.close()
