"""The ports to the git repositories, of which each scope has one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from memwarden.domain.erasure import Warrant
from memwarden.domain.errors import Invalid
from memwarden.domain.items import Author, Origin
from memwarden.domain.knowledge.people import Person
from memwarden.domain.records import Commit, Permit
from memwarden.domain.scope import Scope
from memwarden.domain.values import Micros

BRANCH = "refs/heads/main"


@dataclass(frozen=True, slots=True)
class Stamp:
    """Who brought a commit, by their credential. Its own author line is only what it claims."""

    author: Author
    origin: Origin
    time: Micros


@dataclass(frozen=True, slots=True)
class File:
    """One version of a file."""

    path: str
    blob: str
    """Its git object id, in hex."""
    size: int
    executable: bool
    stamp: Stamp
    """Of the commit that made it so."""
    pii: tuple[str, ...] = ()
    """The entities that the gate found in it, redacted or not."""


@dataclass(frozen=True, slots=True)
class Difference:
    path: str
    before: File | None
    after: File | None


@dataclass(frozen=True, slots=True)
class Revision:
    """A git commit."""

    id: str
    parents: tuple[str, ...]
    message: str
    """With the text of any header besides tree, parent, author, committer and a signature."""
    stamp: Stamp
    differences: Sequence[Difference]
    """From its first parent, by path. A file may differ in nothing but its origin."""
    pii: tuple[str, ...] = ()
    """The entities that the gate found in its message."""

    @property
    def first_path(self) -> str:
        return self.differences[0].path if self.differences else ""


@dataclass(frozen=True, slots=True)
class Body:
    data: bytes
    executable: bool = False
    origin: Origin | None = None
    """None is that of its commit."""


@dataclass(frozen=True, slots=True)
class Rewrite:
    """What is to be taken out of a history."""

    versions: frozenset[File]
    stamps: Mapping[Stamp, Stamp] = field(default_factory=dict)
    """Each with the one to take its place. Its commits lose their messages and author lines."""
    people: Mapping[str, frozenset[Person]] = field(default_factory=dict)
    """By commit, those who are to be called `alias` in it."""
    alias: str = ""


class Unpushable(Invalid):
    """A commit that no repository takes. The message leaves out `path`, which may hold PII."""

    def __init__(self, commit: str, path: str, problem: str) -> None:
        what = f"a path {problem}" if path else problem
        super().__init__("push", f"is refused at commit {commit[:12]}: {what}", reason="BAD_COMMIT")
        self.commit, self.path, self.problem = commit, path, problem


class Snapshot(Protocol):
    """A repository as it was at one head. It never changes, and is safe to share among threads.

    The methods that make something can take a while, so call them in a thread.
    """

    @property
    def scope(self) -> Scope: ...

    @property
    def head(self) -> str:
        """Empty while there is no commit."""

    @property
    def files(self) -> Mapping[str, File]:
        """At the head, sorted by path."""

    def id_of(self, path: str) -> str:
        """The UUID that policies and audit records know a file by. Encryption keys the hash."""

    def data(self, file: File) -> bytes: ...

    def revision(self, name: str) -> Revision | None:
        """The commit of its history with this id, or the only one that starts with 7 or more."""

    def headers(self, revision: Revision) -> str:
        """Its author and committer lines, and its signature."""

    def files_at(self, revision: Revision) -> Mapping[str, File]: ...

    def log(self) -> Iterator[Revision]:
        """Every commit, each before its parents, newest first, and always in one order."""

    def commit(self, edits: Mapping[str, Body | None], message: str, stamp: Stamp) -> "Update":
        """None deletes. The paths have been checked."""

    def receive(self, pack: bytes, head: str, stamp: Stamp) -> "Update":
        """What a push would make of it, with only the objects that `head` needs.

        Raises Invalid for a pack that is damaged or past a limit; Unpushable for a malformed
        commit, a symlink, a submodule or an empty folder; and Stale unless `head` descends from
        its own.
        """

    def without(self, paths: frozenset[str]) -> "Update":
        """Its history, had those files never been in it.

        A commit left with nothing goes. One that changed them and others loses its message.
        """

    def rewritten(self, rewrite: Rewrite) -> "Update":
        """As `without`, for some versions of files, and for names."""

    def missing(self, want: str, haves: Sequence[str]) -> Sequence[Revision]:
        """The commits up to `want` that someone lacks who has those. Unknown haves are ignored."""

    def pack(self, revisions: Sequence[Revision]) -> bytes:
        """A git pack of those commits, with all that they need and their other ancestors lack."""


class Update(Protocol):
    """A change to a repository that nothing has been told of. Dropping it leaves no trace."""

    @property
    def before(self) -> Snapshot: ...

    @property
    def after(self) -> Snapshot: ...

    @property
    def revisions(self) -> Sequence[Revision]:
        """The commits that it adds, each after its parents. A purge adds none."""


class Library(Protocol):
    """The repositories in the home database, behind a cache. Every call sees the latest heads."""

    async def heads(self, permit: Permit, scopes: Sequence[Scope]) -> list[str]:
        """For each scope, something that changes with its head. It takes one round trip."""

    async def open(self, permit: Permit, scopes: Sequence[Scope]) -> list[Snapshot]:
        """For each scope. One that has no repository is empty."""

    async def clients(self, permit: Permit) -> list[Scope]:
        """The client scopes within the caller's reach that have a repository, by name."""

    async def advance(
        self, permit: Permit, update: Update, pii: Mapping[str, tuple[str, ...]], commit: Commit
    ) -> None:
        """Moves the head and makes the commit, in one transaction. Raises Conflict.

        `pii` is by the ids of new blobs and commits.
        Raises Exhausted if the repository would be past its limit.
        """

    async def scopes(self, warrant: Warrant) -> list[Scope]:
        """The scopes with a repository that are the subject's, or that it may have written in."""

    async def remove(self, permit: Permit, snapshot: Snapshot, commit: Commit) -> None:
        """Removes a repository and makes the commit, in one transaction. Raises Conflict."""
