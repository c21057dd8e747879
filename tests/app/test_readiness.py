"""Readiness follows what every call needs, and liveness doesn't."""

import asyncio
import os
import signal

import grpc
import pytest

from memwarden.client import MemwardenError, ResourceExhausted
from memwarden.v1 import memory_pb2 as pb
from memwarden.v1.memory_pb2_grpc import MemoryServiceStub
from tests.support.aos import remote_guardian, ruling
from tests.support.observing import probe, scrape
from tests.support.opa import OpaServer
from tests.support.postgres import Postgres
from tests.support.sidecars import Site, eventually

ON = {
    "health": {"listen": "127.0.0.1:0", "interval": "50ms", "timeout": "30s"},
    "metrics": {"listen": "127.0.0.1:0"},
}
SERVICE = "memwarden.v1.MemoryService"


async def becomes(served, status, failing=()):
    probes = served.sidecar.observability.health_address

    async def has():
        return await probe(probes) == status

    await eventually(has, 60)
    for address in (probes, served.address):
        assert await probe(address) == await probe(address, SERVICE) == status
        assert await probe(address, "liveness") == "SERVING"
    page = await scrape(served.sidecar.observability.metrics_url)
    assert page.sum("ready") == (status == "SERVING")
    assert not any(page.sum("check_passing", check=name) for name in failing)


async def test_it_follows_the_home_database_down_and_up(tmp_path, caplog):
    with Postgres(durable=False) as postgres:
        site = Site(tmp_path, postgres.create_database())
        try:
            served = await site.start(**ON)
            await becomes(served, "SERVING")
            await asyncio.to_thread(postgres.stop)
            await becomes(served, "NOT_SERVING", ["database"])
            await asyncio.to_thread(postgres.start)
            await becomes(served, "SERVING")
            await served.caller(user="ann").store("back again")
        finally:
            await site.close()
    assert caplog.text.count("not ready: database: ") == caplog.text.count("ready again") == 1


async def test_a_database_that_takes_no_writes_is_not_ready(sqlite_site):
    served = await sqlite_site.start(**ON)
    refusing = "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'full'); END"
    await sqlite_site.query(refusing)
    await served.caller(user="ann").search("anything")
    await becomes(served, "NOT_SERVING", ["audit"])
    assert (await scrape(served.sidecar.observability.metrics_url)).sum("audit_backlog") == 1
    await sqlite_site.query("DROP TRIGGER full")
    await becomes(served, "SERVING")


async def test_it_follows_an_opa_server_that_comes_back_empty_with_no_call_to_help(sqlite_site):
    with OpaServer() as opa:
        served = await sqlite_site.start(**ON, policy={"opa_url": opa.url, "timeout": "20s"})
        opa.stop()
        await becomes(served, "NOT_SERVING", ["policies"])
        await asyncio.to_thread(opa.start)
        await becomes(served, "SERVING")
        await served.caller(user="ann").store("governed again")
        await served.stop()


async def test_what_stalls_is_as_good_as_down(sqlite_site):
    with OpaServer() as opa:
        settings = {**ON, "health": {**ON["health"], "timeout": "1s"}}
        served = await sqlite_site.start(**settings, policy={"opa_url": opa.url, "timeout": "1h"})
        os.kill(opa._process.pid, signal.SIGSTOP)
        await becomes(served, "NOT_SERVING", ["policies"])
        os.kill(opa._process.pid, signal.SIGCONT)
        await becomes(served, "SERVING")
        await served.stop()


async def test_probes_are_answered_while_calls_are_shed_and_while_they_drain(sqlite_site):
    release = asyncio.Event()

    async def hold(request):
        await release.wait()
        return ruling("allow")(request)

    async with remote_guardian() as guardian:
        guardian.answer = hold
        served = await sqlite_site.start(
            **ON,
            guardians=[guardian.entry(timeout="120s")],
            overload={"max_running": 1, "max_waiting": 0},
            shutdown_grace="120s",
        )
        ann, probes = served.caller(user="ann"), served.sidecar.observability.health_address
        held = asyncio.create_task(ann.store("slow", timeout=120))
        await eventually(lambda: asyncio.sleep(0, guardian.steps))
        flood = asyncio.gather(*(ann.search("more") for _ in range(300)), return_exceptions=True)
        await becomes(served, "SERVING")
        assert {type(each) for each in await flood} == {ResourceExhausted}

        await served.sidecar.observability.health.stop()  # the first step of a shutdown
        assert (await probe(probes), await probe(probes, "liveness")) == ("NOT_SERVING", "SERVING")
        release.set()
        await held


async def test_a_guardian_that_is_down_leaves_it_ready(sqlite_site):
    async with remote_guardian() as guardian:
        served = await sqlite_site.start(**ON, guardians=[guardian.entry()])
    with pytest.raises(MemwardenError):
        await served.caller(user="ann").store("refused")
    await becomes(served, "SERVING")


async def test_the_probes_listener_serves_no_memory(sqlite_site):
    served = await sqlite_site.start(**ON)
    async with grpc.aio.insecure_channel(served.sidecar.observability.health_address) as channel:
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await MemoryServiceStub(channel).ListItems(
                pb.ListItemsRequest(), metadata=served.metadata(user="ann")
            )
    assert refusal.value.code() is grpc.StatusCode.UNIMPLEMENTED
