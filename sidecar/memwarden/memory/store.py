"""Stores one draft, or several."""

from collections.abc import Sequence

from memwarden.cards.distil import check_calls, check_card
from memwarden.core.decision import Verdict
from memwarden.core.errors import Invalid, Refusal
from memwarden.core.fairness import give_way_if_heavy
from memwarden.core.items import Draft
from memwarden.core.memory import MemoryType
from memwarden.core.records import RecordStore
from memwarden.core.validation import NAME_BYTES, check_draft, check_text
from memwarden.gate.call import Call, DecisionBuilder
from memwarden.gate.gate import Gate
from memwarden.gate.writing import GatedWrite
from memwarden.memory.batch import BatchEntry, PlacedDraft, WriteBatch
from memwarden.memory.cards import Cards, brings_card, cards_in
from memwarden.memory.indexer import Indexer
from memwarden.memory.replies import Refused, Stored
from memwarden.memory.retries import Retry, WriteRetries


class Store:
    def __init__(
        self,
        gate: Gate,
        records: RecordStore,
        indexer: Indexer,
        attempts: WriteRetries,
        cards: Cards,
    ) -> None:
        self._cards = cards
        self._gate = gate
        self._records = records
        self._indexer = indexer
        self._attempts = attempts

    async def one(self, call: Call, draft: Draft, request_id: str) -> Stored:
        [outcome] = await self._write(call, [draft], request_id, batch=False)
        if isinstance(outcome, Refused):
            raise outcome.refusal
        return outcome

    async def batch(
        self, call: Call, drafts: Sequence[Draft | Invalid], request_id: str
    ) -> list[Stored | Refused]:
        """An Invalid stands for a draft that couldn't even be read."""
        return await self._write(call, drafts, request_id, batch=True)

    async def _write(
        self, call: Call, drafts: Sequence[Draft | Invalid], request_id: str, *, batch: bool
    ) -> list[Stored | Refused]:
        check_text("request_id", request_id, NAME_BYTES)
        gate = self._gate
        prefixes = [f"drafts[{i}]." if batch else "draft." for i in range(len(drafts))]
        await give_way_if_heavy()
        placed = [self._place(call, d, prefix) for d, prefix in zip(drafts, prefixes, strict=True)]
        retry = Retry(gate.keys, call, request_id) if request_id else None
        subjects = [_subject(call, each) for each in placed if isinstance(each, PlacedDraft)]

        # One new draft is the usual case. One that names its source often isn't new.
        hopeful = not batch and not any(
            isinstance(each, Draft) and each.import_id for each in drafts
        )

        async def attempt(writing: GatedWrite) -> list[Stored | Refused]:
            nonlocal hopeful
            await give_way_if_heavy()
            entries = [
                BatchEntry(
                    each,
                    DecisionBuilder(writing.call),
                    prefix,
                    ("drafts", i),
                    ("results", i, "item"),
                )
                if batch
                else BatchEntry(each, DecisionBuilder(writing.call), prefix, ("draft",), ("item",))
                for i, (each, prefix) in enumerate(zip(placed, prefixes, strict=True))
            ]
            work = WriteBatch(
                writing,
                self._records,
                self._indexer,
                self._cards,
                gate.keys,
                entries,
                retry,
                hopeful,
            )
            hopeful = False
            try:
                committed = await work.run()
            except Refusal as outage:
                await gate.record_refusals([(e.builder, e.refusal or outage) for e in entries])
                raise
            if not committed:
                await gate.record_refusals([(e.builder, e.refusal) for e in entries if e.refusal])
            await give_way_if_heavy()
            return [
                Refused(e.refusal, e.builder.decision(Verdict.DENY))
                if e.refusal
                else Stored(e.item_id, e.shown, e.builder.decision(), e.resolution)
                for e in entries
            ]

        return await self._attempts.run(call, [*subjects, retry.id] if retry else subjects, attempt)

    def _place(self, call: Call, draft: Draft | Invalid, prefix: str) -> PlacedDraft | Refusal:
        if isinstance(draft, Invalid):
            return draft
        try:
            draft = check_draft(prefix, draft, self._gate.limits)
            if draft.card:
                check_card(f"{prefix}card", draft.card, self._gate.limits)
            check_calls(f"{prefix}evidence", draft.evidence, self._gate.limits)
            if call.memory.type is MemoryType.PREFERENCE and not draft.key:
                raise Invalid(f"{prefix}key", "is needed in a preference Memory")
            return PlacedDraft(draft, call.reach.target(draft.tier, draft.owner, prefix))
        except Refusal as refusal:
            return refusal


def _subject(call: Call, placed: PlacedDraft) -> str:
    if brings_card(call.memory, placed.draft) and not placed.draft.key:
        return cards_in(placed.scope)
    return f"{placed.scope.id} {placed.draft.key or hash(placed.draft.content)}"
