"""Work that goes on beside the calls for as long as the sidecar runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from memwarden.domain.errors import Refusal
from memwarden.domain.upkeep import Sweeper
from memwarden.domain.values import Micros

log = logging.getLogger(__name__)

_SWEEP_LIMIT = 1000


async def every(seconds: float, name: str, chore: Callable[[], Awaitable[None]]) -> None:
    """A chore that fails is logged, and tried again at its next turn."""
    while True:
        await attempt(name, chore)
        await asyncio.sleep(seconds)


async def attempt(name: str, chore: Callable[[], Awaitable[None]]) -> None:
    try:
        await chore()
    except Refusal:
        log.warning("%s must wait for the store", name)
    except Exception as error:
        log.error("%s failed: %s", name, type(error).__name__)


async def sweep(upkeep: Sweeper, clock: Callable[[], Micros]) -> None:
    while await upkeep.sweep(clock(), _SWEEP_LIMIT):
        pass


async def stop(task: asyncio.Task[object]) -> None:
    task.cancel()
    await asyncio.wait([task])
