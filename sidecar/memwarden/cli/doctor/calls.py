"""A caller's side of `memwarden doctor`. It only reads, and shows nothing that it finds."""

import contextlib
import socket
import ssl
import time
from collections.abc import Iterator

import grpc
from cryptography import x509
from grpc_health.v1 import health_pb2, health_pb2_grpc

from memwarden.cli.item_output import explain
from memwarden.client import errors, replies
from memwarden.client.raw import RawClient
from memwarden.config.addresses import is_local
from memwarden.core.placement import described
from memwarden.storage.diagnostics import Diagnostic, fail, ok, skip, validity, warn
from memwarden.v1 import memory_pb2 as pb
from memwarden.v1 import policy_pb2

_QUERY = "memwarden doctor"


class _Probe(RawClient):
    def is_ready(self) -> bool:
        try:
            request = health_pb2.HealthCheckRequest()
            reply = health_pb2_grpc.HealthStub(self._channel).Check(request, timeout=self._timeout)
        except grpc.RpcError as failure:
            raise replies.error(failure, self.address) from None
        return bool(reply.status == health_pb2.HealthCheckResponse.SERVING)

    def protection(self) -> Iterator[Diagnostic]:
        if (files := self._transport.files) is None:
            if not is_local(self.address):
                yield warn(
                    "there is no TLS, so the token crosses the network as it is. Set "
                    "MEMWARDEN_CA_FILE, unless a mesh protects the connection."
                )
            return
        yield ok("TLS is on, and the sidecar's certificate is trusted")
        if theirs := self._certificate_there():
            yield _validity("the sidecar's certificate", theirs)
        if chain := files.current().chain:
            yield _validity("this caller's certificate", x509.load_pem_x509_certificates(chain)[0])

    def _certificate_there(self) -> x509.Certificate | None:
        """For its dates alone, which gRPC won't tell. It has verified it, and nothing is sent."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_alpn_protocols(["h2"])
        host, _, port = self.address.rpartition(":")
        try:
            with (
                socket.create_connection((host.strip("[]"), int(port)), self._timeout) as plain,
                context.wrap_socket(plain, server_hostname=host.strip("[]")) as secured,
            ):
                return x509.load_der_x509_certificate(secured.getpeercert(True) or b"")
        except (OSError, ValueError):
            return None


def call(
    address: str | None, memory: str | None, timeout: float
) -> Iterator[tuple[str, Diagnostic]]:
    check = "connection"
    try:
        with _Probe(address, timeout=timeout) as caller:
            ready = caller.is_ready()
            yield check, ok(f"{caller.address} answers")
            yield from ((check, note) for note in caller.protection())
            yield "readiness", _readiness(ready)
            check = "identity"
            yield from _memories(caller)
            yield from _reload(caller)
            check = "round trip"
            yield check, _round_trip(caller, memory)
    except errors.MemwardenError as error:
        yield check, fail(_explained(error))
        if check != "round trip":
            yield "the rest", skip("mend that, and run this again")


def _readiness(ready: bool) -> Diagnostic:
    if ready:
        return ok("it's ready")
    return fail(
        "it isn't ready: it's stopping, or its database or OPA server is away. Its log says "
        "which, after `not ready:`."
    )


def _memories(caller: _Probe) -> Iterator[tuple[str, Diagnostic]]:
    try:
        listed = caller.ask("ListMemories", pb.ListMemoriesRequest()).memories
    except errors.PermissionDenied:
        yield "identity", ok("this caller is accepted, though it may not list the Memories")
        return
    except errors.Unavailable as error:
        if not error.reason.endswith("_UNAVAILABLE"):  # else it got past being identified
            raise
        yield "identity", ok("this caller is accepted")
        return
    yield "identity", ok("this caller is accepted")
    stranded = [(f"{m.namespace}/{m.name}", each) for m in listed for each in m.stranded]
    listed = [each for each in listed if each.type or not each.stranded]  # the declared ones
    unready = [each for each in listed if each.phase != pb.Memory.PHASE_READY]
    yield "memories", ok(f"{len(listed) - len(unready)} of {len(listed)} are ready")
    for each in unready:
        phase = pb.Memory.Phase.Name(each.phase).removeprefix("PHASE_").lower()
        yield "memories", fail(f"{each.namespace}/{each.name} is {phase}: {each.reason}")
    for id, items in stranded:
        count = items.item_count if items.HasField("item_count") else None
        yield "memories", warn(f"{id}: {described(items.cause, count, items.advice)}.")


def _reload(caller: _Probe) -> Iterator[tuple[str, Diagnostic]]:
    """Only a caller who oversees the gate is told. The round trip shows any other trouble."""
    with contextlib.suppress(errors.MemwardenError):
        if problem := caller.ask("GetGateStatus", policy_pb2.GetGateStatusRequest()).problem:
            yield "policies", fail(f"the latest change isn't fully in force: {problem}")


def _round_trip(caller: _Probe, memory: str | None) -> Diagnostic:
    request = pb.MemoryContextRetrievalRequest(memory=memory or "", query=_QUERY, limit=1)
    start = time.monotonic()
    try:
        decision = caller.ask("MemoryContextRetrieval", request).decision
    except errors.Denied as denial:
        # A policy's code and message can quote what the search found.
        source = denial.metadata.get("source")
        return warn(f"the gate works, and {source} denied a search [decision {denial.decision_id}]")
    except (errors.NotFound, errors.PermissionDenied) as error:
        return (fail if memory else warn)(f"{error}. Name a Memory of this caller's with --memory.")
    took = (time.monotonic() - start) * 1000
    return ok(f"a search passed the gate in {took:.0f} ms [decision {decision.id}]")


def _explained(error: errors.MemwardenError) -> str:
    if error.code == "UNIMPLEMENTED":
        return "it serves gRPC, but no memory. Use the address in `listen`, not `health.listen`."
    if isinstance(error, errors.Unavailable) and error.reason:
        return f"{error}. On the sidecar's side, `memwarden doctor --config FILE` says more."
    return explain(error)


def _validity(name: str, certificate: x509.Certificate) -> Diagnostic:
    return validity(name, certificate.not_valid_before_utc, certificate.not_valid_after_utc)
