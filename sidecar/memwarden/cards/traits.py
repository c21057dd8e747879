"""A card as it's compared. Each part is worked out once, and only if it's asked for."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from itertools import pairwise

from memwarden.cards import labels, lexicon
from memwarden.cards.gist import gist
from memwarden.cards.layout import ItemList, Line, blocks, sentences
from memwarden.cards.markdown import one_line, whole_texts
from memwarden.cards.vocabulary import Vocabulary, plain
from memwarden.cards.words import FILLER, TROUBLE, Reader, Word, stems_of
from memwarden.core.card import Anchor, Card
from memwarden.core.fairness import stop_if_cancelled

_OPENING_ONLY = stems_of(lexicon.OPENING_VERBS)
_PREAMBLE = stems_of("how to do i we you can safely manually quickly steps runbook guide please")
_CIRCUMSTANCE = stems_of("after before because without but by so instead since until unless")
_PHRASE_ENDS = FILLER | TROUBLE
_SUFFERERS = ("user", "customer", "employee")  # "User can't renew a token" is about the token
_ERROR_STATUSES = frozenset(str(each.value) for each in HTTPStatus if each >= 400)
_BECOMES = ("is", "are", "was", "were", "gets", "got", "stays", "goes", "went")
_BAD_STATES = ("locked", "blocked", "rejected", "declined", "blank", "empty", "stale", "down")
_NOUN_ENDINGS = ("tion", "val", "wal")

_BUILT_IN = Vocabulary()
_TOWARDS = frozenset({"to", "into", "with", "over", "before", "after", "than"})
_AWAY = frozenset({"from"})
_CAUSES = frozenset({"after", "because", "since", "following", "once", "due", "when", "caused"})
_STATUS_PHRASE = re.compile(
    "|".join(rf"\b{each.value} {re.escape(each.phrase)}\b" for each in HTTPStatus), re.IGNORECASE
)
_ALIASES = 8
_CODE = 5
_READ_CHARACTERS = 16_384


def main_clause(words: Sequence[Word]) -> Sequence[Word]:
    """A title such as "Pods crash after a key rotation" isn't about keys or rotating."""
    words = _suffered(words)
    start = next((at for at, word in enumerate(words) if not _is(word, _PREAMBLE)), 0)
    ends = (at for at, word in enumerate(words) if at > start and _is(word, _CIRCUMSTANCE))
    return words[start : next(ends, len(words))]


def is_trouble(words: Sequence[Word]) -> bool:
    return any(
        _is(word, TROUBLE)
        or word.text.endswith(("Error", "Exception", "BackOff", "Killed"))
        or word.text in _ERROR_STATUSES
        for word in words
    ) or any(
        verb.text.lower() in _BECOMES and state.text.lower() in _BAD_STATES
        for verb, state in pairwise(words)
    )


def _suffered(words: Sequence[Word]) -> Sequence[Word]:
    """Without the opening of "Getting a 403 from the API", which reads nothing."""
    opens = words and words[0].text.lower() in ("getting", "got", "gets", "showing", "shows")
    return words[1:] if opens and is_trouble(words) else words


def operations(clause: Sequence[Word], vocabulary: Vocabulary) -> list[str]:
    found: list[str] = []
    for start, end, name in vocabulary.operations.among(clause):
        text = clause[start].text.lower()
        # A state, as in "deleted files", or a symptom, as in "it rejects writes".
        if text.endswith("ed") or (start and labels.TROUBLE.fullmatch(text)):
            continue
        commands = start == 0 or (bool(found) and clause[start - 1].text in ("and", "or", "then"))
        clear = end - start > 1 or not _is(clause[start], _OPENING_ONLY)
        if commands or (clear and not found) or text.endswith(_NOUN_ENDINGS):
            found.append(name)
    return found


def resource_types(clause: Sequence[Word], vocabulary: Vocabulary) -> list[str]:
    """The head of the first phrase that has one: a "database password" is a password."""
    head, reached = "", 0
    # In "Restart it on the cluster", the cluster is only where.
    places = (at for at, word in enumerate(clause) if at > 1 and word.text in ("on", "in", "at"))
    for start, end, name in vocabulary.resource_types.among(clause[: next(places, None)]):
        if start == 0 and name in _SUFFERERS and is_trouble(clause):
            continue
        if head and any(_is(each, _PHRASE_ENDS) for each in clause[reached:start]):
            break
        head, reached = name, end
    return [head] if head else []


def _is(word: Word, stems: frozenset[str]) -> bool:
    return len(word.stems) == 1 and word.stems[0] in stems


