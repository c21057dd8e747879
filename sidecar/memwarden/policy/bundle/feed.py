"""Follows `policy.bundle`: fetches it, verifies it, and keeps the last good one on disk."""

import asyncio
import hashlib
import logging
import os
import random
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from yarl import URL

from memwarden.config.files import Snapshot, ensure_state_dir, replace_file, snapshot
from memwarden.config.gate import BundleConfig
from memwarden.config.secrets import Secrets
from memwarden.core.errors import SetupError
from memwarden.http_client import BadStatus, HttpClient, HttpError, Oversized, Unreachable, bearer
from memwarden.policy.bundle.archive import PACKED_BYTES, TOO_LARGE, BadBundle, read_packed
from memwarden.policy.bundle.keys import read_trust
from memwarden.policy.bundle.reading import read_bundle
from memwarden.policy.source import PolicyFile

log = logging.getLogger(__name__)

_REDIRECTS = (301, 302, 303, 307, 308)
_HOPS = 3
_HEADER_VALUE = re.compile(r"[ -~]+")
_FILE_SECONDS = 0.5
_DOUBLINGS = 3
_JITTER = 0.2  # so that sidecars which started together don't ask together

Load = Callable[[Sequence[PolicyFile]], Awaitable[None]]
"""Activates a bundle's sources with all the other policies, or raises SetupError."""


@dataclass(frozen=True, slots=True)
class DownloadedBundle:
    packed: bytes
    etag: str | None


def _without_query(url: str) -> str:
    """A query may be a credential, as in a presigned URL."""
    return urlsplit(url)._replace(query="", fragment="").geturl()


async def download(
    url: str, token: str | None, etag: str | None, seconds: float
) -> DownloadedBundle | None:
    """None if the server still has `etag`. No error holds the token or the URL's query."""
    headers = bearer(token) | ({"If-None-Match": etag} if etag else {})
    try:
        if token and not _HEADER_VALUE.fullmatch(token):
            raise BadBundle("can't be fetched: its token must be one line of ASCII")
        async with asyncio.timeout(seconds), HttpClient(headers) as http:
            return await _get(http, url, conditional=bool(etag))
    except BadBundle as error:
        problem = str(error)
    except Oversized:
        problem = TOO_LARGE
    except TimeoutError:
        problem = f"can't be fetched: it took more than {seconds:g} s"
    except Unreachable as error:
        problem = f"can't be fetched: no connection ({error.cause})"
    except BadStatus as error:
        problem = f"can't be fetched: the server answered HTTP {error.status}"
    except HttpError as error:
        problem = f"can't be fetched: the server {error}"
    except ValueError:
        problem = "can't be fetched: its URL, or one that it redirects to, is malformed"
    raise SetupError(f"the bundle {_without_query(url)} {problem}")


async def _get(http: HttpClient, url: str, *, conditional: bool) -> DownloadedBundle | None:
    origin = urlsplit(url)[:2]
    statuses = (200, 304, *_REDIRECTS) if conditional else (200, *_REDIRECTS)
    for _ in range(_HOPS + 1):
        # As it was written, since a presigned URL's signature covers its escapes.
        target = URL(url, encoded=url.isascii())
        reply = await http.send("GET", target, limit=PACKED_BYTES, accept=statuses)
        if reply.status == 200:
            etag = reply.headers.get("ETag", "")
            return DownloadedBundle(reply.body, etag if _HEADER_VALUE.fullmatch(etag) else None)
        if reply.status == 304:
            return None
        url = urljoin(url, reply.headers.get("Location", ""))
        if urlsplit(url)[:2] != origin:
            raise BadBundle("redirects to another host, port or scheme; configure that URL itself")
    raise BadBundle(f"redirects more than {_HOPS} times")


@dataclass(frozen=True, slots=True)
class _Bundle:
    packed: bytes
    sources: Sequence[PolicyFile]


