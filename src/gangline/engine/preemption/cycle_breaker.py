"""Ends the rare cycle in which gangs evict each other, each time on a sound ground.

No two grounds undo each other, but three can where queues are measured in different resources. A
cycle needs gangs that both evict and are evicted, so those lose the right after a few rounds.
"""

from gangline.model.facts import GangKey

_ROUNDS = 3
_WEEK = 7 * 86400.0


class CycleBreaker:
    """Counts how often each gang that has evicted others was evicted itself."""

    def __init__(self) -> None:
        self._last_preempted: dict[GangKey, float] = {}
        """When each gang last evicted, oldest first. This outlives a suspended job's gang."""
        self._rounds: dict[GangKey, int] = {}

    def forbids_preempting(self, gang: GangKey, now: float) -> bool:
        return self._rounds.get(gang, 0) >= _ROUNDS and now < self._last_preempted[gang] + _WEEK

    def record(self, preemptor: GangKey, victims: list[GangKey], now: float) -> None:
        while (
            self._last_preempted
            and self._last_preempted[oldest := next(iter(self._last_preempted))] + _WEEK <= now
        ):
            del self._last_preempted[oldest]
            self._rounds.pop(oldest, None)
        for victim in filter(self._last_preempted.__contains__, victims):
            self._rounds[victim] = self._rounds.get(victim, 0) + 1
        self._last_preempted.pop(preemptor, None)
        self._last_preempted[preemptor] = now
