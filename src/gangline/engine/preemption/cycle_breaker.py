"""Ends the rare cycle in which gangs evict each other, each time on a sound ground.

No two grounds undo each other, but three can where queues are measured in different resources. A
cycle needs gangs that both evict and are evicted, so those lose the right after a few rounds.
"""

from gangline.model.facts import GangKey

_ROUNDS = 3
_WEEK = 7 * 86400.0


class CycleBreaker:
    def __init__(self) -> None:
        self._took: dict[GangKey, float] = {}
        """When each gang last evicted, oldest first. It outlives a suspended job's gang."""
        self._rounds: dict[GangKey, int] = {}

    def binds(self, gang: GangKey, now: float) -> bool:
        return self._rounds.get(gang, 0) >= _ROUNDS and now < self._took[gang] + _WEEK

    def record(self, preemptor: GangKey, victims: list[GangKey], now: float) -> None:
        while self._took and self._took[oldest := next(iter(self._took))] + _WEEK <= now:
            del self._took[oldest]
            self._rounds.pop(oldest, None)
        for victim in filter(self._took.__contains__, victims):
            self._rounds[victim] = self._rounds.get(victim, 0) + 1
        self._took.pop(preemptor, None)
        self._took[preemptor] = now
