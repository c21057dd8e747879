"""Runs the checks in order. One that fails holds back only those that rest on it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from memwarden.cli.admin import validate
from memwarden.cli.doctor import databases, identity, services
from memwarden.cli.doctor.context import Check, DoctorContext
from memwarden.cli.main import allow_guardian_imports
from memwarden.cli.validate import logs_sent_to
from memwarden.config.config import load_config
from memwarden.core.errors import Refusal, SetupError
from memwarden.memory.manifests.catalog import load_catalog
from memwarden.storage.diagnostics import Diagnostic, fail, ok, skip, warn

Show = Callable[[str, Diagnostic], None]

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
_IGNORED_WARNINGS = (
    "no manifest was found",
    "names were checked",
    "since no secret is read",
    "no file has the policy",
    "serve will need",
    "was pinged",
)


def diagnose(
    file: Path | None, flags: Mapping[str, Any], environ: Mapping[str, str], show: Show
) -> None:
    """`file`, `flags` and `environ` mean what they do to `serve`."""
    show = _once(show)
    with _warnings_shown("configuration", show):
        report = validate.check([], file, flags, environ)
        for mistake in report.mistakes:
            show("configuration", fail(mistake))
        try:
            config = load_config(file, flags, environ)
        except SetupError as error:
            if not report.mistakes:
                show("configuration", fail(str(error)))
            show("the rest", skip("mend the configuration, and run this again"))
            return
    if not report.mistakes:
        source = config.file or "no file is given, so the defaults and variables apply"
        show("configuration", ok(f"{source}; manifests: {len(report.memories)}"))
    with logs_sent_to(lambda _: None):  # its warnings have been shown already
        present = [path for path in config.memories if path.exists()]
        catalog = load_catalog(present, config.namespace, None)
    allow_guardian_imports(config)
    asyncio.run(_run(DoctorContext(config, environ, catalog, not report.mistakes), show))


async def _run(context: DoctorContext, show: Show) -> None:
    for name, check in _CHECKS:
        with _warnings_shown(name, show):
            try:
                async for note in check(context):
                    show(name, note)
            except (SetupError, Refusal) as error:
                show(name, fail(str(error).removeprefix(f"{name}: ")))
            except Exception as error:  # its text could quote a secret
                show(name, fail(f"the check itself raised {type(error).__name__}"))


def _once(show: Show) -> Show:
    shown: set[Diagnostic] = set()

    def show_once(name: str, note: Diagnostic) -> None:
        if note not in shown:
            shown.add(note)
            show(name, note)

    return show_once


def _warnings_shown(name: str, show: Show) -> contextlib.AbstractContextManager[None]:
    def emit(record: logging.LogRecord) -> None:
        if not any(phrase in record.getMessage() for phrase in _IGNORED_WARNINGS):
            show(name, warn(record.getMessage()))

    return logs_sent_to(emit)
