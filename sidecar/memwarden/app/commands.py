"""What `migrate`, `reembed` and `rotate-key` do, given a configuration."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from functools import partial
from typing import TypeVar

from memwarden.adapters.stores.opened import OpenStore
from memwarden.adapters.stores.sealed import Seals
from memwarden.app.audit_keys import AuditKeys
from memwarden.app.config import Config
from memwarden.app.embedder import build_embedder
from memwarden.app.links import require_file
from memwarden.app.master_keys import MasterKeys
from memwarden.app.secrets import Secrets
from memwarden.app.stores import backend_url, open_backend, open_home
from memwarden.domain.analysis import Analyser
from memwarden.domain.errors import Refusal, SetupError
from memwarden.domain.memory import Backend, BackendType
from memwarden.domain.values import Fields
from memwarden.service import reembed as reembedding
from memwarden.service.indexer import Indexer

log = logging.getLogger(__name__)

T = TypeVar("T")


def run(command: Coroutine[None, None, T]) -> T:
    try:
        if sys.platform == "win32":
            return asyncio.run(command)
        import uvloop

        return uvloop.run(command)
    except Refusal as refusal:
        raise SetupError(f"{refusal.message}. Put that right, and run the command again.") from None


async def migrate(config: Config, report: Callable[[str, Sequence[str]], None]) -> None:
    """`report` is told each SQL database's name, and the migrations that it needed."""
    async with contextlib.AsyncExitStack() as stack:
        async for store, _ in _databases(config, stack, migrate=True):
            record = reembedding.operator_record("migrate", {"applied": list(store.migrated)})
            await store.audit.append_audit([record])
            report(store.name, store.migrated)


async def reembed(config: Config, progress: Callable[[int, int], None]) -> tuple[str, int]:
    """The model's name, and how many items were embedded with it."""
    secrets = Secrets(os.environ, config.secrets_dir)
    async with contextlib.AsyncExitStack() as stack:
        found = [each async for each in _databases(config, stack, migrate=config.auto_migrate)]
        stores = [store for store, has_vectors in found if has_vectors]
        if embedder := await build_embedder(config.memory, secrets):
            stack.push_async_callback(embedder.close)
        master_keys = MasterKeys(config, secrets, stores[0].vault)
        await master_keys.refresh()
        opened = partial(Seals(master_keys.keyring).opened, mixed=True)
        indexer, count = Indexer(Analyser(frozenset()), embedder), 0
        for store in stores:
            count += await reembedding.reembed(store.upkeep, store.audit, indexer, opened, progress)
        return str(indexer.model), count


async def rotate_key(config: Config) -> tuple[str, str, int]:
    """The database's name, the id of the master key, and how many keys were wrapped anew."""
    secrets = Secrets(os.environ, config.secrets_dir)
    home = await open_home(config, secrets, migrate=config.auto_migrate)
    try:
        carried = await AuditKeys(config, secrets, home).carry_over()
        if not carried and not await home.vault.all_wrapped():
            raise SetupError(
                f"{home.name} holds no keys, so nothing was rotated. Keep the old master key, and "
                "give this command the same --config, --state-dir and --database as `serve`."
            )
        master_keys = MasterKeys(config, secrets, home.vault)
        await master_keys.refresh()
        if problem := master_keys.keyring.problem:
            raise SetupError(f"{problem}. Name the old key in encryption.other_key_secrets.")
        master, count = await master_keys.keyring.rewrap()
        done: Fields = {"master": master, "count": count, "audit_keys": carried}
        record = reembedding.operator_record("rotate-key", done)
        await home.audit.append_audit([record])
        return home.name, master, count or carried
    finally:
        await home.close()


async def _databases(
    config: Config, stack: contextlib.AsyncExitStack, *, migrate: bool
) -> AsyncIterator[tuple[OpenStore, bool]]:
    """The home database, then each named or former SQL backend, with whether it has vectors."""
    secrets = Secrets(os.environ, config.secrets_dir)
    home = await open_home(config, secrets, migrate=migrate)
    stack.push_async_callback(home.close)
    yield home, True
    named = await _named_backends(config, secrets)
    entries, audit_backends = await home.registry.read()
    used = [each.backend for each in (*(entry.location for entry in entries), *audit_backends)]
    for backend in dict.fromkeys((*named, *used)):
        if backend is None or backend.type == BackendType.REDIS:
            continue
        try:
            url = backend_url(backend, secrets)
            if backend not in named:
                await require_file(url)
            store = await open_backend(backend, url, config, home, migrate=migrate)
        except (SetupError, Refusal) as error:
            if backend in named:
                raise
            log.warning("%s, which no manifest here names, is left as it is: %s", backend, error)
            continue
        stack.push_async_callback(store.close)
        assert isinstance(store, OpenStore)
        yield store, backend.has_vectors


async def _named_backends(config: Config, secrets: Secrets) -> list[Backend | None]:
    if not config.memories and not config.kubernetes.watch:
        return []
    from memwarden.app.rules import list_resources, read_catalog
    from memwarden.app.scanner import build_scanner

    resources = await list_resources(config, os.environ)
    catalog = read_catalog(config, secrets, build_scanner(config).known_entities, resources)
    return [memory.store for memory in catalog.memories]
