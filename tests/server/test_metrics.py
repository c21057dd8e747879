"""What /metrics says of real calls, and what it never says."""

import asyncio
import contextlib
import socket

import aiohttp
import pytest

from memwarden import Draft
from memwarden.app.sidecar import running
from memwarden.client import Denied, MemwardenError, ResourceExhausted
from memwarden.config.config import load_config
from memwarden.core.errors import SetupError
from memwarden.server.metrics import MOST_VALUES, Bounded
from memwarden.server.worker import Worker
from tests.support.aos import remote_guardian, ruling
from tests.support.observing import scrape
from tests.support.sidecars import eventually, manifest

ON = {"listen": "127.0.0.1:0"}
# The code is the caller's text, as a careless policy's can be.
NO_GOSSIP = """
deny contains {"code": input.item.content, "message": "no"} if {
    contains(input.item.content, "gossip")
}"""


async def page_of(served):
    await served.sidecar.audit.flush()
    return await scrape(served.sidecar.observability.metrics_url)


async def test_calls_verdicts_redactions_and_stages_are_counted(site, endpoint):
    async with remote_guardian() as guardian:
        served = await site.start(
            metrics=ON,
            memory=endpoint.settings(),
            guardians=[guardian.entry()],
            rego={"no-gossip": NO_GOSSIP},
        )
        ann = served.caller(user="ann")
        stored = await ann.store("the deploy is on Friday")
        await ann.store("write to a@example.com or b@example.com")
        with pytest.raises(Denied):
            await ann.store("some gossip")
        await ann.search("deploy")
        await ann.get(stored.item.id)
        page = await page_of(served)

    assert page.sum("calls_total", method="MemoryStore", code="OK") == 2
    assert page.sum("calls_total", method="MemoryStore", code="PERMISSION_DENIED") == 1
    assert page.sum("refusals_total") == page.sum("refusals_total", reason="POLICY_DENIED") == 1
    for verdict in ("allow", "modify", "deny"):
        assert page.sum("decisions_total", operation="store", verdict=verdict) == 1
    assert page.sum("decisions_total", operation="search", verdict="allow") == 1
    assert page.sum("denials_total") == page.sum("denials_total", source="no-gossip") == 1
    assert page.sum("redactions_total", entity="EMAIL_ADDRESS") == 2
    assert page.sum("call_duration_seconds_count") == 5
    calls_in = {
        stage: page.sum("stage_duration_seconds_count", stage=stage)
        for stage in page.values("stage_duration_seconds_count", "stage")
    }
    assert calls_in.pop("lookup") >= 1
    assert calls_in.pop("pii") >= 4
    assert calls_in == {
        "identify": 5, "rego": 5, "guardians": 4, "embedding": 3,
        "vector": 1, "keyword": 1, "commit": 2,
    }  # fmt: skip
    assert page.sum("ready") == page.sum("guardian_healthy", guardian="dlp") == 1
    assert "process_resident_memory_bytes" in page.text


async def test_nothing_that_a_caller_chooses_makes_a_series(sqlite_site):
    served = await sqlite_site.start(metrics=ON, rego={"no-gossip": NO_GOSSIP})

    async def series_after(name):
        caller = served.caller(org=name, user=name, agent=name, client=name)
        for call in (
            caller.store(f"{name} {name}@example.com", key=name, fields={name: name}),
            caller.store(f"gossip {name}"),
            caller.store(name, memory=name),
            caller.store(name, token=name),
            caller.search(name, session_id=name),
            caller.get(key=f"no {name}"),
        ):
            with contextlib.suppress(MemwardenError):
                await call
        with pytest.raises(Exception, match="UNIMPLEMENTED"):
            await served.channel.unary_unary(f"/memwarden.v1.MemoryService/{name}")(b"")
        page = await page_of(served)
        assert name not in page.text
        return page.series()

    first = await series_after("zebraone")
    assert await series_after("zebratwo") == first
    assert len(first) < 300


def test_the_operators_own_names_are_bounded_too():
    label = Bounded()
    assert len({label(f"policy{n}") for n in range(5 * MOST_VALUES)}) == MOST_VALUES + 1
    assert (label("policy0"), label("another")) == ("policy0", "other")


