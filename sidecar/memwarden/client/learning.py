"""The methods of the learning loop, each as a call to be made, like those in `calls`."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, Unpack, get_args

from memwarden.client import requests
from memwarden.client.calls import MemoryOptions, RpcCall, new_id
from memwarden.client.errors import invalid
from memwarden.client.messages import choice, each_of, flag, message, one_or_many, to_calls
from memwarden.client.model import Decision, Item, Resolution, Signal, Stored, Tier
from memwarden.client.replies import reader
from memwarden.client.transcripts import Role, Turn, turns_of
from memwarden.v1 import learning_pb2 as pb

Action: TypeAlias = Literal["created", "merged", "replaced", "deleted", "needs_picks"]
Fallback: TypeAlias = Literal["as_is", "discard"]
Remedy: TypeAlias = Literal["merge", "review", "make_card", "clear_sources", "clear_copies"]
Finding: TypeAlias = Literal["fact", "preference", "correction", "card"]


@dataclass(frozen=True, slots=True)
class Option:
    id: str
    """What to put in `picks`. Empty if the result can't have this value."""
    value: Any
    has_value: bool
    """False for "none", and for a part that every merge replaces, such as "content"."""
    item_ids: tuple[str, ...]
    """The items that have this value."""


@dataclass(frozen=True, slots=True)
class Disagreement:
    """Something in which the items of a step differ. A person picks the result's value."""

    name: str
    """Such as "fields.class" or "key", or another part that a policy may hide an item by."""
    options: tuple[Option, ...]

    def describe(self, option: Option) -> str:
        """An option's value, for people."""
        if option.has_value:
            return json.dumps(option.value, ensure_ascii=False)
        if option.item_ids or self.name == "key":
            return "none"
        return "the result's own, by which a policy may show it to other readers"


@dataclass(frozen=True, slots=True)
class Effect:
    """What a step did, or in a preview would do."""

    action: Action
    item: Item | None
    """None if nothing is saved. Only its id if a read wouldn't show it. A preview makes no id."""
    deleted_ids: tuple[str, ...]
    resolution: Resolution | None
    already_done: bool
    """An earlier call had done it, and this one changed nothing."""
    decision: Decision
    disagreements: tuple[Disagreement, ...] = ()
    """Until each has a pick, a preview's action is "needs_picks", and the step is refused."""


@dataclass(frozen=True, slots=True)
class Subject:
    """An item that a recommendation is about."""

    id: str
    version: int
    tier: Tier
    owner: str
    title: str


@dataclass(frozen=True, slots=True)
class Recommendation:
    id: str
    """The same for as long as its kind and its items' versions are."""
    kind: Remedy
    items: tuple[Subject, ...]
    tier: Tier
    """With `owner`, where the card is to be saved."""
    owner: str
    signals: tuple[Signal, ...]
    score: float
    obstacle: str
    """Why this caller can't apply it, if that is known beforehand."""


@dataclass(frozen=True, slots=True)
class Health:
    recommendations: tuple[Recommendation, ...]
    """The surest first."""
    more: bool
    """There were more than `limit`."""
    cards_examined: int
    notes_examined: int
    truncated: bool
    """Only the newest items were examined. Narrow `tiers` or `owners` to see the rest."""
    decision: Decision


@dataclass(frozen=True, slots=True)
class Saved:
    kind: Finding
    item: Item
    decision: Decision


@dataclass(frozen=True, slots=True)
class Memorized:
    enabled: bool
    """False while `memory.auto_memorize` is off, and then nothing is saved."""
    saved: tuple[Saved, ...]
    repeats: int
    """How many of the things found were already known."""
    refused: int
    """How many the gate refused, or a model offered and the transcript doesn't bear out."""
    decision: Decision
    language_not_read: bool = False
    """The rules were used, and they read only English, which a sentence of the user's isn't."""


_effect = reader(Effect, "effect")


def publish(
    id: str,
    *,
    team: str | None = None,
    keep: bool = False,
    preview: bool = False,
    if_version: int | None = None,
    **options: Unpack[MemoryOptions],
) -> RpcCall[Effect]:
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
    return RpcCall("PublishItem", request, _effect, options, repeatable=True)


def promote(
    id: str,
    *,
    fallback: Fallback | None = None,
    merge_into: str | None = None,
    picks: str | Iterable[str] = (),
    preview: bool = False,
    if_version: int | None = None,
    **options: Unpack[MemoryOptions],
) -> RpcCall[Effect]:
    """Makes a team's item a card in the org tier, and deletes it. It takes an admin.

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
    return RpcCall("PromoteItem", request, _effect, options, repeatable=True)


def confirm_card(
    id: str,
    *,
    succeeded: bool = True,
    note: str | None = None,
    if_version: int | None = None,
    request_id: str | None = None,
    **options: Unpack[MemoryOptions],
) -> RpcCall[Stored]:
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
    return RpcCall("ConfirmCard", request, reader(Stored), options, repeatable=True)


def check_health(
    *,
    tiers: Tier | Iterable[Tier] = (),
    owners: str | Iterable[str] = (),
    limit: int | None = None,
    **options: Unpack[MemoryOptions],
) -> RpcCall[Health]:
    """Recommends how to tidy the cards and notes within the caller's reach. It changes nothing."""
    request = message(pb.CheckHealthRequest, limit=limit, **requests.scopes(tiers, owners))
    return RpcCall("CheckHealth", request, reader(Health), options, repeatable=True)


def apply_recommendation(
    recommendation: Recommendation,
    *,
    picks: str | Iterable[str] = (),
    preview: bool = False,
    request_id: str | None = None,
    **options: Unpack[MemoryOptions],
) -> RpcCall[Effect]:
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
    return RpcCall("ApplyRecommendation", request, _effect, options, repeatable=True)


def memorize_session(
    turns: Iterable[Turn | object], **options: Unpack[MemoryOptions]
) -> RpcCall[Memorized]:
    """Saves what is durable in a transcript to the caller's personal tier, without repeats.

    `turns` are `Turn`s, or OpenAI's or Anthropic's messages, as dicts or the SDKs' objects.
    """
    request = pb.MemorizeSessionRequest(turns=map(_turn, turns_of(turns)))
    # A repeat's reply would leave out what the first attempt saved.
    return RpcCall("MemorizeSession", request, reader(Memorized), options, repeatable=False)


def _turn(turn: Turn) -> pb.Turn:
    return message(
        pb.Turn,
        role=choice("role", turn.role, get_args(Role)),
        text=turn.text,
        tool_calls=to_calls("tool_calls", turn.tool_calls),
    )
