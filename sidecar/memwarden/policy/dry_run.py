"""Takes a hypothetical call through the gate, and tells what happened at each step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast
from uuid import UUID

import orjson

from memwarden.cards.vocabulary import Vocabulary
from memwarden.core import validation
from memwarden.core.analysis import Analyser
from memwarden.core.decision import Decision, Denied, Hook, Reason, Verdict
from memwarden.core.erasure import DataSubject, subject_for
from memwarden.core.errors import Forbidden, Invalid, Refusal
from memwarden.core.items import Author, Draft, Item, Origin, earliest
from memwarden.core.principal import Context, Principal
from memwarden.core.reach import Reach
from memwarden.core.records import (
    Change,
    Embedding,
    Keywords,
    Match,
    Matches,
    Permit,
    Probe,
    RecordStore,
    Transaction,
)
from memwarden.core.scopes import Scope, Tier
from memwarden.core.validation import MIB, NAME_BYTES, Limits, check_draft, check_fields, check_text
from memwarden.core.values import SECOND, Fields, Micros
from memwarden.gate.call import Call, DecisionBuilder
from memwarden.gate.dry_run import DryRunGate, GuardianAnswer, TracedEvaluation
from memwarden.gate.gate import Gate
from memwarden.gate.policy_input import ReadRequest
from memwarden.learning.merge_items import ItemMerger
from memwarden.learning.sharing import Fallback, ShareRequest, Sharing
from memwarden.memory.cards import Cards
from memwarden.memory.changes import Delete, ItemName, Update, UpdateRequest
from memwarden.memory.indexer import Indexer
from memwarden.memory.replies import no_such_item
from memwarden.memory.retries import WriteRetries
from memwarden.memory.store import Store
from memwarden.policy.status import check_oversees

# A hypothetical call, and the stored items that it is supposed to meet.

_FILE_WRITES = ("write_files", "delete_file", "revert", "purge", "push")
_FILE_READS = (
    "read_file",
    "list_files",
    "search_files",
    "turn_context",
    "history",
    "diff",
    "fetch",
)
WRITES = ("store", "update", "delete", "erase", *_FILE_WRITES)
ITEMLESS_READS = ("get_memory", "list_memories", "explain")
READS = ("search", "get", "list", "watch", *_FILE_READS, *ITEMLESS_READS)

_OPERATION = re.compile(r"[a-z][a-z0-9_]{0,63}")
_RESULTS_BYTES = MIB
_LATEST = 7_258_118_400 * SECOND  # the year 2200; Rego's clock ends soon after


@dataclass(frozen=True, slots=True)
class HypotheticalItem:
    """A stored item, described as far as matters. What is empty is filled in from the call."""

    id: str = ""
    key: str = ""
    tier: Tier | None = None
    owner: str = ""
    content: str = ""
    fields: Fields = field(default_factory=dict)
    origin: Origin | None = None
    author_user: str = ""
    author_agent: str = ""
    version: int = 0
    create_time: Micros | None = None
    expire_time: Micros | None = None
    session_id: str = ""

    def item(self, call: Call, number: int, prefix: str, limits: Limits) -> Item:
        for name in ("id", "key", "owner", "author_user", "author_agent", "session_id"):
            check_text(prefix + name, getattr(self, name), NAME_BYTES)
        _check_time(f"{prefix}create_time", self.create_time)
        _check_time(f"{prefix}expire_time", self.expire_time)
        validation.check_version(f"{prefix}version", self.version)
        author = Author.of(call.principal)
        if self.author_user or self.author_agent:
            author = replace(author, user=self.author_user, agent=self.author_agent)
        created = call.now if self.create_time is None else self.create_time
        return Item(
            id=self.id or str(UUID(int=number)),
            scope=self._scope(call, author, prefix),
            key=self.key,
            content=check_text(f"{prefix}content", self.content, limits.content_bytes),
            fields=check_fields(f"{prefix}fields", self.fields, limits),
            origin=self.origin or (Origin.AGENT_GENERATED if author.agent else Origin.USER_INPUT),
            author=author,
            pii=(),
            version=self.version or 1,
            create_time=created,
            update_time=created,
            expire_time=self.expire_time,
            session_id=self.session_id,
        )

    def _scope(self, call: Call, author: Author, prefix: str) -> Scope:
        """The named owner's, the author's in a private tier, and else the principal's."""
        memory, holder = call.memory, call.principal
        reached = [scope.tier for scope in call.reach.readable()]
        tier = self.tier or (reached or memory.tiers)[0]
        if tier not in memory.tiers:
            raise Invalid(f"{prefix}tier", f"must be one of {', '.join(memory.tiers)}")
        match tier:
            case Tier.TEAM if self.owner:
                holder = replace(holder, teams=(self.owner,))
            case Tier.CLIENT if self.owner:
                holder = replace(holder, client=self.owner)
            case Tier.WORKER if self.owner:
                holder = replace(holder, agent=self.owner)
            case _ if self.owner:
                raise Invalid(
                    f"{prefix}owner", f"names a team, client or agent; the tier is {tier}"
                )
            case Tier.PERSONAL | Tier.EXECUTION:
                holder = replace(holder, user=author.user or holder.user)
        scopes = Reach(holder, replace(memory, readable_by=None), call.context).readable([tier])
        return scopes[0] if scopes else Scope(memory.id, holder.org, tier)  # somebody else's


