"""What an erasure does to one repository."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memwarden.domain.decision import AuditRecord
from memwarden.domain.errors import Incapable
from memwarden.domain.items import Item
from memwarden.domain.knowledge.repository import File, Snapshot
from memwarden.domain.memory import MemoryType
from memwarden.domain.records import Commit, Permit
from memwarden.domain.scope import Scope
from memwarden.domain.values import Micros
from memwarden.gate.call import Call, permit_within
from memwarden.service.knowledge.base import Knowledge
from memwarden.service.knowledge.index import path_of
from memwarden.service.knowledge.versions import stored_item


def every_version(snapshot: Snapshot) -> list[File]:
    """Of deleted files too. It walks the whole history, so call it in a thread."""
    changed = (each for revision in snapshot.log() for each in revision.differences)
    return list(dict.fromkeys(each.after for each in changed if each.after))


def is_section(item: Item) -> bool:
    """In a scope of files, where a Memory of the same name may have left items of its own."""
    return bool(path_of(item))


@dataclass(frozen=True, slots=True)
class Removal:
    knowledge: Knowledge
    permit: Permit
    snapshot: Snapshot
    versions: Sequence[File]
    paths: frozenset[str]
    is_whole: bool

    @staticmethod
    async def of(
        knowledge: Knowledge, call: Call, scope: Scope, until: Micros | None
    ) -> "Removal | None":
        """Files that were first written after `until` are spared. None if all of them are."""
        permit = permit_within(call, scope)
        [snapshot] = await knowledge.library.open(permit, [scope])
        if snapshot.head and call.memory.type is not MemoryType.KNOWLEDGE:
            raise Incapable(f"it has files of {scope.memory}, which this sidecar doesn't serve")
        found = await asyncio.to_thread(every_version, snapshot)
        paths = frozenset(each.path for each in found if until is None or each.stamp.time <= until)
        versions = [each for each in found if each.path in paths]
        if found and not versions:
            return None
        return Removal(knowledge, permit, snapshot, versions, paths, len(versions) == len(found))

    def batches(self, size: int) -> Iterator[list[Item]]:
        """Every version that would go, as policies see it."""
        for start in range(0, len(self.versions), size):
            yield [stored_item(self.snapshot, each) for each in self.versions[start : start + size]]

    async def commit(self, record: AuditRecord) -> None:
        """The files, their sections and the record, in one transaction. Raises Conflict."""
        library, permit, snapshot = self.knowledge.library, self.permit, self.snapshot
        paths = None if self.is_whole else self.paths
        commit = Commit(await self.knowledge.index.removal(permit, snapshot.scope, paths), [record])
        if self.is_whole:
            await library.remove(permit, snapshot, commit)
        else:
            update = await asyncio.to_thread(snapshot.without, self.paths)
            await library.advance(permit, update, {}, commit)
