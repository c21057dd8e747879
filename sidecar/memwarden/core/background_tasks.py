"""Work that goes on beside the calls for as long as the sidecar runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from memwarden.core.errors import Refusal

log = logging.getLogger(__name__)


async def every(seconds: float, name: str, step: Callable[[], Awaitable[None]]) -> None:
    """A task that fails is logged, and tried again at its next turn."""
    while True:
        await attempt(name, step)
        await asyncio.sleep(seconds)


async def attempt(name: str, step: Callable[[], Awaitable[None]]) -> None:
    try:
        await step()
    except Refusal:
        log.warning("%s must wait for the store", name)
    except Exception as error:
        log.error("%s failed: %s", name, type(error).__name__)


async def stop(task: asyncio.Task[object]) -> None:
    task.cancel()
    await asyncio.wait([task])
