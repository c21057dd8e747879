"""One attempt at storing some drafts: each is judged alone, and all commit together."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from uuid import uuid4

from memwarden.cards.credit import edited
from memwarden.cards.resolution import Resolution
from memwarden.core.decision import Path, Reason
from memwarden.core.errors import Forbidden, Incapable, Invalid, Refusal, Stale
from memwarden.core.fairness import give_way, give_way_if_heavy
from memwarden.core.items import Author, Draft, Item, Origin, earliest, inherited
from memwarden.core.keys import Keys
from memwarden.core.memory import MemoryType
from memwarden.core.pii import PLACEHOLDER
from memwarden.core.records import Change, Full, IndexEntry, RecordStore, Transaction, WriteConflict
from memwarden.core.scopes import Scope
from memwarden.core.values import Json
from memwarden.gate.call import Call, DecisionBuilder
from memwarden.gate.edits import GatedItem
from memwarden.gate.writing import GatedWrite
from memwarden.memory.cards import Cards, brings_card
from memwarden.memory.changes import at_max_items, check_replaceable
from memwarden.memory.indexer import Indexer
from memwarden.memory.retries import ALREADY_DONE, Retry, outcomes_of
from memwarden.memory.upsert import CardUpserts

_DIFFERS = Reason("memwarden", "import_differs", "this import_id is stored with other text")


@dataclass(frozen=True, slots=True)
class PlacedDraft:
    """A well-formed draft, and where it goes."""

    draft: Draft
    scope: Scope


@dataclass(slots=True, eq=False)
class BatchEntry:
    """One draft's progress. It ends with a `refusal` or an `item_id`."""

    placed: PlacedDraft | Refusal
    builder: DecisionBuilder
    prefix: str
    path: Path
    reply_path: Path
    refusal: Refusal | None = None
    change: Change | None = None
    is_new_text: bool = False
    index: IndexEntry | None = None
    item_id: str = ""
    shown: Item | None = None
    resolution: Resolution | None = None

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """A refusal of this draft leaves the others be. An outage doesn't."""
        try:
            yield
        except (Invalid, Forbidden, Incapable, Stale) as refusal:
            self.refusal = refusal


_Screened = dict[BatchEntry, tuple[Draft, GatedItem]]


