"""Reads one item, with its neighbours."""

from dataclasses import dataclass
from itertools import chain, groupby, zip_longest

from memwarden.domain import validation
from memwarden.domain.decision import Decision, Path
from memwarden.domain.errors import Invalid
from memwarden.domain.items import Item
from memwarden.domain.records import RecordStore, Span
from memwarden.domain.scope import BREADTH
from memwarden.gate.call import Call
from memwarden.gate.document import ReadRequest
from memwarden.gate.edits import Passing
from memwarden.gate.gate import Gate
from memwarden.gate.reading import Reading
from memwarden.service.naming import ItemName
from memwarden.service.replies import fitting, no_such_item
from memwarden.service.walk import walk

NEIGHBORS = 10


@dataclass(frozen=True, slots=True)
class Found:
    item: Item
    before: list[Item]
    """Oldest first, as is `after`."""
    after: list[Item]
    decision: Decision
    truncated: bool


class Get:
    def __init__(self, gate: Gate, records: RecordStore) -> None:
        self._gate = gate
        self._records = records

    async def run(self, call: Call, name: ItemName, neighbors: int) -> Found:
        name.check(self._gate.limits)
        validation.check_range("neighbors", neighbors, 0, NEIGHBORS)
        request = ReadRequest(
            key=name.key,
            tiers=[name.tier] if name.key and name.tier else [],
            owners=[name.owner] if name.key and name.owner else [],
        )
        async with self._gate.deciding(call) as docket:
            reading = await self._gate.reading(docket, request)
            found = await self._find(reading, name)
            earlier = await self._beside(reading, found.original, neighbors, later=False)
            later = await self._beside(reading, found.original, neighbors, later=True)

            nearest = [found, *(each for each in chain(*zip_longest(earlier, later)) if each)]
            kept = {each.item.id for each in nearest[: fitting(nearest)]}
            before = [each for each in reversed(earlier) if each.item.id in kept]
            after = [each for each in later if each.item.id in kept]
            shown: list[tuple[Path, Passing]] = [(("item",), found)]
            shown += ((("before", i), each) for i, each in enumerate(before))
            shown += ((("after", i), each) for i, each in enumerate(after))
            return Found(
                found.item,
                [each.item for each in before],
                [each.item for each in after],
                await reading.release(shown),
                truncated=len(kept) < len(nearest),
            )

    async def _find(self, reading: Reading, name: ItemName) -> Passing:
        reach = reading.call.reach
        if name.key:
            scopes = reach.readable(reading.request.tiers, reading.request.owners)
            slots = [(scope, name.key) for scope in scopes if name.owner in ("", scope.owner)]
            items = await self._records.by_key(reading.permit, slots)
        else:
            items = await self._records.get(reading.permit, validation.item_ids(name.id))
            items = [item for item in items if reach.may_read(item.scope)]
        standing = await reading.sift(sorted(items, key=_precedence))
        tiers = [list(each) for _, each in groupby(standing, lambda e: _precedence(e.item))]
        for tier in tiers or [[]]:
            if len(shown := await reading.review(tier)) > 1:
                raise Invalid("owner", "is needed, as several teams hold this key")
            if shown:
                return shown[0]
        raise no_such_item()

    async def _beside(
        self, reading: Reading, item: Item, count: int, *, later: bool
    ) -> list[Passing]:
        """Nearest first."""
        if not count:
            return []
        span = Span(
            [item.scope], oldest_first=later, after=item.position, session_id=item.session_id
        )
        return (await walk(self._records, reading, span, count))[0]


def _precedence(item: Item) -> tuple[bool, int]:
    """The narrowest tier wins a key, but untrusted text hides nothing that is trusted."""
    return item.origin.is_untrusted, BREADTH[item.scope.tier]
