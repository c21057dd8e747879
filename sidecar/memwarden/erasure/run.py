"""One run of an erasure: store by store, and batch by batch through the gate."""

import asyncio
import contextlib
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import islice
from typing import Any

from memwarden.core.decision import Decision, Denied, Reason
from memwarden.core.erasure import DataSubject, Eraser, ErasureJobs, Remaining, RemainingCause
from memwarden.core.errors import Forbidden, Incapable, Unavailable
from memwarden.core.fairness import give_way
from memwarden.core.items import Item
from memwarden.core.memory import Memory, MemoryType, PolicyRef
from memwarden.core.placement import ErasureTarget, Placement, PolicyMissing
from memwarden.core.principal import Context, Principal
from memwarden.core.records import Change, Transaction, WriteConflict
from memwarden.core.scopes import Scope, Tier
from memwarden.core.values import SECOND, Micros
from memwarden.gate.call import Call, DecisionBuilder, permit_within
from memwarden.gate.gate import Gate
from memwarden.gate.maintenance import ErasureGate, remainder
from memwarden.knowledge.erasure import part_in
from memwarden.knowledge.index import path_of
from memwarden.knowledge.repository import File, RepositorySnapshot
from memwarden.knowledge.tree import Knowledge
from memwarden.knowledge.versions import stored_item
from memwarden.memory.indexer import Rewriter

_BATCH = 100
LEASE = 10 * SECOND
"""An erasure that has shown no progress for so long is taken up by any sidecar."""
_PASSES = 20
_MOVES = 2
"""A note can be published, and then promoted. Each move can take it past one pass."""
_LISTED = 1000
_HOME = "home"


@dataclass(slots=True)
class StoreTally:
    name: str
    erased: int = 0
    retained: int = 0
    pending: str = ""
    remaining: list[Remaining] = field(default_factory=list)
    """The first of them."""
    remaining_count: int = 0

    def count(self, remaining: Collection[Remaining]) -> None:
        self.retained = sum(each.reason is RemainingCause.POLICY for each in remaining)
        self.remaining, self.remaining_count = list(islice(remaining, _LISTED)), len(remaining)


@dataclass(slots=True)
class _StoreProgress:
    target: ErasureTarget
    eraser: Eraser
    tally: StoreTally
    repositories: Collection[Scope] = ()
    examined: set[tuple[str, int]] = field(default_factory=set)
    """The ids and versions of items that needn't be judged again."""
    items_left: dict[str, Remaining] = field(default_factory=dict)
    files_left: list[Remaining] = field(default_factory=list)

    def leave(self, item: Item, cause: RemainingCause) -> None:
        scope = item.scope
        self.items_left[item.id] = Remaining(scope.memory, scope.tier, scope.owner, item.id, cause)


@dataclass(frozen=True, slots=True)
class Erased:
    stores: list[StoreTally]
    decision: Decision

    @property
    def complete(self) -> bool:
        return not any(store.pending or store.retained or store.remaining for store in self.stores)


@dataclass(slots=True)
class ErasureJob:
    """As it is stored."""

    id: str
    caller: Principal
    context: Context
    subject: DataSubject
    ordered: Micros
    erased: dict[str, int] = field(default_factory=dict)
    scrubbed: dict[str, bool] = field(default_factory=dict)
    retained: dict[str, int] = field(default_factory=dict)
    """For each store that is done, and is skipped from then on."""
    tallies: dict[str, StoreTally] = field(default_factory=dict)
    """Of those stores, with what remains there."""
    cleared_at: Micros | None = None
    """When the home database was done, by the fastest clock. Indexes owe every removal to then."""

    @staticmethod
    def restored(kept: Any) -> "ErasureJob":
        lists = {name: tuple(kept["caller"][name]) for name in ("teams", "roles")}
        tallies = {
            name: StoreTally(**each | {"remaining": [Remaining(**r) for r in each["remaining"]]})
            for name, each in kept.get("tallies", {}).items()
        }
        parts = {
            "caller": Principal(**kept["caller"] | lists),
            "context": Context(**kept["context"]),
            "subject": DataSubject(**kept["subject"]),
        }
        return ErasureJob(**kept | parts | {"tallies": tallies})


