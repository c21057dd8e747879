"""Memory resources that live in a Kubernetes API server."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from memwarden.app import chores
from memwarden.app.assembly import Parts
from memwarden.app.config import Config
from memwarden.app.worker import Worker
from memwarden.service.use_cases import UseCases


@contextlib.asynccontextmanager
async def following_resources(
    config: Config, parts: Parts, cases: UseCases, worker: Worker
) -> AsyncIterator[None]:
    """Entered before any call is served. The rules have listed the resources by then."""
    if parts.rules.resources is None:
        yield
        return
    from memwarden.app.resource_status import StatusWriter  # aiohttp is slow to import

    async with contextlib.AsyncExitStack() as stack:

        def repeat(pause: float, name: str, chore: Callable[[], Awaitable[None]]) -> None:
            task = asyncio.create_task(chores.every(pause, name, chore))
            stack.push_async_callback(chores.stop, task)

        repeat(
            config.background_interval / 5, "loading Memory resources", parts.rules.take_resources
        )
        for memories in parts.rules.resources.namespaces:
            repeat(config.background_interval, "watching Memory resources", memories.follow)
            if config.kubernetes.write_status and worker.leads:
                interval = config.kubernetes.status_interval
                writer = StatusWriter(memories, parts.rules, parts.backends, interval)
                stack.push_async_callback(writer.close)
                repeat(
                    min(interval, config.background_interval), "writing their status", writer.turn
                )
        yield
