"""Reports on Memory resources."""

from collections.abc import Sequence
from dataclasses import dataclass

from memwarden.core.decision import Decision, Denied
from memwarden.core.errors import Incapable, Unavailable
from memwarden.core.memory import Declared
from memwarden.core.placement import MemoryStatus, Phase, Placement, Stranded
from memwarden.core.principal import Context, Principal
from memwarden.core.validation import NAME_BYTES, check_text
from memwarden.gate.gate import Gate
from memwarden.gate.policy_input import ReadRequest
from memwarden.memory.indexer import Indexer


@dataclass(frozen=True, slots=True)
class MemoryReport:
    declared: Declared
    status: MemoryStatus
    item_count: int
    has_vectors: bool
    decision: Decision
    stranded: Sequence[Stranded]


@dataclass(frozen=True, slots=True)
class GetStatus:
    gate: Gate
    placement: Placement
    indexer: Indexer

    async def one(self, caller: Principal, memory: str, context: Context) -> MemoryReport:
        catalog, reference = self.gate.catalog, check_text("memory", memory, NAME_BYTES)
        found = await self._undeclared(caller.org, catalog.id_of(reference))
        declared, stranded = found[0] if found else (catalog.declared(reference, caller.org), ())
        return await self._report(caller, declared, stranded, context, "get_memory")

    async def every(self, caller: Principal, context: Context) -> list[MemoryReport]:
        """Without those whose policies deny it. If all do, so does this."""
        reports, denials = [], []
        found = await self._undeclared(caller.org, None)
        found += ((each, ()) for each in self.gate.catalog.all_declared(caller.org))
        for declared, stranded in sorted(found, key=lambda each: each[0].memory.id.split("/")):
            try:
                report = await self._report(caller, declared, stranded, context, "list_memories")
                reports.append(report)
            except Denied as denial:
                denials.append(denial)
        if denials and not reports:
            raise denials[0]
        return reports

    async def _undeclared(
        self, org: str, memory_id: str | None
    ) -> list[tuple[Declared, Sequence[Stranded]]]:
        """An org learns of such a Memory only while it may have items there."""
        return [
            (each, stranded)
            for each in self.placement.undeclared()
            if memory_id in (None, each.memory.id)
            and (stranded := await self.placement.stranded(org, each.memory.id))
        ]

    async def _report(
        self,
        caller: Principal,
        declared: Declared,
        stranded: Sequence[Stranded],
        context: Context,
        operation: str,
    ) -> MemoryReport:
        memory, count = declared.memory, 0
        async with self.gate.deciding(
            self.gate.call_on(caller, memory, context, operation)
        ) as builder:
            reading = await self.gate.reading(builder, ReadRequest())
            failed = MemoryStatus(Phase.FAILED, declared.failure)
            status = failed if declared.failure else self.placement.status(memory)
            try:
                if status.serves:
                    store = await reading.store()
                    count = await store.count(reading.permit)
                    stranded = await self.placement.stranded(caller.org, memory.id)
            except Unavailable as outage:
                status = MemoryStatus(Phase.DEGRADED, outage.message)
            except Incapable as refusal:
                status = MemoryStatus(Phase.FAILED, refusal.message)
            vectors = not declared.failure and self.indexer.has_vectors(memory)
            return MemoryReport(
                declared, status, count, vectors, await reading.release([]), stranded
            )
