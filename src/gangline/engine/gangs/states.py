"""The states of a gang, and the timers that give it a turn when no fact does.

    Pending --nominate--> Nominated --start--> Running --stop--> Stopping
       |  ^-----------------'  (the plan fails)   ^                 |
       '--start-----------------------------------'                 |
       ^------------------------------------------------------------'  (its pods have gone)

Facts move a gang too. One whose pods are found bound is running, as after a restart, one that has
lost them all is pending, and one whose stop the API server refused runs on. A running gang that
preempts for a replacement or for elastic pods stays running, and has a `Nomination` besides.
"""

import math
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias


@dataclass(frozen=True, slots=True)
class Pending:
    """The gang has no room: it waits in line, lacks pods, or has ended."""


@dataclass(frozen=True, slots=True)
class Nominated:
    """Victims were stopped for the gang, and it holds their room until they have gone."""

    awaited: frozenset[str]
    """The UIDs of the victims' pods that are still there."""


@dataclass(frozen=True, slots=True)
class Running:
    """The gang has started, though it may have only holds for the moment."""

    started: float
    lifetime: float
    """The seconds after which Kubernetes itself ends the gang's pods."""
    guest: bool = False
    """Whether the gang was let onto reserved nodes because it may be evicted."""
    damaged_since: float | None = None
    """When the gang fell below its minimum, if it is below it."""


@dataclass(frozen=True, slots=True)
class Stopping:
    """The gang was told to stop, or its job was suspended, and that has not taken effect yet."""

    pods: set[str]
    """The UIDs of the pods that were told to stop and show no sign of it."""
    run: Running | None
    """The run that is ending. The gang goes back to it if the stop is refused."""


State: TypeAlias = Pending | Nominated | Running | Stopping


class Outlook(NamedTuple):
    """What predictions say of a gang that waits in the order `Learned`. `runs.py` keeps it."""

    likely_seconds: float = math.inf
    """How long the gang is trusted to run at most, where no time limit holds others to a time."""
    typical_seconds: float | None = None
    """The run time that gives the gang its `handicap`."""
    handicap: float = 0.0
    """How much later than its submission it stands in line."""
    is_large: bool = False
    """Whether it needs more GPUs than any node has."""


class Timer(Enum):
    """What a gang's timer is for."""

    RESERVATION = auto()
    """The gang's reservation becomes firm, or lapses."""
    VICTIMS = auto()
    """The victims have had their time to exit, and the gang must plan without them."""
    DRAIN = auto()
    """A node of the gang's is about to close, or to be another queue's."""
    IDLE = auto()
    """The gang's GPUs have been idle for as long as its queue allows."""
    DISRUPTION_BUDGET = auto()
    """A stop that a disruption budget forbade is to be tried again."""
    STOP_REFUSED = auto()
    """The API server refused to stop the gang, which is left alone until then."""
    CYCLE = auto()
    """The gang has taken part in a cycle of evictions, and may evict nobody until then."""
    FAULT = auto()
    """The gang was set aside after an internal error, and is left so until then."""
    PACKING = auto()
    """Until then a nominated replica keeps to its held room, if other room would pack worse."""
    REST = auto()
    """An admitted job made no pods, and may not take room again until then."""
    BEGIN = auto()
    """The gang has asked not to start until then."""


REVIEWS = (Timer.RESERVATION, Timer.VICTIMS, Timer.DRAIN, Timer.DISRUPTION_BUDGET)
"""The timers for what a gang's last turn left it waiting for. Its next turn sets them anew."""
