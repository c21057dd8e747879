"""When to send a call again, and where a watch resumes."""

import logging
import random
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc

from memwarden.client import replies
from memwarden.client.calls import RpcCall
from memwarden.client.errors import MemwardenError, ResourceExhausted, Unauthenticated, Unavailable
from memwarden.client.model import Event, Events
from memwarden.client.tokens import Metadata
from memwarden.v1 import memory_pb2 as pb

logger = logging.getLogger("memwarden.client")

# When to send a call again.

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 2.0
# gRPC tells "never sent" from "cut off" only in words. If they change, we retry less, never more.
_NEVER_SENT = "failed to connect to all addresses"


class CallRetries:
    """The attempts at one call, which share its deadline."""

    def __init__(
        self, call: RpcCall[Any], *, address: str, metadata: Metadata, timeout: float, retries: int
    ) -> None:
        self._call = call
        self._address = address
        self._metadata = metadata
        self._deadline = time.monotonic() + timeout
        self._retries = retries
        self._backoff = FIRST_PAUSE_SECONDS

    def send(self, stub: object) -> Any:
        """The reply, or from an asynchronous stub its awaitable."""
        remaining = self._deadline - time.monotonic()
        rpc = getattr(stub, self._call.rpc)
        return rpc(self._call.request, timeout=remaining, metadata=self._metadata)

    def pause_after(self, failure: grpc.RpcError) -> float:
        """How many seconds to wait before the next attempt. Raises the error if there is none."""
        error = replies.error(failure, self._address)
        pause = (error.retry_after or 0) + self._backoff * random.uniform(0.5, 1)
        in_time = time.monotonic() + pause < self._deadline
        if not (self._retries > 0 and in_time and self._is_safe(error, failure)):
            error.request_id = getattr(self._call.request, "request_id", None)
            raise error from None
        self._retries -= 1
        self._backoff = min(2 * self._backoff, LONGEST_PAUSE_SECONDS)
        return pause

    def _is_safe(self, error: MemwardenError, failure: grpc.RpcError) -> bool:
        if isinstance(error, ResourceExhausted):
            # With a delay it was shed before it began. Without, a quota won't pass by waiting.
            return error.retry_after is not None
        if isinstance(error, Unavailable):
            never_sent = not error.reason and (failure.details() or "").startswith(_NEVER_SENT)
            return self._call.repeatable or never_sent
        return False


# Where a watch has got to, and when to open its stream again.


class Watching:
    def __init__(
        self,
        call: RpcCall[Events],
        *,
        address: str,
        metadata: Callable[[], Metadata],
        renewable: bool,
        timeout: float | None,
        retries: int,
    ) -> None:
        self._call = call
        self._address = address
        self._metadata = metadata
        self._renewable = renewable
        self._accepted = False
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._retries = retries
        self._answered = False
        self._backoff = FIRST_PAUSE_SECONDS

    def open(self, stub: object) -> Any:
        remaining = None if self._deadline is None else self._deadline - time.monotonic()
        self._accepted = False
        rpc = getattr(stub, self._call.rpc)
        return rpc(self._call.request, timeout=remaining, metadata=self._metadata())

    def events(self, reply: pb.WatchResponse) -> Iterator[Event]:
        """A reply's cursor is past all its events, so only the last of them may carry it."""
        self._answered, self._accepted, self._backoff = True, True, FIRST_PAUSE_SECONDS
        request = self._call.request
        before, request.cursor = request.cursor, reply.cursor or request.cursor
        changes = self._call.parse(reply)
        for number, (kind, item) in enumerate(changes, 1):
            yield Event(kind, item, request.cursor if number == len(changes) else before)

    def pause_after(self, failure: grpc.RpcError | None) -> float:
        """Seconds to wait before the stream is opened again. Raises the error if it won't be."""
        error: MemwardenError = (
            replies.error(failure, self._address)
            if failure
            else Unavailable(f"the sidecar at {self._address} ended the stream")
        )
        pause = (error.retry_after or 0) + self._backoff * random.uniform(0.5, 1)
        in_time = self._deadline is None or time.monotonic() + pause < self._deadline
        # The stream outlived its token or certificate, and the files may hold the next one.
        outlived = isinstance(error, Unauthenticated) and self._accepted and self._renewable
        if outlived and in_time:
            return pause
        shed = isinstance(error, ResourceExhausted) and error.retry_after is not None
        transient = isinstance(error, Unavailable) or (shed and not self._accepted)
        if not (transient and self._retries > 0 and in_time):
            raise error from None
        # An address that has never answered may be wrong, so only those attempts are counted.
        if not self._answered:
            self._retries -= 1
        elif self._backoff == FIRST_PAUSE_SECONDS:
            logger.warning("a watch was cut off, and is reconnecting: %s", error)
        self._backoff = min(2 * self._backoff, LONGEST_PAUSE_SECONDS)
        return pause
