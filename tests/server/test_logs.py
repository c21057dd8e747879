"""`memwarden serve` with everything on, and with everything off."""

import contextlib
import json
import re
import sys

import grpc
import pytest

from memwarden import AsyncClient
from memwarden.client import MemwardenError
from memwarden.v1 import memory_pb2 as pb
from tests.support.observing import attributes, collecting, scrape
from tests.support.processes import run, serving

CANARY = "zebra"
TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"
QUOTING = """
deny contains {"code": input.item.content, "message": input.item.content} if {
    contains(input.item.content, "gossip")
}
drop contains input.request.query if contains(input.request.query, "nonsense")
"""
CARELESS = """
import asyncio, gc, logging, warnings
from memwarden.guardian import Allow

async def fail(text):
    raise ValueError(text)

async def review(review):
    for entry in review.entries:
        if "stray" in entry.content:
            asyncio.create_task(fail(entry.content))
            asyncio.get_running_loop().call_soon(int, entry.content)
            await asyncio.sleep(0.01)
            gc.collect()
            warnings.warn("a library's warning")
            try:
                await fail(entry.content)
            except ValueError:
                logging.getLogger("careless").exception("it failed")
        if "crash" in entry.content:
            raise ValueError(entry.content)
    return Allow()
"""
# Says at its exit which of the libraries were ever imported.
TELLING = """
import atexit, sys
from memwarden.cli.main import main
atexit.register(lambda: print("loaded", [n for n in sys.modules if n in {heavy}]))
main()
"""


@pytest.mark.parametrize("log_format", ["json", "text"])
async def test_no_log_metric_or_span_holds_what_a_caller_sent(sqlite_site, tmp_path, log_format):
    (tmp_path / "careless.py").write_text(CARELESS)
    log = tmp_path / "log"
    token = sqlite_site.token(org=f"{CANARY}org", user=f"{CANARY}user", agent=f"{CANARY}agent")
    async with collecting() as collector:
        file = sqlite_site.configure(
            rego={"quoting": QUOTING},
            guardians=[
                {
                    "type": "python",
                    "name": "careless",
                    "import": "careless:review",
                    "timeout": "30s",
                }
            ],
            log_format=log_format,
            log_level="debug",
            metrics={"listen": "127.0.0.1:0"},
            tracing={"endpoint": collector.url},
        )
        async with (
            serving(log, "--config", file, MEMWARDEN_POOL_SIZ="1") as (process, [address]),
            AsyncClient(address, token=token, retries=0) as caller,
        ):
            codes = []
            for call in (
                caller.store(f"{CANARY} {CANARY}@example.com", key=CANARY, fields={CANARY: CANARY}),
                caller.store(f"{CANARY} stray", session_id=CANARY),
                caller.search(CANARY),
                caller.store(f"{CANARY} gossip"),
                caller.search(f"{CANARY} nonsense"),
                caller.store("note", key=f"{CANARY}@example.com"),
                caller.store("note", memory=CANARY),
                caller.store("note", token=f"{CANARY}.{CANARY}.{CANARY}"),
                caller.get(key=f"no {CANARY}"),
            ):
                try:
                    codes.append(await call and "OK")
                except MemwardenError as error:
                    codes.append(error.code)
            assert codes == [
                "OK", "OK", "OK", "PERMISSION_DENIED", "UNAVAILABLE", "INVALID_ARGUMENT",
                "NOT_FOUND", "UNAUTHENTICATED", "NOT_FOUND",
            ]  # fmt: skip
            headers = {
                "authorization": f"Bearer {token}",
                "traceparent": f"00-{TRACE}-00f067aa0ba902b7-01",
                "tracestate": f"vendor={CANARY}",
                "baggage": f"note={CANARY}",
            }
            request = pb.MemoryStoreRequest(draft=pb.Draft(content=f"{CANARY} crash"))
            with contextlib.suppress(grpc.RpcError):
                stub = (await sqlite_site.connect(address)).stub
                await stub.MemoryStore(request, metadata=list(headers.items()))
            *_, crashed = await collector.named("upsert_memory", 7)
            page = await scrape(re.search(r"metrics are at (\S+/metrics)", log.read_text())[1])
            process.terminate()
            assert await process.wait() == 0

    assert attributes(crashed)["error.type"] == "GUARDIAN_UNAVAILABLE"
    for shown in (log.read_text(), page.text, str(collector.requests)):
        assert CANARY not in shown.lower()
        assert not any(part in shown for part in token.split("."))
    for line in ("Task exception was never retrieved", "Exception in callback", "it failed"):
        assert line in log.read_text()
    if log_format == "json":
        entries = [json.loads(line) for line in log.read_text().splitlines()]
        assert "MEMWARDEN_POOL_SIZ" in entries[0]["message"]
        [entry] = [each for each in entries if each.get("trace_id") == TRACE]
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", entry.pop("time"))
        assert entry == {
            "level": "error",
            "logger": "memwarden.gate.breaker",
            "message": "guardian careless raised ValueError",
            "method": "MemoryStore",
            "trace_id": TRACE,
            "span_id": crashed.span_id.hex(),
            "pid": process.pid,
        }


async def test_a_start_that_fails_says_why_in_json(sqlite_site):
    done = await run("serve", "--config", sqlite_site.configure(log_format="json", policies="gone"))
    [entry] = map(json.loads, done.stderr.splitlines())
    assert (done.returncode, entry["level"]) == (1, "error")
    assert "gone" in entry["message"]


async def test_unasked_nothing_is_imported_or_sent_whatever_the_variables_say(
    sqlite_site, tmp_path
):
    command = [sys.executable, "-c", TELLING.format(heavy=("opentelemetry", "prometheus_client"))]
    log = tmp_path / "log"
    async with collecting() as collector:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url,
            "OTEL_TRACES_EXPORTER": "otlp",
        }
        started = serving(log, "--config", sqlite_site.configure(), command=command, **variables)
        async with started as (process, [address]):
            await (await sqlite_site.connect(address)).caller(user="ann").store("a note")
            process.terminate()
            await process.wait()
    assert "loaded []" in log.read_text()
    assert collector.requests == []
