"""The gRPC listeners that the configuration asks for."""

import logging
from collections.abc import Sequence

import grpc

from memwarden.app.config import Config
from memwarden.app.config_workloads import TlsConfig
from memwarden.client.pem import Pem, PemFiles
from memwarden.domain.errors import SetupError
from memwarden.domain.identity import Verifier
from memwarden.server import mesh_headers, peers
from memwarden.server.identify import by_credentials
from memwarden.server.listeners import Listener

log = logging.getLogger(__name__)


def grpc_listeners(config: Config, verifier: Verifier) -> list[Listener]:
    """Their addresses, in order, are `config.grpc_addresses`. Raises SetupError."""
    if config.plaintext_problem:
        raise SetupError(config.plaintext_problem)
    tls, mesh = config.tls, config.mesh
    peer = peers.by_certificate(names_workloads=bool(config.workloads.rules))
    identify = by_credentials(verifier, peer if tls.client_ca_file else None)
    listeners = [Listener(config.listen, identify, _credentials("tls", tls, config.listen))]
    if mesh.listen and mesh.proxy:
        header = mesh_headers.BY_PROXY[mesh.proxy]
        identify = by_credentials(verifier, peers.by_header(header, mesh.proxy_ids))
        listeners.append(Listener(mesh.listen, identify, _credentials("mesh", mesh, mesh.listen)))
        if not mesh.proxy_ids and (exposed := _tcp(mesh.listen)):
            log.warning(
                "mesh.trust_network: `%s` is believed from whoever connects to %s, "
                "so no agent may share this pod",
                header.name,
                ", ".join(exposed),
            )
    return listeners


def _tcp(addresses: Sequence[str]) -> list[str]:
    return [address for address in addresses if not address.startswith("unix:")]


def _credentials(
    name: str, section: TlsConfig, addresses: Sequence[str]
) -> dict[str, grpc.ServerCredentials]:
    if section.cert_file is None:
        return {}
    try:
        files = PemFiles(
            section.client_ca_file,
            section.cert_file,
            section.key_file,
            names=(f"{name}.client_ca_file", f"{name}.cert_file", f"{name}.key_file"),
            log=log,
        )
    except ValueError as error:
        raise SetupError(str(error)) from None
    return {address: _reloading(files) for address in _tcp(addresses)}


def _reloading(files: PemFiles) -> grpc.ServerCredentials:
    """One for each address, since gRPC tells only the port that asked of a change."""
    given = files.current()

    def before_handshake() -> grpc.ServerCertificateConfiguration | None:
        nonlocal given
        if (current := files.current()) is given:
            return None
        given = current
        return _configuration(current)

    return grpc.dynamic_ssl_server_credentials(
        _configuration(given),
        before_handshake,  # type: ignore[arg-type]  # None is how it says "unchanged"
        require_client_authentication=bool(given.cas),
    )


def _configuration(pem: Pem) -> grpc.ServerCertificateConfiguration:
    return grpc.ssl_server_certificate_configuration([(pem.key, pem.chain)], pem.cas or None)
