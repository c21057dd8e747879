"""Links committed records into their chains, and retires old ones. Any sidecar may, at any time.

Writers never wait for it. Two sealers that race compare and swap the head, and one does nothing.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from uuid import uuid4

from memwarden.audit.chain import (
    GREATEST_ID,
    AuditDatabase,
    AuditSigner,
    AuditStore,
    Check,
    Doubt,
    Head,
    key_id_in,
)
from memwarden.core.errors import Refusal
from memwarden.core.records import WriteConflict
from memwarden.core.values import Micros, rfc3339

log = logging.getLogger(__name__)

BATCH = 500
"""Records at a time: few enough that calls don't wait long for their turn."""

_BATCHES_A_TURN = 20
_MOST_DOUBTS = 8


@dataclass(slots=True)
class Sealer:
    databases: Callable[[], Sequence[AuditDatabase]]
    signer: AuditSigner
    clock: Callable[[], Micros]
    retention: Micros | None
    _stuck: set[str] = field(default_factory=set)

    async def run(self, seconds: float) -> None:
        """Each store is linked at its own pace, so one that hangs holds up no other."""

        async def turn(name: str, store: AuditStore) -> None:
            try:
                await self._link_store(store)
                failing.discard(name)
            except Exception as error:
                if name not in failing:
                    why = type(error).__name__
                    log.warning("linking audit records in %s fails, and is retried: %s", name, why)
                failing.add(name)
            busy.discard(name)

        busy: set[str] = set()
        failing: set[str] = set()
        async with asyncio.TaskGroup() as turns:
            while True:
                for database in self.databases():
                    if database.store and database.name not in busy:
                        busy.add(database.name)
                        turns.create_task(turn(database.name, database.store))
                await asyncio.sleep(seconds)

    async def link_all(self) -> None:
        await self._on_each(self._link_store)

    async def link(self, store: AuditStore, org: str) -> bool:
        """Says whether it stopped with more to do."""
        for _ in range(_BATCHES_A_TURN):
            text, last = await store.head(org)
            if not (rows := await store.unlinked(org, None, BATCH, brief=True)):
                return False
            head = self._continued(text, last, org)
            links, number, tip = [], head.number, head.tip
            for row in rows:
                number += 1
                links.append(row.linked(self.signer, org, head.chain, number, tip))
                tip = links[-1].tip
            written = replace(head, number=number, tip=tip).written(self.signer, org)
            if await store.advance(org, text, written, links, range(0)) and len(rows) < BATCH:
                return False
        return True

    async def retire_all(self) -> None:
        if self.retention is None:
            return
        cutoff = rfc3339(self.clock() - self.retention)

        async def retire(store: AuditStore) -> None:
            due = await store.chained_orgs()
            while due:
                due = [org for org in due if await self._retire(store, org, cutoff)]

        await self._on_each(retire)

    async def _link_store(self, store: AuditStore) -> None:
        # Asked anew each round, so that a busy org doesn't keep the others waiting.
        while any([await self._link_turn(store, org) for org in await store.unlinked_orgs()]):
            pass

    async def _link_turn(self, store: AuditStore, org: str) -> bool:
        try:
            return await self.link(store, org)
        except (Refusal, WriteConflict, TypeError):
            # One org's damaged rows mustn't hold up the rest.
            log.warning("an org's audit records couldn't be linked; that will be tried again")
            return False

    def _continued(self, text: str | None, last: int, org: str) -> Head:
        """The head to go on from. Sealing it anew mustn't make a tampered one good."""
        now = rfc3339(self.clock())
        head = Head("") if text is None else Head.read(text, self.signer, org, now)
        if last > head.number:
            head = replace(head, number=last, doubts=(*head.doubts, Doubt(now, "", "")))
        by_key = {key_id_in(doubt.seal): doubt for doubt in reversed(head.doubts)}
        doubts = tuple(by_key.values())[:_MOST_DOUBTS]
        return replace(head, chain=head.chain or uuid4().hex, doubts=doubts)

    async def _retire(self, store: AuditStore, org: str, cutoff: str) -> bool:
        """One batch; says whether to go on. A backdated record doesn't verify, so it stays."""
        text, last = await store.head(org)
        head, signer = self._continued(text, last, org), self.signer
        floor, tip = head.floor, head.floor_tip
        # Every org is asked every minute, and most have nothing due.
        oldest = await store.linked(org, (floor, GREATEST_ID), 1)
        if not oldest or oldest[0].time >= cutoff:
            return False
        for row in await store.linked(org, (floor, GREATEST_ID), BATCH):
            if row.time >= cutoff:
                break
            checks = {row.check_seal(signer, org), row.check_link(signer, org, head.chain)}
            if checks != {Check.GOOD} or (row.number, row.previous) != (floor + 1, tip):
                if head.chain not in self._stuck and (await store.head(org))[0] == text:
                    self._stuck.add(head.chain)
                    log.error("audit retention stops at record %r, which doesn't verify", row.id)
                break
            floor, tip = floor + 1, row.tip
        if floor == head.floor:
            return False
        moved = replace(head, floor=floor, floor_tip=tip, cutoff=max(cutoff, head.cutoff))
        retired = range(head.floor + 1, floor + 1)
        if await store.advance(org, text, moved.written(signer, org), (), retired):
            return True
        # A busy org's head moves all the time, and losing to that is no reason to stop.
        return (await store.head(org))[0] != text

    async def _on_each(self, work: Callable[[AuditStore], Awaitable[None]]) -> None:
        """Side by side, and to the end in each, whichever fails."""
        begun = [work(database.store) for database in self.databases() if database.store]
        for outcome in await asyncio.gather(*begun, return_exceptions=True):
            if outcome:
                raise outcome
