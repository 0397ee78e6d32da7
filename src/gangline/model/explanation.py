"""All that can be said about one gang's wait, and how it reads."""

import math
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum

from msgspec import Struct

from gangline.model.decisions import Phase
from gangline.model.facts import GangKey
from gangline.model.predictions import Estimate, Forecast
from gangline.model.quantity import GPU, counted, format_duration
from gangline.model.quota import format_meter, format_part
from gangline.model.reasons import Reason
from gangline.model.start_conditions import DependencyNeverSatisfied

_NAMES_SHOWN = 4


class Holder(Struct, frozen=True):
    """A running job that has some of what the gang needs."""

    namespace: str
    name: str
    queue: str
    gpus: int
    """The GPUs that the job holds, in thousandths."""
    ends: float = math.inf
    protected: bool = False
    """Whether the job is marked as not preemptible."""


class Restraint(StrEnum):
    """What keeps a gang from evicting a job, or enough jobs to start."""

    BUDGET = "a disruption budget forbids it"
    BUDGETS_UNLISTED = "the scheduler cannot list poddisruptionbudgets.policy at the moment"
    CEILING = "the hourly limit on evictions has been reached"
    NOT_PREEMPTIBLE = "it is not preemptible"
    PROTECTED_REPLICA = "it is one of its service's protected replicas"
    TOO_YOUNG = "it has not run for its queue's minimum run time"
    NOT_RECLAIMABLE = "its queue is not reclaimable"
    OUT_OF_REACH = "the rules of this job's queue do not let it evict that one"
    STOP_REFUSED = "the API server has just refused to stop it"
    NO_EVICTION = "eviction is turned off"
    NEVER_PREEMPTS = "its own settings or its queue's forbid it to evict"
    NOT_BORROWED = (
        "evicting borrowers would not make room: the rest is reserved, out of service, or used by "
        "its own queue, by jobs within their guarantees or by other schedulers' pods"
    )


class QuotaUse(Struct, frozen=True):
    """The tightest limit, and how much of it would be in use if the gang started."""

    queue: str
    meter: str
    would_use: int
    limit: int


class FewerPods(Struct, frozen=True, tag=True):
    """A suggestion: the gang would start now with this many pods."""

    pods: int

    def __str__(self) -> str:
        return f"with {counted(self.pods, 'pod')}"


class OtherModel(Struct, frozen=True, tag=True):
    """A suggestion: the gang would start now on this GPU model."""

    model: str

    def __str__(self) -> str:
        return f"on {self.model} GPUs"


class ShorterLimit(Struct, frozen=True, tag=True):
    """A suggestion: the gang would start now with this time limit."""

    seconds: float

    def __str__(self) -> str:
        return f"with a time limit of {format_duration(self.seconds)}"


class Preemptible(Struct, frozen=True, tag=True):
    """A suggestion: the gang would start now if it were marked preemptible."""

    def __str__(self) -> str:
        return "as a preemptible job"


class MovableJobs(Struct, frozen=True, tag=True):
    """A suggestion: the gang would start now if these jobs could be moved to other nodes."""

    names: tuple[str, ...]
    others: int = 0
    """How many more there are in other namespaces."""

    def __str__(self) -> str:
        jobs = [listed(self.names)] if self.names else []
        if self.others:
            jobs.append(f"{counted(self.others, 'job')} outside its namespace")
        return f"if {' and '.join(jobs)}, which would fit elsewhere, were marked movable"


Suggestion = FewerPods | OtherModel | ShorterLimit | Preemptible | MovableJobs