@dataclass(slots=True)
class ErasureRun:
    gate: Gate
    placement: Placement
    erasure_jobs: ErasureJobs
    rewriter: Rewriter
    knowledge: Knowledge
    job: ErasureJob
    builder: DecisionBuilder
    resumed: bool
    _saved_at: Micros = 0
    _denials: dict[tuple[str, tuple[PolicyRef, ...]], Denied | None] = field(default_factory=dict)
    _erasing: ErasureGate = field(init=False)

    def __post_init__(self) -> None:
        self._erasing = self.gate.erasing(self.job.subject)

    async def admit(self, memories: Sequence[Memory]) -> None:
        """Refuses the call if every Memory's policies do."""
        denials = [await self._denial(memory) for memory in memories]
        if denials and denials[0] and all(denials):
            raise denials[0]

    async def carry_out(self) -> Erased:
        job, builder, subject = self.job, self.builder, self.job.subject
        before = dict(job.erased)
        await self._save()
        await self.placement.refresh()
        tallies = []
        for target in self.placement.erasure_targets(subject.org, subject.memory):
            name = target.name
            tallies.append(
                tally := job.tallies.get(name) or StoreTally(name, job.erased.get(name, 0))
            )
            if name in job.retained:
                tally.retained = job.retained[name]
            elif target.eraser is None:
                tally.pending = target.problem
            else:
                try:
                    await self._clear(_StoreProgress(target, target.eraser, tally))
                except (Unavailable, Incapable) as refusal:
                    tally.pending = refusal.message
        tallies += await self._indexes()
        finished = not any(tally.pending for tally in tallies)
        if finished or not self.resumed or job.erased != before:
            builder.note("erasure", {"id": job.id, **asdict(subject)})
            builder.notes["stores"] = [asdict(tally) for tally in tallies]
            await self._erasing.record(builder)
        if finished:
            await self.erasure_jobs.remove(subject.org, job.id)
        return Erased(tallies, builder.decision())

    async def _indexes(self) -> list[StoreTally]:
        job, subject = self.job, self.job.subject
        try:
            until = job.cleared_at or await self._latest()
            purges = await self.placement.purges(subject.org, subject.memory, until)
        except (Unavailable, Incapable) as refusal:
            return [StoreTally("vector indexes", pending=refusal.message)]
        return [StoreTally(name, pending=problem) for name, problem in purges.items()]

    async def _latest(self) -> Micros:
        subject = self.job.subject
        removed = await self.placement.last_removal(subject.org, subject.memory)
        return max(removed, self.gate.clock())

    async def _save(self) -> None:
        job, self._saved_at = self.job, self.gate.clock()
        await self.erasure_jobs.save(job.subject.org, job.id, asdict(job), self._saved_at + LEASE)

    async def _clear(self, progress: _StoreProgress) -> None:
        job, tally = self.job, progress.tally
        progress.repositories = set(await self._repositories(progress))
        await self._clear_items(progress)
        for scope in await self._repositories(progress):
            await self._clear_repository(progress, scope)
        tally.count([*progress.items_left.values(), *progress.files_left])
        # Scrubbing can be costly. Even with nothing left to erase, a user or a client gets it
        # once, for what they deleted earlier; a run, or what else any agent can name, doesn't.
        is_routine = job.subject.execution_id is not None or not job.caller.in_person
        if not job.scrubbed.get(tally.name, is_routine):
            await progress.eraser.scrub(self._erasing.erasure_permit)
            job.scrubbed[tally.name] = True
        if not tally.pending:
            if tally.name == _HOME:
                job.cleared_at = await self._latest()
            # A copy, or a failure to save would leave a store that is done pending for ever.
            job.retained[tally.name], job.tallies[tally.name] = tally.retained, replace(tally)
        await self._save()

    async def _clear_items(self, progress: _StoreProgress) -> None:
        """A pass sees no one moment of the store, so they go on until one finds nothing."""
        subject = self.job.subject
        for number in range(_PASSES):
            erased, raced = progress.tally.erased, False
            async for items in progress.eraser.items_of(self._erasing.erasure_permit, _BATCH):
                fresh = [each for each in items if (each.id, each.version) not in progress.examined]
                try:
                    await self._clear_some(progress, list(filter(self._predates_request, fresh)))
                except WriteConflict:  # an item changed after it was judged
                    raced = True
                await self._renew()
            is_settled = progress.tally.erased == erased or subject.execution_id is not None
            if is_settled and not raced and (number >= _MOVES or not subject.authored):
                return
        progress.tally.pending = "other writers keep changing the items"

    def _predates_request(self, item: Item) -> bool:
        """A resumed erasure spares what was made since, unless it's made of earlier items."""
        job = self.job
        sources = (each.create_time for each in item.sources if job.subject.wrote(each.author))
        return not self.resumed or min([item.create_time, *sources]) <= job.ordered

    def _is_rewritten(self, item: Item) -> bool:
        """Whether the subject has replaced their shared note since. It may hold the old text."""
        job, subject = self.job, self.job.subject
        is_note = not (subject.owns(item.scope) or item.is_card or item.sources)
        is_later = self.resumed and item.update_time > job.ordered
        return is_note and is_later and subject.wrote(item.editor)

    async def _clear_some(self, progress: _StoreProgress, items: list[Item]) -> None:
        """They are of one scope. A Memory that can't judge them leaves the others to go on."""
        if not items:
            return
        job, tally, scope = self.job, progress.tally, items[0].scope
        try:
            builder = self._builder_for(progress, scope)
            if not self._covers(builder.call, items[0]):
                return
            opened = await self.placement.opened(items)
            if builder.call.memory.type is MemoryType.KNOWLEDGE or scope in progress.repositories:
                opened = [each for each in opened if not path_of(each)]  # sections follow files
            due = [each for each in opened if self._is_due(progress, each)]
            changes = await self._judged(builder, scope, due) if due else []
        except Incapable as refusal:
            tally.pending = refusal.message
            for item in items if isinstance(refusal, PolicyMissing) else ():
                progress.leave(item, RemainingCause.POLICY)
            return
        admitted = {change.item.id for change in changes}
        for item in (each for each in due if each.id not in admitted):
            progress.leave(item, RemainingCause.POLICY)
        progress.examined.update(
            (each.id, each.version) for each in items if each.id not in admitted
        )
        if changes:
            await self._begin(builder, tally)
            if all(change.remove for change in changes):
                commit = Transaction([(change, None) for change in changes], [builder.record()])
                await progress.eraser.remove(self._erasing.erasure_permit, builder.call.now, commit)
            else:
                await self.rewriter.commit(builder.call, changes, builder.record())
            job.erased[tally.name] = tally.erased = tally.erased + len(changes)

    def _is_due(self, progress: _StoreProgress, item: Item) -> bool:
        """Whether something can be taken out of it. One that has to stay as it is gets listed."""
        subject = self.job.subject
        progress.items_left.pop(item.id, None)
        if self._is_rewritten(item):
            progress.leave(item, RemainingCause.REWRITTEN)
        elif remainder(subject, item) != item:
            return True
        elif subject.edited(item):
            progress.leave(item, RemainingCause.SHARED)
        return False

    async def _repositories(self, progress: _StoreProgress) -> list[Scope]:
        if progress.tally.name != _HOME or not self.job.subject.may_have_files:
            return []
        return await self.knowledge.library.scopes(self._erasing.erasure_permit)

    async def _clear_repository(self, progress: _StoreProgress, scope: Scope) -> None:
        try:
            for _ in range(_PASSES):
                with contextlib.suppress(WriteConflict):  # a commit came after it was judged
                    return await self._try_repository(progress, scope)
            progress.tally.pending = "other writers keep changing the files"
        except (Incapable, Unavailable) as refusal:  # the others can still go
            progress.tally.pending = refusal.message

    async def _try_repository(self, progress: _StoreProgress, scope: Scope) -> None:
        job, tally = self.job, progress.tally
        builder = self._builder_for(progress, scope)
        until = job.ordered if self.resumed else None
        part = await part_in(self.knowledge, builder.call, job.subject, scope, until)
        held = {
            index
            for index, versions in enumerate(part.groups)
            if await self._is_held(builder, part.snapshot, versions)
        }
        plan = await asyncio.to_thread(part.plan, held)
        if plan.update or plan.removes:
            builder.items = list(dict.fromkeys(builder.items))
            await self._begin(builder, tally)
            permit = permit_within(builder.call, scope)
            await plan.commit(self.knowledge, permit, part.snapshot, builder.record())
            job.erased[tally.name] = tally.erased = tally.erased + plan.erased
        progress.files_left += plan.remaining
        await self._renew()

    async def _is_held(
        self, builder: DecisionBuilder, snapshot: RepositorySnapshot, versions: Sequence[File]
    ) -> bool:
        if await self._is_barred(builder, snapshot.scope):
            return True
        admitted = 0
        for start in range(0, len(versions), _BATCH):
            items = [stored_item(snapshot, each) for each in versions[start : start + _BATCH]]
            admitted += len(await self._judged(builder, snapshot.scope, items))
            await self._renew()
        return admitted < len(versions)

    async def _renew(self) -> None:
        """Keeps the lease during long work."""
        if self.gate.clock() > self._saved_at + LEASE // 4:
            await self._save()

    async def _begin(self, builder: DecisionBuilder, tally: StoreTally) -> None:
        """Before a removal, so that a crash after it still leaves the store to be scrubbed."""
        builder.note("erasure", {"id": self.job.id})
        self.job.scrubbed[tally.name] = False
        await self._save()

    async def _judged(
        self, builder: DecisionBuilder, scope: Scope, items: list[Item]
    ) -> list[Change]:
        """For those that nobody keeps."""
        if await self._is_barred(builder, scope):
            return []
        changes = []
        for item in items:
            await give_way()
            if isinstance(outcome := await self._erasing.admit(builder, item), Change):
                changes.append(outcome)
            else:
                self._note_kept(builder, outcome)
        return changes

    def _note_kept(self, builder: DecisionBuilder, reasons: Sequence[Reason]) -> None:
        for each in (builder, self.builder):
            each.reasons = list(dict.fromkeys([*each.reasons, *reasons]))

    async def _is_barred(self, builder: DecisionBuilder, scope: Scope) -> bool:
        """Whether a whole scope is kept. An instance erases itself only where it may delete."""
        call = builder.call
        if denial := await self._denial(call.memory):
            self._note_kept(builder, denial.decision.reasons)
            return bool(denial.decision.reasons)
        if self.job.subject.instance is not None and not call.principal.in_person:
            try:
                call.reach.check_write(scope, None)
            except Forbidden as refusal:
                reason = Reason("memwarden", refusal.reason.lower(), refusal.message)
                self._note_kept(builder, [reason])
                return True
        return False

    async def _denial(self, memory: Memory) -> Denied | None:
        key = memory.id, memory.policies  # in another store, it may have had others
        if key not in self._denials:
            try:
                async with self.gate.deciding(self._call(memory)) as builder:
                    await self._erasing.admit_request(builder)
                self._denials[key] = None
            except Denied as denial:
                self._denials[key] = denial
        return self._denials[key]

    def _covers(self, call: Call, item: Item) -> bool:
        """Anyone but an admin clears a run only where they could delete its items one by one."""
        subject = self.job.subject
        if subject.execution_id is None or subject.user is None:
            return True
        reach = replace(call.reach, context=Context(subject.execution_id))
        try:
            return reach.target(Tier.EXECUTION, "") == item.scope
        except (Forbidden, Incapable):
            return False

    def _builder_for(self, progress: _StoreProgress, scope: Scope) -> DecisionBuilder:
        return DecisionBuilder(self._call(self.placement.governing(progress.target, scope.memory)))

    def _call(self, memory: Memory) -> Call:
        return self.gate.call_on(self.job.caller, memory, self.job.context, "erase")
