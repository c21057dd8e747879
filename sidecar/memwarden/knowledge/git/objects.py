"""Git's commits and trees, read strictly so that a clone passes `git fsck`."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from dulwich.errors import ObjectFormatException
from dulwich.objects import parse_tree

from memwarden.core.values import SECOND
from memwarden.knowledge.git.packs import COMMIT, TREE, GitObject
from memwarden.knowledge.repository import GitCommit, Stamp

FOLDER, FILE, EXECUTABLE = 0o40000, 0o100644, 0o100755
_EMPTY_TREE = GitObject(TREE, b"").id

Entries = Mapping[bytes, tuple[int, str]]
"""A tree's names, each with its mode and id."""

_PERSON = r"[^<>\n]{0,200} <[^<>\n]{0,254}> (?:0|[1-9]\d{0,14}) [-+]\d{4}"
_COMMIT = re.compile(
    rf"tree (?P<tree>[0-9a-f]{{40}})\n(?P<parents>(?:parent [0-9a-f]{{40}}\n){{0,16}})"
    rf"(?P<people>author {_PERSON}\ncommitter {_PERSON}\n)"
    r"(?P<extra>(?:[^\n]+\n)*+)\n(?P<message>.*)",
    re.DOTALL | re.ASCII,
)
_SIGNATURE = re.compile(
    r"^gpgsig -----BEGIN (PGP SIGNATURE|SSH SIGNATURE|SIGNED MESSAGE)-----\n"
    r"(?: [A-Za-z0-9+/=]{0,80}\n){1,100} -----END \1-----\n(?: \n)?",
    re.MULTILINE,
)
_UNFIT = re.compile(r"[<>\x00-\x1f\x7f]")

_PUSHED_CHANGES = 20_000
_DEPTH = 32
_KINDS = {0o120000: "a symlink", 0o160000: "a submodule"}

_Lookup = Callable[[str], GitObject | None]
Entry = tuple[int, str] | None
_Step = tuple[str, Entry, Entry]
"""A path, with what is there before and after."""


class MalformedObject(Exception):
    """Its message quotes none of the object. `path` hasn't been scanned for PII."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(problem)
        self.path = path


@dataclass(frozen=True, slots=True)
class CommitText:
    tree: str
    parents: Sequence[str]
    people: str
    """The author and committer lines."""
    message: str
    extra: str = ""

    @staticmethod
    def by(stamp: Stamp, tree: str, parents: Sequence[str], message: str) -> "CommitText":
        author = stamp.author
        name = " via ".join(filter(None, (author.user, author.agent))) or author.org
        person = f"{_UNFIT.sub('_', name)[:200]} <> {stamp.time // SECOND} +0000"
        return CommitText(tree, parents, f"author {person}\ncommitter {person}\n", message)

    @staticmethod
    def read(found: GitObject) -> "CommitText":
        try:
            parts = _COMMIT.fullmatch(text := found.data.decode())
        except UnicodeDecodeError:
            raise MalformedObject("it isn't UTF-8") from None
        if found.kind != COMMIT or parts is None or "\0" in text:
            raise MalformedObject(
                "it's no well-formed commit, or its author or committer is too long"
            )
        parents = parts["parents"].split()[1::2]
        return CommitText(parts["tree"], parents, parts["people"], parts["message"], parts["extra"])

    @property
    def full_message(self) -> str:
        """Its message, and the headers that git itself doesn't write."""
        extra = _SIGNATURE.sub("", self.extra, count=1)
        return f"{self.message}\n{extra}" if extra else self.message

    @property
    def headers(self) -> str:
        """All that `full_message` leaves out, besides ids."""
        signature = _SIGNATURE.search(self.extra)
        return self.people + (signature[0] if signature else "")

    def rewritten(self, tree: str, parents: Sequence[str], message: str) -> "CommitText":
        """No signature would hold any longer."""
        return replace(self, tree=tree, parents=parents, message=message, extra="")

    def object(self) -> GitObject:
        parents = "".join(f"parent {each}\n" for each in self.parents)
        text = f"tree {self.tree}\n{parents}{self.people}{self.extra}\n{self.message}"
        return GitObject(COMMIT, text.encode())


