"""Finds notes on one scenario that together would make a card."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from memwarden.domain.cards import lexicon
from memwarden.domain.cards.agreement import AnchorSets, listed, vetoed
from memwarden.domain.cards.blocking import Blocks
from memwarden.domain.cards.card import Anchor
from memwarden.domain.cards.distil import gathered
from memwarden.domain.cards.outcome import Advice, Bearing, Remedy, Signal
from memwarden.domain.cards.traits import Terms
from memwarden.domain.cards.vocabulary import Vocabulary
from memwarden.domain.cards.words import stems_of
from memwarden.domain.heavy_work import stop_if_cancelled

GROUP = 20
_COMPARED = 6
_READ_CHARACTERS = 2000
_RELATED = 0.25
_TEMPLATE = 0.6
_VAGUE = stems_of(lexicon.VAGUE)


@dataclass(frozen=True, slots=True)
class _Note:
    terms: frozenset[str]
    names: frozenset[str]
    """Its identifiers and codes."""
    anchors: AnchorSets


def scattered(notes: Mapping[str, str], vocabulary: Vocabulary, reader: Terms) -> Iterator[Advice]:
    """The best first. A group is distilled only when the next piece of advice is asked for."""
    read = {name: _read(text, vocabulary, reader) for name, text in notes.items()}
    scores = {group: _overlap(group, read)[1] for group in _groups(read)}
    for group in sorted(scores, key=lambda each: (-scores[each], each)):
        if not gathered([notes[each] for each in group]):
            continue
        words = (w for each in group for w in reader.words(notes[each][:_READ_CHARACTERS]))
        said = {t: w.text for w in dict.fromkeys(words) if not w.is_name for t in reader.alone(w)}
        detail = f"they share {listed(said.get(each, each) for each in _overlap(group, read)[0])}"
        signals = (
            Signal("words", Bearing.AGREES, detail),
            Signal("steps", Bearing.AGREES, "together they give steps"),
        )
        yield Advice(Remedy.MAKE_CARD, group, scores[group], signals)


def _groups(read: Mapping[str, _Note]) -> list[tuple[str, ...]]:
    blocks = Blocks(each.terms for each in read.values())
    # Any two long notes share common words. How many notes have each, beyond one group's worth:
    spread = {term: max(count - GROUP, 0) for term, count in blocks.frequency.items()}
    by_chance: dict[str, float] = {}
    group_of: dict[str, list[str]] = {}
    for name, note in read.items():
        stop_if_cancelled()
        labels = blocks.rarest(note.terms)
        by_chance[name] = sum(map(spread.__getitem__, note.terms)) / len(read)
        near = {
            each: _related(note, read[each], min(by_chance[name], by_chance[each]))
            for each in blocks.near(labels, _COMPARED)
        }
        best = (group_of[each] for each in sorted(near, key=lambda n: -near[n]) if near[each])
        fitting = (
            group
            for group in best
            if len(group) < GROUP and not any(_apart(note, read[each]) for each in group)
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
