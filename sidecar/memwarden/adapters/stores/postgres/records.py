"""Reads and writes items, as the caller whom a Permit names."""

from collections.abc import Sequence
from uuid import UUID

import orjson

from memwarden.adapters.stores import rows
from memwarden.adapters.stores.postgres import facets
from memwarden.adapters.stores.postgres.database import Database
from memwarden.adapters.stores.postgres.searches import Searches
from memwarden.adapters.stores.postgres.work import audit_json, who
from memwarden.adapters.stores.postgres.writes import Writer
from memwarden.domain.audit_seal import Notary
from memwarden.domain.decision import AuditRecord
from memwarden.domain.embedding import Model, Vectors
from memwarden.domain.items import Item
from memwarden.domain.records import (
    Commit,
    Keywords,
    Match,
    Permit,
    Probe,
    Receipt,
    Removal,
    Sample,
    Span,
)
from memwarden.domain.scope import Scope

_PLACE = len(rows.ITEM_COLUMNS)
_PLACED = f"(item).*, {', '.join(f'(home).{column}' for column in rows.SCOPE_COLUMNS)}"
_FIRST, _LAST = (-(2**63), UUID(int=0)), (2**63 - 1, UUID(int=0))


class PostgresRecords:
    def __init__(self, database: Database, notary: Notary, vector_cache: int) -> None:
        self.notary = notary
        self._database = database
        self._writer = Writer(database, notary)
        self.searches = Searches(database, vector_cache)
        self.wrote_vectors = True
        """Whether a scope may have grown since somebody last reset this."""

    async def get(self, permit: Permit, ids: Sequence[str]) -> list[Item]:
        if not ids:
            return []
        sql = f"SELECT {_PLACED} FROM memwarden.items_by_id($1, $2, $3)"
        found = await self._database.fetch(sql, who(permit), permit.now, ids)
        return [rows.placed_item_of(row) for row in found]

    async def by_key(self, permit: Permit, keys: Sequence[tuple[Scope, str]]) -> list[Item]:
        return await self._by_name(permit, keys, fingerprints=False)

    async def by_fingerprint(
        self, permit: Permit, fingerprints: Sequence[tuple[Scope, str]]
    ) -> list[Item]:
        return await self._by_name(permit, fingerprints, fingerprints=True)

    async def _by_name(
        self, permit: Permit, names: Sequence[tuple[Scope, str]], *, fingerprints: bool
    ) -> list[Item]:
        scopes = list(dict.fromkeys(scope for scope, _ in names))
        places = {scope: place for place, scope in enumerate(scopes)}
        found = await self._database.fetch(
            "SELECT * FROM memwarden.items_by_name($1, $2, $3, $4, $5, $6)",
            *_where(permit, scopes),
            [places[scope] for scope, _ in names],
            [name for _, name in names],
            fingerprints,
        )
        return [rows.item_of(row, scopes[row[_PLACE]]) for row in found]

    async def page(self, permit: Permit, span: Span, limit: int) -> list[Item]:
        direction = "ASC" if span.oldest_first else "DESC"
        found = await self._database.fetch(
            "SELECT * FROM memwarden.page($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) "
            f'ORDER BY create_time {direction}, id COLLATE "C" {direction} LIMIT $10',
            *_where(permit, span.scopes),
            *facets.compiled(span.filter),
            span.oldest_first,
            *(span.after or (_FIRST if span.oldest_first else _LAST)),
            span.session_id,
            limit,
        )
        return [rows.item_of(row, span.scopes[row[_PLACE]]) for row in found]

    async def by_keyword(self, permit: Permit, probe: Probe, keywords: Keywords) -> list[Match]:
        return await self.searches.by_keyword(permit, probe, keywords)

    async def sample(self, permit: Permit, scopes: Sequence[Scope], counts: Keywords) -> Sample:
        return await self.searches.sample(permit, scopes, counts)

    async def by_vector(
        self, permit: Permit, probe: Probe, vector: Vectors, model: Model, floor: float
    ) -> list[Match]:
        return await self.searches.by_vector(permit, probe, vector, model, floor)

    async def receipt(self, permit: Permit, receipt_id: str) -> Receipt | None:
        sql = "SELECT digest, outcomes, expire_time FROM memwarden.receipt_of($1, $2, $3)"
        found = await self._database.fetch(sql, who(permit), permit.now, receipt_id)
        return next((Receipt(receipt_id, r[0], orjson.loads(r[1]), r[2]) for r in found), None)

    async def count(self, permit: Permit) -> int:
        sql = "SELECT memwarden.live_count($1, $2)"
        return int((await self._database.fetch(sql, who(permit), permit.now))[0][0])

    async def clock(self, permit: Permit, scope: Scope) -> int:
        sql = "SELECT memwarden.clock_of($1, $2)"
        return int((await self._database.fetch(sql, who(permit), [scope.id]))[0][0])

    async def changes(
        self, permit: Permit, scope: Scope, after: int, limit: int
    ) -> list[Item | Removal]:
        sql = "SELECT * FROM memwarden.changes($1, $2, $3, $4)"
        return [
            Removal(row["id"], row["version"]) if row["key"] is None else rows.item_of(row, scope)
            for row in await self._database.fetch(sql, who(permit), [scope.id], after, limit)
        ]

    async def commit(self, permit: Permit, commit: Commit) -> list[int]:
        versions = await self._writer.commit(permit, commit)
        self.wrote_vectors |= any(i and i.vectors is not None for _, i in commit.changes)
        return versions

    async def append_audit(self, records: Sequence[AuditRecord]) -> None:
        with self.notary.storing(records) as sealed:
            await self._database.fetch("SELECT memwarden.append_audit($1)", audit_json(sealed))


def _where(permit: Permit, scopes: Sequence[Scope]) -> tuple[str, int, list[UUID]]:
    return who(permit), permit.now, [scope.id for scope in scopes]
