"""The gRPC servers: their services, reflection and shutdown."""

import asyncio
from collections.abc import Callable, Sequence

import grpc
from grpc_reflection.v1alpha import reflection

from memwarden.domain.limits import Limits
from memwarden.server.dispatch import Dispatcher
from memwarden.server.health import Health
from memwarden.server.intake import Intake
from memwarden.server.listeners import Listener, bind
from memwarden.v1 import audit_pb2, knowledge_pb2, learning_pb2, memory_pb2, policy_pb2

# gRPC refuses a larger message by itself, and can't say which limit was passed.
_TRANSPORT_HEADROOM = 4
_SERVICES = [
    service
    for module in (memory_pb2, learning_pb2, knowledge_pb2, policy_pb2, audit_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]


class GrpcServer:
    def __init__(
        self, servicers: Sequence[object], dispatcher: Dispatcher, health: Health, limits: Limits
    ) -> None:
        """Each RPC is served by the one of the `servicers` that has a method of its name."""
        self._options = [
            ("grpc.max_receive_message_length", _TRANSPORT_HEADROOM * limits.request_bytes),
            ("grpc.so_reuseport", 0),  # else two sidecars would share a port in silence
        ]
        self._servicers, self._dispatcher, self._health = servicers, dispatcher, health
        self._servers: list[grpc.aio.Server] = []

    async def start(
        self, listeners: Sequence[Listener], bound_at: Callable[[int, str], str]
    ) -> list[str]:
        """Returns the addresses, in order. `bound_at` says where the nth is really bound."""
        names = [service.full_name for service in _SERVICES]
        addresses: list[str] = []
        for listener in listeners:
            intake = Intake(self._options)
            self._servers.append(server := intake.server)
            for service in _SERVICES:
                methods = self._dispatcher.methods(service, self._servicers, listener.identify)
                intake.add(service.full_name, methods)
            self._health.attach(server)
            listed = [*names, "grpc.health.v1.Health", reflection.SERVICE_NAME]
            reflection.enable_server_reflection(listed, server)
            for address in listener.addresses:
                credentials = listener.credentials.get(address)
                addresses.append(bind(server, bound_at(len(addresses), address), credentials))
        await self._health.start(names)
        for server in self._servers:
            await server.start()
        return addresses

    async def stop(self, grace: float) -> None:
        """Takes no new call, and gives those under way `grace` seconds to finish."""
        await self._health.stop()
        self._dispatcher.end_streams()
        await asyncio.gather(*(server.stop(grace) for server in self._servers))
