"""A guardian's health, and the circuit breaker that spares calls the wait for a broken one."""

import logging
import time
from collections.abc import Callable

from memwarden.gate.guardian import BreakerState, GuardianHealth

log = logging.getLogger(__name__)


class Breaker:
    def __init__(
        self, name: str, limit: int, cooldown: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._name = name
        self._limit = limit
        self._cooldown = cooldown
        self._clock = clock
        self._next_trial: float | None = None
        self._streak = self._failures = self._failed_open = 0
        self._healthy = self._answers_pings = True
        self._problem = ""

    def admits(self) -> bool:
        """While it's open, one review in each cooldown goes through as a trial."""
        state = self._state()
        if state is BreakerState.HALF_OPEN:
            self._next_trial = self._clock() + self._cooldown
        return state is not BreakerState.OPEN

    def answered(self) -> None:
        if self._streak >= self._limit:
            log.warning("guardian %s answers again", self._name)
        self._healthy, self._streak, self._next_trial = True, 0, None

    def failed(self, problem: str) -> None:
        log.error("guardian %s %s", self._name, problem)
        self._healthy, self._problem = False, problem
        self._failures += 1
        self._streak += 1
        if self._streak == self._limit:
            log.error("guardian %s keeps failing, so its circuit breaker is open", self._name)
        if self._streak >= self._limit:
            self._next_trial = self._clock() + self._cooldown

    def failed_open(self) -> None:
        self._failed_open += 1

    def ping_answered(self) -> None:
        """The streak stays, so one that answers only pings is cut off again at its next failure."""
        self._healthy = self._answers_pings = True
        self._next_trial = None

    def ping_failed(self, problem: str) -> None:
        """This never opens the breaker: a guardian may lack `ping`, and review all the same."""
        if self._answers_pings:
            log.warning("guardian %s was pinged, and %s", self._name, problem)
        self._healthy = self._answers_pings = False
        self._problem = f"was pinged, and {problem}"

    def health(self) -> GuardianHealth:
        counts = self._failures, self._failed_open
        return GuardianHealth(self._name, self._healthy, self._state(), *counts, self._problem)

    def _state(self) -> BreakerState:
        if self._next_trial is None:
            return BreakerState.CLOSED
        return BreakerState.OPEN if self._clock() < self._next_trial else BreakerState.HALF_OPEN
