"""Spans, as a collector gets them."""

import asyncio
import logging

import grpc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from memwarden import Client, Draft
from memwarden.client import Denied, Unavailable
from memwarden.config.config import load_config
from memwarden.core.errors import SetupError
from memwarden.core.stages import LAPS_KEPT
from memwarden.server.observing import parent_in
from memwarden.v1 import memory_pb2 as pb
from tests.support.aos import Authority, remote_guardian
from tests.support.observing import attributes, collecting, scrape
from tests.support.sidecars import eventually

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
async def collector():
    async with collecting() as collector:
        yield collector


async def search(served, *headers):
    request = pb.MemoryContextRetrievalRequest(query="deploy")
    metadata = [*served.metadata(user="ann"), *headers]
    await served.stub.MemoryContextRetrieval(request, metadata=metadata)


async def test_a_search_continues_the_callers_trace_with_a_span_for_each_stage(
    sqlite_site, collector, endpoint
):
    tracing = {"endpoint": collector.url, "service_name": "notes"}
    served = await sqlite_site.start(tracing=tracing, memory=endpoint.settings())
    await served.caller(user="ann").store("the deploy is on Friday")
    await search(served, ("traceparent", f"00-{TRACE}-{PARENT}-01"))

    [span] = await collector.named("search_memory")
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert span.kind == Span.SPAN_KIND_SERVER
    found = attributes(span)
    assert found.pop("memwarden.decision.id") in await served.audit()
    assert found == {
        "gen_ai.operation.name": "search_memory",
        "gen_ai.memory.store.id": "default/default",
        "gen_ai.memory.record.count": 1,
        "rpc.system.name": "grpc",
        "rpc.method": "memwarden.v1.MemoryService/MemoryContextRetrieval",
        "rpc.response.status_code": "OK",
        "memwarden.decision.verdict": "allow",
        "memwarden.decision.redactions": 0,
    }
    stages = collector.under(span)
    expected = ("identify", "pii", "rego", "embedding", "vector", "keyword")
    assert {each.name for each in stages} == {f"memwarden.{name}" for name in expected}
    for each in stages:
        assert span.start_time_unix_nano <= each.start_time_unix_nano < each.end_time_unix_nano
        assert each.end_time_unix_nano <= span.end_time_unix_nano
    assert attributes(collector.requests[0].resource_spans[0].resource)["service.name"] == "notes"


async def test_writes_are_named_by_the_conventions(sqlite_site, collector):
    ann = (await sqlite_site.start(tracing={"endpoint": collector.url})).caller(user="ann")
    item = (await ann.store("one")).item
    await ann.update(item.id, content="two")
    await ann.delete(item.id)
    await ann.list_memories()
    await ann.store_batch([Draft(f"note {n}") for n in range(100)])

    single, batch = await collector.named("upsert_memory", 2)
    assert attributes(single)["gen_ai.memory.record.id"] == item.id
    assert attributes(batch)["gen_ai.memory.record.count"] == 100
    assert len(collector.under(batch)) == LAPS_KEPT
    assert attributes(batch)["memwarden.stages.dropped"] > 100
    assert [span.name for span in collector.spans if not span.parent_span_id] == [
        "upsert_memory",
        "update_memory",
        "delete_memory",
        "memwarden.v1.MemoryService/ListMemories",
        "upsert_memory",
    ]


async def test_a_failure_is_an_error_and_a_denial_is_an_answer(sqlite_site, collector):
    rego = {"no-gossip": 'deny contains "no" if input.item.content == "gossip"'}
    async with remote_guardian() as guardian:
        tracing = {"endpoint": collector.url}
        served = await sqlite_site.start(tracing=tracing, rego=rego, guardians=[guardian.entry()])
        ann = served.caller(user="ann")
        with pytest.raises(Denied) as denial:
            await ann.store("gossip")
    with pytest.raises(Unavailable):
        await ann.store("news")

    denied, failed = await collector.named("upsert_memory", 2)
    assert denied.status.code == Status.STATUS_CODE_UNSET
    assert attributes(denied)["memwarden.decision.id"] == denial.value.decision_id
    assert attributes(denied)["memwarden.decision.source"] == "no-gossip"
    assert failed.status.code == Status.STATUS_CODE_ERROR
    assert attributes(failed)["error.type"] == "GUARDIAN_UNAVAILABLE"
    [asked] = [each for each in collector.under(failed) if each.name == "memwarden.guardians"]
    assert attributes(asked) == {"memwarden.guardian": "dlp", "error.type": "NoRuling"}


async def test_the_callers_sampling_beats_the_ratio(sqlite_site, collector):
    served = await sqlite_site.start(tracing={"endpoint": collector.url, "sample_ratio": 0})
    await search(served)
    await search(served, ("traceparent", "nonsense"))
    await search(served, ("traceparent", f"00-{'1' * 32}-{PARENT}-00"))
    await search(served, ("traceparent", f"00-{TRACE}-{PARENT}-01"))
    await collector.named("search_memory")
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}


