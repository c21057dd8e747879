"""What metrics, traces and logs are told of each call."""

import contextlib
import logging
import re
import time
import traceback
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from google.protobuf.message import Message

from memwarden.core.errors import Internal, Refusal
from memwarden.core.stages import FOLLOWED, Timeline

Headers = Iterable[tuple[str, str | bytes]]

# W3C Trace Context. A later version may add fields, and no id is all zeros.
_TRACEPARENT = re.compile(
    r"(?!ff)(?P<version>[0-9a-f]{2})-(?!0{32})(?P<trace>[0-9a-f]{32})"
    r"-(?!0{16})(?P<span>[0-9a-f]{16})-(?P<flags>[0-9a-f]{2})(?P<more>-.*)?"
)


@dataclass(slots=True)
class CallOutcome:
    """Filled in as the call goes. A call that its caller gave up on ends in CancelledError."""

    request: Message | None = None
    reply: Message | None = None
    refusal: Refusal | None = None


class Observer(Protocol):
    def call(
        self, service: str, method: str, headers: Headers
    ) -> contextlib.AbstractContextManager[CallOutcome]: ...


class Unobserved:
    def call(
        self, service: str, method: str, headers: Headers
    ) -> contextlib.AbstractContextManager[CallOutcome]:
        return contextlib.nullcontext(CallOutcome())


class Parent(NamedTuple):
    """The caller's span."""

    trace_id: str
    span_id: str
    sampled: bool


@dataclass(slots=True)
class TimedCall:
    """A call as its recorders see it. Its times are `time.perf_counter_ns()`."""

    service: str
    parent: Parent | None
    timeline: Timeline
    outcome: CallOutcome
    start: int
    end: int = 0
    code: str = "CANCELLED"
    """The name of its gRPC status, once it has ended."""


class Recorder(Protocol):
    def recording(self, call: TimedCall) -> contextlib.AbstractContextManager[None]:
        """The call has ended when the block does."""


@dataclass(frozen=True, slots=True)
class RecordingObserver:
    """With no recorder it still gives the log each call's method and trace."""

    recorders: Sequence[Recorder]

    @contextlib.contextmanager
    def call(self, service: str, method: str, headers: Headers) -> Iterator[CallOutcome]:
        parent, outcome = parent_in(headers), CallOutcome()
        timeline = Timeline(method, *parent[:2]) if parent else Timeline(method)
        call = TimedCall(service, parent, timeline, outcome, time.perf_counter_ns())
        # Never reset: each call has a task, and so a context, of its own.
        FOLLOWED.set(timeline)
        with contextlib.ExitStack() as stack:
            for recorder in self.recorders:
                stack.enter_context(recorder.recording(call))
            try:
                yield outcome
                call.code = outcome.refusal.status if outcome.refusal else "OK"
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


def as_refusal(error: Exception, call: str, log: logging.Logger) -> Refusal:
    """Any other exception's text can quote an item, so only its type and place are logged."""
    if isinstance(error, Refusal):
        return error
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s failed with %s\n%s", call, type(error).__name__, place)
    return Internal("the sidecar failed; its log says where")
