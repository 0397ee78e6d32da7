"""The rules that an operator sets: for one queue, and for the whole cluster."""

import math
from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from gangline.model.flavors import Menu
from gangline.model.queue_rules import (
    AdvanceReservation,
    AllowedProtection,
    GpuBudget,
    IdleRule,
    UserLimits,
)
from gangline.model.quota import Charge
from gangline.model.selectors import Scope

DEFAULT_QUEUE = "default"


class Order(StrEnum):
    """Which gangs may pass a gang that is blocked."""

    BACKFILL = "backfill"
    """Any gang that does not delay the blocked one."""
    LEARNED = "learned"
    """The same, in a line that puts the gangs with the least predicted GPU time first."""
    GREEDY = "greedy"
    """Any gang that fits."""
    STRICT = "strict"
    """Only gangs that have no node in common with the blocked one."""
    SINGLE_FILE = "single-file"
    """No gang. This is what other schedulers mean by FIFO."""

    @property
    def keeps_order(self) -> bool:
        return self in (Order.STRICT, Order.SINGLE_FILE)


class State(StrEnum):
    """Whether a queue starts jobs. A draining one also stops those that may be evicted."""

    OPEN = "Open"
    HOLD = "Hold"
    DRAIN = "Drain"


class FailingNodes(StrEnum):
    """What becomes of a node on which one job after another fails."""

    AUTO = "auto"
    """It is the last choice, and rests once such jobs have succeeded elsewhere."""
    REST = "rest"
    """It rests at once, if the jobs have several submitters."""
    IGNORE = "ignore"


class Breakage(StrEnum):
    """Why a queue cannot be used."""

    INVALID = "invalid"
    FLAVOR_MISSING = "flavor-missing"
    CHECK_MISSING = "check-missing"
    CHECK_INACTIVE = "check-inactive"
    PARENT_MISSING = "parent-missing"
    PARENT_BROKEN = "parent-broken"


class Ground(StrEnum):
    """What entitles one gang to evict another."""

    RESERVATION = "reservation"
    GUARANTEE = "guarantee"
    PRIORITY = "priority"
    FAIR_SHARE = "fair-share"
    IDLE = "idle"
    BUDGET = "budget"

    @property
    def phrase(self) -> str:
        return {
            Ground.RESERVATION: "had reserved those nodes",
            Ground.GUARANTEE: "is within its queue's guarantee",
            Ground.PRIORITY: "has a higher priority",
            Ground.FAIR_SHARE: "is owed a fair share",
            Ground.IDLE: "needs the GPUs that this job left idle",
            Ground.BUDGET: "needs the GPUs that this job had beyond its budget",
        }[self]


ALL_GROUNDS = frozenset({Ground.RESERVATION, Ground.GUARANTEE, Ground.PRIORITY, Ground.FAIR_SHARE})
"""The grounds that a gang may have of its own. Its victim gives it the others."""
FORFEITS = frozenset(Ground) - ALL_GROUNDS


class Reach(Struct, frozen=True):
    """Narrows whom a queue's gangs may evict on the grounds that they have."""

    within: str = ""
    """If set, gangs of other queues may be evicted only in or below the queue of this name."""
    own_queue: bool = True
    """Whether a higher priority is a ground in the queue itself."""
    highest_elsewhere: float = math.inf
    """The highest priority that a gang of another queue may have, to be evicted for priority."""
    reclaim_margin: float = math.inf
    """How far above the preemptor's a victim's priority may be, to reclaim a guarantee."""

    def includes(self, lineage: Iterable[str]) -> bool:
        """Whether gangs of another queue, given with those above it, can be reached at all."""
        return not self.within or self.within in lineage


class Queue(Struct, frozen=True):
    """One queue in the tree, with its quota and rules. A field that is None is inherited."""

    name: str
    parent: str = ""
    weight: int = 1
    priority: int = 0
    guarantee: Charge = {}
    cap: Charge = {}
    """The most that the queue may use. The meter `JOBS` limits how many jobs run at once."""
    borrowing_limit: Charge = {}
    lending_limit: Charge = {}
    namespaces: Scope | None = None
    order: Order | None = None
    state: State = State.OPEN
    default_time_limit: float | None = None
    max_time_limit: float = math.inf
    min_run_time: float | None = None
    preemptible: bool | None = None
    reclaimable: bool = True
    grounds: frozenset[Ground] = ALL_GROUNDS
    reach: Reach = Reach()
    menu: Menu | None = None
    """The flavors that the queue offers. Unlike other fields, None is not inherited."""
    created: float = 0.0
    problem: str = ""
    """Why the queue cannot be used, if its object cannot be read."""
    breakage: Breakage = Breakage.INVALID
    """The kind of the `problem`, if there is one."""
    yields_share: bool = False
    """Whether a queue with a smaller share may evict this queue's jobs at once, whatever its past
    usage, and though they are not marked preemptible."""
    per_user: dict[str, UserLimits] = {}
    """The limits of single users by name, and of each other user under `ANY_USER`.

    A key that begins with `GROUP` has the limits that a group's members share.
    """
    budget: GpuBudget | None = None
    max_priority: int | None = None
    protection: AllowedProtection = AllowedProtection.ANY
    reservations: tuple[AdvanceReservation, ...] = ()
    idle: IdleRule | None = None
    movable: bool | None = None


class Policy(Struct, frozen=True):
    """The scheduling settings of the whole cluster. Times are in seconds."""

    order: Order = Order.BACKFILL
    eviction: bool = True
    evictions_per_hour: int | None = None
    min_run_time: float = 600.0
    """How long a job runs before it may be evicted for fair share, unless its queue says."""
    half_life: float = 86400.0
    """The time in which past usage loses half of its weight."""
    repair_deadline: float = 300.0
    """How long a started gang may stay short of pods before it is stopped."""
    failing_nodes: FailingNodes = FailingNodes.AUTO
