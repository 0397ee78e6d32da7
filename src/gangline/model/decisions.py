"""What the engine answers."""

from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct

from gangline.model.facts import GangKey, Pod
from gangline.model.reasons import Reason


class Placement(Struct, frozen=True, gc=False):
    pod: Pod
    node: str
    devices: tuple[int, ...] = ()


class Bind(Struct, frozen=True):
    """Bind these pods. Their room is already booked."""

    gang: GangKey
    placements: tuple[Placement, ...]
    starts: bool
    """True for the pods that start the gang; False for late, replacement and elastic pods."""


class Wait(Struct, frozen=True):
    """The gang's unplaced pods wait, for a reason that differs from the last one given."""

    gang: GangKey
    reason: Reason


class Release(Struct, frozen=True):
    """Stop these pods: their gang stayed below its minimum past the deadline."""

    gang: GangKey
    pods: tuple[Pod, ...]
    reason: Reason


Decision: TypeAlias = Bind | Wait | Release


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
