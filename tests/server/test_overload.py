"""Rate limits and shedding, as callers meet them."""

import asyncio
import contextlib

import aiohttp
import pytest

from memwarden import AsyncClient, ResourceExhausted
from memwarden.client.raw import RawClient
from memwarden.server import http
from memwarden.v1 import audit_pb2
from tests.support.held_guardian import HeldGuardian
from tests.support.sidecars import eventually, manifest


async def test_a_call_past_the_rate_is_refused_unstarted_with_a_delay(sqlite_site):
    served = await sqlite_site.start(overload={"principal_rate": 0.001})
    caller = served.caller(user="u")
    await caller.store("first")
    with pytest.raises(ResourceExhausted, match="principal_rate") as refused:
        await caller.store("second")
    assert refused.value.reason == "RATE_LIMITED"
    assert 700 < refused.value.retry_after <= 1000
    await served.caller(user="other").store("third")
    assert await sqlite_site.count("items") == 2


async def test_the_client_waits_out_a_rate_limit(sqlite_site):
    served = await sqlite_site.start(overload={"org_rate": 5, "burst": "1ms"})
    async with AsyncClient(served.address, token=sqlite_site.token(user="u")) as caller:
        for number in range(4):
            await caller.store(f"note {number}")
    assert await sqlite_site.count("items") == 4


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_audit_commands_wait_out_a_rate_limit(sqlite_site, streamed):
    served = await sqlite_site.start(overload={"org_rate": 2, "burst": "1ms"})

    def ask(client):
        if streamed:
            return list(client.follow("VerifyAudit", audit_pb2.VerifyAuditRequest()))[-1].done
        return not client.ask("ListAuditRecords", audit_pb2.ListAuditRecordsRequest()).gaps

    with RawClient(served.address, token=sqlite_site.token(user="u", roles=["auditor"])) as client:
        assert [await asyncio.to_thread(ask, client) for _ in range(3)] == [True] * 3


async def test_the_http_listeners_share_the_rate(sqlite_site):
    side = {"listen": "127.0.0.1:0"}
    served = await sqlite_site.start(overload={"org_rate": 0.001}, aos=side, knowledge=side)
    await served.caller(user="u").list()
    async with aiohttp.ClientSession(headers=served.metadata(user="u")) as session:
        for url in (served.sidecar.aos_url, served.sidecar.git_url):
            async with session.post(url) as reply:
                assert reply.status == 429
                assert 700 < int(reply.headers["Retry-After"]) <= 1000


async def test_a_tenant_that_floods_is_shed_while_another_is_served(sqlite_site):
    held = HeldGuardian(sqlite_site.folder)
    overload = {"max_running": 4, "max_waiting": 3, "max_wait": "100s"}
    served = await sqlite_site.start(guardians=held.settings, overload=overload)
    greedy = served.caller(org="greedy", user="u")
    flood = [asyncio.create_task(greedy.store(f"hold {n}", timeout=200)) for n in range(20)]

    async def shed():
        return sum(call.done() for call in flood) == 15

    await eventually(shed)
    await served.caller(org="quiet", user="u").store("served meanwhile")
    held.release()
    errors = [e for e in await asyncio.gather(*flood, return_exceptions=True) if is_error(e)]
    assert [(e.reason, e.retry_after) for e in errors] == [("OVERLOADED", 0.5)] * 15
    assert await sqlite_site.count("items") == 2 + 3 + 1


def is_error(outcome):
    return isinstance(outcome, Exception)


async def test_one_tenants_streams_leave_room_for_others_and_for_calls(sqlite_site):
    served = await sqlite_site.start(
        memories=[manifest("default", type="blackboard")],
        watch={"max_streams": 2},
        overload={"max_running": 1, "max_waiting": 0},
    )
    greedy, quiet = (served.caller(org=org, agent="a") for org in ("greedy", "quiet"))
    for caller in (greedy, quiet):
        await caller.store("news", key="k")
    streams = [aiter(caller.watch()) for caller in (greedy, greedy, quiet)]
    await anext(streams[0])
    with pytest.raises(ResourceExhausted, match="a principal 1"):
        await anext(streams[1])
    await anext(streams[2])
    assert (await quiet.store("more news", key="k")).item.content == "more news"
    for stream in streams:
        await stream.aclose()


async def test_every_listener_stops_taking_calls_while_one_of_them_drains(sqlite_site):
    side = {"listen": "127.0.0.1:0"}
    served = await sqlite_site.start(aos=side, shutdown_grace="100s")
    health, arrived, release = served.sidecar.observability.health, asyncio.Event(), asyncio.Event()

    async def body():
        arrived.set()
        await release.wait()
        yield b"{}"

    async def unready():
        return not health.ready

    async with aiohttp.ClientSession(headers=served.metadata(agent="a")) as session:
        post = asyncio.ensure_future(
            session.post(served.sidecar.aos_url, data=body(), expect100=True)
        )
        await arrived.wait()
        stopping = asyncio.create_task(served.stop())
        await eventually(unready, 20)
        assert not stopping.done()
        post.cancel()
        await asyncio.wait([post])
    await stopping


async def test_an_http_request_gets_the_grace_only_once():
    handling = asyncio.get_running_loop().create_future()

    async def never_answer(request):
        handling.set_result(asyncio.current_task())
        await asyncio.Event().wait()

    async with contextlib.AsyncExitStack() as stack, aiohttp.ClientSession() as session:
        listener = http.listening(never_answer, "127.0.0.1:0", None, key="k", grace=0.4)
        post = asyncio.ensure_future(session.post(await stack.enter_async_context(listener)))
        handler = await handling
        stopping = asyncio.create_task(stack.aclose())
        await asyncio.sleep(0)
        await asyncio.sleep(0.6)  # timers fire in their order, however busy the machine is
        assert handler.cancelling()
        await asyncio.gather(stopping, post, return_exceptions=True)
