"""The two legs of a search, and the ranking of those of their matches that stand."""

import asyncio
import math
from collections import Counter
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Container,
    Coroutine,
    Hashable,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

import numpy as np

from memwarden.cards.merge import absorbed_by
from memwarden.cards.relevance import vague_matches
from memwarden.core import validation
from memwarden.core.analysis import Statistics
from memwarden.core.embedding import IndexDown, Vectors
from memwarden.core.errors import Incapable, Invalid
from memwarden.core.fairness import give_way_if_heavy, in_steps
from memwarden.core.items import Item
from memwarden.core.ranking import Hit, Ranking, fuse, text_of
from memwarden.core.records import Holder, Keywords, Match, Probe, RecordStore, Sample
from memwarden.core.scopes import Scope, Tier
from memwarden.core.validation import Limits
from memwarden.gate.edits import GatedItem
from memwarden.gate.policy_input import ReadRequest
from memwarden.gate.reading import GatedRead, Revision, revision_of
from memwarden.memory.cards import sized
from memwarden.memory.indexer import Indexer
from memwarden.memory.reads import REFILL

# What cards take out of a search's hits: those that match vaguely, and their own sources.


async def without_vague(
    query: str, matches: list[Match], by_vector: Sequence[Match]
) -> list[Match]:
    """Without the cards that match only generic words."""
    cards = {item.id: item.content for item, _ in matches if item.is_card}
    if not cards:
        return matches
    similarities = {match.item.id: match.score for match in by_vector}
    vague = await sized(
        lambda: vague_matches(query, cards, similarities), sum(map(len, cards.values())) // 8
    )
    return [match for match in matches if match.item.id not in vague]


def without_leftovers(ranked: list[GatedItem], limit: int) -> list[GatedItem]:
    """Without the sources of the cards among the first `limit`.

    A card that is masked or untrusted stands for none.
    """
    hidden: set[tuple[str, int]] = set()
    while True:
        absorbed = {
            source
            for each in ranked[:limit]
            if each.item.lineage and each.item.content == each.original.content
            if not each.item.origin.is_untrusted
            for source in absorbed_by(each.original)
        }
        if absorbed <= hidden:
            return ranked
        hidden |= absorbed
        ranked = [each for each in ranked if (each.item.id, each.item.version) not in hidden]


# What the gate makes of a search's candidates: each is shown whole, masked, or not at all.

_EMBEDDED_CHARACTERS = 2000

Show = Callable[[Sequence[Item]], Awaitable[Mapping[Revision, GatedItem]]]
"""Those that the caller may see, whatever the filter says."""


class Candidates:
    """For one search. Nothing is judged, analysed or embedded twice."""

    def __init__(self, show: Show, indexer: Indexer) -> None:
        self._show = show
        self._indexer = indexer
        self._judged: dict[Revision, GatedItem | None] = {}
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

    def gated(self, item: Item) -> GatedItem | None:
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


# Keyword statistics that count only what the caller may see.
#
# A store counts every item, so by its statistics a score would tell whether a hidden item holds a
# word. Here each term's holders are drawn in an order that their text has no part in, and judged,
# until enough of them are visible. Nothing but those decides the term's rarity.

_SAMPLE = 32  # visible holders for a whole query, which its terms share by their weights
_LEAST = 2
_TERMS_AT_ONCE = 512

Draw = Callable[[Mapping[str, int]], Awaitable[Sample]]
"""Fetches so many holders of each term."""
Judge = Callable[[Sequence[Item]], Awaitable[Mapping[str, Collection[str]]]]
"""By id, the items that aren't shown whole, each with the terms that still show of it."""


