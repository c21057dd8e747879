"""`serve --workers N`: holds the addresses, and keeps N sidecars running behind them."""

import asyncio
import contextlib
import logging
import os
import pickle
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from memwarden.config.config import Config
from memwarden.core import background_tasks
from memwarden.core.errors import SetupError
from memwarden.server.relay import Relay
from memwarden.server.worker import Worker

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30.0
_CLOSING_SECONDS = 30.0  # after its calls, a worker writes its audit records and closes its stores
_LONGEST_FOLDER = 86  # a socket's path may have 103 bytes, and ends in up to /metrics-999.sock


class _Process:
    """Its standard input is a socket: orders go in, a report comes out, and its end means stop."""

    def __init__(self, config: Config, worker: Worker) -> None:
        self._config, self._worker = config, worker
        self._process: asyncio.subprocess.Process | None = None
        self._orders: asyncio.StreamWriter | None = None

    async def start(self) -> str:
        """The name of its database. Raises SetupError."""
        ours, theirs = socket.socketpair()
        reports, self._orders = await asyncio.open_unix_connection(sock=ours)
        with theirs:
            # -P keeps the working directory, which may be anyone's, off the import path.
            command = sys.executable, "-P", "-m", "memwarden.cli.worker"
            # In a session of its own, Ctrl-C reaches it only as its supervisor's order to stop.
            self._process = await asyncio.create_subprocess_exec(
                *command, stdin=theirs.fileno(), start_new_session=True
            )
        # The configuration as it was read, so that a restarted worker is like the others.
        self._orders.write(pickle.dumps((self._config, self._worker)))
        report = b""
        with contextlib.suppress(ConnectionError):
            report = await reports.read()
        outcome, _, detail = report.decode().partition(" ")
        if outcome != "serving":
            status = await self.stop()
            raise SetupError(detail or f"a worker ended at its start, with the status {status}.")
        return detail

    async def keep_running(self) -> None:
        while True:
            assert self._process
            await self._process.wait()
            problem, pause = f"it ended with the status {await self.stop()}", _FIRST_PAUSE_SECONDS
            while True:
                await asyncio.sleep(pause)
                log.error("worker %d is started again: %s", self._worker.index, problem)
                try:
                    await self.start()
                    break
                except (SetupError, OSError) as error:
                    problem, pause = str(error), min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def stop(self) -> int | None:
        if self._orders:
            self._orders.close()
        if self._process is None:
            return None
        try:
            patience = self._config.shutdown_grace + _CLOSING_SECONDS
            return await asyncio.wait_for(self._process.wait(), patience)
        except TimeoutError:
            self._process.kill()
            return await self._process.wait()


@contextlib.asynccontextmanager
async def supervising(config: Config) -> AsyncIterator[tuple[list[str], str]]:
    """Yields the addresses and the database's name, once every worker is serving."""
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(_folder_for_sockets())
        workers = [Worker(index, config.workers, folder) for index in range(config.workers)]
        *rest, first = processes = [_Process(config, worker) for worker in workers]
        relay = Relay()
        stack.push_async_callback(relay.flush)
        stack.push_async_callback(lambda: asyncio.gather(*(each.stop() for each in processes)))

        # Alone, so that it migrates and downloads just once. It isn't the worker that answers
        # probes, which mustn't say "ready" before the addresses are open.
        database = await first.start()
        addresses = []
        for number, address in enumerate(config.grpc_addresses):
            sockets = [each.bound_at(number, address).removeprefix("unix:") for each in workers]
            addresses.append(await stack.enter_async_context(relay.listening(address, sockets)))
        starting = [asyncio.create_task(each.start()) for each in rest]
        for task in starting:
            stack.push_async_callback(background_tasks.stop, task)
        await asyncio.gather(*starting)
        for each in processes:
            background_tasks.start(stack, each.keep_running())
        relay.begin()
        yield addresses, database


@contextlib.contextmanager
def _folder_for_sockets() -> Iterator[Path]:
    need = "workers: their sockets need a temporary folder"
    try:
        temporary = tempfile.TemporaryDirectory(prefix="memwarden-")
    except OSError:
        raise SetupError(f"{need}, and none can be written. Set TMPDIR to one.") from None
    with temporary as name:
        if len(os.fsencode(name)) > _LONGEST_FOLDER:
            raise SetupError(
                f"{need}, and the path of {Path(name).parent} is too long for that. "
                "Set TMPDIR to a shorter one, such as /tmp."
            )
        yield Path(name)
