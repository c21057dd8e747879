"""The RPCs of LearningService, each named as in the proto. Their caller is already identified."""

from dataclasses import dataclass, replace
from typing import Any

from google.protobuf.struct_pb2 import Struct

from memwarden.cards.disagreements import Disagreement
from memwarden.cards.merge import card_of
from memwarden.cards.resolution import Remedy
from memwarden.core.items import Item
from memwarden.core.principal import Principal
from memwarden.gate.gate import Gate
from memwarden.learning.apply_recommendation import ApplyRecommendation, TidyRequest
from memwarden.learning.confirm import Confirm, RunReport
from memwarden.learning.health import CheckHealth, Recommendation
from memwarden.learning.memorize.memorize import Memorize
from memwarden.learning.memorize.transcript import Speaker, Turn, check_counts
from memwarden.learning.merge_items import MergeEffect
from memwarden.learning.sharing import Fallback, ShareRequest, Sharing
from memwarden.memory import requests, responses
from memwarden.memory.replies import ITEM_BUDGET
from memwarden.memory.requests import calls_from
from memwarden.server import messages
from memwarden.v1 import learning_pb2 as pb

_ROLES = {pb.Turn.ROLE_USER: Speaker.USER, pb.Turn.ROLE_ASSISTANT: Speaker.ASSISTANT}
_DECISION_BYTES = 4096


_REMEDIES = {pb.Recommendation.Kind.Value(f"KIND_{each.name}"): each for each in Remedy}
_FALLBACKS = {
    pb.PromoteItemRequest.FALLBACK_UNSPECIFIED: Fallback.REFUSE,
    pb.PromoteItemRequest.FALLBACK_AS_IS: Fallback.AS_IS,
    pb.PromoteItemRequest.FALLBACK_DISCARD: Fallback.DISCARD,
}
_TITLE_CHARACTERS = 120


@dataclass(frozen=True, slots=True)
class LearningService:
    gate: Gate
    sharing: Sharing
    confirm: Confirm
    health: CheckHealth
    tidy_up: ApplyRecommendation
    memorize: Memorize

    async def PublishItem(
        self, caller: Principal, request: pb.PublishItemRequest
    ) -> pb.PublishItemResponse:
        call = requests.call(self.gate, caller, request, "publish")
        done = await self.sharing.publish(call, _move(request), request.team, keep=request.keep)
        return pb.PublishItemResponse(effect=_effect(done))

    async def PromoteItem(
        self, caller: Principal, request: pb.PromoteItemRequest
    ) -> pb.PromoteItemResponse:
        call = requests.call(self.gate, caller, request, "promote")
        fallback = messages.required("fallback", request.fallback, _FALLBACKS)
        move = replace(_move(request), picks=list(request.picks))
        done = await self.sharing.promote(call, move, fallback, request.merge_into)
        return pb.PromoteItemResponse(effect=_effect(done))

    async def ConfirmCard(
        self, caller: Principal, request: pb.ConfirmCardRequest
    ) -> pb.ConfirmCardResponse:
        call = requests.call(self.gate, caller, request, "confirm")
        if_version = request.if_version if request.HasField("if_version") else None
        run = RunReport(request.id, request.succeeded, request.note, if_version, request.request_id)
        reply = pb.ConfirmCardResponse()
        responses.written(await self.confirm.run(call, run), reply)
        return reply

    async def CheckHealth(
        self, caller: Principal, request: pb.CheckHealthRequest
    ) -> pb.CheckHealthResponse:
        call = requests.call(self.gate, caller, request, "check_health")
        report = await self.health.run(call, requests.scoped(request), request.limit)
        reply = pb.CheckHealthResponse(
            recommendations=map(_recommendation, report.recommendations),
            more=report.more,
            cards_examined=report.cards,
            notes_examined=report.notes,
            truncated=report.truncated,
        )
        messages.decision(report.decision, reply.decision)
        return reply

    async def ApplyRecommendation(
        self, caller: Principal, request: pb.ApplyRecommendationRequest
    ) -> pb.ApplyRecommendationResponse:
        call, given = requests.call(self.gate, caller, request, "tidy"), request.recommendation
        tidy = TidyRequest(
            messages.required("recommendation.kind", given.kind, _REMEDIES),
            [(each.id, each.version) for each in given.items],
            requests.tier("recommendation.tier", given.tier),
            given.owner,
            request.preview,
            list(request.picks),
            request.request_id,
        )
        return pb.ApplyRecommendationResponse(effect=_effect(await self.tidy_up.run(call, tidy)))

    async def MemorizeSession(
        self, caller: Principal, request: pb.MemorizeSessionRequest
    ) -> pb.MemorizeSessionResponse:
        call = requests.call(self.gate, caller, request, "memorize")
        check_counts(len(request.turns), 0)
        check_counts(0, sum(len(turn.tool_calls) for turn in request.turns))
        turns = [
            Turn(
                messages.required(f"turns[{index}].role", turn.role, _ROLES),
                turn.text,
                calls_from(turn.tool_calls),
            )
            for index, turn in enumerate(request.turns)
        ]
        done = await self.memorize.run(call, turns)
        reply = pb.MemorizeSessionResponse(
            enabled=done.enabled,
            repeats=done.repeats,
            refused=done.refused,
            language_not_read=done.language_not_read,
        )
        messages.decision(done.decision, reply.decision)
        room = ITEM_BUDGET
        for kind, written in done.saved:
            saved = reply.saved.add(kind=f"KIND_{kind.name}")
            if written.item:
                responses.item(written.item, saved.item)
            if (room := room - saved.ByteSize()) < 0:
                saved.ClearField("item")
            saved.item.id = written.id
            messages.decision(written.decision, saved.decision, _DECISION_BYTES)
        return reply


def _move(request: pb.PublishItemRequest | pb.PromoteItemRequest) -> ShareRequest:
    if_version = request.if_version if request.HasField("if_version") else None
    return ShareRequest(request.id, request.preview, if_version)


def _effect(value: MergeEffect) -> pb.Effect:
    action = pb.Effect.Action.Value(f"ACTION_{value.action.name}")
    message = pb.Effect(action=action, deleted_ids=value.deleted, already_done=value.already_done)
    if value.item:
        responses.item(value.item, message.item)
    elif value.id:
        message.item.id = value.id
    responses.resolution(value.resolution, message.resolution)
    messages.decision(value.decision, message.decision)
    message.disagreements.extend(map(_disagreement, value.disagreements))
    return message


def _disagreement(value: Disagreement) -> pb.Disagreement:
    message = pb.Disagreement(name=value.name)
    for each in value.options:
        option = message.options.add(id=each.id, item_ids=each.items)
        if each.value:
            holder = Struct()
            plain: Any = each.value[0]
            holder["value"] = plain
            option.value.CopyFrom(holder.fields["value"])
    return message


def _recommendation(value: Recommendation) -> pb.Recommendation:
    return pb.Recommendation(
        id=value.id,
        kind=pb.Recommendation.Kind.Value(f"KIND_{value.advice.remedy.name}"),
        items=map(_subject, value.items),
        tier=responses.TIERS[value.target.tier],
        owner=value.target.owner,
        signals=map(responses.signal, value.advice.signals),
        score=value.advice.score,
        obstacle=value.obstacle,
    )


def _subject(item: Item) -> pb.Recommendation.Subject:
    title = card.title if (card := card_of(item)) else item.content.strip().partition("\n")[0]
    return pb.Recommendation.Subject(
        id=item.id,
        version=item.version,
        tier=responses.TIERS[item.scope.tier],
        owner=item.scope.owner,
        title=title[:_TITLE_CHARACTERS],
    )
