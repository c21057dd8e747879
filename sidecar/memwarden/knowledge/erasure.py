"""What an erasure does to one repository."""

import asyncio
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from memwarden.core.decision import AuditRecord
from memwarden.core.erasure import DataSubject, Remaining, RemainingCause
from memwarden.core.errors import Incapable
from memwarden.core.items import Author
from memwarden.core.keys import Keys
from memwarden.core.memory import MemoryType
from memwarden.core.records import Permit, Transaction
from memwarden.core.scopes import Scope
from memwarden.core.values import Micros
from memwarden.gate.call import Call, permit_within
from memwarden.knowledge.repository import (
    File,
    GitCommit,
    Person,
    RepositorySnapshot,
    RepositoryUpdate,
    Rewrite,
    Stamp,
    people_in,
)
from memwarden.knowledge.tree import Knowledge

_ALIAS = re.compile(r"erased-[0-9a-f]{16}")
_WRITING_ROLES = ("author", "co-authored-by:")


class _Aliases:
    """Keyed hashes that replace a subject's names, so that a later erasure still knows them."""

    def __init__(self, subject: DataSubject, keys: Keys) -> None:
        self.subject = subject
        self._keys = keys
        self.client = self._alias("")
        self.user = self._alias(subject.user or "")

    def wrote(self, author: Author) -> bool:
        subject = self.subject
        return (
            author.org == subject.org
            and author.client in (subject.client, self.client)
            and (subject.user is None or author.user in (subject.user, self.user))
        )

    def hidden(self, author: Author) -> Author:
        client = self.client if self.subject.user is None else author.client
        is_hidden = not author.user or _ALIAS.fullmatch(author.user)
        return replace(
            author, client=client, user=author.user if is_hidden else self._alias(author.user)
        )

    def _alias(self, user: str) -> str:
        whose = [self.subject.org, self.subject.client, user]
        return f"erased-{self._keys.hash('erased', whose)[:16]}"


@dataclass(frozen=True, slots=True)
class _RelatedVersions:
    """Versions of files that may hold each other's text, one of them at least by the subject."""

    versions: Sequence[File]
    is_shared: bool
    """Somebody else wrote in them too."""
    first: File
    """The subject's earliest."""

    def paths_in(self, snapshot: RepositorySnapshot) -> list[str]:
        """Where they are now; or, if only history has them, where they have been."""
        present = [each.path for each in self.versions if snapshot.files.get(each.path) == each]
        return sorted(set(present or (each.path for each in self.versions)))


