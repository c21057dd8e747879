"""Where Memories are kept, and how those places are doing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from memwarden.domain.erasure import Eraser
from memwarden.domain.errors import Incapable, Unavailable
from memwarden.domain.items import Item
from memwarden.domain.memory import Declared, Memory
from memwarden.domain.stranded import Stranded
from memwarden.domain.values import Micros


class Phase(StrEnum):
    PENDING = "pending"
    READY = "ready"
    DEGRADED = "degraded"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Standing:
    phase: Phase
    reason: str = ""
    """For callers, so it names no host."""
    serves_anyway: bool = False

    @property
    def serves(self) -> bool:
        return self.phase is Phase.READY or self.serves_anyway

    def require_ready(self) -> None:
        if self.phase is Phase.FAILED:
            raise Incapable(f"this Memory can't be served: {self.reason}")
        if not self.serves:
            message = f"this Memory is {self.phase}: {self.reason}"
            raise Unavailable(message, reason="STORE_UNAVAILABLE")


@dataclass(frozen=True, slots=True)
class Place:
    """A store, as an erasure sees it. Without an eraser, `problem` says why."""

    name: str
    eraser: Eraser | None
    problem: str = ""


class PolicyMissing(Incapable):
    """A policy that last governed some items isn't loaded, so they have to be kept."""


class Placement(Protocol):
    def standing(self, memory: Memory) -> Standing: ...

    async def refresh(self) -> None:
        """Learns which Memories and backends other sidecars have used. Call it before `places`."""

    def governing(self, place: Place, memory_id: str) -> Memory:
        """The Memory whose policies judge its items in that store, also if its manifest is gone.

        Raises PolicyMissing, or Incapable while a broken manifest may be that Memory's.
        """

    def places(self, org: str, memory: str | None) -> Sequence[Place]:
        """Every store that may hold items of that org, in that Memory if one is named."""

    def undeclared(self) -> Sequence[Declared]:
        """The Memories that may hold items of any org, though no manifest here has their name."""

    async def stranded(self, org: str, memory_id: str) -> Sequence[Stranded]:
        """That org's items which a change of the Memory's manifest left behind."""

    async def last_removal(self, org: str, memory: str | None) -> Micros:
        """The latest time on a removal of the org's that a vector index has yet to confirm, or 0.

        It's by the clock of the sidecar that made it, which may be ahead of this one's.
        """

    async def purges(self, org: str, memory: str | None, until: Micros) -> Mapping[str, str]:
        """Each vector index, and why it isn't yet rid of what the org had removed by then."""

    def eraser_of(self, memory: Memory) -> Eraser | None:
        """Of the Memory's own store, once that is open."""

    async def opened(self, items: Sequence[Item]) -> list[Item]:
        """With the sealed ones decrypted."""
