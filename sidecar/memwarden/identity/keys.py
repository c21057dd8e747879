"""Verification keys, where they come from, and how long they're trusted."""

import asyncio
import logging
import math
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import jwt
import orjson
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from memwarden.core import background_tasks
from memwarden.core.errors import Unavailable

logger = logging.getLogger(__name__)

_RSA = frozenset({"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"})
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_HMAC_BYTES = {"HS256": 32, "HS384": 48, "HS512": 64}
_PEM = re.compile(r"-----BEGIN ([A-Z ]+)-----[^-]*-----END \1-----")
_SUPPORTED = "RSA of 2048 bits or more, P-256, P-384, P-521, Ed25519 or Ed448"
_FIRST_RETRY = 0.5

_PublicKey = (
    rsa.RSAPublicKey | ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey | ed448.Ed448PublicKey
)


@dataclass(frozen=True, slots=True)
class VerificationKey:
    """Tied to the algorithms of its own kind, so that it can't pose as another.

    Equal to the same key fetched again, so that cached tokens outlive a refresh.
    """

    id: str | None
    algorithms: frozenset[str]
    encoded: bytes = field(repr=False)
    material: _PublicKey | bytes = field(repr=False, compare=False)

    def answers_to(self, key_id: str | None) -> bool:
        return key_id is None or self.id is None or self.id == key_id


def keys_from_secret(secret: bytes) -> frozenset[VerificationKey]:
    if re.search(rb'-----BEGIN|^ssh-|^ecdsa-sha2-|"kty"', secret):
        raise ValueError("holds a key file, not a shared secret; use public_key_file or jwks_file")
    # RFC 7518, section 3.2: the secret must be at least as long as the hash.
    algorithms = frozenset(name for name, size in _HMAC_BYTES.items() if len(secret) >= size)
    if not algorithms:
        raise ValueError("must be at least 32 bytes; make one with `openssl rand -hex 32`")
    return frozenset([VerificationKey(None, algorithms, secret, secret)])


def keys_from_pem(text: str) -> frozenset[VerificationKey]:
    """Public keys or certificates. There may be several, for a rotation."""
    if "PRIVATE KEY-----" in text:
        raise ValueError("holds a private key; extract the public one with `openssl pkey -pubout`")
    try:
        keys = frozenset(
            _public(x509.load_pem_x509_certificate(block[0].encode()).public_key())
            if block[1] == "CERTIFICATE"
            else _public(load_pem_public_key(block[0].encode()))
            for block in _PEM.finditer(text)
        )
    except (ValueError, UnsupportedAlgorithm):
        keys = frozenset()
    if not keys:
        raise ValueError(f"must hold PEM public keys or certificates: {_SUPPORTED}")
    return keys


def keys_from_jwks(document: str | bytes) -> frozenset[VerificationKey]:
    """Keys that can't verify a signature here are left out, as RFC 7517, section 5, advises."""
    try:
        entries = orjson.loads(document)["keys"]
    except (ValueError, KeyError, TypeError):
        entries = None
    if not isinstance(entries, list):
        raise ValueError('is not a JWK set, which looks like {"keys": [...]}')
    return frozenset(key for entry in entries if (key := _from_jwk(entry)))


def _from_jwk(entry: object) -> VerificationKey | None:
    if not isinstance(entry, dict) or "d" in entry:  # A published private key proves nothing.
        return None
    try:
        if entry.get("use", "sig") != "sig" or "verify" not in entry.get("key_ops", ["verify"]):
            return None
        key_id = entry.get("kid")
        key = _public(jwt.PyJWK(entry).key, key_id if isinstance(key_id, str) else None)
        if "alg" in entry:
            return replace(key, algorithms=key.algorithms & {entry["alg"]})
        return key
    except (jwt.PyJWTError, ValueError, TypeError, KeyError, NotImplementedError):
        return None


def _public(key: object, key_id: str | None = None) -> VerificationKey:
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= 2048:
        algorithms = _RSA
    elif isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        algorithms = frozenset([_CURVES[key.curve.name]])
    elif isinstance(key, ed25519.Ed25519PublicKey | ed448.Ed448PublicKey):
        algorithms = frozenset(["EdDSA"])
    else:
        raise ValueError("not a supported public key")
    encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    return VerificationKey(key_id, algorithms, encoded, key)


