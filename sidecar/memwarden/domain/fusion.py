"""Weighted reciprocal rank fusion of the search legs and the tiers."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from memwarden.domain.items import Item
from memwarden.domain.records import Match
from memwarden.domain.scope import BREADTH, Tier

DEFAULT_WEIGHTS: Mapping[Tier, float] = {
    Tier.EXECUTION: 1.4,
    Tier.INSTANCE: 1.3,
    Tier.PERSONAL: 1.2,
    Tier.CLIENT: 1.1,
    Tier.WORKER: 1.0,
    Tier.TEAM: 1.0,
    Tier.ORG: 0.8,
    Tier.SYSTEM: 0.7,
}

PartKind: TypeAlias = Literal["vector", "keyword", "tier", "neighbor", "rerank"]
_Leg: TypeAlias = tuple[PartKind, float, Mapping[str, int]]
"""With its weight, and its ranks by id."""


class FusionMode(StrEnum):
    POOLED = "pooled"
    PER_TIER = "per_tier"


@dataclass(frozen=True, slots=True)
class Ranking:
    search_limit: int = 20
    """Candidates taken from each tier by each leg, unless a search's `limit` is larger."""
    fusion: FusionMode = FusionMode.POOLED
    rrf_k: float = 5.0
    vector_weight: float = 1.0
    keyword_weight: float = 1.5
    weights: Mapping[Tier, float] = field(default_factory=lambda: DEFAULT_WEIGHTS)
    explains: bool = False
    """Whether hits get their `parts` and `tier_weight`."""


class Part(NamedTuple):
    """One term of a score."""

    kind: PartKind
    rank: int
    score: float


class Hit(NamedTuple):
    item: Item
    score: float
    similarity: float | None
    keyword_score: float | None
    parts: tuple[Part, ...] = ()
    tier_weight: float = 0.0

    def raised(self, part: Part) -> "Hit":
        parts = (*self.parts, part) if self.parts and part.score else self.parts
        return self._replace(score=self.score + part.score, parts=parts)


def fuse(vector: Sequence[Match], keyword: Sequence[Match], ranking: Ranking) -> list[Hit]:
    """Both legs' matches in their final order, whatever order they came in."""
    items = {match.item.id: match.item for match in (*vector, *keyword)}
    similarities = {match.item.id: match.score for match in vector}
    keyword_scores = {match.item.id: match.score for match in keyword}

    def fuse_legs(ids: Sequence[str]) -> dict[str, float]:
        fused = dict.fromkeys(ids, 0.0)
        legs = ((similarities, ranking.vector_weight), (keyword_scores, ranking.keyword_weight))
        for scores, weight in legs:
            for item_id, rank in _ranks({i: scores[i] for i in ids if i in scores}).items():
                fused[item_id] += weight / (ranking.rrf_k + rank)
        return fused

    in_tier: dict[str, int] = {}
    if ranking.fusion is FusionMode.POOLED:
        unweighted = fuse_legs(list(items))
    else:
        for tier in {item.scope.tier for item in items.values()}:
            within = fuse_legs([i for i, item in items.items() if item.scope.tier is tier])
            in_tier |= _ranks(within)
        unweighted = {i: 1 / (ranking.rrf_k + rank) for i, rank in in_tier.items()}

    hits = [
        Hit(
            item,
            ranking.weights[item.scope.tier] * unweighted[item_id],
            similarities.get(item_id),
            keyword_scores.get(item_id),
        )
        for item_id, item in items.items()
    ]
    hits.sort(key=lambda hit: order(hit.item, hit.score))
    by_text: dict[Hashable, Hit] = {}
    for hit in hits:
        by_text.setdefault(text_of(hit.item), hit)
    if not ranking.explains:
        return list(by_text.values())
    legs: list[_Leg] = [
        ("vector", ranking.vector_weight, _ranks(similarities)),
        ("keyword", ranking.keyword_weight, _ranks(keyword_scores)),
    ]
    legs = [("tier", 1.0, in_tier)] if in_tier else legs
    return [_explained(hit, legs, ranking) for hit in by_text.values()]


def _explained(hit: Hit, legs: Sequence[_Leg], ranking: Ranking) -> Hit:
    weight = ranking.weights[hit.item.scope.tier]
    parts = (
        Part(kind, rank, weight * share / (ranking.rrf_k + rank))
        for kind, share, ranks in legs
        if (rank := ranks.get(hit.item.id))
    )
    return hit._replace(parts=tuple(parts), tier_weight=weight)


def order(item: Item, score: float) -> tuple[float, int, int, str]:
    """Score, then the narrower tier, then the newer item, then id."""
    return (-score, BREADTH[item.scope.tier], -item.update_time, item.id)


def text_of(item: Item) -> Hashable:
    """Equal for items that count as one hit. Items that hold only fields are all distinct.

    Untrusted text never stands in for trusted text.
    """
    if not item.content:
        return item.id
    return (item.content, item.key, item.origin.is_untrusted)


def _ranks(scores: Mapping[str, float]) -> dict[str, int]:
    """One more than the number of better scores, so that equal scores share a rank."""
    first: dict[float, int] = {}
    for rank, score in enumerate(sorted(scores.values(), reverse=True), 1):
        first.setdefault(score, rank)
    return {item_id: first[score] for item_id, score in scores.items()}