def entries_of(found: GitObject) -> Entries:
    try:
        if found.kind == TREE:
            return {n: (mode, name.decode()) for n, mode, name in parse_tree(found.data, 20)}
    except (ObjectFormatException, ValueError):
        pass
    raise MalformedObject("it has a folder that is no well-formed tree")


def tree_of(entries: Entries) -> GitObject:
    ordered = sorted(entries.items(), key=lambda each: each[0] + b"/" * (each[1][0] == FOLDER))
    lines = (b"%o %s\0%s" % (mode, name, bytes.fromhex(held)) for name, (mode, held) in ordered)
    return GitObject(TREE, b"".join(lines))


class Trees:
    """Reads, compares and edits trees, among the stored objects and its own new ones."""

    def __init__(self, stored: _Lookup, pushed: Mapping[str, GitObject] | None = None) -> None:
        """What is pushed is read strictly, and within a limit on the work."""
        self._loose = {_EMPTY_TREE: GitObject(TREE, b""), **(pushed or {})}
        self._steps_left = math.inf if pushed is None else _PUSHED_CHANGES
        # Bound methods would make a cycle, and a whole push would wait for the collector.
        self.object = lru_cache(64)(partial(_load, self._loose, stored))
        self._tree = lru_cache(64)(partial(_read_tree, self.object, pushed or {}))

    def spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise MalformedObject(f"the push is over the limit of {_PUSHED_CHANGES} changed paths")

    def objects_of(self, revisions: Sequence[GitCommit]) -> Iterator[str]:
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
            raise MalformedObject(f"its folders are over the limit of {_DEPTH} levels")
        for name in sorted({name for name, _ in old.items() ^ new.items()}):
            self.spend(1)
            sides = old.get(name), new.get(name)
            path = folder + _checked_name(folder, name, sides[1])
            yield path, *sides
            trees = [side[1] if side and side[0] == FOLDER else _EMPTY_TREE for side in sides]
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
            mode, held = entries.get(name, (FOLDER, _EMPTY_TREE))
            if mode == FOLDER:
                entries[name] = (FOLDER, self.edited(held, within))
        entries.update((path, entry) for path, entry in edits.items() if entry and b"/" not in path)
        return self.keep(tree_of({n: e for n, e in entries.items() if e != (FOLDER, _EMPTY_TREE)}))

    def held_at(self, tree: str, path: str) -> str:
        """The id of the file or folder at a path, or the empty string."""
        mode, held = FOLDER, tree
        for name in path.encode().split(b"/"):
            mode, held = self._tree(held).get(name, (FILE, "")) if mode == FOLDER else (FILE, "")
        return held

    def root(self, commit: str) -> str:
        return CommitText.read(self.object(commit)).tree if commit else _EMPTY_TREE

    def keep(self, made: GitObject) -> str:
        self._loose[name := made.id] = made
        return name


def _load(loose: Mapping[str, GitObject], stored: _Lookup, name: str) -> GitObject:
    if found := loose.get(name) or stored(name):
        return found
    raise MalformedObject("the pack lacks an object that it needs; is the clone shallow?")


def _read_tree(
    load: Callable[[str], GitObject], pushed: Mapping[str, GitObject], name: str
) -> Entries:
    entries = entries_of(found := load(name))
    if name in pushed and tree_of(entries) != found:
        raise MalformedObject("it has a folder whose entries are repeated or out of order")
    return entries


def _checked_name(folder: str, name: bytes, entry: Entry) -> str:
    try:
        text = name.decode()
    except UnicodeDecodeError:
        raise MalformedObject("it has a name that isn't UTF-8") from None
    if "/" in text or not text:
        raise MalformedObject("it has a name that is empty or holds a slash")
    if entry and entry[0] not in (FOLDER, FILE, EXECUTABLE):
        raise MalformedObject(f"is {_KINDS.get(entry[0], 'of an unknown kind')}", folder + text)
    if entry == (FOLDER, _EMPTY_TREE):
        raise MalformedObject("is an empty folder", folder + text)
    return text
