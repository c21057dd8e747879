"""The Erase RPC of MemoryService. Its caller is already identified."""

from dataclasses import dataclass

from memwarden.core.principal import Principal
from memwarden.erasure.erase import Erase, EraseRequest
from memwarden.gate.gate import Gate
from memwarden.memory.responses import TIERS
from memwarden.server import messages
from memwarden.v1 import memory_pb2 as pb


@dataclass(frozen=True, slots=True)
class ErasureService:
    gate: Gate
    erase: Erase

    async def Erase(self, caller: Principal, request: pb.EraseRequest) -> pb.EraseResponse:
        self.gate.check_context(context := messages.context(request.context))
        asked = EraseRequest(
            user=request.user,
            client=request.client,
            execution_id=request.execution_id,
            include_authored=request.include_authored,
            memory=request.memory,
            agent=request.agent,
            instance=request.instance,
        )
        result = await self.erase.run(caller, asked, context)
        reply = pb.EraseResponse(complete=result.complete)
        for each in result.stores:
            store = reply.stores.add(
                name=each.name, erased=each.erased, retained=each.retained, pending=each.pending
            )
            store.remaining_count = each.remaining_count
            for left in each.remaining:
                store.remaining.add(
                    memory=left.memory,
                    tier=TIERS[left.tier],
                    owner=left.owner,
                    id=left.id,
                    reason=left.reason.value,
                    revision=left.revision,
                )
        messages.decision(result.decision, reply.decision)
        return reply