class KeySource(Protocol):
    async def find(self, key_id: str | None) -> Sequence[VerificationKey]:
        """The keys that may have signed a token. Raises Unavailable if that can't be known."""

    def trusts(self, key: VerificationKey) -> bool: ...

    async def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class FixedKeys:
    keys: frozenset[VerificationKey]

    async def find(self, key_id: str | None) -> Sequence[VerificationKey]:
        return [key for key in self.keys if key.answers_to(key_id)]

    def trusts(self, key: VerificationKey) -> bool:
        return key in self.keys

    async def close(self) -> None:
        pass


@dataclass(frozen=True, slots=True)
class Rotation:
    """In seconds."""

    refresh: float
    max_age: float
    """How long keys are trusted after they were last fetched."""
    timeout: float
    cooldown: float = 10.0
    """Between fetches for unknown key ids, which anyone can make up; also the longest backoff."""


class RotatingKeys:
    """Fetched on first use, periodically from then on, and when a token names an unknown key.

    `fetch` raises ValueError with a cause that is safe to log. `initial` keys were just read.
    """

    def __init__(
        self,
        issuer: str,
        fetch: Callable[[], Awaitable[frozenset[VerificationKey]]],
        rotation: Rotation,
        initial: frozenset[VerificationKey] = frozenset(),
    ) -> None:
        self._issuer = issuer
        self._fetch = fetch
        self._rotation = rotation
        self._keys = initial
        self._fetched = time.monotonic() if initial else -math.inf
        self._due = self._fetched + rotation.refresh
        self._backoff = 0.0  # Zero unless the last fetch failed.
        self._asked = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    async def find(self, key_id: str | None) -> Sequence[VerificationKey]:
        now = time.monotonic()
        if self._timer is None:
            self._schedule()
            if now >= self._due:
                await asyncio.shield(self._start_fetch())
                return self._found(key_id)
        if not self._matching(key_id):
            if self._fetching is None and now - self._asked >= self._rotation.cooldown:
                self._asked = now
                self._start_fetch()
            if self._fetching is not None:
                # Shielded, since one caller giving up must not end the fetch that others wait for.
                await asyncio.shield(self._fetching)
        return self._found(key_id)

    def trusts(self, key: VerificationKey) -> bool:
        return key in self._keys and self._fresh()

    async def close(self) -> None:
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
        if self._fetching is not None:
            await background_tasks.stop(self._fetching)

    def _fresh(self) -> bool:
        return time.monotonic() - self._fetched < self._rotation.max_age

    def _matching(self, key_id: str | None) -> list[VerificationKey]:
        return [key for key in self._keys if key.answers_to(key_id)] if self._fresh() else []

    def _found(self, key_id: str | None) -> list[VerificationKey]:
        keys = self._matching(key_id)
        if not keys and (self._backoff or not self._fresh()):
            raise Unavailable("the keys of the token's issuer can't be fetched")
        return keys

    def _schedule(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if not self._closed:
            delay = max(0.0, self._due - time.monotonic())
            self._timer = asyncio.get_running_loop().call_later(delay, self._start_fetch)

    def _start_fetch(self) -> asyncio.Task[None]:
        if self._fetching is None:
            self._fetching = asyncio.create_task(self._refresh())
        return self._fetching

    async def _refresh(self) -> None:
        rotation = self._rotation
        try:
            async with asyncio.timeout(rotation.timeout):
                self._keys = await self._fetch()
        except Exception as error:
            cause = str(error) if isinstance(error, ValueError) else type(error).__name__
            logger.warning("Can't refresh the keys of the issuer %s: %s", self._issuer, cause)
            self._backoff = min(
                2 * self._backoff or _FIRST_RETRY, rotation.cooldown, rotation.refresh
            )
        else:
            self._fetched, self._backoff = time.monotonic(), 0.0
            if not self._keys:
                logger.warning("The issuer %s publishes no usable signing key", self._issuer)
        finally:
            self._fetching = None
        self._due = time.monotonic() + (self._backoff or rotation.refresh)
        self._schedule()
