"""Ends the rare cycle in which gangs evict each other, each time on a sound ground.

No two grounds undo each other, but three can where queues are measured in different resources. A
cycle needs gangs that both evict and are evicted. After a few rounds such a gang may only reclaim,
and only from jobs that will not be within a guarantee. If even that goes on, it may once an hour.
"""

import math
from collections.abc import Iterable

from gangline.model import replace
from gangline.model.facts import GangKey
from gangline.model.memory import Preemptions

_ROUNDS = 3
_ROUNDS_BEFORE_PAUSE = 10
_PAUSE = 3600.0
_WEEK = 7 * 86400.0

# The memory is saved in one ConfigMap, and a cycle's gangs are among the latest to have evicted.
_MOST_REMEMBERED = 500


class CycleBreaker:
    """Counts how often each gang that has evicted others was evicted itself."""

    def __init__(self) -> None:
        self._preemptors: dict[GangKey, Preemptions] = {}
        """By the time of their last eviction. An entry outlives a suspended job's gang."""

    def is_in_cycle(self, gang: GangKey, now: float) -> bool:
        known = self._preemptors.get(gang)
        return bool(known and known.rounds >= _ROUNDS and now < known.last + _WEEK)

    def paused_until(self, gang: GangKey) -> float:
        """Until when the gang may evict nobody."""
        known = self._preemptors.get(gang)
        return known.last + _PAUSE if known and known.rounds >= _ROUNDS_BEFORE_PAUSE else -math.inf

    def record(self, preemptor: GangKey, victims: list[GangKey], now: float) -> None:
        known = self._preemptors
        while known and known[oldest := next(iter(known))].last + _WEEK <= now:
            del known[oldest]
        for victim in filter(known.__contains__, victims):
            known[victim] = replace(known[victim], rounds=known[victim].rounds + 1)
        known[preemptor] = replace(known.pop(preemptor, Preemptions(preemptor, now)), last=now)

    def remembered(self) -> tuple[Preemptions, ...]:
        return tuple(self._preemptors.values())[-_MOST_REMEMBERED:]

    def recall(self, earlier: Iterable[Preemptions]) -> None:
        self._preemptors = {each.gang: each for each in earlier}
