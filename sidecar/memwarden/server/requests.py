"""Protobuf requests as domain values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.struct_pb2 import Struct, Value
from google.protobuf.timestamp_pb2 import Timestamp

from memwarden.domain.cards.limits import CALLS
from memwarden.domain.decision import Hook
from memwarden.domain.errors import Incapable, Invalid
from memwarden.domain.filters import Condition, Operator
from memwarden.domain.identity import Context, Principal
from memwarden.domain.items import Draft, Origin
from memwarden.domain.limits import Limits
from memwarden.domain.memory import MemoryType
from memwarden.domain.scope import Tier
from memwarden.domain.validation import CONDITIONS
from memwarden.domain.values import SECOND, Fields, Json, Micros
from memwarden.gate.call import Call
from memwarden.gate.document import ReadRequest
from memwarden.gate.gate import Gate
from memwarden.server import cards
from memwarden.service.dry_run_trial import Given, Trial
from memwarden.service.erase import Order
from memwarden.service.legs import Mode, Options
from memwarden.service.naming import ItemName
from memwarden.service.update import Revision
from memwarden.v1 import learning_pb2, memory_pb2, policy_pb2
from memwarden.v1 import memory_pb2 as pb

T = TypeVar("T")

_TIERS = {pb.Tier.Value(f"TIER_{each.name}"): each for each in Tier}
_ORIGINS = {pb.Origin.Value(f"ORIGIN_{each.name}"): each for each in Origin}
_OPERATORS = {pb.Condition.Operator.Value(f"OPERATOR_{each.name}"): each for each in Operator}
_MODES = {pb.MemoryContextRetrievalRequest.Mode.Value(f"MODE_{each.name}"): each for each in Mode}
_HOOKS = {
    policy_pb2.HOOK_MEMORY_STORE: Hook.STORE,
    policy_pb2.HOOK_MEMORY_CONTEXT_RETRIEVAL: Hook.RETRIEVAL,
}

# No Struct is this many times larger than its JSON, so a larger one is refused unread.
_STRUCT_OVERHEAD = 8


class Addressed(Protocol):
    @property
    def memory(self) -> str: ...

    @property
    def context(self) -> pb.Context: ...


def call(gate: Gate, caller: Principal, request: Addressed, operation: str) -> Call:
    """For an RPC on items."""
    made = gate.call(caller, request.memory, context(request.context), operation)
    if made.memory.type is MemoryType.KNOWLEDGE:
        raise Incapable("this Memory holds files; use KnowledgeService", reason="HOLDS_FILES")
    return made


def tier(field: str, number: int) -> Tier | None:
    return _optional(field, number, _TIERS)


def mode(number: int) -> Mode | None:
    return _optional("mode", number, _MODES)


def origin(number: int) -> Origin | None:
    return _optional("origin", number, _ORIGINS)


def context(message: pb.Context) -> Context:
    return Context(message.execution_id, message.session_id, message.turn_id, message.step_id)


def draft(message: pb.Draft, prefix: str, limits: Limits) -> Draft:
    return Draft(
        content=message.content,
        fields=_fields(f"{prefix}fields", message.fields, limits),
        key=message.key,
        tier=_optional(f"{prefix}tier", message.tier, _TIERS),
        owner=message.owner,
        ttl=_duration(message.ttl) if message.HasField("ttl") else None,
        origin=_optional(f"{prefix}origin", message.origin, _ORIGINS),
        if_version=message.if_version if message.HasField("if_version") else None,
        import_id=message.import_id,
        card=cards.card_from(message.card) if message.HasField("card") else None,
        evidence=cards.calls_from(message.evidence[: CALLS + 1]),
    )


def drafts(request: pb.BatchMemoryStoreRequest, limits: Limits) -> list[Draft | Invalid]:
    if len(request.drafts) > (most := limits.batch_drafts):
        raise Invalid("drafts", f"is over the limit of {most} drafts", limit=most)
    if not request.drafts:
        raise Invalid("drafts", "is empty")
    read: list[Draft | Invalid] = []
    for index, message in enumerate(request.drafts):
        try:
            read.append(draft(message, f"drafts[{index}].", limits))
        except Invalid as error:
            read.append(error)
    return read


def revision(request: pb.UpdateItemRequest, limits: Limits) -> Revision:
    return Revision(
        id=request.id,
        content=request.content if request.HasField("content") else None,
        fields=_fields("fields", request.fields, limits) if request.HasField("fields") else None,
        ttl=_duration(request.ttl) if request.HasField("ttl") else None,
        origin=origin(request.origin),
        if_version=request.if_version if request.HasField("if_version") else None,
        request_id=request.request_id,
    )


def item_name(request: pb.GetItemRequest | pb.DeleteItemRequest) -> ItemName:
    return ItemName(request.id, request.key, _optional("tier", request.tier, _TIERS), request.owner)


def read(
    request: pb.MemoryContextRetrievalRequest
    | pb.ListItemsRequest
    | policy_pb2.ExplainRequest.Read,
    query: str,
    limits: Limits,
) -> ReadRequest:
    return ReadRequest(
        query=query,
        tiers=tiers(request.tiers),
        owners=list(request.owners),
        # One too many is enough for the count to be refused.
        filter=_conditions(request.filter[: CONDITIONS + 1], limits),
    )


def scoped(request: pb.WatchRequest | learning_pb2.CheckHealthRequest) -> ReadRequest:
    return ReadRequest(tiers=tiers(request.tiers), owners=list(request.owners))


def order(request: pb.EraseRequest) -> Order:
    return Order(
        user=request.user,
        client=request.client,
        execution_id=request.execution_id,
        include_authored=request.include_authored,
        memory=request.memory,
        agent=request.agent,
        instance=request.instance,
    )


def trial(request: policy_pb2.ExplainRequest, caller: Principal, limits: Limits) -> Trial:
    has, asked = request.HasField, request.read
    # One too many is enough for the count to be refused.
    results = request.results[: limits.page_size + 1]
    return Trial(
        principal=_principal(request.principal, caller, limits) if has("principal") else caller,
        memory=request.memory,
        context=context(request.context),
        time=_instant(request.time) if has("time") else None,
        operation=request.operation,
        hook=_optional("hook", request.hook, _HOOKS),
        draft=draft(request.draft, "draft.", limits) if has("draft") else None,
        request=replace(read(asked, asked.query, limits), key=asked.key),
        existing=_given(request.existing, "existing.", limits) if has("existing") else None,
        results=[_given(each, f"results[{i}].", limits) for i, each in enumerate(results)],
    )


def _principal(
    message: policy_pb2.ExplainRequest.Principal, caller: Principal, limits: Limits
) -> Principal:
    return Principal(
        org=message.org or caller.org,
        user=message.user,
        agent=message.agent,
        client=message.client,
        instance=message.instance,
        teams=tuple(message.teams),
        roles=tuple(message.roles),
        subagent=message.subagent,
        workload=message.workload,
        claims=_fields("principal.claims", message.claims, limits),
    )


def _given(message: memory_pb2.Item, prefix: str, limits: Limits) -> Given:
    return Given(
        id=message.id,
        key=message.key,
        tier=_optional(f"{prefix}tier", message.tier, _TIERS),
        owner=message.owner,
        content=message.content,
        fields=_fields(f"{prefix}fields", message.fields, limits),
        origin=_optional(f"{prefix}origin", message.origin, _ORIGINS),
        author_user=message.author_user,
        author_agent=message.author_agent,
        version=message.version,
        create_time=_instant(message.create_time) if message.HasField("create_time") else None,
        expire_time=_instant(message.expire_time) if message.HasField("expire_time") else None,
        session_id=message.session_id,
    )


def _instant(message: Timestamp) -> Micros:
    return message.seconds * SECOND + message.nanos // 1000


def tiers(numbers: Iterable[int]) -> list[Tier]:
    return [required("tiers", number, _TIERS) for number in dict.fromkeys(numbers)]


def search_options(request: pb.MemoryContextRetrievalRequest) -> Options:
    floor = request.min_similarity if request.HasField("min_similarity") else None
    return Options(request.limit, mode(request.mode), floor, request.explain)


def _conditions(messages: Iterable[pb.Condition], limits: Limits) -> list[Condition]:
    conditions = []
    for index, message in enumerate(messages):
        field = f"filter[{index}]"
        operator = required(f"{field}.operator", message.operator, _OPERATORS)
        if message.value.WhichOneof("kind") is None:
            raise Invalid(f"{field}.value", "is missing")
        _check_size(f"{field}.value", message.value, limits)
        conditions.append(Condition(message.field, operator, _value(message.value)))
    return conditions


def required(field: str, number: int, values: Mapping[Any, T]) -> T:
    if number not in values:
        raise Invalid(field, "is unset or not a known value")
    return values[number]


def _optional(field: str, number: int, values: Mapping[Any, T]) -> T | None:
    return required(field, number, values) if number else None


def _duration(message: Duration) -> Micros:
    return message.seconds * SECOND - (-message.nanos // 1000)


def _check_size(field: str, message: Struct | Value, limits: Limits) -> None:
    if message.ByteSize() > _STRUCT_OVERHEAD * (limit := limits.fields_bytes):
        raise Invalid(field, f"is over the limit of {limit} bytes as JSON", limit=limit)


def _fields(field: str, message: Struct, limits: Limits) -> Fields:
    if not message.fields:
        return {}
    _check_size(field, message, limits)
    return _object(message)


def _object(message: Struct) -> Fields:
    # A protobuf map has no order, and the same request should always be handled alike.
    return {name: _value(message.fields[name]) for name in sorted(message.fields)}


def _value(message: Value) -> Json:
    match message.WhichOneof("kind"):
        case "string_value":
            return message.string_value
        case "number_value":
            return message.number_value
        case "bool_value":
            return message.bool_value
        case "struct_value":
            return _object(message.struct_value)
        case "list_value":
            return [_value(each) for each in message.list_value.values]
    return None