@dataclass(frozen=True, slots=True)
class WriteBatch:
    writing: GatedWrite
    records: RecordStore
    indexer: Indexer
    cards: Cards
    keys: Keys
    entries: Sequence[BatchEntry]
    retry: Retry | None
    hopeful: bool = False
    """Skips looking for a receipt or a repeat, as the commit finds either and raises Conflict."""

    async def run(self) -> bool:
        """Says whether it committed. If not, all were refused, and nothing is audited yet."""
        screened, permit, digest = await self._screen(), self.writing.permit, ""
        if screened and self.retry:
            said = {entry: (draft, gated.item) for entry, (draft, gated) in screened.items()}
            await give_way_if_heavy()
            digest = self.retry.digest(
                [said.get(entry) for entry in self.entries], await self.writing.secret()
            )
            if not self.hopeful and (receipt := await self.records.receipt(permit, self.retry.id)):
                await self._replay(screened, outcomes_of(receipt, digest))
                await self.records.commit(permit, self._commit())
                return True
        await self._admit(screened)
        if not self.hopeful:
            await self._fold_repeats()
        await self._index()
        while not all(entry.refusal for entry in self.entries):
            await give_way_if_heavy()
            commit = self._commit(digest)
            await give_way_if_heavy()
            try:
                self._take(await self.records.commit(permit, commit))
                return True
            except Full as full:
                self._turn_away(full)
        if (
            self.hopeful
            and digest
            and self.retry
            and await self.records.receipt(permit, self.retry.id)
        ):
            raise WriteConflict  # it was stored before, whatever the gate says of it now
        return False

    async def _screen(self) -> _Screened:
        screened: _Screened = {}
        await give_way_if_heavy()
        ids = sorted(str(uuid4()) for _ in self.entries)  # so that a batch lists in its own order
        for entry, item_id in zip(self.entries, ids, strict=True):
            if isinstance(entry.placed, Refusal):
                entry.refusal = entry.placed
                continue
            await self._give_way()
            with entry.alone():
                call, draft = self.writing.call, entry.placed.draft
                item = _new_item(call, entry.placed, item_id)
                gated = await self.writing.screen(item, entry.prefix)
                if brings_card(call.memory, draft):
                    await self.cards.form(self.writing, gated, draft, entry.prefix)
                screened[entry] = (draft, gated)
        return screened

    async def _give_way(self) -> None:
        if len(self.entries) > 1:
            await give_way()

    async def _admit(self, screened: _Screened) -> None:
        writing = self.writing
        keys = [(each.item.scope, each.item.key) for _, each in screened.values() if each.item.key]
        found = await self.records.by_key(writing.permit, keys) if keys else []
        holders = {(item.scope, item.key): item for item in found}
        upserting = CardUpserts(writing, self.cards)
        for entry, (draft, gated) in screened.items():
            await self._give_way()
            slot = (gated.item.scope, draft.key)
            if existing := holders.get(slot):
                gated.item = _replacing(writing.call, gated.item, existing)
                if draft.origin is None and writing.is_edit(gated.item):
                    origin = inherited(gated.item.origin, existing.origin, writing.call.principal)
                    gated.item = replace(gated.item, origin=origin)
            with entry.alone():
                if gated.item.is_card and await self._upserted(entry, draft, gated, upserting):
                    continue
                change = await writing.admit(
                    entry.builder, gated, existing, entry.path, entry.prefix
                )
                change = change.with_fingerprint(self._fingerprint(draft, gated))
                if existing and draft.import_id and existing.fingerprint == change.item.fingerprint:
                    await self._answer_from(entry, existing.id, existing)
                    continue
                follows = change.item.id in upserting.pending
                check_replaceable(writing.call.memory, existing, draft.if_version, follows)
                if draft.key:
                    holders[slot] = change.item
                    upserting.add(change.item)
                entry.change = change.following() if follows else change
                entry.item_id, entry.shown, entry.is_new_text = change.item.id, change.item, True

    async def _upserted(
        self, entry: BatchEntry, draft: Draft, gated: GatedItem, upserting: CardUpserts
    ) -> bool:
        """False for a card that is stored, or found to be a repeat, as any other item is."""
        # A draft with its own ttl can neither impose that on a card nor take the card's.
        if draft.key or draft.ttl is not None:
            return False
        mark = draft.import_id and self._fingerprint(draft, gated)
        if mark and (
            any(each.fingerprint == mark for each in upserting.pending.values())
            or await self.records.by_fingerprint(self.writing.permit, [(gated.item.scope, mark)])
        ):
            return False
        done = await upserting.admit(entry.builder, gated, mark, entry.path, entry.prefix)
        entry.resolution = done.resolution
        if done.change:
            entry.change, entry.item_id = done.change, done.item.id
            entry.shown, entry.is_new_text = done.shown, True
        else:
            await self._answer_from(entry, done.item.id, done.item)
        return True

    def _fingerprint(self, draft: Draft, gated: GatedItem) -> str:
        item, caller = gated.item, Author.of(self.writing.call.principal)
        whose: list[Json] = [str(item.scope.id), caller.identity]
        # Two exported items can have been masked alike before they came here.
        is_masked = draft.import_id and PLACEHOLDER.search(f"{item.content} {item.fields}")
        if not draft.key and not is_masked and _stores_once(self.writing.call, gated):
            return self.keys.hash("repeat", [*whose, item.content, item.fields])
        return draft.import_id and self.keys.hash("import", [*whose, draft.key, draft.import_id])

    async def _fold_repeats(self) -> None:
        # A card that was resolved has been looked up already, and later drafts may follow it.
        changes = ((e, e.change) for e in self.entries if e.change and not e.resolution)
        marked = [
            (e, change) for e, change in changes if change.item.fingerprint and not change.item.key
        ]
        if not marked:
            return
        wanted = [(change.item.scope, change.item.fingerprint) for _, change in marked]
        stored = await self.records.by_fingerprint(self.writing.permit, wanted)
        cards = [e.change.item for e in self.entries if e.change and e.resolution]
        twins = {item.fingerprint: item for item in (*stored, *cards)}
        pending = {card.id for card in cards}
        for entry, change in marked:
            twin = twins.setdefault(change.item.fingerprint, change.item)
            if twin is not change.item:
                await self._give_way()
                entry.change, entry.is_new_text = change.as_repeat_of(twin), False
                if entry.change:
                    twin = twins[twin.fingerprint] = entry.change.item
                    entry.change = entry.change.following() if twin.id in pending else entry.change
                await self._answer_from(entry, twin.id, twin)
                shown, new = entry.shown, change.item
                if shown == twin and (twin.content, twin.fields) != (new.content, new.fields):
                    entry.builder.reasons.append(_DIFFERS)
            if entry.change:
                pending.add(twin.id)

    async def _replay(self, screened: _Screened, outcomes: Sequence[str | Refusal]) -> None:
        ids = [each for each in outcomes if isinstance(each, str)]
        stored = {item.id: item for item in await self.records.get(self.writing.permit, ids)}
        for entry, outcome in zip(self.entries, outcomes, strict=True):
            if isinstance(outcome, Refusal):
                entry.refusal = outcome
                continue
            await self._give_way()
            screened[entry][1].report(entry.builder, entry.path)
            await self._answer_from(entry, outcome, stored.get(outcome))

    async def _answer_from(self, entry: BatchEntry, item_id: str, stored: Item | None) -> None:
        entry.item_id = item_id
        entry.builder.items = [item_id]
        entry.builder.reasons.append(ALREADY_DONE)
        entry.shown = await self.writing.reveal(entry.builder, stored, entry.reply_path)

    async def _index(self) -> None:
        new = {e: e.change.item for e in self.entries if e.change and e.is_new_text}
        indexes = await self.indexer.index(self.writing.call.memory, list(new.values()))
        for entry, index in zip(new, indexes, strict=True):
            entry.index = index

    def _commit(self, digest: str = "") -> Transaction:
        receipt = None
        if digest and self.retry:
            outcomes = [entry.refusal or entry.item_id for entry in self.entries]
            receipt = self.retry.receipt(digest, outcomes, self.writing.call.now)
        return Transaction(
            [(entry.change, entry.index) for entry in self.entries if entry.change],
            [entry.builder.record(entry.refusal) for entry in self.entries],
            receipt,
        )

    def _take(self, versions: Sequence[int]) -> None:
        given, latest = iter(versions), dict[str, int]()
        for entry in self.entries:
            if entry.change:
                latest[entry.item_id] = next(given)
            if entry.shown and entry.item_id in latest:
                entry.shown = replace(entry.shown, version=latest[entry.item_id])

    def _turn_away(self, full: Full) -> None:
        """Refuses the new items that the scope has no room for, and the drafts that follow them."""
        new = [
            entry.item_id
            for entry in self.entries
            if entry.change and entry.change.expected == 0 and entry.change.item.scope == full.scope
        ]
        refusal = at_max_items(self.writing.call.memory, full.scope)
        unplaced = set(new[min(full.room, len(new) - 1) :])
        for entry in self.entries:
            if entry.item_id in unplaced:
                entry.refusal, entry.change, entry.builder.items = refusal, None, []


