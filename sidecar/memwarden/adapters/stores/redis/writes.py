"""Commits, whose audit records go to another database and so can't share their transaction."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from memwarden.adapters.stores import postings
from memwarden.adapters.stores.deletions import MADE_BY, Cause, Deletion, audit_records
from memwarden.adapters.stores.redis import encoding
from memwarden.adapters.stores.redis.server import Effect, Server
from memwarden.domain.decision import AuditRecord
from memwarden.domain.errors import Unavailable
from memwarden.domain.memory import Memory
from memwarden.domain.records import (
    REMOVALS_KEPT,
    AuditSink,
    Change,
    Commit,
    Conflict,
    Full,
    Index,
    Receipt,
)
from memwarden.domain.scope import Scope
from memwarden.domain.values import Micros

log = logging.getLogger(__name__)


class Writer:
    def __init__(self, server: Server, audit: AuditSink) -> None:
        self._server = server
        self._audit = audit

    async def commit(self, now: Micros, work: Commit, memory: Memory | None) -> list[int]:
        """Without a `memory`, each scope stays watched or not as it was."""
        scopes = {change.item.scope.id.hex: change.item.scope for change, _ in work.changes}
        only_removes = work.changes and all(change.remove for change, _ in work.changes)
        effect = Effect.SHRINKS if only_removes else Effect.GROWS
        request: dict[str, object] = {
            "now": str(now),
            "removals_kept": REMOVALS_KEPT,
            "scopes": [encoding.scope_entry(scope) for scope in scopes.values()],
            "receipt": _receipt(work.receipt) if work.receipt else False,
        }
        if memory:
            request |= {"watched": memory.type.is_watched, "evicts": memory.type.evicts}
            request["max_items"] = False if memory.max_items is None else memory.max_items

        outlines = [_outline(*each) for each in work.changes]
        if work.audit:
            # Asked first, so that only a lost race leaves the record of a write that wasn't made.
            _heed(await self._server.run(effect, "rehearse", changes=outlines, **request), scopes)
            await self._audit.append_audit(work.audit)
            request["write"] = _attribution(work.audit[-1])
        changes = [
            outline | _substance(*each)
            for outline, each in zip(outlines, work.changes, strict=True)
        ]
        answer = await self._server.run(effect, "commit", changes=changes, **request)
        versions, unaudited = _heed(answer, scopes)
        try:
            await self.audit_deletions(unaudited)
        except Unavailable:
            # The write is made and audited. To refuse it now would only have it made twice.
            log.warning("what a write evicted is left for a sweep to audit")
        return [int(version) for version in versions]

    async def audit_deletions(self, entry: bytes | None) -> None:
        """Turns a script's list of what it expired or evicted into records, and removes it."""
        if entry is None:
            return
        listed = orjson.loads(entry)
        now, write = int(listed["time"]), []
        if "write" in listed:
            write_id, details = orjson.loads(listed["write"])
            write.append(AuditRecord(write_id, "", now, details))
        deleted = [
            Deletion(Cause(cause), encoding.scope_of(listing.encode()), item_id)
            for cause, listing, item_id in listed["deleted"]
        ]
        await self._audit.append_audit(audit_records(deleted, now, write))
        await self._server.run(Effect.SHRINKS, "audited", entry=entry.decode())


def _attribution(record: AuditRecord) -> str:
    """What an eviction's record takes from its write's. Lua keeps a string intact."""
    details = {key: value for key, value in record.details.items() if key in MADE_BY}
    return orjson.dumps([record.id, details]).decode()


def _heed(answer: Sequence[Any], scopes: Mapping[str, Scope]) -> Sequence[Any]:
    verdict, *rest = answer
    if verdict == b"conflict":
        raise Conflict
    if verdict == b"full":
        raise Full(scopes[rest[0].decode()], rest[1])
    return rest


def _outline(change: Change, index: Index | None) -> dict[str, object]:
    """Enough to tell whether the change can be made. A removal has no stub."""
    item = change.item
    expected = False if change.expected is None else str(change.expected)
    outline: dict[str, object] = {"scope": item.scope.id.hex, "id": item.id, "expected": expected}
    if change.since is not None:
        outline["since"] = str(change.since)
    if change.remove:
        return outline
    names = {"key": item.key, "fingerprint": item.fingerprint}
    return outline | {
        "names": [f"{kind}:{name}" for kind, name in names.items() if name],
        "terms": index is not None,
        "card": change.writes_card,
        "stub": {
            "position": encoding.position(*item.position),
            "session": encoding.tag(item.session_id),
            "expiry": False if item.expire_time is None else str(item.expire_time),
            "length": postings.length_of(index.terms) if index else 0,
            "sealed": item.sealed,
        },
    }


def _substance(change: Change, index: Index | None) -> dict[str, object]:
    if change.remove:
        return {}
    return {
        "body": encoding.body(change.item),
        "deadline": encoding.deadline(change.item.expire_time),
        "terms": index is not None
        and {term: min(count, postings.MOST_FREQUENCY) for term, count in index.terms.items()},
    }


def _receipt(receipt: Receipt) -> dict[str, object]:
    expiry = str(receipt.expire_time)
    # Outcomes stay a string, so that the script can read the expiry whatever they hold.
    outcomes = orjson.dumps(receipt.outcomes).decode()
    body = {"digest": receipt.digest, "outcomes": outcomes, "expire_time": expiry}
    return {
        "id": receipt.id,
        "expiry": expiry,
        "deadline": encoding.deadline(receipt.expire_time),
        "body": orjson.dumps(body).decode(),
    }
