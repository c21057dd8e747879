"""A policy or data file, and the bundle that it came in."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from memwarden.core.errors import SetupError
from memwarden.core.policy import BundleStatus
from memwarden.text import decode

DATA_FILES = ("data.json", "data.yaml", "data.yml")


@dataclass(frozen=True, slots=True)
class Compiled:
    """What `opa` made of a bundle's Rego when it was built, for a sidecar that has no `opa`."""

    trees: Mapping[str, Any]
    """By the digest of each module's text."""
    fingerprint: str
    """Of all that went into `wasm`."""
    wasm: bytes


@dataclass(frozen=True, slots=True)
class BundleOrigin:
    status: BundleStatus
    digest: str
    """Of the archive."""
    roots: tuple[tuple[str, ...], ...]
    unchecked_signature: bool = False
    compiled: Compiled | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class PolicyFile:
    path: str
    """As the operator knows it."""
    text: str
    mount: tuple[str, ...] | None = None
    """Where a data file appears under `data`. None for Rego."""
    origin: BundleOrigin | None = field(default=None, compare=False)
    """None for a loose file."""


def text_of(path: str, content: bytes) -> str:
    try:
        return decode(content).replace("\r\n", "\n").replace("\r", "\n")
    except ValueError as error:
        raise SetupError(f"{path}: {error}") from None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_test(name: str) -> bool:
    return name.lower().endswith("_test.rego")


def loads(name: str) -> bool:
    return name in DATA_FILES or (name.lower().endswith(".rego") and not is_test(name))
