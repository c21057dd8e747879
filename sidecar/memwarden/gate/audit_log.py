"""Audit records that no write carries: those of reads and refusals, written in batches."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import Sequence
from typing import Protocol

from memwarden.core.decision import AuditRecord
from memwarden.core.errors import Unavailable
from memwarden.core.records import AuditSink

log = logging.getLogger(__name__)

_BATCH = 1000
_RETRY_SECONDS = 0.5


class Spool(Protocol):
    """Keeps the backlog where it outlives the process."""

    def append(self, record: AuditRecord) -> bool:
        """Says whether that worked."""

    def release(self, stored: Sequence[AuditRecord]) -> None:
        """The database has these, and all that came before them."""


class AuditLog:
    def __init__(
        self,
        sink: AuditSink,
        *,
        flush_interval: float,
        max_backlog: int,
        spool: Spool | None = None,
    ) -> None:
        """An operator's command answers no caller, and so needs no `spool`."""
        self._sink = sink
        self._spool = spool
        self._interval = flush_interval
        self._max_backlog = max_backlog
        self._backlog: list[AuditRecord] = []
        self._waiting = asyncio.Event()
        self._flushing: asyncio.Task[None] | None = None
        self._lost_before = 0
        self.failing = False
        self.lost = 0
        """The refusals that have gone unrecorded."""

    @property
    def backlog(self) -> int:
        return len(self._backlog)

    async def record_read(self, record: AuditRecord) -> None:
        """Returns once the record would survive a kill. Refuses the read if it can't be kept."""
        while self._backlog and (self.failing or len(self._backlog) >= self._max_backlog):
            if not await self.flush():
                raise _unwritable()
        if self._spooled(record):
            self._append(record)
            return
        try:
            await self._sink.append_audit([record])
        except Unavailable:
            raise _unwritable() from None

    def record_refusal(self, record: AuditRecord) -> bool:
        """False if the record would be lost to a kill, unless `flush` comes before the answer.

        The call is refused anyway, so a backlog that can't be written doesn't grow for it.
        """
        if self.failing and len(self._backlog) >= self._max_backlog:
            self.lost += 1
            return True
        self._append(record)
        return self._spooled(record)

    async def flush(self) -> bool:
        """Writes what is waiting now, and says whether that worked. Callers share the work."""
        last = self._backlog[-1] if self._backlog else None
        while any(record is last for record in self._backlog):
            if self._flushing is None or self._flushing.done():
                # In a context of its own, or it would wait in the share of the caller's org.
                shared = contextvars.Context()
                self._flushing = asyncio.create_task(self._write_batch(), context=shared)
            await asyncio.shield(self._flushing)
            if self.failing:
                return False
        return True

    async def run(self) -> None:
        while True:
            await self._waiting.wait()
            await asyncio.sleep(_RETRY_SECONDS if self.failing else self._interval)
            await self.flush()

    async def close(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.flush(), 10)
        if self._backlog:
            fate = "are left in the spool" if self._spool else "were never written"
            log.error("%d audit records %s", len(self._backlog), fate)

    def _spooled(self, record: AuditRecord) -> bool:
        return self._spool is None or self._spool.append(record)

    def _append(self, record: AuditRecord) -> None:
        self._backlog.append(record)
        self._waiting.set()

    async def _write_batch(self) -> None:
        batch = self._backlog[:_BATCH]
        try:
            await self._sink.append_audit(batch)
        except Exception as error:
            if not self.failing:
                log.error("audit can't be written, so reads are refused (%s)", type(error).__name__)
            self.failing = True
            return
        if self.failing:
            lost = self.lost - self._lost_before
            log.warning("audit is written again; %d refusals went unrecorded", lost)
        self.failing, self._lost_before = False, self.lost
        del self._backlog[: len(batch)]
        if self._spool:
            self._spool.release(batch)
        if not self._backlog:
            self._waiting.clear()


def _unwritable() -> Unavailable:
    return Unavailable("the audit log can't be written", reason="AUDIT_UNAVAILABLE")
