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


class CardState(StrEnum):
    """What one GPU is doing. A stranded one is idle, but lacks the CPU or memory to be used."""

    USED = "used"
    HELD = "held"
    RESERVED = "reserved"
    STRANDED = "stranded"
    FREE = "free"


class NodeStatus(Struct, frozen=True):
    """Where a node's GPUs stand, for lists and metrics."""

    name: str
    gpu_model: str
    cards: list[CardState]
    gaps: list[int]
    """The thousandths that are left on each of the node's shared cards that has room."""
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
    """The largest fraction that the queue uses of any of the cluster's resources."""
    past_share: float
    problem: str
    is_broken: bool
    """Whether `problem` keeps the queue's jobs from starting."""
    submitters: dict[str, tuple[int, int]] = {}
    """For each submitter to this queue itself: how many jobs run, and how many wait."""
    breakage: Breakage | None = None
    """The kind of the problem, if the queue is broken."""


class NodeRequest(Struct, frozen=True):
    """Pods of one gang that have quota, and would be placed if there were nodes for them."""

    gang: GangKey
    pods: tuple[Pod, ...]
    """The pods as they would be placed. One that does not exist yet has no UID."""
    is_whole: bool = True
    """Whether the pods are of use only all together."""
    outgrows_cluster: bool = False
    """Whether the pods would not fit even if the present nodes were empty."""
