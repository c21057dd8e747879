"""The home database, the Memories' own backends, and the master key that their data needs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from memwarden.adapters.keyring import master_id
from memwarden.adapters.stores.examined import Examined
from memwarden.adapters.stores.opened import OpenBackend
from memwarden.app.audit_keys import sealing_key
from memwarden.app.doctor.visit import Notes, Visit
from memwarden.app.master_keys import DEV_FILE, read_masters
from memwarden.app.stores import backend_url
from memwarden.domain.audit_seal import key_id
from memwarden.domain.decision import AuditRecord
from memwarden.domain.diagnosis import Note, fail, ok, skip, warn
from memwarden.domain.errors import SetupError
from memwarden.domain.memory import Backend, BackendType
from memwarden.domain.remembered import DATABASE_ID, Holding, Location

_SQLITE = "sqlite:///"
_AUDIT_KEY = "audit key "


async def home(visit: Visit) -> Notes:
    config = visit.config
    if config.secrets_dir and not config.secrets_dir.is_dir():
        yield warn(f"secrets_dir: {config.secrets_dir} is no folder. Mount the secrets there.")
    url = config.database_url(visit.secrets) or f"{_SQLITE}{config.state_dir}/memory.db"
    visit.home = await _examine(visit, url, vectors=True)
    for note in _notes(visit, visit.home):
        yield note


async def backends(visit: Visit) -> Notes:
    users: dict[Backend, list[str]] = {}
    for memory in visit.memories:
        if memory.store:
            users.setdefault(memory.store, []).append(memory.id)
    for backend, memories in users.items():
        try:
            notes = await _backend_notes(visit, backend)
        except SetupError as error:
            notes = [fail(str(error).removeprefix("database: "))]
        for note in notes:
            yield Note(note.outcome, f"{', '.join(memories)}: {note.text}")


async def master_key(visit: Visit) -> Notes:
    config, found = visit.config, visit.home
    secret, dev_file = config.encryption.key_secret, config.state_dir / DEV_FILE
    is_development = config.trusts_dev_key and not visit.secrets.is_set(secret)
    # Reading the development one would make it.
    masters: Sequence[str] = ()
    if not is_development or dev_file.exists():
        try:
            masters = read_masters(config, visit.secrets)
        except SetupError as error:
            needed = any(each.needs_keys for each in visit.memories) or (found and found.masters)
            if needed or visit.secrets.is_set(secret):
                raise
            yield warn(f"{error}. Till then, whoever can write the database can reseal its audit.")
            return
    if found is None:
        yield skip("it can't be compared with the database's")
        return
    sealed_under = {name for name in found.settings if name.startswith(_AUDIT_KEY)}
    ours = {_AUDIT_KEY + key_id(sealing_key(master)) for master in masters}
    advice = (
        f"Put that key in the secret {secret}, or name its secret in encryption.other_key_secrets."
    )
    if missing := sorted(found.masters - set(map(master_id, masters))):
        yield fail(f"the stored keys are wrapped by the master key {', '.join(missing)}. {advice}")
    elif sealed_under and sealed_under.isdisjoint(ours):
        yield warn(f"the audit log was sealed under another key, so it won't verify. {advice}")
    elif is_development:
        yield ok(f"a development key, kept in {dev_file}. Back it up with the database.")
    else:
        yield ok(f"{master_id(masters[0])} opens every stored key")


async def _backend_notes(visit: Visit, backend: Backend) -> list[Note]:
    url = backend_url(backend, visit.secrets)
    if backend.type != BackendType.REDIS:
        visit.backends[backend] = await _examine(visit, url, vectors=backend.has_vectors)
        return list(_notes(visit, visit.backends[backend]))
    async with _redis(visit, url) as store:
        return [ok(f"{store.name} answers, and allows every command that is needed")]


async def contents(visit: Visit, backend: Backend) -> tuple[Location, Sequence[Holding]]:
    """Raises SetupError or a Refusal."""
    url = backend_url(backend, visit.secrets)
    if backend.type == BackendType.REDIS:
        async with _redis(visit, url) as store:
            inventory, holdings = store.inventory, []
            for memory in await inventory.memories():
                holdings += await inventory.holdings(memory, None, thorough=True)
            return Location(backend, await inventory.database_id()), holdings
    found = visit.backends.get(backend) or await _examine(visit, url, vectors=False)
    # One that no sidecar of this version has opened has no id yet.
    return Location(backend, found.settings.get(DATABASE_ID, found.name)), found.holdings


@contextlib.asynccontextmanager
async def _redis(visit: Visit, url: str) -> AsyncIterator[OpenBackend]:
    from memwarden.adapters.stores.redis.opening import open_redis

    store = await open_redis(url, _NoAudit(), timeout=visit.config.database_timeout)
    try:
        yield store
    finally:
        await store.close()


class _NoAudit:
    async def append_audit(self, records: Sequence[AuditRecord]) -> None:
        raise AssertionError("nothing is written")


async def _examine(visit: Visit, url: str, *, vectors: bool) -> Examined:
    config = visit.config
    if url.startswith(_SQLITE):
        from memwarden.adapters.stores.sqlite.examining import examine_sqlite

        path = Path(url.removeprefix(_SQLITE))
        found = await asyncio.to_thread(examine_sqlite, path, config.database_timeout)
    else:
        from memwarden.adapters.stores.postgres.examining import examine_postgres

        found = await examine_postgres(
            url,
            config.database_timeout,
            vectors=vectors and config.memory.embedding_model is not None,
            wanted=config.pool_size * config.workers,
        )
    if vectors:
        visit.with_vectors.append(found)
    return found


def _notes(visit: Visit, found: Examined) -> Iterator[Note]:
    yield from found.notes
    if not found.pending:
        yield ok("its tables are up to date")
        return
    state = f"needs {', '.join(found.pending)}" if found.settings else "is new"
    if visit.config.auto_migrate:
        yield ok(f"{found.name} {state}, and the start will migrate it")
    else:
        yield fail(f"{found.name} {state}, and auto_migrate is off. Run `memwarden migrate`.")
