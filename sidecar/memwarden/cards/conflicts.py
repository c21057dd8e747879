"""Where two cards of one scenario say different things, so that they mustn't merge unasked.

Little here depends on a language: what a card says outside its steps may be a caution in any.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from memwarden.cards import labels, lexicon
from memwarden.cards.gist import gist
from memwarden.cards.signals import Bearing, Signal, against, listed
from memwarden.cards.traits import Statement, Traits
from memwarden.cards.words import stems_of
from memwarden.core.fairness import stop_if_cancelled

_PAIRS = 40_000
_POLAR = stems_of(lexicon.POLAR)


@dataclass(frozen=True, slots=True)
class _Side:
    """A card, with what it says that the other doesn't."""

    traits: Traits
    steps: Sequence[Statement]
    remarks: Sequence[Statement]

    @staticmethod
    def of(traits: Traits, other: Traits) -> "_Side":
        steps, said = other.own_steps.keys(), other.own_steps.keys() | other.remarks.keys()
        return _Side(
            traits,
            [each for same, each in traits.own_steps.items() if same not in steps],
            [
                each
                for same, each in traits.remarks.items()
                if same not in said or (each.warns and same not in other.warnings)
            ],
        )

    @property
    def actions(self) -> Sequence[Statement]:
        """In a card with no steps, any sentence may say what to do."""
        return self.steps if self.traits.card.steps else [e for e in self.remarks if not e.warns]


def conflicts(one: Traits, other: Traits) -> list[Signal]:
    """The first of each kind. They read the same whichever card comes first."""
    if one.holds(other) or other.holds(one):
        return []
    ours, theirs = _Side.of(one, other), _Side.of(other, one)
    sizes = [len(each.own_steps) + len(each.remarks) for each in (one, other)]
    if max(len(s.steps) + len(s.remarks) for s in (ours, theirs)) * max(sizes) > _PAIRS:
        return [Signal("size", Bearing.DIFFERS, "they differ in too much to be compared")]
    found = [*_values(ours, theirs), *_cautions(ours, theirs), *_cautions(theirs, ours)]
    shared = [
        [same for same in a.own_steps if same in b.own_steps]
        for a, b in ((one, other), (other, one))
    ]
    if shared[0] != shared[1]:
        found.append(("order", "they have the same steps in another order"))
    if not (one.card.steps and other.card.steps) and all(
        each.steps or each.remarks for each in (ours, theirs)
    ):
        found.append(("text", "without steps, nothing shows that they agree"))
    return [Signal(name, Bearing.DIFFERS, detail) for name, detail in dict(sorted(found)).items()]


def is_alike(one: Statement, other: Statement) -> bool:
    """Whether two steps are about one thing, whatever they do to it."""
    shared = len(one.terms & other.terms)
    return shared > 0 and 2 * shared >= min(len(one.terms), len(other.terms))


def _values(ours: _Side, theirs: _Side) -> Iterator[tuple[str, str]]:
    for one, other in ((ours, theirs), (theirs, ours)):
        used = {each for step in one.actions for each in step.amounts} - other.traits.amounts
        if used and (instead := other.traits.amounts - one.traits.amounts):
            yield "values", against(used, instead)
            return
    for step, rival in product(ours.actions, theirs.actions):
        if is_alike(step, rival):
            left, right = step.terms - rival.terms, rival.terms - step.terms
            if left and right:
                yield "values", against(step.saying(left), rival.saying(right))
            elif turn := {t for t in left | right if t in _POLAR or not t[0].isalpha()}:
                yield "values", f"only one says {listed((step if left else rival).saying(turn))}"
            elif not _only_adds_words(step, rival):
                yield "values", against([step.text], [rival.text])
    for remark, rival in product(ours.remarks, theirs.remarks):
        if is_alike(remark, rival):
            left, right = remark.amounts - rival.amounts, rival.amounts - remark.amounts
            if left and right:
                yield "values", against(left, right)
            elif (remark.terms ^ rival.terms) <= _POLAR and not _only_adds_words(remark, rival):
                yield "values", against([remark.text], [rival.text])


def _only_adds_words(one: Statement, other: Statement) -> bool:
    """Signs, letter case and order count: `a > b` isn't `a < b`, nor `b > a`."""
    shorter, longer = sorted((gist(one.text), gist(other.text)), key=len)
    rest, added = iter(longer), set(longer) - set(shorter)
    return all(each in rest for each in shorter) and all(any(map(str.isalnum, e)) for e in added)


def _cautions(speaker: _Side, doer: _Side) -> Iterator[tuple[str, str]]:
    """What one card says, outside its steps, of something that the other does."""
    own = speaker.traits
    usual = own.title_terms.union(
        doer.traits.title_terms, *(s.terms for s in own.own_steps.values())
    )
    for remark in speaker.remarks:
        stop_if_cancelled()
        for step in doer.actions:
            if common := (remark.terms & step.terms) - usual or _most_of(step, remark):
                words = listed(step.saying(common))
                if remark.warns:
                    yield "cautions", f"one warns of what the other does: {words}"
                elif own.card.steps:
                    yield "text", f"only one has as a step what both speak of: {words}"
        steps = doer.traits.own_steps.values()
        if labels.FORBIDS.search(remark.text):
            # It may mean a step that its own card lacks, in words that the step doesn't have.
            said = steps or [each for each in doer.traits.remarks.values() if not each.warns]
            if doer.steps or any(each.terms & remark.terms for each in said):
                yield "text", "one may forbid something that the other says"
        elif any(len(_most_of(each, remark)) > 1 for each in steps):
            yield "text", "only one remarks on a step of both"


def _most_of(step: Statement, remark: Statement) -> frozenset[str]:
    common = step.terms & remark.terms
    return common if 3 * len(common) >= 2 * len(step.terms) else frozenset()
