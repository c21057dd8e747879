"""Whether two cards are one scenario.

A false merge mixes two procedures, and a missed one only leaves a duplicate. So no score makes a
merge: it takes titles that say the same, and nothing that differs. The score ranks candidates, and
decides what is worth a review. So does the embedder, which finds one fix in other words.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from memwarden.cards import lexicon
from memwarden.cards.conflicts import conflicts
from memwarden.cards.signals import Bearing, Signal, against, listed
from memwarden.cards.traits import Terms, Title, Traits
from memwarden.cards.vocabulary import Vocabulary, plain, writes
from memwarden.cards.words import stems_of
from memwarden.core.card import Anchor, Card
from memwarden.core.fairness import stop_if_cancelled

AnchorSets = Mapping[Anchor, frozenset[str]]

_VETOING = (Anchor.SYSTEM, Anchor.RESOURCE_TYPE, Anchor.OPERATION, Anchor.ENVIRONMENT)
_EVERY = tuple(Anchor)
_NONE = frozenset[str]()

_CANDIDATES = 5
_REVIEW = 0.33
_NEAR_EQUAL = 0.05
_SIMILAR = 0.5
_SOME_STEPS = 0.25
_TELLING_TITLE = 3
_TEMPLATE_TERMS = 24
PARAPHRASE = 0.55
"""The cosine similarity from which two cards are worth a review. It suits the default model."""
_SYMPTOMS = stems_of(lexicon.SYMPTOMS)
_CHATTER = stems_of(lexicon.CHATTER)
_POLAR = stems_of(lexicon.POLAR)


class Outcome(StrEnum):
    MERGE = "merge"
    REVIEW = "review"
    DISTINCT = "distinct"


@dataclass(frozen=True, slots=True)
class Comparison:
    outcome: Outcome
    score: float
    """From 0 to 1."""
    signals: tuple[Signal, ...] = ()

    @property
    def veto(self) -> Signal | None:
        return next((each for each in self.signals if each.bearing is Bearing.VETOES), None)


@dataclass(frozen=True, slots=True)
class Candidate:
    id: str
    title: str
    comparison: Comparison


@dataclass(frozen=True, slots=True)
class Resolution:
    outcome: Outcome
    candidates: tuple[Candidate, ...] = ()
    """Best first. A merge is into the first."""


class Remedy(StrEnum):
    MERGE = "merge"
    REVIEW = "review"
    MAKE_CARD = "make_card"
    CLEAR_SOURCES = "clear_sources"
    CLEAR_COPIES = "clear_copies"


@dataclass(frozen=True, slots=True)
class Suggestion:
    remedy: Remedy
    ids: tuple[str, ...]
    score: float = 1.0
    signals: tuple[Signal, ...] = ()


def vetoed(one: AnchorSets, other: AnchorSets) -> bool:
    return any(_vetoes(anchor, one, other) for anchor in _VETOING)


def _anchor_signals(one: AnchorSets, other: AnchorSets) -> Iterator[Signal]:
    """One that differs stands in the way of a merge. Most that only one card has say nothing."""
    for anchor in _EVERY:
        ours, theirs = one.get(anchor, _NONE), other.get(anchor, _NONE)
        if ours == theirs:
            if ours:
                yield Signal(anchor.value, Bearing.AGREES, listed(ours))
        elif not (ours and theirs):
            # Steps for who knows where mustn't become the steps for production.
            if anchor is Anchor.ENVIRONMENT:
                detail = f"only one names {listed(ours | theirs)}"
                yield Signal(anchor.value, Bearing.DIFFERS, detail)
        elif anchor in _VETOING and _vetoes(anchor, one, other):
            yield Signal(anchor.value, Bearing.VETOES, against(ours, theirs))
        elif _compatible(anchor, one, other):
            yield Signal(anchor.value, Bearing.AGREES, listed(ours & theirs or ours | theirs))
        else:
            yield Signal(anchor.value, Bearing.DIFFERS, against(ours, theirs))


def _vetoes(anchor: Anchor, one: AnchorSets, other: AnchorSets) -> bool:
    ours, theirs = one.get(anchor), other.get(anchor)
    if not ours or not theirs or not ours.isdisjoint(theirs):
        return False
    if anchor is Anchor.SYSTEM:
        return not (_within(one, other) or _within(other, one))
    return anchor is not Anchor.OPERATION or any(map(writes, ours | theirs))


def _compatible(anchor: Anchor, one: AnchorSets, other: AnchorSets) -> bool:
    """One card may say more than the other, except of what it changes and where."""
    ours, theirs = one[anchor], other[anchor]
    if anchor is Anchor.ENVIRONMENT:
        return False
    if anchor is Anchor.OPERATION:
        return not any(map(writes, ours ^ theirs))
    if anchor is Anchor.SYSTEM and ours.isdisjoint(theirs):
        return True  # one is the other's family, or it would have vetoed
    return ours < theirs or theirs < ours


def _within(member: AnchorSets, family: AnchorSets) -> bool:
    return not family[Anchor.SYSTEM].isdisjoint(member.get(Anchor.SERVICE_FAMILY, _NONE))


_RANK = {Outcome.MERGE: 0, Outcome.REVIEW: 1, Outcome.DISTINCT: 2}
_CONTAINED = Signal("steps", Bearing.AGREES, "one card already has the other's title and steps")


def compare(one: Card, other: Card, vocabulary: Vocabulary | None = None) -> Comparison:
    reader = Terms(vocabulary)
    return weigh(Traits(one, reader), Traits(other, reader))


def resolve(
    card: Card,
    candidates: Mapping[str, Card],
    vocabulary: Vocabulary | None = None,
    similarities: Mapping[str, float] | None = None,
) -> Resolution:
    """With the users' vocabulary, their synonyms count as one word in titles and steps too."""
    reader, similarities = Terms(vocabulary), similarities or {}
    new = Traits(card, reader)
    found: list[Candidate] = []
    homes: set[str] = set()
    for name, each in candidates.items():
        stop_if_cancelled()
        old = Traits(each, reader)
        held, alike = _contains(old, new), _dice(*(t.terms for t in _nearest_titles(new, old)))
        similarity = similarities.get(name, 0)
        notable = held or _same_key(new, old) or alike >= _SIMILAR or similarity >= PARAPHRASE
        # Most candidates end here, with their steps unread.
        if not notable and (
            vetoed(new.anchors, old.anchors) or not (alike or _share_anchor(new, old))
        ):
            continue
        comparison = weigh(new, old, similarity)
        if held and not comparison.veto and not conflicts(new, old):
            homes.add(name)
            comparison = replace(comparison, outcome=Outcome.MERGE)
        if comparison.outcome is not Outcome.DISTINCT or notable:
            found.append(Candidate(name, each.title, comparison))
    found.sort(
        key=lambda c: (c.id not in homes, _RANK[c.comparison.outcome], -c.comparison.score, c.id)
    )
    if not found:
        return Resolution(Outcome.DISTINCT)
    best, *rest = found[:_CANDIDATES]
    outcome = best.comparison.outcome
    if outcome is Outcome.MERGE and not homes and any(_rivals(best, each) for each in rest):
        tie = Signal("candidates", Bearing.DIFFERS, "another card fits about as well")
        signals = (*best.comparison.signals, tie)
        outcome = Outcome.REVIEW
        best = replace(best, comparison=Comparison(outcome, best.comparison.score, signals))
    return Resolution(outcome, (best, *rest))


