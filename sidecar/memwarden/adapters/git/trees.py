"""Reads, compares and edits the trees of one job, among stored objects and its own new ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from typing import Protocol

from memwarden.adapters.git.objects import (
    EMPTY_TREE,
    EXECUTABLE,
    FILE,
    FOLDER,
    CommitText,
    Entries,
    Malformed,
    entries_of,
    tree_of,
)
from memwarden.adapters.git.packs import TREE, Object
from memwarden.domain.knowledge.repository import (
    File,
    Revision,
)

PUSHED_CHANGES = 20_000
_DEPTH = 32
_KINDS = {0o120000: "a symlink", 0o160000: "a submodule"}

Entry = tuple[int, str] | None
_Step = tuple[str, Entry, Entry]
"""A path, with what is there before and after."""


class Source(Protocol):
    @property
    def head(self) -> str: ...

    @property
    def revisions(self) -> Mapping[str, Revision]: ...

    @property
    def entries(self) -> Mapping[str, bytes]: ...

    @property
    def purged(self) -> frozenset[str]: ...

    def chain(self, name: str) -> list[bytes]: ...

    def object(self, name: str) -> Object: ...

    def files_at(self, revision: Revision) -> Mapping[str, File]: ...


class Trees:
    def __init__(self, source: Source, pushed: Mapping[str, Object] | None = None) -> None:
        """What is pushed is read strictly, and within a limit on the work."""
        self._loose = {EMPTY_TREE: Object(TREE, b""), **(pushed or {})}
        self._steps_left = None if pushed is None else PUSHED_CHANGES
        # Bound methods would make a cycle, and a whole push would wait for the collector.
        self.object = lru_cache(64)(partial(_load, self._loose, source))
        self._tree = lru_cache(64)(partial(_read_tree, self.object, pushed or {}))

    def spend(self, steps: int) -> None:
        if self._steps_left is not None:
            self._steps_left -= steps
            if self._steps_left < 0:
                raise Malformed(f"the push is over the limit of {PUSHED_CHANGES} changed paths")

    def objects_of(self, revisions: Sequence[Revision]) -> Iterator[str]:
        """Each commit, with what it has that its first parent hasn't."""
        for each in revisions:
            yield each.id
            for _, _, new in self.changes(CommitText.read(self.object(each.id))):
                yield from new[1:] if new else ()
            yield self.root(each.id)

    def changes(self, text: CommitText) -> Iterator[_Step]:
        return self._walk("", self.root(text.parents[0] if text.parents else ""), text.tree)

    def _walk(self, folder: str, before: str, after: str) -> Iterator[_Step]:
        """Files and folders that differ. A few trees can name each other into billions of paths."""
        old, new = self._tree(before), self._tree(after)
        if folder.count("/") > _DEPTH:
            raise Malformed(f"its folders are over the limit of {_DEPTH} levels")
        for name in sorted({name for name, _ in old.items() ^ new.items()}):
            self.spend(1)
            sides = old.get(name), new.get(name)
            path = folder + _checked_name(folder, name, sides[1])
            yield path, *sides
            trees = [side[1] if side and side[0] == FOLDER else EMPTY_TREE for side in sides]
            if trees[0] != trees[1]:
                yield from self._walk(f"{path}/", *trees)

    def edited(self, tree: str, edits: Mapping[bytes, Entry]) -> str:
        entries = dict(self._tree(tree))
        inner: dict[bytes, dict[bytes, Entry]] = {}
        for path, entry in edits.items():
            name, slash, rest = path.partition(b"/")
            if slash:
                inner.setdefault(name, {})[rest] = entry
            elif entry is None and entries.get(name, (FOLDER,))[0] != FOLDER:
                del entries[name]
        for name, within in inner.items():
            mode, held = entries.get(name, (FOLDER, EMPTY_TREE))
            if mode == FOLDER:
                entries[name] = (FOLDER, self.edited(held, within))
        entries.update((path, entry) for path, entry in edits.items() if entry and b"/" not in path)
        return self.keep(tree_of({n: e for n, e in entries.items() if e != (FOLDER, EMPTY_TREE)}))

    def held_at(self, tree: str, path: str) -> str:
        """The id of the file or folder at a path, or the empty string."""
        mode, held = FOLDER, tree
        for name in path.encode().split(b"/"):
            mode, held = self._tree(held).get(name, (FILE, "")) if mode == FOLDER else (FILE, "")
        return held

    def root(self, commit: str) -> str:
        return CommitText.read(self.object(commit)).tree if commit else EMPTY_TREE

    def keep(self, made: Object) -> str:
        self._loose[name := made.id] = made
        return name


def _load(loose: Mapping[str, Object], source: Source, name: str) -> Object:
    if name in loose:
        return loose[name]
    if name not in source.entries:
        raise Malformed("the pack lacks an object that it needs; is the clone shallow?")
    return source.object(name)


def _read_tree(load: Callable[[str], Object], pushed: Mapping[str, Object], name: str) -> Entries:
    entries = entries_of(found := load(name))
    if name in pushed and tree_of(entries) != found:
        raise Malformed("it has a folder whose entries are repeated or out of order")
    return entries


class Unfit(Malformed):
    """Something at a path, which hasn't been scanned for PII."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(problem)
        self.path = path


def _checked_name(folder: str, name: bytes, entry: Entry) -> str:
    try:
        text = name.decode()
    except UnicodeDecodeError:
        raise Malformed("it has a name that isn't UTF-8") from None
    if "/" in text or not text:
        raise Malformed("it has a name that is empty or holds a slash")
    if entry and entry[0] not in (FOLDER, FILE, EXECUTABLE):
        raise Unfit(folder + text, f"is {_KINDS.get(entry[0], 'of an unknown kind')}")
    if entry == (FOLDER, EMPTY_TREE):
        raise Unfit(folder + text, "is an empty folder")
    return text
