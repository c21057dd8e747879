"""Local files that hold audit records until the database has them, so that a kill loses none.

A line is a seal, a space and a record as JSON. A process locks its own files for as long as it
lives, so a file that can be locked is one to replay.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import orjson

from memwarden.audit.chain import AuditSigner, Check
from memwarden.core.decision import AuditRecord
from memwarden.core.records import AuditSink
from memwarden.core.validation import MIB
from memwarden.core.values import Json

log = logging.getLogger(__name__)

_REPLAY_BYTES = MIB
_LONGEST_LINE = 64 * MIB


class _File:
    def __init__(self, path: Path) -> None:
        self.last: AuditRecord | None = None
        """None while it's empty."""
        self._path = path
        self._descriptor: int | None = None
        self._size = 0

    def open(self) -> int:
        while self._descriptor is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Until it was locked, another sidecar could delete it as a dead one's.
                if os.fstat(descriptor).st_nlink:
                    self._descriptor, self._size = descriptor, 0
            finally:
                if self._descriptor is None:
                    os.close(descriptor)
        return self._descriptor

    def append(self, record: AuditRecord, line: bytes) -> None:
        """What a full disk cuts short is written over by the next line."""
        descriptor, written = self.open(), 0
        if not os.fstat(descriptor).st_nlink:
            self.close()
            descriptor = self.open()
        while written < len(line):
            written += os.pwrite(descriptor, line[written:], self._size + written)
        self._size += written
        self.last = record

    def clear(self) -> None:
        self.last = None
        if self._descriptor is not None:
            with contextlib.suppress(OSError):  # then its records are stored twice, to no effect
                os.ftruncate(self._descriptor, 0)
                self._size = 0

    def close(self) -> None:
        if self._descriptor is not None:
            if self.last is None:
                with contextlib.suppress(OSError):
                    self._path.unlink()
            os.close(self._descriptor)
            self._descriptor = None


class AuditSpool:
    """Two files take turns, so that one can be emptied even while records keep coming."""

    def __init__(self, folder: Path, database_id: str, signer: AuditSigner) -> None:
        self._folder, self._database_id, self._signer = folder, database_id, signer
        self._prefix = f"audit-{database_id}-"
        paths = [folder / f"{self._prefix}{secrets.token_hex(8)}.spool" for _ in range(2)]
        self._older, self._newer = map(_File, paths)
        self._passed_over = set(paths)
        self._failing = False
        try:
            self._older.open()
            self._newer.open()
        except OSError as error:
            self._note_failure(error)

    def append(self, record: AuditRecord) -> bool:
        text = orjson.dumps([record.id, record.org, record.time, record.details]).decode()
        try:
            self._newer.append(record, f"{self._signer.seal(self._sealed(text))} {text}\n".encode())
        except OSError as error:
            self._note_failure(error)
            return False
        if self._failing:
            log.warning("audit records are spooled in %s again", self._folder)
            self._failing = False
        return True

    def release(self, stored: Sequence[AuditRecord]) -> None:
        for file in (self._older, self._newer):
            if any(record is file.last for record in stored):
                file.clear()
        if self._older.last is None and self._newer.last is not None:
            self._older, self._newer = self._newer, self._older

    def close(self) -> None:
        """A file with records that the database lacks stays, for the next sidecar."""
        self._older.close()
        self._newer.close()

    async def replay(self, sink: AuditSink) -> None:
        """Stores the records that dead sidecars left, and deletes their files."""
        for path in await asyncio.to_thread(self._others):
            try:
                with open(path, "r+b", opener=_open_plain_file) as file:  # noqa: ASYNC230
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if problem := await self._store(path, file, sink):
                        self._pass_over(path, problem)
                    else:
                        path.unlink()
            except (BlockingIOError, FileNotFoundError):
                continue  # its sidecar lives, or another has replayed it
            except OSError as error:
                self._pass_over(path, f"can't be replayed ({error.strerror or 'not a file'})")

    def _others(self) -> list[Path]:
        return sorted(set(self._folder.glob("audit-*.spool")) - self._passed_over)

    async def _store(self, path: Path, file: BinaryIO, sink: AuditSink) -> str:
        """Returns why the file has to be kept, if it does."""
        if not path.name.startswith(self._prefix):
            return "holds audit records of another database" if file.read(1) else ""
        stored = refused = 0
        while lines := await asyncio.to_thread(_next_lines, file):
            # A last line with no end was cut short, so its call wasn't answered on its strength.
            whole = [self._record(line) for line in lines if line.endswith(b"\n")]
            if records := [record for record in whole if record]:
                await sink.append_audit(records)
            stored, refused = stored + len(records), refused + len(whole) - len(records)
        if stored:
            log.warning("replayed %d audit records that a sidecar left in %s", stored, path)
        if refused:
            return f"has {refused} lines that are damaged, forged or sealed with another master key"
        return ""

    def _record(self, line: bytes) -> AuditRecord | None:
        seal, _, text = line[:-1].decode(errors="replace").partition(" ")
        if self._signer.check(seal, self._sealed(text)) is not Check.GOOD:
            return None
        record_id, org, time, details = orjson.loads(text)
        return AuditRecord(record_id, org, time, details, seal)

    def _sealed(self, text: str) -> Json:
        """What a line's seal covers."""
        return ["spool", self._database_id, text]

    def _pass_over(self, path: Path, problem: str) -> None:
        log.error("%s %s. It's kept, and tried again at the next start.", path, problem)
        self._passed_over.add(path)

    def _note_failure(self, error: OSError) -> None:
        if not self._failing:
            log.error(
                "audit records can't be spooled in %s (%s), so each read waits for the database "
                "to store its record. Give state_dir a writable folder with free space.",
                self._folder,
                error.strerror,
            )
        self._failing = True


def _open_plain_file(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _next_lines(file: BinaryIO) -> list[bytes]:
    lines, size = [], 0
    while size < _REPLAY_BYTES and (line := file.readline(_LONGEST_LINE)):
        lines.append(line)
        size += len(line)
    return lines
