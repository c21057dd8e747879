"""The Erase RPC of MemoryService. Its caller is already identified."""

from dataclasses import dataclass

from memwarden.domain.identity import Principal
from memwarden.gate.gate import Gate
from memwarden.server import requests, responses
from memwarden.service.erase import Erase
from memwarden.v1 import memory_pb2 as pb


@dataclass(frozen=True, slots=True)
class ErasureService:
    gate: Gate
    erase: Erase

    async def Erase(self, caller: Principal, request: pb.EraseRequest) -> pb.EraseResponse:
        order, context = requests.order(request), requests.context(request.context)
        self.gate.check_context(context)
        return responses.erased(await self.erase.run(caller, order, context))
