"""Audit records as JSON Lines, in the shape of OPA's decision log. A thread writes them."""

import contextlib
import logging
import os
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import orjson

from memwarden.core.decision import AuditRecord
from memwarden.core.errors import SetupError
from memwarden.core.values import Fields, rfc3339

log = logging.getLogger(__name__)

_BATCH = 200
_PAUSE_SECONDS = 0.1
_CLOSE_SECONDS = 5.0
_STANDARD_OUTPUT = 1
_INPUT = ("principal", "memory", "operation", "context", "scope")
_ERASED = ("/input/request", "/input/item", "/input/existing", "/input/results")


def event(record: AuditRecord, labels: Mapping[str, str]) -> Fields:
    result = dict(record.details)
    asked = {name: result.pop(name) for name in _INPUT if name in result}
    return {
        "labels": labels,
        "decision_id": record.id,
        "timestamp": rfc3339(record.time),
        "path": "memwarden/policies",
        "bundles": {"memwarden": {"revision": result.pop("policy_revision", "")}},
        "input": asked,
        "result": result,
        "erased": _ERASED,
    }


@contextlib.contextmanager
def _alone_on(descriptor: int) -> Iterator[None]:
    """Workers share their output, and a pipe would mix their long writes in mid-line."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):  # not everything can be locked
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            stack.callback(fcntl.lockf, descriptor, fcntl.LOCK_UN)
        yield


class DecisionLog:
    def __init__(self, file: Path | None, labels: Mapping[str, str], most_waiting: int) -> None:
        """With no `file`, to standard output."""
        self._file = file
        self._labels = labels
        self._most_waiting = most_waiting
        self._waiting: deque[AuditRecord] = deque()
        self._unwritten = b""
        self._dropped = self._reported = 0
        self._failing = False
        self._closing = threading.Event()
        try:
            if file and not file.is_fifo():  # which may get its reader later
                os.close(self._open(file))
        except OSError as error:
            raise SetupError(f"audit.sink: can't write {file}: {error.strerror}") from None
        # A daemon, since a pipe that nobody reads would otherwise keep the process alive.
        self._thread = threading.Thread(target=self._run, name="decision-log", daemon=True)
        self._thread.start()

    def offer(self, records: Sequence[AuditRecord]) -> None:
        """Never waits: what there is no room for is dropped, and counted."""
        room = max(self._most_waiting - len(self._waiting), 0)
        self._waiting.extend(records[:room])
        self._dropped += len(records[room:])

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS)
        if self._waiting or self._unwritten:
            left = len(self._waiting) + self._unwritten.count(b"\n")
            log.error("audit.sink never got %d decisions", left + self._dropped - self._reported)

    def _run(self) -> None:
        while not self._closing.wait(_PAUSE_SECONDS):
            self._drain()
        self._drain()

    def _drain(self) -> None:
        try:
            while self._unwritten or self._waiting:
                self._write_batch()
        except OSError as error:
            if not self._failing:
                log.error("audit.sink can't be written: %s", error.strerror)
            self._failing = True
            return
        self._failing = False
        if lost := self._dropped - self._reported:
            self._reported += lost
            log.error("audit.sink fell behind, and missed %d decisions", lost)

    def _write_batch(self) -> None:
        with contextlib.ExitStack() as stack:
            descriptor = _STANDARD_OUTPUT
            if self._file:  # opened each time, so that it follows any kind of rotation
                stack.callback(os.close, descriptor := self._open(self._file))
            self._unwritten = self._unwritten or b"".join(
                orjson.dumps(event(self._waiting.popleft(), self._labels)) + b"\n"
                for _ in range(min(len(self._waiting), _BATCH))
            )
            stack.enter_context(_alone_on(descriptor))
            while self._unwritten:
                self._unwritten = self._unwritten[os.write(descriptor, self._unwritten) :]

    @staticmethod
    def _open(file: Path) -> int:
        return os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
