"""The fields of Gangline's Queue that hold a shared cluster's rules."""

import math

from gangline.dialects.core.objects import Fields, Json, Quantities, parse_timestamp, timestamp
from gangline.dialects.core.parsing import choose
from gangline.dialects.framework.queue import at_least, read_amounts
from gangline.errors import InputError
from gangline.model.decisions import QueueStatus
from gangline.model.quantity import parse_duration
from gangline.model.queue_rules import (
    AdvanceReservation,
    GpuBudget,
    IdleAction,
    IdleRule,
    Period,
    UserLimits,
    WhenSpent,
)
from gangline.model.quota import JOBS

_MOST_BUDGETS = 256


class BudgetSpec(Fields, forbid_unknown_fields=True):
    """A Queue's `spec.budget`, or that of each of its users."""

    gpu_hours: float
    period: str
    when_spent: str = WhenSpent.WAIT.value

    def read(self) -> GpuBudget:
        if not 0 <= self.gpu_hours < math.inf:
            message = f"gpuHours is {self.gpu_hours:g}; give a number from 0 up"
            raise InputError(message, value=self.gpu_hours)
        period, when_spent = choose(Period, self.period), choose(WhenSpent, self.when_spent)
        return GpuBudget(self.gpu_hours, period, when_spent)


class PerUserSpec(Fields, forbid_unknown_fields=True):
    """A Queue's `spec.perUser`."""

    cap: Quantities = {}
    max_running_jobs: int | None = None
    budget: BudgetSpec | None = None

    def read(self) -> UserLimits:
        cap = read_amounts(self.cap)
        if self.max_running_jobs is not None:
            cap[JOBS] = at_least(0, "perUser.maxRunningJobs", self.max_running_jobs)
        return UserLimits(cap, self.budget.read() if self.budget else None)


class ReservationSpec(Fields, forbid_unknown_fields=True):
    """One entry of a Queue's `spec.reservations`."""

    start: str
    end: str
    gpus: int
    gpu_model: str = ""

    def read(self) -> AdvanceReservation:
        start, end = _time("start", self.start), _time("end", self.end)
        if end <= start:
            message = f"a reservation ends at {self.end}, which is not after its start"
            raise InputError(message, value=self.end)
        return AdvanceReservation(start, end, at_least(1, "gpus", self.gpus), self.gpu_model)


class IdleSpec(Fields, forbid_unknown_fields=True):
    """A Queue's `spec.idle`."""

    after: str
    action: str = IdleAction.REPORT.value

    def read(self) -> IdleRule:
        return IdleRule(parse_duration(self.after), choose(IdleAction, self.action))


def rules_status(status: QueueStatus) -> Json:
    """The fields of a Queue's status that say where its budgets and reservations stand."""
    budgets = [
        {"user": each.user, "gpuHoursUsed": round(each.used, 2), "renews": timestamp(each.renews)}
        for each in status.budgets[:_MOST_BUDGETS]
    ]
    reservations = [
        {
            "start": timestamp(each.reservation.start),
            "end": timestamp(each.reservation.end),
            "nodes": list(each.nodes),
            "problem": each.problem,
        }
        for each in status.reservations
    ]
    return {"budgets": budgets or None, "reservations": reservations or None}


def _time(name: str, text: str) -> float:
    if (time := parse_timestamp(text)) is None:
        message = f"a reservation's {name} is {text!r}; write it like 2027-03-01T09:00:00Z"
        raise InputError(message, value=text)
    return time
