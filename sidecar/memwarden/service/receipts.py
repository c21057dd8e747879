"""Request ids: what is remembered of a write, so that its retry takes no second effect."""

from collections.abc import Sequence

from memwarden.domain.decision import Denied, Reason
from memwarden.domain.errors import Exhausted, Forbidden, Incapable, Invalid, Refusal, Stale
from memwarden.domain.items import Draft, Item
from memwarden.domain.keys import Keys
from memwarden.domain.records import Receipt
from memwarden.domain.values import SECOND, Fields, Json, Micros
from memwarden.gate.call import Call
from memwarden.gate.writing import Writing

ALREADY_DONE = Reason("memwarden", "already_stored", "nothing new was stored")

_LIFE = 24 * 3600 * SECOND
_UNGUESSABLE = 32  # characters, as many as a UUID has digits


class Retry:
    def __init__(self, keys: Keys, call: Call, request_id: str) -> None:
        caller = call.principal
        self._keys = keys
        self._request_id = request_id
        self._where = [call.memory.id, call.context.execution_id]
        who = [caller.org, caller.client, caller.user, caller.agent, caller.instance]
        self.id = keys.hash("request", [*who, request_id])

    def digest(self, drafts: Sequence[tuple[Draft, Item] | None], secret: str) -> str:
        """Of each draft with its item as redacted; None stands for one that was refused.

        The hash's key lies in the database, and the request id doesn't. So only under an id that
        can't be guessed, or with a secret, may the hash cover what was redacted.
        """
        said: list[Json] = []
        for draft, item in filter(None, drafts):
            text = draft if secret or len(self._request_id) >= _UNGUESSABLE else item
            how = [draft.tier, draft.owner, draft.ttl, draft.origin, draft.if_version]
            said.append([draft.key, draft.import_id, how, text.content, text.fields])
            said += [item.content] * item.is_card
        refused = [each is None for each in drafts]
        return self._keys.hash("drafts", [secret, self._request_id, self._where, refused, said])

    async def digest_of(self, writing: Writing, asked: Fields, text: Fields) -> str:
        """Of a write other than a store. Its `text` is covered as a draft's is."""
        secret = await writing.secret()
        if text and not secret and len(self._request_id) < _UNGUESSABLE:
            text = await writing.redacted(text)
        said: Json = [writing.call.operation, asked, text]
        return self._keys.hash("change", [secret, self._request_id, self._where, said])

    def receipt(self, digest: str, outcomes: Sequence[str | Refusal], now: Micros) -> Receipt:
        """Each outcome is the id of the item stored, or why the draft was refused."""
        return Receipt(self.id, digest, [_kept(each) for each in outcomes], now + _LIFE)


def outcomes_of(receipt: Receipt, digest: str) -> list[str | Refusal]:
    if receipt.digest != digest:
        raise Invalid("request_id", "was already used with another request")
    return [_restored(each) for each in receipt.outcomes]


def _kept(outcome: str | Refusal) -> Fields:
    if isinstance(outcome, str):
        return {"id": outcome}
    message = outcome.message
    if isinstance(outcome, Denied):  # its own message can quote the draft
        message = f"denied by {outcome.metadata['source']}: {outcome.metadata['code']}"
    return {"status": outcome.status, "reason": outcome.reason, "message": message}


def _restored(kept: Fields) -> str | Refusal:
    if "id" in kept:
        return str(kept["id"])
    message, reason = str(kept["message"]), str(kept["reason"])
    for kind in (Exhausted, Forbidden, Incapable, Stale):
        if kind.status == kept["status"]:
            return kind(message, reason=reason)
    field, _, problem = message.partition(" ")
    return Invalid(field, problem, reason=reason)
