"""What the calls of the learning loop take and return."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from memwarden.client.cards import Resolution, Signal, ToolCall
from memwarden.client.model import Decision, Item, Tier

Action: TypeAlias = Literal["created", "merged", "replaced", "deleted", "needs_picks"]
Fallback: TypeAlias = Literal["as_is", "discard"]
Remedy: TypeAlias = Literal["merge", "review", "make_card", "clear_sources"]
Role: TypeAlias = Literal["user", "assistant"]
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
class Turn:
    role: Role
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()
    """Those that the assistant made in this turn, in order."""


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
    """How many the gate refused."""
    decision: Decision
