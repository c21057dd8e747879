"""Turns scored sequence numbers into each tier's best items, loading only those that it lacks."""

from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

from memwarden.adapters.stores import ranked, rows
from memwarden.adapters.stores.matrix import EXACT_PASSAGES, with_margin
from memwarden.adapters.stores.postgres import facets
from memwarden.adapters.stores.postgres.look import Look
from memwarden.adapters.stores.postgres.snapshot import Source
from memwarden.domain.items import Item
from memwarden.domain.records import Match, Permit, Probe
from memwarden.domain.scope import Tier

PLACE, SEQ, SCORE, _VECTORS = range(len(rows.ITEM_COLUMNS), len(rows.ITEM_COLUMNS) + 4)
_CONTENT, _FIELDS, _LINEAGE = map(rows.ITEM_COLUMNS.index, ("content", "fields", "lineage"))
_ARGUMENTS = "$1, $2, $3, $4, $5, $6, $7, $8, $9, $10"
_BY_RANK = f"SELECT * FROM memwarden.items_by_rank({_ARGUMENTS})"
_WITH_VECTORS = f"SELECT (item).*, embeddings FROM memwarden.embedded_by_rank({_ARGUMENTS}, $11)"
_KEPT_ITEMS = EXACT_PASSAGES  # a larger scope's hits seldom recur
_WHOLE_ITEMS, _WHOLE_TERMS = 128, 8192

_Run = Sequence[tuple[int, int, float]]
"""Each is a scope's place in the probe, an item's sequence number there, and its score."""
_Loaded = dict[tuple[int, int], Item]


class Loader:
    def __init__(
        self,
        database: Source,
        permit: Permit,
        probe: Probe,
        look: Look,
        estimated: Collection[Tier] = (),
    ) -> None:
        """The `estimated` tiers give some more matches, each with its stored vectors."""
        self._database, self._permit, self._probe, self._look = database, permit, probe, look
        self._estimated = estimated
        self.vectors: dict[str, bytes] = {}
        self.missed = False
        """One of the best was gone, or didn't pass the filter."""

    async def best(self, scored: Sequence[ranked.Scored]) -> list[Match]:
        """Each tier's best that are live and pass the filter."""
        probe, matches = self._probe, list[Match]()
        needs = {
            each: with_margin(probe.depth) if tier in self._estimated else probe.depth
            for tier, each in ranked.by_tier(probe.scopes, scored).items()
        }
        wanted, times = dict(needs), 16 if probe.filter else 1
        while runs := {t: t.take(wanted[t] * times) for t in needs if needs[t] and len(t)}:
            if times == 1:
                loaded = await self._all([slot for run in runs.values() for slot in run], scored)
            else:
                found = await self._rows(list(runs.values()), [needs[tier] for tier in runs])
                scopes = probe.scopes
                loaded = {(r[PLACE], r[SEQ]): rows.item_of(r, scopes[r[PLACE]]) for r in found}
            for tier, run in runs.items():
                best = [Match(item, score) for p, n, score in run if (item := loaded.get((p, n)))]
                reached = run[: needs[tier]]
                self.missed |= any(slot[:2] not in loaded for slot in reached)
                needs[tier] -= len(best)
                matches += best
            times *= 8
        return matches

    async def _all(self, slots: _Run, scored: Sequence[ranked.Scored]) -> _Loaded:
        """Those that are live."""
        look, scopes, now = self._look, self._probe.scopes, self._permit.now
        held = {
            place: {} if scopes[place].tier in self._estimated else shelf.items
            for place, shelf in look.shelves.items()
        }
        loaded, lacking = {}, []
        for slot in slots:
            if (item := held[slot[0]].get(slot[1])) is None:
                lacking.append(slot)
            elif item.live_at(now):
                loaded[slot[:2]] = item
        if not lacking:
            return loaded
        lacking += self._likely_later(lacking, scored)
        new: dict[int, dict[int, Item]] = {
            place: {} for place, each in look.standings.items() if each.items <= _KEPT_ITEMS
        }
        characters = dict.fromkeys(new, 0)
        for row in await self._rows([lacking], [len(lacking)]):
            place, seq = row[PLACE], row[SEQ]
            item = loaded[place, seq] = rows.item_of(row, scopes[place])
            if place in new and seq not in look.shelves[place].items:
                new[place][seq] = item
                characters[place] += len(row[_CONTENT]) + 4 * len(row[_FIELDS] + row[_LINEAGE])
        for place, items in new.items():
            look.recent.keep_items(look.shelves[place], items, characters[place])
        return loaded

    def _likely_later(self, lacking: _Run, scored: Sequence[ranked.Scored]) -> _Run:
        """The rest of a tiny scope that is searched again, so that its next search needs none."""
        look, asked = self._look, {slot[:2] for slot in lacking}
        whole = {
            each.place
            for each in look.posted
            if each.item_count <= _WHOLE_ITEMS
            and each.term_count <= _WHOLE_TERMS
            and look.recent.has_room(look.shelves[each.place], each.item_count)
            and not self._estimated
        }
        return [
            (part.place, seq, 0.0)
            for part in scored
            if part.place in whole
            for seq in part.seqs.tolist()
            if seq not in look.shelves[part.place].items and (part.place, seq) not in asked
        ]

    async def _rows(self, runs: Sequence[_Run], needs: Sequence[int]) -> list[Any]:
        """Of each run, the first that are live and pass the filter, as many as it needs."""
        scopes = self._probe.scopes
        arguments = (
            self._look.caller,
            self._permit.now,
            [scope.id for scope in scopes],
            [scope.org for scope in scopes],
            *facets.compiled(self._probe.filter),
            [slot[0] for run in runs for slot in run],
            [slot[1] for run in runs for slot in run],
            list(accumulate(map(len, runs))),
            needs,
        )
        if not self._estimated:
            return await self._database.fetch(_BY_RANK, *arguments)
        embedded = [scope.tier in self._estimated for scope in scopes]
        found = await self._database.fetch(_WITH_VECTORS, *arguments, embedded)
        self.vectors.update((row[0], row[_VECTORS]) for row in found if row[_VECTORS])
        return found
