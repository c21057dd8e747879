"""A fixed number of places for work under way, of which no tenant can take all."""

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator

from memwarden.domain.errors import Exhausted
from memwarden.domain.identity import Principal

Holder = tuple[str, str, str, str]


def holder(caller: Principal) -> Holder:
    """Without the instance, so that starting more copies of an agent buys no larger share."""
    return caller.org, caller.client, caller.user, caller.agent


class Places:
    """An org may fill three quarters of them, and a principal half."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.taken = 0
        self._org_share, self._principal_share = max(1, most * 3 // 4), max(1, most // 2)
        self._held: Counter[Hashable] = Counter()

    def has_room(self, who: Holder) -> bool:
        return self.org_has_room(who[0]) and self._held[who] < self._principal_share

    def org_has_room(self, org: str) -> bool:
        return self.taken < self.most and self._held[org] < self._org_share

    def take(self, who: Holder, weight: int = 1) -> None:
        """It's one place, which counts as `weight` towards the shares."""
        self.taken += 1
        self._held[who[0]] += weight
        self._held[who] += weight

    def give_back(self, who: Holder, weight: int = 1) -> None:
        self.taken -= 1
        for each in (who[0], who):
            self._held[each] -= weight
            if not self._held[each]:
                del self._held[each]

    @contextlib.contextmanager
    def holding(self, caller: Principal, what: str, reason: str) -> Iterator[None]:
        """Raises Exhausted at once if there is no room."""
        if not self.has_room(who := holder(caller)):
            raise Exhausted(
                f"too many {what} are under way: the limit is {self.most}, of which an org may "
                f"have {self._org_share} and a principal {self._principal_share}",
                reason=reason,
            )
        self.take(who)
        try:
            yield
        finally:
            self.give_back(who)
