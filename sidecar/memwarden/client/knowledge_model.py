"""What the methods on knowledge files return."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, TypeAlias

from memwarden.client.model import Decision, Origin, Tier

Change: TypeAlias = Literal["added", "modified", "deleted"]


@dataclass(frozen=True, slots=True)
class File:
    path: str
    tier: Tier
    owner: str
    content: str | None
    """Its text, with \\n ending the lines. None with `data`, in a list and among `shadows`."""
    data: bytes | None
    """In place of `content`, a skill's asset, or its script with CRLF, a BOM or UTF-16."""
    size: int
    executable: bool
    revision: str
    """The repository's when it was read, for a write's `expected_revision`."""
    update_time: datetime
    author_user: str
    author_agent: str
    origin: Origin = "agent_generated"


@dataclass(frozen=True, slots=True)
class FoundFile:
    file: File
    shadows: tuple[File, ...]
    """The broader tiers' files that it hides, narrowest first."""
    decision: Decision


@dataclass(frozen=True, slots=True)
class ListedFile:
    file: File
    shadows: tuple[Tier, ...]
    """The tiers in which it hides a file."""


@dataclass(frozen=True, slots=True)
class FilePage:
    entries: tuple[ListedFile, ...]
    next_page_token: str
    """Empty on the last page. An earlier page may be short, or even empty."""
    decision: Decision


@dataclass(frozen=True, slots=True)
class FileHit:
    """One section of a file."""

    path: str
    tier: Tier
    owner: str
    headings: tuple[str, ...]
    """Those above it and its own, outermost first."""
    start_line: int
    end_line: int
    """From 1, both included."""
    content: str
    score: float
    similarity: float | None
    keyword_score: float | None


@dataclass(frozen=True, slots=True)
class FileHits:
    """A search's hits, best first. It can be indexed and iterated."""

    hits: tuple[FileHit, ...]
    decision: Decision
    truncated: bool
    """The lowest hits were left out to keep the reply small enough."""

    def __iter__(self) -> Iterator[FileHit]:
        return iter(self.hits)

    def __len__(self) -> int:
        return len(self.hits)

    def __getitem__(self, index: int) -> FileHit:
        return self.hits[index]


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    path: str
    """Of its SKILL.md."""
    tier: Tier


@dataclass(frozen=True, slots=True)
class TurnContext:
    documents: tuple[File, ...]
    """The effective files under always/, in full, by path."""
    skills: tuple[Skill, ...]
    revision: str
    unchanged: bool
    """`documents` and `skills` are those of the previous one, and weren't sent again."""
    decision: Decision


@dataclass(frozen=True, slots=True)
class Written:
    revision: str
    """The repository's, afterwards."""
    changed_paths: tuple[str, ...]
    """Empty if everything was already so, and then no commit was made."""
    tier: Tier
    owner: str
    decision: Decision


@dataclass(frozen=True, slots=True)
class Commit:
    revision: str
    tier: Tier
    owner: str
    message: str
    """Empty if the caller may not read it."""
    paths: tuple[str, ...]
    time: datetime
    author_user: str
    author_agent: str


@dataclass(frozen=True, slots=True)
class CommitPage:
    commits: tuple[Commit, ...]
    next_page_token: str
    """Empty on the last page. An earlier page may be short, or even empty."""
    decision: Decision


@dataclass(frozen=True, slots=True)
class Diff:
    path: str
    kind: Change
    patch: str
    """A unified diff. Empty for an asset that isn't text."""


@dataclass(frozen=True, slots=True)
class Diffs:
    diffs: tuple[Diff, ...]
    truncated: bool
    """Later files were left out to keep the reply small enough."""
    decision: Decision