class Explanation(Struct, frozen=True):
    """The full answer of `why` for one gang: its reason, and the context around that."""

    gang: GangKey
    phase: Phase
    reason: Reason | None = None
    quota: QuotaUse | None = None
    position: int | None = None
    """The gang's place in line, from 1, among those that want the same nodes or quota.

    None if it is not in line.
    """
    reserved: tuple[str, ...] = ()
    """The nodes that are reserved for the gang. They should be free by `free_by`."""
    free_by: float = math.inf
    holders: tuple[Holder, ...] = ()
    restraint: Restraint | None = None
    is_within_guarantee: bool = False
    protected: tuple[tuple[Holder, Restraint], ...] = ()
    """The borrowers that the gang could evict to get its guarantee, and what protects each."""
    forecast: Forecast | None = None
    """None if it has not been worked out."""
    predicted_seconds: float | None = None
    """The run time that gives the gang its place in line, in the order `Learned`."""
    suggestions: tuple[Suggestion, ...] = ()
    ends: float = math.inf
    """When a running gang will be stopped."""
    likely_end: Estimate | None = None
    mistake: Reason | None = None
    """What is wrong with a running gang, or with its queue."""
    risk: Reason | None = None
    """What a running gang is warned of: failed hardware, or a stop to come."""
    protection: str = ""
    """Whether a running replica is protected, if its service protects some. It is a sentence."""

    @property
    def estimated_start(self) -> float | None:
        """The start if nothing more arrives and every job runs until its time limit."""
        return self.forecast.by_limits if self.forecast else None

    def details(self, clock: Callable[[float], str], *, discreet: bool) -> Iterator[str]:
        """The sentences that follow the reason. `discreet` names no other namespace's job."""
        if isinstance(reason := self.reason, DependencyNeverSatisfied) and reason.ending:
            yield f"It waits until {reason.job} is run again, or until you cancel it."
        if quota := self.quota:
            use = format_part(quota.meter, quota.would_use, quota.limit)
            yield f"Quota is fine: {quota.queue} would use {use}."
        if self.holders:
            holders = [self._holder(each, clock, discreet) for each in self.holders]
            yield f"What it needs is held by {listed(holders)}."
        if self.protected:
            each = [f"{self._name(job, discreet)}, as {why}" for job, why in self.protected]
            yield f"It is within its queue's guarantee, but cannot evict {'; nor '.join(each)}."
        elif self.restraint and self.is_within_guarantee:
            yield f"It is within its queue's guarantee, but {self.restraint}."
        elif self.restraint:
            yield f"It could start by evicting other jobs, but {self.restraint}."
        if self.position:
            place = "first" if self.position == 1 else f"number {self.position:,}"
            yield f"It is {place} in line.{self._reservation(clock)}"
        if self.position and self.predicted_seconds and self.predicted_seconds < math.inf:
            predicted = format_duration(self.predicted_seconds)
            yield f"Its queue takes short jobs first, and it is predicted to run for {predicted}."
        yield from self._start(clock)
        if self.suggestions:
            yield f"It would start now {', or '.join(map(str, self.suggestions))}."

    def _start(self, clock: Callable[[float], str]) -> Iterator[str]:
        estimate, start = self.forecast and self.forecast.estimate, self.estimated_start
        if estimate and estimate.earlier_jobs is not None:
            yield estimate.sentence("start", clock)
            if start is not None:
                yield f"If every job ran until its time limit, it would start at {clock(start)}."
        elif start is not None:
            yield f"It should start by {clock(start)}."
        elif self.position and self.forecast:
            yield "There is no estimate of its start, as what it waits for is not expected to end."
        elif self.position:
            yield "The line is long, and its start has not been estimated yet."

    def _reservation(self, clock: Callable[[float], str]) -> str:
        if not self.reserved:
            return ""
        verb = "is" if len(self.reserved) == 1 else "are"
        free_by, start = self.free_by, self.estimated_start or math.inf
        free = f", and free by {clock(free_by)}" if free_by < math.inf else ""
        # `free_by` allows for grace periods, and so can come after the estimated start.
        if free and start < free_by and clock(start) != clock(free_by):
            free += " even if their pods are slow to stop"
        return f" {listed(self.reserved)} {verb} reserved for it{free}."

    def _name(self, holder: Holder, discreet: bool) -> str:
        if holder.namespace == self.gang.namespace:
            return holder.name
        return "a job" if discreet else f"{holder.namespace}/{holder.name}"

    def _holder(self, holder: Holder, clock: Callable[[float], str], discreet: bool) -> str:
        facts = [f"queue {holder.queue}"] if holder.queue else []
        if holder.gpus:
            facts.append(format_meter(GPU, holder.gpus))
        facts.append(f"until {clock(holder.ends)}" if holder.ends < math.inf else "no time limit")
        if holder.protected:
            facts.append("not preemptible")
        return f"{self._name(holder, discreet)} ({', '.join(facts)})"


def listed(names: Sequence[str]) -> str:
    """The first few names as a phrase, such as `a, b, c, d and 3 more`."""
    shown = list(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        shown.append(f"{len(names) - _NAMES_SHOWN:,} more")
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))
