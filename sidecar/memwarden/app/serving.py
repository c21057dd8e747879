"""`serve`: a sidecar's life in its process, from its start to a signal."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import os
import platform
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

from memwarden.config.config import Config
from memwarden.core.fairness import FairThreads
from memwarden.server.worker import ALONE, Worker

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8
_THREADS = 8
_SWITCH_SECONDS = 0.001


def _tune_allocator() -> None:
    """Before any thread starts. glibc would give each its own arena, and keep what it frees."""
    gc.set_threshold(50_000, 10, 20)  # imports make no garbage
    if libc := _glibc():
        libc.mallopt(_M_ARENA_MAX, 1)


def _tune_gc() -> None:
    """Once everything is loaded."""
    # One search makes more objects than the default threshold, and frees them all by itself.
    gc.set_threshold(20_000, 10, 20)
    gc.freeze()  # what is loaded by now stays, so no collection need walk it during a call
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


class _Stop:
    """A signal ends a start at once, and lets a sidecar that is serving drain."""

    def __init__(self) -> None:
        self._asked = asyncio.Event()
        self._starting = asyncio.current_task()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self.ask))

    def ask(self) -> None:
        if self._starting and not self._asked.is_set():
            self._starting.cancel()
        self._asked.set()

    async def once_asked(self) -> None:
        self._starting = None
        await self._asked.wait()


async def serve(config: Config) -> None:
    stop = _Stop()
    starting: AbstractAsyncContextManager[tuple[list[str], str]]
    if config.workers > 1:
        from memwarden.app.supervisor import supervising

        starting = supervising(config)
    else:
        starting = _sidecar(config, ALONE)
    with contextlib.suppress(asyncio.CancelledError):
        async with starting as (addresses, database):
            log.info("serving on %s with %s", ", ".join(addresses), database)
            await stop.once_asked()
            log.info("stopping")


async def work(config: Config, worker: Worker, supervisor: socket.socket) -> None:
    """Stops when its supervisor hangs up, so none outlives a supervisor that was killed."""
    stop, loop = _Stop(), asyncio.get_running_loop()

    def hung_up() -> None:
        loop.remove_reader(supervisor.fileno())
        stop.ask()

    loop.add_reader(supervisor.fileno(), hung_up)
    with contextlib.suppress(asyncio.CancelledError):
        async with _sidecar(config, worker) as (_, database):
            report(supervisor, f"serving {database}")
            await stop.once_asked()


def report(supervisor: socket.socket, outcome: str) -> None:
    with contextlib.suppress(OSError):
        supervisor.sendall(outcome.encode(errors="replace"))
        supervisor.shutdown(socket.SHUT_WR)


@contextlib.asynccontextmanager
async def _sidecar(config: Config, worker: Worker) -> AsyncIterator[tuple[list[str], str]]:
    _tune_allocator()
    from memwarden.app.sidecar import running

    # What `asyncio.to_thread` runs on, so that no org's calls can fill that either.
    asyncio.get_running_loop().set_default_executor(FairThreads(_THREADS, "asyncio"))
    # Beside a busy thread, the event loop waits this long for the GIL after each system call.
    sys.setswitchinterval(_SWITCH_SECONDS)
    async with running(config, os.environ, worker=worker) as sidecar:
        _tune_gc()
        yield sidecar.addresses, sidecar.home.name
