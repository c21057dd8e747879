"""Long computations: on threads of their own, shared among orgs, and stopped when cancelled."""

import asyncio
import contextvars
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

from memwarden.domain.priority import give_way_in_thread

P = ParamSpec("P")
T = TypeVar("T")

_TURN_SECONDS = 0.0005


@dataclass(slots=True)
class _Job:
    cancelled: bool = False
    turn_ends: float = 0.0


_current = contextvars.ContextVar[_Job | None]("job", default=None)


class HeavyWork:
    """An org may use half of the threads, so its backlog delays no other org."""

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