class TermStatistics:
    """For one search."""

    def __init__(self, weights: Mapping[str, float], draw: Draw, refill: int) -> None:
        share = _SAMPLE / (sum(weights.values()) or 1)
        self._wanted = {t: max(_LEAST, math.ceil(share * weight)) for t, weight in weights.items()}
        self._draw = draw
        self._refill = refill
        self._counts = dict(self._wanted)
        self._sample: Sample | None = None

    @property
    def items(self) -> list[Item]:
        """Those that were drawn."""
        return _items(self._sample) if self._sample else []

    async def presumed(self) -> Statistics:
        """As they are if every holder that was drawn turns out to be visible."""
        return await self._estimated(await self._drawn(), {})

    async def judged(self, judge: Judge) -> Statistics:
        while True:
            sample = await self._drawn()
            hidden = await judge(_items(sample))
            more = {
                term: min(count * 4, self._wanted[term] + self._refill)
                for term, count in self._counts.items()
                if count < min(sample.statistics.holding[term], self._wanted[term] + self._refill)
                and len(self._visible(sample, term, hidden)) < self._wanted[term]
            }
            if not more:
                return await self._estimated(sample, hidden)
            self._counts |= more
            self._sample = None

    async def corrected(self, judge: Judge) -> Statistics:
        """The store's own, less the hidden holders among one draw."""
        sample = await self._drawn()
        hidden, holding = await judge(_items(sample)), dict(sample.statistics.holding)
        for term, holders in sample.holders.items():
            holding[term] -= sum(term not in hidden.get(each.item.id, [term]) for each in holders)
        return replace(sample.statistics, holding=holding)

    async def _drawn(self) -> Sample:
        self._sample = self._sample or await self._draw(self._counts)
        return self._sample

    def _visible(
        self, sample: Sample, term: str, hidden: Mapping[str, Collection[str]]
    ) -> list[Holder]:
        shown = (each for each in sample.holders[term] if term in hidden.get(each.item.id, [term]))
        return list(shown)[: self._wanted[term]]

    async def _estimated(self, sample: Sample, hidden: Mapping[str, Collection[str]]) -> Statistics:
        items, holding, lengths = sample.statistics.items, {}, dict[str, int]()
        async for terms in in_steps(self._wanted, _TERMS_AT_ONCE):
            for term in terms:
                visible = self._visible(sample, term, hidden)
                lengths |= {h.item.id: h.length for h in visible if h.item.id not in hidden}
                holding[term] = _holders(visible, self._wanted[term], items)
        return Statistics(items, max(sum(lengths.values()), 1) / max(len(lengths), 1), holding)


def _holders(visible: Sequence[Holder], wanted: int, items: int) -> int:
    """If the last was drawn a quarter of the way through, there are four times as many.

    Rounding to a power of two keeps a write from changing every score a little.
    """
    if len(visible) < wanted:
        return len(visible)
    return min(wanted << round(-math.log2(visible[-1].draw)), items)


def _items(sample: Sample) -> list[Item]:
    return [each.item for holders in sample.holders.values() for each in holders]


DEFAULT_LIMIT = 10
_LEAST_REFILL = 2 * REFILL
_TRIES = 3

Found = tuple[list[Match], list[Match]]
"""By vector, and by keyword."""


class SearchMode(Enum):
    HYBRID = "hybrid"
    VECTOR = "vector"
    KEYWORD = "keyword"


@dataclass(frozen=True, slots=True)
class SearchOptions:
    limit: int = 0
    mode: SearchMode | None = None
    min_similarity: float | None = None
    explain: bool = False


def checked(
    request: ReadRequest, options: SearchOptions, limits: Limits
) -> tuple[ReadRequest, int]:
    """The request, and how many hits it wants."""
    if not validation.check_text("query", request.query, limits.query_bytes).strip():
        raise Invalid("query", "is empty")
    validation.check_range("limit", options.limit, 0, limits.page_size)
    if options.min_similarity is not None:
        validation.check_range("min_similarity", options.min_similarity, -1, 1)
    validation.check_owners("owners", request.owners)
    request = replace(request, filter=validation.check_filter(request.filter, limits))
    return request, options.limit or min(DEFAULT_LIMIT, limits.page_size)