@dataclass(frozen=True, slots=True)
class HypotheticalCall:
    principal: Principal
    memory: str = ""
    context: Context = field(default_factory=Context)
    time: Micros | None = None
    operation: str = ""
    hook: Hook | None = None
    draft: Draft | None = None
    request: ReadRequest = field(default_factory=ReadRequest)
    existing: HypotheticalItem | None = None
    results: Sequence[HypotheticalItem] = ()

    def completed(self, limits: Limits) -> "HypotheticalCall":
        """With its operation and hook. Raises Invalid for a call that nobody could even send."""
        implied = "store" if self.draft else "search" if self.request.query else "list"
        operation = self.operation or implied
        if not _OPERATION.fullmatch(operation):
            raise Invalid("operation", "must be a name in lower snake case, such as store")
        writes = operation in WRITES or (operation not in READS and (self.draft or self.existing))
        hook = self.hook or (Hook.STORE if writes else Hook.RETRIEVAL)
        _check_time("time", self.time)
        principal = _checked_principal(self.principal, limits)
        trial = replace(self, principal=principal, operation=operation, hook=hook)
        if hook is Hook.STORE:
            trial._check_write()
        else:
            trial._check_read(limits)
        return trial

    def _check_write(self) -> None:
        operation, draft, existing, asked = self.operation, self.draft, self.existing, self.request
        if self.results:
            raise Invalid("results", f"go with a read, but {operation} is a write")
        if asked.query or asked.key or asked.tiers or asked.owners or asked.filter:
            raise Invalid("read", f"goes with a read, but {operation} is a write")
        if operation in ("store", "update") and not draft:
            raise Invalid("draft", f"is needed to {operation}")
        if operation in ("delete", "erase") and draft:
            raise Invalid("draft", f"has no part in {operation}; describe the item as existing")
        if operation in ("update", "delete") and not existing:
            raise Invalid("existing", f"is needed: the stored item to {operation}")
        if operation == "update" and draft and (draft.key or draft.tier or draft.owner):
            raise Invalid("draft", "can't move an item: give key, tier and owner to existing")
        key = draft.key if draft else ""
        if operation == "store" and existing and not (key and existing.key in ("", key)):
            raise Invalid("draft", "needs the existing item's key to replace it")

    def _check_read(self, limits: Limits) -> None:
        for name in ("draft", "existing"):
            if getattr(self, name):
                raise Invalid(name, f"goes with a write, but {self.operation} is a read")
        if self.results and self.operation in ITEMLESS_READS:
            raise Invalid("results", f"have no part in {self.operation}")
        if len(self.results) > (most := limits.page_size):
            raise Invalid("results", f"is over the limit of {most} items", limit=most)
        fields = (check_fields("results", each.fields, limits) for each in self.results)
        size = sum(len(each.content.encode(errors="replace")) for each in self.results)
        if size + sum(len(orjson.dumps(each)) for each in fields) > (most := _RESULTS_BYTES):
            raise Invalid("results", f"is over the limit of {most} bytes", limit=most)


