"""A repository in memory, as it was at one head."""

import hmac
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from uuid import UUID

from memwarden.adapters.git import packs
from memwarden.adapters.git.building import Builder
from memwarden.adapters.git.bundles import Bundle
from memwarden.adapters.git.objects import CommitText
from memwarden.adapters.git.packs import Object
from memwarden.adapters.git.trees import Trees
from memwarden.domain.knowledge.repository import Body, File, Revision, Rewrite, Stamp
from memwarden.domain.records import Shelved
from memwarden.domain.scope import Scope

_SHORTEST_NAME = 7


@dataclass(frozen=True, slots=True, eq=False)
class Repository:
    scope: Scope
    id_key: bytes = field(repr=False)
    shelved: Shelved | None = None
    head: str = ""
    files: Mapping[str, File] = field(default_factory=dict, repr=False)
    revisions: Mapping[str, Revision] = field(default_factory=dict, repr=False)
    """Each after its parents."""
    entries: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    purged: frozenset[str] = field(default=frozenset(), repr=False)

    def extended(self, bundles: Sequence[Bundle], shelved: Shelved | None) -> "Repository":
        revisions, entries = dict(self.revisions), dict(self.entries)
        for bundle in bundles:
            revisions.update((each.id, each) for each in bundle.revisions)
            entries.update(bundle.entries)
        head = bundles[-1].head
        files = replace(self, revisions=revisions).files_at(revisions[head]) if head else {}
        ordered = dict(sorted(files.items()))
        purged = self.purged.union(*(each.purged for each in bundles))
        return Repository(
            self.scope, self.id_key, shelved, head, ordered, revisions, entries, purged
        )

    def emptied(self) -> "Repository":
        return Repository(self.scope, self.id_key)

    def id_of(self, path: str) -> str:
        return str(UUID(bytes=hmac.digest(self.id_key, path.encode(), "sha256")[:16]))

    def data(self, file: File) -> bytes:
        return self.object(file.blob).data

    def chain(self, name: str) -> list[bytes]:
        """An object's entry, and those that it's a delta from."""
        chain = [self.entries[name]]
        while base := packs.base_of(chain[-1]):
            chain.append(self.entries[base])
        return chain

    def object(self, name: str) -> Object:
        *deltas, whole = self.chain(name)
        found = packs.opened(whole, None)
        for delta in reversed(deltas):
            found = packs.opened(delta, found)
        return found

    def revision(self, name: str) -> Revision | None:
        if name in self.revisions or len(name) < _SHORTEST_NAME:
            return self.revisions.get(name)
        found = [each for each in self.revisions.values() if each.id.startswith(name)]
        return found[0] if len(found) == 1 else None

    def headers(self, revision: Revision) -> str:
        return CommitText.read(self.object(revision.id)).headers

    def files_at(self, revision: Revision) -> Mapping[str, File]:
        line, name = [], revision.id
        while name and name != self.head:
            line.append(self.revisions[name])
            name = next(iter(line[-1].parents), "")
        files = dict(self.files) if name else {}
        for each in reversed(line):
            for difference in each.differences:
                if difference.after:
                    files[difference.path] = difference.after
                else:
                    del files[difference.path]
        return files

    def log(self) -> Iterator[Revision]:
        return reversed(list(self.revisions.values()))

    def commit(self, edits: Mapping[str, Body | None], message: str, stamp: Stamp) -> "Advance":
        signed = stamp
        if stamp.author.client != self.scope.client and stamp.author.client:
            # Other clients can clone this repository, and no author line can be masked for them.
            signed = replace(stamp, author=replace(stamp.author, user=""))
        return self._advance(Builder(self).commit(edits, message, stamp, signed))

    def receive(self, pack: bytes, head: str, stamp: Stamp) -> "Advance":
        return self._advance(Builder(self).receive(pack, head, stamp))

    def without(self, paths: frozenset[str]) -> "Advance":
        changed = (d for each in self.log() for d in each.differences if d.path in paths)
        return self.rewritten(Rewrite(frozenset(d.after for d in changed if d.after)))

    def rewritten(self, rewrite: Rewrite) -> "Advance":
        bundle = Builder(self.emptied()).rewrite(self, rewrite)
        return Advance(self, self.emptied().extended([bundle], None), [], bundle, rewrites=True)

    def missing(self, want: str, haves: Sequence[str]) -> Sequence[Revision]:
        wanted, had = {want}, set(haves)
        for each in self.log():
            for names in (wanted, had):
                names.update(each.parents if each.id in names else ())
        lacking = wanted - had
        return [each for each in self.revisions.values() if each.id in lacking]

    def pack(self, revisions: Sequence[Revision]) -> bytes:
        names = dict.fromkeys(Trees(self).objects_of(revisions))

        def sent(name: str) -> bytes:
            base = packs.base_of(stored := self.entries[name])
            return stored if not base or base in names else packs.entry(self.object(name))

        return packs.packed(map(sent, names))

    def _advance(self, bundle: Bundle) -> "Advance":
        return Advance(self, self.extended([bundle], None), bundle.revisions, bundle)


@dataclass(frozen=True, slots=True)
class Advance:
    before: Repository
    after: Repository
    revisions: Sequence[Revision]
    bundle: Bundle
    rewrites: bool = False
