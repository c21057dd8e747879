"""What only a home database keeps: root keys, erasure jobs, the registry and git packs."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import orjson

from memwarden.core.records import PackHead, Permit
from memwarden.core.scopes import Scope
from memwarden.core.values import Fields, Micros
from memwarden.storage.inventory import RegistryEntry, StoreLocation
from memwarden.storage.postgres.database import ERA, PostgresDatabase
from memwarden.storage.postgres.pool import Connection
from memwarden.storage.postgres.write_params import as_json, rls_claims
from memwarden.storage.sql import (
    LOCATION_COLUMNS,
    REGISTRY_COLUMNS,
    SCOPE_COLUMNS,
    entry_row,
    location_of,
    location_row,
    registry_entry_of,
    scope_of,
)

# What only the home database keeps: wrapped keys, and unfinished erasures.

_KEEP = """
INSERT INTO memwarden.root_keys AS k VALUES ($1, $2)
ON CONFLICT (org) DO UPDATE SET wrapped = k.wrapped RETURNING wrapped"""
_NOTE = """
INSERT INTO memwarden.erasures VALUES ($1, $2, $3, $4)
ON CONFLICT (org, id) DO UPDATE SET job = excluded.job, due = excluded.due"""
_TAKE = """
UPDATE memwarden.erasures SET due = $2 WHERE (org, id) = (
    SELECT org, id FROM memwarden.erasures WHERE due <= $1 ORDER BY due LIMIT 1
    FOR UPDATE SKIP LOCKED
) RETURNING org, id, job"""


class PostgresKeysAndJobs:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database

    async def wrapped(self, org: str, new: str) -> str:
        return str((await self._run(_KEEP, org, new))[0][0])

    async def all_wrapped(self) -> Mapping[str, str]:
        return dict(await self._run("SELECT org, wrapped FROM memwarden.root_keys"))

    async def era(self) -> str:
        return str((await self._database.fetch(f"SELECT {ERA}"))[0][0])

    async def rewrap(self, org: str, wrapped: str) -> None:
        await self._run("UPDATE memwarden.root_keys SET wrapped = $2 WHERE org = $1", org, wrapped)

    async def note(self, org: str, erasure_id: str, job: Fields, due: Micros) -> None:
        await self._run(_NOTE, org, erasure_id, as_json(job), due)

    async def take_due(self, now: Micros, due: Micros) -> tuple[str, str, Fields] | None:
        taken = await self._run(_TAKE, now, due)
        return next(((org, name, orjson.loads(job)) for org, name, job in taken), None)

    async def strike(self, org: str, erasure_id: str) -> None:
        await self._run(
            "DELETE FROM memwarden.erasures WHERE org = $1 AND id = $2", org, erasure_id
        )

    async def _run(self, sql: str, *arguments: object) -> list[Any]:
        async with self._database.as_operator() as connection:
            return list(await connection.fetch(sql, *arguments))


# The registry of Memories in a PostgreSQL home database. Leases go by the server's clock.

_SERVED = """EXISTS (
    SELECT FROM memwarden.memory_leases l WHERE l.digest = m.digest AND l.expire_time > now()
)"""
_ENTRIES = f"SELECT {REGISTRY_COLUMNS}, {_SERVED} FROM memwarden.memories m ORDER BY added, digest"
_AUDIT_BACKENDS = f"SELECT {LOCATION_COLUMNS} FROM memwarden.audit_backends"
# In one order, so that sidecars that start together don't deadlock.
_ADD = f"""
INSERT INTO memwarden.memories AS m ({REGISTRY_COLUMNS})
SELECT * FROM unnest(
    $1::text[], $2::text[], $3::text[], $4::bool[], $5::bool[], $6::text[], $7::text[], $8::text[]
) ORDER BY 1
ON CONFLICT (digest) DO UPDATE SET changed = true WHERE excluded.changed AND NOT m.changed"""
_RELEASE = """
DELETE FROM memwarden.memory_leases WHERE (digest, sidecar) IN (
    SELECT digest, sidecar FROM memwarden.memory_leases
    WHERE (sidecar = $1 AND digest <> ALL ($2::text[])) OR expire_time <= now()
    FOR UPDATE SKIP LOCKED
)"""
_LEASE = """
INSERT INTO memwarden.memory_leases SELECT unnest($2::text[]), $1, now() + make_interval(secs => $3)
ON CONFLICT (digest, sidecar) DO UPDATE SET expire_time = excluded.expire_time"""


async def read(connection: Connection) -> tuple[list[RegistryEntry], list[StoreLocation]]:
    """As the operator."""
    entries = [registry_entry_of(row) for row in await connection.fetch(_ENTRIES)]
    return entries, [location_of(row) for row in await connection.fetch(_AUDIT_BACKENDS)]


class PostgresRegistry:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database

    async def read(self) -> tuple[list[RegistryEntry], list[StoreLocation]]:
        async with self._database.as_operator() as connection:
            return await read(connection)

    async def lease(self, sidecar: str, entries: Sequence[RegistryEntry], seconds: float) -> None:
        digests = [entry.digest for entry in entries]
        async with self._database.as_operator() as connection:
            if entries:
                await connection.execute(_ADD, *zip(*map(entry_row, entries), strict=True))
                await connection.execute(_LEASE, sidecar, digests, seconds)
            await connection.execute(_RELEASE, sidecar, digests)

    async def forget(self, digests: Collection[str]) -> None:
        sql = f"DELETE FROM memwarden.memories m WHERE digest = ANY ($1::text[]) AND NOT {_SERVED}"
        await self._run(sql, list(digests))

    async def add_audit_backend(self, location: StoreLocation) -> None:
        sql = "INSERT INTO memwarden.audit_backends VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
        await self._run(sql, *location_row(location))

    async def forget_audit_backend(self, location: StoreLocation) -> None:
        sql = f"DELETE FROM memwarden.audit_backends WHERE ({LOCATION_COLUMNS}) = ($1, $2, $3)"
        await self._run(sql, *location_row(location))

    async def _run(self, sql: str, *arguments: object) -> None:
        async with self._database.as_operator() as connection:
            await connection.execute(sql, *arguments)


# Knowledge repositories' packs on PostgreSQL.

_SCOPE = ", ".join(SCOPE_COLUMNS)
_PACK_HEADS = f"SELECT id, epoch, packs, size, sealed, {ERA} FROM memwarden.repositories_of($1, $2)"
_EPOCHS = """
SELECT epoch FROM memwarden.repositories JOIN unnest($1::text[], $2::uuid[]) w (org, id)
USING (org, id)"""


class PostgresGitPacks:
    def __init__(self, database: PostgresDatabase) -> None:
        self._database = database
        self.era = ""

    async def pack_head(self, permit: Permit, scopes: Sequence[Scope]) -> list[PackHead | None]:
        found = await self._database.fetch(
            _PACK_HEADS, rls_claims(permit), [scope.id for scope in scopes]
        )
        self.era = found[0][-1] if found else self.era
        by_id = {row[0].bytes: PackHead(*row[1:-1]) for row in found}
        return [by_id.get(scope.id.bytes) for scope in scopes]

    async def packs(
        self, permit: Permit, scope: Scope, pack_head: PackHead, after: int
    ) -> list[bytes]:
        sql = "SELECT memwarden.packs_of($1, $2, $3, $4, $5, $6)"
        place = (scope.org, scope.id, pack_head.epoch, after, pack_head.packs)
        return [
            data
            for (data,) in await self._database.fetch(sql, rls_claims(permit), *place, patience=3)
        ]

    async def clients(self, permit: Permit) -> list[Scope]:
        sql = f"SELECT {_SCOPE} FROM memwarden.client_repositories($1)"
        return [scope_of(row) for row in await self._database.fetch(sql, rls_claims(permit))]

    async def scopes(self, org: str) -> list[Scope]:
        sql = f"SELECT {_SCOPE} FROM memwarden.repositories WHERE org = $1 ORDER BY id"
        async with self._database.as_operator() as connection:
            return [scope_of(row) for row in await connection.fetch(sql, org)]

    async def epochs(self, scopes: Sequence[Scope]) -> set[str]:
        orgs, ids = [scope.org for scope in scopes], [scope.id for scope in scopes]
        async with self._database.as_operator() as connection:
            return {epoch for (epoch,) in await connection.fetch(_EPOCHS, orgs, ids)}

    async def encryption_states(self, memory: str) -> set[bool]:
        sql = "SELECT DISTINCT sealed FROM memwarden.repositories WHERE memory = $1 AND size > 0"
        async with self._database.as_operator() as connection:
            return {sealed for (sealed,) in await connection.fetch(sql, memory)}