def _checked_principal(principal: Principal, limits: Limits) -> Principal:
    for name in ("org", "user", "agent", "client", "instance", "workload"):
        check_text(f"principal.{name}", getattr(principal, name), NAME_BYTES)
    validation.check_owners("principal.teams", principal.teams)
    validation.check_owners("principal.roles", principal.roles)
    return replace(principal, claims=check_fields("principal.claims", principal.claims, limits))


def _check_time(name: str, instant: Micros | None) -> None:
    if instant is not None and not 0 <= instant < _LATEST:
        raise Invalid(name, "must lie between the years 1970 and 2199")


# A dry run's write: the real use case, over a store that holds one item and keeps nothing.


class _Scratch:
    """As much of a RecordStore as one write asks for."""

    def __init__(self, existing: Item | None) -> None:
        self._items = [existing] if existing else []
        self.written: list[Item] = []

    async def get(self, permit: Permit, ids: Sequence[str]) -> list[Item]:
        return self._items

    async def by_key(self, permit: Permit, slots: Sequence[tuple[Scope, str]]) -> list[Item]:
        return [item for item in self._items if (item.scope, item.key) in slots]

    async def by_fingerprint(self, permit: Permit, _: Sequence[tuple[Scope, str]]) -> list[Item]:
        return []

    async def search(
        self, permit: Permit, probe: Probe, keywords: Keywords | None, embedding: Embedding | None
    ) -> Matches:
        return Matches([], [Match(item, 1) for item in self._items if probe.filter.holds(item)])

    async def clock(self, permit: Permit, scope: Scope) -> int:
        return 0

    async def commit(self, permit: Permit, commit: Transaction) -> list[int]:
        changes = [change for change, _ in commit.changes]
        kept = (change.item for change in changes if not change.remove)
        self.written = [replace(item, version=item.version + 1) for item in kept]
        return [change.item.version + 1 for change in changes]

    async def receipt(self, permit: Permit, receipt_id: str) -> None:
        return None


async def write(
    gate: DryRunGate, call: Call, draft: Draft | None, existing: Item | None, vocabulary: Vocabulary
) -> tuple[Decision, list[Item]]:
    """The decision, and the item as it would be stored."""
    live = existing if existing and existing.live_at(call.now) else None
    scratch = _Scratch(live)
    call = replace(call, store=replace(call.store, _chosen=cast("RecordStore", scratch)))
    attempts = WriteRetries(gate)
    indexer = Indexer(Analyser(frozenset()), None)
    cards = Cards(indexer, vocabulary, gate.limits)
    if call.operation == "store" and draft:
        store = Store(gate, indexer, attempts, cards)
        written = await store.run(call, replace(draft, import_id=""), "")
        return written.decision, scratch.written
    if call.operation == "update" and draft and existing:
        content, fields = draft.content or None, draft.fields or None
        revision = UpdateRequest(
            existing.id, content, fields, draft.ttl, draft.origin, draft.if_version
        )
        written = await Update(gate, indexer, attempts, cards).run(call, revision)
        return written.decision, scratch.written
    if call.operation == "delete" and existing:
        return await Delete(gate, attempts).run(call, ItemName(existing.id), None), []
    if existing and not draft and _moves(call, existing):
        sharing = Sharing(gate, cards, ItemMerger(gate, indexer), attempts)
        if call.operation == "publish":
            done = await sharing.publish(call, ShareRequest(existing.id), "", keep=False)
        else:
            done = await sharing.promote(call, ShareRequest(existing.id), Fallback.AS_IS, "")
        return done.decision, scratch.written
    async with gate.deciding(call) as builder:
        if draft:
            change = await _admit(gate, builder, draft, live)
            return builder.decision(), [change.item]
        await _judge_alone(gate, builder, existing)
        return builder.decision(), []


def _moves(call: Call, existing: Item) -> bool:
    return (call.operation, existing.scope.tier) in (
        ("publish", Tier.PERSONAL),
        ("promote", Tier.TEAM),
    )


