"""The audit records of items that a store deletes though no caller asked it to."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple
from uuid import NAMESPACE_OID, uuid5

from memwarden.domain.decision import AuditRecord
from memwarden.domain.scope import Scope
from memwarden.domain.values import Json, Micros

MADE_BY = ("principal", "context")
"""The details that an eviction's record shares with its write's."""


class Cause(StrEnum):
    """Each is the `operation` of its records."""

    EXPIRE = "expire"
    EVICT = "evict"


class Deletion(NamedTuple):
    cause: Cause
    scope: Scope
    item_id: str


def audit_records(
    deleted: Iterable[Deletion], now: Micros, write: Sequence[AuditRecord] = ()
) -> list[AuditRecord]:
    """One for each cause and scope. `write` has the records of the write that needed the room.

    The same arguments give the same ids, so that records which are stored twice are kept once.
    """
    grouped: dict[tuple[Cause, Scope], list[str]] = {}
    for cause, scope, item_id in deleted:
        grouped.setdefault((cause, scope), []).append(item_id)
    records = []
    for (cause, scope), ids in grouped.items():
        details: dict[str, Json] = {
            # An auditor who is bound to a client sees only the records that name it.
            "principal": {"org": scope.org, "client": scope.client},
            "memory": scope.memory,
            "operation": cause.value,
            "scope": [{"tier": scope.tier.value, "owner": scope.owner}],
            "items": ids,
        }
        if write:
            details["caused_by"] = write[-1].id
        if cause is Cause.EVICT:
            details["evicted"] = ids
            if write:
                made_by = write[-1].details
                details |= {key: made_by[key] for key in MADE_BY if key in made_by}
        record_id = uuid5(NAMESPACE_OID, f"{cause} {ids[0]} {now}")
        records.append(AuditRecord(str(record_id), scope.org, now, details))
    return records
