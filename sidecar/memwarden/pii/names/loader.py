"""Loads the model in the background, once, and only when it is asked for."""

import logging
import threading
import time
from concurrent.futures import Future
from importlib.util import find_spec
from typing import TYPE_CHECKING

from memwarden.core.errors import SetupError

if TYPE_CHECKING:
    from memwarden.pii.names.tagger import Tagger


log = logging.getLogger(__name__)

_EXTRA = ("onnx", "safetensors")
_RETRY_SECONDS = 10.0


class ModelLoader:
    def __init__(self, name_or_folder: str) -> None:
        self._name = name_or_folder
        self._lock = threading.Lock()
        self._attempt: Future[None] | None = None
        self._retry_at: float | None = None
        self._problem = ""
        self._tagger: Tagger

    def start(self) -> Future[None]:
        """A failure stands for a while, so that refused calls don't each ask the hub again."""
        with self._lock:
            if self._attempt is None or (self._retry_at and time.monotonic() > self._retry_at):
                self._attempt, self._retry_at = Future(), None
                self._attempt.set_running_or_notify_cancel()  # no one waiter may cancel it
                # A daemon, so that a download doesn't hold up a shutdown.
                threading.Thread(
                    target=self._load, args=(self._attempt,), name="names-model", daemon=True
                ).start()
            return self._attempt

    def tagger(self) -> "Tagger":
        """Blocks until it is loaded."""
        self.start().result()
        return self._tagger

    def _load(self, attempt: Future[None]) -> None:
        try:
            self._tagger = self._open()
        except Exception as error:  # None of the libraries has a base class for its errors.
            problem = str(error)
            if not isinstance(error, SetupError):
                problem = (
                    f"Can't use the names model {self._name}: {' '.join(problem.split())[:300]}. "
                    "Copy it again (with Git LFS, if cloned), or choose another pii.names_model."
                )
            if problem != self._problem:
                log.error("calls that look for names are refused. %s", problem)
            self._problem, self._retry_at = problem, time.monotonic() + _RETRY_SECONDS
            attempt.set_exception(SetupError(problem))
        else:
            log.info("the names model %s is ready", self._name)
            attempt.set_result(None)

    def _open(self) -> "Tagger":
        require_extra()
        if not self._problem:
            log.info("loading the names model %s; a first download can take minutes", self._name)
        from memwarden.pii.names.tagger import Tagger

        return Tagger(self._name)


def require_extra() -> None:
    if not all(find_spec(package) for package in _EXTRA):
        raise SetupError(
            "PERSON, LOCATION and ORGANIZATION need the sidecar's `names` extra: "
            "pip install 'memwarden[names]'"
        )
