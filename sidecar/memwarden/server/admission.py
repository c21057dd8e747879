"""Decides which calls are worked on now, which wait, and which are turned away unstarted."""

import asyncio
import contextlib
import math
import time
from collections import Counter, OrderedDict
from collections.abc import AsyncIterator, Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field

from cachetools import TTLCache

from memwarden.core.errors import Shed
from memwarden.core.fairness import Holder, Priority, Slots, holder
from memwarden.core.principal import Principal, Verifier
from memwarden.core.stages import Stage, timed
from memwarden.core.validation import MIB

_FEWEST_SWEPT = 1024
_WAITING_BYTES = 64 * MIB
_SCREENING_SECONDS = 1.0
_LARGE_BYTES = MIB  # gRPC's reading of a request holds the event loop for 4 ms a MiB
_NO_QUEUE_SECONDS = 10.0
_GAP_WEIGHT = 1 / 16
_DRAFTS_PER_SLOT = 128


class Rate:
    """A rate limit, by the generic cell rate algorithm: one number for each recent caller."""

    def __init__(self, per_second: float, burst_seconds: float) -> None:
        self._interval = 1 / per_second
        self._tolerance = max(burst_seconds - self._interval, 0.0)
        self._paid_until: dict[Hashable, float] = {}
        self._sweep_at = _FEWEST_SWEPT

    def __len__(self) -> int:
        return len(self._paid_until)

    def delay(self, who: Hashable, now: float) -> float:
        """How long until `who` may call. 0 means now."""
        early = self._paid_until.get(who, now) - self._tolerance - now
        return early if early > 1e-9 else 0.0

    def spend(self, who: Hashable, now: float, calls: int = 1) -> None:
        """More than is saved up becomes a debt, so that a batch of any legal size can pass."""
        self._paid_until[who] = max(self._paid_until.get(who, now), now) + calls * self._interval
        if len(self._paid_until) >= self._sweep_at:
            self._paid_until = {k: until for k, until in self._paid_until.items() if until > now}
            self._sweep_at = max(_FEWEST_SWEPT, 2 * len(self._paid_until))


@dataclass(eq=False, slots=True)
class _Waiter:
    who: Holder
    size: int
    drafts: int
    since: float
    admitted: asyncio.Future[bool]

    @property
    def org(self) -> str:
        return self.who[0]


@dataclass(slots=True)
class _PrincipalQueue:
    """One principal's calls, oldest first."""

    served: int
    waiters: OrderedDict[_Waiter, None] = field(default_factory=OrderedDict)


@dataclass(slots=True)
class _OrgQueue:
    served: int
    principals: dict[Holder, _PrincipalQueue] = field(default_factory=dict)
    calls: int = 0
    size: int = 0


class _FairQueue:
    """Calls that wait: orgs take turns, and so do the principals within each.

    Turns are counted in drafts: the next goes to whoever has been served least since they queued.
    """

    def __init__(self) -> None:
        self._orgs: dict[str, _OrgQueue] = {}
        self.calls = 0
        self.size = 0

    def add(self, waiter: _Waiter) -> None:
        if (org := self._orgs.get(waiter.org)) is None:
            org = self._orgs[waiter.org] = _OrgQueue(_least_served(self._orgs.values()))
        if (queue := org.principals.get(waiter.who)) is None:
            queue = org.principals[waiter.who] = _PrincipalQueue(
                _least_served(org.principals.values())
            )
        queue.waiters[waiter] = None
        self._count(org, 1, waiter.size)

    def discard(self, waiter: _Waiter) -> None:
        if waiter not in self.calls_of(waiter.who):
            return
        org = self._orgs[waiter.org]
        queue = org.principals[waiter.who].waiters
        del queue[waiter]
        self._count(org, -1, -waiter.size)
        if not queue:
            del org.principals[waiter.who]
        if not org.principals:
            del self._orgs[waiter.org]

    def calls_of(self, who: Holder) -> Collection[_Waiter]:
        """Oldest first."""
        org = self._orgs.get(who[0])
        return org.principals[who].waiters if org and who in org.principals else ()

    def take(self, slots: Slots) -> _Waiter | None:
        """The next whose org and principal have room. Both then go to the back."""
        for name, org in sorted(self._orgs.items(), key=lambda each: each[1].served):
            if not slots.org_has_room(name):
                continue
            for who, queue in sorted(org.principals.items(), key=lambda each: each[1].served):
                if slots.has_room(who):
                    org.principals[who] = org.principals.pop(who)
                    self._orgs[name] = self._orgs.pop(name)
                    self.discard(waiter := next(iter(queue.waiters)))
                    org.served += waiter.drafts
                    queue.served += waiter.drafts
                    return waiter
        return None

    def greediest(self, *, by_size: bool) -> _Waiter:
        """The newest call of the principal who has most waiting, in the org that has most."""
        org = max(reversed(self._orgs.values()), key=lambda o: o.size if by_size else o.calls)
        queues = [queue.waiters for queue in org.principals.values()]
        if by_size:
            queue = max(queues, key=lambda each: sum(waiter.size for waiter in each))
        else:
            queue = max(reversed(queues), key=len)
        return next(reversed(queue))

    def _count(self, org: _OrgQueue, calls: int, size: int) -> None:
        org.calls += calls
        org.size += size
        self.calls += calls
        self.size += size


