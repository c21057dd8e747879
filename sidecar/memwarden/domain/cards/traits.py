"""A card as it's compared. Each part is worked out once, and only if it's asked for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus

from memwarden.domain.cards.card import Anchor, Card
from memwarden.domain.cards.subject import is_trouble, suffered
from memwarden.domain.cards.vocabulary import Vocabulary, plain
from memwarden.domain.cards.words import FILLER, Reader, Word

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
        words = list(suffered(self._reader.words(text)))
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
        return frozenset(" ".join(each.text.split()).rstrip(".") for each in self.card.steps)

    @cached_property
    def _step_words(self) -> list[list[Word]]:
        text = "\0".join(each.text for each in self.card.steps)[:_READ_CHARACTERS]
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
        return self.step_terms.union(self.anchor_terms, *(each.terms for each in self.titles))

    @cached_property
    def names(self) -> dict[str, frozenset[str]]:
        """The identifiers and codes under its title, with their terms."""
        setting = " ".join((*self.card.conditions, *self.card.facts))[:_READ_CHARACTERS]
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
