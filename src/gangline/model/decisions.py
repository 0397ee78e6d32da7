"""What the engine answers."""

import math
from collections import Counter
from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct, field

from gangline.model.devices import Grant
from gangline.model.facts import Gang, GangKey, Node, Pod
from gangline.model.policy import Breakage, Queue, State
from gangline.model.queue_rules import AdvanceReservation, GpuBudget, IdleRule, format_moment
from gangline.model.quota import Charge
from gangline.model.reasons import Reason
from gangline.model.rule_reasons import whose


class Placement(Struct, frozen=True, gc=False):
    """Where one pod goes: its node, the numbers of its cards, and the devices for its claims."""

    pod: Pod
    node: str
    devices: tuple[int, ...] = ()
    grants: tuple[Grant, ...] = ()


class Bind(Struct, frozen=True):
    """Bind these pods. Their room is already booked."""

    gang: GangKey
    placements: tuple[Placement, ...]
    starts: bool
    """True for the pods that start the gang; False for late, replacement and elastic pods."""
    started: float = 0.0
    guest: bool = False
    """Whether the gang is let onto reserved nodes because it may be evicted."""
    queue: str = ""


class Admit(Struct, frozen=True):
    """Resume a suspended job, so that it makes this many pods. Their room is held."""

    gang: GangKey
    pods: int


class Wait(Struct, frozen=True):
    """The gang's unplaced pods wait, for a reason that differs from the last one given."""

    gang: GangKey
    reason: Reason


class Stop(Struct, frozen=True):
    """Stop these pods. Their room stays booked until facts say that they are gone."""

    gang: GangKey
    pods: tuple[Pod, ...]
    reason: Reason
    whole: bool = True
    """Whether the whole gang stops. If not, it runs on without these pods."""


class Evict(Struct, frozen=True):
    """Carry out all of these stops or none. The room that they free is held for the gang."""

    gang: GangKey
    stops: tuple[Stop, ...]


Decision: TypeAlias = Bind | Admit | Wait | Stop | Evict


class Phase(StrEnum):
    """Where a gang is in its life. A damaged gang has started, and is short of pods."""

    WAITING = "waiting"
    STARTING = "starting"
    RUNNING = "running"
    DAMAGED = "damaged"
    STOPPING = "stopping"
    DONE = "done"


class Progress(Struct, frozen=True):
    """Where a gang stands, for status writers."""

    phase: Phase = Phase.WAITING
    reason: Reason | None = None
    unplaced: tuple[Pod, ...] = ()
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    admitted: int = 0
    """The number of pods that the gang was admitted with, or 0."""


class Seat(Struct, frozen=True, gc=False):
    """The quota and the room that one of a gang's pods has, or that is held for it."""

    role: str
    flavors: tuple[tuple[str, str], ...]
    """Resources, each with the flavor that it is taken from."""
    charge: Charge
    node: Node | None
    """None if the pod has only quota."""
    uid: str
    """Empty if the pod does not exist yet."""


class Assignment(Struct, frozen=True):
    """All that a started gang has been given."""

    queue: str
    started: float
    seats: tuple[Seat, ...]
    is_quota_only: bool


class Standing(Struct, frozen=True, gc=False):
    """A summary of one gang, as a row in a list of gangs."""

    gang: Gang
    phase: Phase
    reason: Reason | None
    queue: str
    pods: int
    gpus: int
    """Thousandths of a GPU. Like `pods`, what a started gang has or a waiting one asks for."""
    position: int | None = None
    started: float | None = None
    ends: float = math.inf
    reserved: tuple[str, ...] = ()
    free_by: float = math.inf
    idle_since: float | None = None
    """Since when a running gang's GPUs have been idle, if they are."""
    idle_rule: IdleRule | None = None


