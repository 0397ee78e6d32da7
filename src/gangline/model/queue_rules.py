"""The rules of a shared cluster that a queue may add to its quota. Each is off unless it is set."""

import math
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from gangline.model.quota import Charge

ANY_USER = "*"
GROUP = "group:"
"""Marks a key of `Queue.per_user` as a group, whose members share its limits."""


class Period(StrEnum):
    """How often a budget is renewed: on Monday or on the first of the month, at 00:00 UTC."""

    WEEK = "Week"
    MONTH = "Month"

    def around(self, time: float) -> tuple[float, float]:
        """The start and the end of the period that has this time in it."""
        day = datetime.fromtimestamp(time, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
        if self is Period.WEEK:
            start = day - timedelta(days=day.weekday())
            end = start + timedelta(days=7)
        else:
            start = day.replace(day=1)
            end = (start + timedelta(days=31)).replace(day=1)
        return start.timestamp(), end.timestamp()


def format_moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"


class WhenSpent(StrEnum):
    """What new jobs do once a budget is spent."""

    WAIT = "Wait"
    PREEMPTIBLE = "Preemptible"
    """They run on idle GPUs, and give way to any job that has budget."""


class GpuBudget(Struct, frozen=True):
    """The GPU-hours that may be used in each period."""

    gpu_hours: float
    period: Period
    when_spent: WhenSpent = WhenSpent.WAIT


class UserLimits(Struct, frozen=True):
    """What one user may have of a queue, with the queues below it."""

    cap: Charge = {}
    """The meter `JOBS` limits how many of the user's jobs run at once."""
    budget: GpuBudget | None = None


class AllowedProtection(StrEnum):
    """How far a queue's jobs may protect themselves from eviction. The strictest comes last."""

    ANY = "Any"
    WITHIN_GUARANTEE = "WithinGuarantee"
    NONE = "None"


class AdvanceReservation(Struct, frozen=True):
    """GPUs that are kept for a queue between two times."""

    start: float
    end: float
    gpus: int
    gpu_model: str = ""
    """Empty if any model will do."""


class IdleAction(StrEnum):
    """What becomes of a job whose GPUs stay idle."""

    REPORT = "Report"
    EVICT = "Evict"


class IdleRule(Struct, frozen=True):
    """How long a job may hold GPUs without using them, and what happens then."""

    after: float = math.inf
    action: IdleAction = IdleAction.REPORT