class SharedRepository:
    """The subject's files and names in a repository that others write too.

    It walks the whole history, so make it in a thread. What the subject wrote after `until` counts
    as somebody else's.
    """

    def __init__(
        self, snapshot: RepositorySnapshot, until: Micros | None, aliases: _Aliases
    ) -> None:
        self.snapshot = snapshot
        self._aliases = aliases
        self._until = until
        self._log = list(snapshot.log())[::-1]
        self._named = self._named_by_others(snapshot)
        self._related = self._find_related()
        self.groups = [each.versions for each in self._related]
        if self._rewrite([]):
            self.groups.append([])  # for their names, which only a denial of the Memory keeps

    def plan(self, held: Collection[int]) -> "RepositoryErasure":
        related, snapshot = self._related, self.snapshot
        rewrite = None
        if len(related) not in held:
            rewrite = self._rewrite([related[number] for number in held])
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
                RemainingCause.POLICY if number in held else RemainingCause.SHARED,
                brought_by.get((each.first.path, each.first.blob), ""),
            )
            for number, each in enumerate(related)
            if number in held or each.is_shared
            for path in each.paths_in(snapshot)
        ]
        if held and not remaining:
            remaining.append(_remaining(snapshot, "", RemainingCause.POLICY))
        erased = len({file.path for file in rewrite.versions}) if rewrite else 0
        authors = {old.author: new.author for old, new in stamps.items()}
        return RepositoryErasure(remaining, erased, update, authors=authors)

    def _rewrite(self, held: Sequence[_RelatedVersions]) -> Rewrite | None:
        """None if there is nothing to do. Commits that changed a held file stay as they are."""
        kept = {file for each in held for file in each.versions}
        frozen = {
            (each.stamp.author, each.stamp.time)
            for each in self._log
            if any(d.before in kept or d.after in kept for d in each.differences)
        }
        stamps = {
            stamp: hidden
            for stamp in _stamps(self._log)
            if self._is_theirs(stamp) and (stamp.author, stamp.time) not in frozen
            if (hidden := replace(stamp, author=self._aliases.hidden(stamp.author))) != stamp
        }
        alias = Person(self._aliases.user, "")
        people = {
            each.id: named
            for each in self._log
            if (each.stamp.author, each.stamp.time) not in frozen
            if (named := frozenset(p for _, p in self._named.get(each.id, ())) - {alias})
        }
        gone = {file for each in self._related if not each.is_shared for file in each.versions}
        rewrite = Rewrite(frozenset(gone - kept), stamps, people, alias.name)
        return rewrite if rewrite.versions or stamps or people else None

    def _is_theirs(self, stamp: Stamp) -> bool:
        in_time = self._until is None or stamp.time <= self._until
        return in_time and self._aliases.wrote(stamp.author)

    def _named_by_others(self, snapshot: RepositorySnapshot) -> dict[str, list[tuple[str, Person]]]:
        """By commit: where a colleague gives the user's id, or an address that only they used."""
        subject = self._aliases.subject
        if subject.user is None:
            return {}
        lines = {
            each.id: people_in(snapshot.headers(each), each.message)
            for each in self._log
            if (each.stamp.author.org, each.stamp.author.client) == (subject.org, subject.client)
        }
        theirs = {each.id for each in self._log if self._aliases.wrote(each.stamp.author)}

        def committers(commits: Iterable[str]) -> set[str]:
            found = (line for name in commits for line in lines.get(name, ()))
            return {person.address for role, person in found if role == "committer"}

        addresses = committers(theirs) - committers(lines.keys() - theirs) - {""}
        names = {subject.user, self._aliases.user}

        def is_user(person: Person) -> bool:
            given = {person.name.partition(" via ")[0], person.address}
            return person.address in addresses or bool(names & given)

        return {
            name: [line for line in found if is_user(line[1])]
            for name, found in lines.items()
            if name not in theirs
        }

    def _find_related(self) -> list[_RelatedVersions]:
        credited = {
            d.after
            for each in self._log
            if any(role in _WRITING_ROLES for role, _ in self._named.get(each.id, ()))
            for d in each.differences
        }
        related = []
        for versions in _families(self._log):
            own = [file for file in versions if self._is_theirs(file.stamp)]
            if theirs := own or [file for file in versions if file in credited]:
                related.append(_RelatedVersions(versions, len(own) < len(versions), theirs[0]))
        return related


def _stamps(log: Sequence[GitCommit]) -> set[Stamp]:
    written = (d.after.stamp for each in log for d in each.differences if d.after)
    return {*written, *(each.stamp for each in log)}


def _families(log: Sequence[GitCommit]) -> list[list[File]]:
    """Every version, oldest first, grouped with all that `_links` join it to."""
    leaders: dict[File, File] = {}

    def leader(file: File) -> File:
        while (above := leaders.setdefault(file, file)) != file:
            leaders[file] = leaders[above]
            file = above
        return file

    for one, other in _links(log):
        leaders[leader(one)] = leader(other)
    families: dict[File, list[File]] = {}
    for file in list(leaders):
        families.setdefault(leader(file), []).append(file)
    return list(families.values())


