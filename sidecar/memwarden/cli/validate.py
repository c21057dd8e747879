"""`memwarden validate`, which needs no sidecar."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Annotated, Literal, NoReturn

import typer
from typer import Argument, Option

from memwarden.cli import terminal

_SETTINGS = ("MEMWARDEN_CONFIG", "MEMWARDEN_MEMORIES", "MEMWARDEN_POLICIES")


@contextmanager
def logs_sent_to(emit: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Warnings and errors."""
    logger, handler = logging.getLogger("memwarden"), logging.Handler(logging.WARNING)
    handler.emit = emit  # type: ignore[assignment]
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def warnings_shown(but: str = "") -> AbstractContextManager[None]:
    """`but` is a phrase of those that are to be left out. Errors are in the report."""

    def show(record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING and not (but and but in record.getMessage()):
            terminal.note(f"warning: {record.getMessage()}")

    return logs_sent_to(show)


def fail(mistakes: Sequence[str]) -> NoReturn:
    for mistake in mistakes:
        print(terminal.safe(mistake))
    terminal.note(f"Found {terminal.counted(len(mistakes), 'mistake')}.")
    raise typer.Exit(terminal.REFUSED)


def validate(
    paths: Annotated[
        list[Path] | None,
        Argument(
            metavar="[PATH]...",
            help="A configuration, or a file or folder of manifests or policies.",
            show_default=False,
        ),
    ] = None,
    config: Annotated[Path | None, Option("--config", help="The configuration file.")] = None,
    memories: Annotated[
        list[Path] | None, Option(help="A file or folder of Memory manifests. Repeatable.")
    ] = None,
    policies: Annotated[
        list[Path] | None, Option(help="A file or folder of Rego. Repeatable.")
    ] = None,
    schema: Annotated[
        Literal["memory", "config"] | None,
        Option(help="Print this JSON Schema, for an editor, and check nothing."),
    ] = None,
) -> None:
    """Check configuration, manifests and policies offline."""
    given = bool(paths or config or memories or policies)
    if schema:
        if given:
            terminal.misused("--schema checks nothing, so give it no files")
        from memwarden.cli.admin.json_schemas import schema_text

        print(schema_text(schema), end="")
        return
    if not given and not any(map(os.environ.get, _SETTINGS)):
        terminal.misused("nothing to check: give a PATH, --config, --memories or --policies")

    from memwarden.cli.admin.validate import check

    flags = {"memories": memories or [], "policies": policies or []}
    with warnings_shown():
        report = check(paths or [], config, flags, os.environ)
    if report.mistakes:
        fail(report.mistakes)
    configurations = terminal.counted(report.configurations, "configuration file")
    print(
        f"No mistakes in {configurations} and {terminal.counted(len(report.memories), 'manifest')}."
    )
