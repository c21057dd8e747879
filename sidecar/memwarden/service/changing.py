"""Runs an update, a delete or a confirmation, once for each request id."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from memwarden.domain.errors import Refusal, Unavailable
from memwarden.domain.items import Item
from memwarden.domain.records import Change, Commit, Conflict, Index, RecordStore
from memwarden.domain.validation import NAME_BYTES, check_text
from memwarden.domain.values import Fields
from memwarden.gate.call import Call, Docket
from memwarden.gate.gate import Gate
from memwarden.gate.writing import Writing
from memwarden.service.attempts import Attempts
from memwarden.service.receipts import ALREADY_DONE, Retry, outcomes_of
from memwarden.service.replies import Written


@dataclass(frozen=True, slots=True)
class Asked:
    """What a retry must ask again to count as the same request."""

    request_id: str
    item_id: str
    options: Fields
    text: Fields


@dataclass(frozen=True, slots=True)
class Admitted:
    change: Change
    index: Index | None = None
    shown: Item | None = None


Admit = Callable[[Writing, Docket], Awaitable[Admitted]]


class Changing:
    def __init__(self, gate: Gate, records: RecordStore, attempts: Attempts) -> None:
        self._gate = gate
        self._records = records
        self._attempts = attempts

    async def run(self, call: Call, asked: Asked, admit: Admit) -> Written:
        """A first try is the usual case, so a receipt is looked for only when the change fails."""
        check_text("request_id", asked.request_id, NAME_BYTES)
        retry = Retry(self._gate.keys, call, asked.request_id) if asked.request_id else None

        async def attempt(writing: Writing) -> Written:
            async with self._gate.deciding(writing.call) as docket:
                if retry is None:
                    return await self._commit(writing, docket, await admit(writing, docket))
                options = {**asked.options, "id": asked.item_id}
                digest = await retry.digest_of(writing, options, asked.text)
                try:
                    admitted = await admit(writing, docket)
                    return await self._commit(writing, docket, admitted, retry, digest)
                except Unavailable:
                    raise
                except (Conflict, Refusal):
                    if not (receipt := await self._records.receipt(writing.permit, retry.id)):
                        raise
            async with self._gate.deciding(writing.call) as docket:
                [item_id] = outcomes_of(receipt, digest)
                return await self._replay(writing, docket, str(item_id))

        subjects = filter(None, [asked.item_id, retry.id if retry else None])
        return await self._attempts.run(call, subjects, attempt)

    async def _commit(
        self,
        writing: Writing,
        docket: Docket,
        admitted: Admitted,
        retry: Retry | None = None,
        digest: str = "",
    ) -> Written:
        item_id, shown = admitted.change.item.id, admitted.shown
        receipt = retry.receipt(digest, [item_id], writing.call.now) if retry else None
        commit = Commit([(admitted.change, admitted.index)], [docket.record()], receipt)
        [version] = await self._records.commit(writing.permit, commit)
        return Written(item_id, shown and replace(shown, version=version), docket.decision())

    async def _replay(self, writing: Writing, docket: Docket, item_id: str) -> Written:
        """Answers with the item as a read would show it now."""
        docket.items, docket.reasons = [item_id], [ALREADY_DONE]
        stored = await self._records.get(writing.permit, [item_id])
        shown = await writing.reveal(docket, next(iter(stored), None), ("item",))
        await self._records.commit(writing.permit, Commit([], [docket.record()]))
        return Written(item_id, shown, docket.decision())
