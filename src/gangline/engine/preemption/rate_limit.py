"""The operator's limit on how many jobs are evicted in an hour."""

import math
from collections import deque
from collections.abc import Iterable

_HOUR = 3600.0


class EvictionRateLimit:
    """Remembers when jobs were evicted in the last hour."""

    def __init__(self, per_hour: int | None) -> None:
        self._per_hour = per_hour
        self._times: deque[float] = deque()

    def recent(self, now: float) -> tuple[float, ...]:
        while self._times and self._times[0] + _HOUR <= now:
            self._times.popleft()
        return tuple(self._times)

    def allows(self, jobs: int, now: float) -> bool:
        if self._per_hour is None or not jobs:
            return True
        return len(self.recent(now)) + jobs <= self._per_hour

    def next_opening(self) -> float:
        """When the oldest eviction stops counting."""
        return self._times[0] + _HOUR if self._times else math.inf

    def record(self, times: Iterable[float]) -> None:
        if self._per_hour is not None:
            self._times = deque(sorted([*self._times, *times]))
