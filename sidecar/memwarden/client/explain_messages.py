"""The messages of Explain, for memwarden's own commands and for Studio."""

import json
from collections.abc import Mapping
from typing import Any

from memwarden.client import requests
from memwarden.client.messages import NEWER, from_struct, message, names, to_struct
from memwarden.client.requests import Filter
from memwarden.v1 import memory_pb2
from memwarden.v1 import policy_pb2 as pb

_TIERS, _VERDICTS = names(memory_pb2.Tier), names(memory_pb2.Verdict)


def stored_item(
    fields: Mapping[str, object] | None, tier: str | None, origin: str | None, **given: object
) -> memory_pb2.Item:
    """One that the call is supposed to meet."""
    kinds = {"tier": requests.tier(tier), "origin": requests.origin(origin)}
    return message(memory_pb2.Item, fields=to_struct(fields), **kinds, **given)


def read(
    query: str, key: str | None, tier: Any, owner: str | None, filter: Filter | None = None
) -> pb.ExplainRequest.Read:
    narrowing = requests.narrowing(tier or (), owner or (), filter)
    return message(pb.ExplainRequest.Read, query=query, key=key, **narrowing)


def principal(claims: Mapping[str, object] | None, **given: object) -> pb.ExplainRequest.Principal:
    return message(pb.ExplainRequest.Principal, claims=to_struct(claims), **given)


def place(
    memory: str | None, execution_id: str | None, session_id: str | None
) -> pb.ExplainRequest:
    """To merge into a request."""
    context = message(memory_pb2.Context, execution_id=execution_id, session_id=session_id)
    return message(pb.ExplainRequest, memory=memory, context=context)


def plain(reply: pb.ExplainResponse) -> dict[str, Any]:
    outcome = reply.outcome
    return {
        "verdict": _VERDICTS.get(outcome.verdict, NEWER),
        "status": reply.status,
        "reasons": [_picked(each, "source", "code", "message") for each in outcome.reasons],
        "redactions": [_picked(r, "entity", "path", "start", "end") for r in outcome.redactions],
        "items": [_item(each) for each in reply.items],
        "dropped": [_picked(each, "index", "source") for each in reply.dropped],
        "steps": [_step(each) for each in reply.steps],
        "policy_revision": outcome.policy_revision,
        "truncated": reply.truncated,
    }


def _picked(message: object, *names: str) -> dict[str, Any]:
    return {name: getattr(message, name) for name in names}


def _item(item: memory_pb2.Item) -> dict[str, Any]:
    return {
        **_picked(item, "id", "key", "owner", "content"),
        "tier": _TIERS.get(item.tier, NEWER),
        "fields": from_struct(item.fields),
        "expire_time": item.expire_time.ToJsonString() if item.HasField("expire_time") else None,
    }


def _step(step: pb.ExplainResponse.Step) -> dict[str, Any]:
    if step.HasField("guardian"):
        said = step.guardian
        verdict = _VERDICTS.get(said.verdict, NEWER) if said.verdict else "failed"
        return {"guardian": said.name, "verdict": verdict, **_picked(said, "code", "message")}
    policies = [
        {**_picked(p, "name", "shadow", "failure"), "effects": json.loads(p.effects_json or "{}")}
        for p in step.evaluation.policies
    ]
    return {"input": json.loads(step.evaluation.input_json or "null"), "policies": policies}
