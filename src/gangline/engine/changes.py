"""The one record of what has changed, from which all wake-ups follow.

A store writes here when it changes, and knows nothing of who waits. `pending/wakeups.py` acts on
the record at each commit. Only the changes to gangs and pods go to `cycle/refresh.py` first.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gangline.model.facts import GangKey
from gangline.model.selectors import PodSelector

if TYPE_CHECKING:
    from gangline.engine.backfill.reservation import Reservation
    from gangline.engine.cluster.node import NodeState
    from gangline.engine.quota.account import Account


@dataclass(slots=True)
class RoomChanges:
    """What has changed on the nodes. Bookings that a trial undid are not in it."""

    nodes: bool = False
    """Whether a node came, went or changed."""
    namespaces: bool = False
    """Whether namespace labels that a pod selector reads have changed."""
    services: bool = False
    """Whether a pod that was not expected to end has gone."""
    unreserved: bool = False
    """Whether a reservation of nodes has been dropped or moved."""
    touched: "set[NodeState]" = field(default_factory=set)
    """The nodes on which any booking was made or released."""
    freed: "set[NodeState]" = field(default_factory=set)
    """The nodes on which a booking was released."""
    reopened: "set[NodeState]" = field(default_factory=set)
    """The nodes on which a reservation may keep out fewer gangs than before."""
    selectors: set[PodSelector] = field(default_factory=set)
    """The pod selectors whose pods have changed."""


@dataclass(slots=True)
class Changes:
    """All that has changed and has not been acted on yet."""

    gangs: set[GangKey] = field(default_factory=set)
    """The gangs that a fact or a timer has concerned."""
    readiness: set[GangKey] = field(default_factory=set)
    """The gangs whose pods have only come up, which concerns disruption budgets alone."""
    foreign_pods: set[str] = field(default_factory=set)
    """The UIDs of other schedulers' pods whose bookings have changed."""
    room: RoomChanges | None = None
    usage: "dict[Account, bool]" = field(default_factory=dict)
    """The accounts with limits whose usage has changed, each with whether it may have fallen."""
    unblocked: "set[Account]" = field(default_factory=set)
    """The accounts in which a reservation of quota, or a head of the line, has gone or changed."""
    moved_ends: set[GangKey] = field(default_factory=set)
    """The running gangs whose end, or whose willingness to be a guest, has changed."""
    stopped: list[GangKey] = field(default_factory=list)
    """The gangs that were told to stop, and so wait for nothing."""
    reservations: "dict[Reservation, None]" = field(default_factory=dict)
    """The reservations whose holders should look at them again, in order."""
    reservation_activated: bool = False
    """Whether a reservation has become active, and so may keep out more gangs."""
    warned: set[GangKey] = field(default_factory=set)
    """The running gangs that may have a new warning. It is the driver that acts on them."""
    victims: bool = False
    """Whether something besides room has changed that bears on who can be preempted."""

    @property
    def has_unrefreshed(self) -> bool:
        return bool(self.gangs or self.foreign_pods)

    @property
    def has_uncommitted(self) -> bool:
        about_reservations = self.reservation_activated or self.unblocked or self.moved_ends
        return bool(self.room or self.victims or self.usage or self.stopped or about_reservations)

    def in_room(self) -> RoomChanges:
        """The changes to room, for a store that is about to add to them."""
        if not self.room:
            self.room = RoomChanges()
        return self.room

    def clear_committed(self) -> None:
        """Forget the changes that a commit acts on."""
        self.room = None
        self.reservation_activated = self.victims = False
        self.usage.clear()
        self.unblocked.clear()
        self.moved_ends.clear()
