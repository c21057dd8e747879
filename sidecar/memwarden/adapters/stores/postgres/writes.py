"""Commits, with the audit records of whatever they delete to make room."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import orjson

from memwarden.adapters.stores.deletions import Cause, Deletion, audit_records
from memwarden.adapters.stores.postgres.database import Database, NeedsTransaction, ScopeFull
from memwarden.adapters.stores.postgres.work import APPEND_AUDIT, Work, audit_json
from memwarden.domain.audit_seal import Notary
from memwarden.domain.decision import AuditRecord
from memwarden.domain.priority import large_write
from memwarden.domain.records import Commit, Full, Permit
from memwarden.domain.scope import Scope

_MOST_FULL_SCOPES = 10_000
_LARGE_ROWS = 2000  # building the arguments for more would hold up the event loop


class Writer:
    """A commit is one statement, unless it evicts items or takes the place of expired ones.

    Only the sidecar can seal a record of those, so that takes a transaction of several.
    """

    def __init__(self, database: Database, notary: Notary) -> None:
        self._database = database
        self._notary = notary
        self._full: set[Scope] = set()
        """Where the last commit evicted, so that the next one likely will."""

    async def commit(self, permit: Permit, commit: Commit) -> list[int]:
        rows = sum(20 + (len(index.terms) if index else 0) for _, index in commit.changes)
        if rows < _LARGE_ROWS:
            return await self._commit(permit, commit, large=False)
        async with large_write():
            return await self._commit(permit, commit, large=True)

    async def _commit(self, permit: Permit, commit: Commit, *, large: bool) -> list[int]:
        scopes = {change.item.scope for change, _ in commit.changes}
        with self._notary.storing(commit.audit) as sealed:
            given = permit, replace(commit, audit=sealed)
            work, statement = await asyncio.to_thread(_built, *given) if large else _built(*given)
            try:
                versions, records = await self._write(permit, work, statement, scopes, commit.audit)
            except ScopeFull as full:
                scope_id, room = full.args
                raise Full(next(s for s in scopes if str(s.id) == scope_id), int(room)) from None
        self._notary.stored(records)
        return work.in_given_order(versions)

    async def _write(
        self,
        permit: Permit,
        work: Work,
        statement: tuple[Any, ...],
        scopes: set[Scope],
        audit: Sequence[AuditRecord],
    ) -> tuple[list[int], Sequence[AuditRecord]]:
        """The versions, and the records of what it deleted."""
        sql, *arguments = statement
        if self._full.isdisjoint(scopes):
            try:
                [(versions,)] = await self._database.fetch(sql, *arguments, patience=work.patience)
            except NeedsTransaction:
                pass
            else:
                return versions, ()
        by_id = {str(scope.id): scope for scope in scopes}
        async with self._database.transaction() as connection:
            [(_, versions, listed)] = await connection.fetch(
                "SELECT set_config('memwarden.deleted', '[]', true), "
                f"{sql.removeprefix('SELECT ')}, current_setting('memwarden.deleted')",
                *arguments,
                timeout=self._database.timeout * work.patience,
            )
            deleted = [
                Deletion(Cause(cause), by_id[scope], item_id)
                for cause, scope, item_id in orjson.loads(listed)
            ]
            if records := audit_records(deleted, permit.now, audit):
                await connection.execute(APPEND_AUDIT, audit_json(self._notary.sealed(records)))
        if len(self._full) > _MOST_FULL_SCOPES:
            self._full.clear()
        self._full -= scopes
        self._full |= {each.scope for each in deleted if each.cause is Cause.EVICT}
        return versions, records


def _built(permit: Permit, commit: Commit) -> tuple[Work, tuple[Any, ...]]:
    work = Work(commit, permit.memory)
    return work, work.statement(permit)
