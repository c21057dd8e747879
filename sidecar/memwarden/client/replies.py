"""Replies and error statuses, as the client's own values."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.timestamp_pb2 import Timestamp
from google.rpc import error_details_pb2, status_pb2

from memwarden.client import errors, model
from memwarden.client.errors import MemwardenError
from memwarden.client.messages import NEWER, from_card, from_resolution, from_struct, names
from memwarden.client.model import Stored
from memwarden.v1 import memory_pb2 as pb

# The outcome of a batch, whose drafts are judged one by one.


@dataclass(frozen=True, slots=True)
class Batch:
    results: tuple[Stored | MemwardenError, ...]
    """One for each draft, in order. A refusal is the exception that `store` would have raised."""
    truncated: bool
    """Later items come without content, fields and card. They are stored in full."""

    @property
    def stored(self) -> tuple[Stored, ...]:
        return tuple(result for result in self.results if isinstance(result, Stored))

    @property
    def errors(self) -> dict[int, MemwardenError]:
        """The refusals, by the position of their drafts."""
        results = enumerate(self.results)
        return {at: result for at, result in results if isinstance(result, MemwardenError)}


_TIERS, _ORIGINS, _VERDICTS = names(pb.Tier), names(pb.Origin), names(pb.Verdict)
_PHASES, _KINDS = names(pb.Memory.Phase), names(pb.WatchResponse.Event.Kind)
_TLS_PROBLEMS = {
    "certificate_verify_failed": "its certificate isn't trusted; check MEMWARDEN_CA_FILE",
    "verification check": "its certificate is for another name; set MEMWARDEN_SERVER_NAME",
    "handshake fail": "check that it has TLS, and that it trusts MEMWARDEN_CERT_FILE",
}
_HUNG_UP_SIGNS = ("socket closed", "reset by peer", "broken pipe", "end of tcp stream")
_CODES = {code.value[0]: code.name for code in grpc.StatusCode}
_PARTS = {n: name.removeprefix("KIND_").lower() for name, n in pb.ScorePart.Kind.items()}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def stored(reply: pb.MemoryStoreResponse | pb.BatchMemoryStoreResponse.Result) -> model.Stored:
    resolution = from_resolution(reply.resolution)
    return model.Stored(item(reply.item), decision(reply.decision), resolution)


def updated(reply: pb.UpdateItemResponse) -> model.Stored:
    return model.Stored(item(reply.item), decision(reply.decision))


def batch(reply: pb.BatchMemoryStoreResponse) -> Batch:
    results = (_refusal(each) if each.error_code else stored(each) for each in reply.results)
    return Batch(tuple(results), reply.truncated)


def hits(reply: pb.MemoryContextRetrievalResponse) -> model.Hits:
    found = tuple(map(_hit, reply.hits))
    return model.Hits(found, decision(reply.decision), reply.truncated, reply.degraded)


def found(reply: pb.GetItemResponse) -> model.Found:
    before, after = tuple(map(item, reply.before)), tuple(map(item, reply.after))
    return model.Found(item(reply.item), before, after, decision(reply.decision), reply.truncated)


def page(reply: pb.ListItemsResponse) -> model.Page:
    items = tuple(map(item, reply.items))
    return model.Page(items, reply.next_page_token, decision(reply.decision))


def deleted(reply: pb.DeleteItemResponse) -> model.Decision:
    return decision(reply.decision)


def events(reply: pb.WatchResponse) -> model.Events:
    return tuple((_KINDS.get(event.kind, NEWER), item(event.item)) for event in reply.events)


def receipt(reply: pb.EraseResponse) -> model.Receipt:
    stores = (
        model.StoreReceipt(
            each.name,
            each.erased,
            each.retained,
            each.pending,
            tuple(map(_remaining, each.remaining)),
            each.remaining_count,
        )
        for each in reply.stores
    )
    return model.Receipt(tuple(stores), reply.complete, decision(reply.decision))


def _remaining(left: pb.EraseResponse.Remaining) -> model.Remaining:
    return model.Remaining(
        left.memory, tier(left.tier), left.owner, left.id, left.reason, left.revision
    )


def memory(reply: pb.GetMemoryResponse) -> model.MemoryStatus:
    return _status(reply.memory)


def memories(reply: pb.ListMemoriesResponse) -> tuple[model.MemoryStatus, ...]:
    return tuple(map(_status, reply.memories))


def caller(reply: pb.GetCallerResponse) -> model.Caller:
    names = reply.org, reply.user, reply.agent, reply.client, reply.instance
    teams, roles = tuple(reply.teams), tuple(reply.roles)
    return model.Caller(*names, teams, roles, reply.subagent, reply.workload)


def error(failure: grpc.RpcError, address: str) -> errors.MemwardenError:
    """Its `reason` is empty if the status came from gRPC or a proxy, and not from the sidecar."""
    info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
    denial = pb.Decision()
    _unpack(failure, info, retry, denial)
    code, message = failure.code().name, failure.details() or failure.code().name
    if info.domain != "memwarden":
        info.Clear()
        message = _explain(code, message, address)
    wait = retry.retry_delay.ToNanoseconds() / 1e9 if retry.HasField("retry_delay") else None
    return _error(
        code, message, info.reason, denial, metadata=dict(info.metadata), retry_after=wait
    )


def _unpack(failure: grpc.RpcError, *wanted: Any) -> None:
    trailers: Any = failure.trailing_metadata() or ()
    for name, value in trailers:
        if name == "grpc-status-details-bin":
            try:
                for detail in status_pb2.Status.FromString(value).details:
                    for message in wanted:
                        detail.Unpack(message)
            except DecodeError:
                return  # The code and the message still stand.


def _explain(code: str, details: str, address: str) -> str:
    if code == "UNAVAILABLE":
        cause = details.rpartition(": ")[2]
        for sign, problem in _TLS_PROBLEMS.items():
            if sign in details.lower():
                return f"TLS with {address} failed: {problem}"
        if any(sign in details.lower() for sign in _HUNG_UP_SIGNS):
            return (
                f"can't reach a sidecar at {address} ({cause}); is `memwarden serve` running "
                "there? If it has TLS, set MEMWARDEN_CA_FILE, and for mTLS MEMWARDEN_CERT_FILE"
            )
        return f"can't reach a sidecar at {address} ({cause}); is `memwarden serve` running there?"
    if code == "DEADLINE_EXCEEDED":
        return f"the sidecar at {address} didn't answer in time"
    return f"the call to {address} ended in {code}: {details}"


def _refusal(result: pb.BatchMemoryStoreResponse.Result) -> errors.MemwardenError:
    code = _CODES.get(result.error_code, "UNKNOWN")
    return _error(code, result.error_message, result.error_reason, result.decision)


def _error(
    code: str, message: str, reason: str, given: pb.Decision, **more: Any
) -> errors.MemwardenError:
    made = decision(given) if given.ByteSize() else None
    error = errors.class_of(code, reason)(message, reason=reason, decision=made, **more)
    error.code = code
    return error


def _status(memory: pb.Memory) -> model.MemoryStatus:
    return model.MemoryStatus(
        name=memory.name,
        namespace=memory.namespace,
        phase=_PHASES.get(memory.phase, NEWER),
        reason=memory.reason,
        item_count=memory.item_count,
        type=memory.type,
        tiers=tuple(map(tier, memory.tiers)),
        has_vectors=memory.has_vectors,
        spec=from_struct(memory.spec),
        labels=dict(sorted(memory.labels.items())),
        stranded=tuple(map(_stranded, memory.stranded)),
    )


def _stranded(items: pb.StrandedItems) -> model.StrandedItems:
    count = items.item_count if items.HasField("item_count") else None
    return model.StrandedItems(items.cause, count, items.advice)


def _hit(hit: pb.Hit) -> model.Hit:
    return model.Hit(
        item(hit.item),
        hit.score,
        hit.similarity if hit.HasField("similarity") else None,
        hit.keyword_score if hit.HasField("keyword_score") else None,
        tuple(model.ScorePart(_PARTS.get(e.kind, ""), e.rank, e.score) for e in hit.parts),
        hit.tier_weight,
    )


def item(item: pb.Item) -> model.Item:
    return model.Item(
        id=item.id,
        key=item.key,
        tier=tier(item.tier),
        owner=item.owner,
        content=item.content,
        fields=from_struct(item.fields),
        origin=_ORIGINS.get(item.origin, NEWER),
        version=item.version,
        author_user=item.author_user,
        author_agent=item.author_agent,
        editor_user=item.editor_user,
        editor_agent=item.editor_agent,
        session_id=item.session_id,
        create_time=_time(item.create_time),
        update_time=_time(item.update_time),
        expire_time=_time(item.expire_time) if item.HasField("expire_time") else None,
        card=from_card(item.card) if item.HasField("card") else None,
        sources=tuple(map(_source, item.sources)),
    )


def _source(source: pb.Source) -> model.Source:
    return model.Source(
        source.id,
        source.version,
        tier(source.tier),
        source.owner,
        source.author_user,
        source.author_agent,
        _time(source.create_time),
    )


def tier(number: int) -> model.Tier:
    name: model.Tier = _TIERS.get(number, NEWER)
    return name


def _time(stamp: Timestamp) -> datetime:
    return _EPOCH + timedelta(0, stamp.seconds, stamp.nanos // 1000)


def decision(decision: pb.Decision) -> model.Decision:
    return model.Decision(
        decision.id,
        _VERDICTS.get(decision.verdict, NEWER),
        tuple(model.Reason(each.source, each.code, each.message) for each in decision.reasons),
        tuple(
            model.Redaction(each.entity, each.path, each.start, each.end)
            for each in decision.redactions
        ),
        decision.policy_revision,
    )
