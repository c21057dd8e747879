"""The gate with the stores behind it: all of a sidecar but its listeners."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from functools import partial

from memwarden.adapters.git.library import GitLibrary
from memwarden.adapters.stores.opened import OpenStore
from memwarden.adapters.stores.routed import RoutedRecords
from memwarden.app import chores
from memwarden.app.audit_trail import audit_trail
from memwarden.app.backends import Backends
from memwarden.app.clock import Clock
from memwarden.app.config import Config
from memwarden.app.embedder import build_embedder
from memwarden.app.guardians import open_chain
from memwarden.app.master_keys import MasterKeys
from memwarden.app.rules import LiveRules, list_resources
from memwarden.app.scanner import build_scanner
from memwarden.app.secrets import Secrets
from memwarden.app.stores import open_home, require_model
from memwarden.domain import values
from memwarden.domain.analysis import Analyser
from memwarden.domain.keys import Keys
from memwarden.domain.pii import MODELLED
from memwarden.gate.gate import Gate
from memwarden.gate.pii import PiiGuardian
from memwarden.gate.steps import Steps
from memwarden.service.audit import Trail
from memwarden.service.indexer import Indexer


@dataclass(frozen=True, slots=True)
class Parts:
    home: OpenStore
    backends: Backends
    records: RoutedRecords
    library: GitLibrary
    master_keys: MasterKeys
    rules: LiveRules
    indexer: Indexer
    trail: Trail
    gate: Gate


@contextlib.asynccontextmanager
async def assembled(
    config: Config,
    environ: Mapping[str, str],
    clock: Callable[[], values.Micros] = values.now,
    *,
    serving: bool = True,
) -> AsyncIterator[Parts]:
    """`clock` is this machine's, which may be wrong: all the parts go by the home database's.

    An operator's command isn't `serving`, and leaves a sidecar's chores to the sidecars.
    """
    secrets = Secrets(environ, config.secrets_dir)
    async with contextlib.AsyncExitStack() as stack:
        guardians = await stack.enter_async_context(open_chain(config, secrets))
        home = await open_home(config, secrets, migrate=config.auto_migrate)
        stack.push_async_callback(home.close)
        scanner = build_scanner(config)
        if embedder := await build_embedder(config.memory, secrets):
            stack.push_async_callback(embedder.close)
        if serving:
            await asyncio.to_thread(scanner.load)
        indexer = Indexer(Analyser(scanner.known_entities), embedder)
        await require_model(home, indexer.model)
        master_keys = MasterKeys(config, secrets, home.vault)
        await master_keys.refresh()
        time = Clock(home.upkeep, clock)
        await time.read()
        backends = Backends(
            config,
            secrets,
            home,
            master_keys.keyring,
            indexer,
            time.now,
            serving=serving,
            sweep_clock=time.last_read,
        )
        stack.push_async_callback(backends.close)
        following = partial(time.follow, partial(_sweep_all, backends))
        interval = config.background_interval
        task = asyncio.create_task(chores.every(interval, "reading the clock", following))
        stack.push_async_callback(chores.stop, task)
        resources = await list_resources(config, environ)
        rules = LiveRules(config, secrets, scanner.known_entities, backends, resources)
        stack.push_async_callback(rules.close)
        await rules.load()
        sought = (each.memory.pii_entities for each in rules.current.catalog.all_declared(None))
        if serving and any(entities and entities & MODELLED for entities in sought):
            scanner.load_model()  # in the background, so that the first call needn't wait for it

        auditing = audit_trail(config, secrets, home, backends, time.last_read, serving=serving)
        audit, trail = await stack.enter_async_context(auditing)
        pii = PiiGuardian(scanner, master_keys.keyring, config.pii.timeout)
        keys = Keys(bytes.fromhex(await home.upkeep.claim("hash_key", os.urandom(32).hex())))
        steps = Steps(pii, guardians, audit, keys, master_keys.keyring, config.limits)
        gate = Gate(rules, config.policy.always, steps, time.now)
        records = RoutedRecords(backends.records_of)
        library = GitLibrary(
            home.packs,
            records,
            master_keys.keyring,
            repository_bytes=config.knowledge.repository_bytes,
            cache_bytes=config.knowledge.cache_bytes,
        )
        yield Parts(home, backends, records, library, master_keys, rules, indexer, trail, gate)


async def _sweep_all(backends: Backends, until: values.Micros) -> None:
    for link in list(backends.links.values()):
        if link.store:
            await chores.sweep(link.store.upkeep, lambda: until)
