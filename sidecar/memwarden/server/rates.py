"""Rate limits, by the generic cell rate algorithm: one number for each recent caller."""

from collections.abc import Hashable

_FEWEST_SWEPT = 1024


class Rate:
    def __init__(self, per_second: float, burst_seconds: float) -> None:
        self._interval = 1 / per_second
        self._tolerance = max(burst_seconds - self._interval, 0.0)
        self._paid_until: dict[Hashable, float] = {}
        self._sweep_at = _FEWEST_SWEPT

    def __len__(self) -> int:
        return len(self._paid_until)

    def delay(self, who: Hashable, now: float) -> float:
        """How long until `who` may call. 0 means now."""
        early = self._paid_until.get(who, now) - self._tolerance - now
        return early if early > 1e-9 else 0.0

    def spend(self, who: Hashable, now: float, calls: int = 1) -> None:
        """More than is saved up becomes a debt, so that a batch of any legal size can pass."""
        self._paid_until[who] = max(self._paid_until.get(who, now), now) + calls * self._interval
        if len(self._paid_until) >= self._sweep_at:
            self._paid_until = {k: until for k, until in self._paid_until.items() if until > now}
            self._sweep_at = max(_FEWEST_SWEPT, 2 * len(self._paid_until))
