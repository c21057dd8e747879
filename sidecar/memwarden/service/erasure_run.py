"""One go at an erasure: store by store, and batch by batch through the gate."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from memwarden.domain.decision import Decision, Denied, Reason
from memwarden.domain.erasure import Eraser, Journal, Remaining, Subject
from memwarden.domain.errors import Forbidden, Incapable, Unavailable
from memwarden.domain.identity import Context, Principal
from memwarden.domain.items import Item
from memwarden.domain.memory import Memory, MemoryType
from memwarden.domain.placement import Placement
from memwarden.domain.records import Change, Commit, Conflict
from memwarden.domain.scope import Scope, Tier
from memwarden.domain.values import SECOND, Micros
from memwarden.gate.call import Call, Docket
from memwarden.gate.erasing import Erasing
from memwarden.gate.gate import Gate
from memwarden.service.knowledge.base import Knowledge
from memwarden.service.knowledge.erasure import Removal, is_section
from memwarden.service.rewriting import Rewriter

_BATCH = 100
LEASE = 10 * SECOND
"""An erasure that has shown no progress for so long is taken up by any sidecar."""
_PASSES = 20
_HOME = "home"


@dataclass(slots=True)
class Tally:
    name: str
    erased: int = 0
    retained: int = 0
    pending: str = ""
    remaining: list[Remaining] = field(default_factory=list)
    """The first of them."""
    remaining_count: int = 0


@dataclass(frozen=True, slots=True)
class Erased:
    stores: list[Tally]
    decision: Decision

    @property
    def complete(self) -> bool:
        return not any(store.pending or store.retained for store in self.stores)


@dataclass(slots=True)
class Job:
    """As the journal keeps it."""

    id: str
    caller: Principal
    context: Context
    subject: Subject
    ordered: Micros
    erased: dict[str, int] = field(default_factory=dict)
    scrubbed: dict[str, bool] = field(default_factory=dict)
    retained: dict[str, int] = field(default_factory=dict)
    """For each store that is done, and isn't visited again."""
    cleared_at: Micros | None = None
    """When the home database was done, by the fastest clock. Indexes owe every removal to then."""

    @staticmethod
    def restored(kept: Any) -> "Job":
        lists = {name: tuple(kept["caller"][name]) for name in ("teams", "roles")}
        parts = {
            "caller": Principal(**kept["caller"] | lists),
            "context": Context(**kept["context"]),
            "subject": Subject(**kept["subject"]),
        }
        return Job(**kept | parts)