async def _admit(
    gate: DryRunGate, builder: DecisionBuilder, draft: Draft, existing: Item | None
) -> Change:
    """For an operation with no use case here: a new item, judged beside `existing`."""
    call, draft = builder.call, check_draft("draft.", draft, gate.limits)
    source = existing if existing and _moves(call, existing) else None
    if source and call.operation == "promote":
        scope = Scope(call.memory.id, call.principal.org, Tier.ORG)
    else:
        scope = call.reach.target(Tier.TEAM if source else draft.tier, draft.owner, "draft.")
    ttl = earliest(draft.ttl, call.memory.ttl)
    given = HypotheticalItem(key=draft.key, content=draft.content, fields=draft.fields)
    item = replace(
        given.item(call, 2, "draft.", gate.limits),
        scope=scope,
        version=0,
        origin=draft.origin or Origin.default_for(call.principal),
        expire_time=None if ttl is None else call.now + ttl,
    )
    writing = gate.writing(call)
    gated = await writing.screen(item, "draft.")
    if source:
        return await writing.admit_move(builder, gated, [source], None)
    return await writing.admit(builder, gated, existing, ("draft",), "draft.")


async def _judge_alone(gate: DryRunGate, builder: DecisionBuilder, existing: Item | None) -> None:
    """An erasure, or another write that brings no item of its own."""
    call = builder.call
    if call.operation != "erase" and existing:
        await gate.writing(call).admit_removal(builder, existing, call.operation)
        return
    subject = (
        _subject(call, existing) if call.operation == "erase" else DataSubject(call.principal.org)
    )
    erasing = gate.erasing(subject)
    await erasing.admit_request(builder)
    if existing and isinstance(kept_by := await erasing.admit(builder, existing), list):
        raise builder.denial("POLICY_DENIED", kept_by)


def _subject(call: Call, existing: Item | None) -> DataSubject:
    """The run, if the call has one that could hold the item. Else the user whose item it is."""
    caller = call.principal
    in_run = existing is None or existing.scope.tier is Tier.EXECUTION
    run = call.context.execution_id if in_run else ""
    user = (existing.scope.user or existing.author.user) if existing else caller.user
    user = "" if run else user or "somebody"
    return subject_for(caller, user=user, client="", execution_id=run, authored=False)


# Takes a hypothetical call through the real gate, and tells what happened at each step.


@dataclass(frozen=True, slots=True)
class Explanation:
    outcome: Decision
    """With no id, and with the verdict that the audit record would have."""
    refusal: Refusal | None
    items: Sequence[Item]
    dropped: dict[int, str]
    """By index into the given results, who or what withheld each."""
    steps: Sequence[TracedEvaluation | GuardianAnswer]
    time: Micros


async def dry_run(
    real: Gate, trial: HypotheticalCall, vocabulary: Vocabulary | None = None
) -> Explanation:
    """Raises a Refusal only if the trial itself is malformed, or names no Memory that loaded."""
    trial = trial.completed(real.limits)
    gate = DryRunGate(real, real.clock() if trial.time is None else trial.time)
    call = gate.call(trial.principal, trial.memory, trial.context, trial.operation)
    existing, results = await _stored(gate, call, trial)
    dropped: dict[int, str] = {}
    items: Sequence[Item] = ()
    refusal = None
    try:
        if trial.hook is Hook.STORE:
            outcome, items = await write(
                gate, call, trial.draft, existing, vocabulary or Vocabulary()
            )
        else:
            outcome, items = await _read(gate, call, trial.request, results, dropped)
    except Refusal as error:
        refusal, outcome = error, _refused(call, error, gate.refused)
    steps = await gate.transcript(call)
    return Explanation(replace(outcome, id=""), refusal, items, dropped, steps, call.now)


async def _stored(
    gate: DryRunGate, call: Call, trial: HypotheticalCall
) -> tuple[Item | None, list[Item]]:
    async def stored(given: HypotheticalItem, number: int, prefix: str) -> Item:
        return await gate.as_stored(call, given.item(call, number, prefix, gate.limits), prefix)

    existing, draft = trial.existing, trial.draft
    if existing and draft and trial.operation == "store":
        tier, owner = existing.tier or draft.tier, existing.owner or draft.owner
        existing = replace(existing, key=draft.key, tier=tier, owner=owner)
    results = [await stored(each, i + 1, f"results[{i}].") for i, each in enumerate(trial.results)]
    if len({each.id for each in results}) < len(results):
        raise Invalid("results", "has two items with the same id")
    return await stored(existing, 1, "existing.") if existing else None, results


