"""The names that anchors take: the built-in ones, and those that users add."""

from collections.abc import Mapping, Sequence

from memwarden.cards import lexicon
from memwarden.cards.words import Phrases, Reader
from memwarden.core.card import Anchor

Synonyms = Mapping[str, Sequence[str]]


class Vocabulary:
    """Each argument maps a name to its synonyms, but `families` a family to its systems."""

    def __init__(
        self,
        *,
        systems: Synonyms | None = None,
        families: Synonyms | None = None,
        resource_types: Synonyms | None = None,
        operations: Synonyms | None = None,
        environments: Synonyms | None = None,
    ) -> None:
        self.resource_types = _extended(lexicon.RESOURCE_TYPES, resource_types)
        self.environments = _extended(lexicon.ENVIRONMENTS, environments)
        self.operations = _extended(
            {**lexicon.READING_OPERATIONS, **lexicon.WRITING_OPERATIONS}, operations
        )
        members = {plain(each): () for some in (families or {}).values() for each in some}
        self.systems = _extended({**members, **lexicon.SYSTEMS}, systems)
        self._phrases = {
            Anchor.SYSTEM: self.systems,
            Anchor.RESOURCE_TYPE: self.resource_types,
            Anchor.OPERATION: self.operations,
            Anchor.ENVIRONMENT: self.environments,
        }
        self.synonyms = Phrases(lexicon.EVERYDAY).beside(
            self.operations, self.resource_types, self.environments, self.systems
        )
        reader = Reader()
        self._families = lexicon.FAMILY_OF | {
            self.normalised(Anchor.SYSTEM, each, reader): plain(family)
            for family, some in (families or {}).items()
            for each in some
        }

    def normalised(self, anchor: Anchor, value: str, reader: Reader) -> str:
        phrases = self._phrases.get(anchor)
        return (phrases and phrases.named(reader.stems(value))) or plain(value)

    def family_of(self, system: str) -> str | None:
        return self._families.get(system)


def writes(operation: str) -> bool:
    """One that isn't known to read might write."""
    return operation not in lexicon.READING_OPERATIONS


def plain(name: str) -> str:
    return " ".join(name.lower().split())


def _extended(built_in: Synonyms, added: Synonyms | None) -> Phrases:
    """Synonyms given for a built-in synonym, such as prod, go to its name."""
    known, reader = Phrases(built_in), Reader()
    more = (
        {known.named(reader.stems(name)) or plain(name): synonyms}
        for name, synonyms in (added or {}).items()
    )
    return Phrases(built_in, *more)