class Run:
    def __init__(
        self,
        gate: Gate,
        placement: Placement,
        journal: Journal,
        rewriter: Rewriter,
        knowledge: Knowledge,
        job: Job,
        docket: Docket,
        *,
        resumed: bool,
    ) -> None:
        self._gate = gate
        self._placement = placement
        self._journal = journal
        self._rewriter = rewriter
        self._knowledge = knowledge
        self._repositories: list[Scope] = []
        self._job = job
        self._docket = docket
        self._resumed = resumed
        self._erasing: Erasing = gate.erasing(job.subject)
        self._denials: dict[str, Denied | None] = {}

    async def admit(self, memories: Sequence[Memory]) -> None:
        """Refuses the call if every Memory's policies do."""
        denials = [await self._denial(memory) for memory in memories]
        if denials and denials[0] and all(denials):
            raise denials[0]

    async def carry_out(self) -> Erased:
        job, docket, subject = self._job, self._docket, self._job.subject
        before = dict(job.erased)
        await self._save()
        tallies = []
        for place in self._placement.places(subject.org, subject.memory):
            tallies.append(tally := Tally(place.name, job.erased.get(place.name, 0)))
            if place.name in job.retained:
                tally.retained = job.retained[place.name]
                continue
            if place.eraser is None:
                tally.pending = place.problem
                continue
            try:
                await self._clear(place.eraser, tally)
            except (Unavailable, Incapable) as refusal:
                tally.pending = refusal.message
        tallies += await self._indexes()
        finished = not any(tally.pending for tally in tallies)
        if finished or not self._resumed or job.erased != before:
            docket.note("erasure", {"id": job.id, **asdict(subject)})
            docket.notes["stores"] = [asdict(tally) for tally in tallies]
            await self._erasing.record(docket)
        if finished:
            await self._journal.strike(subject.org, job.id)
        return Erased(tallies, docket.decision())

    async def _indexes(self) -> list[Tally]:
        job, subject = self._job, self._job.subject
        try:
            until = job.cleared_at or await self._latest()
            purges = await self._placement.purges(subject.org, subject.memory, until)
        except (Unavailable, Incapable) as refusal:
            return [Tally("vector indexes", pending=refusal.message)]
        return [Tally(name, pending=problem) for name, problem in purges.items()]

    async def _latest(self) -> Micros:
        subject = self._job.subject
        removed = await self._placement.last_removal(subject.org, subject.memory)
        return max(removed, self._gate.clock())

    async def _save(self) -> None:
        job = self._job
        await self._journal.note(job.subject.org, job.id, asdict(job), self._gate.clock() + LEASE)

    async def _clear(self, eraser: Eraser, tally: Tally) -> None:
        job = self._job
        for _ in range(_PASSES):
            with contextlib.suppress(Conflict):  # an item changed after it was judged
                tally.retained, tally.pending = 0, ""
                if tally.name == _HOME and job.subject.may_own_files:
                    self._repositories = await self._knowledge.library.scopes(self._erasing.warrant)
                    for scope in filter(job.subject.owns, self._repositories):
                        await self._clear_repository(tally, scope)
                async for items in eraser.items_of(self._erasing.warrant, _BATCH):
                    if covered := [item for item in items if self._predates_order(item)]:
                        await self._clear_some(eraser, tally, covered)
                break
        else:
            tally.pending = "other writers keep changing the items"
        # Scrubbing can be costly. Even with nothing left to erase, a user or a client gets it
        # once, for what they deleted earlier; a run, or what else any agent can name, doesn't.
        is_routine = job.subject.execution_id is not None or not job.caller.in_person
        if not job.scrubbed.get(tally.name, is_routine):
            await eraser.scrub(self._erasing.warrant)
            job.scrubbed[tally.name] = True
        if not tally.pending:
            if tally.name == _HOME:
                job.cleared_at = await self._latest()
            job.retained[tally.name] = tally.retained
        await self._save()

    def _predates_order(self, item: Item) -> bool:
        """A resumed erasure spares what was written since. In a shared tier a replace counts.

        Anybody's merge into a card doesn't, or the subject's part of it would stay for good.
        """
        kept_whole = self._job.subject.owns(item.scope) or item.is_card
        written = item.create_time if kept_whole else item.update_time
        return not self._resumed or written <= self._job.ordered

    async def _clear_repository(self, tally: Tally, scope: Scope) -> None:
        """It goes or stays as one: a hold on any version of any file keeps all of it."""
        job = self._job
        try:
            docket = Docket(self._call(self._gate.catalog.governing(scope.memory)))
            until = job.ordered if self._resumed else None
            if not (removal := await Removal.of(self._knowledge, docket.call, scope, until)):
                return
            kept_by = await self._barred(docket.call, scope)
            for items in () if kept_by else removal.batches(_BATCH):
                kept_by += (await self._judged(docket, items))[1]
                await self._save()
            if kept_by:
                self._docket.reasons = list(dict.fromkeys([*self._docket.reasons, *kept_by]))
                tally.retained += len(removal.paths) or 1
                return
            docket.items = list(dict.fromkeys(docket.items))
            await self._begin(docket, tally)
            await removal.commit(docket.record())
        except (Incapable, Unavailable) as refusal:  # the items can still go
            tally.pending = refusal.message
            return
        job.erased[tally.name] = tally.erased = tally.erased + len(removal.paths)

    async def _begin(self, docket: Docket, tally: Tally) -> None:
        """Before a removal, so that a crash after it still leaves the store to be scrubbed."""
        docket.note("erasure", {"id": self._job.id})
        self._job.scrubbed[tally.name] = False
        await self._save()

    async def _clear_some(self, eraser: Eraser, tally: Tally, items: list[Item]) -> None:
        """They are of one scope. A Memory that can't judge them leaves the others to go on."""
        job, scope = self._job, items[0].scope
        try:
            docket = Docket(self._call(self._gate.catalog.governing(scope.memory)))
            if not self._covers(docket.call, items[0]):
                return
            items = [
                i for i in await self._placement.opened(items) if job.subject.remainder(i) != i
            ]
            if docket.call.memory.type is MemoryType.KNOWLEDGE or scope in self._repositories:
                items = [item for item in items if not is_section(item)]  # they follow their files
            if not items:
                return
            changes, kept_by = await self._judged(docket, items)
        except Incapable as refusal:
            tally.pending = refusal.message
            return
        self._docket.reasons = list(dict.fromkeys([*self._docket.reasons, *kept_by]))
        tally.retained += len(items) - len(changes)
        if changes:
            await self._begin(docket, tally)
            if all(change.remove for change in changes):
                commit = Commit([(change, None) for change in changes], [docket.record()])
                await eraser.remove(self._erasing.warrant, docket.call.now, commit)
            else:
                await self._rewriter.commit(docket.call, changes, docket.record())
            job.erased[tally.name] = tally.erased = tally.erased + len(changes)

    async def _judged(self, docket: Docket, items: list[Item]) -> tuple[list[Change], list[Reason]]:
        if barred := await self._barred(docket.call, items[0].scope):
            return [], barred
        changes, kept_by = [], []
        for item in items:
            await asyncio.sleep(0)
            if isinstance(outcome := await self._erasing.admit(docket, item), Change):
                changes.append(outcome)
            else:
                kept_by += outcome
        docket.reasons = kept_by
        return changes, kept_by

    async def _barred(self, call: Call, scope: Scope) -> list[Reason]:
        """Who keeps a whole scope. A copy erases itself only where it may delete."""
        if denial := await self._denial(call.memory):
            return list(denial.decision.reasons)
        if self._job.subject.instance is not None and not call.principal.in_person:
            try:
                call.reach.check_write(scope, None)
            except Forbidden as refusal:
                return [Reason("memwarden", refusal.reason.lower(), refusal.message)]
        return []

    async def _denial(self, memory: Memory) -> Denied | None:
        if memory.id not in self._denials:
            try:
                async with self._gate.deciding(self._call(memory)) as docket:
                    await self._erasing.admit_request(docket)
                self._denials[memory.id] = None
            except Denied as denial:
                self._denials[memory.id] = denial
        return self._denials[memory.id]

    def _covers(self, call: Call, item: Item) -> bool:
        """Anyone but an admin clears a run only where they could delete its items one by one."""
        subject = self._job.subject
        if subject.execution_id is None or subject.user is None:
            return True
        reach = replace(call.reach, context=Context(subject.execution_id))
        try:
            return reach.target(Tier.EXECUTION, "") == item.scope
        except (Forbidden, Incapable):
            return False

    def _call(self, memory: Memory) -> Call:
        return self._gate.call_on(self._job.caller, memory, self._job.context, "erase")
