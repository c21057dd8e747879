"""Git's commits and trees, read strictly: what is accepted has to pass `git fsck` in a clone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from dulwich.errors import ObjectFormatException
from dulwich.objects import parse_tree

from memwarden.adapters.git.packs import COMMIT, TREE, Object
from memwarden.domain.knowledge.repository import Stamp
from memwarden.domain.values import SECOND

FOLDER, FILE, EXECUTABLE = 0o40000, 0o100644, 0o100755
EMPTY_TREE = Object(TREE, b"").id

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


class Malformed(Exception):
    """Says what is wrong with an object, and quotes none of it."""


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
    def read(found: Object) -> "CommitText":
        try:
            parts = _COMMIT.fullmatch(text := found.data.decode())
        except UnicodeDecodeError:
            raise Malformed("it isn't UTF-8") from None
        if found.kind != COMMIT or parts is None or "\0" in text:
            raise Malformed("it's no well-formed commit, or its author or committer is too long")
        parents = parts["parents"].split()[1::2]
        return CommitText(parts["tree"], parents, parts["people"], parts["message"], parts["extra"])

    @property
    def said(self) -> str:
        """Its message, and the headers that git itself doesn't write."""
        extra = _SIGNATURE.sub("", self.extra, count=1)
        return f"{self.message}\n{extra}" if extra else self.message

    @property
    def headers(self) -> str:
        """All that `said` leaves out, besides ids."""
        signature = _SIGNATURE.search(self.extra)
        return self.people + (signature[0] if signature else "")

    def rewritten(self, tree: str, parents: Sequence[str], message: str) -> "CommitText":
        """No signature would hold any longer."""
        return replace(self, tree=tree, parents=parents, message=message, extra="")

    def object(self) -> Object:
        parents = "".join(f"parent {each}\n" for each in self.parents)
        text = f"tree {self.tree}\n{parents}{self.people}{self.extra}\n{self.message}"
        return Object(COMMIT, text.encode())


def entries_of(found: Object) -> Entries:
    try:
        if found.kind == TREE:
            return {n: (mode, name.decode()) for n, mode, name in parse_tree(found.data, 20)}
    except (ObjectFormatException, ValueError):
        pass
    raise Malformed("it has a folder that is no well-formed tree")


def tree_of(entries: Entries) -> Object:
    ordered = sorted(entries.items(), key=lambda each: each[0] + b"/" * (each[1][0] == FOLDER))
    lines = (b"%o %s\0%s" % (mode, name, bytes.fromhex(held)) for name, (mode, held) in ordered)
    return Object(TREE, b"".join(lines))
