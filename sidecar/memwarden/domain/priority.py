"""Whose call is being worked on, and how one org's heavy work gives way to others' light calls.

All calls share one event loop and one GIL. A light call would otherwise wait for a step of every
heavy call at each of its own dozens of steps.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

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
