"""What to tidy among cards and notes. Each is compared with a few others, never with all."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from memwarden.cards import lexicon
from memwarden.cards.conflicts import conflicts
from memwarden.cards.forming import tells_of_a_fix
from memwarden.cards.resolution import (
    AnchorSets,
    Comparison,
    Outcome,
    Remedy,
    Suggestion,
    names_apart,
    vetoed,
    weigh,
)
from memwarden.cards.signals import Bearing, Signal, listed
from memwarden.cards.traits import Terms, Traits
from memwarden.cards.vocabulary import Vocabulary
from memwarden.cards.words import stems_of
from memwarden.core.card import Anchor, Card
from memwarden.core.fairness import stop_if_cancelled

Similarities = Mapping[str, Mapping[str, float]]
"""For a card, the older ones that the embedder finds near it, nearest first."""

_RAREST = 5
_PER_BLOCK = 12

_GROUP = 20
_NOTES_COMPARED = 6
_READ_CHARACTERS = 2000
_RELATED = 0.25
_TEMPLATE = 0.6
_VAGUE = stems_of(lexicon.VAGUE)

_COMPARED = 3
_LATEST_CHECKED = 2


class _Blocks:
    """Finds the few earlier entries that a new one is worth comparing with.

    An entry is filed under its rarest terms, and a block keeps only its latest entries. So a lookup
    costs the same however many entries there are, and however alike they are.
    """

    def __init__(self, everything: Iterable[frozenset[str]]) -> None:
        self.frequency = Counter[str]()
        for terms in everything:
            stop_if_cancelled()
            self.frequency.update(terms)
        self._blocks: dict[Hashable, deque[str]] = {}

    def rarest(self, terms: frozenset[str]) -> list[str]:
        """A term that only one entry has leads to no other."""
        shared = sorted((count, term) for term in terms if (count := self.frequency[term]) > 1)
        return [term for _, term in shared[:_RAREST]]

    def near(self, labels: Iterable[Hashable], limit: int) -> list[str]:
        """Those that share the most labels. Ties go to the earlier label, then the later entry."""
        found = Counter[str]()
        for label in labels:
            found.update(reversed(self._blocks.get(label, ())))
        return [name for name, _ in found.most_common(limit)]

    def add(self, name: str, labels: Iterable[Hashable]) -> None:
        for label in labels:
            self._blocks.setdefault(label, deque(maxlen=_PER_BLOCK)).append(name)


@dataclass(frozen=True, slots=True)
class _Note:
    terms: frozenset[str]
    names: frozenset[str]
    """Its identifiers and codes."""
    anchors: AnchorSets


def _scattered(
    notes: Mapping[str, str], vocabulary: Vocabulary, reader: Terms
) -> Iterator[Suggestion]:
    """Notes that together would make a card, best first."""
    read = {name: _read(text, vocabulary, reader) for name, text in notes.items()}
    scores = {group: _overlap(group, read)[1] for group in _groups(read)}
    for group in sorted(scores, key=lambda each: (-scores[each], each)):
        if not tells_of_a_fix("\n".join(notes[each][:_READ_CHARACTERS] for each in group)):
            continue
        words = (w for each in group for w in reader.words(notes[each][:_READ_CHARACTERS]))
        said = {t: w.text for w in dict.fromkeys(words) if not w.is_name for t in reader.alone(w)}
        detail = f"they share {listed(said.get(each, each) for each in _overlap(group, read)[0])}"
        signals = (
            Signal("words", Bearing.AGREES, detail),
            Signal("text", Bearing.AGREES, "together they tell of a problem or its fix"),
        )
        yield Suggestion(Remedy.MAKE_CARD, group, scores[group], signals)


def _groups(read: Mapping[str, _Note]) -> list[tuple[str, ...]]:
    blocks = _Blocks(each.terms for each in read.values())
    # Any two long notes share common words. How many notes have each, beyond one group's worth:
    spread = {term: max(count - _GROUP, 0) for term, count in blocks.frequency.items()}
    by_chance: dict[str, float] = {}
    group_of: dict[str, list[str]] = {}
    for name, note in read.items():
        stop_if_cancelled()
        labels = blocks.rarest(note.terms)
        by_chance[name] = sum(map(spread.__getitem__, note.terms)) / len(read)
        near = {
            each: _related(note, read[each], min(by_chance[name], by_chance[each]))
            for each in blocks.near(labels, _NOTES_COMPARED)
        }
        best = (group_of[each] for each in sorted(near, key=lambda n: -near[n]) if near[each])
        fitting = (
            group
            for group in best
            if len(group) < _GROUP and not any(_apart(note, read[each]) for each in group)
        )
        group_of[name] = next(fitting, [])
        group_of[name].append(name)
        blocks.add(name, labels)
    return [tuple(group) for name, group in group_of.items() if group[0] == name and group[1:]]


def _overlap(group: tuple[str, ...], read: Mapping[str, _Note]) -> tuple[list[str], float]:
    """The terms that several of the notes have, and their share of all."""
    stop_if_cancelled()
    counts = Counter(term for each in group for term in read[each].terms)
    shared = [term for term, count in counts.items() if count > 1]
    return shared, len(shared) / len(counts)


def _read(text: str, vocabulary: Vocabulary, reader: Terms) -> _Note:
    stop_if_cancelled()
    words = reader.words(text[:_READ_CHARACTERS])
    stems = tuple([stem for word in words for stem in word.stems])
    systems = frozenset(name for _, _, name in vocabulary.systems.find(stems))
    anchors = {
        Anchor.SYSTEM: systems,
        Anchor.SERVICE_FAMILY: frozenset(filter(None, map(vocabulary.family_of, systems))),
        Anchor.ENVIRONMENT: frozenset(name for _, _, name in vocabulary.environments.find(stems)),
    }
    # A name counts once, however many parts it has.
    names = frozenset([word.text.lower() for word in words if word.is_name])
    terms = names.union(systems, reader.of([word for word in words if not word.is_name]))
    return _Note(terms, names, anchors)


def _related(one: _Note, other: _Note, by_chance: float) -> float:
    """`by_chance` is how many terms they would share if they had nothing to do with each other."""
    shared = one.terms & other.terms
    if len(shared) < 2 or shared <= _VAGUE:
        return 0
    share = (len(shared) - by_chance) / max(min(len(one.terms), len(other.terms)) - by_chance, 1)
    return share if share >= _RELATED else 0


def _apart(one: _Note, other: _Note) -> bool:
    """They're of different places, or they say the same of two different things."""
    ours, theirs = one.names - other.names, other.names - one.names
    if ours and theirs:
        alike = len(one.terms & other.terms) >= _TEMPLATE * len(one.terms | other.terms)
        kinds = [{name.rpartition("-")[2] for name in n if "-" in name} for n in (ours, theirs)]
        # billing-api and search-api are two of a kind.
        if alike or kinds[0] & kinds[1]:
            return True
    return vetoed(one.anchors, other.anchors)


