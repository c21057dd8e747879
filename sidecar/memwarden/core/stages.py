"""The stages of a call, timed for whoever follows it. With no follower they cost a lookup."""

import contextlib
import functools
import time
from collections.abc import Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_Async = Coroutine[Any, Any, T]


class Stage(StrEnum):
    IDENTIFY = "identify"
    QUEUE = "queue"
    PII = "pii"
    REGO = "rego"
    GUARDIANS = "guardians"
    EMBEDDING = "embedding"
    KEYWORD = "keyword"
    VECTOR = "vector"
    LOOKUP = "lookup"
    RERANK = "rerank"
    COMMIT = "commit"


class Lap(NamedTuple):
    """Its times are `time.perf_counter_ns()`."""

    stage: Stage
    start: int
    end: int
    guardian: str
    failure: str
    """The class of what was raised, since its text could quote an item."""


LAPS_KEPT = 64


@dataclass(slots=True)
class Timeline:
    """One call's. It holds nothing that the caller chose but the id of its trace."""

    method: str
    trace_id: str = ""
    span_id: str = ""
    memory: str = ""
    totals: dict[Stage, int] = field(default_factory=dict)
    laps: list[Lap] = field(default_factory=list)
    """The first LAPS_KEPT. A batch has several for each draft."""
    laps_dropped: int = 0
    ended: bool = False
    """A task that the call started can outlive it, and keeps its context."""


FOLLOWED: ContextVar[Timeline | None] = ContextVar("followed", default=None)

_UNFOLLOWED = contextlib.nullcontext()


def followed() -> Timeline | None:
    timeline = FOLLOWED.get()
    return None if timeline is None or timeline.ended else timeline


def timed(stage: Stage, guardian: str = "") -> contextlib.AbstractContextManager[None]:
    timeline = FOLLOWED.get()
    if timeline is None or timeline.ended:
        return _UNFOLLOWED
    return _Stopwatch(timeline, stage, guardian)


def timed_as(stage: Stage) -> Callable[[Callable[P, _Async[T]]], Callable[P, _Async[T]]]:
    def decorate(function: Callable[P, _Async[T]]) -> Callable[P, _Async[T]]:
        @functools.wraps(function)
        async def run(*arguments: P.args, **options: P.kwargs) -> T:
            with timed(stage):
                return await function(*arguments, **options)

        return run

    return decorate


class _Stopwatch:
    __slots__ = ("_guardian", "_stage", "_start", "_timeline")

    def __init__(self, timeline: Timeline, stage: Stage, guardian: str) -> None:
        self._timeline, self._stage, self._guardian = timeline, stage, guardian

    def __enter__(self) -> None:
        self._start = time.perf_counter_ns()

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        timeline, stage, end = self._timeline, self._stage, time.perf_counter_ns()
        timeline.totals[stage] = timeline.totals.get(stage, 0) + end - self._start
        if len(timeline.laps) < LAPS_KEPT:
            failure = raised.__name__ if raised else ""
            timeline.laps.append(Lap(stage, self._start, end, self._guardian, failure))
        else:
            timeline.laps_dropped += 1
