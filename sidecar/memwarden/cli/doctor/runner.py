"""Runs the checks in order. One that fails holds back only those that rest on it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from memwarden.cli.admin import validate
from memwarden.cli.doctor import databases, identity, services
from memwarden.cli.doctor.context import Check, DoctorContext
from memwarden.config.config import Config, load_config
from memwarden.core.errors import Refusal, SetupError
from memwarden.memory.manifests.catalog import load_catalog
from memwarden.storage.diagnostics import Diagnostic, fail, ok, skip, warn

Tell = Callable[[str, Diagnostic], None]

_CHECKS: tuple[tuple[str, Check], ...] = (
    ("listeners", identity.listeners),
    ("issuers", identity.issuers),
    ("certificates", identity.certificates),
    ("resources", services.resources),
    ("database", databases.home),
    ("backends", databases.backends),
    ("items", databases.items),
    ("master key", databases.master_key),
    ("policies", services.policies),
    ("guardians", services.guardians),
    ("embedder", services.embedder),
    ("indexes", services.indexes),
    ("models", services.other_models),
    ("audit", services.decision_log),
    ("tracing", services.collector),
)
# Warnings of what the offline check can't see, or that a check here has better words for.
_LEFT_TO_US = (
    "no manifest was found",
    "names were checked",
    "since no secret is read",
    "no file has the policy",
    "serve will need",
    "was pinged",
)


def diagnose(
    file: Path | None, flags: Mapping[str, Any], environ: Mapping[str, str], tell: Tell
) -> None:
    """`file`, `flags` and `environ` mean what they do to `serve`."""
    tell = _once(tell)
    with _warnings_told("configuration", tell):
        report = validate.check([], file, flags, environ)
        for mistake in report.mistakes:
            tell("configuration", fail(mistake))
        try:
            config = load_config(file, flags, environ)
        except SetupError as error:
            if not report.mistakes:
                tell("configuration", fail(str(error)))
            tell("the rest", skip("mend the configuration, and run this again"))
            return
    if not report.mistakes:
        source = config.file or "no file is given, so the defaults and variables apply"
        tell("configuration", ok(f"{source}; manifests: {len(report.memories)}"))
    context = _context(config, environ, not report.mistakes)
    asyncio.run(_run(context, tell))


def _context(config: Config, environ: Mapping[str, str], sound: bool) -> DoctorContext:
    with _warnings_told("configuration", lambda *_: None):  # they have been told already
        present = [path for path in config.memories if path.exists()]
        catalog = load_catalog(present, config.namespace, None)
    named = {**catalog.named_policies, **config.policy.named_policies}
    return DoctorContext(config, environ, catalog, named, sound)


async def _run(context: DoctorContext, tell: Tell) -> None:
    for name, check in _CHECKS:
        with _warnings_told(name, tell):
            try:
                async for note in check(context):
                    tell(name, note)
            except (SetupError, Refusal) as error:
                tell(name, fail(str(error).removeprefix(f"{name}: ")))
            except Exception as error:  # its text could quote a secret
                tell(name, fail(f"the check itself raised {type(error).__name__}"))


def _once(tell: Tell) -> Tell:
    told: set[Diagnostic] = set()

    def tell_once(name: str, note: Diagnostic) -> None:
        if note not in told:
            told.add(note)
            tell(name, note)

    return tell_once


@contextlib.contextmanager
def _warnings_told(name: str, tell: Tell) -> Iterator[None]:
    class Telling(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if not any(phrase in record.getMessage() for phrase in _LEFT_TO_US):
                tell(name, warn(record.getMessage()))

    logger, handler = logging.getLogger("memwarden"), Telling(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
