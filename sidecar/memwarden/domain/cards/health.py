"""What to tidy among cards and notes. Each is compared with a few others, never with all."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from memwarden.domain.cards.agreement import vetoed
from memwarden.domain.cards.blocking import Blocks
from memwarden.domain.cards.card import Card
from memwarden.domain.cards.outcome import Advice, Comparison, Outcome, Remedy
from memwarden.domain.cards.resolution import names_apart, weigh
from memwarden.domain.cards.scattered import GROUP, scattered
from memwarden.domain.cards.traits import Terms, Traits
from memwarden.domain.cards.vocabulary import Vocabulary
from memwarden.domain.heavy_work import stop_if_cancelled

_COMPARED = 3
_LATEST_CHECKED = 2


@dataclass(slots=True)
class _Group:
    """Its first member is its oldest, which the others were compared with."""

    members: dict[str, Traits]
    comparisons: list[Comparison] = field(default_factory=list)

    def admits(self, new: Traits) -> bool:
        """Two cards can each fit a vaguer one, and still not fit each other."""
        others = [each for each in list(self.members.values())[1:] if each.card != new.card]
        if any(vetoed(new.anchors, each.anchors) or names_apart(new, each) for each in others):
            return False
        return all(weigh(new, each).outcome is Outcome.MERGE for each in others[-_LATEST_CHECKED:])


def advise(
    cards: Mapping[str, Card],
    notes: Mapping[str, str],
    vocabulary: Vocabulary,
    most: int | None = None,
) -> list[Advice]:
    """Both are oldest first, and so are the ids in each piece of advice.

    Only the best `most` cards to make are looked for, as trying one is the costliest part.
    """
    reader = Terms(vocabulary)
    traits = {}
    for name, card in cards.items():
        stop_if_cancelled()
        traits[name] = Traits(card, reader)
    found = _duplicates(traits)
    return [
        *sorted(found, key=lambda each: (each.remedy is Remedy.REVIEW, -each.score)),
        *islice(scattered(notes, vocabulary, reader), most),
    ]


def _duplicates(cards: Mapping[str, Traits]) -> Iterator[Advice]:
    blocks = Blocks(each.terms for each in cards.values())
    groups: dict[str, _Group] = {}
    open_to_copies: dict[Hashable, str] = {}
    for name, new in cards.items():
        stop_if_cancelled()
        anchors, title = frozenset(new.anchors.items()), new.titles[0].terms
        whole = (title, anchors, new.step_texts)
        labels: list[Hashable] = [(title, anchors), title, *([new.key] if new.key else [])]
        labels += dict.fromkeys([*blocks.rarest(title), *blocks.rarest(new.terms)])
        copy = open_to_copies.get(whole)
        near = dict.fromkeys([*filter(None, [copy]), *blocks.near(labels, 3 * _COMPARED)])
        possible = [
            first
            for first in near
            if len(groups[first].members) < GROUP and not vetoed(new.anchors, cards[first].anchors)
        ]
        doubts: list[Advice] = []
        for first in possible[:_COMPARED]:
            comparison = weigh(cards[first], new)
            if comparison.outcome is Outcome.MERGE and groups[first].admits(new):
                groups[first].members[name] = new
                groups[first].comparisons.append(comparison)
                open_to_copies[whole] = first
                break
            if comparison.outcome is not Outcome.DISTINCT:
                ids = (first, name)
                doubts.append(Advice(Remedy.REVIEW, ids, comparison.score, comparison.signals))
        else:
            groups[name], open_to_copies[whole] = _Group({name: new}), name
            blocks.add(name, labels)
            if doubts:
                yield max(doubts, key=lambda each: each.score)
    for group in groups.values():
        if group.comparisons:
            weakest = min(group.comparisons, key=lambda each: each.score)
            yield Advice(Remedy.MERGE, tuple(group.members), weakest.score, weakest.signals)
