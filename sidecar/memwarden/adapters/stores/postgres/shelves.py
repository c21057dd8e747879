"""Knowledge repositories' packs on PostgreSQL."""

from collections.abc import Sequence

from memwarden.adapters.stores import rows
from memwarden.adapters.stores.postgres.database import ERA, Database
from memwarden.adapters.stores.postgres.work import who
from memwarden.domain.records import Permit, Shelved
from memwarden.domain.scope import Scope

_SCOPE = ", ".join(rows.SCOPE_COLUMNS)
_SHELVED = f"SELECT id, epoch, packs, size, sealed, {ERA} FROM memwarden.repositories_of($1, $2)"
_EPOCHS = """
SELECT epoch FROM memwarden.repositories JOIN unnest($1::text[], $2::uuid[]) w (org, id)
USING (org, id)"""


class PostgresShelves:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.era = ""

    async def shelved(self, permit: Permit, scopes: Sequence[Scope]) -> list[Shelved | None]:
        found = await self._database.fetch(_SHELVED, who(permit), [scope.id for scope in scopes])
        self.era = found[0][-1] if found else self.era
        by_id = {row[0].bytes: Shelved(*row[1:-1]) for row in found}
        return [by_id.get(scope.id.bytes) for scope in scopes]

    async def packs(
        self, permit: Permit, scope: Scope, shelved: Shelved, after: int
    ) -> list[bytes]:
        sql = "SELECT memwarden.packs_of($1, $2, $3, $4, $5, $6)"
        place = (scope.org, scope.id, shelved.epoch, after, shelved.packs)
        return [
            data for (data,) in await self._database.fetch(sql, who(permit), *place, patience=3)
        ]

    async def clients(self, permit: Permit) -> list[Scope]:
        sql = f"SELECT {_SCOPE} FROM memwarden.client_repositories($1)"
        return [rows.scope_of(row) for row in await self._database.fetch(sql, who(permit))]

    async def scopes(self, org: str) -> list[Scope]:
        sql = f"SELECT {_SCOPE} FROM memwarden.repositories WHERE org = $1 ORDER BY id"
        async with self._database.as_operator() as connection:
            return [rows.scope_of(row) for row in await connection.fetch(sql, org)]

    async def epochs(self, scopes: Sequence[Scope]) -> set[str]:
        orgs, ids = [scope.org for scope in scopes], [scope.id for scope in scopes]
        async with self._database.as_operator() as connection:
            return {epoch for (epoch,) in await connection.fetch(_EPOCHS, orgs, ids)}

    async def sealings(self, memory: str) -> set[bool]:
        sql = "SELECT DISTINCT sealed FROM memwarden.repositories WHERE memory = $1 AND size > 0"
        async with self._database.as_operator() as connection:
            return {sealed for (sealed,) in await connection.fetch(sql, memory)}
