"""Statements that all see the database as it was at one moment."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, Protocol

from memwarden.adapters.stores.postgres.database import Database


class Source(Protocol):
    """The Database, or a snapshot of it."""

    async def fetch(self, sql: str, /, *arguments: object) -> list[Any]: ...


@contextlib.asynccontextmanager
async def snapshot_of(database: Database) -> AsyncIterator[Source]:
    """It holds a connection, so nothing within it may ask the pool for another."""
    async with database.snapshot() as connection:

        class Snapshot:
            async def fetch(self, sql: str, /, *arguments: object) -> list[Any]:
                return list(await connection.fetch(sql, *arguments, timeout=database.timeout))

        yield Snapshot()
