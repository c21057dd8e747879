"""One process's place among those of `serve --workers`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Worker:
    index: int = 0
    count: int = 1
    folder: Path | None = None
    """Private to the workers and their supervisor. None if there is no supervisor."""

    @property
    def leads(self) -> bool:
        """The first worker alone opens the side listeners."""
        return self.index == 0

    def bound_at(self, number: int, address: str) -> str:
        """A supervisor holds the address itself, and passes its connections on."""
        return f"unix:{self.folder}/{self.index}-{number}.sock" if self.folder else address


ALONE = Worker()
