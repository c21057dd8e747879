"""Puts a sidecar together from its configuration, and takes it apart in the reverse order."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from dataclasses import dataclass

from memwarden.adapters.stores.opened import OpenStore
from memwarden.app import chores
from memwarden.app.admission import build_admission
from memwarden.app.aos_listener import aos_listener
from memwarden.app.assembly import assembled
from memwarden.app.backends import Backends
from memwarden.app.config import Config
from memwarden.app.embedder import open_rerank
from memwarden.app.git_listener import git_listener
from memwarden.app.grpc_listeners import grpc_listeners
from memwarden.app.identity import build_verifier
from memwarden.app.kubernetes import following_resources
from memwarden.app.memorizing import open_memorizing
from memwarden.app.observability import Observability, observability
from memwarden.app.rules import LiveRules
from memwarden.app.secrets import Secrets
from memwarden.app.worker import ALONE, Worker
from memwarden.domain import values
from memwarden.gate.audit import AuditLog
from memwarden.server.admission import RateLimited
from memwarden.server.dispatch import Dispatcher
from memwarden.server.grpc_server import GrpcServer
from memwarden.service.audit import Trail
from memwarden.service.use_cases import UseCases


@dataclass(frozen=True, slots=True)
class Sidecar:
    addresses: list[str]
    home: OpenStore
    backends: Backends
    rules: LiveRules
    audit: AuditLog
    trail: Trail
    aos_url: str | None
    git_url: str | None
    observability: Observability


@contextlib.asynccontextmanager
async def running(
    config: Config,
    environ: Mapping[str, str],
    clock: Callable[[], values.Micros] = values.now,
    worker: Worker = ALONE,
) -> AsyncIterator[Sidecar]:
    """Serves for the length of the block, and then lets the calls under way finish."""
    secrets = Secrets(environ, config.secrets_dir)
    async with contextlib.AsyncExitStack() as stack:

        def beside(work: Coroutine[None, None, None]) -> None:
            stack.push_async_callback(chores.stop, asyncio.create_task(work))

        verifier = build_verifier(config, secrets)
        stack.push_async_callback(verifier.close)
        parts = await stack.enter_async_context(assembled(config, environ, clock))
        cases = UseCases(
            parts.gate,
            parts.records,
            parts.backends,
            parts.home.journal,
            parts.library,
            parts.trail,
            parts.indexer,
            config.ranking(),
            await stack.enter_async_context(open_rerank(config.memory)),
            config.cards.build_vocabulary(),
            await stack.enter_async_context(open_memorizing(config, secrets)),
            config.watch.poll_interval,
            config.watch.max_streams,
        )
        await stack.enter_async_context(following_resources(config, parts, cases, worker))
        admission = build_admission(config.overload)
        seen = await stack.enter_async_context(
            observability(config, secrets, parts, admission, worker)
        )
        dispatcher = Dispatcher(admission, seen.observer, config.limits, config.watch.send_timeout)
        server = GrpcServer(cases.servicers(), dispatcher, seen.health, config.limits)

        interval = config.background_interval
        beside(chores.every(interval / 5, "watching the files", parts.rules.poll_files))
        beside(chores.every(interval, "watching the bundle", parts.rules.watch_bundle))
        beside(chores.every(interval, "reading the master key", parts.master_keys.refresh))
        beside(chores.every(2 * interval, "resuming erasures", cases.erase.resume))
        beside(chores.every(interval, "forgetting purged files", parts.library.tend))
        # Before the first call, or a Memory's status would overlook a former index.
        await chores.attempt("reading the indexes' feeds", parts.backends.indexes.look)
        beside(parts.backends.indexes.run())
        addresses = await server.start(grpc_listeners(config, verifier), worker.bound_at)
        for_aos, for_git = contextlib.AsyncExitStack(), contextlib.AsyncExitStack()

        async def drain() -> None:
            """Together, so that none takes new calls while another finishes its own."""
            grace = config.shutdown_grace
            await asyncio.gather(server.stop(grace), for_aos.aclose(), for_git.aclose())

        stack.push_async_callback(drain)
        aos = git = None
        if worker.leads:
            limited = RateLimited(verifier, admission)
            aos = await for_aos.enter_async_context(aos_listener(config, cases.gate, limited))
            git = await for_git.enter_async_context(git_listener(config, cases.knowledge, limited))
        audit = parts.gate.steps.audit
        yield Sidecar(
            addresses, parts.home, parts.backends, parts.rules, audit, parts.trail, aos, git, seen
        )
