"""Writes a folder's files in as few commits as fit, and finds those that are refused."""

import fnmatch
import os
import re
import stat
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from memwarden.cli import item_output, terminal
from memwarden.cli.item_input import BadUsage
from memwarden.client import (
    Client,
    Denied,
    InvalidArgument,
    MemwardenError,
    PermissionDenied,
    ResourceExhausted,
)
from memwarden.core.validation import MIB, Limits
from memwarden.knowledge.files import SKILL_FILE
from memwarden.knowledge.repository import FileBody

_LITTER_NAMES = (
    *(".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints"),
    *(".idea", ".vscode", ".obsidian", "*~", ".*.sw?", "#*#", ".#*", "~$*", ".~lock.*#"),
    *(".DS_Store", "._*", "__MACOSX", "Icon\r", ".Trash", ".Trashes", ".Trash-*", ".directory"),
    *("Thumbs.db", "desktop.ini", "$RECYCLE.BIN", "*:Zone.Identifier"),
)
_LITTER = re.compile("|".join(map(fnmatch.translate, _LITTER_NAMES)), re.IGNORECASE)

# Well within a request's limits, so that progress shows and no commit takes long to embed.
_FILES, _BYTES = 100, MIB
_OPTIONS = ("tier", "owner", "origin", "message")

_Batch = list[tuple[str, FileBody]]


@dataclass(frozen=True, slots=True)
class RefusedFile:
    path: str
    cause: str


@dataclass(frozen=True, slots=True)
class Folder:
    files: list[tuple[str, Path]] = field(default_factory=list)
    """Each one's path in the tier, and here."""
    skipped: list[str] = field(default_factory=list)
    refused: list[RefusedFile] = field(default_factory=list)


def given(file: Path | None) -> FileBody:
    """What `put` is to write. Its bytes go to the sidecar as they are."""
    is_piped = file in (None, Path("-"))
    source = "standard input" if is_piped else str(file)
    try:
        if file and not is_piped:
            with file.open("rb") as stream:
                return _body(stream)
        if sys.stdin and sys.stdin.isatty():
            terminal.note("Reading standard input; end it with Ctrl-D.")
        # As a failed command before it in a pipe leaves it.
        if not sys.stdin or not (data := _data(sys.stdin.buffer)):
            raise BadUsage("standard input is empty; for an empty file, use --file")
        return FileBody(data)
    except (OSError, ValueError) as error:
        raise BadUsage(f"{source} {_cause(error)}") from None


def walk(top: Path, into: str) -> Folder:
    found = Folder()
    waiting = [(top, f"{into.removesuffix('/')}/" if into else "")]
    while waiting:
        folder, prefix = waiting.pop()
        try:
            with os.scandir(folder) as listing:
                entries = list(listing)
        except OSError as error:
            if folder == top:
                raise BadUsage(f"{top} {_cause(error)}") from None
            found.refused.append(RefusedFile(prefix, _cause(error)))
            continue
        for entry in entries:
            path = prefix + entry.name
            if _LITTER.match(entry.name):
                found.skipped.append(path)
            elif entry.is_symlink():
                found.refused.append(RefusedFile(path, "is a symlink, which is never followed"))
            elif entry.is_dir():
                waiting.append((Path(entry), f"{path}/"))
            elif entry.is_file():
                found.files.append((path, Path(entry)))
            else:
                found.refused.append(RefusedFile(path, "isn't a regular file"))
    # A skill's SKILL.md goes first, so that no commit holds its other files without it.
    found.files.sort(key=lambda each: each[0].removesuffix(SKILL_FILE))
    return found


def _read(file: Path) -> FileBody:
    """One that `walk` found, unless a symlink or a pipe has taken its place."""
    with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
        if not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
            raise ValueError("isn't a regular file")
        return _body(stream)


def _cause(error: OSError | ValueError) -> str:
    return f"can't be read: {error.strerror}" if isinstance(error, OSError) else str(error)


def _body(stream: BinaryIO) -> FileBody:
    mode = os.fstat(stream.fileno()).st_mode
    return FileBody(_data(stream), stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR))


def _data(stream: BinaryIO) -> bytes:
    most = Limits().request_bytes
    if len(data := stream.read(most + 1)) > most:
        raise ValueError(f"is over the limit of {most // MIB} MiB that a call may carry")
    return data


@dataclass(slots=True)
class ImportReport:
    written: int = 0
    unchanged: int = 0
    commits: int = 0
    revision: str = ""
    redacted: dict[str, int] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    refused: list[RefusedFile] = field(default_factory=list)


def run(
    client: Client,
    folder: Folder,
    options: Mapping[str, Any],
    advance: Callable[[int, int], None],
) -> tuple[ImportReport, MemwardenError | None]:
    """With the error that stopped it early, if one did."""
    report = ImportReport(skipped=sorted(folder.skipped), refused=list(folder.refused))
    total, stopped_by = len(folder.files) + len(folder.refused), None
    try:
        for whole in _batches(folder, report):
            waiting = [whole]
            while waiting:
                advance(report.written + report.unchanged + len(report.refused), total)
                waiting += _write(client, waiting.pop(), options, report)
        advance(total, total)
    except MemwardenError as error:
        stopped_by = error
    report.refused.sort(key=lambda each: each.path)
    return report, stopped_by


def _batches(folder: Folder, report: ImportReport) -> Iterator[_Batch]:
    batch, size = _Batch(), 0
    for path, file in folder.files:
        try:
            body = _read(file)
        except (OSError, ValueError) as error:
            report.refused.append(RefusedFile(path, _cause(error)))
            continue
        if batch and (len(batch) == _FILES or size + len(body.data) > _BYTES):
            yield batch
            batch, size = [], 0
        batch.append((path, body))
        size += len(body.data)
    if batch:
        yield batch


def _write(
    client: Client, batch: _Batch, options: Mapping[str, Any], report: ImportReport
) -> list[_Batch]:
    """Returns a refused batch's halves, last first. Halving also meets any lowered limit."""
    try:
        written = client.write_files(
            {path: body.data for path, body in batch},
            executable=[path for path, body in batch if body.executable],
            **options,
        )
    except MemwardenError as error:
        if not _is_about_the_files(error):
            raise
        if half := len(batch) // 2:
            return [batch[half:], batch[:half]]
        report.refused.append(RefusedFile(batch[0][0], item_output.explain(error)))
        return []
    report.written += len(written.changed_paths)
    report.unchanged += len(batch) - len(written.changed_paths)
    report.commits += bool(written.changed_paths)
    report.revision = written.revision
    found = Counter(each.entity for each in written.decision.redactions)
    report.redacted = dict(found + Counter(report.redacted))
    return []


def _is_about_the_files(error: MemwardenError) -> bool:
    """Otherwise every other file would meet it too."""
    if isinstance(error, InvalidArgument):
        return error.field.partition(".")[0] not in _OPTIONS
    if isinstance(error, PermissionDenied):
        return isinstance(error, Denied) or error.reason == "WITHHELD"
    # With no reason, it's gRPC's own limit on a request.
    return isinstance(error, ResourceExhausted) and not error.reason
