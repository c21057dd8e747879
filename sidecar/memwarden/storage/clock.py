"""The time that a sidecar goes by: its home database's, which it never lets run back.

It's read once a second. In between it's counted on by the machine's uptime, which nobody can set,
so a call needs no round trip for it.

A clock that steps is doubted if it steps back, or if it's the machine's own, as SQLite's is. Time
then goes on as before, at an offset from that clock. A step that isn't undone is believed in the
end, so that one wrong reading doesn't last for ever.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

import orjson

from memwarden.core.values import SECOND, Micros
from memwarden.storage.sql.upkeep import Upkeep

log = logging.getLogger(__name__)

_SAVE_EVERY = 5 * SECOND
_DRIFT = 2 * SECOND
"""A smaller difference is no step."""
_LEAST_DOUBT, _MOST_DOUBT = 60 * SECOND, 86_400 * SECOND
_DOUBT_DIVISOR = 100
"""A virtual machine that was paused overnight catches up in minutes, and 40 days take hours."""
# Both count the time that the machine sleeps: the first on Linux, the second on macOS.
_UPTIME = getattr(time, "CLOCK_BOOTTIME", None) or getattr(time, "CLOCK_MONOTONIC", None)


def uptime() -> Micros:
    return (time.monotonic_ns() if _UPTIME is None else time.clock_gettime_ns(_UPTIME)) // 1000


def boot_id() -> str:
    """Uptimes can be compared if this is the same. Off Linux, that is only within a process."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text("ascii").strip()
    except OSError:
        return str(uuid4())


@dataclass(frozen=True, slots=True)
class ClockReading:
    """A reading of the database's clock. The database keeps a recent one, for all its sidecars."""

    reading: Micros
    boot: str
    uptime: Micros
    offset: Micros = 0
    """What undoes a step that is doubted."""
    doubt_ends: Micros = 0

    @property
    def time(self) -> Micros:
        return self.reading + self.offset

    def is_near(self, other: "ClockReading") -> bool:
        return abs(self.reading - other.reading) <= _SAVE_EVERY + _DRIFT

    def after(self, last: "ClockReading", *, is_server: bool) -> "ClockReading":
        """This reading, with the offset that lets time go on from the `last` one."""
        if self.boot == last.boot and self.uptime >= last.uptime:
            expected = last.time + self.uptime - last.uptime
            may_be_later = is_server
        else:  # any time may have passed, and some that the reading doesn't show probably has
            expected = last.time + _SAVE_EVERY
            may_be_later = True
        has_gone_on = not last.offset and self.reading > last.reading - _DRIFT
        if abs(self.reading - expected) < _DRIFT:
            return self
        if may_be_later if self.reading > expected else has_gone_on:
            return self
        offset = expected - self.reading
        if last.offset and abs(offset - last.offset) <= _SAVE_EVERY + _DRIFT:
            return replace(self, offset=last.offset, doubt_ends=last.doubt_ends)
        doubt = min(max(abs(offset) // _DOUBT_DIVISOR, _LEAST_DOUBT), _MOST_DOUBT)
        return replace(self, offset=offset, doubt_ends=expected + doubt)


class Clock:
    def __init__(self, upkeep: Upkeep, machine: Callable[[], Micros]) -> None:
        """`machine` is the sidecar's own clock, which may be wrong."""
        self._upkeep = upkeep
        self._machine = machine
        self._boot = boot_id()
        self._lock = asyncio.Lock()
        self._last: ClockReading | None = None
        self._at_boot: Micros = 0
        """The time less the uptime."""
        self._latest: Micros = 0

    def now(self) -> Micros:
        self._latest = max(self._latest, self._at_boot + uptime())
        return self._latest

    def last_read(self) -> Micros:
        """For deleting by, which shouldn't rest on anything that this machine has counted."""
        assert self._last
        return self._last.time

    async def follow(self, sweep: Callable[[Micros], Awaitable[None]]) -> None:
        """`sweep` deletes, from every store, all that expires by the time that it's given."""
        await self.read()
        if (last := self._last) and last.offset and last.time >= last.doubt_ends:
            await self._end_doubt(last, sweep)

    async def read(self) -> None:
        """Sets it by the database's clock. It tells no time before the first call."""
        reading, saved, text = await self._take_reading()
        is_saved = (
            saved
            and abs(reading.offset - saved.offset) < _DRIFT
            and abs(reading.time - saved.time) < _SAVE_EVERY
        )
        if not is_saved:
            await self._save(text, reading)

    async def _end_doubt(
        self, last: ClockReading, sweep: Callable[[Micros], Awaitable[None]]
    ) -> None:
        """Believes the step. Before time goes back, whatever has expired is deleted."""
        swept_to = last.time + _SAVE_EVERY  # other sidecars go on until they see the new reading
        if last.offset > 0:
            await sweep(swept_to)
        reading, _, text = await self._take_reading()
        if reading.offset == last.offset and reading.time < swept_to - _DRIFT:
            await self._save(text, replace(reading, offset=0, doubt_ends=0))
            await self._take_reading()

    async def _save(self, old: str, reading: ClockReading) -> None:
        await self._upkeep.save_clock(old, orjson.dumps(reading).decode())

    async def _take_reading(self) -> tuple[ClockReading, ClockReading | None, str]:
        """The new reading, and the saved one, also as text."""
        async with self._lock:
            asked = uptime()
            server_time, text = await self._upkeep.read_clock()
            clock_time, answered = self._machine(), uptime()
            if server_time is not None:
                # The server's time is older by part of the round trip. This machine's own clock,
                # or else its count, is more exact wherever it agrees.
                counted = self._at_boot + answered - (self._last.offset if self._last else 0)
                possible = range(server_time, server_time + answered - asked + 1)
                clock_time = next((t for t in (clock_time, counted) if t in possible), server_time)
            saved = ClockReading(**orjson.loads(text)) if text else None
            reading = ClockReading(clock_time, self._boot, answered)
            # A sidecar has saved about this reading as it is, so any doubt has ended.
            is_believed = saved and not saved.offset and saved.is_near(reading)
            if last := saved if is_believed and self._is_doubting else self._last or saved:
                reading = reading.after(last, is_server=server_time is not None)
            self._set(reading)
            return reading, saved, text

    @property
    def _is_doubting(self) -> bool:
        return bool(self._last and self._last.offset)

    def _set(self, reading: ClockReading) -> None:
        if reading.offset and not self._is_doubting:
            log.error(
                "the database's clock has stepped %s by %d s. Time goes on as before; if the step "
                "isn't undone within %d s, it's believed.",
                "back" if reading.offset > 0 else "forward",
                abs(reading.offset) // SECOND,
                max(reading.doubt_ends - reading.time, 0) // SECOND,
            )
        elif self._is_doubting and not reading.offset:
            log.warning("time goes by the database's clock again")
        if not reading.offset and self._latest > reading.time + _DRIFT:
            self._latest = reading.time  # a step back is believed, or this machine miscounted
        self._last, self._at_boot = reading, reading.time - reading.uptime
