"""Prometheus metrics, and `/metrics`, on which the first worker reports for them all."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any

import orjson
from aiohttp import web
from google.protobuf import descriptor_pool
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memwarden.core.decision import AuditRecord
from memwarden.core.errors import Shed
from memwarden.server import http
from memwarden.server.observing import TimedCall
from memwarden.server.worker import Worker

log = logging.getLogger(__name__)

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_NANO = 1e-9
_DENIALS = ("POLICY_DENIED", "GUARDIAN_DENIED")
# There from the start, since `rate` can't see the first step of a series.
_ALERTED_ON = ("OVERLOADED", "RATE_LIMITED", "INTERNAL")
MOST_VALUES = 200
_SIBLING_SECONDS = 3.0
_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Families = list[Any]
"""For each its name, help, type and samples, as JSON can hold them."""


class Bounded:
    """For the operator's own names, which reloads can bring any number of."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        if len(self._seen) < MOST_VALUES:
            self._seen.add(value)
        return value if value in self._seen else "other"


class Meter:
    """Counts calls and decisions. No label's value is a caller's to choose."""

    def __init__(self, registry: CollectorRegistry) -> None:
        shared: dict[str, Any] = {"namespace": "memwarden", "registry": registry}
        self._calls = Counter("calls", "Calls that have ended.", ["method", "code"], **shared)
        self._refusals = Counter("refusals", "Calls that ended in an error.", ["reason"], **shared)
        timing = {**shared, "buckets": _SECONDS}
        self._seconds = Histogram(
            "call_duration_seconds",
            "How long calls took, leaving out streams and those that were shed.",
            ["method"],
            **timing,
        )
        self._stages = Histogram(
            "stage_duration_seconds",
            "How long a call spent in a stage, in all.",
            ["stage"],
            **timing,
        )
        self._streams = Gauge("streams", "Streams that are open.", **shared)
        self._decisions = Counter(
            "decisions", "Decisions, as audited.", ["operation", "verdict"], **shared
        )
        self._denials = Counter(
            "denials", "Denials, by the policy or guardian that spoke.", ["source"], **shared
        )
        self._redactions = Counter("redactions", "Values redacted.", ["entity"], **shared)
        self._source, self._entity = Bounded(), Bounded()
        for reason in _ALERTED_ON:
            self._refusals.labels(reason)

    @contextlib.contextmanager
    def recording(self, call: TimedCall) -> Iterator[None]:
        method = call.timeline.method
        if streams := _is_stream(call.service, method):
            self._streams.inc()
        try:
            yield
        finally:
            self._calls.labels(method, call.code).inc()
            if refusal := call.outcome.refusal:
                self._refusals.labels(refusal.reason).inc()
            if streams:
                self._streams.dec()
            else:
                # Else the latency would seem to fall just when the sidecar is overloaded.
                if not isinstance(refusal, Shed):
                    self._seconds.labels(method).observe((call.end - call.start) * _NANO)
                for stage, spent in call.timeline.totals.items():
                    self._stages.labels(stage.value).observe(spent * _NANO)

    def audited(self, records: Sequence[AuditRecord]) -> None:
        """Counted as they're stored: once however often a write was tried, and on any listener."""
        for record in records:
            details: Any = record.details
            if "verdict" not in details:
                continue
            self._decisions.labels(details["operation"], details["verdict"]).inc()
            for entity, count in details.get("redactions", {}).items():
                self._redactions.labels(self._entity(entity)).inc(count)
            if details.get("error") in _DENIALS:
                for source in {reason["source"] for reason in details["reasons"]}:
                    self._denials.labels(self._source(source)).inc()


@functools.cache
def _is_stream(service: str, method: str) -> bool:
    return bool(descriptor_pool.Default().FindMethodByName(f"{service}.{method}").server_streaming)


@contextlib.asynccontextmanager
async def scraped(
    registry: CollectorRegistry, address: str, worker: Worker
) -> AsyncIterator[str | None]:
    """Yields the URL, on the first worker."""
    if not worker.leads:
        async with _reporting(registry, worker):
            yield None
        return
    making: asyncio.Task[bytes] | None = None

    async def handle(request: web.BaseRequest) -> web.StreamResponse:
        nonlocal making
        if request.path != "/metrics":
            return web.Response(status=404, text="the metrics are at /metrics\n")
        if request.method not in ("GET", "HEAD"):
            return web.Response(status=405, headers={"Allow": "GET, HEAD"})
        if making is None or making.done():  # scrapes that come together share the work
            making = asyncio.create_task(_page(registry, worker))
        page = await asyncio.shield(making)
        return web.Response(body=page, headers={"Content-Type": _CONTENT_TYPE})

    async with http.listening(handle, address, None, key="metrics.listen", grace=0) as base:
        log.info("metrics are at %s/metrics", base)
        yield f"{base}/metrics"


@contextlib.asynccontextmanager
async def _reporting(registry: CollectorRegistry, worker: Worker) -> AsyncIterator[None]:
    async def report(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(orjson.dumps(_families(registry)))
        writer.close()

    server = await asyncio.start_unix_server(report, _socket(worker, worker.index))
    try:
        yield
    finally:
        server.close()


async def _page(registry: CollectorRegistry, worker: Worker) -> bytes:
    siblings = await asyncio.gather(*(_ask(_socket(worker, n)) for n in range(1, worker.count)))
    return await asyncio.to_thread(generate_latest, _Workers([_families(registry), *siblings]))


async def _ask(path: str) -> _Families | None:
    try:
        async with asyncio.timeout(_SIBLING_SECONDS):
            reader, writer = await asyncio.open_unix_connection(path)
            with contextlib.closing(writer):
                return list(orjson.loads(await reader.read()))
    except (OSError, ValueError):
        return None


def _socket(worker: Worker, index: int) -> str:
    return f"{worker.folder}/metrics-{index}.sock"


def _families(registry: CollectorRegistry) -> _Families:
    return [
        (
            family.name,
            family.documentation,
            family.type,
            [sample[:3] for sample in family.samples if not sample.name.endswith("_created")],
        )
        for family in registry.collect()
    ]


class _Workers(Collector):
    def __init__(self, reports: list[_Families | None]) -> None:
        self._reports = reports

    def collect(self) -> Iterable[Metric]:
        up = GaugeMetricFamily("memwarden_worker_up", "0 if it didn't report.", labels=["worker"])
        merged: dict[str, Metric] = {}
        for index, report in enumerate(self._reports):
            up.add_metric([str(index)], float(report is not None))
            for name, meaning, kind, samples in report or ():
                family = merged.setdefault(name, Metric(name, meaning, kind))
                for sample, labels, value in samples:
                    family.add_sample(sample, {**labels, "worker": str(index)}, value)
        return [up, *merged.values()]
