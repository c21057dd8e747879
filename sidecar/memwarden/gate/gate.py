"""Where every call starts, and where every refusal is recorded."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from memwarden.domain import values
from memwarden.domain.erasure import Subject
from memwarden.domain.errors import Forbidden, Refusal
from memwarden.domain.identity import Context, Principal
from memwarden.domain.memory import Catalog, Memory, PolicyRef, merged
from memwarden.domain.policy import BASELINE, PolicySet, PolicyStatus
from memwarden.domain.stages import followed
from memwarden.domain.validation import NAME_BYTES, check_context, check_text
from memwarden.gate.call import Call, Docket
from memwarden.gate.document import ReadRequest
from memwarden.gate.erasing import Erasing
from memwarden.gate.reading import Reading
from memwarden.gate.steps import Steps
from memwarden.gate.writing import Writing

# These can go on with ids that were stored, when there is no caller to refuse.
_FROM_STORED_CONTEXT = ("erase", "scan")


@dataclass(frozen=True, slots=True)
class Rules:
    """Memories and the policies that they name, which are reloaded together."""

    catalog: Catalog
    policies: PolicySet
    status: PolicyStatus = field(default_factory=PolicyStatus)


class RuleSource(Protocol):
    @property
    def current(self) -> Rules: ...


class Gate:
    def __init__(
        self,
        rules: RuleSource,
        always: Sequence[PolicyRef],
        steps: Steps,
        clock: Callable[[], values.Micros] = values.now,
    ) -> None:
        self._rules = rules
        self.always = merged((PolicyRef(BASELINE), *always))
        self.steps = steps
        self.clock = clock
        self.limits = steps.limits
        self.keys = steps.keys

    def call(self, principal: Principal, memory: str, context: Context, operation: str) -> Call:
        found = self.catalog.find(check_text("memory", memory, NAME_BYTES), principal.org)
        if timeline := followed():
            timeline.memory = found.id
        return self.call_on(principal, found, context, operation)

    def call_on(self, caller: Principal, memory: Memory, context: Context, operation: str) -> Call:
        if operation not in _FROM_STORED_CONTEXT:
            self.check_context(context)
        policies = merged((*self.always, *memory.policies))
        policy_set = self._rules.current.policies
        return Call(caller, memory, context, operation, self.clock(), policy_set, policies)

    def check_context(self, context: Context) -> None:
        check_context(context)
        self.steps.pii.refuse_in_context(context)

    @property
    def catalog(self) -> Catalog:
        return self._rules.current.catalog

    @property
    def policy_status(self) -> PolicyStatus:
        return self._rules.current.status

    @contextlib.asynccontextmanager
    async def deciding(self, call: Call) -> AsyncIterator[Docket]:
        """A docket that is audited even if the call is refused."""
        docket = Docket(call)
        try:
            yield docket
        except Refusal as refusal:
            await self.record_refusals([(docket, refusal)])
            raise

    async def record_refusals(self, refused: Sequence[tuple[Docket, Refusal]]) -> None:
        audit = self.steps.audit
        spooled = [audit.record_refusal(docket.record(refusal)) for docket, refusal in refused]
        # A denial's caller is about to be told a decision's id.
        if not all(spooled) or any(isinstance(refusal, Forbidden) for _, refusal in refused):
            await audit.flush()

    async def reading(self, docket: Docket, request: ReadRequest) -> Reading:
        return await Reading.open(self.steps, docket.call, docket, request)

    def writing(self, call: Call) -> Writing:
        return Writing(self.steps, call)

    def erasing(self, subject: Subject) -> Erasing:
        return Erasing(self.steps, subject)

    async def refuse_pii_in_key(self, call: Call, key: str) -> None:
        await self.steps.pii.refuse_in_names(call, "", key, {})
