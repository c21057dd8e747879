"""Takes calls from gRPC's core as fast as they come, so that they wait where turns are fair.

grpc.aio takes one call for every five rounds of the event loop. On a busy loop the rest would wait
in the core, first come first served, until they timed out, and none would ever be shed. No option
changes that, so this asks the core for more at once through grpcio's private names. With any other
release than the one that it was tested on, the server takes its calls in the usual way.
"""

import asyncio
import contextlib
import contextvars
import logging
import socket
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import grpc

from memwarden.server.listeners import RpcContext

log = logging.getLogger(__name__)

TESTED_RELEASE = "1.86."
_LANES = 32  # for each method that has been called

_cygrpc = import_module("grpc._cython.cygrpc")


class Method(NamedTuple):
    name: str
    is_stream: bool
    handle: Callable[[bytes, Any], Any]
    screen: Callable[[RpcContext], Awaitable[grpc.Status | None]]
    """Spares a call that would be shed the reading of its request, which is most of its cost."""


@contextlib.contextmanager
def _hearing_every_event(loop: Any) -> Iterator[None]:
    """The core writes a byte to a socket for each event, and grpc.aio reads one in each round.

    Once that socket is full, the core can hand over only one event a round. So the reader that is
    added in this block empties it. No event is missed: each is queued before its byte is written.
    """
    add_reader = loop.add_reader

    def add_draining(wakeups: socket.socket, handle: Callable[..., None], *arguments: Any) -> None:
        def drain() -> None:
            with contextlib.suppress(BlockingIOError):
                wakeups.recv(4096)
            # An event of a loop that has closed raises, and those behind it have no byte left.
            while True:
                with contextlib.suppress(RuntimeError):
                    return handle(*arguments)

        add_reader(wakeups, drain)

    loop.add_reader = add_draining
    try:
        yield
    finally:
        del loop.add_reader


class Intake:
    def __init__(self, options: Sequence[tuple[str, int]]) -> None:
        self._loop = asyncio.get_running_loop()
        self._is_known = getattr(grpc, "__version__", "").startswith(TESTED_RELEASE)
        self._tasks: set[asyncio.Task[None]] = set()
        if not self._is_known:
            log.warning(
                "grpcio isn't at %s*, so a flood of calls may time out unshed", TESTED_RELEASE
            )
        with _hearing_every_event(self._loop) if self._is_known else contextlib.nullcontext():
            self.server = grpc.aio.server(options=options)
        self._server: Any = self.server

    def add(self, service: str, methods: Sequence[Method]) -> None:
        """Before the server starts."""
        stream, unary = grpc.unary_stream_rpc_method_handler, grpc.unary_unary_rpc_method_handler
        usual: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            each.name: (stream if each.is_stream else unary)(each.handle) for each in methods
        }
        self._server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service, usual)]
        )
        if self._is_known:
            widening: dict[str, Any] = {
                each.name: unary(self._widening(f"/{service}/{each.name}", each))
                for each in methods
                if not each.is_stream
            }
            self._server.add_registered_method_handlers(service, widening)

    def _widening(self, path: str, method: Method) -> Callable[[bytes, Any], Any]:
        """The method's first call comes through this, and then the odd one that no lane took."""
        is_wide = False

        async def handle(data: bytes, context: RpcContext) -> object:
            nonlocal is_wide
            if not is_wide:
                is_wide = True
                for _ in range(_LANES):
                    self._keep(self._lane(path, method))
            return await method.handle(data, context)

        return handle

    async def _lane(self, path: str, method: Method) -> None:
        """Never cancelled, which would lose a call. The server's shutdown ends its wait."""
        core = self._server._server
        resolver = _cygrpc._MethodResolver(
            [], {path: grpc.unary_unary_rpc_method_handler(method.handle)}
        )
        while core.is_running():
            with contextlib.suppress(_cygrpc._RequestCallError):
                taking = core._request_registered_call(path.encode())
                self._keep(self._answer(await taking, path, method, resolver))

    async def _answer(self, call: object, path: str, method: Method, resolver: object) -> None:
        context = _cygrpc._ServicerContext(call, None, None, self._loop)
        if status := await method.screen(context):
            try:
                await context.abort(status.code, status.details, status.trailing_metadata)
            except _cygrpc.BaseError as ended:  # as it always does, or as the caller has gone
                ended.__traceback__ = None  # a cycle would keep the call, which shutdown waits for
            return
        handling = _cygrpc._handle_rpc(path, resolver, (), call, self._loop, False)
        await _cygrpc._schedule_rpc_coro(handling, call, self._loop, path)

    def _keep(self, work: Coroutine[None, None, None]) -> None:
        task = self._loop.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
