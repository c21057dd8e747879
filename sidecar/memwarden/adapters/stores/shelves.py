"""What the home database does for knowledge repositories, besides a commit's PackWrite."""

from collections.abc import Sequence
from typing import Protocol

from memwarden.domain.records import Permit, Shelved
from memwarden.domain.scope import Scope


class PackStore(Protocol):
    era: str
    """As `shelved` last found it. In another era, a pack's number can mean another pack."""

    async def shelved(self, permit: Permit, scopes: Sequence[Scope]) -> list[Shelved | None]: ...

    async def packs(
        self, permit: Permit, scope: Scope, shelved: Shelved, after: int
    ) -> list[bytes]:
        """Those of that epoch from number `after` + 1 to its last, in order."""

    async def clients(self, permit: Permit) -> list[Scope]: ...

    async def scopes(self, org: str) -> list[Scope]:
        """Past any caller's reach, as is `epochs`."""

    async def epochs(self, scopes: Sequence[Scope]) -> set[str]: ...

    async def sealings(self, memory: str) -> set[bool]:
        """Whether each of that Memory's repositories with commits is sealed, in any org."""