async def test_running_waiting_and_shed_calls_show(sqlite_site):
    release = asyncio.Event()

    async def hold(request):
        await release.wait()
        return ruling("allow")(request)

    async with remote_guardian() as guardian:
        guardian.answer = hold
        overload = {"max_running": 1, "max_waiting": 1, "max_wait": "60s"}
        served = await sqlite_site.start(
            metrics=ON, guardians=[guardian.entry(timeout="60s")], overload=overload
        )
        ann = served.caller(user="ann")
        held = [asyncio.create_task(ann.store(f"note {n}", timeout=120)) for n in range(2)]

        async def is_full():
            page = await page_of(served)
            return page.sum("calls_running") == page.sum("calls_waiting") == 1

        await eventually(is_full)
        with pytest.raises(ResourceExhausted):
            await ann.store("one too many")
        release.set()
        await asyncio.gather(*held)
        page = await page_of(served)
    assert page.sum("refusals_total", reason="OVERLOADED") == 1
    assert page.sum("calls_running") == page.sum("calls_waiting") == 0
    assert page.sum("stage_duration_seconds_count", stage="queue") >= 1
    assert page.sum("call_duration_seconds_count") == 2


async def test_a_batch_is_one_call_and_many_decisions(sqlite_site, tmp_path):
    sink = tmp_path / "decisions.jsonl"
    served = await sqlite_site.start(metrics=ON, audit={"sink": str(sink)})
    await served.caller(user="ann").store_batch([Draft(f"note {n}") for n in range(7)])
    page = await page_of(served)
    assert (page.sum("calls_total"), page.sum("decisions_total")) == (1, 7)
    await served.stop()
    assert len(sink.read_text().splitlines()) == 7  # the decision log hears of them as before


async def test_a_stream_is_counted_while_open_and_is_no_slow_call(sqlite_site):
    served = await sqlite_site.start(metrics=ON, memories=[manifest("board", type="blackboard")])
    ann = served.caller("board", user="ann")
    await ann.store("one", key="plan")

    async def watch():
        async for _ in ann.watch():
            pass

    async def streams_are(count):
        return (await page_of(served)).sum("streams") == count

    watching = asyncio.create_task(watch())
    await eventually(lambda: streams_are(1))
    watching.cancel()
    await eventually(lambda: streams_are(0))
    page = await page_of(served)
    assert page.sum("calls_total", method="Watch", code="CANCELLED") == 1
    assert page.values("call_duration_seconds_count", "method") == {"MemoryStore"}


async def test_a_failed_reload_and_a_broken_memory_show_and_it_stays_ready(sqlite_site):
    memories = [manifest("good"), manifest("bad", type="no such type")]
    served = await sqlite_site.start(metrics=ON, rego={"no-gossip": NO_GOSSIP}, memories=memories)

    async def failing_is(value):
        page = await page_of(served)
        return page.sum("reload_failing") == value and page

    sqlite_site.write_policy("no-gossip", "deny contains {")
    page = await eventually(lambda: failing_is(1))
    assert page.sum("ready") == page.sum("memories", phase="failed") == 1
    sqlite_site.write_policy("no-gossip", NO_GOSSIP)
    await eventually(lambda: failing_is(0))


async def test_the_first_worker_reports_for_them_all(sqlite_site, tmp_path_factory):
    config = load_config(sqlite_site.configure(metrics=ON), {}, {})
    folder = tmp_path_factory.mktemp("w")
    async with running(config, {}, worker=Worker(0, 2, folder)) as first:
        url = first.observability.metrics_url
        assert (await scrape(url)).sum("worker_up", worker="1") == 0
        for _ in range(2):  # the second time, as a worker that was restarted
            async with running(config, {}, worker=Worker(1, 2, folder)) as second:
                assert second.observability.metrics_url is None
                served = await sqlite_site.connect(second.addresses[0])
                await served.caller(user="ann").search("anything")
                page = await scrape(url)
            assert page.sum("calls_total") == page.sum("calls_total", worker="1") == 1
            assert page.sum("worker_up") == page.sum("ready") == 2
            assert page.text.count("# TYPE memwarden_ready ") == 1
        assert (await scrape(url)).sum("worker_up") == 1


async def test_only_metrics_are_served_there(sqlite_site):
    url = (await sqlite_site.start(metrics=ON)).sidecar.observability.metrics_url
    for method, address, status in (("GET", url + "/x", 404), ("POST", url, 405)):
        async with aiohttp.request(method, address) as response:
            assert response.status == status


@pytest.mark.parametrize("section", ["metrics", "health"])
async def test_a_port_in_use_stops_the_start_and_names_the_key(sqlite_site, section):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        listen = f"127.0.0.1:{holder.getsockname()[1]}"
        with pytest.raises(SetupError, match=rf"{section}\.listen: can't listen on {listen}"):
            await sqlite_site.start(**{section: {"listen": listen}})
