"""The policy step: asks every policy that applies, and enforces or records its answer."""

import logging
from collections.abc import Sequence

from memwarden.domain.decision import Reason
from memwarden.domain.errors import Unavailable
from memwarden.domain.items import Item
from memwarden.domain.policy import Answer, NoAnswer
from memwarden.domain.priority import give_way_if_heavy
from memwarden.domain.stages import Stage, timed
from memwarden.domain.values import Fields, Json
from memwarden.gate.call import Call, Docket
from memwarden.gate.effects import Effects, Nonsense, Subject
from memwarden.gate.pii import PiiGuardian

log = logging.getLogger(__name__)

_DENIALS_KEPT = 32


def policy_failure(source: str, cause: str) -> Unavailable:
    log.error("policy %s gave no usable answer: %s", source, cause)
    return Unavailable(
        f"policy {source} gave no usable answer: {cause}",
        reason="POLICY_UNAVAILABLE",
        metadata={"source": source},
    )


class Rego:
    def __init__(self, pii: PiiGuardian) -> None:
        self._pii = pii

    async def consult(
        self, call: Call, docket: Docket, document: Fields, subject: Subject, items: Sequence[Item]
    ) -> Effects:
        """What the enforced policies want, denials included."""
        packages = [each.package for each in call.policies]
        await give_way_if_heavy()
        with timed(Stage.REGO):
            answers = await call.policy_set.evaluate(packages, document)
        await give_way_if_heavy()
        if docket.witness:
            docket.witness.policies(document, answers)
        effects = Effects()
        for policy in call.policies:
            answer = answers.get(policy.package, NoAnswer("it's not loaded"))
            if policy.shadow:
                await self._note_shadow(docket, policy.name, answer, subject, items)
                continue
            try:
                self._read(effects, policy.name, answer, subject, items)
            except Nonsense as error:
                docket.note("failed", policy.name)
                raise policy_failure(policy.name, str(error)) from None
        return effects

    async def enforce(
        self, call: Call, docket: Docket, document: Fields, subject: Subject, items: Sequence[Item]
    ) -> Effects:
        """As `consult`, but a denial ends the call."""
        effects = await self.consult(call, docket, document, subject, items)
        if effects.denials:
            raise docket.denial("POLICY_DENIED", await self.reasons(call, effects))
        return effects

    async def reasons(self, call: Call, effects: Effects) -> list[Reason]:
        """The denials, fit to be shown."""
        denials = effects.denials[:_DENIALS_KEPT]
        return await self._pii.clean_reasons(call, denials, frozenset(effects.redact))

    def _read(
        self,
        effects: Effects,
        name: str,
        answer: Answer | NoAnswer,
        subject: Subject,
        items: Sequence[Item],
    ) -> None:
        if isinstance(answer, NoAnswer):
            raise Nonsense(answer.cause)
        effects.add(name, answer, subject, len(items), self._pii.known_entities)

    async def _note_shadow(
        self,
        docket: Docket,
        name: str,
        answer: Answer | NoAnswer,
        subject: Subject,
        items: Sequence[Item],
    ) -> None:
        effects = Effects()
        try:
            self._read(effects, name, answer, subject, items)
        except Nonsense as error:
            docket.note("shadow", {"policy": name, "failed": str(error)})
            return
        denials = await self.reasons(docket.call, effects)
        would: dict[str, Json] = {
            "deny": [reason.code for reason in denials],
            "drop": [items[index].id for index in sorted(effects.drops)],
            "redact": sorted(effects.redact),
            "patch": [items[index].id for index in sorted(effects.patches)],
        }
        if any(would.values()):
            docket.note("shadow", {"policy": name, **would})