def _links(log: Sequence[GitCommit]) -> Iterator[tuple[File, File]]:
    """Pairs of which one may be made from the other: by an edit, a copy, a merge or a move."""
    first_with: dict[tuple[str, str], File] = {}
    at_path: dict[str, list[File]] = {}
    for each in log:
        deleted = [d.before for d in each.differences if d.before and not d.after]
        added = [d.after for d in each.differences if d.after and not d.before]
        for change in each.differences:
            if file := change.after:
                # Empty files are all alike, and are no copies of each other.
                yield first_with.setdefault((file.blob, "" if file.size else file.path), file), file
                yield change.before or file, file
                if len(each.parents) > 1 and file.stamp == each.stamp:
                    yield from ((merged, file) for merged in at_path.pop(file.path, ()))
                at_path.setdefault(file.path, []).append(file)
        if deleted and added:
            yield from ((deleted[0], file) for file in (*deleted, *added))


def every_version(snapshot: RepositorySnapshot) -> list[File]:
    """Of deleted files too. It walks the whole history, so call it in a thread."""
    changed = (each for revision in snapshot.log() for each in revision.differences)
    return list(dict.fromkeys(each.after for each in changed if each.after))


class OwnRepository:
    """A repository that is the subject's own. A hold on any version keeps all of it."""

    def __init__(self, snapshot: RepositorySnapshot, until: Micros | None) -> None:
        """Files that were first written after `until` are spared. Call it in a thread."""
        found = every_version(snapshot)
        self.snapshot = snapshot
        self._paths = {each.path for each in found if until is None or each.stamp.time <= until}
        versions = [each for each in found if each.path in self._paths]
        self._is_whole = len(versions) == len(found)
        self.groups: Sequence[Sequence[File]] = [versions] if versions or not found else []
        """Policies judge every version, and keep a group or let it go as one."""

    def plan(self, held: Collection[int]) -> "RepositoryErasure":
        """`held` has the indexes in `groups` of those that policies keep."""
        snapshot, paths = self.snapshot, self._paths
        if held or not self.groups:
            kept = (sorted(paths) or [""]) if held else []
            return RepositoryErasure([_remaining(snapshot, p, RemainingCause.POLICY) for p in kept])
        if self._is_whole:
            return RepositoryErasure([], len(paths), removes=True)
        return RepositoryErasure([], len(paths), snapshot.without(frozenset(paths)))


@dataclass(frozen=True, slots=True)
class RepositoryErasure:
    remaining: Sequence[Remaining]
    erased: int = 0
    update: RepositoryUpdate | None = None
    removes: bool = False
    """The whole repository goes."""
    authors: Mapping[Author, Author] = field(default_factory=dict)
    """Each with the one to take its place in the search index."""

    async def commit(
        self,
        knowledge: Knowledge,
        permit: Permit,
        snapshot: RepositorySnapshot,
        record: AuditRecord,
    ) -> None:
        """The files, their sections and the record, in one transaction. Raises WriteConflict."""
        index, library, scope = knowledge.index, knowledge.library, snapshot.scope
        if self.update is None:
            changes = await index.removal(permit, scope, None)
            await library.remove(permit, snapshot, Transaction(changes, [record]))
        else:
            gone = frozenset(snapshot.files.keys() - self.update.after.files.keys())
            changes = await index.removal(permit, scope, gone, self.authors)
            await library.advance(permit, self.update, {}, Transaction(changes, [record]))


async def part_in(
    knowledge: Knowledge, call: Call, subject: DataSubject, scope: Scope, until: Micros | None
) -> OwnRepository | SharedRepository:
    [snapshot] = await knowledge.library.open(permit_within(call, scope), [scope])
    if snapshot.head and call.memory.type is not MemoryType.KNOWLEDGE:
        raise Incapable(f"it has files of {scope.memory}, which this sidecar doesn't serve")
    if subject.owns(scope):
        return await asyncio.to_thread(OwnRepository, snapshot, until)
    aliases = _Aliases(subject, knowledge.gate.keys)
    return await asyncio.to_thread(SharedRepository, snapshot, until, aliases)


def _remaining(
    snapshot: RepositorySnapshot, path: str, cause: RemainingCause, revision: str = ""
) -> Remaining:
    """With no path, it stands for commits that hold no file of the subject's."""
    scope = snapshot.scope
    file_id = path and snapshot.id_of(path)
    return Remaining(scope.memory, scope.tier, scope.owner, file_id, cause, revision)