class Terms(Reader):
    """Reads without filler, and with one term for all the synonyms of a name."""

    def __init__(self, vocabulary: Vocabulary | None = None) -> None:
        super().__init__()
        self._synonyms = (vocabulary or _BUILT_IN).synonyms
        self._alone: dict[tuple[str, ...], list[str]] = {}

    def alone(self, word: Word) -> list[str]:
        if (terms := self._alone.get(word.stems)) is None:
            terms = self._alone[word.stems] = self.of([word])
        return terms

    def of(self, words: Iterable[Word]) -> list[str]:
        stems = [stem for word in words for stem in word.stems]
        # "Get the logs" reads something, and "it gets stuck" doesn't.
        said = (*stems[:1], *[each for each in stems[1:] if each != "get"])
        return [each for each in self._synonyms.normalised(said) if each not in FILLER]


@dataclass(frozen=True, slots=True)
class Title:
    words: list[Word]
    terms: frozenset[str]
    reader: Terms

    def after(self, turns: frozenset[str]) -> frozenset[str]:
        """The terms from the first of those words up to the next word of direction."""
        start = next((at for at, w in enumerate(self.words) if at > 1 and w.text in turns), None)
        rest = self.words[start + 1 :] if start else []
        end = next((at for at, word in enumerate(rest) if word.text in _TOWARDS | _AWAY), None)
        return frozenset(self.reader.of(rest[:end]))

    def reverses(self, other: "Title") -> bool:
        """As "CSV to JSON" does "JSON to CSV", and "to the depot" does "from the depot"."""
        shared = self.terms & other.terms
        ours, theirs = self.after(_TOWARDS) & shared, other.after(_TOWARDS) & shared
        crossed = (ours - theirs) & other.after(_AWAY) or (theirs - ours) & self.after(_AWAY)
        return bool(crossed or (ours - theirs and theirs - ours))

    @property
    def is_trouble(self) -> bool:
        return is_trouble(self.words)

    @property
    def links(self) -> list[Word]:
        """The words that lead from a trouble to its cause."""
        return [word for word in self.words if word.text.lower() in _CAUSES]

    def saying(self, terms: frozenset[str]) -> list[Word]:
        return [word for word in self.words if not terms.isdisjoint(self.reader.alone(word))]


@dataclass(frozen=True)
class Statement:
    """A step, a sentence or an entry."""

    text: str
    warns: bool
    reader: Terms

    @cached_property
    def _words(self) -> list[Word]:
        return self.reader.words(self.text)

    @cached_property
    def amounts(self) -> frozenset[str]:
        return frozenset(word.text.lower() for word in self._words if word.text[0].isdigit())

    @cached_property
    def terms(self) -> frozenset[str]:
        """With flags as they are written, since -r isn't -R."""
        flags = (word.text for word in self._words if word.text[0] == "-")
        return frozenset([*self.reader.of(self._words), *flags])

    def saying(self, terms: Set[str]) -> list[str]:
        words = (w for w in self._words if not terms.isdisjoint([w.text, *self.reader.alone(w)]))
        return [each.text for each in words] or [*terms]


