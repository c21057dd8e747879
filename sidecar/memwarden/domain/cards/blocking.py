"""Finds the few earlier entries that a new one is worth comparing with."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable

from memwarden.domain.heavy_work import stop_if_cancelled

_RAREST = 5
_PER_BLOCK = 12


class Blocks:
    """An entry is filed under its rarest terms, and a block keeps only its latest entries.

    So a look-up costs the same however many entries there are, and however alike they are.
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
