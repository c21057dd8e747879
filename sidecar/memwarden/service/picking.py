"""What a step that makes one item of several has to ask a person."""

from collections.abc import Sequence

from memwarden.domain.cards.disagreements import Disagreement, has_masked_field
from memwarden.domain.errors import Forbidden
from memwarden.domain.items import Item
from memwarden.gate.call import Call


def hides_by(call: Call) -> frozenset[str]:
    """The names by which the enforced policies may hide an item from any reader."""
    words = call.policy_set.hides_by
    names = frozenset[str]().union(
        *(words.get(p.package, ()) for p in call.policies if not p.shadow)
    )
    # To publish or promote is to choose the text's scope already.
    return names - {"tier", "owner"} if call.operation in ("publish", "promote") else names


def check_unmasked(
    stored: Sequence[Item], shown: Sequence[Item], found: Sequence[Disagreement]
) -> None:
    """Nobody decides for what they can't see. Even whether a masked value agrees would tell."""
    if any(
        has_masked_field(one, seen) or (found and one.content != seen.content)
        for one, seen in zip(stored, shown, strict=True)
    ):
        raise Forbidden("part of an item is masked for the caller", reason="WOULD_UNMASK")


def check_picker(call: Call) -> None:
    if not call.principal.in_person:
        raise Forbidden("only a user in person picks where items disagree", reason="OUT_OF_REACH")