def _new_item(call: Call, placed: PlacedDraft, item_id: str) -> Item:
    draft = placed.draft
    ttl = earliest(draft.ttl, call.memory.ttl)
    return Item(
        id=item_id,
        scope=placed.scope,
        key=draft.key,
        content=draft.content,
        fields=draft.fields,
        origin=draft.origin or Origin.default_for(call.principal),
        author=Author.of(call.principal),
        pii=(),
        version=0,
        create_time=call.now,
        update_time=call.now,
        expire_time=None if ttl is None else call.now + ttl,
        session_id=call.context.session_id,
    )


def _replacing(call: Call, item: Item, existing: Item) -> Item:
    if item.is_card and not call.reach.is_shared_space:
        item = edited(replace(item, author=existing.author), existing, item.author)
    return replace(
        item,
        id=existing.id,
        version=existing.version,
        create_time=existing.create_time,
        update_time=max(item.update_time, existing.update_time),
    )


def _stores_once(call: Call, gated: GatedItem) -> bool:
    """Two texts can be masked alike and still be two facts, so only an unmasked one is a repeat."""
    before, after = gated.original, gated.item
    return (
        call.memory.type is MemoryType.SEMANTIC
        and before.content == after.content
        and all(after.fields.get(name) == value for name, value in before.fields.items())
    )
