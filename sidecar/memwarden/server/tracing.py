"""Spans for each call and stage, and their export to `tracing.endpoint`.

Nothing imports this module unless that is set.
"""

import asyncio
import contextlib
import logging
import re
import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from importlib.metadata import version
from typing import Any
from urllib.parse import unquote, urlsplit

import grpc
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ParentBasedTraceIdRatio
from opentelemetry.trace import NonRecordingSpan, Span, SpanContext, SpanKind, StatusCode

from memwarden.config.documents import read_text
from memwarden.config.secrets import Secrets
from memwarden.config.sections import TracingConfig
from memwarden.config.tls import Tls
from memwarden.core.decision import Denied
from memwarden.core.errors import SetupError
from memwarden.server.observing import Parent, TimedCall
from memwarden.v1 import memory_pb2 as pb

log = logging.getLogger(__name__)

# A store is an upsert, since the sidecar may replace an item or fold a repeat into one.
_OPERATIONS = {
    "MemoryStore": "upsert_memory",
    "BatchMemoryStore": "upsert_memory",
    "MemorizeSession": "upsert_memory",
    "PublishItem": "upsert_memory",
    "PromoteItem": "upsert_memory",
    "WriteFiles": "upsert_memory",
    "UpdateItem": "update_memory",
    "ConfirmCard": "update_memory",
    "MemoryContextRetrieval": "search_memory",
    "GetItem": "search_memory",
    "ListItems": "search_memory",
    "SearchFiles": "search_memory",
    "DeleteItem": "delete_memory",
    "DeleteFile": "delete_memory",
    "Erase": "delete_memory",
}
# The other codes are answers to the caller, and no fault of the server's.
_FAULTS = ("UNAVAILABLE", "INTERNAL")
_EXPORT_SECONDS = 5.0
_LAST_EXPORT_SECONDS = 1.0
_DELAY_MILLISECONDS = 1000
_QUEUED_SPANS = 4096
_HEADER = re.compile(r"[0-9a-z_.-]+(?<!-bin)=[ -~]+")