def _statements(text: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it warns. A list or code warns if the line before it does."""
    warns = False
    for block in blocks(text):
        if isinstance(block, Line):
            for each in sentences(block.text.lstrip("# ")):
                warns = _warns(each) or labels.name_of(each) in ("caution", "warning")
                if labels.name_of(each) not in labels.KNOWN:
                    yield each, warns
        else:
            said = block.items if isinstance(block, ItemList) else [block.text]
            yield from ((each, warns or _warns(each)) for each in said)


def _warns(text: str) -> bool:
    return bool(text.startswith("~~") or labels.FORBIDS.search(text) or labels.FAILED.search(text))


class Traits:
    def __init__(self, card: Card, reader: Terms) -> None:
        self.card = card
        self._reader = reader
        self.key = reader.stems(card.key)
        self.anchors = {
            anchor: frozenset(map(str.lower, values))
            for anchor, values in card.anchors.items()
            if values
        }
        self.titles = [self._title(each) for each in (card.title, *card.aliases[:_ALIASES])]

    def _title(self, text: str) -> Title:
        text = _STATUS_PHRASE.sub(lambda found: found[0][:3], text[:_READ_CHARACTERS])
        words = list(_suffered(self._reader.words(text)))
        # In "conveyor A" it's no article.
        words[1:] = [Word("A", ("A",), True) if each.text == "A" else each for each in words[1:]]
        terms = frozenset(self._reader.of(words))
        if "A" in terms and text.istitle() and words[-1].text != "A":
            terms -= {"A"}
        return Title(words, terms, self._reader)

    def goes_by(self, key: tuple[str, ...]) -> bool:
        """Whether that is its key, or was."""
        return bool(key) and (key == self.key or key in self._former_keys)

    @cached_property
    def _former_keys(self) -> set[tuple[str, ...]]:
        return {self._reader.stems(each) for each in self.card.aliases}

    @cached_property
    def called(self) -> frozenset[str]:
        return frozenset(map(plain, (self.card.title, *self.card.aliases)))

    @cached_property
    def step_texts(self) -> frozenset[str]:
        return frozenset(one_line(each.text).rstrip(".") for each in self.card.steps)

    @cached_property
    def own_steps(self) -> dict[tuple[str, ...], Statement]:
        """By their gist, in order."""
        return {gist(s.text): Statement(s.text, False, self._reader) for s in self.card.steps}

    @cached_property
    def remarks(self) -> dict[tuple[str, ...], Statement]:
        """All that it says besides its titles and steps, by its gist."""
        card, found = self.card, dict[tuple[str, ...], Statement]()
        said = [each for text in card.texts for each in _statements(text)]
        said += ((e, _warns(e)) for e in (*card.conditions, *card.verification, *card.facts))
        said += ((each, True) for each in card.cautions)
        for text, warns in said:
            stop_if_cancelled()
            is_title = plain(text).rstrip(".:。") in self.called
            if (same := gist(text)) not in self.own_steps and not is_title:
                found[same] = Statement(
                    text, warns or (same in found and found[same].warns), self._reader
                )
        forbidding = (each.text for each in card.steps if labels.FORBIDS.search(each.text))
        return found | {gist(each): Statement(each, True, self._reader) for each in forbidding}

    @cached_property
    def warnings(self) -> set[tuple[str, ...]]:
        return {same for same, each in self.remarks.items() if each.warns}

    @cached_property
    def amounts(self) -> frozenset[str]:
        said = (*self.own_steps.values(), *self.remarks.values())
        return frozenset[str]().union(*(each.amounts for each in said))

    @cached_property
    def title_terms(self) -> frozenset[str]:
        return frozenset[str]().union(*(each.terms for each in self.titles))

    def holds(self, other: "Traits") -> bool:
        """Whether it's a merged card that has all of the other among its contributions."""
        ours = {each.text for each in self.card.contributions if each.source}
        return bool(ours) and ours.issuperset(whole_texts(other.card))

    @cached_property
    def _step_words(self) -> list[list[Word]]:
        """Where there are no steps, its sentences stand in for them."""
        said = self.card.steps or [each for each in self.remarks.values() if not each.warns]
        text = "\0".join(each.text for each in said)[:_READ_CHARACTERS]
        return [self._reader.words(each) for each in text.split("\0")]

    @cached_property
    def steps(self) -> list[tuple[str, ...]]:
        return [tuple(self._reader.of(words)) for words in self._step_words]

    @cached_property
    def step_terms(self) -> frozenset[str]:
        return frozenset(term for step in self.steps for term in step)

    def spelled(self, terms: set[str]) -> list[str]:
        """Terms of its steps, as the steps write them."""
        words = {word for words in self._step_words for word in words}
        return [w.text for w in words if terms.intersection(self._reader.alone(w))] or [*terms]

    @cached_property
    def anchor_terms(self) -> frozenset[str]:
        kinds = (Anchor.SYSTEM, Anchor.SERVICE_FAMILY, Anchor.RESOURCE_TYPE, Anchor.OPERATION)
        values = (v for each in (*kinds, Anchor.ENVIRONMENT) for v in self.anchors.get(each, ()))
        return frozenset(self._reader.of(self._reader.words(" ".join(values))))

    @cached_property
    def terms(self) -> frozenset[str]:
        return self.step_terms | self.anchor_terms | self.title_terms

    @cached_property
    def names(self) -> dict[str, frozenset[str]]:
        """The identifiers and codes under its title, with their terms."""
        setting = " ".join(e.text for e in self.remarks.values() if not e.warns)[:_READ_CHARACTERS]
        texts = (*self._step_words, self._reader.words(setting))
        words = {word for words in texts for word in words if word.is_name}
        # Amounts and long ids change from one run to the next.
        return {
            word.text: frozenset(
                term for term in self._reader.alone(word) if term.isalpha() or len(term) <= _CODE
            )
            for word in words
            if not word.text[0].isdigit() or is_trouble([word])
        }

    @cached_property
    def mentioned(self) -> frozenset[str]:
        return self.terms.union(*self.names.values())