@dataclass(slots=True)
class _Group:
    """Its first member is its oldest, which the others were compared with."""

    members: dict[str, Traits]
    comparisons: list[Comparison] = field(default_factory=list)

    def is_open_to(self, new: Traits) -> bool:
        first = next(iter(self.members.values()))
        return len(self.members) < _GROUP and not vetoed(new.anchors, first.anchors)

    def admits(self, new: Traits) -> bool:
        """Two cards can each fit a vaguer one, and still not fit each other."""
        others = [each for each in list(self.members.values())[1:] if each.card != new.card]
        if any(vetoed(new.anchors, each.anchors) or names_apart(new, each) for each in others):
            return False
        if any(conflicts(new, each) for each in others):
            return False
        return all(weigh(new, each).outcome is Outcome.MERGE for each in others[-_LATEST_CHECKED:])


def advise(
    cards: Mapping[str, Card],
    notes: Mapping[str, str],
    vocabulary: Vocabulary,
    most: int | None = None,
    similarities: Similarities | None = None,
) -> list[Suggestion]:
    """Both are oldest first, and so are the ids in each piece of advice.

    Only the best `most` cards to make are looked for.
    """
    reader = Terms(vocabulary)
    traits = {}
    for name, card in cards.items():
        stop_if_cancelled()
        traits[name] = Traits(card, reader)
    found = _duplicates(traits, similarities or {})
    return [
        *sorted(found, key=lambda each: (each.remedy is Remedy.REVIEW, -each.score)),
        *islice(_scattered(notes, vocabulary, reader), most),
    ]


def _duplicates(cards: Mapping[str, Traits], similarities: Similarities) -> Iterator[Suggestion]:
    blocks = _Blocks(each.terms for each in cards.values())
    groups: dict[str, _Group] = {}
    open_to_copies: dict[Hashable, str] = {}
    for name, new in cards.items():
        stop_if_cancelled()
        anchors, title = frozenset(new.anchors.items()), new.titles[0].terms
        whole = (title, anchors, new.step_texts)
        labels: list[Hashable] = [(title, anchors), title, *([new.key] if new.key else [])]
        labels += dict.fromkeys([*blocks.rarest(title), *blocks.rarest(new.terms)])
        copy = open_to_copies.get(whole)
        by_words = dict.fromkeys([*filter(None, [copy]), *blocks.near(labels, 3 * _COMPARED)])
        by_meaning = {n: score for n, score in similarities.get(name, {}).items() if n in groups}
        possible = {
            first: None
            for near in (by_words, by_meaning)
            for first in [each for each in near if groups[each].is_open_to(new)][:_COMPARED]
        }
        doubts: list[Suggestion] = []
        for first in possible:
            comparison = weigh(cards[first], new, by_meaning.get(first, 0))
            if comparison.outcome is Outcome.MERGE and groups[first].admits(new):
                groups[first].members[name] = new
                groups[first].comparisons.append(comparison)
                open_to_copies[whole] = first
                break
            if comparison.outcome is not Outcome.DISTINCT:
                ids = (first, name)
                doubts.append(Suggestion(Remedy.REVIEW, ids, comparison.score, comparison.signals))
        else:
            groups[name], open_to_copies[whole] = _Group({name: new}), name
            blocks.add(name, labels)
            if doubts:
                yield max(doubts, key=lambda each: each.score)
    for group in groups.values():
        if group.comparisons:
            weakest = min(group.comparisons, key=lambda each: each.score)
            yield Suggestion(Remedy.MERGE, tuple(group.members), weakest.score, weakest.signals)
