"""What the gate makes of a search's candidates: each is shown whole, masked, or not at all."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from memwarden.domain.embedding import Vectors
from memwarden.domain.items import Item
from memwarden.gate.edits import Passing
from memwarden.gate.reading import Revision, revision_of
from memwarden.service.indexer import Indexer

_EMBEDDED_CHARACTERS = 2000

Show = Callable[[Sequence[Item]], Awaitable[Mapping[Revision, Passing]]]
"""Those that the caller may see, whatever the filter says."""


class Candidates:
    """For one search. Nothing is judged, analysed or embedded twice."""

    def __init__(self, show: Show, indexer: Indexer) -> None:
        self._show = show
        self._indexer = indexer
        self._judged: dict[Revision, Passing | None] = {}
        self._vectors: dict[Revision, Vectors | None] = {}
        self._asked = False
        self.masked: dict[Revision, Counter[str]] = {}
        """Each with the stored terms that still show. Only those find it in every case."""

    async def judge(self, items: Sequence[Item]) -> Mapping[str, Collection[str]]:
        """By id, those that aren't shown whole, each with the terms that still show of it."""
        fresh = {at: item for item in items if (at := revision_of(item)) not in self._judged}
        if fresh or not self._asked:
            self._asked = True
            shown = await self._show(list(fresh.values()))
            for revision in fresh:
                each = self._judged[revision] = shown.get(revision)
                if each and each.original.content not in each.item.content:
                    stored, left = await self._indexer.terms_of([each.original, each.item])
                    self.masked[revision] = stored & left
        return {
            item.id: self.masked.get(at, ())
            for item in items
            if not self._judged[at := revision_of(item)] or at in self.masked
        }

    def passing(self, item: Item) -> Passing | None:
        return self._judged[revision_of(item)]

    async def similarities(self, masked: Sequence[Item], query: Vectors) -> list[float | None]:
        """Of what shows of them, since their stored vectors stand for the masked text too."""
        fresh = [each for each in masked if revision_of(each) not in self._vectors]
        starts = [replace(each, content=each.content[:_EMBEDDED_CHARACTERS]) for each in fresh]
        made = await self._indexer.vectors(starts)
        self._vectors.update(zip(map(revision_of, fresh), made, strict=True))
        return [
            None if rows is None else float(np.clip((rows * query).sum(axis=1).max(), -1, 1))
            for rows in (self._vectors[revision_of(each)] for each in masked)
        ]
