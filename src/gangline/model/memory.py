"""The little that the engine knows and cannot read back from the cluster."""

import math

from msgspec import Struct

from gangline.model.facts import GangKey
from gangline.model.moves import MovedGang
from gangline.model.predictions import Accuracy, Expectation, PastRuns, Prediction
from gangline.model.queue_rules import Period


class PastUsage(Struct, frozen=True):
    """What a queue, or one submitter in it, has used lately. Fair share counts it."""

    queue: str
    submitter: str
    """The submitter's name, or empty for the queue as a whole."""
    amounts: dict[str, float]
    """The average use of each meter, in which older use counts for less and less."""


class Suspicion(Struct, frozen=True):
    """A node on which pods keep failing."""

    node: str
    until: float
    rests: bool
    """Whether the node gets no pods until `until`. If not, it is only the last choice."""


class TimeLimits(Struct, frozen=True):
    """A queue's default and longest time limit. They bind its running jobs after it is deleted."""

    queue: str
    default: float | None = None
    most: float | None = None

    def applied_to(self, asked: float | None) -> float:
        return min(asked or self.default or math.inf, self.most or math.inf)


class ShortRun(Struct, frozen=True):
    """A running gang that has fewer pods than its minimum."""

    gang: GangKey
    minimum: int
    """The minimum that the gang last met. If it has been raised since, the gang is not damaged."""
    damaged_since: float | None = None


class ReservedRoom(Struct, frozen=True):
    """The nodes that a reservation has, and whether it has begun to hold others up."""

    gang: GangKey
    nodes: tuple[str, ...] = ()
    is_firm: bool = False
    is_active: bool = True
    """Whether the reservation has gathered any room."""


class Preemptions(Struct, frozen=True):
    """A gang that has evicted others: when it last did, and how often it was evicted since."""

    gang: GangKey
    last: float
    rounds: int = 0


class Spent(Struct, frozen=True):
    """What a queue, or one submitter in it, has used of its budget in the present period."""

    queue: str
    submitter: str
    period: Period
    gpu_hours: float
    spent_at: float | None = None
    """When the budget ran out, if it has."""


class ReservedNodes(Struct, frozen=True):
    """The nodes that were chosen for a queue's reservation."""

    queue: str
    start: float
    end: float
    gpus: int
    nodes: tuple[str, ...]
    replacements: tuple[str, ...] = ()
    """Those of the nodes that were chosen after the start, in the place of lost ones."""


class IdleEviction(Struct, frozen=True):
    """A job that was evicted for leaving its GPUs idle, and has not started again."""

    job: GangKey
    at: float


class Memory(Struct, frozen=True):
    """What the engine keeps over a restart.

    It is stored, so a field may be added with a default, and never changed.
    """

    at: float = 0.0
    usage: tuple[PastUsage, ...] = ()
    evictions: tuple[float, ...] = ()
    """The time of each eviction in the last hour, for the hourly limit."""
    reservations: tuple[GangKey, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
    reserved: tuple[ReservedRoom, ...] = ()
    short_runs: tuple[ShortRun, ...] = ()
    preemptors: tuple[Preemptions, ...] = ()
    time_limits: tuple[TimeLimits, ...] = ()
    spent: tuple[Spent, ...] = ()
    reserved_nodes: tuple[ReservedNodes, ...] = ()
    idle_evictions: tuple[IdleEviction, ...] = ()
    moved: tuple[MovedGang, ...] = ()
    past_runs: tuple[PastRuns, ...] = ()
    """The most recently used first."""
    expectations: tuple[Expectation, ...] = ()
    predictions: tuple[Prediction, ...] = ()
    accuracy: Accuracy = Accuracy()
