"""What a gang's turn can come to. An action returns one, and `wakeups.py` acts on it."""

import math
from dataclasses import dataclass
from typing import TypeAlias

from gangline.engine.gangs.gang import GangState
from gangline.engine.pending.queue import NEVER, RequeueWhen
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import Request
from gangline.model.reasons import Reason


@dataclass(frozen=True, slots=True)
class Started:
    """The gang has got room for its minimum."""


@dataclass(frozen=True, slots=True)
class Whole:
    """The gang lacks nothing of its minimum."""


@dataclass(frozen=True, slots=True)
class Grew:
    """Some of the gang's elastic pods were placed, which may have let more of them in."""


@dataclass(frozen=True, slots=True)
class Deferred:
    """The gang has got all that it is owed for now. Its other elastic pods go after all starts."""

    retry_preemption_at: float = math.inf


@dataclass(frozen=True, slots=True)
class Preempted:
    """Victims were stopped for the gang, which is now nominated for their room."""

    retry_preemption_at: float


@dataclass(frozen=True, slots=True)
class Stopped:
    """The gang was told to stop."""


@dataclass(slots=True)
class Refused:
    """The gang's unplaced pods wait."""

    reason: Reason | None
    requeue_when: RequeueWhen = NEVER
    request: Request | None = None
    """What the gang waits in line for, if it may later be able to preempt for that."""
    holds_up_others: bool = False
    """Whether the gang keeps its reservations, and its place at the head of its queue."""
    retry_preemption_at: float = math.inf
    """When time alone may give a preemptor more victims."""
    wants: tuple[Request, ...] = ()
    """What the gang was refused: each way to its minimum, or one of each kind of elastic pod."""
    only_request: Request | None = None
    """What a pending gang asked for, if that is the one way in which it could start."""


Outcome: TypeAlias = Started | Whole | Grew | Deferred | Preempted | Stopped | Refused


def next_step(gang: GangState, outcome: Outcome) -> Step | None:
    """The step in which the gang has another turn in this same pass, if it has one."""
    match outcome:
        case Started() if gang.holds.on_nodes:
            return Step.REPAIR  # The holds' time may be running already.
        case Started() | Whole() | Grew() if gang.has_unplaced:
            return gang.growth_step
        case Deferred():
            return Step.GROW
        case Preempted():
            return Step.REPAIR if gang.run else Step.NOMINATED
    return None
