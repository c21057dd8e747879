"""Feeds and their outbox in the stores: filling under writes, locks, and what a backlog costs."""

import asyncio
import os
from uuid import uuid4

import asyncpg
import numpy as np
import pytest

from memwarden.core.filters import Filter
from memwarden.core.memory import Backend, Memory
from memwarden.core.records import Probe
from memwarden.storage.outbox import Feed, FeedStage, OutboxLease, OutboxResult, OutboxStep
from memwarden.storage.postgres.opening import open_postgres
from tests.support.records import MEMORY, MODEL, NOW, Driver, unit

VECTOR = unit([[1, 2, 3]])
BATCH = 20
BACKLOG = """
INSERT INTO outbox (org, scope, seq, feed, passages, gone, since, due)
SELECT (ARRAY['acme', 'other'])[1 + n % 2], md5((n % 500)::text)::uuid, n, $1, 1, n % 4 = 1, $2, $2
FROM generate_series(1, 50000) n"""
BLOCKS = """
SELECT heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read FROM pg_statio_user_tables
WHERE relname = 'outbox'"""
ROWS = """
SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)
FROM pg_stat_user_tables t WHERE relname = 'outbox'"""


async def put(driver, count):
    return await driver.put([driver.item() for _ in range(count)], [VECTOR] * count)


async def begun(store):
    feed = Feed(uuid4(), MEMORY.id, Backend("qdrant", "vectors"), str(MODEL), 3, os.urandom(32))
    await store.outbox.begin(feed, anew=False)
    return feed


async def filling(store):
    await store.outbox.restage(feed := await begun(store), FeedStage.FILLING)
    return feed


async def carry(outbox, feed):
    """As to an index that shows everything at once."""
    lease = OutboxLease(uuid4(), NOW + 1)
    taken = await outbox.take(feed, NOW, lease, BATCH, gone=False)
    turns = [
        OutboxResult(each, OutboxStep.RECHECK if each.since else None, 0, NOW + 2) for each in taken
    ]
    await outbox.settle(feed, NOW, lease, turns)


@pytest.fixture
async def opened(postgres):
    """A store with an ordinary login, and a superuser's connection to its database."""
    url, root = postgres.create_owned_database()
    closers = []

    async def open_(pool_size=5):
        store = await open_postgres(url, vectors=True, timeout=60, pool_size=pool_size)
        admin = await asyncpg.connect(root, server_settings={"search_path": "memwarden"})
        closers.extend([admin.close, store.close])
        await store.upkeep.claim_model(MODEL)
        return store, admin

    yield open_
    for close in closers:
        await close()


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_a_filling_ends_though_writes_never_pause(store, driver):
    await put(driver, 3 * BATCH)
    feed = await filling(store)
    for _ in range(10):
        await put(driver, 1)
        await store.outbox.fill(feed, NOW, 2 * BATCH)
        await carry(store.outbox, feed)
    assert [each.stage for each in await store.outbox.feeds()] == [FeedStage.FILLED]


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
async def test_a_filling_ends_only_once_the_older_items_have_been_seen(store, driver):
    await put(driver, 3)
    feed = await filling(store)
    assert [await store.outbox.fill(feed, NOW, BATCH) for _ in range(2)] == [True, False]
    assert [each.stage for each in await store.outbox.feeds()] == [FeedStage.FILLING]


async def test_a_filling_waits_for_a_slow_write_and_other_writes_wait_for_neither(opened):
    store, admin = await opened()
    drivers = [Driver(store), Driver(store, memory=Memory("plain"))]
    async with admin.transaction():
        await admin.execute("SELECT enqueue(NULL, 1, 1, false, 0)")
        feed = await asyncio.wait_for(begun(store), 30)
        restaging = asyncio.create_task(store.outbox.restage(feed, FeedStage.FILLING))
        for driver in drivers * 10:
            await asyncio.wait_for(put(driver, 1), 30)
        assert [each.stage for each in await store.outbox.feeds()] == [FeedStage.NEW]
    await restaging
    assert [each.stage for each in await store.outbox.feeds()] == [FeedStage.FILLING]


async def test_a_filling_gives_way_to_a_write_that_removes_its_items(opened):
    """Or it deadlocks with one that removes them in another order."""
    store, admin = await opened()
    items = await put(Driver(store), 3)
    feed = await filling(store)
    remove = "SELECT forget(s, $1, $2) FROM scopes s"
    async with admin.transaction():
        await admin.execute(remove, items[2].version, NOW)
        assert not await asyncio.wait_for(store.outbox.fill(feed, NOW, BATCH), 30)
        await admin.execute(remove, items[0].version, NOW)
    assert await store.outbox.fill(feed, NOW, BATCH)
    entries = await admin.fetch("SELECT gone FROM outbox ORDER BY seq")
    assert [gone for (gone,) in entries] == [True, False, True]


async def test_the_outbox_shows_nothing_to_a_login_that_names_no_caller(opened):
    store, admin = await opened()
    await begun(store)
    await put(Driver(store), 3)
    sql = "SELECT count(*) FROM memwarden.outbox"
    assert await admin.fetchval(sql) == 3
    assert (await store.outbox._database.fetch(sql))[0][0] == 0


@pytest.mark.parametrize("analysed", ["never", "empty", "small", "full"])
async def test_no_step_reads_the_whole_of_a_backlog(opened, analysed):
    store, admin = await opened(pool_size=1)
    outbox, driver, costs = store.outbox, Driver(store), {}
    await admin.execute("ALTER TABLE outbox SET (autovacuum_enabled = off)")
    await put(driver, 15 * BATCH)
    feed = await filling(store)
    if analysed == "small":
        await put(driver, 3)
    if analysed in ("empty", "small"):
        await admin.execute("VACUUM ANALYZE")

    async def spent():
        await outbox._database.fetch("SELECT pg_stat_force_next_flush()")
        await outbox._database.fetch("SELECT")
        return np.array([await admin.fetchval(ROWS), await admin.fetchval(BLOCKS)], int)

    async def counted(name, step):
        before = await spent()
        result = await step
        costs[name] = (await spent() - before).tolist()
        return result

    async def one_round():
        items = await counted("write", put(driver, 2))
        await counted("delete", driver.remove(items))
        await counted("feeds", outbox.feeds())
        await admin.execute("UPDATE feeds SET stage = 'filling'")
        await counted("fill", outbox.fill(feed, NOW, 2 * BATCH))
        for gone in (False, True):
            lease = OutboxLease(uuid4(), NOW + 1)
            taken = await counted(f"take {gone}", outbox.take(feed, NOW, lease, BATCH, gone=gone))
            turns = [
                OutboxResult(e, OutboxStep.RECHECK if e.seq % 9 == 0 else None, 0, NOW + 2)
                for e in taken
            ]
            await counted(f"settle {gone}", outbox.settle(feed, NOW, lease, turns))
        await counted("owes", outbox.owed(feed, "acme"))
        await counted("held", outbox.is_held(feed, NOW + 5))
        await admin.execute("UPDATE feeds SET stage = 'filled'")
        probe = Probe(driver.scopes, 5, Filter([]))
        await counted("join", outbox.joined(driver.permit, probe, feed, [], VECTOR[0], MODEL, -1))

    for _ in range(8):  # after which PostgreSQL may keep a plan
        await one_round()
    await admin.execute(BACKLOG, feed.id, NOW + 1)
    await admin.execute("SELECT pg_stat_force_next_flush()")
    if analysed == "full":
        await admin.execute("ANALYZE")
    await one_round()
    assert {name: cost for name, cost in costs.items() if max(cost) > 50 * BATCH} == {}
