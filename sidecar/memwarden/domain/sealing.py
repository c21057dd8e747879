"""The keys of an org, and what they do to an item.

Each org has one root key, kept wrapped by the master key. Every other key is derived from it:
a data key and a lookup key for each scope, and the key of the org's pseudonyms.
"""

import base64
import hmac
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Protocol

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from memwarden.domain.errors import Incapable
from memwarden.domain.items import Item
from memwarden.domain.lineage import lineage_of, lineage_text
from memwarden.domain.scope import Scope

_NONCE_BYTES = 12


def encrypt(cipher: AESGCM, data: bytes, bound_to: str) -> str:
    nonce = os.urandom(_NONCE_BYTES)
    return base64.b64encode(nonce + cipher.encrypt(nonce, data, bound_to.encode())).decode()


def decrypt(cipher: AESGCM, text: str, bound_to: str) -> bytes | None:
    """None if the key is another, or the text or what it's bound to has changed."""
    try:
        data = base64.b64decode(text, validate=True)
        return cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], bound_to.encode())
    except (InvalidTag, ValueError):
        return None


def derived(root: bytes, purpose: str) -> bytes:
    return hmac.digest(root, b"org" + purpose.encode(), "sha256")


class ScopeKey:
    def __init__(self, root: bytes, scope: Scope) -> None:
        self._cipher = AESGCM(hmac.digest(root, b"data" + scope.id.bytes, "sha256"))
        self._lookup = hmac.digest(root, b"lookup" + scope.id.bytes, "sha256")

    def name(self, text: str) -> str:
        """What stands for a key or a fingerprint."""
        return text and hmac.digest(self._lookup, b"n" + text.encode(), "sha256")[:16].hex()

    def term(self, text: str) -> str:
        return hmac.digest(self._lookup, b"t" + text.encode(), "sha256")[:8].hex()

    def seal(self, item: Item) -> Item:
        lineage = lineage_text(item.lineage)
        # Like its author, its editors are no secret.
        plain = item.lineage and replace(item.lineage, sources=(), contributors=(), credits={})
        secret = orjson.dumps([item.key, item.content, item.fields, item.fingerprint, lineage])
        return replace(
            item,
            key=self.name(item.key),
            content=encrypt(self._cipher, secret, item.id),
            fields={},
            fingerprint=self.name(item.fingerprint),
            sealed=True,
            lineage=plain,
        )

    def open(self, item: Item) -> Item:
        secret = decrypt(self._cipher, item.content, item.id) if item.sealed else None
        if secret is None:
            raise Incapable(
                "a stored item can't be decrypted: it was stored without encryption, "
                "under another key, or has been altered",
                reason="UNDECRYPTABLE",
            )
        key, content, fields, fingerprint, lineage = orjson.loads(secret)
        opened = replace(
            item,
            key=key,
            content=content,
            fields=fields,
            fingerprint=fingerprint,
            sealed=False,
            lineage=lineage_of(lineage),
        )
        # A migration has no key, so the editors that it found are only in the plain part.
        if item.editor != opened.editor:
            return opened.with_editors(item.editors, item.editor)
        return opened


class Keyring(Protocol):
    async def root(self, org: str) -> bytes:
        """The org's root key, made on first use. Raises Incapable without the right master key."""


class Vault(Protocol):
    """The wrapped root keys, in the home database."""

    async def wrapped(self, org: str, new: str) -> str:
        """The org's wrapped key, which is `new` if it had none."""

    async def all_wrapped(self) -> Mapping[str, str]: ...

    async def era(self) -> str:
        """Changes whenever the database may have lost what it had."""

    async def rewrap(self, org: str, wrapped: str) -> None: ...
