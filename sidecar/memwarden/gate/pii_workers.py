"""Where the PII guardian's scans run, and for how long."""

import asyncio
import logging
import os
from collections.abc import Callable
from typing import TypeVar

from memwarden.domain.errors import Incapable, Invalid, SetupError, Unavailable
from memwarden.domain.pii import MODELLED, Job, Scanner
from memwarden.domain.shares import FairThreads
from memwarden.domain.stages import Stage, timed

log = logging.getLogger(__name__)

T = TypeVar("T")

_INLINE_BYTES = 2048  # below this a scan for patterns costs less than the hop to a thread
_BYTES_PER_TIMEOUT = 4096  # of a scan for names
_LOADING_SECONDS = 60.0
# A sidecar shares its machine, whose size says nothing about the container's quota.
_MOST_THREADS = 4


class Workers:
    def __init__(self, scanner: Scanner, timeout: float, source: str) -> None:
        self._scanner = scanner
        self._timeout = timeout
        self._metadata = {"source": source}
        threads = min(os.cpu_count() or 1, _MOST_THREADS)
        # Threads start on first use. Long texts have their own, so that a query waits for none.
        self._short = FairThreads(threads, "names", short_jobs=True)
        self._long = FairThreads(max(1, threads // 2) + 1, "names-long")
        self._patterns = FairThreads(2, "pii")  # one for an org, as these scans hold the GIL

    async def run(self, scan: Callable[[], T], size: int, entities: frozenset[str], job: Job) -> T:
        try:
            if not self._scanner.is_loaded:  # a command's; a sidecar loads it before it serves
                await asyncio.to_thread(self._scanner.load)
            with timed(Stage.PII):
                if not MODELLED.isdisjoint(entities):
                    return await self._with_model(scan, size, job)
                if size <= _INLINE_BYTES:
                    return scan()
                # Not wait_for, which in Python 3.11 can swallow the call's cancellation.
                async with asyncio.timeout(self._timeout):
                    return await asyncio.wrap_future(self._patterns.submit(scan))
        except (Invalid, Unavailable):
            raise
        except SetupError as error:
            raise Incapable(
                f"the PII guardian can't look for names. {error}",
                reason="NAMES_MODEL_UNAVAILABLE",
                metadata=self._metadata,
            ) from None
        except Exception as error:
            log.error("the PII guardian failed: %s", type(error).__name__)
            late = " within pii.timeout" if isinstance(error, TimeoutError) else ""
            raise self._unavailable(f"the PII guardian can't answer{late}") from None

    async def _with_model(self, scan: Callable[[], T], size: int, job: Job) -> T:
        if not (loading := self._scanner.load_model()).done():
            try:
                await asyncio.wait_for(asyncio.wrap_future(loading), _LOADING_SECONDS)
            except TimeoutError:
                raise self._unavailable("the names model is still loading; try again") from None
        if failure := loading.exception():
            raise SetupError(str(failure))
        pool = self._short if size <= _INLINE_BYTES else self._long
        try:
            async with asyncio.timeout(self._timeout * (1 + size / _BYTES_PER_TIMEOUT)):
                return await asyncio.get_running_loop().run_in_executor(pool, scan)
        finally:
            job.abandoned.set()  # after a timeout, or when the caller has gone

    def _unavailable(self, message: str) -> Unavailable:
        return Unavailable(message, reason="GUARDIAN_UNAVAILABLE", metadata=self._metadata)
