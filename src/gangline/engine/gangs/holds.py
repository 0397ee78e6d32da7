"""Holds: the room kept for a gang's pods until they can be bound."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.placement.batch import batches_of
from gangline.engine.placement.fill import fill
from gangline.engine.placement.search import place
from gangline.model.facts import Pod

_LIKENESSES = attrgetter("rank"), attrgetter("shape"), attrgetter("role")


class Holds:
    """One gang's holds. A pod redeems a hold of its role."""

    __slots__ = ("in_quota", "on_nodes")

    def __init__(self) -> None:
        self.on_nodes: list[Booking] = []
        self.in_quota: list[Pod] = []
        """The pods that have a hold in the quota alone, since no node has room for them."""

    def keep(self, bookings: list[Booking]) -> None:
        """Make these bookings the holds, once any earlier ones are released or redeemed."""
        self.on_nodes, self.in_quota = bookings, []

    def release(self, cluster: Cluster) -> None:
        while self.on_nodes:
            cluster.release(self.on_nodes.pop())
        self.in_quota.clear()

    def redeem(
        self,
        cluster: Cluster,
        pods: list[Pod],
        *,
        by_rank: bool,
        accepts: Callable[[list[Booking]], bool] = lambda _: True,
    ) -> list[Booking] | None:
        """Book all of the pods, on their holds where they fit. If that works, no hold is left."""
        pairs, loose = self._match(cluster, pods, by_rank=by_rank)
        with cluster.trial() as trial:
            bookings: list[Booking] = []
            for pod, held in pairs:
                if redeemed := _redeem(cluster, pod, held):
                    bookings.append(redeemed)
                else:
                    loose.append(pod)
            rest = place(cluster, batches_of(cluster, loose))
            if rest is None or not accepts(bookings + rest):
                return None
            trial.keep()
            self.keep([])
            return bookings + rest

    def hold_what_fits(self, cluster: Cluster, pods: list[Pod], *, by_rank: bool) -> list[Pod]:
        """Hold what room there is. Returns the pods that outgrew their holds, or got none."""
        pairs, unheld = self._match(cluster, pods, by_rank=by_rank)
        with cluster.trial():
            outgrown = [pod for pod, held in pairs if not _redeem(cluster, pod, held)]
        self.in_quota = []
        for batch in batches_of(cluster, unheld):
            held = fill(cluster, batch)
            self.on_nodes += held
            self.in_quota += batch.pods[len(held) :]
        return outgrown + self.in_quota

    def _match(
        self, cluster: Cluster, wanted: list[Pod], *, by_rank: bool
    ) -> tuple[list[tuple[Pod, Booking]], list[Pod]]:
        """Pair pods with holds of their role, the likest first, and release the holds left over."""
        spare: dict[str, list[Booking]] = {}
        for hold in self.on_nodes:
            if _is_sound(cluster, hold):
                spare.setdefault(hold.pod.role, []).append(hold)
            else:
                cluster.release(hold)
        pairs: list[tuple[Pod, Booking]] = []
        for likeness in _LIKENESSES if by_rank else _LIKENESSES[1:]:
            unheld = []
            for pod in wanted:
                holds, own = spare.get(pod.role, []), likeness(pod)
                if found := next((each for each in holds if likeness(each.pod) == own), None):
                    holds.remove(found)
                    pairs.append((pod, found))
                else:
                    unheld.append(pod)
            wanted = unheld
        for holds in spare.values():
            for hold in holds:
                cluster.release(hold)
        self.on_nodes = [hold for _, hold in pairs]
        return pairs, wanted


@dataclass(slots=True)
class Nomination:
    """The room that a running gang holds for some of its pods until their victims have gone."""

    holds: Holds = field(default_factory=Holds)
    awaited: frozenset[str] = frozenset()
    """The UIDs of the victims' pods."""
    deadline: float = -math.inf
    """When the gang stops waiting for the victims, and plans again."""
    repairs: bool = False
    """Whether the pods are part of the gang's minimum, and not elastic ones."""


def _is_sound(cluster: Cluster, hold: Booking) -> bool:
    """Whether the hold's room is still there: nodes change, and other schedulers ignore holds."""
    shape, node = hold.pod.shape, hold.node
    allowed = cluster.node_filters.allowed(shape.nodes)
    return node.row >= 0 and bool(allowed[node.row]) and not node.is_overbooked_for(shape)


def _redeem(cluster: Cluster, pod: Pod, hold: Booking) -> Booking | None:
    """Put the pod in the hold's place, if it fits there. It may differ from what was declared."""
    if not pod.uid and pod == hold.pod:
        return hold
    cluster.release(hold)
    return next(iter(fill(cluster, batches_of(cluster, [pod])[0], only=hold.node)), None)
