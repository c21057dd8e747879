"""Shares the event loop, threads and connections among orgs, so that none starves another."""

import asyncio
import contextlib
import contextvars
import math
import threading
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, Generic, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from memwarden.core.errors import Exhausted
from memwarden.core.principal import Principal

T = TypeVar("T")

# Whose call is being worked on, and how one org's heavy work gives way to others' light calls.
#
# All calls share one event loop and one GIL. A light call would otherwise wait for a step of every
# heavy call at each of its own dozens of steps.

_LIGHT_SECONDS = 0.1  # a call that takes longer is heavy from then on
_ACTIVE_SECONDS = 10.0  # after its last light call, an org is expected to make another
_SLICE_SECONDS = 0.004
_PAUSE_SECONDS = 0.002  # in which a new call is read, and a finished one's reply is sent
_HELD_SHARE = 0.75  # of the time, at most, so that heavy work is never starved
_LONGEST_HOLD = 0.25


@dataclass(slots=True, weakref_slot=True)
class _Org:
    name: str
    checked: float
    credit: float = _LONGEST_HOLD
    """How long its heavy work may still be held back, as of `checked`."""
    slice_end: float = -math.inf
    pausing: asyncio.Lock = field(default_factory=asyncio.Lock)
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(slots=True, eq=False)
class _Call:
    priority: "Priority"
    org: _Org
    light_until: float


_CALL: ContextVar[_Call | None] = ContextVar("call", default=None)


class Priority:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._orgs: WeakValueDictionary[str, _Org] = WeakValueDictionary()
        self._light: set[_Call] = set()
        self._latest = self._other = ("", -math.inf)
        """The org and time of the latest light call, and of the latest that another org made."""

    def assign(self, org: str) -> None:
        """The rest of this task is the org's work, with no priority over anyone's."""
        _CALL.set(self._call(org, -math.inf))

    @contextlib.contextmanager
    def serving(self, org: str, *, heavy: bool) -> Iterator[None]:
        now = self._clock()
        call = self._call(org, -math.inf if heavy else now + _LIGHT_SECONDS)
        if not heavy:
            self._light.add(call)
            if org != self._latest[0]:
                self._other = self._latest
            self._latest = org, now
        _CALL.set(call)  # never reset: each call has a task, and so a context, of its own
        try:
            yield
        finally:
            self._light.discard(call)

    def must_give_way(self, call: _Call) -> bool:
        now = self._clock()
        _, seen = self._other if self._latest[0] == call.org.name else self._latest
        return call.light_until < now < seen + _ACTIVE_SECONDS

    async def pause(self, org: _Org) -> None:
        """An org's heavy calls share one slice of time, and then one of them begins the next."""
        await asyncio.sleep(0)  # first, since its other calls may use the slice up meanwhile
        if self._clock() < org.slice_end and not self._has_others(org):
            return
        async with org.pausing:
            await asyncio.sleep(_PAUSE_SECONDS)
            for seconds in self.holds(org):
                await asyncio.sleep(seconds)
            org.slice_end = self._clock() + _SLICE_SECONDS

    def holds(self, org: _Org) -> Iterator[float]:
        """Sleeps to take, for as long as other orgs' light calls hold the org back."""
        self._settle(org, _HELD_SHARE)
        while org.credit > 0 and self._has_others(org):
            yield _PAUSE_SECONDS
            self._settle(org, _HELD_SHARE - 1)

    def _settle(self, org: _Org, rate: float) -> None:
        now = self._clock()
        org.credit, org.checked = min(org.credit + (now - org.checked) * rate, _LONGEST_HOLD), now

    def _has_others(self, org: _Org) -> bool:
        now = self._clock()
        return any(call.org is not org and now < call.light_until for call in self._light.copy())

    def _call(self, name: str, light_until: float) -> _Call:
        if (org := self._orgs.get(name)) is None:
            org = self._orgs[name] = _Org(name, self._clock())
        return _Call(self, org, light_until)


def current_org() -> str:
    """Empty for the sidecar's own work."""
    return call.org.name if (call := _CALL.get()) else ""


def must_give_way() -> bool:
    """Whether this call is heavy, and another org has made a light one lately."""
    return (call := _CALL.get()) is not None and call.priority.must_give_way(call)


async def give_way() -> None:
    """For each millisecond or so of a long loop. For a lone org it's a turn of the event loop."""
    if (call := _CALL.get()) and call.priority.must_give_way(call):
        await call.priority.pause(call.org)
    else:
        await asyncio.sleep(0)


async def give_way_if_heavy() -> None:
    """For a step that every call takes. A light call or a lone org goes straight on."""
    if (call := _CALL.get()) and call.priority.must_give_way(call):
        await call.priority.pause(call.org)


async def in_steps(items: Iterable[T], size: int) -> AsyncIterator[list[T]]:
    """So many at a time, for a loop in which `size` of them take about a millisecond."""
    rest, is_first = iter(items), True
    while some := list(islice(rest, size)):
        if not is_first:
            await give_way_if_heavy()
        yield some
        is_first = False


def large_write() -> contextlib.AbstractAsyncContextManager[None]:
    """A statement can't give way, so an org that has to gets one large write at a time."""
    if (call := _CALL.get()) and call.priority.must_give_way(call):
        return call.org.writing
    return contextlib.nullcontext()


def give_way_in_thread() -> None:
    """For a thread that holds the GIL, and no lock. It does nothing on the event loop."""
    if (call := _CALL.get()) and call.priority.must_give_way(call):
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            for seconds in call.priority.holds(call.org):
                time.sleep(seconds)


# Connections and threads, shared among orgs.
#
# No org may hold all of them, and one that comes free goes to the waiting org that holds fewest.
# The sidecar's own work counts as one more org.

