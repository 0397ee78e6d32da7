"""Moving a running job to other nodes, so that a blocked gang can start."""

from typing import ClassVar

from msgspec import Struct

from gangline.model.facts import GangKey
from gangline.model.reasons import Reason
from gangline.model.shape import Resources, Share
from gangline.model.stops import Evicted


class Moved(Evicted, frozen=True):
    """The gang is stopped to make room for `rival`, and has a new place to start in."""

    def __str__(self) -> str:
        return f"it moves to make room for {self.rival}, and its new place is held for it"


class Moving(Reason, frozen=True):
    """The gang is between two places. It starts once the old pods are gone and the new are made."""

    numbers_drift: ClassVar[bool] = True

    def __str__(self) -> str:
        return "it is being moved, and starts on the room held for it once its pods are replaced"


class Place(Struct, frozen=True):
    """The room that is held for one pod of a moved gang."""

    node: str
    role: str
    requests: Resources
    share: Share | None = None
    cards: tuple[int, ...] = ()
    """The cards of the `share`."""
    devices: tuple[tuple[str, str, str], ...] = ()
    """The devices for the pod's claims, which add up to `claimed` thousandths of a GPU."""
    claimed: int = 0


class Move(Struct, frozen=True):
    """A move that is under way."""

    rival: GangKey
    """The gang that gets the room."""
    deadline: float
    """When the new place is given up, if the pods have not come."""
    awaited: tuple[str, ...]
    """The UIDs of the pods that must exit first: the gang's own, and any in its new place."""
    places: tuple[Place, ...]
    queue: str
    submitter: str
    groups: tuple[str, ...]
    lineage: str


class MovedGang(Struct, frozen=True):
    """How often a gang has been moved, and the move that it is on, if any."""

    gang: GangKey
    moves: int
    move: Move | None = None
