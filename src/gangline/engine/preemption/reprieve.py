"""Whether a gang still fits as the pods that were taken out for it are put back."""

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.search import place


class Fit:
    """Tracks how many more pods than it needs a gang has room for, as victims are put back.

    Counting slots on the nodes that change settles most cases without placing the gang.
    """

    def __init__(self, cluster: Cluster, batches: list[Batch]) -> None:
        self._cluster, self._batches = cluster, batches
        self._counting_is_exact = len(batches) == 1 and not batches[0].has_neighbour_rules
        self._surplus = [
            int(batch.footprint.slots(cluster, batch.footprint.rows(cluster)).sum())
            - len(batch.pods)
            for batch in batches
        ]

    def try_with(self, bookings: list[Booking], in_place_of: list[Booking]) -> bool:
        """Restore the bookings, unless the gang would then not fit."""
        mark, surplus = self._cluster.mark(), self._surplus
        self._swap(in_place_of, bookings)
        if min(self._surplus) >= 0:
            with self._cluster.trial():
                if self._counting_is_exact or place(self._cluster, self._batches) is not None:
                    return True
        self._cluster.undo(mark)
        self._surplus = surplus
        return False

    def drop(self, bookings: list[Booking], in_place_of: list[Booking]) -> None:
        """Undo a `try_with` that succeeded."""
        self._swap(bookings, in_place_of)

    def _swap(self, released: list[Booking], restored: list[Booking]) -> None:
        nodes = {booking.node for booking in (*released, *restored)}
        before = self._slots(nodes)
        for booking in released:
            self._cluster.release(booking)
        for booking in restored:
            self._cluster.restore(booking)
        changes = zip(self._surplus, before, self._slots(nodes), strict=True)
        self._surplus = [surplus - was + now for surplus, was, now in changes]

    def _slots(self, nodes: set[NodeState]) -> list[int]:
        return [sum(b.footprint.slots_on(self._cluster, h) for h in nodes) for b in self._batches]