class Spans:
    """Under OpenTelemetry's GenAI memory conventions. No attribute is copied from a request."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @contextlib.contextmanager
    def recording(self, call: TimedCall) -> Iterator[None]:
        timeline, epoch = call.timeline, time.time_ns() - time.perf_counter_ns()
        name = _OPERATIONS.get(timeline.method) or f"{call.service}/{timeline.method}"
        span = self._tracer.start_span(
            name, _under(call.parent), SpanKind.SERVER, start_time=epoch + call.start
        )
        if not span.is_recording():
            yield
            return
        ids = span.get_span_context()
        timeline.trace_id, timeline.span_id = f"{ids.trace_id:032x}", f"{ids.span_id:016x}"
        try:
            yield
        finally:
            span.set_attributes(_attributes(call))
            if call.code in _FAULTS:
                span.set_status(StatusCode.ERROR)
            self._add_stages(span, call, epoch)
            span.end(epoch + call.end)

    def _add_stages(self, span: Span, call: TimedCall, epoch: int) -> None:
        context = trace.set_span_in_context(span, Context())
        for lap in call.timeline.laps:
            named = {"memwarden.guardian": lap.guardian, "error.type": lap.failure}
            self._tracer.start_span(
                f"memwarden.{lap.stage}",
                context,
                attributes={key: value for key, value in named.items() if value},
                start_time=epoch + lap.start,
            ).end(epoch + lap.end)


def _under(parent: Parent | None) -> Context:
    if parent is None:
        return Context()
    flags = trace.TraceFlags(int(parent.sampled))
    ids = SpanContext(int(parent.trace_id, 16), int(parent.span_id, 16), True, flags)
    return trace.set_span_in_context(NonRecordingSpan(ids), Context())


def _attributes(call: TimedCall) -> dict[str, str | int]:
    timeline, refusal = call.timeline, call.outcome.refusal
    found: dict[str, str | int] = {
        "rpc.system.name": "grpc",
        "rpc.method": f"{call.service}/{timeline.method}",
        "rpc.response.status_code": call.code,
    }
    if operation := _OPERATIONS.get(timeline.method):
        found["gen_ai.operation.name"] = operation
        found |= _records(call.outcome.reply)
    if timeline.memory:
        found["gen_ai.memory.store.id"] = timeline.memory
    if timeline.laps_dropped:
        found["memwarden.stages.dropped"] = timeline.laps_dropped
    if call.code != "OK":
        found["error.type"] = refusal.reason if refusal else call.code
    decision = getattr(call.outcome.reply, "decision", None)
    if isinstance(refusal, Denied):
        found["memwarden.decision.id"] = refusal.decision.id
        found["memwarden.decision.verdict"] = refusal.decision.verdict.value
        found["memwarden.decision.source"] = refusal.metadata["source"]
    elif isinstance(decision, pb.Decision) and decision.id:
        verdict = pb.Verdict.Name(decision.verdict).removeprefix("VERDICT_").lower()
        found["memwarden.decision.id"] = decision.id
        found["memwarden.decision.verdict"] = verdict
        found["memwarden.decision.redactions"] = len(decision.redactions)
    return found


def _records(reply: Any) -> dict[str, str | int]:
    if isinstance(reply, pb.BatchMemoryStoreResponse):
        return {"gen_ai.memory.record.count": sum(not each.error_code for each in reply.results)}
    if isinstance(reply, pb.DeleteItemResponse):
        return {"gen_ai.memory.record.count": 1}
    for name in ("hits", "items"):
        if hasattr(reply, name):
            return {"gen_ai.memory.record.count": len(getattr(reply, name))}
    if isinstance(item := getattr(reply, "item", None), pb.Item) and item.id:
        return {"gen_ai.memory.record.id": item.id, "gen_ai.memory.record.count": 1}
    return {}


class SpanExport(SpanExporter):
    """Says once that the collector is away, where the library would at every try."""

    def __init__(self, config: TracingConfig, secrets: Secrets, timeout: float) -> None:
        url = urlsplit(config.endpoint or "")
        port = url.port or (443 if url.scheme == "https" else 4317)
        self.endpoint = f"{url.scheme}://{url.netloc.removesuffix(f':{port}')}:{port}"
        options: Any = (("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 5000))
        logging.getLogger("opentelemetry").setLevel(logging.CRITICAL)
        self._exporter = OTLPSpanExporter(
            self.endpoint,
            insecure=url.scheme == "http",
            credentials=_credentials(config) if url.scheme == "https" else None,
            headers=_headers(config, secrets),
            timeout=timeout,
            channel_options=options,
        )
        self._failing = False
        self.lost = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = self._exporter.export(spans)
        failed = result is not SpanExportResult.SUCCESS
        if failed and not self._failing:
            log.warning("the collector at %s takes no spans, so they're dropped", self.endpoint)
        elif self._failing and not failed:
            log.info("the collector at %s takes spans again", self.endpoint)
        self._failing = failed
        self.lost += len(spans) * failed
        return result

    def answers(self) -> bool:
        """Whether the collector takes an export with no span in it."""
        return self._exporter.export([]) is SpanExportResult.SUCCESS

    def shutdown(self) -> None:
        self._exporter.shutdown()


@contextlib.asynccontextmanager
async def tracing(
    config: TracingConfig, secrets: Secrets
) -> AsyncIterator[tuple[Spans, SpanExport]]:
    """The provider is ours alone: a guardian's libraries can't send their own spans through it."""
    export, ours = SpanExport(config, secrets, _EXPORT_SECONDS), version("memwarden")
    resource = Resource.create({"service.name": config.service_name, "service.version": ours})
    sampler = ParentBasedTraceIdRatio(config.sample_ratio)
    provider = TracerProvider(sampler, resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(export, _QUEUED_SPANS, _DELAY_MILLISECONDS))
    try:
        yield Spans(provider.get_tracer("memwarden", ours)), export
    finally:
        # A daemon, so that the exit doesn't wait for a collector that has stalled.
        flushing = threading.Thread(target=provider.shutdown, name="spans", daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, _LAST_EXPORT_SECONDS)
        export.shutdown()
        await asyncio.to_thread(flushing.join, _LAST_EXPORT_SECONDS)


def _credentials(config: TracingConfig) -> grpc.ChannelCredentials:
    if config.ca_file is None:
        return grpc.ssl_channel_credentials()
    Tls("tracing", config.ca_file, None, None, serving=False)  # gRPC wouldn't say what is wrong
    return grpc.ssl_channel_credentials(read_text(config.ca_file).encode())


def _headers(config: TracingConfig, secrets: Secrets) -> dict[str, str]:
    if config.headers_secret is None:
        return {}
    headers = {}
    text = secrets.read(config.headers_secret, "tracing.headers_secret")
    for entry in filter(str.strip, re.split(r"[,\n]", text)):
        name, _, value = entry.partition("=")
        name, value = name.strip().lower(), unquote(value.strip())
        if not _HEADER.fullmatch(f"{name}={value}"):
            raise SetupError(
                "tracing.headers_secret: the secret must hold NAME=VALUE pairs in ASCII, "
                "separated by commas, such as authorization=Bearer%20abc"
            )
        headers[name] = value
    return headers
