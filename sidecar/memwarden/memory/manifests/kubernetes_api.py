"""The little of the Kubernetes API that following Memory resources takes."""

import asyncio
import contextlib
import math
import re
import socket
import ssl
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import orjson
from yarl import URL

from memwarden.core.validation import MIB
from memwarden.http_client import BadStatus, HttpClient, HttpError, TlsFailed, Unreachable, bearer
from memwarden.text import text_if_any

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
_LEASE_NAME = "memwarden-status"
_LOST_RACE = (409, 422)  # 422 if another made the lease first


class ApiError(Exception):
    """Its text holds neither the token nor the server's words."""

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
        data = None if body is None else orjson.dumps(body)
        kind = {"Content-Type": f"application/{'merge-patch+' if method == 'PATCH' else ''}json"}
        async with self._client() as http:
            reply = await http.send(
                method,
                self._url(path, query),
                data,
                headers=kind,
                accept=(200, 201),
                limit=_ANSWER_BYTES,
                seconds=self.timeout,
            )
            return _object(reply.body)

    async def watch(self, path: str, version: str, seconds: int) -> AsyncGenerator[Object, None]:
        """The server ends it after `seconds`. If it doesn't, the connection is taken for dead."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        async with (
            self._client() as http,
            http.stream("GET", self._url(path, query), seconds=seconds + self.timeout) as response,
        ):
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield _object(line)
                if len(rest) > _EVENT_BYTES:
                    raise ApiError("an event is larger than 4 MiB")
            if rest:
                raise ApiError(_MALFORMED)

    def _url(self, path: str, query: dict[str, str]) -> URL:
        return URL(self.url.rstrip("/") + path).with_query(query)

    @contextlib.asynccontextmanager
    async def _client(self) -> AsyncIterator[HttpClient]:
        token, trust = await asyncio.to_thread(self._credentials)
        headers = {**bearer(token), "Accept": "application/json"}
        http = HttpClient(headers, lambda: trust, compressed=True, connect_seconds=self.timeout)
        try:
            async with http:
                yield http
        except TimeoutError:
            raise ApiError("the API server didn't answer in time") from None
        except BadStatus as error:
            raise ApiError.answered(error.status) from None
        except TlsFailed:
            raise ApiError("TLS failed; is kubernetes.ca_file the API server's CA?") from None
        except Unreachable as error:
            raise ApiError(f"no connection to the API server ({error.cause})") from None
        except HttpError as error:
            raise ApiError(f"the API server {error}") from None
        except ValueError:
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


def _object(text: bytes) -> Object:
    found = orjson.loads(text)
    if not isinstance(found, dict):
        raise ApiError(_MALFORMED)
    return found


class LeaderLease:
    """Picks one of a fleet's sidecars.

    Nothing breaks if two hold it for a moment, so their clocks needn't agree closely.
    """

    def __init__(self, api: Api, namespace: str, seconds: float) -> None:
        self._api = api
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{_LEASE_NAME}"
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
            lease = {"metadata": {"name": _LEASE_NAME}}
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