class BundleFeed:
    def __init__(self, config: BundleConfig, secrets: Secrets, state_dir: Path) -> None:
        self._config = config
        self._secrets = secrets
        self._source = _without_query(config.url) if config.url else str(config.file)
        name = hashlib.sha256(bytes(config.file) if config.file else str(config.url).encode())
        self._kept = state_dir / "bundles" / f"{name.hexdigest()[:32]}.tar.gz"
        self._active: _Bundle | None = None
        self._offered: _Bundle | None = None
        # Only ever those of a bundle that verified, so that a refused one is fetched again.
        self._etag: str | None = None
        self._seen: Snapshot | None = None
        self._failures = 0
        self._unfetched = self._unloaded = ""

    @property
    def problem(self) -> str:
        """Why the active bundle may not be the published one."""
        return self._unfetched or self._unloaded

    @property
    def waiting(self) -> bool:
        """Whether a verified bundle has yet to load."""
        return self._offered is not None

    @property
    def pause(self) -> float:
        """The seconds until the next poll."""
        interval = self._config.poll_interval if self._config.url else _FILE_SECONDS
        backoff = 1 << min(self._failures, _DOUBLINGS)
        return interval * backoff * random.uniform(1 - _JITTER, 1 + _JITTER)

    async def start(self, load: Load) -> None:
        """Loads the published bundle, or else the kept one."""
        # A mistake in these is the operator's own, and no reason to fall back.
        read_trust(self._config, self._secrets)
        self._token()
        await self.poll()
        if await self._promote(load):
            return
        try:
            kept = await asyncio.to_thread(self._read_kept)
            await load(kept.sources)
        except SetupError as error:
            if str(error) == self.problem:
                raise
            raise SetupError(f"{self.problem}\nNo earlier bundle can serve: {error}") from None
        self._active = kept
        log.error("serving the last good bundle, from %s: %s", self._kept, self.problem)

    async def poll(self) -> bool:
        """Whether there is a new bundle to load. A failure becomes `problem`."""
        try:
            fresh = await self._take()
        except SetupError as error:
            if self._active and str(error) != self._unfetched:
                log.error("the last good bundle stays: %s", error)
            self._unfetched, self._failures = str(error), self._failures + 1
            return False
        if self._unfetched:
            log.info("the bundle %s can be read again", self._source)
        self._unfetched, self._failures = "", 0
        return fresh

    async def reload(self, load: Load) -> None:
        """With the waiting bundle if it loads. So a broken one holds no other change back."""
        before = self._unloaded
        if await self._promote(load):
            return
        if self._unloaded not in ("", before):
            log.error("the last good bundle stays: %s", self._unloaded)
        assert self._active is not None
        await load(self._active.sources)

    async def _promote(self, load: Load) -> bool:
        if (offered := self._offered) is None:
            return False
        try:
            await load(offered.sources)
        except SetupError as error:
            self._unloaded = str(error)
            return False
        self._active, self._unloaded = offered, ""
        if self._offered is offered:  # a poll may have brought a newer one meanwhile
            self._offered = None
        await asyncio.to_thread(self._keep, offered.packed)
        return True

    async def _take(self) -> bool:
        config, seen = self._config, None
        found: DownloadedBundle | None
        if config.file:
            if (seen := await asyncio.to_thread(snapshot, [config.file])) == self._seen:
                return False
            found = DownloadedBundle(await asyncio.to_thread(read_packed, config.file), None)
        else:
            found = await download(str(config.url), self._token(), self._etag, config.timeout)
        if found is None:
            return False
        latest = self._offered or self._active
        if fresh := latest is None or latest.packed != found.packed:
            bundle = await asyncio.to_thread(self._open, found.packed)
            self._offered, self._unloaded = bundle, ""
        self._etag, self._seen = found.etag, seen
        return fresh

    def _token(self) -> str | None:
        name = self._config.token_secret
        return self._secrets.read(name, "policy.bundle.token_secret") if name else None

    def _open(self, packed: bytes) -> _Bundle:
        trust, remote = read_trust(self._config, self._secrets), bool(self._config.url)
        return _Bundle(packed, read_bundle(self._source, packed, trust, remote=remote))

    def _read_kept(self) -> _Bundle:
        if not os.path.lexists(self._kept):
            raise SetupError(f"none from this source is kept in {self._kept.parent}")
        packed = read_packed(self._kept)
        try:
            return self._open(packed)
        except SetupError as error:
            raise SetupError(f"as kept in {self._kept}, {error}") from None

    def _keep(self, packed: bytes) -> None:
        try:
            ensure_state_dir(self._kept.parent.parent)
            self._kept.parent.mkdir(mode=0o700, exist_ok=True)
            replace_file(self._kept, packed)
        except (OSError, SetupError) as error:
            log.error("the active bundle couldn't be kept for a restart: %s", error)
