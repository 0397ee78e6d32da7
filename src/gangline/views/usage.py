"""GPU-hours, from history."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from gangline.dialects.core.objects import timestamp
from gangline.model.facts import Gang, GangKey, Namespace, Node, Pod, PodGone
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.sizes import gpus_of
from gangline.records.history import BEAT_SECONDS, History, Step

COLUMNS = ("queue", "namespace", "model")


class Gap(Struct, frozen=True):
    """A stretch of time that the history does not cover."""

    start: str
    end: str
    seconds: float


class Usage(Struct, frozen=True):
    """The answer of `gangline usage`."""

    since: str
    until: str
    rows: list[dict[str, str | float]]
    gpu_hours: float
    gaps: list[Gap]
    notes: list[str]


class _Stay(NamedTuple):
    """A pod's time on its GPUs, not yet charged. `payer` has a value for each of `COLUMNS`."""

    since: float
    gpus: float
    payer: tuple[str, str, str]


def usage(history: History, since: float | None, until: float | None, by: Sequence[str]) -> Usage:
    """Add up GPU-hours by the columns `by`. The period is by default all that was recorded."""
    meter = _Meter(since or 0, until or math.inf)
    gaps = []
    times: list[float] = []  # The times of the first step and of the latest.
    for step in history.steps():
        meter.take(step, is_first=not times)
        times = [times[0] if times else step.at, step.at]
        if step.unseen_since is not None:
            gaps.append((step.unseen_since, step.at))
    meter.close(times[1])
    if since is None:
        since = min(times[0], until or times[0])
    until = until or max(times[1], since)
    # A shorter silence at the end is no gap: the history's next line is just not written yet.
    if until > times[1] + 2 * BEAT_SECONDS:
        gaps.append((times[1], until))
    gaps = [(max(a, since), min(b, until)) for a, b in ((since, times[0]), *gaps)]
    totals: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for payer, seconds in meter.seconds.items():
        totals[tuple(payer[COLUMNS.index(column)] for column in by)] += seconds / 3600
    return Usage(
        timestamp(since),
        timestamp(until),
        [{**dict(zip(by, key, strict=True)), "gpu_hours": totals[key]} for key in sorted(totals)],
        sum(totals.values()),
        [Gap(timestamp(start), timestamp(end), end - start) for start, end in gaps if end > start],
        history.notes,
    )


class _Meter:
    """Adds up GPU-seconds, charging each pod from its bind until it ends or is gone.

    For a pod that started or ended in a gap of the history, the pod's own timestamps count.
    """

    def __init__(self, since: float, until: float) -> None:
        self.seconds: defaultdict[tuple[str, str, str], float] = defaultdict(float)
        self._since, self._until = since, until
        self._nodes: dict[str, Node] = {}
        self._queues: dict[GangKey | str, str] = {}
        self._stays: dict[str, _Stay] = {}
        self._ended: set[str] = set()

    def take(self, step: Step, *, is_first: bool) -> None:
        for record in step.changes:
            match record:
                case Node():
                    self._nodes[record.name] = record
                case Gang():
                    self._queues[record.key] = record.terms.queue
                case Namespace():
                    self._queues[record.name] = record.queue
        earliest = step.at if is_first else step.unseen_since or step.at
        for record in step.changes:
            if isinstance(record, PodGone):
                self._charge(record.uid, earliest)
                self._ended.discard(record.uid)
            elif isinstance(record, Pod) and record.node and record.uid not in self._ended:
                self._see(record, earliest, step.at)

    def close(self, at: float) -> None:
        for uid in list(self._stays):
            self._charge(uid, at)

    def _see(self, pod: Pod, earliest: float, now: float) -> None:
        def within(time: float | None) -> float:
            return now if time is None else min(max(time, earliest), now)

        node = self._nodes.get(pod.node or "")
        if pod.uid not in self._stays and (gpus := gpus_of(pod.shape, node)):
            queue = self._queues.get(pod.gang or "") or self._queues.get(pod.namespace)
            payer = queue or DEFAULT_QUEUE, pod.namespace, (node and node.gpu_model) or "unknown"
            self._stays[pod.uid] = _Stay(
                within(max(pod.tenure.started or 0, pod.created)), gpus, payer
            )
        if pod.finished:
            self._charge(pod.uid, within(pod.ending.at if pod.ending else None))
            self._ended.add(pod.uid)

    def _charge(self, uid: str, end: float) -> None:
        stay = self._stays.pop(uid, None)
        if stay and (seconds := min(end, self._until) - max(stay.since, self._since)) > 0:
            self.seconds[stay.payer] += stay.gpus * seconds
