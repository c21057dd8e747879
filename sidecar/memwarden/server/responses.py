"""Domain values as protobuf replies. Each is filled in place, which saves protobuf a copy."""

from collections.abc import Sequence
from typing import Any

import grpc
from google.protobuf.timestamp_pb2 import Timestamp

from memwarden.domain.cards.items import card_of
from memwarden.domain.decision import Decision, Verdict
from memwarden.domain.items import Item, Origin
from memwarden.domain.limits import KIB
from memwarden.domain.scope import Tier
from memwarden.domain.values import SECOND, Micros
from memwarden.server import cards
from memwarden.service.erasure_run import Erased
from memwarden.service.get import Found
from memwarden.service.listing import Page
from memwarden.service.replies import ITEM_BUDGET, Refused, Written
from memwarden.service.search import Hits
from memwarden.service.status import Report
from memwarden.service.watch import News
from memwarden.v1 import learning_pb2
from memwarden.v1 import memory_pb2 as pb

TIERS = {each: pb.Tier.Value(f"TIER_{each.name}") for each in Tier}
_ORIGINS = {each: pb.Origin.Value(f"ORIGIN_{each.name}") for each in Origin}
_VERDICTS = {each: pb.Verdict.Value(f"VERDICT_{each.name}") for each in Verdict}

_DECISION_BUDGET = 900 * KIB
_BATCH_BUDGET = ITEM_BUDGET - 1024 * KIB  # the rest is for what cut results still hold


def written(
    result: Written,
    reply: pb.MemoryStoreResponse | pb.UpdateItemResponse | learning_pb2.ConfirmCardResponse,
) -> None:
    if isinstance(reply, pb.MemoryStoreResponse):
        cards.resolution(result.resolution, reply.resolution)
    _written_item(result, reply.item)
    decision(result.decision, reply.decision)


def batch(outcomes: Sequence[Written | Refused]) -> pb.BatchMemoryStoreResponse:
    reply = pb.BatchMemoryStoreResponse()
    size = 0
    for outcome in outcomes:
        result = reply.results.add()
        if isinstance(outcome, Refused):
            result.error_code = grpc.StatusCode[outcome.refusal.status].value[0]
            result.error_reason = outcome.refusal.reason
            result.error_message = outcome.refusal.message
        else:
            _written_item(outcome, result.item)
            cards.resolution(outcome.resolution, result.resolution)
        decision(outcome.decision, result.decision, 0 if reply.truncated else _DECISION_BUDGET)
        size += result.ByteSize()
        if size > _BATCH_BUDGET:
            reply.truncated = True
            del result.decision.redactions[:]
            del result.decision.reasons[1:]
            if result.HasField("item"):
                result.item.ClearField("content")
                result.item.ClearField("fields")
                result.item.ClearField("card")
                result.item.ClearField("sources")
                del result.resolution.candidates[:]
    return reply


def hits(result: Hits) -> pb.MemoryContextRetrievalResponse:
    reply = pb.MemoryContextRetrievalResponse(truncated=result.truncated, degraded=result.degraded)
    for hit in result.hits:
        message = reply.hits.add(
            score=hit.score, similarity=hit.similarity, keyword_score=hit.keyword_score
        )
        item(hit.item, message.item)
        for part in hit.parts:
            message.parts.add(kind=f"KIND_{part.kind.upper()}", rank=part.rank, score=part.score)
            message.tier_weight = hit.tier_weight
    decision(result.decision, reply.decision)
    return reply


def found(result: Found) -> pb.GetItemResponse:
    reply = pb.GetItemResponse(truncated=result.truncated)
    item(result.item, reply.item)
    for each in result.before:
        item(each, reply.before.add())
    for each in result.after:
        item(each, reply.after.add())
    decision(result.decision, reply.decision)
    return reply


def page(result: Page) -> pb.ListItemsResponse:
    reply = pb.ListItemsResponse(next_page_token=result.next_page_token)
    for each in result.items:
        item(each, reply.items.add())
    decision(result.decision, reply.decision)
    return reply


