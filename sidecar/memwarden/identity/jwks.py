"""Fetching a JWK set over HTTP."""

import ssl
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

import orjson

from memwarden.core.validation import MIB
from memwarden.http_client import HttpClient, HttpError, TlsFailed, bearer
from memwarden.identity.keys import VerificationKey, keys_from_jwks

_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class JwksClient:
    """Raises ValueError. Fetches are minutes apart, so no connection is kept."""

    tls: Callable[[], ssl.SSLContext] | None = None
    token: Callable[[], str] | None = None

    async def fetch(self, url: str, name: str = "jwks_url") -> frozenset[VerificationKey]:
        body = await self._get(url, name)
        try:
            return keys_from_jwks(body)
        except ValueError as error:
            raise ValueError(f"{name}'s answer {error}") from None

    async def discover(self, issuer: str) -> frozenset[VerificationKey]:
        """OpenID Connect Discovery 1.0, section 4."""
        name = "its OpenID configuration"
        body = await self._get(issuer.removesuffix("/") + "/.well-known/openid-configuration", name)
        try:
            document = orjson.loads(body)
            named, url = document["issuer"], document["jwks_uri"]
            is_beside = _origin(url) == _origin(issuer)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError(f"{name} must be JSON with an issuer and a jwks_uri") from None
        if named != issuer:
            raise ValueError(f"{name} names another issuer; even a final / counts")
        if not is_beside:  # The sidecar connects only to what it was configured with.
            raise ValueError(f"{name} has its keys on another host; set jwks_url, not discovery")
        return await self.fetch(url, "jwks_uri")

    async def _get(self, url: str, name: str) -> bytes:
        headers = bearer(self.token()) if self.token else {}
        try:
            async with HttpClient(headers, self.tls, compressed=True) as http:
                return (await http.send("GET", url, limit=MIB)).body
        except TlsFailed as error:
            raise ValueError(f"{name} {error}; see ca_file") from None
        except HttpError as error:
            raise ValueError(f"{name} {error}") from None


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or _PORTS.get(parts.scheme)
