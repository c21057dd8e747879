"""Connections to one Redis, the scripts that run there, and what failures mean to a caller."""

import asyncio
import contextlib
import logging
import re
from enum import Enum
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, urlsplit

import orjson
from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from memwarden.domain.errors import SetupError, Unavailable
from memwarden.domain.priority import current_org
from memwarden.domain.shares import FairSemaphore

log = logging.getLogger(__name__)

FAILURES = (exceptions.RedisError, OSError)

_CLOSE_SECONDS = 2.0
_SOURCES = ("keyspace", "reads", "writes", "commit", "sweep")
# Any other option of the client's could turn on retries, or change how answers are decoded.
_LOGIN_OPTIONS = ("db", "username", "password")
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_check_hostname")
# The server's slow log keeps this much of each argument.
_SLOW_LOG_PADDING = b" " * 128


class Effect(Enum):
    """What a script may do. A full server refuses one that GROWS at its start, never halfway."""

    READS = "no-cluster,no-writes"
    GROWS = "no-cluster"
    SHRINKS = "no-cluster,allow-oom"


def _is_plain(url: str) -> bool:
    """The client would guess at the rest: localhost, database 0, or half a password."""
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    if "#" in url or not re.match(r"(?i)(rediss?|unix)://", url):
        return False
    numbers = parse_qs(parts.query).get("db", [])
    if parts.scheme == "unix":
        has_address = bool(parts.path) and not parts.hostname
    else:
        has_address = has_host
        numbers.append(parts.path.removeprefix("/"))
    return has_address and all(re.fullmatch("[0-9]*", number) for number in numbers)


def describe(url: str) -> str:
    """The server as messages name it, never with its password. Refuses a doubtful URL."""
    if not _is_plain(url):
        raise SetupError(
            "the Redis URL can't be read. Write it as redis://USER:PASSWORD@HOST:PORT/NUMBER, "
            "rediss://... or unix:///PATH?db=NUMBER, with special characters percent-encoded."
        )
    parts = urlsplit(url)
    options = parse_qs(parts.query, keep_blank_values=True)
    known = _LOGIN_OPTIONS + (_TLS_OPTIONS if parts.scheme == "rediss" else ())
    if not options.keys() <= set(known):  # not named, as it may be the rest of a password
        raise SetupError(f"the Redis URL has an unknown option. It may have: {', '.join(known)}.")
    return f"Redis at {parts.netloc.rpartition('@')[2]}{parts.path}"


class Server:
    def __init__(self, url: str, timeout: float, pool_size: int) -> None:
        self.name = describe(url)
        self.timeout = timeout
        self._turns = FairSemaphore(pool_size)
        self._pool = BlockingConnectionPool.from_url(
            url,
            max_connections=pool_size,
            # A command whose answer was lost may have run. The pool replaces dead connections.
            retry=Retry(NoBackoff(), 0),
            # Under RESP3 the client lets a server send it on to another host.
            protocol=2,
            # One limit, in `run`, covers waiting, connecting and answering.
            timeout=None,
            socket_timeout=None,
            socket_connect_timeout=None,
        )
        self.client = Redis(connection_pool=self._pool)
        folder = files(__package__) / "lua"
        source = "\n".join((folder / f"{name}.lua").read_text("utf-8") for name in _SOURCES)
        self._scripts = {
            effect: self.client.register_script(
                f"#!lua flags={effect.value}\n{source}\nreturn operations[ARGV[1]]()"
            )
            for effect in Effect
        }

    async def close(self) -> None:
        with contextlib.suppress(*FAILURES):
            await asyncio.wait_for(self._pool.aclose(), _CLOSE_SECONDS)

    async def read(self, operation: str, **request: object) -> Any:
        return await self.run(Effect.READS, operation, **request)

    async def run(self, effect: Effect, operation: str, **request: object) -> Any:
        try:
            async with asyncio.timeout(self.timeout):
                return await self.evaluate(effect, operation, **request)
        except FAILURES as error:
            # The server's own message can quote a value.
            log.error("%s failed: %s (%s)", self.name, type(error).__name__, operation)
            if isinstance(error, exceptions.ReadOnlyError | TimeoutError):
                with contextlib.suppress(*FAILURES):  # its name may now lead elsewhere
                    dropping = self._pool.disconnect(inuse_connections=False)
                    await asyncio.wait_for(dropping, _CLOSE_SECONDS)
            raise Unavailable("the store can't answer", reason="STORE_UNAVAILABLE") from None

    async def evaluate(self, effect: Effect, operation: str, **request: object) -> Any:
        """With the client's own errors, and no time limit."""
        payload = _SLOW_LOG_PADDING + orjson.dumps(request)
        await self._turns.acquire(org := current_org())
        try:
            return await self._scripts[effect](args=[operation, payload])
        finally:
            self._turns.release(org)