async def test_both_clients_pass_on_the_applications_span(sqlite_site, collector):
    served = await sqlite_site.start(tracing={"endpoint": collector.url})
    with (
        TracerProvider().get_tracer("agent").start_as_current_span("turn") as turn,
        Client(served.address, token=sqlite_site.token(user="ann")) as blocking,
    ):
        await served.caller(user="ann").search("deploy")
        await asyncio.to_thread(blocking.search, "deploy")
    parents = [span.parent_span_id for span in await collector.named("search_memory", 2)]
    assert parents == [turn.get_span_context().span_id.to_bytes(8)] * 2


async def test_a_collector_behind_tls_gets_its_headers(sqlite_site, tmp_path):
    Authority(tmp_path, "ca").issue("collector")
    pair = (tmp_path / "collector.key").read_bytes(), (tmp_path / "collector.pem").read_bytes()
    sqlite_site.environ["MEMWARDEN_SECRET_OTLP"] = "Authorization=Bearer%20abc==, x-team=sre\r\n"
    async with collecting(grpc.ssl_server_credentials([pair])) as collector:
        tracing = {"endpoint": collector.url, "ca_file": "ca.pem", "headers_secret": "otlp"}
        await search(await sqlite_site.start(tracing=tracing))
        await collector.named("search_memory")
    sent = collector.headers[0]
    assert (sent["authorization"], sent["x-team"]) == ("Bearer abc==", "sre")


async def test_a_secret_that_holds_no_headers_is_refused_unquoted(sqlite_site, collector):
    sqlite_site.environ["MEMWARDEN_SECRET_OTLP"] = "zebra-token"
    with pytest.raises(SetupError, match="NAME=VALUE") as refusal:
        await sqlite_site.start(tracing={"endpoint": collector.url, "headers_secret": "otlp"})
    assert "zebra" not in str(refusal.value)


def test_the_path_of_otlp_over_http_is_refused(sqlite_site):
    file = sqlite_site.configure(tracing={"endpoint": "http://127.0.0.1:1/v1/traces"})
    with pytest.raises(SetupError, match=r"tracing\.endpoint: is for OTLP over gRPC"):
        load_config(file, {}, {})


async def test_spans_that_wait_are_sent_at_shutdown(sqlite_site, collector, monkeypatch):
    monkeypatch.setattr("memwarden.server.tracing._DELAY_MILLISECONDS", 3_600_000)
    monkeypatch.setattr("memwarden.server.tracing._LAST_EXPORT_SECONDS", 60)
    served = await sqlite_site.start(tracing={"endpoint": collector.url})
    await search(served)
    await served.stop()
    assert "search_memory" in [span.name for span in collector.spans]


async def test_a_stalled_collector_holds_up_no_call_and_no_shutdown(
    sqlite_site, collector, monkeypatch
):
    monkeypatch.setattr("memwarden.server.tracing._EXPORT_SECONDS", 3600)
    collector.stalled = True
    served = await sqlite_site.start(tracing={"endpoint": collector.url})
    await search(served)
    await collector.named("search_memory")
    for _ in range(20):
        await search(served)
    assert len(collector.requests) == 1  # which is still unanswered
    async with asyncio.timeout(25):  # the library by itself waits for 30 s
        await served.stop()


async def test_a_dead_collector_is_logged_once_and_its_spans_are_counted(
    sqlite_site, collector, caplog, monkeypatch
):
    monkeypatch.setattr("memwarden.server.tracing._EXPORT_SECONDS", 0.2)
    await collector.stop()
    served = await sqlite_site.start(
        tracing={"endpoint": collector.url}, metrics={"listen": "127.0.0.1:0"}
    )

    async def lost_after(before):
        lost = (await scrape(served.sidecar.observability.metrics_url)).sum("spans_lost_total")
        return lost > before and lost

    lost = 0
    for _ in range(2):
        await search(served)
        lost = await eventually(lambda before=lost: lost_after(before))
    [warning] = [each.message for each in caplog.records if each.levelno >= logging.WARNING]
    assert f"the collector at {collector.url} takes no spans" in warning


def _part(size):
    sound = st.text("0123456789abcdef", min_size=size, max_size=size)
    return st.one_of(sound, sound, sound, st.just("0" * size), st.text("0fAg-", max_size=size + 1))


@given(
    st.sampled_from(["00", "00", "01", "ff", "0"]), _part(32), _part(16), _part(2), st.booleans()
)
def test_traceparent_is_read_as_opentelemetry_reads_it(version, trace_id, span_id, flags, more):
    header = "-".join([version, trace_id, span_id, flags]) + "-more" * more
    context = TraceContextTextMapPropagator().extract({"traceparent": header})
    theirs = trace.get_current_span(context).get_span_context()
    ids = f"{theirs.trace_id:032x}", f"{theirs.span_id:016x}", theirs.trace_flags.sampled
    assert parent_in([("traceparent", header)]) == (ids if theirs.is_valid else None)