async def _read(
    gate: DryRunGate, call: Call, request: ReadRequest, found: list[Item], dropped: dict[int, str]
) -> tuple[Decision, list[Item]]:
    """Fills `dropped`, which is worth having even if the read is then refused."""
    request = _checked_request(call, request, gate.limits)
    async with gate.deciding(call) as builder:
        reading = await gate.reading(builder, request)
        if call.operation in ITEMLESS_READS:
            return builder.decision(), []
        by_id = call.operation == "get" and not request.key
        scopes = {i.scope for i in found if call.reach.may_read(i.scope)}
        scopes = scopes if by_id else set(reading.scopes())
        for index, item in enumerate(found):
            if item.scope not in scopes:
                dropped[index] = "reach"
            elif not item.live_at(call.now):
                dropped[index] = "expiry"
            elif not reading.filter.holds(item):
                dropped[index] = "filter"
        candidates = [item for index, item in enumerate(found) if index not in dropped]
        shown = await reading.review(await reading.sift(candidates))

        sources, kept = _drops(builder), {each.item.id for each in shown}
        for index, item in enumerate(found):
            if item.id not in kept:
                dropped.setdefault(index, sources.get(item.id, "filter"))
        if call.operation in ("get", "read_file") and not shown:
            raise no_such_item()
        for index, each in enumerate(shown):
            each.report(builder, ("items", index))
        builder.reasons += (Reason(source, "dropped") for source in sources.values())
        builder.modified |= bool(sources)
        return builder.decision(), [each.item for each in shown]


def _checked_request(call: Call, request: ReadRequest, limits: Limits) -> ReadRequest:
    query = validation.check_text("query", request.query, limits.query_bytes)
    if call.operation == "search" and not query.strip():
        raise Invalid("query", "is empty")
    validation.check_text("key", request.key, limits.key_bytes)
    validation.check_owners("owners", request.owners)
    return replace(request, filter=validation.check_filter(request.filter, limits))


def _drops(builder: DecisionBuilder) -> dict[str, str]:
    notes = (note for note in builder.notes.get("dropped", ()) if isinstance(note, dict))
    return {note["id"]: note["source"] for note in notes}


def _refused(call: Call, refusal: Refusal, builders: Sequence[DecisionBuilder]) -> Decision:
    if isinstance(refusal, Denied):
        return refusal.decision
    source = refusal.metadata.get("source", "memwarden")
    reasons = [Reason(source, refusal.reason.lower(), refusal.message)]
    # A real caller isn't told why an item wasn't found. Whoever wrote the policy needs to be.
    reasons += (Reason(by, "dropped") for builder in builders for by in _drops(builder).values())
    return Decision("", Verdict.DENY, tuple(dict.fromkeys(reasons)), (), call.policy_set.revision)


# A dry run for a real caller, who is judged and audited for asking.


class Explain:
    def __init__(self, gate: Gate, vocabulary: Vocabulary) -> None:
        self._gate = gate
        self._vocabulary = vocabulary

    async def run(self, caller: Principal, trial: HypotheticalCall) -> tuple[Explanation, Decision]:
        """The Decision is the real call's."""
        gate = self._gate
        call = gate.call(caller, trial.memory, trial.context, "explain")
        async with gate.deciding(call) as builder:
            _check_entitled(caller, trial.principal)
            reading = await gate.reading(builder, ReadRequest())
            trial = trial.completed(gate.limits)
            whom = trial.principal
            posed = {"user": whom.user, "agent": whom.agent, "client": whom.client}
            builder.note("explained", {"operation": trial.operation, **posed})
            return await dry_run(gate, trial, self._vocabulary), await reading.release([])


def _check_entitled(caller: Principal, supposed: Principal) -> None:
    check_oversees(caller)
    if supposed.org != caller.org or caller.client not in ("", supposed.client):
        message = "the principal must be of the caller's org, and of their client if they have one"
        raise Forbidden(message, reason="OUT_OF_REACH")
