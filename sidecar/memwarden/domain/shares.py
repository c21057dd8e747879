"""Connections and threads, shared among orgs.

No org may hold all of them, and one that comes free goes to the waiting org that holds fewest.
The sidecar's own work counts as one more org.
"""

import asyncio
import contextvars
import threading
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from memwarden.domain.priority import current_org, must_give_way

P = ParamSpec("P")
T = TypeVar("T")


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
