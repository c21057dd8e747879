"""Opens the home database, and the backends that manifests name."""

import os
from pathlib import Path
from typing import Literal

from memwarden.audit.chain import AuditSigner
from memwarden.config.addresses import checked_url, postgres_url
from memwarden.config.config import Config
from memwarden.config.files import ensure_state_dir
from memwarden.config.secrets import Secrets
from memwarden.core.embedding import EmbeddingModel
from memwarden.core.errors import SetupError, Unsuitable
from memwarden.core.memory import Backend, BackendType
from memwarden.storage.keyring import AuditKeys
from memwarden.storage.ports import OpenBackend, OpenStore
from memwarden.storage.sql.database import ModelState

_SQLITE = "sqlite:///"
_SCHEMES: dict[str, tuple[str, ...]] = {
    BackendType.POSTGRES: ("postgresql://", "postgres://"),
    BackendType.PGVECTOR: ("postgresql://", "postgres://"),
    BackendType.SQLITE: (_SQLITE,),
    BackendType.REDIS: ("redis://", "rediss://", "unix://"),
}


async def open_home(config: Config, secrets: Secrets, *, migrate: bool) -> OpenStore:
    url = config.database_url(secrets) or f"{_SQLITE}{ensure_state_dir(config.state_dir)}/memory.db"
    vectors = config.memory.embedding_model is not None
    home = await _open_sql(url, config, vectors, migrate, AuditSigner())
    try:  # here, so that whatever command opened it seals its records
        await AuditKeys(config, secrets, home).load()
    except BaseException:
        await home.close()
        raise
    return home


def home_kind(config: Config, secrets: Secrets) -> Literal["postgres", "sqlite"]:
    return "sqlite" if (config.database_url(secrets) or _SQLITE).startswith(_SQLITE) else "postgres"


def backend_url(backend: Backend, secrets: Secrets) -> str:
    url = secrets.read(backend.secret, "spec.backend.connectionSecretRef").strip()
    if not url.startswith(schemes := _SCHEMES[backend.type]):
        raise SetupError(
            f"spec.backend.connectionSecretRef: the secret must hold a URL that starts with "
            f"{' or '.join(schemes)}"
        )
    return postgres_url(url, os.environ) if url.startswith("postgres") else checked_url(url)


async def open_backend(
    backend: Backend, url: str, config: Config, home: OpenStore, *, migrate: bool
) -> OpenBackend:
    if backend.type == BackendType.REDIS:
        from memwarden.storage.redis.opening import open_redis

        timeout = config.database_timeout
        return await open_redis(url, home.audit, timeout=timeout, pool_size=config.pool_size)
    vectors = backend.has_vectors and config.memory.embedding_model is not None
    return await _open_sql(url, config, vectors, migrate, home.signer)


async def _open_sql(
    url: str, config: Config, vectors: bool, migrate: bool, signer: AuditSigner
) -> OpenStore:
    if url.startswith(_SQLITE):
        from memwarden.storage.sqlite.opening import open_sqlite

        path = Path(url.removeprefix(_SQLITE))
        return await open_sqlite(
            path,
            migrate=migrate,
            timeout=config.database_timeout,
            vector_cache=config.memory.vector_cache_bytes,
            signer=signer,
        )

    from memwarden.storage.postgres.opening import open_postgres

    return await open_postgres(
        url,
        vectors=vectors,
        migrate=migrate,
        pool_size=config.pool_size,
        timeout=config.database_timeout,
        pooler=config.database_pooler,
        hnsw_threshold=config.memory.hnsw_threshold,
        vector_cache=config.memory.vector_cache_bytes,
        signer=signer,
    )


async def require_model(store: OpenStore, model: EmbeddingModel) -> None:
    state = await store.upkeep.claim_model(model)
    if state == ModelState(str(model)):
        return
    command = "`memwarden reembed` with this configuration"
    if state.moving_from:
        raise Unsuitable(
            f"{store.name} is part of the way from the embedding model {state.moving_from} to "
            f"{state.model}, and memory.embedding_model is {model}. Run {command} to finish."
        )
    raise Unsuitable(
        f"{store.name} was embedded with {state.model}, but memory.embedding_model is {model}. "
        f"Set it back, or run {command}."
    )
