"""When to look at each gang again, even if no fact comes."""

import math
from heapq import heapify, heappop, heappush

from gangline.model.facts import GangKey


class TimerHeap:
    """Each gang's next timer, earliest first."""

    def __init__(self) -> None:
        self.times: dict[GangKey, float] = {}
        self._heap: list[tuple[float, GangKey]] = []
        """The timers in order. It may still hold times that have been replaced."""

    def set(self, key: GangKey, time: float) -> None:
        if time == math.inf:
            self.times.pop(key, None)
        elif self.times.get(key) != time:
            self.times[key] = time
            heappush(self._heap, (time, key))
            if len(self._heap) > 2 * len(self.times) + 1024:
                self._heap = [(time, key) for key, time in self.times.items()]
                heapify(self._heap)

    def first(self) -> float:
        while self._heap and self.times.get(self._heap[0][1]) != self._heap[0][0]:
            heappop(self._heap)
        return self._heap[0][0] if self._heap else math.inf

    def take_due(self, now: float) -> list[GangKey]:
        due = []
        while self.first() <= now:
            due.append(heappop(self._heap)[1])
            del self.times[due[-1]]
        return due