def _least_served(others: Iterable[_OrgQueue | _PrincipalQueue]) -> int:
    """Where a newcomer starts."""
    return min((each.served for each in others), default=0)


class Admission:
    def __init__(
        self,
        *,
        max_running: int,
        max_waiting: int,
        max_wait: float,
        principal_rate: Rate | None = None,
        org_rate: Rate | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._slots = Slots(max_running)
        self._max_waiting, self._max_wait = max_waiting, max_wait
        self._principal_rate, self._org_rate = principal_rate, org_rate
        self._clock = clock
        self._priority = Priority(clock)
        self._queue = _FairQueue()
        self._shedding_until = self._last_start = self._arriving_until = -math.inf
        self._arriving: Counter[Holder] = Counter()
        """The calls that have passed the screen, and whose requests are being read."""
        self._no_queue = TTLCache[str, bool](math.inf, _NO_QUEUE_SECONDS, clock)
        """The orgs of which a large request was read in vain. Their next ones are shed unread."""
        self._start_gap = 0.0
        """The mean time between two starts of waiting calls, lately."""

    @property
    def running(self) -> int:
        return self._slots.taken

    @property
    def waiting(self) -> int:
        return self._queue.calls

    @property
    def is_shedding(self) -> bool:
        """Whether a call was shed just now, so that the next ones are worth screening."""
        return self._clock() < self._shedding_until

    def screen(self, caller: Principal, time_left: float | None) -> None:
        """Raises Shed where `turn` would at once, or likely after a wait. It counts nothing."""
        self._check_rates(caller)
        if (now := self._clock()) > self._arriving_until:  # some never arrive, being cancelled
            self._arriving, self._arriving_until = Counter(), now + _SCREENING_SECONDS
        if not self._slots.has_room(who := holder(caller)):
            if caller.org in self._no_queue:
                raise self._overloaded()
            self._check_queue(who, self._wait_limit(time_left), self._arriving[who])
        self._arriving[who] += 1

    def charge(self, caller: Principal) -> None:
        """Counts a call that takes no turn against the rate limits, and its org's shares."""
        self._check_rates(caller)
        self._spend(caller, 1)
        self._priority.assign(caller.org)

    @contextlib.asynccontextmanager
    async def turn(
        self,
        caller: Principal,
        size: int = 0,
        time_left: float | None = None,
        drafts: int = 1,
        heavy: bool = False,
    ) -> AsyncIterator[None]:
        """Raises Shed. `size` is the bytes that the call holds while it waits."""
        if self._arriving[who := holder(caller)]:
            self._arriving[who] -= 1
        self._check_rates(caller)
        self._spend(caller, drafts)
        if self._slots.has_room(who):
            self._slots.take(who, _weight(drafts))
        else:
            try:
                with timed(Stage.QUEUE):
                    await self._wait(who, size, drafts, self._wait_limit(time_left))
            except Shed:
                self._spend(caller, 1 - drafts)  # none of them was worked on
                if size > _LARGE_BYTES:
                    self._no_queue[caller.org] = True
                raise
        try:
            with self._priority.serving(caller.org, heavy=heavy):
                yield
        finally:
            self._leave(who, drafts)

    def _spend(self, caller: Principal, calls: int) -> None:
        if self._principal_rate is not None:
            self._principal_rate.spend(holder(caller), self._clock(), calls)
        if self._org_rate is not None:
            self._org_rate.spend(caller.org, self._clock(), calls)

    def _wait_limit(self, time_left: float | None) -> float:
        """Most of a deadline is left for the work, which is slow too when there is a queue."""
        return self._max_wait if time_left is None else min(self._max_wait, time_left / 3)

    def _check_rates(self, caller: Principal) -> None:
        for rate, name in ((self._principal_rate, "principal"), (self._org_rate, "org")):
            if rate is None:
                continue
            if delay := rate.delay(caller.org if name == "org" else holder(caller), self._clock()):
                message = f"this {name} is calling faster than overload.{name}_rate allows"
                raise self._shed(message, "RATE_LIMITED", delay)

    def _check_queue(self, who: Holder, wait_limit: float, arriving: int = 0) -> None:
        """A caller whose own queue is too slow hears now, and not after a vain wait."""
        queue = self._queue.calls_of(who)
        waited = self._clock() - next(iter(queue)).since if queue else 0.0
        if max(waited, (len(queue) + arriving) * self._start_gap) > wait_limit / 2:
            raise self._overloaded()

    def _overloaded(self) -> Shed:
        message = "the sidecar is overloaded, and didn't start this call; send it again later"
        return self._shed(message, "OVERLOADED", retry_after=0.5)

    def _shed(self, message: str, reason: str, retry_after: float) -> Shed:
        self._shedding_until = self._clock() + _SCREENING_SECONDS
        return Shed(message, reason=reason, retry_after=retry_after)

    async def _wait(self, who: Holder, size: int, drafts: int, wait_limit: float) -> None:
        self._check_queue(who, wait_limit)
        queue, now, loop = self._queue, self._clock(), asyncio.get_running_loop()
        if not queue.calls and not self.is_shedding:
            self._start_gap = 0.0
        waiter = _Waiter(who, size, drafts, now, loop.create_future())
        queue.add(waiter)
        while (heavy := queue.size > _WAITING_BYTES) or queue.calls > self._max_waiting:
            self._refuse(queue.greediest(by_size=heavy))
        timer = loop.call_later(wait_limit, self._refuse, waiter)
        try:
            if not await waiter.admitted:
                raise self._overloaded()
        except asyncio.CancelledError:
            queue.discard(waiter)
            admitted = waiter.admitted
            if admitted.done() and not admitted.cancelled() and admitted.result():
                self._leave(who, drafts)
            raise
        finally:
            timer.cancel()

    def _refuse(self, waiter: _Waiter) -> None:
        self._queue.discard(waiter)
        if not waiter.admitted.done():
            waiter.admitted.set_result(False)

    def _leave(self, who: Holder, drafts: int) -> None:
        self._slots.give_back(who, _weight(drafts))
        while waiter := self._queue.take(self._slots):
            if not waiter.admitted.done():
                self._slots.take(waiter.who, _weight(waiter.drafts))
                waiter.admitted.set_result(True)
                now = self._clock()
                gap = now - max(self._last_start, waiter.since)
                self._start_gap += (gap - self._start_gap) * _GAP_WEIGHT
                self._last_start = now


def _weight(drafts: int) -> int:
    return math.ceil(drafts / _DRAFTS_PER_SLOT)


@dataclass(frozen=True, slots=True)
class RateLimited:
    """A verifier for the HTTP listeners, which bound their own work but share the rate limits."""

    verifier: Verifier
    admission: Admission

    async def verify(self, token: str, workload_token: str = "", peer: str = "") -> Principal:
        caller = await self.verifier.verify(token, workload_token, peer)
        self.admission.charge(caller)
        return caller
