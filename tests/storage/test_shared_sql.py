"""SQL that is written for PostgreSQL also runs on SQLite, and by its indexes."""

import asyncio

import pytest

from memwarden.storage.sql import audit
from memwarden.storage.sqlite.database import SqliteDatabase


@pytest.fixture
async def database(tmp_path):
    database = SqliteDatabase(tmp_path / "memory.db", 10)
    await database.prepare(migrate=True)
    yield database
    await database.close()


async def test_a_value_that_reads_like_postgresql_is_not_translated(database):
    name = "memwarden.a::text = ANY ($1)"
    await database.fetch("INSERT INTO memwarden.settings VALUES ($2, $1::text)", "value", name)
    sql = "SELECT name, value FROM memwarden.settings WHERE name = ANY ($1)"
    assert await database.fetch(sql, [name, "other"]) == [(name, "value")]
    assert await database.fetch(sql, []) == []


async def test_a_transaction_that_awaits_something_else_is_rolled_back(database):
    async def work(session):
        await session.fetch("INSERT INTO memwarden.settings VALUES ('a', 'b')")
        await asyncio.sleep(0)

    with pytest.raises(RuntimeError):
        await database.transact(work)
    assert await database.fetch("SELECT name FROM memwarden.settings") == []


async def test_a_chains_head_is_read_without_walking_the_chain(database):
    def steps(db):
        db.executemany(
            "INSERT INTO audit (org, time, id, details, number) VALUES ('acme', '', :n, '{}', :n)",
            [{"n": n} for n in range(1000)],
        )
        counted = []
        db.set_progress_handler(lambda: counted.append(1), 100)
        return counted

    counted = await database.write(steps)
    assert await database.transact(lambda s: s.fetch(audit._HEAD, "acme")) == [(None, 999)]
    assert len(counted) < 5
