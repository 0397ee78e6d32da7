"""The status that a Workload should have, from the one that it has and where its gang stands."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gangline.dialects.core.objects import Condition, parse_timestamp, timestamp
from gangline.dialects.core.store import Store
from gangline.dialects.framework.queue import quantity
from gangline.dialects.schedulers.kueue.admission import checks_for
from gangline.dialects.schedulers.kueue.configuration import WaitForPodsReady, configuration
from gangline.dialects.schedulers.kueue.topology import levels_of, topology_assignment
from gangline.dialects.schedulers.kueue.workload import (
    PENDING,
    REJECTED,
    RETRY,
    CheckState,
    PodSetAssignment,
    ReclaimablePods,
    RequeueState,
    WorkloadAdmission,
    WorkloadObject,
    WorkloadPodSet,
)
from gangline.dialects.schedulers.kueue.workload_spec import Part
from gangline.model import blockers, moves, reasons, stops
from gangline.model.decisions import Assignment, Seat
from gangline.model.policy import Ground
from gangline.model.quota import flavor_meter

_LONGEST_MESSAGE = 1000
_NOT_IN_LINE = (
    blockers.QueueMissing,
    reasons.QueueBroken,
    blockers.QueueClosed,
    reasons.QueueForbidden,
    blockers.Deactivated,
    blockers.Inactive,
    blockers.Invalid,
)
_EVICTIONS = {
    stops.Evicted: "Preempted",
    moves.Moved: "Preempted",
    blockers.Deactivated: "Deactivated",
    stops.TimeUp: "DeactivatedDueToMaximumExecutionTimeExceeded",
    blockers.QueueClosed: "ClusterQueueStopped",
    stops.Stopping: "PodsReadyTimeout",
}


class Ending(NamedTuple):
    """The reason and the message of a Workload's condition `Finished`."""

    reason: str
    message: str


def eviction_reason(stop: reasons.Reason) -> str:
    """Kueue's word for why a job is stopped. What is left are faults of nodes, and drains."""
    return _EVICTIONS.get(type(stop), "NodeFailures")


def eviction_message(stop: reasons.Reason) -> str:
    word = "Preempted" if isinstance(stop, stops.Evicted) else "Stopped"
    return f"{word}, since {stop}"[:_LONGEST_MESSAGE]


