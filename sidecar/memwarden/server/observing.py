"""What metrics, traces and logs are told of each call."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from google.protobuf.message import Message

from memwarden.core.errors import Refusal
from memwarden.core.stages import FOLLOWED, Timeline

Headers = Iterable[tuple[str, str | bytes]]

# W3C Trace Context. A later version may add fields, and no id is all zeros.
_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})"
    r"-(?!0{16})(?P<span>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?P<more>-.*)?"
)


@dataclass(slots=True)
class Observed:
    """Filled in as the call goes. A call that its caller gave up on ends in CancelledError."""

    request: Message | None = None
    reply: Message | None = None
    refusal: Refusal | None = None


class Observer(Protocol):
    def call(
        self, service: str, method: str, headers: Headers
    ) -> contextlib.AbstractContextManager[Observed]: ...


class Unobserved:
    def call(
        self, service: str, method: str, headers: Headers
    ) -> contextlib.AbstractContextManager[Observed]:
        return contextlib.nullcontext(Observed())


class Parent(NamedTuple):
    """The caller's span."""

    trace_id: str
    span_id: str
    sampled: bool


@dataclass(slots=True)
class Followed:
    """A call as its recorders see it. Its times are `time.perf_counter_ns()`."""

    service: str
    parent: Parent | None
    timeline: Timeline
    seen: Observed
    start: int
    end: int = 0
    code: str = "CANCELLED"
    """The name of its gRPC status, once it has ended."""


class Recorder(Protocol):
    def recording(self, call: Followed) -> contextlib.AbstractContextManager[None]:
        """The call has ended when the block does."""


class Following:
    """With no recorder it still gives the log each call's method and trace."""

    def __init__(self, recorders: Sequence[Recorder]) -> None:
        self._recorders = recorders

    @contextlib.contextmanager
    def call(self, service: str, method: str, headers: Headers) -> Iterator[Observed]:
        parent, seen = parent_in(headers), Observed()
        timeline = Timeline(method, *parent[:2]) if parent else Timeline(method)
        call = Followed(service, parent, timeline, seen, time.perf_counter_ns())
        # Never reset: each call has a task, and so a context, of its own.
        FOLLOWED.set(timeline)
        with contextlib.ExitStack() as stack:
            for recorder in self._recorders:
                stack.enter_context(recorder.recording(call))
            try:
                yield seen
                call.code = seen.refusal.status if seen.refusal else "OK"
            finally:
                call.end, timeline.ended = time.perf_counter_ns(), True


def parent_in(headers: Headers) -> Parent | None:
    """A malformed header is ignored. So is `tracestate`, which is text of the caller's choice."""
    given = [value for name, value in headers if name == "traceparent"]
    if len(given) != 1 or not isinstance(given[0], str):
        return None
    found = _TRACEPARENT.fullmatch(given[0].strip(" \t"))
    if not found or (found["version"] == "00" and found["more"]):
        return None
    return Parent(found["trace"], found["span"], bool(int(found["flags"], 16) & 1))
