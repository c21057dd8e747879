"""The methods of the learning loop, each as a call to be made, like those in `calls`."""

from collections.abc import Iterable
from typing import Unpack, get_args

from memwarden.client import learning_replies as replies
from memwarden.client import requests
from memwarden.client.calls import Call, Options, new_id
from memwarden.client.card_messages import to_calls
from memwarden.client.errors import invalid
from memwarden.client.learning_model import (
    Effect,
    Fallback,
    Health,
    Memorized,
    Recommendation,
    Remedy,
    Role,
    Subject,
    Turn,
)
from memwarden.client.messages import choice, each_of, flag, message, one_or_many
from memwarden.client.model import Stored, Tier
from memwarden.v1 import learning_pb2 as pb


def publish(
    id: str,
    *,
    team: str | None = None,
    keep: bool = False,
    preview: bool = False,
    if_version: int | None = None,
    **options: Unpack[Options],
) -> Call[Effect]:
    """Moves your personal item to a team, or with `keep` copies it. It takes a member in person.

    `team` is needed if you are in several. `preview` passes the gate and changes nothing.
    """
    request = message(
        pb.PublishItemRequest,
        id=id,
        team=team,
        keep=flag("keep", keep),
        preview=flag("preview", preview),
        if_version=if_version,
    )
    return Call("PublishItem", request, replies.effect, options, repeatable=True)


def promote(
    id: str,
    *,
    fallback: Fallback | None = None,
    merge_into: str | None = None,
    picks: str | Iterable[str] = (),
    preview: bool = False,
    if_version: int | None = None,
    **options: Unpack[Options],
) -> Call[Effect]:
    """Distils a team's item into a card in the org tier, and deletes it. It takes an admin.

    An item that forms no card is refused and kept, unless `fallback` is "as_is" or "discard".
    `merge_into` names the org's card to merge into, where the resolution says review. `picks`
    has an option's id for each of the `disagreements` that a preview lists.
    """
    request = message(
        pb.PromoteItemRequest,
        id=id,
        fallback=choice("fallback", fallback, get_args(Fallback)),
        merge_into=merge_into,
        picks=one_or_many(picks),
        preview=flag("preview", preview),
        if_version=if_version,
    )
    return Call("PromoteItem", request, replies.effect, options, repeatable=True)


def confirm_card(
    id: str,
    *,
    succeeded: bool = True,
    note: str | None = None,
    if_version: int | None = None,
    request_id: str | None = None,
    **options: Unpack[Options],
) -> Call[Stored]:
    """Reports a run of a card's steps. A successful one makes the card and its steps verified.

    `note` joins its verification, or after a failed run its cautions. `if_version` is the version
    that was run, so that steps added since aren't confirmed with it.
    """
    request = message(
        pb.ConfirmCardRequest,
        id=id,
        succeeded=flag("succeeded", succeeded),
        note=note,
        if_version=if_version,
        request_id=request_id or new_id(),
    )
    return Call("ConfirmCard", request, replies.confirmed, options, repeatable=True)


def check_health(
    *,
    tiers: Tier | Iterable[Tier] = (),
    owners: str | Iterable[str] = (),
    limit: int | None = None,
    **options: Unpack[Options],
) -> Call[Health]:
    """Recommends how to tidy the cards and notes within the caller's reach. It changes nothing."""
    request = message(pb.CheckHealthRequest, limit=limit, **requests.scopes(tiers, owners))
    return Call("CheckHealth", request, replies.health, options, repeatable=True)


def apply_recommendation(
    recommendation: Recommendation,
    *,
    picks: str | Iterable[str] = (),
    preview: bool = False,
    request_id: str | None = None,
    **options: Unpack[Options],
) -> Call[Effect]:
    """Carries out one of `check_health`'s. It raises Conflict if one of its items has changed.

    For fewer items or another target, pass a copy made with `dataclasses.replace`. `picks` has an
    option's id for each of the `disagreements` that a preview lists.
    """
    if not isinstance(recommendation, Recommendation):
        raise invalid("recommendation", "must be a Recommendation, as check_health gives them")
    items = each_of(Subject, "items", recommendation.items)
    chosen = message(
        pb.Recommendation,
        id=recommendation.id,
        kind=choice("kind", recommendation.kind, get_args(Remedy)),
        items=[message(pb.Recommendation.Subject, id=i.id, version=i.version) for i in items],
        tier=requests.tier(recommendation.tier),
        owner=recommendation.owner,
    )
    request = message(
        pb.ApplyRecommendationRequest,
        recommendation=chosen,
        picks=one_or_many(picks),
        preview=flag("preview", preview),
        request_id=request_id or new_id(),
    )
    return Call("ApplyRecommendation", request, replies.effect, options, repeatable=True)


def memorize_session(turns: Iterable[Turn], **options: Unpack[Options]) -> Call[Memorized]:
    """Saves what is durable in a transcript to the caller's personal tier, without repeats."""
    request = pb.MemorizeSessionRequest(turns=map(_turn, each_of(Turn, "turns", turns)))
    # A repeat's reply would leave out what the first attempt saved.
    return Call("MemorizeSession", request, replies.memorized, options, repeatable=False)


def _turn(turn: Turn) -> pb.Turn:
    return message(
        pb.Turn,
        role=choice("role", turn.role, get_args(Role)),
        text=turn.text,
        tool_calls=to_calls("tool_calls", turn.tool_calls),
    )
