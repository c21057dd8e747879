"""The port for work on a whole database, which no caller's request can start."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from memwarden.domain.embedding import Model, Vectors
from memwarden.domain.errors import Incapable
from memwarden.domain.items import Item
from memwarden.domain.values import Micros


@dataclass(frozen=True, slots=True)
class ModelState:
    model: str
    """The model that the stored vectors are made with."""
    moving_from: str = ""
    """Set while `reembed` hasn't finished."""


class ModelChanged(Incapable):
    def __init__(self) -> None:
        super().__init__(
            "the database was re-embedded with another model; restart the sidecar with that one",
            reason="EMBEDDING_MODEL_CHANGED",
        )


class Sweeper(Protocol):
    """What every record store does."""

    async def sweep(self, now: Micros, limit: int) -> int:
        """Hard-deletes up to `limit` each of receipts, removals and every org's expired items.

        Each transaction deletes a few items of one scope, and audits them. Returns how many rows
        went in all: unless that is 0, more may be left.
        """

    async def sizes(self, memories: Sequence[str]) -> dict[str, int]:
        """How many items each has in all orgs, counting expired ones until they are swept."""

    async def holds(self, memory: str, *, sealed: bool) -> bool:
        """Whether any org has items in that Memory that are sealed, or that aren't."""

    async def claim(self, name: str, value: str) -> str:
        """The value kept under that name, which is `value` if there was none."""


class Upkeep(Sweeper, Protocol):
    """What the SQL stores do besides."""

    async def read_clock(self) -> tuple[Micros | None, str]:
        """The server's time, if the database has a server, and the saved mark, or ""."""

    async def save_clock(self, old: str, new: str) -> None:
        """Replaces the mark, if it's still `old`."""

    async def tune(self) -> None:
        """Builds whatever indexes the data has grown to need."""

    async def claim_model(self, model: Model) -> ModelState:
        """The database's model, which becomes `model` if no item has been embedded yet."""

    async def begin_reembed(self, model: Model) -> int:
        """Makes `model` the only one that may write. Returns how many items are left to do."""

    def stale_items(self, model: Model, batch: int) -> AsyncIterator[list[Item]]: ...

    async def put_vectors(self, model: Model, done: Sequence[tuple[Item, Vectors | None]]) -> None:
        """Skips an item whose content has been replaced or deleted meanwhile."""

    async def finish_reembed(self, model: Model) -> None: ...
