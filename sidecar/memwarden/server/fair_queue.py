"""Calls that wait: orgs take turns, and so do the principals within each.

Turns are counted in drafts: the next goes to whoever has been served least since they queued.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from memwarden.domain.places import Holder, Places


@dataclass(eq=False, slots=True)
class Waiter:
    who: Holder
    size: int
    drafts: int
    since: float
    admitted: asyncio.Future[bool]

    @property
    def org(self) -> str:
        return self.who[0]


@dataclass(slots=True)
class _Lane:
    """One principal's calls, oldest first."""

    served: int
    waiters: OrderedDict[Waiter, None] = field(default_factory=OrderedDict)


@dataclass(slots=True)
class _Org:
    served: int
    lanes: dict[Holder, _Lane] = field(default_factory=dict)
    calls: int = 0
    size: int = 0


class FairQueue:
    def __init__(self) -> None:
        self._orgs: dict[str, _Org] = {}
        self.calls = 0
        self.size = 0

    def add(self, waiter: Waiter) -> None:
        if (org := self._orgs.get(waiter.org)) is None:
            org = self._orgs[waiter.org] = _Org(_least_served(self._orgs.values()))
        if (lane := org.lanes.get(waiter.who)) is None:
            lane = org.lanes[waiter.who] = _Lane(_least_served(org.lanes.values()))
        lane.waiters[waiter] = None
        self._count(org, 1, waiter.size)

    def discard(self, waiter: Waiter) -> None:
        if waiter not in self.lane_of(waiter.who):
            return
        org = self._orgs[waiter.org]
        lane = org.lanes[waiter.who].waiters
        del lane[waiter]
        self._count(org, -1, -waiter.size)
        if not lane:
            del org.lanes[waiter.who]
        if not org.lanes:
            del self._orgs[waiter.org]

    def lane_of(self, who: Holder) -> Collection[Waiter]:
        """Oldest first."""
        org = self._orgs.get(who[0])
        return org.lanes[who].waiters if org and who in org.lanes else ()

    def take(self, places: Places) -> Waiter | None:
        """The next whose org and principal have room. Both then go to the back."""
        for name, org in sorted(self._orgs.items(), key=lambda each: each[1].served):
            if not places.org_has_room(name):
                continue
            for who, lane in sorted(org.lanes.items(), key=lambda each: each[1].served):
                if places.has_room(who):
                    org.lanes[who] = org.lanes.pop(who)
                    self._orgs[name] = self._orgs.pop(name)
                    self.discard(waiter := next(iter(lane.waiters)))
                    org.served += waiter.drafts
                    lane.served += waiter.drafts
                    return waiter
        return None

    def greediest(self, *, by_size: bool) -> Waiter:
        """The newest call of the principal who has most waiting, in the org that has most."""
        org = max(reversed(self._orgs.values()), key=lambda o: o.size if by_size else o.calls)
        lanes = [lane.waiters for lane in org.lanes.values()]
        if by_size:
            lane = max(lanes, key=lambda each: sum(waiter.size for waiter in each))
        else:
            lane = max(reversed(lanes), key=len)
        return next(reversed(lane))

    def _count(self, org: _Org, calls: int, size: int) -> None:
        org.calls += calls
        org.size += size
        self.calls += calls
        self.size += size


def _least_served(others: Iterable[_Org | _Lane]) -> int:
    """Where a newcomer starts."""
    return min((each.served for each in others), default=0)
