"""Puts the metrics together. Nothing imports it unless `metrics.listen` is set."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memwarden.app.assembly import Parts
from memwarden.app.readiness import Readiness
from memwarden.config.config import Config
from memwarden.core.background_tasks import start
from memwarden.core.decision import AuditRecord
from memwarden.core.placement import Phase
from memwarden.server.admission import Admission
from memwarden.server.grpc_server import GrpcHealth
from memwarden.server.metrics import Meter, scraped
from memwarden.server.worker import Worker

_TICK_SECONDS = 0.25


@dataclass(eq=False)
class Gauges(Collector):
    """The metrics that are read off the sidecar's parts at each scrape."""

    config: Config
    parts: Parts
    admission: Admission
    health: GrpcHealth
    readiness: Readiness
    spans_lost: Callable[[], int]
    _lag: float = 0.0
    _version: str = field(default_factory=lambda: version("memwarden"))

    async def time_the_loop(self) -> None:
        while True:
            due = time.monotonic() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            self._lag += max(0.0, time.monotonic() - due)

    def collect(self) -> Iterator[Metric]:
        audit, rules = self.parts.gate.steps.audit, self.parts.rules.current
        for name, meaning, value in (
            ("ready", "1 while readiness is SERVING.", self.health.ready),
            ("calls_running", "Calls that are being worked on.", self.admission.running),
            ("calls_waiting", "Calls that wait for their turn.", self.admission.waiting),
            ("calls_running_limit", "overload.max_running.", self.config.overload.max_running),
            ("audit_backlog", "Audit records that are yet to be written.", audit.backlog),
            ("audit_backlog_limit", "audit.max_backlog.", self.config.audit.max_backlog),
            (
                "reload_failing",
                "1 while newer policies, manifests or a bundle can't be loaded.",
                bool(rules.status.problem),
            ),
        ):
            yield GaugeMetricFamily(f"memwarden_{name}", meaning, float(value))
        for name, meaning, total in (
            ("audit_lost", "Refusals that a full backlog left unrecorded.", audit.lost),
            ("spans_lost", "Spans that the collector didn't get.", self.spans_lost()),
            ("loop_lag_seconds", "How late the event loop ran a timer, in all.", self._lag),
        ):
            yield CounterMetricFamily(f"memwarden_{name}", meaning, total)

        yield _gauges("info", "The version.", "version", {self._version: 1})
        revision = {rules.status.revision: 1}
        yield _gauges("policy_info", "The policy revision in force.", "revision", revision)
        yield _gauges("check_passing", "What readiness rests on.", "check", self.readiness.checks)
        yield _gauges("memories", "Memories, by phase.", "phase", self._phases())
        guardians = self.parts.gate.steps.chain.health()
        healthy = {each.name: each.healthy for each in guardians}
        yield _gauges("guardian_healthy", "By its last ping or review.", "guardian", healthy)
        failures = {each.name: each.failures for each in guardians}
        yield _by_guardian("failures", "Reviews that it failed.", failures)
        failed_open = {each.name: each.failed_open for each in guardians}
        yield _by_guardian("failed_open", "Decisions that were made without it.", failed_open)

    def _phases(self) -> Mapping[str, float]:
        counts = Counter(dict.fromkeys(Phase, 0))
        for each in self.parts.rules.current.catalog.all_declared(None):
            status = self.parts.backends.status(each.memory)
            counts[Phase.FAILED if each.failure else status.phase] += 1
        return {phase.value: count for phase, count in counts.items()}


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"memwarden_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], float(value))
    return family


def _by_guardian(name: str, meaning: str, values: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"memwarden_guardian_{name}", meaning, labels=["guardian"])
    for guardian, value in values.items():
        family.add_metric([guardian], value)
    return family


async def start_metrics(
    stack: contextlib.AsyncExitStack, address: str, gauges: Gauges, worker: Worker
) -> tuple[Meter, str | None]:
    """Gives the URL too, on the worker that has one."""
    registry = CollectorRegistry()
    registry.register(gauges)
    ProcessCollector(registry=registry)
    meter, signer = Meter(registry), gauges.parts.home.signer
    decision_log = signer.on_stored

    def on_stored(records: Sequence[AuditRecord]) -> None:
        if decision_log:
            decision_log(records)
        meter.audited(records)

    signer.on_stored = on_stored
    start(stack, gauges.time_the_loop())
    return meter, await stack.enter_async_context(scraped(registry, address, worker))
