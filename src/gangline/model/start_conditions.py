"""What a job asks to wait for before it gets in line: other jobs, a time, or its release."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from gangline.model.quantity import counted
from gangline.model.queue_rules import format_moment
from gangline.model.reasons import Reason


class JobEnding(StrEnum):
    """How a job has ended. The scheduler's ConfigMap stores these words."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    UNKNOWN = "unknown"
    """The job was deleted while nobody watched, and may have finished before that."""

    @property
    def in_words(self) -> str:
        if self is JobEnding.UNKNOWN:
            return "was deleted before the scheduler saw how it ended"
        return "was cancelled" if self is JobEnding.CANCELLED else f"has {self}"


class Until(StrEnum):
    """What a job waits for another to do."""

    SUCCEED = "succeed"
    END = "end"
    FAIL = "fail"

    def is_met_by(self, ending: JobEnding) -> bool:
        if self is Until.FAIL:  # As in Slurm's afternotok, a cancelled job counts as failed.
            return ending in (JobEnding.FAILED, JobEnding.CANCELLED)
        return self is Until.END or ending is JobEnding.SUCCEEDED


class Prerequisite(NamedTuple):
    """One job, in the same namespace, that another waits for."""

    job: str
    until: Until


class Begin(Struct, frozen=True):
    """A job's earliest start."""

    seconds: float
    is_date: bool = True
    """Whether the seconds count from 1970. Otherwise they count from the job's submission."""


class Held(Reason, frozen=True):
    """Somebody has asked that the job not start."""

    def __str__(self) -> str:
        return "it is held, and will not start until it is released"


class BeginTime(Reason, frozen=True):
    """The job's earliest start has not come."""

    date: float

    def __str__(self) -> str:
        return f"it is set to begin at {format_moment(self.date)}"


class Dependency(Reason, frozen=True):
    """The job waits for others, which may still end as it needs."""

    job: str
    until: Until
    others: int = 0

    def __str__(self) -> str:
        others = f", and on {counted(self.others, 'more job')}" if self.others else ""
        return f"it depends on {self.job}, which has yet to {self.until}{others}"


class DependencyNeverSatisfied(Reason, frozen=True):
    """A job that this one waits for has ended in the wrong way or, with no `ending`, is stuck."""

    job: str
    until: Until
    ending: JobEnding | None = None

    def __str__(self) -> str:
        fate = self.ending.in_words if self.ending else "cannot start either"
        return f"it needs {self.job} to {self.until}, and {self.job} {fate}"


class DependencyCycle(Reason, frozen=True):
    """The job waits for itself, by way of `length` jobs. The first few of those are `jobs`."""

    jobs: tuple[str, ...]
    length: int

    def __str__(self) -> str:
        if not self.length:
            return "it depends on itself"
        steps = [*self.jobs]
        if self.length > len(steps):
            steps.append(counted(self.length - len(steps), "more job"))
        return f"its dependencies form a cycle: it comes after {', after '.join(steps)}, after it"


IMPOSSIBLE = DependencyNeverSatisfied, DependencyCycle
"""The reasons that last until somebody runs a job again, or edits one."""
