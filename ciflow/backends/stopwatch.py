"""Sharing a run's time out to the units that spent it, though batches mix them and steps overlap."""

import time
from collections import defaultdict
from collections.abc import Sequence

_LEAST_WEIGHT = 1e-6


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        """By unit."""
        self._last = time.monotonic()

    def charge(self, unit: str) -> None:
        """With the time since the last charge."""
        self.seconds[unit] += self._lap()

    def share(self, units: Sequence[str], weights: Sequence[float | None]) -> None:
        """Divides the time since the last charge. Where no weight is known, the shares are equal."""
        known = [weight or _LEAST_WEIGHT for weight in weights]
        rate = self._lap() / sum(known)
        for unit, weight in zip(units, known, strict=True):
            self.seconds[unit] += rate * weight

    def _lap(self) -> float:
        before, self._last = self._last, time.monotonic()
        return self._last - before
