"""Work that goes on beside the calls for as long as the sidecar runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack

from memwarden.core.errors import Refusal

log = logging.getLogger(__name__)

Step = Callable[[], Awaitable[None]]


def start(stack: AsyncExitStack, work: Coroutine[None, None, None]) -> None:
    """Runs it until the stack is closed."""
    stack.push_async_callback(stop, asyncio.create_task(work))


def repeat(stack: AsyncExitStack, seconds: float, name: str, step: Step) -> None:
    start(stack, every(seconds, name, step))


async def every(seconds: float, name: str, step: Step) -> None:
    """A step that fails is logged, and tried again at its next turn."""
    while True:
        await attempt(name, step)
        await asyncio.sleep(seconds)


async def attempt(name: str, step: Step) -> None:
    try:
        await step()
    except Refusal:
        log.warning("%s must wait for the store", name)
    except Exception as error:
        log.error("%s failed: %s", name, type(error).__name__)


async def stop(task: asyncio.Task[object]) -> None:
    task.cancel()
    await asyncio.wait([task])
