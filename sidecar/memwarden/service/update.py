"""Changes a stored item, which keeps its id."""

from dataclasses import dataclass, replace
from functools import partial

import orjson

from memwarden.domain import validation
from memwarden.domain.cards.credit import edited
from memwarden.domain.cards.items import as_card, as_note
from memwarden.domain.errors import Forbidden
from memwarden.domain.items import Author, Item, Origin, earliest
from memwarden.domain.limits import Limits
from memwarden.domain.memory import MemoryType
from memwarden.domain.records import RecordStore
from memwarden.domain.values import Fields, Micros
from memwarden.gate.call import Call, Docket
from memwarden.gate.edits import Passing
from memwarden.gate.gate import Gate
from memwarden.gate.writing import Writing
from memwarden.service.attempts import Attempts
from memwarden.service.cards import Cards
from memwarden.service.changing import Admitted, Asked, Changing
from memwarden.service.indexer import Indexer
from memwarden.service.replacing import check_replaceable, visible
from memwarden.service.replies import Written


@dataclass(frozen=True, slots=True)
class Revision:
    """Whatever is None stays as it is."""

    id: str
    content: str | None = None
    fields: Fields | None = None
    ttl: Micros | None = None
    origin: Origin | None = None
    if_version: int | None = None
    request_id: str = ""


class Update:
    def __init__(
        self, gate: Gate, records: RecordStore, indexer: Indexer, attempts: Attempts, cards: Cards
    ) -> None:
        self._cards = cards
        self._gate = gate
        self._records = records
        self._indexer = indexer
        self._changing = Changing(gate, records, attempts)

    async def run(self, call: Call, revision: Revision) -> Written:
        revision = _checked(revision, self._gate.limits)
        asked = Asked(
            revision.request_id,
            revision.id,
            {"ttl": revision.ttl, "origin": revision.origin, "if_version": revision.if_version},
            {"content": revision.content, "fields": revision.fields},
        )
        return await self._changing.run(call, asked, partial(self._admit, revision))

    async def _admit(self, revision: Revision, writing: Writing, docket: Docket) -> Admitted:
        call = writing.call
        found = await self._records.get(writing.permit, validation.item_ids(revision.id))
        existing = await visible(writing, docket, found)
        passing = await writing.screen(_revised(call, existing, revision), "")
        await self._keep_card(writing, passing, existing)
        change = await writing.admit(docket, passing, existing, (), "")
        item = change.item
        validation.check_not_empty("content", passing.original.content, passing.original.fields)
        check_replaceable(call.memory, existing, revision.if_version)
        index = None
        if item.content != existing.content:
            [index] = await self._indexer.index(call.memory, [item])
        if index or item.fields != existing.fields:
            change = change.with_fingerprint("")
        shown = await writing.reveal(docket, item, ("item",))
        if shown and (revision.content is None or revision.fields is None):
            before = await writing.reveal(Docket(call), existing, ())
            _check_nothing_unmasked(revision, existing, before, shown)
        return Admitted(change, index, shown)

    async def _keep_card(self, writing: Writing, passing: Passing, existing: Item) -> None:
        """An edit can't claim verification, nor make others' words the editor's."""
        call, item = writing.call, passing.item
        if not existing.is_card and call.memory.type is not MemoryType.PROCEDURAL:
            return
        if item.content == existing.content:
            passing.item = edited(item, existing, Author.of(call.principal))
        elif card := await self._cards.revised(existing, item.content):
            item = edited(as_card(item, card), existing, Author.of(call.principal))
            await writing.reshape(passing, item, "")
        else:
            passing.item = as_note(item)


def _check_nothing_unmasked(
    revision: Revision, stored: Item, before: Item | None, after: Item
) -> None:
    """Changing one part of an item mustn't lift the mask from the part that is kept."""
    content = stored.content == after.content and (not before or before.content != after.content)
    fields = any(
        after.fields.get(name) == value and (before is None or before.fields.get(name) != value)
        for name, value in stored.fields.items()
    )
    if (revision.content is None and stored.content and content) or (
        revision.fields is None and fields
    ):
        raise Forbidden(
            "the update would show what the read policies hide; send both content and fields",
            reason="WOULD_UNMASK",
        )


def _checked(revision: Revision, limits: Limits) -> Revision:
    validation.check_item_id(revision.id)
    validation.check_ttl("ttl", revision.ttl)
    validation.check_version("if_version", revision.if_version)
    if revision.content is not None:
        validation.check_text("content", revision.content, limits.content_bytes)
    if revision.fields is None:
        return revision
    return replace(revision, fields=validation.check_fields("fields", revision.fields, limits))


def _revised(call: Call, existing: Item, revision: Revision) -> Item:
    content = existing.content if revision.content is None else revision.content
    fields = existing.fields if revision.fields is None else revision.fields
    remaining = content + orjson.dumps(fields).decode()
    origin = existing.origin
    if content != existing.content or (not content and fields != existing.fields):
        origin = origin.least_with(Origin.default_for(call.principal))
    return replace(
        existing,
        content=content,
        fields=fields,
        origin=revision.origin or origin,
        pii=tuple(entity for entity in existing.pii if f"<{entity}" in remaining),
        update_time=max(call.now, existing.update_time),
        expire_time=_expiry(call, existing, revision),
    )


def _expiry(call: Call, existing: Item, revision: Revision) -> Micros | None:
    """Before the schema's expiresAt, which the gate applies. Retention never starts anew."""
    memory, expiry = call.memory, existing.expire_time
    latest = memory.ttl and max(existing.create_time + memory.ttl, expiry or 0)
    if revision.ttl:
        return earliest(call.now + revision.ttl, latest)
    moved = memory.schema.expiry(revision.fields or {}) is not None
    if moved and expiry == memory.schema.expiry(existing.fields):
        return latest  # the field was what limited it
    return expiry
