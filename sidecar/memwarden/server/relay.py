"""Passes connections on to workers, byte for byte, so TLS still ends at the worker.

SO_REUSEPORT would spare the copy, but it doesn't work for unix sockets, spreads a few connections
badly, and lets an unrelated process share the port in silence.
"""

import asyncio
import contextlib
import os
import socket
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from typing import cast

from memwarden.server.listeners import free_socket, taken

_BACKLOG = 1024
_FLUSH_SECONDS = 1.0


class _End(asyncio.Protocol):
    """One side of a connection. It stops reading while the other side can't take more."""

    transport: asyncio.Transport

    def __init__(self, other: "_End | None" = None) -> None:
        self.other = other
        self.lost = asyncio.Event()
        self._early = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def join(self, other: "_End") -> None:
        self.other = other
        if early := bytes(self._early):
            self._early.clear()
            self.resume()
            self.data_received(early)

    def data_received(self, data: bytes) -> None:
        if self.other is None:
            self._early += data
            self.pause()
        elif not self.other.transport.is_closing():
            self.other.transport.write(data)

    def pause(self) -> None:
        if not self.transport.is_closing():
            self.transport.pause_reading()

    def resume(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def pause_writing(self) -> None:
        if self.other:
            self.other.pause()

    def resume_writing(self) -> None:
        if self.other:
            self.other.resume()

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()
        if self.other:
            self.other.transport.close()


class _Incoming(_End):
    def __init__(self, arrived: Callable[[_End], None]) -> None:
        super().__init__()
        self._arrived = arrived

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._arrived(self)


class Relay:
    def __init__(self) -> None:
        self._open: Counter[int] = Counter()
        self._passing: set[asyncio.Task[None]] = set()
        self._begun = asyncio.Event()

    def begin(self) -> None:
        """Connections are held until then, or the first worker to start would get them all."""
        self._begun.set()

    @contextlib.asynccontextmanager
    async def listening(self, address: str, workers: Sequence[str]) -> AsyncIterator[str]:
        """`workers` are their sockets. Yields the address, with the port picked for port 0."""

        def arrived(caller: _End) -> None:
            self._passing.add(task := asyncio.create_task(self._pass_on(caller, workers)))
            task.add_done_callback(self._passing.discard)

        server = await _listen(address, lambda: _Incoming(arrived))
        try:
            if address.startswith("unix:"):
                yield address
            else:
                yield f"{address.rpartition(':')[0]}:{server.sockets[0].getsockname()[1]}"
        finally:
            if address.startswith("unix:"):  # while it's served, and so can be nobody else's
                with contextlib.suppress(OSError):
                    os.unlink(address.removeprefix("unix:"))  # noqa: PTH108
            server.close()

    async def flush(self) -> None:
        """Once the workers have gone, their last replies may still be here."""
        if self._passing and self._begun.is_set():
            await asyncio.wait(self._passing, timeout=_FLUSH_SECONDS)

    async def _pass_on(self, caller: _End, workers: Sequence[str]) -> None:
        """To the worker with the fewest connections, of those that are up."""
        await self._begun.wait()
        connect = asyncio.get_running_loop().create_unix_connection
        for index in sorted(range(len(workers)), key=self._open.__getitem__):
            self._open[index] += 1
            try:
                _, worker = await connect(lambda: _End(caller), workers[index])
                caller.join(worker)
                await caller.lost.wait()
                worker.transport.close()
                return
            except OSError:
                continue
            finally:
                self._open[index] -= 1
        caller.transport.close()


async def _listen(address: str, caller: Callable[[], asyncio.Protocol]) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    host, _, port = address.rpartition(":")
    try:
        if address.startswith("unix:"):
            return await loop.create_unix_server(caller, free_socket(address), backlog=_BACKLOG)
        if host in ("0.0.0.0", "[::]") and socket.has_dualstack_ipv6():  # as gRPC reads them
            both = socket.create_server(
                ("", int(port)), family=socket.AF_INET6, dualstack_ipv6=True
            )
            return await loop.create_server(caller, sock=both, backlog=_BACKLOG)
        return await loop.create_server(caller, host.strip("[]"), int(port), backlog=_BACKLOG)
    except OSError:
        raise taken(address) from None
