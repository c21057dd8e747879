"""What an auditor can ask for. Each request passes the gate, and has a record of its own."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import Any
from uuid import UUID

import orjson

from memwarden.audit.chain import (
    EARLIEST,
    LATEST,
    LEAST_ID,
    AuditDatabase,
    AuditSigner,
    AuditStore,
    Head,
)
from memwarden.audit.query import (
    MOST_BUCKETS,
    REPLY_BYTES,
    LocatedRow,
    Selection,
    Summary,
    Tail,
    newest_first,
    unreachable,
)
from memwarden.audit.sealer import Sealer
from memwarden.audit.verify import AuditFault, AuditFinding, ChainVerifier, SavedHead
from memwarden.core.errors import Forbidden, Invalid, NotFound, Unavailable
from memwarden.core.fairness import Slots
from memwarden.core.memory import Memory
from memwarden.core.principal import AUDITOR, PLATFORM, Context, Principal
from memwarden.core.records import WriteConflict
from memwarden.core.values import SECOND, Json, Micros, instant_of, rfc3339
from memwarden.gate.call import Call
from memwarden.gate.gate import Gate
from memwarden.gate.policy_input import ReadRequest

_PAGE, _LARGEST_PAGE = 50, 200
_SCANNED_FOR_A_PAGE = 20_000
_MOST_FINDINGS = 1000
_MOST_SAVED_HEADS = 1000
_MOST_STREAMS = 64
_POLL_SECONDS = 0.5
_DAY: Micros = 86_400 * SECOND


@dataclass(frozen=True, slots=True)
class Trail:
    """The log's parts, as the sidecar has put them together."""

    databases: Callable[[str], Sequence[AuditDatabase]]
    """Of an org."""
    signer: AuditSigner
    sealer: Sealer
    flush: Callable[[], Awaitable[object]]
    reload_keys: Callable[[], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Auditor:
    caller: Principal
    context: Context
    operator: bool
    """Asks for the records of operator commands, which belong to no org."""

    @property
    def org(self) -> str:
        return "" if self.operator else self.caller.org


@dataclass(frozen=True, slots=True)
class Records:
    found: Sequence[LocatedRow]
    token: str
    gaps: dict[str, str]


@dataclass(frozen=True, slots=True)
class Progress:
    checked: int
    total: int
    findings: Sequence[AuditFinding]
    finding_count: int
    done: bool = False
    heads: Sequence[tuple[str, Head]] = ()
    gaps: dict[str, str] = field(default_factory=dict)
    key_is_secret: bool = False


class Audit:
    def __init__(self, gate: Gate, trail: Trail) -> None:
        self._gate = gate
        self._trail = trail
        self._streams = Slots(_MOST_STREAMS)

    async def page(self, auditor: Auditor, selection: Selection, size: int, token: str) -> Records:
        if not 0 <= size <= _LARGEST_PAGE:
            raise Invalid("page_size", f"must be from 0 to {_LARGEST_PAGE}", limit=_LARGEST_PAGE)
        selection = replace(selection, client=auditor.caller.client)
        bound: Json = ["audit_list", auditor.org, astuple(selection)]
        time, name = self._opened("page_token", token, bound) or (selection.until, LEAST_ID)
        await self._admit(auditor, "audit_list")
        databases = self._trail.databases(auditor.org)
        gaps, scanned, used = unreachable(databases), 0, 0
        found: list[LocatedRow] = []
        scan = newest_first(databases, auditor.org, selection.since, (time, name), gaps)
        async with contextlib.aclosing(scan):
            async for each in scan:
                wanted = selection.holds(each.row)
                is_full = len(found) == (size or _PAGE) or used > REPLY_BYTES
                if (wanted and is_full) or scanned == _SCANNED_FOR_A_PAGE:
                    return Records(found, self._gate.keys.make_token([time, name], bound), gaps)
                (time, name), scanned = each.row.position, scanned + 1
                if wanted:
                    found.append(each)
                    used += len(orjson.dumps(each.row.details))
        return Records(found, "", gaps)

    async def one(self, auditor: Auditor, decision_id: str) -> LocatedRow:
        try:
            decision_id = str(UUID(decision_id))
        except ValueError:
            raise Invalid("decision_id", "must be a decision's id, which is a UUID") from None
        await self._admit(auditor, "audit_get")
        databases = self._trail.databases(auditor.org)
        selection = Selection(client=auditor.caller.client)
        gaps = unreachable(databases)
        for name, store in _reachable(databases):
            with _noting_outage(name, gaps):
                for row in filter(selection.holds, await store.by_id(auditor.org, decision_id)):
                    return LocatedRow(name, row)
        if gaps:
            message = f"the record may be in {', '.join(gaps)}, which can't be reached"
            raise Unavailable(message, reason="STORE_UNAVAILABLE")
        raise NotFound("no such audit record")

    async def summary(
        self, auditor: Auditor, selection: Selection, width: Micros | None
    ) -> Summary:
        end = self._gate.clock() if selection.until == LATEST else instant_of(selection.until) or 0
        start = end - _DAY if selection.since == EARLIEST else instant_of(selection.since) or 0
        if not 0 <= start < end:
            raise Invalid("filter.start_time", "must be from 1970 on, and before the end")
        if width is None:
            width = -((start - end) // 24)
        if width <= 0 or width * MOST_BUCKETS < end - start:
            problem = f"must divide the span into at most {MOST_BUCKETS} buckets"
            raise Invalid("bucket", problem, limit=MOST_BUCKETS)
        await self._admit(auditor, "audit_summary")
        selection = replace(selection, client=auditor.caller.client)
        databases = self._trail.databases(auditor.org)
        summary = Summary(start, end, min(width, end - start), unreachable(databases))
        before = rfc3339(end), LEAST_ID
        async for each in newest_first(
            databases, auditor.org, rfc3339(start), before, summary.gaps
        ):
            if selection.holds(each.row):
                summary.add(each.row)
        return summary

    async def tail(
        self, auditor: Auditor, selection: Selection, cursor: str
    ) -> AsyncGenerator[Records]:
        """Audited when it starts and when the policies change, never for what it sends."""
        org, selection = auditor.org, replace(selection, client=auditor.caller.client)
        bound: Json = ["audit_tail", org, selection.client]
        resumed = self._opened("cursor", cursor, bound)
        with self._streaming(auditor):
            revision = (await self._admit(auditor, "audit_tail")).policy_set.revision
            from_now = selection.since == EARLIEST
            began = rfc3339(self._gate.clock()) if from_now else selection.since
            tail = Tail(org, selection, self._trail.signer, *(resumed or [began]))
            gaps = unreachable(self._trail.databases(org))
            if from_now and not resumed:
                for name, store in _reachable(self._trail.databases(org)):
                    with _noting_outage(name, gaps):
                        await self._trail.sealer.link(store, org)
                        await tail.skip_to_end(name, store)

            def reply(found: Sequence[LocatedRow]) -> Records:
                token = self._gate.keys.make_token([tail.began, tail.cursors], bound)
                return Records(found, token, gaps)

            yield reply([])
            while True:
                if self._call(auditor, "audit_tail").policy_set.revision != revision:
                    revision = (await self._admit(auditor, "audit_tail")).policy_set.revision
                databases, reported, behind = self._trail.databases(org), gaps, False
                gaps = unreachable(databases)
                for name, store in _reachable(databases):
                    found: list[LocatedRow] = []
                    with _noting_outage(name, gaps):
                        found, more = await tail.step(name, store, gaps)
                        behind |= more
                    if found:
                        yield reply(found)
                if gaps != reported:
                    yield reply([])
                await asyncio.sleep(0 if behind else _POLL_SECONDS)

    async def verify(
        self, auditor: Auditor, saved: Sequence[SavedHead]
    ) -> AsyncGenerator[Progress]:
        if len(saved) > _MOST_SAVED_HEADS:
            raise Invalid(
                "heads", f"is over the limit of {_MOST_SAVED_HEADS}", limit=_MOST_SAVED_HEADS
            )
        with self._streaming(auditor):
            await self._admit(auditor, "audit_verify")
            await self._trail.reload_keys()
            databases, walks = self._trail.databases(auditor.org), []
            gaps = unreachable(databases)
            for name, store in _reachable(databases):
                # Records that can't be linked are still checked, by their own seals.
                with contextlib.suppress(Unavailable, WriteConflict, TypeError):
                    await self._trail.sealer.link(store, auditor.org)
                with _noting_outage(name, gaps):
                    walk = ChainVerifier(name, store, self._trail.signer, auditor.org)
                    await walk.begin()
                    walks.append(walk)
            total = sum(max(walk.head.number - walk.head.floor, 0) for walk in walks)
            chains, count = {walk.head.chain for walk in walks}, 0

            def progress(found: Sequence[AuditFinding]) -> Progress:
                nonlocal count
                room, count = max(_MOST_FINDINGS - count, 0), count + len(found)
                checked = sum(each.checked for each in walks)
                return Progress(checked, max(total, checked), found[:room], count)

            for walk in walks:
                with _noting_outage(walk.name, gaps):
                    async for found in walk.run([m for m in saved if m.chain == walk.head.chain]):
                        yield progress(found)
            lost = (m for m in saved if m.chain not in chains and m.store not in gaps)
            gone = [_gone(each, databases) for each in lost]
            heads = [(walk.name, walk.head) for walk in walks if walk.head.chain]
            secret = self._trail.signer.is_secret
            yield replace(progress(gone), done=True, heads=heads, gaps=gaps, key_is_secret=secret)

    async def _admit(self, auditor: Auditor, operation: str) -> Call:
        async with self._gate.deciding(self._call(auditor, operation)) as builder:
            if auditor.operator:
                builder.note("scope", {"tier": "operator", "owner": ""})
            _check_role(auditor, operation)
            await (await self._gate.reading(builder, ReadRequest())).release([])
        await self._trail.flush()  # so that the answer covers every call before this one
        return builder.call

    def _call(self, auditor: Auditor, operation: str) -> Call:
        return self._gate.call_on(auditor.caller, Memory("*", "*"), auditor.context, operation)

    def _opened(self, name: str, token: str, bound: Json) -> Any:
        payload = self._gate.keys.open(token, bound) if token else None
        if token and payload is None:
            raise Invalid(name, "is damaged, or was issued for another request or caller")
        return payload

    def _streaming(self, auditor: Auditor) -> contextlib.AbstractContextManager[None]:
        return self._streams.holding(auditor.caller, "audit streams", "TOO_MANY_STREAMS")


def _check_role(auditor: Auditor, operation: str) -> None:
    caller = auditor.caller
    if AUDITOR not in caller.roles:
        problem = "the audit log needs the role `auditor`"
    elif auditor.operator and (PLATFORM not in caller.roles or caller.client):
        problem = "operators' records also need the role `platform`, and no `client`"
    elif caller.client and operation == "audit_verify":
        problem = "a chain spans the whole org, so a caller with a `client` can't verify it"
    else:
        return
    raise Forbidden(problem, reason="OUT_OF_REACH")


def _gone(saved: SavedHead, databases: Sequence[AuditDatabase]) -> AuditFinding:
    message = "an exported head's whole chain is gone"
    if all(database.name != saved.store for database in databases):
        message = "an exported head is of this store, which no manifest on this sidecar names"
    return AuditFinding(saved.store, AuditFault.TRUNCATED, message, saved.number)


def _reachable(databases: Sequence[AuditDatabase]) -> list[tuple[str, AuditStore]]:
    return [(database.name, database.store) for database in databases if database.store]


@contextlib.contextmanager
def _noting_outage(name: str, gaps: dict[str, str]) -> Iterator[None]:
    """A store that fails is named in the answer, which the others still give."""
    try:
        yield
    except Unavailable as outage:
        gaps[name] = outage.message
