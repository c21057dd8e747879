"""The gate's side of an erasure. Policies see each item, and the caller sees none."""

from memwarden.domain.cards.credit import without
from memwarden.domain.decision import Reason
from memwarden.domain.erasure import Subject, Warrant
from memwarden.domain.items import Item
from memwarden.domain.records import Change
from memwarden.domain.seal import Seal
from memwarden.gate import document, effects
from memwarden.gate.call import Docket
from memwarden.gate.steps import Steps


def remainder(subject: Subject, item: Item) -> Item | None:
    """What is to be left of an item that the subject `concerns`."""
    return None if subject.owns(item.scope) else without(item, subject.wrote)


class Erasing:
    def __init__(self, steps: Steps, subject: Subject) -> None:
        self._steps = steps
        self.warrant = Warrant(subject, Seal.GATE)

    async def admit_request(self, docket: Docket) -> None:
        """For one Memory, before any of its items is looked at."""
        asked = document.for_write(docket.call, None, None)
        await self._steps.rego.enforce(docket.call, docket, asked, effects.Subject.REQUEST, ())

    async def admit(self, docket: Docket, item: Item) -> Change | list[Reason]:
        """Its removal; or who keeps it, without their messages, which can quote it.

        From an item that others have a part in, only the subject's part is removed.
        """
        call, rego = docket.call, self._steps.rego
        seen = (await self._steps.editor.stored(call, item)).item
        asked = document.for_write(call, seen, seen)
        said = await rego.consult(call, docket, asked, effects.Subject.REQUEST, ())
        if said.denials:
            docket.note("retained", item.id)
            return [Reason(each.source, each.code) for each in await rego.reasons(call, said)]
        docket.items.append(item.id)
        rest = remainder(self.warrant.subject, item) if item.live_at(call.now) else None
        return Change(rest or item, item.version, Seal.GATE, remove=rest is None)

    async def record(self, docket: Docket) -> None:
        await self._steps.audit.record_read(docket.record())
        await self._steps.audit.flush()
