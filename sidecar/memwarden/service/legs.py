"""The two legs of a search, and the ranking of those of their matches that stand."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Container, Coroutine, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

from memwarden.domain import validation
from memwarden.domain.bm25 import Statistics
from memwarden.domain.embedding import Vectors
from memwarden.domain.errors import Incapable, Invalid
from memwarden.domain.fusion import Hit, Ranking, fuse, text_of
from memwarden.domain.limits import Limits
from memwarden.domain.priority import give_way_if_heavy
from memwarden.domain.records import Keywords, Match, Probe, RecordStore, Sample
from memwarden.domain.scope import Scope, Tier
from memwarden.domain.vector_index import IndexDown
from memwarden.gate.document import ReadRequest
from memwarden.gate.reading import Reading, Revision, revision_of
from memwarden.service.candidates import Candidates
from memwarden.service.card_hits import without_vague
from memwarden.service.indexer import Indexer
from memwarden.service.term_statistics import TermStatistics
from memwarden.service.walk import REFILL

DEFAULT_LIMIT = 10
_LEAST_REFILL = 2 * REFILL
_TRIES = 3

Found = tuple[list[Match], list[Match]]
"""By vector, and by keyword."""


class Mode(Enum):
    HYBRID = "hybrid"
    VECTOR = "vector"
    KEYWORD = "keyword"


@dataclass(frozen=True, slots=True)
class Options:
    limit: int = 0
    mode: Mode | None = None
    min_similarity: float | None = None
    explain: bool = False


def checked(request: ReadRequest, options: Options, limits: Limits) -> tuple[ReadRequest, int]:
    """The request, and how many hits it wants."""
    if not validation.check_text("query", request.query, limits.query_bytes).strip():
        raise Invalid("query", "is empty")
    validation.check_range("limit", options.limit, 0, limits.page_size)
    if options.min_similarity is not None:
        validation.check_range("min_similarity", options.min_similarity, -1, 1)
    validation.check_owners("owners", request.owners)
    request = replace(request, filter=validation.check_filter(request.filter, limits))
    return request, options.limit or min(DEFAULT_LIMIT, limits.page_size)


class Legs:
    """They run side by side, and the query is embedded once."""

    def __init__(
        self, records: RecordStore, indexer: Indexer, reading: Reading, options: Options
    ) -> None:
        mode = _mode(indexer.has_vectors(reading.call.memory), options)
        self._records = records
        self._indexer = indexer
        self._reading = reading
        self._floor = -1.0 if options.min_similarity is None else options.min_similarity
        self._query = reading.request.query
        self._by_words = mode is not Mode.VECTOR
        self._terms: Mapping[str, float] = {}
        self._to_embed = mode is not Mode.KEYWORD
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
                if not (each := candidates.passing(item)) or not self._reading.matches(each):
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


def _mode(has_vectors: bool, options: Options) -> Mode:
    if has_vectors:
        return options.mode or Mode.HYBRID
    if options.mode in (Mode.HYBRID, Mode.VECTOR):
        raise Incapable("this Memory has no vectors; use keyword mode", reason="NO_VECTORS")
    return Mode.KEYWORD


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
