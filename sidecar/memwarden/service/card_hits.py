"""What cards take out of a search's hits: those that match vaguely, and their own sources."""

from collections.abc import Sequence

from memwarden.domain.cards.items import absorbed_by
from memwarden.domain.cards.relevance import vague_matches
from memwarden.domain.records import Match
from memwarden.gate.edits import Passing
from memwarden.service.cards import sized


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


def without_leftovers(ranked: list[Passing], limit: int) -> list[Passing]:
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
