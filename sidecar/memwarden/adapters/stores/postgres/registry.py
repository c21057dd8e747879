"""The registry of Memories in a PostgreSQL home database. Leases go by the server's clock."""

from collections.abc import Collection, Sequence

from memwarden.adapters.stores import registry_rows as rows
from memwarden.adapters.stores.postgres.database import Database
from memwarden.adapters.stores.postgres.pool import Connection
from memwarden.domain.remembered import Entry, Location

_SERVED = """EXISTS (
    SELECT FROM memwarden.memory_leases l WHERE l.digest = m.digest AND l.expire_time > now()
)"""
_ENTRIES = (
    f"SELECT {rows.ENTRY_COLUMNS}, {_SERVED} FROM memwarden.memories m ORDER BY added, digest"
)
_AUDIT_BACKENDS = f"SELECT {rows.LOCATION_COLUMNS} FROM memwarden.audit_backends"
# In one order, so that sidecars that start together don't deadlock.
_ADD = f"""
INSERT INTO memwarden.memories AS m ({rows.ENTRY_COLUMNS})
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


async def read(connection: Connection) -> tuple[list[Entry], list[Location]]:
    """As the operator."""
    entries = [rows.entry_of(row) for row in await connection.fetch(_ENTRIES)]
    return entries, [rows.location_of(row) for row in await connection.fetch(_AUDIT_BACKENDS)]


class PostgresRegistry:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self) -> tuple[list[Entry], list[Location]]:
        async with self._database.as_operator() as connection:
            return await read(connection)

    async def lease(self, sidecar: str, entries: Sequence[Entry], seconds: float) -> None:
        digests = [entry.digest for entry in entries]
        async with self._database.as_operator() as connection:
            if entries:
                await connection.execute(_ADD, *zip(*map(rows.entry_row, entries), strict=True))
                await connection.execute(_LEASE, sidecar, digests, seconds)
            await connection.execute(_RELEASE, sidecar, digests)

    async def forget(self, digests: Collection[str]) -> None:
        sql = f"DELETE FROM memwarden.memories m WHERE digest = ANY ($1::text[]) AND NOT {_SERVED}"
        await self._run(sql, list(digests))

    async def add_audit_backend(self, location: Location) -> None:
        sql = "INSERT INTO memwarden.audit_backends VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
        await self._run(sql, *rows.location_row(location))

    async def forget_audit_backend(self, location: Location) -> None:
        sql = f"DELETE FROM memwarden.audit_backends WHERE ({rows.LOCATION_COLUMNS}) = ($1, $2, $3)"
        await self._run(sql, *rows.location_row(location))

    async def _run(self, sql: str, *arguments: object) -> None:
        async with self._database.as_operator() as connection:
            await connection.execute(sql, *arguments)
