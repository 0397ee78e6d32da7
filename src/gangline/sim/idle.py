"""Plays Prometheus's part: says when a simulated gang's GPUs are idle, and adds that up."""

import math
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

from gangline.model.decisions import Stop
from gangline.model.facts import GangKey, GpusIdle, Pod
from gangline.model.policy import Ground
from gangline.model.stops import Evicted

Spells = Sequence[tuple[float, float]]
"""When a pod's GPUs are idle: pairs of a start and an end, in seconds from the pod's start."""


def idle_from(seconds: float) -> Spells:
    """The spells of a pod that works for this long, and then never again."""
    return [(seconds, math.inf)] if seconds < math.inf else ()


def is_for_idleness(stop: Stop) -> bool:
    return isinstance(stop.reason, Evicted) and stop.reason.ground is Ground.IDLE


class _Held(NamedTuple):
    """A running pod's GPUs, with its spells in the simulation's time."""

    gpus: float
    spells: Spells


class IdleGpus:
    """A gang is idle while all of its pods that have GPUs are, as in `serve`."""

    def __init__(self) -> None:
        self._held: dict[GangKey, dict[str, _Held]] = {}
        self._idlers: set[GangKey] = set()
        """The running gangs that have had a pod with spells. No other is ever looked at."""
        self._due: list[tuple[float, GangKey]] = []
        self._idle: dict[GangKey, tuple[float, float]] = {}
        """For each idle gang: up to when it has been counted, and its GPUs."""
        self._counted = 0.0

    @property
    def deadline(self) -> float:
        """When `changes` is next due."""
        while self._due and self._due[0][1] not in self._idlers:
            heappop(self._due)
        return self._due[0][0] if self._due else math.inf

    def gpu_seconds(self, now: float) -> float:
        return self._counted + sum(gpus * (now - at) for at, gpus in self._idle.values())

    def start(self, pod: Pod, gpus: float, spells: Spells, began: float, now: float) -> None:
        """The spells count from `began`, which is not `now` if the pod resumes saved work."""
        if not (pod.gang and gpus):
            return
        own = [(began + start, began + end) for start, end in spells]
        self._held.setdefault(pod.gang, {})[pod.uid] = _Held(gpus, own)
        if own:
            self._idlers.add(pod.gang)
        self._review(pod.gang, now)

    def end(self, pod: Pod, now: float) -> None:
        if pod.gang and (held := self._held.get(pod.gang)) and held.pop(pod.uid, None):
            self._review(pod.gang, now)
            if not held:
                del self._held[pod.gang]

    def changes(self, now: float) -> Iterator[GpusIdle]:
        """The facts that are due."""
        due = set()
        while self._due and self._due[0][0] <= now:
            due.add(heappop(self._due)[1])
        for gang in sorted(due):
            yield GpusIdle(gang, self._judge(gang, now))

    def _review(self, gang: GangKey, now: float) -> None:
        if gang in self._idlers:
            heappush(self._due, (now, gang))

    def _judge(self, gang: GangKey, now: float) -> float | None:
        """Count the gang's idleness so far, and plan the next look. Returns since when it is."""
        counted_until, gpus = self._idle.pop(gang, (now, 0.0))
        self._counted += gpus * (now - counted_until)
        if not (pods := self._held.get(gang, {}).values()):
            self._idlers.discard(gang)
            return None
        edges = (edge for pod in pods for spell in pod.spells for edge in spell if edge > now)
        if (edge := min(edges, default=math.inf)) < math.inf:
            heappush(self._due, (edge, gang))
        since = max(
            min((start for start, end in pod.spells if start <= now < end), default=math.inf)
            for pod in pods
        )
        if since == math.inf:
            return None
        self._idle[gang] = now, sum(pod.gpus for pod in pods)
        return since
