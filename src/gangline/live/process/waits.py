"""Counts waits and evictions by queue, for `/metrics`."""

from gangline.live.process import metrics
from gangline.model.decisions import Admit, Bind, Stop
from gangline.model.facts import Gang, GangKey
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.stops import Evicted


class WaitCounter:
    """Counts a wait from a gang's submission, or from its last stop, until it starts."""

    def __init__(self) -> None:
        self._queues: dict[GangKey, str] = {}
        """The gangs that have started. A start that fails and is tried again is no new wait."""
        self._stopped_at: dict[GangKey, float] = {}

    def started(self, start: Bind | Admit, gang: Gang | None, queue: str, now: float) -> None:
        if start.gang in self._queues:
            return
        self._queues[start.gang] = queue
        # A gang is forgotten while it has no pods, but those that it gets are newer than its stop.
        pods = [each.pod for each in start.placements] if isinstance(start, Bind) else []
        since = max(
            gang.created if gang else 0.0,
            min((pod.created for pod in pods), default=0.0),
            self._stopped_at.pop(start.gang, 0.0),
        )
        metrics.WAIT_SECONDS.labels(queue).observe(max(0.0, now - since) if since else 0.0)

    def stopped(self, stop: Stop, now: float) -> None:
        if isinstance(stop.reason, Evicted):
            queues = (self._queues.get(stop.gang), *(pod.tenure.queue for pod in stop.pods))
            queue = next(filter(None, queues), DEFAULT_QUEUE)
            metrics.EVICTIONS.labels(queue, stop.reason.ground or "none").inc()
        if stop.whole:
            self._queues.pop(stop.gang, None)
            self._stopped_at[stop.gang] = now

    def forget(self, key: GangKey) -> None:
        self._queues.pop(key, None)
        self._stopped_at.pop(key, None)
