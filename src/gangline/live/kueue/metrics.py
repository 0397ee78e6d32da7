"""Kueue's own series, for the dashboards and alerts that a cluster has already."""

from collections.abc import Iterator
from contextlib import suppress

from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gangline.dialects.core.objects import Json, Kind, Object, parse_timestamp
from gangline.dialects.core.store import Store
from gangline.dialects.framework.queue import WithStatus
from gangline.dialects.schedulers.kueue.objects import (
    CLUSTER_QUEUE,
    CONTROLLER,
    LOCAL_QUEUE,
    ClusterQueueObject,
)
from gangline.dialects.schedulers.kueue.workload import WorkloadObject, WorkloadStatus
from gangline.errors import InputError
from gangline.model.quantity import parse_milli

_BUCKETS = (1, *(2.5 * 2**power for power in range(13)))
_Sample = tuple[str, dict[str, str], float]


class _Tally:
    """The counters and histograms of one kind of queue."""

    def __init__(self, prefix: str, *labels: str) -> None:
        def counter(name: str, meaning: str, *more: str) -> Counter:
            return Counter(
                prefix + name, meaning, (*labels, "priority_class", *more), registry=None
            )

        def histogram(name: str, meaning: str) -> Histogram:
            names = *labels, "priority_class"
            return Histogram(
                f"{prefix}{name}_wait_time_seconds", meaning, names, buckets=_BUCKETS, registry=None
            )

        self.labels = labels
        self.reserved = counter("quota_reserved_workloads", "Workloads given quota")
        self.admitted = counter("admitted_workloads", "Workloads admitted")
        self.finished = counter("finished_workloads", "Workloads finished")
        self.evicted = counter("evicted_workloads", "Workloads evicted", "reason")
        self.quota_wait = histogram("quota_reserved", "The wait in line for quota")
        self.admission_wait = histogram("admission", "The wait in line for admission")
        self.checks_wait = histogram("admission_checks", "The wait from quota to admission")
        self.all: tuple[Counter | Histogram, ...] = (
            *(self.reserved, self.admitted, self.finished, self.evicted),
            *(self.quota_wait, self.admission_wait, self.checks_wait),
        )

    def count(
        self, queue: tuple[str, ...], workload: WorkloadObject, status: WorkloadStatus
    ) -> None:
        before, labels = workload.status, (*queue, workload.spec.priority_class)

        def time_of(condition: str) -> float:
            return parse_timestamp(status.condition(condition).last_transition_time) or 0.0

        in_line_since = max(workload.metadata.created, time_of("Requeued"))
        if status.is_("QuotaReserved") and not before.is_("QuotaReserved"):
            self.reserved.labels(*labels).inc()
            self.quota_wait.labels(*labels).observe(
                max(0, time_of("QuotaReserved") - in_line_since)
            )
        if status.is_("Admitted") and not before.is_("Admitted"):
            self.admitted.labels(*labels).inc()
            self.admission_wait.labels(*labels).observe(max(0, time_of("Admitted") - in_line_since))
            if status.admission_checks:
                self.checks_wait.labels(*labels).observe(
                    time_of("Admitted") - time_of("QuotaReserved")
                )
        if status.is_("Evicted") and not before.is_("Evicted"):
            self.evicted.labels(*labels, status.condition("Evicted").reason).inc()
        if status.is_("Finished") and not before.is_("Finished"):
            self.finished.labels(*labels).inc()

    def forget(self, *queue: str) -> None:
        for each in self.all:
            each.remove_by_labels(dict(zip(self.labels, queue, strict=True)))


