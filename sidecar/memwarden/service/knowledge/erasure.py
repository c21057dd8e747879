"""What an erasure does to one repository."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from memwarden.domain.decision import AuditRecord
from memwarden.domain.erasure import Cause, Remaining, Subject
from memwarden.domain.errors import Incapable
from memwarden.domain.items import Author, Item
from memwarden.domain.knowledge.authored import Aliases, Authored
from memwarden.domain.knowledge.repository import File, Snapshot, Update
from memwarden.domain.memory import MemoryType
from memwarden.domain.records import Commit, Permit
from memwarden.domain.scope import Scope
from memwarden.domain.values import Micros
from memwarden.gate.call import Call, permit_within
from memwarden.service.knowledge.base import Knowledge
from memwarden.service.knowledge.index import path_of


def every_version(snapshot: Snapshot) -> list[File]:
    """Of deleted files too. It walks the whole history, so call it in a thread."""
    changed = (each for revision in snapshot.log() for each in revision.differences)
    return list(dict.fromkeys(each.after for each in changed if each.after))


def is_section(item: Item) -> bool:
    """In a scope of files, where a Memory of the same name may have left items of its own."""
    return bool(path_of(item))


class Removal:
    """Of a repository that is the subject's own. A hold on any version keeps all of it."""

    def __init__(self, snapshot: Snapshot, until: Micros | None) -> None:
        """Files that were first written after `until` are spared. Call it in a thread."""
        found = every_version(snapshot)
        self.snapshot = snapshot
        self._paths = {each.path for each in found if until is None or each.stamp.time <= until}
        versions = [each for each in found if each.path in self._paths]
        self._is_whole = len(versions) == len(found)
        self.groups: Sequence[Sequence[File]] = [versions] if versions or not found else []
        """Policies judge every version, and keep a group or let it go as one."""

    def plan(self, held: Collection[int]) -> "Plan":
        """`held` has the places in `groups` of those that policies keep."""
        if held or not self.groups:
            paths = (sorted(self._paths) or [""]) if held else []
            return Plan([_remaining(self.snapshot, path, Cause.POLICY) for path in paths])
        if self._is_whole:
            return Plan([], len(self._paths), removes=True)
        return Plan([], len(self._paths), self.snapshot.without(frozenset(self._paths)))


class Withdrawal:
    """Of the subject's files and names from a repository that others write too."""

    def __init__(self, snapshot: Snapshot, until: Micros | None, aliases: Aliases) -> None:
        """Call it in a thread."""
        self.snapshot = snapshot
        self._authored = Authored(snapshot, aliases, until)
        self.groups = [each.versions for each in self._authored.related]
        if self._authored.rewrite([]):
            self.groups.append([])  # for their names, which only a denial of the Memory keeps

    def plan(self, held: Collection[int]) -> "Plan":
        related, snapshot = self._authored.related, self.snapshot
        rewrite = None
        if len(related) not in held:
            rewrite = self._authored.rewrite([related[place] for place in held])
        stamps = rewrite.stamps if rewrite else {}
        update = snapshot.rewritten(rewrite) if rewrite else None
        after = update.after if update else snapshot
        brought_by = {
            (d.path, d.after.blob): c.id for c in after.log() for d in c.differences if d.after
        }
        remaining = [
            _remaining(
                snapshot,
                path,
                Cause.POLICY if place in held else Cause.SHARED,
                brought_by.get((each.first.path, each.first.blob), ""),
            )
            for place, each in enumerate(related)
            if place in held or each.is_shared
            for path in each.paths_in(snapshot)
        ]
        if held and not remaining:
            remaining.append(_remaining(snapshot, "", Cause.POLICY))
        erased = len({file.path for file in rewrite.versions}) if rewrite else 0
        authors = {old.author: new.author for old, new in stamps.items()}
        return Plan(remaining, erased, update, authors=authors)


@dataclass(frozen=True, slots=True)
class Plan:
    remaining: Sequence[Remaining]
    erased: int = 0
    update: Update | None = None
    removes: bool = False
    """The whole repository goes."""
    authors: Mapping[Author, Author] = field(default_factory=dict)
    """Each with the one to take its place in the search index."""

    async def commit(
        self, knowledge: Knowledge, permit: Permit, snapshot: Snapshot, record: AuditRecord
    ) -> None:
        """The files, their sections and the record, in one transaction. Raises Conflict."""
        index, library, scope = knowledge.index, knowledge.library, snapshot.scope
        if self.update is None:
            await library.remove(
                permit, snapshot, Commit(await index.removal(permit, scope, None), [record])
            )
            return
        gone = frozenset(snapshot.files.keys() - self.update.after.files.keys())
        changes = await index.removal(permit, scope, gone, self.authors)
        await library.advance(permit, self.update, {}, Commit(changes, [record]))


async def part_in(
    knowledge: Knowledge, call: Call, subject: Subject, scope: Scope, until: Micros | None
) -> Removal | Withdrawal:
    [snapshot] = await knowledge.library.open(permit_within(call, scope), [scope])
    if snapshot.head and call.memory.type is not MemoryType.KNOWLEDGE:
        raise Incapable(f"it has files of {scope.memory}, which this sidecar doesn't serve")
    if subject.owns(scope):
        return await asyncio.to_thread(Removal, snapshot, until)
    aliases = Aliases(subject, knowledge.gate.keys)
    return await asyncio.to_thread(Withdrawal, snapshot, until, aliases)


def _remaining(snapshot: Snapshot, path: str, cause: Cause, revision: str = "") -> Remaining:
    """With no path, it stands for commits that hold no file of the subject's."""
    scope = snapshot.scope
    file_id = path and snapshot.id_of(path)
    return Remaining(scope.memory, scope.tier, scope.owner, file_id, cause, revision)
