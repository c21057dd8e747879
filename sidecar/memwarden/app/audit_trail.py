"""Puts the audit log's parts together, and runs the chores that go with it."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Callable
from functools import partial
from importlib.metadata import version
from uuid import uuid4

from memwarden.adapters.audit_spool import AuditSpool
from memwarden.adapters.decision_log import DecisionLog
from memwarden.adapters.stores.opened import OpenStore
from memwarden.app import chores
from memwarden.app.audit_keys import AuditKeys
from memwarden.app.backends import Backends
from memwarden.app.config import Config
from memwarden.app.secrets import Secrets
from memwarden.domain.errors import Refusal
from memwarden.domain.values import SECOND, Micros
from memwarden.gate.audit import AuditLog
from memwarden.service.audit import Trail
from memwarden.service.audit_sealer import Sealer

log = logging.getLogger(__name__)

_LAST_LINK_SECONDS = 5.0
_SINK_BACKLOG = 50_000


@contextlib.asynccontextmanager
async def audit_trail(
    config: Config,
    secrets: Secrets,
    home: OpenStore,
    backends: Backends,
    clock: Callable[[], Micros],
    *,
    serving: bool,
) -> AsyncIterator[tuple[AuditLog, Trail]]:
    settings, notary = config.audit, home.notary
    keys = AuditKeys(config, secrets, home)
    await keys.load()
    if not notary.is_secret:
        log.warning(
            "with no master key, the audit log's key is in the database: `audit verify` shows "
            "accidents, but whoever can write there can reseal it. Set the secret %s.",
            config.encryption.key_secret,
        )
    retention = None if settings.retention is None else round(settings.retention * SECOND)
    sealer = Sealer(backends.shelves, notary, clock, retention)
    async with contextlib.AsyncExitStack() as stack:
        spool = await stack.enter_async_context(_spooling(config, home)) if serving else None
        audit = AuditLog(
            home.audit,
            flush_interval=settings.flush_interval,
            max_backlog=settings.max_backlog,
            spool=spool,
        )
        # A command's standard output is its report.
        if settings.sink is not None and (serving or settings.sink != "stdout"):
            labels = {"app": "memwarden", "id": str(uuid4()), "version": version("memwarden")}
            file = None if settings.sink == "stdout" else settings.sink
            sink = DecisionLog(file, labels, _SINK_BACKLOG)
            stack.push_async_callback(asyncio.to_thread, sink.close)
            # A replayed record comes with its spool's seal, and may have had its line already.
            notary.on_stored = lambda records: sink.offer([r for r in records if not r.seal])
        if serving:
            stack.push_async_callback(_link_the_rest, sealer)
        stack.push_async_callback(audit.close)
        interval = config.background_interval
        retiring = max(interval, min(60 * interval, settings.retention or math.inf))
        tasks = [audit.run(), chores.every(interval, "reading the audit log's key", keys.follow)]
        if serving:
            tasks.append(sealer.run(interval))
            tasks.append(chores.every(retiring, "retiring audit records", sealer.retire_all))
        for work in tasks:
            stack.push_async_callback(chores.stop, asyncio.create_task(work))
        yield audit, Trail(backends.shelves, notary, sealer, audit.flush, keys.load)


@contextlib.asynccontextmanager
async def _spooling(config: Config, home: OpenStore) -> AsyncIterator[AuditSpool]:
    database_id = await home.upkeep.claim("database id", uuid4().hex)
    with contextlib.closing(AuditSpool(config.state_dir, database_id, home.notary)) as spool:
        name, replay = "replaying audit records", partial(spool.replay, home.audit)
        await chores.attempt(name, replay)
        # Again and again, for a sidecar that dies beside this one and isn't started again.
        replaying = asyncio.create_task(chores.every(2 * config.background_interval, name, replay))
        try:
            yield spool
        finally:
            await chores.stop(replaying)


async def _link_the_rest(sealer: Sealer) -> None:
    try:
        await asyncio.wait_for(sealer.link_all(), _LAST_LINK_SECONDS)
    except (Refusal, TimeoutError):
        log.warning("some audit records are left for the next sidecar to link")