class KueueMetrics(Collector):
    """The gauges are read from the queues' objects, so they agree with what `kubectl` shows."""

    def __init__(self, store: Store) -> None:
        self.is_on = False
        """Whether to show anything. Only the leader does, and only if it is asked to."""
        self._store = store
        self._of_cluster_queues = _Tally("kueue_", "cluster_queue")
        self._of_local_queues = _Tally("kueue_local_queue_", "namespace", "name")

    def count(self, workload: WorkloadObject, status: WorkloadStatus) -> None:
        """Count what has happened to a Workload that has just been given this status."""
        if self.is_on and (admission := status.admission or workload.status.admission):
            self._of_cluster_queues.count((admission.cluster_queue,), workload, status)
            own = workload.metadata.namespace, workload.spec.queue_name
            self._of_local_queues.count(own, workload, status)

    def forget(self, kind: Kind, queue: Object) -> None:
        if kind is CLUSTER_QUEUE:
            self._of_cluster_queues.forget(queue.metadata.name)
        elif kind is LOCAL_QUEUE:
            self._of_local_queues.forget(queue.metadata.namespace, queue.metadata.name)

    def collect(self) -> Iterator[Metric]:
        if not self.is_on or CONTROLLER in self._store.other_schedulers:
            return
        for each in (*self._of_cluster_queues.all, *self._of_local_queues.all):
            yield from each.collect()
        gauges: dict[str, GaugeMetricFamily] = {}
        for kind, samples in ((CLUSTER_QUEUE, _of_cluster_queue), (LOCAL_QUEUE, _of_local_queue)):
            for queue in list(self._store.all(kind)):
                # Others may have written any status, and it harms only its own queue's series.
                with suppress(InputError, KeyError, TypeError, ValueError, AttributeError):
                    for name, labels, value in (
                        samples(queue) if isinstance(queue, WithStatus) else ()
                    ):
                        family = gauges.setdefault(name, GaugeMetricFamily(name, "As in Kueue"))
                        family.add_sample(name, labels, float(value))
        yield from gauges.values()


def _of_cluster_queue(queue: WithStatus) -> Iterator[_Sample]:
    assert isinstance(queue, ClusterQueueObject)
    own, prefix = {"cluster_queue": queue.metadata.name}, "kueue_cluster_queue_"
    yield from _counts("kueue_", own, queue.status)
    state = "active" if _is_active(queue.status) else "pending"
    for each in ("pending", "active", "terminating"):
        yield prefix + "status", own | {"status": each}, each == state
    own = own | {"cohort": queue.spec.parent}
    yield (
        prefix + "weighted_share",
        own,
        queue.status.get("fairSharing", {}).get("weightedShare", 0),
    )
    yield from _use(prefix, own, queue.status)
    for flavor in (flavor for group in queue.spec.resource_groups for flavor in group.flavors):
        for quota in flavor.resources:
            for bound in ("nominal_quota", "borrowing_limit", "lending_limit"):
                amount = getattr(quota, bound)
                labels = own | {"flavor": flavor.name, "resource": quota.name}
                yield prefix + bound, labels, float("inf") if amount is None else _number(amount)


def _of_local_queue(queue: WithStatus) -> Iterator[_Sample]:
    own = {"name": queue.metadata.name, "namespace": queue.metadata.namespace}
    prefix, is_active = "kueue_local_queue_", _is_active(queue.status)
    yield from _counts(prefix, own, queue.status)
    for each in ("True", "False", "Unknown"):
        yield prefix + "status", own | {"active": each}, each == str(is_active)
    yield from _use(prefix, own, queue.status)


def _counts(prefix: str, own: dict[str, str], status: Json) -> Iterator[_Sample]:
    """A job that waits has been tried already, which Kueue calls inadmissible."""
    yield prefix + "pending_workloads", own | {"status": "active"}, 0
    yield (
        prefix + "pending_workloads",
        own | {"status": "inadmissible"},
        status.get("pendingWorkloads", 0),
    )
    for word in ("reserving", "admitted"):
        if f"{word}Workloads" in status:
            yield f"{prefix}{word}_active_workloads", own, status[f"{word}Workloads"]


def _use(prefix: str, own: dict[str, str], status: Json) -> Iterator[_Sample]:
    usage = status.get("flavorsUsage") or status.get("flavorUsage", ())
    for name, flavors in (("reservation", status.get("flavorsReservation", ())), ("usage", usage)):
        for flavor in flavors:
            for each in flavor["resources"]:
                labels = own | {"flavor": str(flavor["name"]), "resource": str(each["name"])}
                yield f"{prefix}resource_{name}", labels, _number(each["total"])


def _is_active(status: Json) -> bool:
    return any((c["type"], c["status"]) == ("Active", "True") for c in status.get("conditions", ()))


def _number(quantity: str | float) -> float:
    return parse_milli(quantity) / 1000