P = ParamSpec("P")


class _Shares(Generic[T]):
    def __init__(self, size: int) -> None:
        self.size = size
        self.share = max(1, size - max(1, size // 4))
        self._free = size
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[tuple[T, int]]] = {}
        """Among orgs that hold as many, the first has the next turn."""

    def has_room(self, org: str, most: int) -> bool:
        return self._free > 0 and self._held[org] < most

    def take(self, org: str) -> None:
        self._free -= 1
        self._held[org] += 1

    def give_back(self, org: str) -> None:
        self._free += 1
        self._held[org] -= 1
        if not self._held[org]:
            del self._held[org]
        if org in self._waiting:
            self._waiting[org] = self._waiting.pop(org)

    def add(self, org: str, waiter: T, most: int) -> None:
        """It starts once its org holds fewer than `most`."""
        self._waiting.setdefault(org, deque()).append((waiter, most))

    def start_next(self) -> tuple[str, T] | None:
        ready = (org for org, queue in self._waiting.items() if self.has_room(org, queue[0][1]))
        if (org := min(ready, key=self._held.__getitem__, default=None)) is None:
            return None
        queue = self._waiting.pop(org)
        waiter, _ = queue.popleft()
        if queue:
            self._waiting[org] = queue
        self.take(org)
        return org, waiter

    def drain(self) -> list[T]:
        waiting, self._waiting = self._waiting, {}
        return [waiter for queue in waiting.values() for waiter, _ in queue]


class FairSemaphore:
    def __init__(self, size: int) -> None:
        self._shares = _Shares[asyncio.Future[None]](size)

    def try_acquire(self, org: str) -> bool:
        if has_room := self._shares.has_room(org, self._shares.share):
            self._shares.take(org)
        return has_room

    async def acquire(self, org: str) -> None:
        if self.try_acquire(org):
            return
        turn = asyncio.get_running_loop().create_future()
        self._shares.add(org, turn, self._shares.share)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release(org)
            raise

    def release(self, org: str) -> None:
        self._shares.give_back(org)
        while started := self._shares.start_next():
            org, turn = started
            if turn.cancelled():
                self._shares.give_back(org)
            else:
                turn.set_result(None)


class FairThreads(ThreadPoolExecutor):
    """A job belongs to the org whose call submits it, and runs in that call's context."""

    def __init__(self, threads: int, name: str, *, short_jobs: bool = False) -> None:
        """With `short_jobs` an org may use every thread, unless it has to give way."""
        super().__init__(threads, name)
        self._short_jobs = short_jobs
        self._shares = _Shares[tuple[Future[Any], Callable[[], Any]]](threads)
        self._sharing = threading.Lock()

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future, shares = Future[T](), self._shares
        job = partial(contextvars.copy_context().run, work, *args, **kwargs)
        most = shares.size if self._short_jobs and not must_give_way() else shares.share
        with self._sharing:
            super().submit(self._run_waiting)  # first, since it raises after a shutdown
            shares.add(current_org(), (future, job), most)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            with self._sharing:
                waiting = self._shares.drain()
            for future, _ in waiting:
                future.cancel()
        super().shutdown(wait)

    def _run_waiting(self) -> None:
        """A job that is over its org's share is left to a thread that the org holds now."""
        while True:
            with self._sharing:
                started = self._shares.start_next()
            if started is None:
                return
            org, (future, job) = started
            try:
                _run(future, job)
            finally:
                with self._sharing:
                    self._shares.give_back(org)


def _run(future: Future[T], job: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            result = job()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)


Holder = tuple[str, str, str, str]


def holder(caller: Principal) -> Holder:
    """Without the instance, so that starting more copies of an agent buys no larger share."""
    return caller.org, caller.client, caller.user, caller.agent


class Slots:
    """For work under way. An org may fill three quarters of them, and a principal half."""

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


_TURN_SECONDS = 0.0005


@dataclass(slots=True)
class _Job:
    cancelled: bool = False
    turn_ends: float = 0.0


_current = contextvars.ContextVar[_Job | None]("job", default=None)


class HeavyWork:
    """Long computations. An org may use half of the threads, so its backlog delays no other."""

    def __init__(self, name: str, threads: int = 4) -> None:
        self._pool = ThreadPoolExecutor(threads, name)
        self._share = max(1, threads // 2)
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def run(self, org: str, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Once cancelled, `work` never starts, or ends at its next `stop_if_cancelled`."""
        share = self._shares.setdefault(org, asyncio.Semaphore(self._share))
        await share.acquire()
        context, job = contextvars.copy_context(), _Job()
        context.run(_current.set, job)

        def start() -> T:
            stop_if_cancelled()
            return work(*args, **kwargs)

        running = asyncio.get_running_loop().run_in_executor(self._pool, context.run, start)

        def ended(_: object) -> None:
            # Not before the thread is free, or an org could fill them all by cancelling.
            share.release()
            if not running.cancelled():
                running.exception()  # so that asyncio doesn't log one that nobody waits for

        running.add_done_callback(ended)
        try:
            return await asyncio.shield(running)
        finally:
            job.cancelled = True


def stop_if_cancelled() -> None:
    """For each round of a long loop. Outside `HeavyWork.run` it does nothing.

    It also lets other calls run, so don't hold a lock.
    """
    if (job := _current.get()) is None:
        return
    if job.cancelled:
        raise asyncio.CancelledError
    # Otherwise the event loop waits 5 ms for the interpreter's lock after each system call.
    if time.monotonic() > job.turn_ends:
        time.sleep(0)
        give_way_in_thread()
        job.turn_ends = time.monotonic() + _TURN_SECONDS
