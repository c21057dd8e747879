"""Searches every tier within reach by vector and by keyword, and fuses what the gate lets by."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from memwarden.core.decision import Decision
from memwarden.core.fairness import give_way_if_heavy
from memwarden.core.items import Item
from memwarden.core.ranking import Hit, Ranking, Reranker, lifted, reranked
from memwarden.core.records import RecordStore
from memwarden.core.scopes import BREADTH, Scope, Tier
from memwarden.core.stages import Stage, timed
from memwarden.gate.call import Call
from memwarden.gate.edits import GatedItem
from memwarden.gate.gate import Gate
from memwarden.gate.policy_input import ReadRequest
from memwarden.gate.reading import GatedRead, Revision
from memwarden.memory.indexer import Indexer
from memwarden.memory.replies import fitting
from memwarden.memory.retrievers import (
    Candidates,
    Retrievers,
    SearchOptions,
    checked,
    without_leftovers,
)

# Lets a cross-encoder reorder a search's best hits.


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


@dataclass(frozen=True, slots=True)
class Hits:
    hits: list[Hit]
    decision: Decision
    truncated: bool
    degraded: bool


class Search:
    def __init__(
        self,
        gate: Gate,
        records: RecordStore,
        indexer: Indexer,
        ranking: Ranking,
        rerank: Rerank | None,
    ) -> None:
        self._gate = gate
        self._records = records
        self._indexer = indexer
        self._ranking = ranking
        self._rerank = rerank

    async def run(self, call: Call, request: ReadRequest, options: SearchOptions) -> Hits:
        request, limit = checked(request, options, self._gate.limits)
        async with self._gate.deciding(call) as builder:
            reading = await self._gate.reading(builder, request)
            legs = Retrievers(self._records, self._indexer, reading, options)
            ranking = replace(self._ranking, explains=True) if options.explain else self._ranking
            scopes, query = reading.scopes(), reading.request.query
            candidates = Candidates(partial(self._shown, reading, scopes), self._indexer)
            hits = lifted(await legs.ranked(scopes, ranking, limit, candidates))
            # A query of nothing but PII has no terms, and its placeholder is like everyone else's.
            if self._rerank and await self._indexer.terms_of_query(query):
                hits = await self._rerank.reordered(query, hits, self._ranking)
            ranked = [each for hit in hits if (each := candidates.gated(hit.item))]
            shown = without_leftovers(ranked, limit)[:limit]
            await give_way_if_heavy()
            count, by_id = fitting(shown), {hit.item.id: hit for hit in hits}
            return Hits(
                [by_id[each.item.id] for each in shown[:count]],
                await reading.release((("hits", i, "item"), shown[i]) for i in range(count)),
                truncated=count < len(shown),
                degraded=legs.degraded,
            )

    async def _shown(
        self, reading: GatedRead, scopes: Sequence[Scope], items: Sequence[Item]
    ) -> dict[Revision, GatedItem]:
        """Those that the gate lets through, and that no narrower, trusted item's key hides."""
        slots = {
            (scope, item.key): None
            for item in items
            if item.key
            for scope in scopes
            if BREADTH[scope.tier] < BREADTH[item.scope.tier]
        }
        rivals = await self._records.by_key(reading.permit, list(slots)) if slots else []
        shown = await reading.shown([*items, *rivals])
        narrowest: dict[str, int] = {}
        for item in (each.item for each in shown.values()):
            if item.key and not item.origin.is_untrusted:
                breadth = BREADTH[item.scope.tier]
                narrowest[item.key] = min(breadth, narrowest.get(item.key, breadth))
        return {
            revision: each
            for revision, each in shown.items()
            if BREADTH[each.item.scope.tier] <= narrowest.get(each.item.key, len(Tier))
        }
