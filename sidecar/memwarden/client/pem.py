"""The PEM files of either end of a gRPC connection, checked here since gRPC won't say what's wrong.

Every error is a ValueError that names the setting and the file, and quotes nothing of it.
"""

import logging
import re
import ssl
import threading
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from memwarden.client.tokens import read_small

_BLOCK = re.compile(r"-----BEGIN ([A-Z ]+)-----((?:[^-]|-(?!----))*+)(-----END \1-----)?")
_CURVES = ("secp256r1", "secp384r1")


@dataclass(frozen=True, slots=True)
class Pem:
    """Each is empty if its file wasn't given."""

    cas: bytes
    chain: bytes
    key: bytes = field(repr=False)


class PemFiles:
    """`names` are the three settings, in the order of the files. Threads may share it."""

    def __init__(
        self,
        ca: Path | None,
        cert: Path | None,
        key: Path | None,
        *,
        names: tuple[str, str, str],
        log: logging.Logger,
    ) -> None:
        self._files = ca, cert, key
        self._names, self._log = names, log
        self._lock = threading.Lock()
        self._seen = self._stamps()
        self._pem = self._load()

    def current(self) -> Pem:
        """The same object until the files hold another good set."""
        with self._lock:
            if (stamps := self._stamps()) != self._seen:
                self._seen = stamps
                try:
                    if (pem := self._load()) != self._pem:
                        self._pem = pem
                        self._log.info("loaded new TLS files")
                except ValueError as error:
                    self._log.warning("%s; the earlier files stay in use", error)
            return self._pem

    def _stamps(self) -> list[tuple[int, int, int]]:
        try:
            found = [file.stat() for file in self._files if file]
        except OSError:
            return []
        return [(each.st_ino, each.st_ctime_ns, each.st_size) for each in found]

    def _load(self) -> Pem:
        (ca, cert, key), (ca_name, cert_name, key_name) = self._files, self._names
        cas = _cas(ca_name, ca) if ca else b""
        if cert is None:
            return Pem(cas, b"", b"")
        chain = _chain(cert_name, cert)
        private = _key(key_name, key or cert)
        if private.public_key() != chain[0].public_key():
            raise ValueError(
                f"{key_name}: {key or cert} doesn't hold the key of the first certificate in {cert}"
            )
        encoding = serialization.Encoding.PEM
        return Pem(
            cas,
            b"".join(each.public_bytes(encoding) for each in chain),
            private.private_bytes(
                encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            ),
        )


def _blocks(name: str, file: Path, kind: str) -> str:
    """The blocks whose label ends in `kind`, without the comments or indentation around them."""
    found = [each for each in _BLOCK.finditer(read_small(name, file)) if each[1].endswith(kind)]
    if not found:
        raise ValueError(f"{name}: {file} holds no -----BEGIN {kind}-----")
    if not all(each[3] for each in found):
        raise ValueError(f"{name}: {file} is cut short")
    return "".join(f"{line.strip()}\n" for each in found for line in each[0].splitlines())


def _cas(name: str, file: Path) -> bytes:
    text = _blocks(name, file, "CERTIFICATE")
    try:
        # Public bundles have old roots that cryptography frowns on.
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError, TypeError):
        raise ValueError(f"{name}: {file} holds a damaged certificate") from None
    return text.encode()


def _chain(name: str, file: Path) -> list[x509.Certificate]:
    text = _blocks(name, file, "CERTIFICATE")
    try:
        chain = x509.load_pem_x509_certificates(text.encode())
        chain[0].public_key()
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        raise ValueError(f"{name}: {file} holds a damaged certificate") from None
    if (end := chain[0].not_valid_after_utc) < datetime.now(UTC):
        raise ValueError(f"{name}: {file} expired at {end:%Y-%m-%d %H:%M:%S} UTC; renew it")
    return chain


def _key(name: str, file: Path) -> rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey:
    text = _blocks(name, file, "PRIVATE KEY")
    try:
        key = serialization.load_pem_private_key(text.encode(), None)
    except TypeError:
        raise ValueError(f"{name}: {file} has a passphrase; `openssl pkey` removes it") from None
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError(f"{name}: {file} holds a damaged key") from None
    if isinstance(key, rsa.RSAPrivateKey) or (
        isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _CURVES
    ):
        return key
    raise ValueError(f"{name}: {file} must hold an RSA, P-256 or P-384 key, as gRPC needs")
