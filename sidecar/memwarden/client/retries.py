"""When to send a call again, and where a watch resumes."""

import logging
import math
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import grpc

from memwarden.client import replies
from memwarden.client.calls import RpcCall
from memwarden.client.errors import MemwardenError, ResourceExhausted, Unauthenticated, Unavailable
from memwarden.client.model import Event
from memwarden.client.tokens import Metadata
from memwarden.v1 import memory_pb2 as pb

logger = logging.getLogger("memwarden.client")

_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0
# gRPC tells "never sent" from "cut off" only in words. If they change, we retry less, never more.
_NEVER_SENT = "failed to connect to all addresses"


@dataclass(eq=False, repr=False)
class _Attempts:
    """The attempts at one call, which share its deadline."""

    call: RpcCall[Any]
    address: str
    metadata: Callable[[], Metadata]
    timeout: float | None
    retries: int

    def __post_init__(self) -> None:
        self._deadline = time.monotonic() + (math.inf if self.timeout is None else self.timeout)
        self._backoff = _FIRST_PAUSE_SECONDS

    def send(self, stub: object) -> Any:
        """The reply or the stream, or from an asynchronous stub its awaitable."""
        remaining = None if self.timeout is None else self._deadline - time.monotonic()
        rpc = getattr(stub, self.call.rpc)
        return rpc(self.call.request, timeout=remaining, metadata=self.metadata())

    def _pause(self, error: MemwardenError) -> float | None:
        """None if it would outlast the deadline."""
        pause = (error.retry_after or 0) + self._backoff * random.uniform(0.5, 1)
        return pause if time.monotonic() + pause < self._deadline else None


class CallRetries(_Attempts):
    def pause_after(self, failure: grpc.RpcError) -> float:
        """How many seconds to wait before the next attempt. Raises the error if there is none."""
        error = replies.error(failure, self.address)
        pause = self._pause(error)
        if pause is None or self.retries <= 0 or not self._is_safe(error, failure):
            error.request_id = getattr(self.call.request, "request_id", None)
            raise error from None
        self.retries -= 1
        self._backoff = min(2 * self._backoff, _LONGEST_PAUSE_SECONDS)
        return pause

    def _is_safe(self, error: MemwardenError, failure: grpc.RpcError) -> bool:
        if isinstance(error, ResourceExhausted):
            # With a delay it was shed before it began. Without, a quota won't pass by waiting.
            return error.retry_after is not None
        if isinstance(error, Unavailable):
            never_sent = not error.reason and (failure.details() or "").startswith(_NEVER_SENT)
            return self.call.repeatable or never_sent
        return False


@dataclass(eq=False, repr=False)
class Watching(_Attempts):
    """Where a watch has got to, and when to open its stream again."""

    renewable: bool
    _accepted: bool = False
    _answered: bool = False

    def send(self, stub: object) -> Any:
        self._accepted = False
        return super().send(stub)

    def events(self, reply: pb.WatchResponse) -> Iterator[Event]:
        """A reply's cursor is past all its events, so only the last of them may carry it."""
        self._answered, self._accepted, self._backoff = True, True, _FIRST_PAUSE_SECONDS
        request = self.call.request
        before, request.cursor = request.cursor, reply.cursor or request.cursor
        for number, event in enumerate(reply.events, 1):
            cursor = request.cursor if number == len(reply.events) else before
            yield replace(self.call.parse(event), cursor=cursor)

    def pause_after(self, failure: grpc.RpcError | None) -> float:
        """Seconds to wait before the stream is opened again. Raises the error if it won't be."""
        error: MemwardenError = (
            replies.error(failure, self.address)
            if failure
            else Unavailable(f"the sidecar at {self.address} ended the stream")
        )
        if (pause := self._pause(error)) is None:
            raise error from None
        # The stream outlived its token or certificate, and the files may hold the next one.
        if isinstance(error, Unauthenticated) and self._accepted and self.renewable:
            return pause
        shed = isinstance(error, ResourceExhausted) and error.retry_after is not None
        transient = isinstance(error, Unavailable) or (shed and not self._accepted)
        if not (transient and self.retries > 0):
            raise error from None
        # An address that has never answered may be wrong, so only those attempts are counted.
        if not self._answered:
            self.retries -= 1
        elif self._backoff == _FIRST_PAUSE_SECONDS:
            logger.warning("a watch was cut off, and is reconnecting: %s", error)
        self._backoff = min(2 * self._backoff, _LONGEST_PAUSE_SECONDS)
        return pause