def weigh(one: Traits, other: Traits, similarity: float = 0) -> Comparison:
    signals = list(_anchor_signals(one.anchors, other.anchors))
    agreed = sum(s.bearing is Bearing.AGREES and s.name != Anchor.SERVICE_FAMILY for s in signals)
    ours, theirs = _nearest_titles(one, other)
    titles = _dice(ours.terms, theirs.terms)
    steps = _dice(one.step_terms, other.step_terms)
    # Of each title, how much the other card says anywhere.
    echoed = (_share(ours.terms, other.terms) + _share(theirs.terms, one.terms)) / 2
    if keyed := _same_key(one, other):
        signals.append(Signal("key", Bearing.AGREES, "the same key"))
    score = 0.3 * titles + 0.25 * echoed + 0.35 * steps + 0.1 * min(agreed, 3) / 3
    score += (1 - score) * 0.15 * keyed

    named_apart = False
    if _contains(one, other) or _contains(other, one):
        signals.append(_CONTAINED)
        score, enough = 0.9 + 0.1 * steps, True
    else:
        vouched = keyed and agreed > 2
        title, named_apart = _title_signal(one, ours, other, theirs, steps, vouched=vouched)
        # A title such as "Reset the admin password" fits many systems, so steps must bear it out.
        shared = len(ours.terms & theirs.terms)
        specific = agreed > 2 or (
            shared >= _TELLING_TITLE and _specific(one, ours) and _specific(other, theirs)
        )
        telling = specific and ours.is_trouble == theirs.is_trouble
        # Two cures with nothing in common aren't one procedure, unless their key says so.
        telling &= keyed or steps >= _SOME_STEPS
        enough = telling or (shared > 0 and steps >= (_SOME_STEPS if shared > 1 else _SIMILAR))
        swap = _swap(one, other) if title.bearing is Bearing.AGREES else ""
        alike = Bearing.AGREES if not swap and (enough or steps >= _SOME_STEPS) else Bearing.DIFFERS
        signals += (title, Signal("steps", alike, swap or f"{steps:.0%} of their words in common"))

    # Two tellers of one trouble quote different names and codes, in titles that are unlike.
    named_apart &= similarity < PARAPHRASE or titles >= _SIMILAR
    bearings = {each.bearing for each in signals}
    if Bearing.VETOES in bearings or (named_apart and not keyed):
        return Comparison(Outcome.DISTINCT, round(score * 0.3, 3), tuple(signals))
    agree = enough and Bearing.DIFFERS not in bearings
    if similarity >= PARAPHRASE:
        signals.append(Signal("meaning", Bearing.AGREES, f"a similarity of {similarity:.2f}"))
    elif not (agree or score >= _REVIEW or agreed > 3):
        return Comparison(Outcome.DISTINCT, round(score * 0.8, 3), tuple(signals))
    found = conflicts(one, other)
    outcome, score = (
        (Outcome.MERGE, score) if agree and not found else (Outcome.REVIEW, score * 0.8)
    )
    return Comparison(outcome, round(score, 3), (*signals, *found))