class Retrievers:
    """They run side by side, and the query is embedded once."""

    def __init__(
        self, records: RecordStore, indexer: Indexer, reading: GatedRead, options: SearchOptions
    ) -> None:
        mode = _mode(indexer.has_vectors(reading.call.memory), options)
        self._records = records
        self._indexer = indexer
        self._reading = reading
        self._floor = -1.0 if options.min_similarity is None else options.min_similarity
        self._query = reading.request.query
        self._by_words = mode is not SearchMode.VECTOR
        self._terms: Mapping[str, float] = {}
        self._to_embed = mode is not SearchMode.KEYWORD
        self._vector: Vectors | None = None
        self.degraded = False
        """The vector index didn't answer, and the keywords had to do."""
        self._statistics: Statistics | None = None
        """None leaves them to the store."""

    async def ranked(
        self, scopes: Sequence[Scope], ranking: Ranking, limit: int, candidates: Candidates
    ) -> list[Hit]:
        """The hits as they are shown. What is kept back has no part in their scores or order."""
        reading = self._reading
        # Only its words can find a masked item, so they are looked up in every mode.
        if self._by_words or reading.can_hide:
            self._terms = await self._indexer.terms_of_query(self._query)
        # Were it known where the refills end, hidden decoys could set a visible item right there.
        refill = _LEAST_REFILL + reading.secret_number() % REFILL
        counts = TermStatistics(self._terms, partial(self._sample, scopes), refill)
        depth = wanted = max(ranking.search_limit, limit)
        while True:
            found = await self._found(Probe(scopes, depth, reading.filter), counts, candidates)
            await give_way_if_heavy()
            vector, keyword = kept = await self._kept(found, candidates, wanted)
            short = any(
                _falls_short(leg, best, candidates.masked, depth, wanted)
                for leg, best in zip(found, kept, strict=True)
            )
            if not short or depth >= wanted + refill:
                break
            depth = min(depth * 3, wanted + refill)
        if masked := await self._masked_by_vector(keyword, candidates):
            vector = _best([*vector, *masked], candidates.masked, wanted)
        await give_way_if_heavy()
        return fuse(vector, keyword if self._by_words else [], ranking)

    async def _found(self, probe: Probe, counts: TermStatistics, candidates: Candidates) -> Found:
        """Both legs' matches, judged, and scored by statistics that leave out what is hidden."""
        for _ in range(_TRIES):
            probe = replace(probe, notes={})
            found = await _both(self._by_vector(probe), self._by_keyword(probe, counts))
            vector, keyword, settled = _in_one_version(*found)
            if settled:
                break
        hidden = await candidates.judge([*(m.item for m in (*vector, *keyword)), *counts.items])
        presumed = self._statistics
        if presumed and self._reading.can_hide:
            self._statistics = await counts.judged(candidates.judge)
        elif not presumed and any(match.item.id in hidden for match in keyword):
            self._statistics = await counts.corrected(candidates.judge)
        if self._statistics != presumed:
            keyword = await self._by_keyword(replace(probe, notes={}), counts)
            vector, keyword, _ = _in_one_version(vector, keyword)
            await candidates.judge([match.item for match in keyword])
        return vector, keyword

    async def _kept(self, found: Found, candidates: Candidates, wanted: int) -> Found:
        """Each leg's best of those that may be shown and pass the filter, as they are shown."""
        vector, keyword = list[Match](), list[Match]()
        for leg, kept in zip(found, (vector, keyword), strict=True):
            for item, score in leg:
                if not (each := candidates.gated(item)) or not self._reading.matches(each):
                    continue
                if (left := candidates.masked.get(revision_of(item))) is None:
                    kept.append(Match(each.item, score))
                elif kept is keyword and (least := self._least_score(left)):
                    kept.append(Match(each.item, least))
        if self._by_words:
            vector = await without_vague(self._query, vector, vector)
        vector = _best(vector, candidates.masked, wanted)
        keyword = await without_vague(self._query, keyword, vector)
        return vector, _best(keyword, candidates.masked, wanted)

    def _least_score(self, terms: Mapping[str, int]) -> float:
        """For a masked item. It's never above the stored text's, so the store can't have passed
        the item over for what is masked in it."""
        return self._statistics.least_score(self._terms, terms) if self._statistics else 0.0

    async def _masked_by_vector(
        self, found: Sequence[Match], candidates: Candidates
    ) -> list[Match]:
        masked = [item for item, _ in found if revision_of(item) in candidates.masked]
        if not masked or self._vector is None:
            return []
        scored = zip(masked, await candidates.similarities(masked, self._vector), strict=True)
        return [Match(item, s) for item, s in scored if s is not None and s >= self._floor]

    async def _by_vector(self, probe: Probe) -> list[Match]:
        if self._to_embed and probe.scopes:
            self._vector, self._to_embed = await self._indexer.query_vector(self._query), False
        if self._vector is None:
            return []
        permit, model = self._reading.permit, self._indexer.model
        try:
            return await self._records.by_vector(permit, probe, self._vector, model, self._floor)
        except IndexDown:
            if not self._by_words:
                raise
            self._vector, self.degraded = None, True
            return []

    async def _by_keyword(self, probe: Probe, counts: TermStatistics) -> list[Match]:
        if not self._terms or not probe.scopes:
            return []
        if self._reading.can_hide and not self._statistics:
            self._statistics = await counts.presumed()
        keywords = Keywords(self._terms, statistics=self._statistics)
        return await self._records.by_keyword(self._reading.permit, probe, keywords)

    async def _sample(self, scopes: Sequence[Scope], counts: Mapping[str, int]) -> Sample:
        return await self._records.sample(self._reading.permit, scopes, Keywords(counts))


