"""The little of the Kubernetes API that following Memory resources takes."""

import asyncio
import contextlib
import math
import os
import re
import socket
import ssl
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import aiohttp
import orjson

from memwarden.core.validation import MIB
from memwarden.text import text_if_any

# Requests to an API server. No error holds the token or the server's words.

Object: TypeAlias = dict[str, Any]

_EVENT_BYTES = 4 * MIB  # an API server takes no object above 3 MiB
_ANSWER_BYTES = 64 * MIB
_TOKEN = re.compile(r"[!-~]+")
_MALFORMED = "the answer was cut short or malformed"
_ADVICE = {
    401: "it doesn't accept the token in kubernetes.token_file",
    403: "bind the service account to the chart's Role in that namespace",
    404: "is the CRD memories.joch.dev installed?",
}


class ApiError(Exception):
    def __init__(self, problem: str, status: int = 0) -> None:
        super().__init__(problem)
        self.status = status
        """0 if there was no answer."""

    @classmethod
    def answered(cls, status: int) -> "ApiError":
        advice = f"; {_ADVICE[status]}" if status in _ADVICE else ""
        return cls(f"the API server answered HTTP {status}{advice}", status)


@dataclass(frozen=True, slots=True)
class Api:
    """Each request reads both files and connects anew, since the kubelet replaces them."""

    url: str
    token_file: Path
    ca_file: Path
    timeout: float

    async def call(
        self, method: str, path: str, body: Object | None = None, **query: str
    ) -> Object:
        async with self._exchange(method, path, query, body, self.timeout) as response:
            answer = bytearray()
            async for chunk in response.content.iter_any():
                answer += chunk
                if len(answer) > _ANSWER_BYTES:
                    raise ApiError("the answer is larger than 64 MiB")
            return _object(answer)

    async def watch(self, path: str, version: str, seconds: int) -> AsyncGenerator[Object, None]:
        """The server ends it after `seconds`. If it doesn't, the connection is taken for dead."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        async with self._exchange("GET", path, query, None, seconds + self.timeout) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield _object(line)
                if len(rest) > _EVENT_BYTES:
                    raise ApiError("an event is larger than 4 MiB")
            if rest:
                raise ApiError(_MALFORMED)

    @contextlib.asynccontextmanager
    async def _exchange(
        self, method: str, path: str, query: Mapping[str, str], body: Object | None, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        token, trust = await asyncio.to_thread(self._credentials)
        headers = {
            "Authorization": f"Bearer {token}",
            "Accept": "application/json",
            "Content-Type": f"application/{'merge-patch+' if method == 'PATCH' else ''}json",
            "User-Agent": "memwarden",
        }
        patience = aiohttp.ClientTimeout(total=seconds, connect=self.timeout)
        try:
            async with (
                aiohttp.ClientSession(headers=headers, timeout=patience, trust_env=False) as http,
                http.request(
                    method,
                    self.url.rstrip("/") + path,
                    params=query,
                    data=None if body is None else orjson.dumps(body),
                    ssl=trust,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status not in (200, 201):
                    raise ApiError.answered(response.status)
                yield response
        except TimeoutError:
            raise ApiError("the API server didn't answer in time") from None
        except aiohttp.ClientSSLError:
            raise ApiError("TLS failed; is kubernetes.ca_file the API server's CA?") from None
        except aiohttp.ClientConnectorError as error:
            why = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
            raise ApiError(f"no connection to the API server ({why})") from None
        except (aiohttp.ClientError, OSError, ValueError):
            raise ApiError(_MALFORMED) from None

    def _credentials(self) -> tuple[str, ssl.SSLContext]:
        try:
            token = (text_if_any(self.token_file.read_bytes()) or "").strip()
        except OSError as error:
            raise ApiError(f"kubernetes.token_file can't be read: {error.strerror}") from None
        if not _TOKEN.fullmatch(token):
            raise ApiError("kubernetes.token_file must hold a token, on one line")
        try:
            trust = ssl.create_default_context(cafile=self.ca_file)
        except ssl.SSLError:
            raise ApiError("kubernetes.ca_file must hold certificates in PEM") from None
        except OSError as error:
            raise ApiError(f"kubernetes.ca_file can't be read: {error.strerror}") from None
        # Older clusters' CAs lack extensions that Python asks for since 3.13, and kubectl doesn't.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return token, trust


def _object(text: bytes | bytearray) -> Object:
    found = orjson.loads(text)
    if not isinstance(found, dict):
        raise ApiError(_MALFORMED)
    return found


# Picks one of a fleet's sidecars, through a Lease.
#
# Nothing breaks if two hold it for a moment, so their clocks needn't agree closely.

_NAME = "memwarden-status"
_LOST_RACE = (409, 422)  # 422 if another made it first


class LeaderLease:
    def __init__(self, api: Api, namespace: str, seconds: float) -> None:
        self._api = api
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{_NAME}"
        self._seconds = math.ceil(seconds)
        self._holder = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._held: Object | None = None

    async def hold(self) -> bool:
        """Renews it, or takes it if it's free."""
        self._held = None
        try:
            lease = await self._api.call("GET", self._path)
        except ApiError as error:
            if error.status != 404:
                raise
            # A PUT makes it too, and unlike a POST, RBAC can confine that to one name.
            lease = {"metadata": {"name": _NAME}}
        spec = lease.get("spec", {})
        if spec.get("holderIdentity", "") not in ("", self._holder) and _is_live(spec):
            return False
        lease["spec"] = {
            "holderIdentity": self._holder,
            "leaseDurationSeconds": self._seconds,
            "renewTime": datetime.now(UTC).isoformat(timespec="microseconds"),
        }
        try:
            self._held = await self._api.call("PUT", self._path, lease)
        except ApiError as error:
            if error.status not in _LOST_RACE:
                raise
        return self._held is not None

    async def release(self) -> None:
        if self._held:
            await self._api.call("PUT", self._path, {**self._held, "spec": {}})


def _is_live(spec: Object) -> bool:
    try:
        age = datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])
        return bool(abs(age.total_seconds()) < spec["leaseDurationSeconds"])
    except (KeyError, TypeError, ValueError):
        return False