def news(result: News) -> pb.WatchResponse:
    reply = pb.WatchResponse(cursor=result.cursor, caught_up=result.caught_up)
    for each in result.events:
        if isinstance(each, Item):
            item(each, reply.events.add(kind=pb.WatchResponse.Event.KIND_PUT).item)
            continue
        tier, owner = TIERS[each.scope.tier], each.scope.owner
        gone = pb.Item(id=each.id, key=each.key, tier=tier, owner=owner, version=each.version)
        reply.events.add(kind=pb.WatchResponse.Event.KIND_DELETE, item=gone)
    decision(result.decision, reply.decision)
    return reply


def erased(result: Erased) -> pb.EraseResponse:
    reply = pb.EraseResponse(complete=result.complete)
    for each in result.stores:
        store = reply.stores.add(
            name=each.name, erased=each.erased, retained=each.retained, pending=each.pending
        )
        store.remaining_count = each.remaining_count
        for left in each.remaining:
            store.remaining.add(
                memory=left.memory,
                tier=TIERS[left.tier],
                owner=left.owner,
                id=left.id,
                reason=left.reason.value,
                revision=left.revision,
            )
    decision(result.decision, reply.decision)
    return reply


def report(result: Report, message: pb.Memory) -> None:
    memory = result.declared.memory
    message.name, message.namespace = memory.name, memory.namespace
    message.phase = pb.Memory.Phase.Value(f"PHASE_{result.standing.phase.name}")
    message.reason = result.standing.reason
    for each in result.stranded:
        message.stranded.add(cause=each.cause.value, item_count=each.count, advice=each.advice)
    message.item_count = result.item_count
    if not result.declared.failure:
        spec: Any = memory.spec
        message.type = memory.type.value
        message.tiers.extend(TIERS[tier] for tier in memory.tiers)
        message.has_vectors = result.has_vectors
        message.spec.update(spec)
        message.labels.update(memory.labels)


def item(value: Item, message: pb.Item) -> None:
    message.id = value.id
    message.key = value.key
    message.tier = TIERS[value.scope.tier]
    message.owner = value.scope.owner
    message.content = value.content
    if value.fields:
        fields: Any = value.fields
        message.fields.update(fields)
    message.origin = _ORIGINS[value.origin]
    message.version = value.version
    message.author_user = value.author.user
    message.author_agent = value.author.agent
    message.editor_user = value.editor.user
    message.editor_agent = value.editor.agent
    time_of(value.create_time, message.create_time)
    time_of(value.update_time, message.update_time)
    if value.expire_time is not None:
        time_of(value.expire_time, message.expire_time)
    message.session_id = value.session_id
    if card := card_of(value):
        cards.card(card, message.card)
    for source in value.sources:
        added = message.sources.add(
            id=source.id,
            version=source.version,
            tier=TIERS[source.tier],
            owner=source.owner,
            author_user=source.author.user,
            author_agent=source.author.agent,
        )
        time_of(source.create_time, added.create_time)


def decision(value: Decision, message: pb.Decision, budget: int = _DECISION_BUDGET) -> None:
    """Reasons and redactions are listed as far as `budget` bytes go."""
    message.id = value.id
    message.verdict = _VERDICTS[value.verdict]
    message.policy_revision = value.policy_revision
    for reason in value.reasons:
        added = message.reasons.add(source=reason.source, code=reason.code, message=reason.message)
        if (budget := budget - added.ByteSize() - 4) < 0:
            break
    for each in value.redactions:
        if budget < 0:
            message.reasons.add(
                source="memwarden", code="truncated", message="not every redaction is listed"
            )
            break
        span = message.redactions.add(
            entity=each.entity, path=each.pointer, start=each.start, end=each.end
        )
        budget -= span.ByteSize() + 4


def _written_item(result: Written, message: pb.Item) -> None:
    message.id = result.id
    if result.item:
        item(result.item, message)


def time_of(instant: Micros, message: Timestamp) -> None:
    message.seconds, micros = divmod(instant, SECOND)
    message.nanos = micros * 1000
