"""Runs the checks in order. One that fails holds back only those that rest on it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from memwarden.app import checkup
from memwarden.app.catalog import load_catalog
from memwarden.app.config import Config, load_config
from memwarden.app.doctor import databases, identity, policies, services, stranded
from memwarden.app.doctor.visit import Check, Visit
from memwarden.domain.diagnosis import Note, fail, ok, skip, warn
from memwarden.domain.errors import Refusal, SetupError

Tell = Callable[[str, Note], None]

_CHECKS: tuple[tuple[str, Check], ...] = (
    ("listeners", identity.listeners),
    ("issuers", identity.issuers),
    ("certificates", identity.certificates),
    ("resources", policies.resources),
    ("database", databases.home),
    ("backends", databases.backends),
    ("items", stranded.items),
    ("master key", databases.master_key),
    ("policies", policies.policies),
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


def examine(
    file: Path | None, flags: Mapping[str, Any], environ: Mapping[str, str], tell: Tell
) -> None:
    """`file`, `flags` and `environ` mean what they do to `serve`."""
    tell = _once(tell)
    with _warnings_told("configuration", tell):
        report = checkup.check([], file, flags, environ)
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
    visit = _visit(config, environ, not report.mistakes)
    asyncio.run(_run(visit, tell))


def _visit(config: Config, environ: Mapping[str, str], sound: bool) -> Visit:
    with _warnings_told("configuration", lambda *_: None):  # they have been told already
        present = [path for path in config.memories if path.exists()]
        catalog = load_catalog(present, config.namespace, None)
    named = {**catalog.named_policies, **config.policy.named_policies}
    return Visit(config, environ, catalog, named, sound)


async def _run(visit: Visit, tell: Tell) -> None:
    for name, check in _CHECKS:
        with _warnings_told(name, tell):
            try:
                async for note in check(visit):
                    tell(name, note)
            except (SetupError, Refusal) as error:
                tell(name, fail(str(error).removeprefix(f"{name}: ")))
            except Exception as error:  # its text could quote a secret
                tell(name, fail(f"the check itself raised {type(error).__name__}"))


def _once(tell: Tell) -> Tell:
    told: set[Note] = set()

    def tell_once(name: str, note: Note) -> None:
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
