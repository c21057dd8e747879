"""A search's first round trip: how its scopes stand, and the postings of its terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memwarden.core.records import Keywords, Permit, Probe
from memwarden.storage.postgres.database import PostgresDatabase, Queryable
from memwarden.storage.postgres.item_cache import CachedScope, ItemCache
from memwarden.storage.postgres.vector_cache import ScopeStats, VectorCache
from memwarden.storage.postgres.write_params import who
from memwarden.storage.postings import OPEN, ScopePostings

_POSTINGS = "SELECT * FROM memwarden.postings_of($1, $2, $3, $4, $5, $6)"
_STANDINGS = """
SELECT id, clock, clock - item_count, item_count, passage_count
FROM memwarden.scopes JOIN unnest($1::text[], $2::uuid[]) w (org, id) USING (org, id)"""

_NOTHING = (-1, b"")
_AT_ONCE = 1000


@dataclass(frozen=True, slots=True)
class ScopeSnapshot:
    """The scopes that exist, by their places in the probe."""

    caller: str
    standings: dict[int, ScopeStats]
    shelves: dict[int, CachedScope]
    posted: list[ScopePostings]
    model: str | None
    recent: ItemCache
    mirror: VectorCache
    prunings: int
    """The mirror's, from before the look."""

    def churns(self) -> dict[int, int]:
        return {place: standing.churn for place, standing in self.standings.items()}


class SnapshotReader:
    """Holds what this sidecar remembers of the database, and has each search confirm it."""

    def __init__(self, database: PostgresDatabase, vector_cache: int) -> None:
        self._database = database
        self._vector_cache = vector_cache
        self._era = ""
        self.recent = ItemCache()
        self.mirror = VectorCache(database, vector_cache)

    async def look(
        self, permit: Permit, probe: Probe, keywords: Keywords, snapshot: Queryable | None = None
    ) -> ScopeSnapshot:
        caller, scopes, prunings = who(permit), probe.scopes, self.mirror.prunings
        spellings = [keywords.stored_in(scope) for scope in scopes]
        before = [self.recent.last_of(scope) for scope in scopes]
        known = [
            {term: shelf.postings.get(term, _NOTHING) if shelf else _NOTHING for term in spelling}
            for shelf, spelling in zip(before, spellings, strict=True)
        ]
        found = await (snapshot or self._database).fetch(
            _POSTINGS,
            caller,
            [scope.id for scope in scopes],
            self._era,
            [shelf.churn if shelf else -1 for shelf in before],
            [term for terms in known for term in terms],
            [last for terms in known for last, _ in terms.values()],
        )
        if found and found[0]["era"] != self._era:
            self._begin(found[0]["era"])
        model = found[0]["model"] if found else None
        look = ScopeSnapshot(caller, {}, {}, [], model, self.recent, self.mirror, prunings)
        for place, clock, items, length, passages, confirmed, terms, lasts, blocks, _, _ in found:
            look.standings[place] = ScopeStats(clock, clock - items, items, passages)
            shelf = look.shelves[place] = self.recent.of(scopes[place], clock - items)
            fetched = list(zip(terms, lasts, blocks, strict=True))
            joined = self._joined(shelf, known[place] if confirmed else {}, fetched)
            postings = {spellings[place][term]: data for term, data in joined.items()}
            look.posted.append(ScopePostings(place, items, length, postings))
        return look

    async def forget_changed(self) -> None:
        """So that what was deleted leaves this process's memory, though nobody searches again."""
        recent, mirror = self.recent, self.mirror  # of one era, though another may begin meanwhile
        items, vectors = recent.churns(), mirror.churns()
        kept = list({**items, **vectors})
        for start in range(0, len(kept), _AT_ONCE):
            some = kept[start : start + _AT_ONCE]
            async with self._database.as_operator() as connection:
                names = [scope.org for scope in some], [scope.id for scope in some]
                found = await connection.fetch(_STANDINGS, *names)
            standings = {scope_id.bytes: ScopeStats(*rest) for scope_id, *rest in found}
            for scope in some:
                standing = standings.get(scope.id.bytes)
                churn = standing.churn if standing else None
                if items.get(scope, churn) != churn:
                    recent.forget([scope])
                if vectors.get(scope, churn) != churn:
                    await mirror.prune(scope, standing)

    def _begin(self, era: str) -> None:
        """After a restore or a failover, a sequence number can mean another item."""
        self.mirror.close()
        self._era, self.recent = era, ItemCache()
        self.mirror = VectorCache(self._database, self._vector_cache)

    def _joined(
        self,
        shelf: CachedScope,
        known: Mapping[str, tuple[int, bytes]],
        fetched: Sequence[tuple[str, int, bytes]],
    ) -> dict[str, bytes]:
        """Each term's postings: those known, and the blocks past them."""
        joined = {term: data for term, (_, data) in known.items() if data}
        full: dict[str, dict[int, bytes]] = {}
        for term, last, block in fetched:
            if last != OPEN:
                full.setdefault(term, {})[last] = block
        for term, blocks in full.items():
            joined[term] = b"".join([joined.get(term, b""), *blocks.values()])
            self.recent.keep_postings(shelf, term, max(blocks), joined[term])
        for term, last, block in fetched:
            if last == OPEN:
                joined[term] = joined.get(term, b"") + block
        return joined
