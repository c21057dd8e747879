"""Runs a write until it commits on the state that the gate judged."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar
from weakref import WeakValueDictionary

from memwarden.domain.errors import Unavailable
from memwarden.domain.priority import give_way_if_heavy
from memwarden.domain.records import Conflict
from memwarden.gate.call import Call
from memwarden.gate.gate import Gate
from memwarden.gate.writing import Writing

T = TypeVar("T")

_ATTEMPTS = 64
_LONGEST_PAUSE = 0.05
# Behind a silent peer, each write in the queue would add its own timeout to the next one's wait.
_TURN_SECONDS = 30.0


class Attempts:
    def __init__(self, gate: Gate) -> None:
        self._gate = gate
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(
        self, call: Call, subjects: Iterable[str], attempt: Callable[[Writing], Awaitable[T]]
    ) -> T:
        """Writes that share a subject take turns here, so only other sidecars can conflict."""
        async with contextlib.AsyncExitStack() as held:
            has_turn = await self._take_turn(subjects, held)
            for number in range(_ATTEMPTS if has_turn else 0):
                try:
                    return await attempt(self._gate.writing(replace(call, now=self._gate.clock())))
                except Conflict:
                    await asyncio.sleep(random.random() * min(0.001 * 2**number, _LONGEST_PAUSE))
        async with self._gate.deciding(call):
            raise Unavailable("other writers keep changing the item", reason="CONTENDED")

    async def _take_turn(self, subjects: Iterable[str], held: contextlib.AsyncExitStack) -> bool:
        deadline = asyncio.get_running_loop().time() + _TURN_SECONDS
        await give_way_if_heavy()
        for subject in sorted(set(subjects)):
            if lock := self._locks.get(subject):
                try:
                    async with asyncio.timeout_at(deadline):
                        await held.enter_async_context(lock)
                except TimeoutError:
                    return False
            else:
                await held.enter_async_context(self._locks.setdefault(subject, asyncio.Lock()))
        return True
