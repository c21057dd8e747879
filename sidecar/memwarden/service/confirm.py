"""Takes the report of a run of a card's steps."""

from dataclasses import dataclass, replace
from functools import partial

from memwarden.domain import validation
from memwarden.domain.cards.credit import credited
from memwarden.domain.cards.items import as_card, card_of, confirmed
from memwarden.domain.cards.markdown import tidy
from memwarden.domain.errors import Incapable
from memwarden.domain.items import Author
from memwarden.domain.records import RecordStore
from memwarden.domain.values import Fields
from memwarden.gate.call import Call, Docket
from memwarden.gate.gate import Gate
from memwarden.gate.writing import Writing
from memwarden.service import replacing
from memwarden.service.attempts import Attempts
from memwarden.service.changing import Admitted, Asked, Changing
from memwarden.service.indexer import Indexer
from memwarden.service.replies import Written


@dataclass(frozen=True, slots=True)
class Run:
    id: str
    succeeded: bool
    note: str = ""
    if_version: int | None = None
    request_id: str = ""


class Confirm:
    def __init__(
        self, gate: Gate, records: RecordStore, indexer: Indexer, attempts: Attempts
    ) -> None:
        self._gate = gate
        self._records = records
        self._indexer = indexer
        self._changing = Changing(gate, records, attempts)

    async def run(self, call: Call, run: Run) -> Written:
        validation.check_item_id(run.id)
        validation.check_text("note", run.note, self._gate.limits.query_bytes)
        validation.check_version("if_version", run.if_version)
        options: Fields = {"succeeded": run.succeeded, "if_version": run.if_version}
        asked = Asked(run.request_id, run.id, options, {"note": run.note})
        return await self._changing.run(call, asked, partial(self._admit, run))

    async def _admit(self, run: Run, writing: Writing, docket: Docket) -> Admitted:
        call = writing.call
        existing = await replacing.readable_item(writing, docket, self._records, run.id)
        if (card := card_of(existing)) is None:
            raise Incapable("the item isn't a card", reason="NOT_A_CARD")
        passing = await writing.screen(existing, "")
        note = tidy(str((await writing.screen_beside(passing, {"note": run.note}))["note"]))
        if run.succeeded:
            card = replace(confirmed(card), verification=_with(card.verification, note))
        else:
            card = replace(card, cautions=_with(card.cautions, note))
        item = credited(as_card(passing.item, card), [existing], [Author.of(call.principal)])
        now = max(call.now, existing.update_time)
        await writing.reshape(passing, replace(item, update_time=now, fingerprint=""), "")
        change = await writing.admit(docket, passing, existing, (), "")
        await writing.vet(docket, "update", change.item, existing)
        # Its status is no part of what happened, so even an episodic card is confirmed.
        replacing.check_version(existing, run.if_version)
        docket.note("succeeded", run.succeeded)
        shown = await replacing.shown_unless_unmasked(writing, docket, change.item, [existing])
        [index] = await self._indexer.index(call.memory, [change.item])
        return Admitted(change, index, shown)


def _with(entries: tuple[str, ...], note: str) -> tuple[str, ...]:
    return entries if not note or note in entries else (*entries, note)