def names_apart(one: Traits, other: Traits) -> str:
    """The identifiers in each card that the other never mentions, if both have some."""
    ours = [name for name, terms in one.names.items() if not terms <= other.mentioned]
    theirs = [name for name, terms in other.names.items() if not terms <= one.mentioned]
    return against(ours, theirs) if ours and theirs else ""


def _title_signal(
    one: Traits, ours: Title, other: Traits, theirs: Title, steps: float, *, vouched: bool
) -> tuple[Signal, bool]:
    """With whether each title has a name or a code that the other card lacks."""
    idle = _idle(ours, theirs)
    left = ours.terms - theirs.terms - other.anchor_terms - idle
    right = theirs.terms - ours.terms - one.anchor_terms - idle
    if left and right:
        said = [ours.saying(left), theirs.saying(right)]
        unknown = ours.saying(left - other.terms), theirs.saying(right - one.terms)
        apart = all(any(word.is_name for word in words) for words in unknown)
        first, second = ([w.text for w in words] for words in said)
        return Signal("title", Bearing.DIFFERS, against(first or left, second or right)), apart
    longer, extra, known = (ours, left, other.terms) if left else (theirs, right, one.terms)
    # More words on a trouble describe it further. More words on a task usually make it another:
    # "Delete a user's sessions" isn't "Delete a user", whatever the steps of that one mention.
    if ours.is_trouble and theirs.is_trouble:
        excused = extra - _SYMPTOMS <= known
    else:
        excused = vouched and extra <= known
    if extra and not (excused and extra.isdisjoint(_POLAR) and steps >= _SOME_STEPS):
        words = listed([word.text for word in longer.saying(extra)] or extra)
        return Signal("title", Bearing.DIFFERS, f"only one says {words}"), False
    if not (shared := ours.terms & theirs.terms):
        return Signal("title", Bearing.DIFFERS, "no distinctive word in common"), False
    if ours.reverses(theirs):
        return Signal("title", Bearing.DIFFERS, "the same words, the other way round"), False
    words = listed(
        min([w.text for w in t.saying(shared)] or sorted(shared) for t in (ours, theirs))
    )
    return Signal("title", Bearing.AGREES, f"both say {words}"), False


