"""What would live in a session: the role, prepared statements, settings and locks."""

import asyncio

import asyncpg
import numpy as np
import pytest

from memwarden.core.embedding import EmbeddingModel
from memwarden.core.errors import SetupError, Unavailable
from memwarden.storage.postgres import database, upkeep
from memwarden.storage.postgres.opening import open_postgres
from tests.storage.test_opening import execute
from tests.storage.test_postgres import (  # noqa: F401
    test_orgs_that_share_two_connections_never_mix,
    test_row_level_security_holds_with_the_python_check_removed,
    unguarded,
)
from tests.support.pgbouncer import PgBouncer
from tests.support.records import MODEL, Driver, unit
from tests.support.sidecars import eventually

LOCKS = """SELECT FROM pg_locks WHERE locktype = 'advisory'
AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


async def test_without_the_switch_a_superuser_is_refused_and_not_let_through(bouncer, monkeypatch):
    real = database.PostgresDatabase._connect_for_calls

    async def unswitched(self):
        self._begin = "BEGIN"
        return await real(self)

    monkeypatch.setattr(database.PostgresDatabase, "_connect_for_calls", unswitched)
    with pytest.raises(SetupError, match="bypass row-level security"):
        await open_postgres(bouncer.through(bouncer.postgres.create_database()), vectors=False)


@pytest.mark.parametrize("ignored", ["", "role"])
async def test_a_pooler_that_is_denied_and_drops_the_role_is_refused(bouncer, ignored):
    with PgBouncer(bouncer.postgres, ignore_startup_parameters=ignored) as careless:
        url = careless.through(bouncer.postgres.create_database())
        with pytest.raises(SetupError, match="Set `database_pooler: transaction`"):
            await open_postgres(url, vectors=False, pooler="none")
        for pooler in ("auto", "transaction"):
            await (await open_postgres(url, vectors=False, pooler=pooler)).close()


async def test_lost_prepared_statements_are_explained(bouncer, caplog):
    url = bouncer.through(bouncer.postgres.create_owned_database()[0])
    store = await open_postgres(url, vectors=False, pooler="none")
    driver = Driver(store)

    async def refused():
        answers = await asyncio.gather(*(driver.page() for _ in range(9)), return_exceptions=True)
        return any(isinstance(each, Unavailable) for each in answers)

    await eventually(refused)
    await store.close()
    assert "Set `database_pooler: transaction`" in caplog.text


async def test_a_direct_connection_keeps_its_prepared_statements(bouncer):
    store = await open_postgres(bouncer.postgres.create_database(), vectors=False, pool_size=1)
    await Driver(store).page()
    sql = "SELECT FROM pg_prepared_statements WHERE statement LIKE 'SELECT * FROM memwarden.page%'"
    assert await store.records._database.fetch(sql)
    await store.close()


async def test_sidecars_migrate_index_and_reembed_at_once_and_leave_nothing_behind(postgres_site):
    url, direct = postgres_site.way, postgres_site.database
    options = {"vectors": True, "hnsw_threshold": 200, "vector_cache": 0, "timeout": 60}
    stores = await asyncio.gather(*(open_postgres(url, **options) for _ in range(6)))
    assert sum(bool(store.migrated) for store in stores) == 1
    await stores[0].upkeep.claim_model(MODEL)
    driver, vectors = Driver(stores[0]), unit(np.random.default_rng(1).normal(size=(300, 1, 8)))
    items = await driver.put([driver.item() for _ in range(300)], vectors)
    await asyncio.gather(*(store.upkeep.tune() for store in stores))
    valid = "SELECT indisvalid FROM pg_index WHERE indexrelid::regclass::text LIKE '%hnsw_%'"
    assert [tuple(row) for row in await execute(direct, valid)] == [(True,)]
    assert await postgres_site.query("SELECT has_hnsw FROM scopes") == [(True,)]
    assert (await driver.by_vector(vectors[5, 0]))[0].item == items[5]
    assert await stores[1].upkeep.begin_reembed(EmbeddingModel("new")) == 300
    assert await execute(direct, valid) == await execute(direct, LOCKS) == []
    for store in stores:
        await store.close()

    sessions = [await asyncpg.connect(url, statement_cache_size=0) for _ in range(5)]
    for session in sessions:  # all of the pooler's, since each is held in a transaction
        await session.execute("BEGIN")
        assert await session.fetchval("SELECT current_user = session_user")
        assert await session.fetch("SELECT FROM pg_prepared_statements") == []
        assert not await session.fetchval("SELECT memwarden.is_operator()")
        changed = await session.fetch("SELECT name FROM pg_settings WHERE source = 'session'")
        # The pooler sets the first two for each client, and asyncpg the last, back to its value.
        assert {name for (name,) in changed} <= {"application_name", "client_encoding", "jit"}
    for session in sessions:
        session.terminate()


async def test_a_build_keeps_other_builds_out_for_longer_than_the_timeout(bouncer, monkeypatch):
    owner, direct = bouncer.postgres.create_owned_database()
    options = {"vectors": True, "hnsw_threshold": 1, "timeout": 2}
    builder, other = [await open_postgres(bouncer.through(owner), **options) for _ in range(2)]
    await builder.upkeep.claim_model(MODEL)
    await Driver(builder).put([Driver(builder).item()], [unit([[1, 1]])])
    builds, real = [], upkeep._build

    async def slowly(database, owner, *arguments):
        builds.append(database)
        await owner.execute("SELECT pg_sleep(7)")
        await other.upkeep.tune()
        await real(database, owner, *arguments)

    monkeypatch.setattr(upkeep, "_build", slowly)
    await builder.upkeep.tune()
    assert len(builds) == 1
    assert await execute(direct, "SELECT FROM memwarden.scopes WHERE has_hnsw")
    await builder.close()
    await other.close()