class StatusEditor:
    """Edits a copy of a Workload's status. Doing again what it shows already changes nothing."""

    def __init__(self, workload: WorkloadObject, store: Store, now: float) -> None:
        self.status = replace(workload.status)
        self.deactivates = bool(workload.spec.active and self.status.check_in(REJECTED))
        """Whether the Workload's `spec.active` is to be turned off first."""
        self.due = math.inf
        """When time alone will change the status."""
        self._workload, self._store, self._now = workload, store, now

    def finish(self, ending: Ending) -> None:
        self.deactivates = False
        self._set("Finished", True, *ending)

    def wait(self, reason: reasons.Reason | None) -> None:
        """Show that the job has no quota, and why."""
        word = "Inadmissible" if isinstance(reason, _NOT_IN_LINE) else "Pending"
        self._release(word, str(reason or "it is in line"))
        self._requeue()

    def hold(self) -> None:
        self._release("OnHold", "its StatefulSet has no replicas")

    def evict(self, stop: reasons.Reason) -> None:
        status, reason, message = self.status, eviction_reason(stop), eviction_message(stop)
        if (check := status.check_in(RETRY)) and self._workload.spec.active:
            reason, message = "AdmissionCheck", f"{message}: {check.message}"
            pause = min(check.requeue_after_seconds or 0, 2**31)
            self._back_off(status.requeue_state.count if status.requeue_state else None, pause)
        if not status.is_("Evicted"):
            self._set("Evicted", True, reason, message)
        if isinstance(stop, stops.Evicted):
            self._set("Preempted", True, _preemption_reason(stop.ground), message)
        self._set("Requeued", isinstance(stop, stops.Evicted), reason, message)
        self._release("Pending", message)

    def reserve(self, parts: Sequence[Part], assignment: Assignment, since: float) -> None:
        """Show the job's quota, and that it is admitted if its checks are ready."""
        status, sets = self.status, self._workload.spec.pod_sets
        if not status.reservation or _is_outdated(status.reservation, sets):
            by_name = {part.name: part for part in parts}
            assigned = (self._assigned(each, by_name.get(each.name), assignment) for each in sets)
            status.admission = WorkloadAdmission(
                cluster_queue=assignment.queue, pod_set_assignments=tuple(assigned)
            )
        if not status.is_("QuotaReserved"):
            self._requeue()
            for name in ("Evicted", "Preempted"):
                if status.is_(name):
                    self._set(
                        name, False, "QuotaReserved", f"Earlier: {status.condition(name).message}"
                    )
            self._set(
                "QuotaReserved", True, "QuotaReserved", f"It has quota in {assignment.queue}", since
            )
            status.admission_checks = status.admission_checks if assignment.is_quota_only else ()
        if assignment.is_quota_only:
            self._list_checks()
        if not status.is_("Admitted") and not status.check_in(PENDING, RETRY, REJECTED):
            admitted_at = self._now if status.admission_checks else since
            self._set("Admitted", True, "Admitted", "It is admitted", admitted_at)

    def follow_pods(self, parts: Sequence[Part], *, are_ready: bool) -> None:
        known = {each.name: each.count for each in self._workload.spec.pod_sets}
        self.status.reclaimable_pods = tuple(
            ReclaimablePods(name=part.name, count=min(part.succeeded, known[part.name]))
            for part in parts
            if part.succeeded and part.name in known
        )
        if (waits := configuration(self._store).pods_ready) and self.status.is_("Admitted"):
            self._await_pods(waits, are_ready=are_ready)

    def await_replacements(self, *, are_due: bool) -> None:
        name = "WaitingForReplacementPods"
        if are_due:
            self._set(name, True, "PodsFailed", "Some Failed pods need replacement")
        elif self.status.is_(name):
            self._set(name, False, "PodsReady", "No pods need replacement")

    def _await_pods(self, waits: WaitForPodsReady, *, are_ready: bool) -> None:
        """Put a job whose pods stay unready out of line. The engine then stops it."""
        status, before = self.status, self.status.condition("PodsReady")
        recovers = before.status == "True" or before.reason == "WaitForRecovery"
        if are_ready:
            if before.status != "True":
                self._set(
                    "PodsReady", True, "Recovered" if recovers else "Started", "Its pods are ready"
                )
            return
        word = "WaitForRecovery" if recovers else "WaitForStart"
        self._set("PodsReady", False, word, "Not all of its pods are ready")
        since = status.condition("PodsReady" if recovers else "Admitted").last_transition_time
        seconds = waits.recovery_seconds if recovers else waits.seconds
        if not seconds or status.is_("Evicted"):
            return
        if (due := (parse_timestamp(since) or 0) + seconds) > self._now:
            self.due = due
            return
        attempt = ((status.requeue_state and status.requeue_state.count) or 0) + 1
        self.deactivates = not waits.requeuing_strategy.allows(attempt)
        self._back_off(attempt, max(1, waits.requeuing_strategy.pause(attempt)))
        self._set("Evicted", True, "PodsReadyTimeout", "Its pods were not ready in time")

    def _back_off(self, count: int | None, seconds: int) -> None:
        if seconds > 0:
            until = timestamp(math.ceil(self._now + seconds))
            self.status.requeue_state = RequeueState(count=count, requeue_at=until)

    def _requeue(self) -> None:
        """Put the job back in line, once it is active and has waited out its back-off."""
        status, state = self.status, self.status.requeue_state
        if not self._workload.spec.active:
            status.requeue_state = None
            return
        if state and state.requeue_at:
            if (until := parse_timestamp(state.requeue_at) or 0) > self._now:
                self.due = until
                return
            status.requeue_state = RequeueState(count=state.count) if state.count else None
        if (before := status.condition("Requeued")).status == "False":
            word = "Reactivated" if before.reason.startswith("Deactivated") else "BackoffFinished"
            self._set("Requeued", True, word, "It is back in line")

    def _release(self, reason: str, message: str) -> None:
        status = self.status
        self._set("QuotaReserved", False, reason, message)
        if status.is_("Admitted"):
            self._set("Admitted", False, "NoReservation", "It has no quota")
        if status.condition("PodsReady").type:
            self._set("PodsReady", False, "WaitForStart", "Not all of its pods are ready")
        status.admission = None
        status.admission_checks = tuple(map(self._reset, status.admission_checks))

    def _reset(self, check: CheckState) -> CheckState:
        """A check of a job that has lost its quota. Only being deactivated forgives its retries."""
        retries = (check.retry_count or 0) + (check.state == RETRY)
        retries = retries if self._workload.spec.active else 0
        if check.state == PENDING:
            return replace(check, retry_count=retries or None)
        return replace(self._new_check(check.name), retry_count=retries or None)

    def _list_checks(self) -> None:
        status, admission = self.status, self.status.admission
        assert admission
        known = {each.name: each for each in status.admission_checks}
        names = checks_for(admission.cluster_queue, admission.flavors, self._store)
        status.admission_checks = tuple(known.get(name) or self._new_check(name) for name in names)

    def _new_check(self, name: str) -> CheckState:
        return CheckState(name=name, last_transition_time=timestamp(self._now))

    def _assigned(
        self, pod_set: WorkloadPodSet, part: Part | None, assignment: Assignment
    ) -> PodSetAssignment:
        seats = [seat for seat in assignment.seats if part and part.has(seat)]
        count = pod_set.count
        if pod_set.min_count and seats:
            count = min(count, max(len(seats), pod_set.min_count))
        flavors = dict(seats[0].flavors) if seats else {}
        nodes = [seat.node for seat in seats if seat.node]
        return PodSetAssignment(
            name=pod_set.name,
            count=count,
            flavors=flavors,
            resource_usage={name: quantity(name, n) for name, n in _usage(seats, count).items()},
            topology_assignment=topology_assignment(
                levels_of(flavors.values(), self._store), nodes
            ),
        )

    def _set(
        self, name: str, holds: bool, reason: str, message: str, since: float | None = None
    ) -> None:
        """Set a condition. One that changes goes last, where Kueue's clients look for the news."""
        old = self.status.condition(name)
        keeps_time = old.status == str(holds) and old.last_transition_time
        new = Condition(
            type=name,
            status=str(holds),
            reason=reason,
            message=message[:_LONGEST_MESSAGE],
            last_transition_time=keeps_time or timestamp(since or self._now),
        )
        if new != old:
            others = (each for each in self.status.conditions if each.type != name)
            self.status.conditions = (*others, new)


def is_given_other_quota(admission: WorkloadAdmission, assignment: Assignment) -> bool:
    """Whether the checks that were made for this admission say nothing of the job's quota."""
    given = {name for seat in assignment.seats for _, name in seat.flavors}
    return admission.cluster_queue != assignment.queue or not given <= admission.flavors


def _is_outdated(admission: WorkloadAdmission, sets: Sequence[WorkloadPodSet]) -> bool:
    counts = {each.name: each.count for each in admission.pod_set_assignments}
    return any(counts.get(e.name) not in (e.count, None) for e in sets if not e.min_count)


def _usage(seats: Sequence[Seat], count: int) -> Counter[str]:
    """What `count` pods use. Those that have no seat yet are taken to be like the first."""
    usage = Counter[str]()
    for number, seat in enumerate(seats[:count]):
        pods = 1 if number else 1 + max(0, count - len(seats))
        for resource, flavor in seat.flavors:
            usage[resource] += pods * seat.charge.get(flavor_meter(resource, flavor), 0)
    return usage


def _preemption_reason(ground: Ground | None) -> str:
    if ground is Ground.FAIR_SHARE:
        return "InCohortFairSharing"
    return "InClusterQueue" if ground is Ground.PRIORITY else "InCohortReclamation"
