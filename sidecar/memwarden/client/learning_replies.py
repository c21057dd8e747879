"""The replies of LearningService, as the client's own values."""

from google.protobuf.struct_pb2 import Struct

from memwarden.client import replies
from memwarden.client.card_messages import from_resolution, from_signals
from memwarden.client.learning_model import (
    Disagreement,
    Effect,
    Health,
    Memorized,
    Option,
    Recommendation,
    Saved,
    Subject,
)
from memwarden.client.messages import NEWER, names
from memwarden.client.model import Stored
from memwarden.client.values import from_struct
from memwarden.v1 import learning_pb2 as pb

_ACTIONS, _REMEDIES = names(pb.Effect.Action), names(pb.Recommendation.Kind)
_FINDINGS = names(pb.MemorizeSessionResponse.Memorized.Kind)


def effect(
    reply: pb.PublishItemResponse | pb.PromoteItemResponse | pb.ApplyRecommendationResponse,
) -> Effect:
    done = reply.effect
    return Effect(
        _ACTIONS.get(done.action, NEWER),
        replies.item(done.item) if done.HasField("item") else None,
        tuple(done.deleted_ids),
        from_resolution(done.resolution),
        done.already_done,
        replies.decision(done.decision),
        tuple(Disagreement(e.name, tuple(map(_option, e.options))) for e in done.disagreements),
    )


def _option(given: pb.Disagreement.Option) -> Option:
    value = from_struct(Struct(fields={"value": given.value}))["value"]
    return Option(given.id, value, given.HasField("value"), tuple(given.item_ids))


def confirmed(reply: pb.ConfirmCardResponse) -> Stored:
    return Stored(replies.item(reply.item), replies.decision(reply.decision))


def health(reply: pb.CheckHealthResponse) -> Health:
    return Health(
        tuple(map(_recommendation, reply.recommendations)),
        reply.more,
        reply.cards_examined,
        reply.notes_examined,
        reply.truncated,
        replies.decision(reply.decision),
    )


def memorized(reply: pb.MemorizeSessionResponse) -> Memorized:
    saved = (
        Saved(
            _FINDINGS.get(each.kind, NEWER),
            replies.item(each.item),
            replies.decision(each.decision),
        )
        for each in reply.saved
    )
    decision = replies.decision(reply.decision)
    return Memorized(reply.enabled, tuple(saved), reply.repeats, reply.refused, decision)


def _recommendation(given: pb.Recommendation) -> Recommendation:
    items = (
        Subject(each.id, each.version, replies.tier(each.tier), each.owner, each.title)
        for each in given.items
    )
    return Recommendation(
        id=given.id,
        kind=_REMEDIES.get(given.kind, NEWER),
        items=tuple(items),
        tier=replies.tier(given.tier),
        owner=given.owner,
        signals=from_signals(given.signals),
        score=given.score,
        obstacle=given.obstacle,
    )
