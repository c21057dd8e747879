"""TLS contexts from PEM files, made again when a file is replaced."""

import logging
import ssl
from pathlib import Path

from memwarden.client.pem import Reloaded
from memwarden.config.documents import Mistakes, read_text
from memwarden.core.errors import SetupError

log = logging.getLogger(__name__)


class Tls:
    """`where` is the section that names the files. Raises SetupError if they can't be used."""

    def __init__(
        self, where: str, ca: Path | None, cert: Path | None, key: Path | None, *, serving: bool
    ) -> None:
        self._where = where
        self._ca, self._cert, self._key = ca, cert, key
        self._serving = serving
        try:
            self.context = Reloaded((ca, cert, key), self._load, log).current
        except ValueError as error:
            raise SetupError(str(error)) from None

    def _load(self) -> ssl.SSLContext:
        context = ssl.SSLContext(
            ssl.PROTOCOL_TLS_SERVER if self._serving else ssl.PROTOCOL_TLS_CLIENT
        )
        if self._ca:
            self._trust(context, self._ca)
        elif not self._serving:
            context.load_default_certs()
        if self._cert:
            self._identify(context, self._cert)
        if self._serving:
            context.sni_callback = self._on_handshake
        return context

    def _on_handshake(self, connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        connection.context = self.context()

    def _trust(self, context: ssl.SSLContext, file: Path) -> None:
        key = f"{self._where}.{'client_ca_file' if self._serving else 'ca_file'}"
        try:
            # A bundle's comments can hold names that aren't ASCII, which `cadata` refuses.
            context.load_verify_locations(cadata=read_text(file).encode("ascii", "ignore").decode())
        except Mistakes as error:
            raise ValueError(f"{key}: {error}") from None
        except (ssl.SSLError, ValueError):
            raise ValueError(f"{key}: {file} holds no PEM certificate") from None
        context.verify_mode = ssl.CERT_REQUIRED

    def _identify(self, context: ssl.SSLContext, cert: Path) -> None:
        files = " and ".join(str(file) for file in (cert, self._key) if file)
        try:
            context.load_cert_chain(cert, self._key, password="")  # else OpenSSL prompts for one
        except ssl.SSLError:
            problem = f"{files} must hold a PEM certificate and its key, with no passphrase"
        except OSError as error:
            problem = f"can't read {files}: {error.strerror}"
        else:
            return
        raise ValueError(f"{self._where}.cert_file: {problem}")
