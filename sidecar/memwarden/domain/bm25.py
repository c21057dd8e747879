"""BM25's constants, and the statistics that it scores by."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

K1 = 0.9
B = 0.4
# Plain BM25 scores a 100 KB item so low that any short item with "the" in it beats a rare match.
MOST_RELATIVE_LENGTH = 4.0


@dataclass(frozen=True, slots=True)
class Statistics:
    items: int
    average_length: float
    holding: Mapping[str, int]
    """How many items hold each of a query's terms."""

    def rarity(self, term: str) -> float:
        held = self.holding.get(term, 0)
        # The counts were read a moment apart, so a term can seem to be in more than all items.
        return math.log1p((max(self.items - held, 0) + 0.5) / (held + 0.5))

    def least_score(self, query: Mapping[str, float], terms: Mapping[str, int]) -> float:
        """Of an item with these terms, whatever its length."""
        damping = K1 * (1 - B + B * MOST_RELATIVE_LENGTH)
        return sum(
            weight * self.rarity(term) * (K1 + 1) * frequency / (frequency + damping)
            for term, weight in query.items()
            if (frequency := terms.get(term))
        )
