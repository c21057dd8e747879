"""Reports what this sidecar enforces, and how its guardians fare."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from memwarden.core.decision import Decision
from memwarden.core.errors import Forbidden
from memwarden.core.memory import Memory
from memwarden.core.policy import PolicyStatus
from memwarden.core.principal import AUDITOR, PLATFORM, Context, Principal
from memwarden.gate.gate import Gate
from memwarden.gate.guardian import GuardianHealth
from memwarden.gate.policy_input import ReadRequest


@dataclass(frozen=True, slots=True)
class GateStatus:
    policies: PolicyStatus
    guardians: Sequence[GuardianHealth]
    decision: Decision


async def gate_status(gate: Gate, caller: Principal, context: Context) -> GateStatus:
    call = gate.call_on(caller, Memory("*", "*"), context, "gate_status")
    async with gate.deciding(call) as builder:
        check_oversees(caller)
        reading = await gate.reading(builder, ReadRequest())
        status = gate.policy_status
        if PLATFORM not in caller.roles:  # the operator's files are no one org's business
            status = replace(
                status,
                bundles=tuple(replace(each, source="") for each in status.bundles),
                problem=status.problem and "a reload failed; the sidecar's log says why",
            )
        return GateStatus(status, gate.steps.chain.health(), await reading.release([]))


def check_oversees(caller: Principal) -> None:
    if not (caller.is_org_admin or AUDITOR in caller.roles or PLATFORM in caller.roles):
        message = "this needs the role auditor, platform, or org-admin in person"
        raise Forbidden(message, reason="OUT_OF_REACH")
