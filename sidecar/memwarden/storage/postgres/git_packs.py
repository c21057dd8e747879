"""Knowledge repositories' packs on PostgreSQL."""

from collections.abc import Sequence

from memwarden.core.records import PackHead, Permit
from memwarden.core.scopes import Scope
from memwarden.storage.postgres.database import ERA, PostgresDatabase
from memwarden.storage.postgres.write_params import rls_claims
from memwarden.storage.sql.home import SqlGitPacks
from memwarden.storage.sql.rows import SCOPE_SQL, scope_of

_PACK_HEADS = f"SELECT id, epoch, packs, size, sealed, {ERA} FROM memwarden.repositories_of($1, $2)"
_EPOCHS = """
SELECT epoch FROM memwarden.repositories JOIN unnest($1::text[], $2::uuid[]) w (org, id)
USING (org, id)"""


class PostgresGitPacks(SqlGitPacks):
    _database: PostgresDatabase

    async def pack_heads(self, permit: Permit, scopes: Sequence[Scope]) -> list[PackHead | None]:
        ids = [scope.id for scope in scopes]
        found = await self._database.fetch(_PACK_HEADS, rls_claims(permit), ids)
        self.era = found[0][-1] if found else self.era
        by_id = {row[0].bytes: PackHead(*row[1:-1]) for row in found}
        return [by_id.get(scope.id.bytes) for scope in scopes]

    async def packs(
        self, permit: Permit, scope: Scope, pack_head: PackHead, after: int
    ) -> list[bytes]:
        sql = "SELECT memwarden.packs_of($1, $2, $3, $4, $5, $6)"
        which = (scope.org, scope.id, pack_head.epoch, after, pack_head.packs)
        found = await self._database.fetch(sql, rls_claims(permit), *which, patience=3)
        return [data for (data,) in found]

    async def clients(self, permit: Permit) -> list[Scope]:
        sql = f"SELECT {SCOPE_SQL} FROM memwarden.client_repositories($1)"
        return [scope_of(row) for row in await self._database.fetch(sql, rls_claims(permit))]

    async def epochs(self, scopes: Sequence[Scope]) -> set[str]:
        orgs, ids = [scope.org for scope in scopes], [scope.id for scope in scopes]
        return {epoch for (epoch,) in await self._database.fetch_as_operator(_EPOCHS, orgs, ids)}
