"""What the engine answers."""

import math
from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct

from gangline.model.devices import Grant
from gangline.model.facts import Gang, GangKey, Pod
from gangline.model.policy import Breakage, State
from gangline.model.quota import Charge
from gangline.model.reasons import Reason


class Placement(Struct, frozen=True, gc=False):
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
    queue: str = ""


class Admit(Struct, frozen=True):
    """Have the job make this many pods. Their room is held."""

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
    """False if the gang runs on without them."""


class Evict(Struct, frozen=True):
    """Carry out all of these stops or none. The room that they free is held for the gang."""

    gang: GangKey
    stops: tuple[Stop, ...]


Decision: TypeAlias = Bind | Admit | Wait | Stop | Evict


class Phase(StrEnum):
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
    """The pods that it has been admitted with."""


class Standing(Struct, frozen=True, gc=False):
    """One gang, for a list of them."""

    gang: Gang
    phase: Phase
    reason: Reason | None
    queue: str
    pods: int
    gpus: int
    """In thousandths. With `pods`, what it has if it has started, and else what it asks for."""
    position: int | None = None
    started: float | None = None
    ends: float = math.inf
    reserved: tuple[str, ...] = ()
    free_by: float = math.inf


class CardState(StrEnum):
    USED = "used"
    HELD = "held"
    RESERVED = "reserved"
    STRANDED = "stranded"
    FREE = "free"


class NodeStatus(Struct, frozen=True):
    name: str
    gpu_model: str
    cards: list[CardState]
    gaps: list[int]
    """The thousandths that are left on its shared cards."""
    cordoned: bool
    sliced: bool
    failing: bool = False
    closes: float | None = None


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
    """The largest part of any of the cluster's resources that it uses."""
    past_share: float
    problem: str
    is_broken: bool
    """Whether the problem keeps its jobs from starting."""
    submitters: dict[str, tuple[int, int]] = {}
    """Of its own jobs that name one: how many run, and how many wait."""
    breakage: Breakage | None = None
    """The kind of the problem, if the queue is broken."""
