"""The two legs of a search. Each ranks sequence numbers first, and then loads the best.

An item that is replaced between the two steps has a new number. So a leg that passed over a number
while its scopes changed is run once more, in a snapshot.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import orjson

from memwarden.adapters.stores import postings, rows
from memwarden.adapters.stores.matrix import Matrix, Query
from memwarden.adapters.stores.postgres import facets
from memwarden.adapters.stores.postgres.database import Database
from memwarden.adapters.stores.postgres.loading import PLACE, SCORE, SEQ, Loader
from memwarden.adapters.stores.postgres.look import Look, Lookout
from memwarden.adapters.stores.postgres.mirror import halfvec_bytes, halves_of, with_next_slab
from memwarden.adapters.stores.postgres.snapshot import Source, snapshot_of
from memwarden.adapters.stores.postgres.work import who
from memwarden.domain.embedding import Model, Vectors
from memwarden.domain.priority import give_way_if_heavy, in_steps
from memwarden.domain.records import Keywords, Match, Permit, Probe, Sample
from memwarden.domain.scope import Scope, Tier
from memwarden.domain.upkeep import ModelChanged

_NEAREST = "SELECT * FROM memwarden.nearest($1, $2, $3, $4, $5, $6, $7, $8, $9)"
_LONG = 250_000  # postings or passages, whose scoring would hold up other calls

_TERMS_AT_ONCE = 256
T = TypeVar("T")
_Ranked = tuple[list[Match], bool]
"""The matches, and whether one of the best was gone when it came to be loaded."""


class Searches:
    def __init__(self, database: Database, vector_cache: int) -> None:
        self._database = database
        self.lookout = Lookout(database, vector_cache)

    async def by_keyword(self, permit: Permit, probe: Probe, keywords: Keywords) -> list[Match]:
        # The vector leg needs the same look at the scopes, once its query is embedded.
        shared = probe.notes[self] = asyncio.get_running_loop().create_future()
        look = None
        try:
            look = await self.lookout.look(permit, probe, keywords)
        finally:
            if not shared.done():
                shared.set_result(look)

        async def rank(source: Source, look: Look) -> _Ranked:
            scored = await _scoring(_posted(look), lambda: postings.bm25(look.posted, keywords))
            loader = Loader(source, permit, probe, look)
            return await loader.best(scored), loader.missed

        matches, missed = await rank(self._database, look)
        if missed and await self._has_changed(permit, probe, look):
            async with snapshot_of(self._database) as snapshot:
                look = await self.lookout.look(permit, probe, keywords, snapshot)
                matches, _ = await rank(snapshot, look)
        return matches

    async def sample(self, permit: Permit, scopes: Sequence[Scope], counts: Keywords) -> Sample:
        look = await self.lookout.look(permit, Probe(scopes, 0), counts)
        picked, posted = postings.Picked(), _posted(look)
        async for some in in_steps(counts.weights.items(), _TERMS_AT_ONCE):
            picked |= await _scoring(posted, partial(postings.pick, look.posted, some))
        drawn = postings.Drawing(look.posted, picked)
        loader = Loader(self._database, permit, Probe(scopes, drawn.size), look)
        return drawn.sample(await loader.best(drawn.scored))

    async def by_vector(
        self, permit: Permit, probe: Probe, vector: Vectors, model: Model, floor: float
    ) -> list[Match]:
        shared = probe.notes.get(self)
        look = (shared and await shared) or await self.lookout.look(permit, probe, Keywords({}))
        if not look.standings:
            return []
        if look.model != str(model):
            raise ModelChanged
        query = Query(vector)
        held = await look.mirror.current(
            look.caller, probe.scopes, look.standings, look.model, len(vector)
        )
        if held is None:
            return await self._nearest(permit, probe, query, look.model, floor)
        # Pruning may have taken out an item that was replaced after the look.
        pruned = look.mirror.prunings != look.prunings
        matches, missed = await self._scan(self._database, permit, probe, look, held, query, floor)
        if not (missed or pruned) or not await self._has_changed(permit, probe, look):
            return matches
        async with snapshot_of(self._database) as snapshot:
            later = await self.lookout.look(permit, probe, Keywords({}), snapshot)
            if later.mirror is look.mirror:  # otherwise the numbers mean other items now
                held = await _caught_up(snapshot, probe.scopes, later, held)
                return (await self._scan(snapshot, permit, probe, later, held, query, floor))[0]
        return await self._nearest(permit, probe, query, look.model, floor)

    async def _has_changed(self, permit: Permit, probe: Probe, look: Look) -> bool:
        return (await self.lookout.look(permit, probe, Keywords({}))).churns() != look.churns()

    async def _scan(
        self,
        source: Source,
        permit: Permit,
        probe: Probe,
        look: Look,
        held: Mapping[int, Matrix],
        query: Query,
        floor: float,
    ) -> _Ranked:
        scored = await _scoring(
            sum(matrix.length for matrix in held.values()),
            lambda: [part for place in held for part in held[place].scored(place, query, floor)],
        )
        estimated = {probe.scopes[place].tier for place in held if not held[place].exact}
        loader = Loader(source, permit, probe, look, estimated)
        matches = await loader.best(scored)
        if not estimated:
            return matches, loader.missed
        likely = [match for match in matches if match.item.id in loader.vectors]
        stored = [loader.vectors[match.item.id] for match in likely]
        counts = [len(each) // halfvec_bytes(query.halves.size) for each in stored]
        best = query.rescored(likely, halves_of(b"".join(stored)), counts, floor, probe.depth)
        exact = [match for match in matches if match.item.scope.tier not in estimated]
        return exact + best, loader.missed

    async def _nearest(
        self, permit: Permit, probe: Probe, query: Query, model: str, floor: float
    ) -> list[Match]:
        """The database's own search, for scopes that the mirror lacks."""
        found = await self._database.fetch(
            _NEAREST,
            who(permit),
            permit.now,
            [scope.id for scope in probe.scopes],
            *facets.compiled(probe.filter),
            model,
            orjson.dumps(query.halves[0].tolist()).decode(),  # unrounded, as the mirror has it
            -2.0 if floor <= -1 else floor,  # rounding can take a cosine just past -1
            probe.depth,
        )
        best, taken = [], Counter[Tier]()
        # Among equal scores the later write is first.
        for row in sorted(found, key=lambda row: (-row[SCORE], -row[SEQ], row[PLACE])):
            scope = probe.scopes[row[PLACE]]
            taken[scope.tier] += 1
            if taken[scope.tier] <= probe.depth:
                best.append(Match(rows.item_of(row, scope), max(-1.0, min(row[SCORE], 1.0))))
        return best


async def _caught_up(
    snapshot: Source, scopes: Sequence[Scope], look: Look, held: Mapping[int, Matrix]
) -> dict[int, Matrix]:
    """With the vectors that were written up to the look."""
    matrices = {}
    for place, standing in look.standings.items():
        scope, matrix = scopes[place], held.get(place, Matrix(exact=True))
        while matrix.clock < standing.clock:
            grown = await with_next_slab(snapshot, look.caller, {scope: matrix}, look.model or "")
            matrix = grown[scope]
        matrices[place] = matrix
    return matrices


def _posted(look: Look) -> int:
    size = sum(len(data) for each in look.posted for data in each.postings.values())
    return size // postings.POSTING_BYTES


async def _scoring(count: int, score: Callable[[], T]) -> T:
    await give_way_if_heavy()
    return await asyncio.to_thread(score) if count > _LONG else score()
