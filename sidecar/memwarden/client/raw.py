"""A connection to any service, for memwarden's own commands. It isn't part of the Python API."""

import time
from collections.abc import Iterator
from typing import Any, Self

import grpc

from memwarden.client.base import BaseClient
from memwarden.client.calls import RpcCall
from memwarden.client.channels import Stubs
from memwarden.client.retries import CallRetries


class RawClient(BaseClient):
    """It takes and gives the proto's messages, and raises MemwardenError."""

    def ask(self, rpc: str, request: object) -> Any:
        attempts = self._begin_raw(rpc, request, self._timeout)
        while True:
            try:
                return attempts.send(self._stub)
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))

    def follow(self, rpc: str, request: object, timeout: float | None = None) -> Iterator[Any]:
        """With no deadline unless one is given."""
        attempts = self._begin_raw(rpc, request, self._timeout if timeout is None else timeout)
        while True:
            if timeout is None:
                stream = getattr(self._stub, rpc)(request, metadata=self._tokens.metadata())
            else:
                stream = attempts.send(self._stub)
            try:
                yield from stream
                return
            except grpc.RpcError as failure:
                time.sleep(attempts.pause_after(failure))
            finally:
                stream.cancel()

    def _begin_raw(self, rpc: str, request: object, timeout: float) -> CallRetries:
        """Only a call that never began is sent again, so no reply is repeated."""
        call = RpcCall(rpc, request, lambda reply: reply, {}, repeatable=False)
        return self._attempts(call, None, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    def _set_up(self) -> None:
        files = self._transport.files
        pem = files.current() if files else None
        self._channel = self._transport.open(pem, grpc.insecure_channel, grpc.secure_channel)
        self._stub = Stubs(self._channel)
