"""Hard-deletes one item."""

from functools import partial

from memwarden.domain import validation
from memwarden.domain.decision import Decision
from memwarden.domain.records import RecordStore
from memwarden.domain.values import Fields
from memwarden.gate.call import Call, Docket
from memwarden.gate.gate import Gate
from memwarden.gate.writing import Writing
from memwarden.service.attempts import Attempts
from memwarden.service.changing import Admitted, Asked, Changing
from memwarden.service.naming import ItemName
from memwarden.service.replacing import check_version, visible


class Delete:
    def __init__(self, gate: Gate, records: RecordStore, attempts: Attempts) -> None:
        self._gate = gate
        self._records = records
        self._changing = Changing(gate, records, attempts)

    async def run(
        self, call: Call, name: ItemName, if_version: int | None, request_id: str = ""
    ) -> Decision:
        name.check(self._gate.limits)
        validation.check_version("if_version", if_version)
        options: Fields = {"tier": name.tier, "owner": name.owner, "if_version": if_version}
        asked = Asked(request_id, name.id, options, {"name": name.key} if name.key else {})
        done = await self._changing.run(call, asked, partial(self._admit, name, if_version))
        return done.decision

    async def _admit(
        self, name: ItemName, if_version: int | None, writing: Writing, docket: Docket
    ) -> Admitted:
        call = writing.call
        if name.key:
            scope = call.reach.target(name.tier, name.owner)
            await self._gate.refuse_pii_in_key(call, name.key)
            found = await self._records.by_key(writing.permit, [(scope, name.key)])
        else:
            found = await self._records.get(writing.permit, validation.item_ids(name.id))
        existing = await visible(writing, docket, found)
        change = await writing.admit_removal(docket, existing)
        check_version(existing, if_version)
        return Admitted(change)
