"""Lets a cross-encoder reorder a search's best hits."""

from collections.abc import Sequence
from dataclasses import dataclass

from memwarden.domain.fusion import Hit, Ranking
from memwarden.domain.reranking import Reranker, reranked
from memwarden.domain.stages import Stage, timed


@dataclass(frozen=True, slots=True)
class Rerank:
    model: Reranker
    depth: int

    async def reordered(self, query: str, hits: Sequence[Hit], ranking: Ranking) -> Sequence[Hit]:
        """The model reads each item as it will be shown."""
        texts = [f"{hit.item.key}\n{hit.item.content}" for hit in hits[: self.depth]]
        if not (distinct := list(dict.fromkeys(texts))):
            return hits
        with timed(Stage.RERANK):
            scores = dict(zip(distinct, await self.model.score(query, distinct), strict=True))
        return reranked(hits, [scores[text] for text in texts], ranking)
