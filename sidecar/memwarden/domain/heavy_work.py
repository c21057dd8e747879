"""Long computations: on threads of their own, shared among orgs, and stopped when cancelled."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar
from weakref import WeakValueDictionary

P = ParamSpec("P")
T = TypeVar("T")

_cancelled = contextvars.ContextVar[threading.Event | None]("cancelled", default=None)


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
        context, cancelled = contextvars.copy_context(), threading.Event()
        context.run(_cancelled.set, cancelled)

        def job() -> T:
            stop_if_cancelled()
            return work(*args, **kwargs)

        running = asyncio.get_running_loop().run_in_executor(self._pool, context.run, job)

        def ended(_: object) -> None:
            # Not before the thread is free, or an org could fill them all by cancelling.
            share.release()
            if not running.cancelled():
                running.exception()  # so that asyncio doesn't log one that nobody waits for

        running.add_done_callback(ended)
        try:
            return await asyncio.shield(running)
        finally:
            cancelled.set()


def stop_if_cancelled() -> None:
    """For each round of a long loop. Outside `HeavyWork.run` it does nothing."""
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        raise asyncio.CancelledError