def _idle(ours: Title, theirs: Title) -> frozenset[str]:
    """What only the teller of a trouble chose: "after" or "because", "today", "repeatedly"."""
    if not (ours.is_trouble or theirs.is_trouble):
        return frozenset()
    links = [*ours.links, *theirs.links] if ours.links and theirs.links else []
    # "Panels show no data" reads nothing.
    shows = [word for word in (*ours.words[1:], *theirs.words[1:]) if word.stems == ("show",)]
    return _CHATTER.union(*map(ours.reader.alone, [*links, *shows]))


def _specific(card: Traits, title: Title) -> bool:
    return Anchor.SYSTEM in card.anchors or any(word.is_name for word in title.words)


def _swap(one: Traits, other: Traits) -> str:
    """What shows that the steps are one template, filled in for two different things."""
    if names := names_apart(one, other):
        return names
    ours, theirs = dict(_gaps(one, other)), dict(_gaps(other, one))
    if not (gaps := ours.keys() & theirs.keys()):
        return ""
    return against(one.spelled({ours[g] for g in gaps}), other.spelled({theirs[g] for g in gaps}))


def _gaps(one: Traits, other: Traits) -> Iterator[tuple[tuple[str, ...], str]]:
    """Each term that the other card lacks, after what precedes it in its step."""
    for step in one.steps:
        for at, term in enumerate(step[1:_TEMPLATE_TERMS], 1):
            if term not in other.terms and not term[0].isdigit():
                yield (*step[:at], "", *step[at + 1 : at + 2]), term


def _nearest_titles(one: Traits, other: Traits) -> tuple[Title, Title]:
    pairs = [(one.titles[0], each) for each in other.titles]
    if len(pairs) == len(one.titles) == 1:
        return pairs[0]
    pairs += ((each, other.titles[0]) for each in one.titles[1:])
    # Ties go by the words, so that the order of the cards doesn't matter.
    return max(pairs, key=lambda p: (_dice(p[0].terms, p[1].terms), sorted(t.words for t in p)))


def _contains(whole: Traits, part: Traits) -> bool:
    return plain(part.card.title) in whole.called and part.step_texts <= whole.step_texts


def _same_key(one: Traits, other: Traits) -> bool:
    return one.goes_by(other.key) or other.goes_by(one.key)


def _share_anchor(one: Traits, other: Traits) -> bool:
    return any(not v.isdisjoint(other.anchors.get(name, ())) for name, v in one.anchors.items())


def _rivals(best: Candidate, other: Candidate) -> bool:
    close = best.comparison.score - other.comparison.score <= _NEAR_EQUAL
    return close and other.comparison.outcome is not Outcome.DISTINCT


def _dice(one: frozenset[str], other: frozenset[str]) -> float:
    return 2 * len(one & other) / (len(one) + len(other) or 1)


def _share(terms: frozenset[str], among: frozenset[str]) -> float:
    return len(terms & among) / (len(terms) or 1)
