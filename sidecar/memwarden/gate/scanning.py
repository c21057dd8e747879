"""The gate's side of an operator's scan. A candidate policy sees each item, and nobody else."""

from dataclasses import dataclass, replace
from enum import StrEnum

from memwarden.domain.cards.credit import rewritten
from memwarden.domain.decision import Reason
from memwarden.domain.erasure import Subject, Warrant
from memwarden.domain.errors import Invalid, Unavailable
from memwarden.domain.identity import Context, Principal
from memwarden.domain.items import Item, earliest
from memwarden.domain.memory import Memory, MemoryType, PolicyRef
from memwarden.domain.records import Change, Permit
from memwarden.domain.scope import Tier
from memwarden.domain.seal import Seal
from memwarden.domain.values import Micros
from memwarden.gate import document, effects
from memwarden.gate.call import Call, Docket
from memwarden.gate.document import ReadRequest
from memwarden.gate.edits import Passing
from memwarden.gate.steps import Steps


class Effect(StrEnum):
    DENY = "deny"
    REDACT = "redact"
    PATCH = "patch"
    DROP = "drop"
    FAIL = "fail"


@dataclass(frozen=True, slots=True)
class Finding:
    """The gravest thing that the candidate does to an item."""

    effect: Effect
    codes: tuple[str, ...] = ()
    """A denial's codes, or the entities redacted."""
    remedy: Change | None = None


def as_its_editor(item: Item) -> tuple[Principal, Context]:
    """As much as an item tells of who last wrote it. Their roles and claims aren't kept."""
    author, scope = item.editor, item.scope
    principal = Principal(
        author.org,
        author.user,
        author.agent,
        author.client,
        instance=scope.name if scope.tier is Tier.INSTANCE else "",
        teams=(scope.name,) if scope.tier is Tier.TEAM else (),
    )
    return principal, Context(scope.name if scope.tier is Tier.EXECUTION else "", item.session_id)


class Scanning:
    def __init__(self, steps: Steps, candidate: PolicyRef) -> None:
        self._steps = steps
        self.candidate = candidate

    def warrant(self, org: str, memory: Memory) -> Warrant:
        return Warrant(Subject(org, memory=memory.id), Seal.GATE)

    def permit(self, memory: Memory, now: Micros, org: str) -> Permit:
        """For counting an org's items."""
        return Permit(Principal(org), memory, Context(), now, Seal.GATE)

    async def examine(self, call: Call, item: Item) -> Finding | None:
        """Had the candidate been in force when the item was last written, and read back."""
        operation = "write_files" if call.memory.type is MemoryType.KNOWLEDGE else "store"
        call = replace(call, operation=operation, now=item.update_time, policies=(self.candidate,))
        try:
            return await self._as_written(call, item) or await self._as_read(call, item)
        except Unavailable as failure:
            if failure.reason != "POLICY_UNAVAILABLE":
                raise
            return Finding(Effect.FAIL)

    async def objectors(self, call: Call, item: Item, remedy: Change) -> tuple[str, ...]:
        """The policies that deny the remedy, as a legal hold does."""
        others = tuple(each for each in call.policies if each.package != self.candidate.package)
        call = replace(call, operation="delete" if remedy.remove else "update")
        seen = (await self._steps.editor.stored(call, item)).item

        async def denials(policies: tuple[PolicyRef, ...], existing: Item | None) -> list[Reason]:
            asking = replace(call, policies=policies)
            asked = document.for_write(asking, seen if remedy.remove else remedy.item, existing)
            rego, subject = self._steps.rego, effects.Subject.REQUEST
            return list((await rego.consult(asking, Docket(asking), asked, subject, ())).denials)

        # The candidate dislikes the item, so only what it says because of `existing` counts.
        anyway = await denials((self.candidate,), None)
        said = await denials((*others, self.candidate), seen)
        return tuple(dict.fromkeys(reason.source for reason in said if reason not in anyway))

    async def _as_written(self, call: Call, item: Item) -> Finding | None:
        removal = Change(item, item.version, Seal.GATE, remove=True)
        passing, said = await self._judged(call, item)
        if said.denials:
            codes = {reason.code for reason in await self._steps.rego.reasons(call, said)}
            return Finding(Effect.DENY, tuple(sorted(codes)), removal)
        if said.redact:
            try:
                await self._steps.pii.refuse_in_names(
                    call, "", item.key, item.fields, frozenset(said.redact)
                )
            except Invalid:
                return Finding(Effect.DENY, ("pii_in_name",), removal)
        patched = await self._edit(call, passing, said)
        entities = tuple(sorted({each.entity for each in passing.redactions} & said.redact.keys()))
        if not patched and not entities:
            return None
        remedy: Change | None = Change(
            replace(rewritten(item, passing.item), fingerprint=""), item.version, Seal.GATE
        )
        # Whether a patch was applied at the write can't be told, and nothing is patched twice.
        if patched and await self._edit(call, *await self._judged(call, passing.item)):
            remedy = None
        return Finding(Effect.PATCH if patched else Effect.REDACT, entities, remedy)

    async def _judged(self, call: Call, item: Item) -> tuple[Passing, effects.Effects]:
        passing = Passing(item, item)
        await self._steps.editor.scan(call, passing)
        asked = document.for_write(call, passing.item, None)
        return passing, await self._steps.rego.consult(
            call, Docket(call), asked, effects.Subject.ITEM, [item]
        )

    async def _edit(self, call: Call, passing: Passing, said: effects.Effects) -> bool:
        """Says whether a patch changed anything."""
        patch, before = said.patches.get(0), passing.item.expire_time
        await self._steps.editor.apply(call, passing, patch, said.redact)
        if patch and patch.ttl is not None:
            passing.item = replace(passing.item, expire_time=earliest(before, call.now + patch.ttl))
        return passing.rewritten or passing.item.expire_time != before

    async def _as_read(self, call: Call, item: Item) -> Finding | None:
        call = call.as_get()
        seen = (await self._steps.editor.stored(call, item)).item
        asked = document.for_read(call, ReadRequest(), [seen])
        said = await self._steps.rego.consult(
            call, Docket(call), asked, effects.Subject.RESULTS, [item]
        )
        return Finding(Effect.DROP) if said.drops else None
