"""Why a gang waits, where the cause is one of the rules in `queue_rules.py`."""

from typing import ClassVar

from gangline.model.quantity import counted
from gangline.model.queue_rules import GROUP, GpuBudget, format_moment
from gangline.model.quota import JOBS, format_meter
from gangline.model.reasons import NeverInQuota, OverQuota, Reason


def whose(user: str) -> str:
    """A user, a group, or the jobs of a namespace that name no user, as a phrase."""
    if user.endswith("/"):
        return f"namespace {user.removesuffix('/')}"
    return f"group {user.removeprefix(GROUP)}" if user.startswith(GROUP) else f"user {user}"


class OverUserLimit(OverQuota, frozen=True):
    """Starting the gang would take its user past what one user may have of a queue."""

    user: str

    def __str__(self) -> str:
        more = "one more" if self.meter == JOBS else format_meter(self.meter, self.needed)
        used, limit = (format_meter(self.meter, each) for each in (self.used, self.limit))
        return (
            f"{whose(self.user)} may have {limit} in queue {self.queue}: it has {used}, and this "
            f"job needs {more}"
        )


class NeverInUserLimit(NeverInQuota, frozen=True):
    """The gang alone needs more than one user may have of a queue."""

    user: str

    def __str__(self) -> str:
        return (
            f"it can never fit its user's limit: it needs {format_meter(self.meter, self.needed)}, "
            f"and {whose(self.user)} may have {format_meter(self.meter, self.limit)} in queue "
            f"{self.queue}"
        )


class BudgetSpent(Reason, frozen=True):
    """The GPU-hours of the gang's queue, or of its user in that queue, have been used."""

    queue: str
    user: str
    budget: GpuBudget
    renews: float

    def __str__(self) -> str:
        owner = f"{whose(self.user)} in queue {self.queue}" if self.user else f"queue {self.queue}"
        return (
            f"{owner} has spent its budget of {self.budget.gpu_hours:,g} GPU-hours for this "
            f"{self.budget.period.lower()}; the next begins at {format_moment(self.renews)}"
        )


class PriorityTooHigh(Reason, frozen=True):
    """The gang's priority is higher than its queue allows."""

    queue: str
    priority: int
    most: int

    def __str__(self) -> str:
        return (
            f"its priority is {self.priority:,}, and queue {self.queue} allows {self.most:,} at "
            "most; choose a lower priority class"
        )


class ReservedInAdvance(Reason, frozen=True):
    """The gang would fit, but on nodes that another queue has reserved for a time when it runs."""

    more_nodes_would_help: ClassVar[bool] = True
    numbers_drift: ClassVar[bool] = True

    queue: str
    nodes: int
    start: float
    end: float

    def __str__(self) -> str:
        return (
            f"the room that it needs, on {counted(self.nodes, 'node')}, is reserved for queue "
            f"{self.queue} from {format_moment(self.start)} until {format_moment(self.end)}"
        )