def _mode(has_vectors: bool, options: SearchOptions) -> SearchMode:
    if has_vectors:
        return options.mode or SearchMode.HYBRID
    if options.mode in (SearchMode.HYBRID, SearchMode.VECTOR):
        raise Incapable("this Memory has no vectors; use keyword mode", reason="NO_VECTORS")
    return SearchMode.KEYWORD


def _in_one_version(
    vector: list[Match], keyword: list[Match]
) -> tuple[list[Match], list[Match], bool]:
    """A write between the legs can bring an item in two versions, of which the later counts.

    Also returns whether no match had to go, for being of a text that was replaced.
    """
    both = [*vector, *keyword]
    newest = {item.id: item for item, _ in sorted(both, key=lambda match: match.item.version)}
    if all(newest[item.id].version == item.version for item, _ in both):
        return vector, keyword, True
    vector, keyword = (
        [Match(newest[i.id], score) for i, score in leg if newest[i.id].content == i.content]
        for leg in (vector, keyword)
    )
    return vector, keyword, len(vector) + len(keyword) == len(both)


def _best(leg: Sequence[Match], masked: Container[Revision], wanted: int) -> list[Match]:
    """Each tier's best `wanted`, with each text once.

    Among equal scores the store's order holds, as it does where the store cuts a tier off.
    """

    def place(match: Match) -> tuple[float, int]:
        return -match.score, match.item.version if revision_of(match.item) in masked else 0

    texts: dict[Tier, set[Hashable]] = {}
    best = []
    for match in sorted(leg, key=place):
        seen = texts.setdefault(match.item.scope.tier, set())
        if len(seen) < wanted and (text := text_of(match.item)) not in seen:
            seen.add(text)
            best.append(match)
    return best


def _falls_short(
    leg: Sequence[Match],
    best: Sequence[Match],
    masked: Container[Revision],
    depth: int,
    wanted: int,
) -> bool:
    """Whether a tier that may have more matches gave too few that none of those could beat."""
    lowest = {item.scope.tier: score for item, score in leg}
    sure = _per_tier(
        [
            m
            for m in best
            if revision_of(m.item) not in masked or m.score > lowest[m.item.scope.tier]
        ]
    )
    return any(count >= depth and sure[tier] < wanted for tier, count in _per_tier(leg).items())


def _per_tier(matches: Sequence[Match]) -> Counter[Tier]:
    return Counter([match.item.scope.tier for match in matches])


async def _both(first: Awaitable[list[Match]], second: Coroutine[None, None, list[Match]]) -> Found:
    """Leaves neither running, even when one fails."""
    beside = asyncio.create_task(second)
    try:
        return await first, await beside
    except BaseException:
        beside.cancel()
        await asyncio.gather(beside, return_exceptions=True)
        raise