class CardState(StrEnum):
    """The one state of a physical GPU, or of a node."""

    USED = "used"
    HELD = "held"
    RESERVED = "reserved"
    STRANDED = "stranded"
    """No pod has it, but its node lacks the CPU, memory or room for a pod to go with it."""
    FREE = "free"
    IDLE = "idle"
    """Pods have it, and Prometheus says that they do no work."""
    DRAINING = "draining"
    CORDONED = "cordoned"
    FAILED = "failed"
    NOT_READY = "not-ready"


class SliceStatus(Struct, frozen=True):
    """A node's slices of one kind. They are parts of its `cards`, and add nothing to them."""

    profile: str
    """A MIG profile such as `1g.10gb`, or the part of a card, such as `1/4`."""
    resource: str
    """The resource in which pods ask for one. Empty if only a ResourceClaim can."""
    total: int
    used: int
    free: int


class NodeStatus(Struct, frozen=True):
    """Where a node's GPUs stand, for lists and metrics."""

    name: str
    gpu_model: str
    cards: list[CardState]
    """One entry for each physical card, failed ones included."""
    gaps: list[int]
    """The thousandths that are left on each of the node's shared cards that has room."""
    cordoned: bool
    sliced: bool
    failing: bool = False
    closes: float | None = None
    state: CardState = CardState.FREE
    """Why the node is out of service or, if it is not, the busiest state among its cards."""
    slices: list[SliceStatus] = []


class SubmitterStatus(Struct):
    """Where one submitter's jobs stand in a queue. Amounts count only if it has flavors."""

    waiting: int = 0
    reserving: int = 0
    """How many jobs have quota."""
    admitted: int = 0
    """How many of those may take room too."""
    reserved: Counter[str] = field(default_factory=Counter)
    used: Counter[str] = field(default_factory=Counter)


class BudgetStatus(Struct, frozen=True):
    """Where the budget of a queue, or of one user in it, stands."""

    user: str
    budget: GpuBudget
    used: float
    """The GPU-hours that have been used in the present period."""
    renews: float

    @property
    def part_used(self) -> float:
        return self.used / self.budget.gpu_hours if self.budget.gpu_hours else 1.0

    def __str__(self) -> str:
        return (
            f"{whose(self.user) if self.user else 'it'} has used {self.used:,.1f} of "
            f"{self.budget.gpu_hours:,g} GPU-hours this {self.budget.period.lower()}; the next "
            f"begins at {format_moment(self.renews)}"
        )


class ReservationStatus(Struct, frozen=True):
    """Where one of a queue's reservations stands, until it ends."""

    reservation: AdvanceReservation
    nodes: tuple[str, ...]
    problem: str


class QueueStatus(Struct, frozen=True):
    """Where a queue stands, counting the queues below it."""

    name: str
    parent: str
    state: State
    weight: int
    guarantee: Charge
    cap: Charge
    used: Charge
    borrowed: Charge
    waiting: Charge
    running_jobs: int
    waiting_jobs: int
    share: float
    """The largest fraction that the queue uses of any of the cluster's resources."""
    past_share: float
    problem: str
    is_broken: bool
    """Whether `problem` keeps the queue's jobs from starting."""
    submitters: dict[str, SubmitterStatus] = {}
    """The submitters to this queue itself."""
    meters: tuple[str, ...] = ()
    """The meters that the queue was given a guarantee of, be it nothing."""
    lendable: Charge = {}
    """What the queues under the same top queue would lend each other, if they were idle."""
    breakage: Breakage | None = None
    """The kind of the problem, if the queue is broken."""
    declared: Queue | None = None
    """The queue with its own rules, and none that it inherits."""
    budgets: tuple[BudgetStatus, ...] = ()
    """The queue's own budget, and then those of the users who have used some."""
    reservations: tuple[ReservationStatus, ...] = ()


class NodeRequest(Struct, frozen=True):
    """Pods of one gang that have quota, and would be placed if there were nodes for them."""

    gang: GangKey
    pods: tuple[Pod, ...]
    """The pods as they would be placed. One that does not exist yet has no UID."""
    is_whole: bool = True
    """Whether the pods are of use only all together."""
    outgrows_cluster: bool = False
    """Whether the pods would not fit even if the present nodes were empty."""
