"""A subject's part in the history of a repository that they shared with others."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from memwarden.domain.erasure import Subject
from memwarden.domain.items import Author
from memwarden.domain.keys import Keys
from memwarden.domain.knowledge.people import Person, people_in
from memwarden.domain.knowledge.repository import File, Revision, Rewrite, Snapshot, Stamp
from memwarden.domain.values import Micros

_ALIAS = re.compile(r"erased-[0-9a-f]{16}")
_WRITING_ROLES = ("author", "co-authored-by:")


class Aliases:
    """Keyed hashes that replace a subject's names, so that a later erasure still knows them."""

    def __init__(self, subject: Subject, keys: Keys) -> None:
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
class Related:
    """Versions of files that may hold each other's text, one of them at least by the subject."""

    versions: Sequence[File]
    is_shared: bool
    """Somebody else wrote in them too."""
    first: File
    """The subject's earliest."""

    def paths_in(self, snapshot: Snapshot) -> list[str]:
        """Where they are now; or, if only history has them, where they have been."""
        present = [each.path for each in self.versions if snapshot.files.get(each.path) == each]
        return sorted(set(present or (each.path for each in self.versions)))


class Authored:
    """It walks the whole history, so make it in a thread.

    What the subject wrote after `until` counts as somebody else's.
    """

    def __init__(self, snapshot: Snapshot, aliases: Aliases, until: Micros | None) -> None:
        self._aliases = aliases
        self._until = until
        self._log = list(snapshot.log())[::-1]
        self._named = self._named_by_others(snapshot)
        self.related = self._related()

    def rewrite(self, held: Sequence[Related]) -> Rewrite | None:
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
        gone = {file for each in self.related if not each.is_shared for file in each.versions}
        rewrite = Rewrite(frozenset(gone - kept), stamps, people, alias.name)
        return rewrite if rewrite.versions or stamps or people else None

    def _is_theirs(self, stamp: Stamp) -> bool:
        in_time = self._until is None or stamp.time <= self._until
        return in_time and self._aliases.wrote(stamp.author)

    def _named_by_others(self, snapshot: Snapshot) -> dict[str, list[tuple[str, Person]]]:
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

    def _related(self) -> list[Related]:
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
                related.append(Related(versions, len(own) < len(versions), theirs[0]))
        return related


def _stamps(log: Sequence[Revision]) -> set[Stamp]:
    written = (d.after.stamp for each in log for d in each.differences if d.after)
    return {*written, *(each.stamp for each in log)}


def _families(log: Sequence[Revision]) -> list[list[File]]:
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


def _links(log: Sequence[Revision]) -> Iterator[tuple[File, File]]:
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
