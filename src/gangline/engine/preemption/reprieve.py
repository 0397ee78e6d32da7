"""Whether a gang still fits as the pods that were taken out for it are put back.

Counting slots on the nodes that change settles it for equal pods with no rules. Any other gang
keeps a placement booked, and only the pods that a returning victim displaces look for other nodes.
"""

from collections.abc import Collection, Hashable, Iterable

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.placement import affinity
from gangline.engine.placement.batch import Batch, batches_of
from gangline.engine.placement.fill import narrow
from gangline.engine.placement.search import place
from gangline.engine.work import MILLISECOND
from gangline.model.facts import Pod
from gangline.model.selectors import PodSelector

# Where moving a few pods fails, another arrangement of all of them may fit. That is dear to find.
_STEPS_FOR_NEW_ARRANGEMENTS = 50 * MILLISECOND


class Fit:
    """Puts victims back for as long as the gang fits. Use it in a trial, and `close` it."""

    def __init__(self, cluster: Cluster, batches: list[Batch], placement: list[Booking]) -> None:
        """`placement` is one way for the gang to fit now. The cluster must not have it booked."""
        self._cluster, self._batches = cluster, batches
        self._allowed = np.array([cluster.node_filters.allowed(b.shape.nodes) for b in batches])
        self._surplus = {
            batch: int(batch.footprint.slots(cluster, batch.footprint.rows(cluster)).sum())
            - len(batch.pods)
            for batch in batches
        }
        """For how many more pods than it has each batch has slots, rules aside."""
        self._is_counted = len(batches) == 1 and not batches[0].has_neighbour_rules
        self._rules = _Rules(cluster, batches)
        self._placed = _Placement(cluster, batches, [] if self._is_counted else placement)
        self._refused: set[Hashable] = set()
        self.has_reopened = False
        """Whether a pod that was put back may have made a place for one refused before it."""
        self._steps_left = _STEPS_FOR_NEW_ARRANGEMENTS
        self._mark, self._old_surplus = cluster.mark(), dict[Batch, int]()
        """What `undo` goes back to: a mark in the log, and the surpluses that have changed."""

    def try_with(self, bookings: list[Booking], in_place_of: list[Booking]) -> bool:
        """Restore the bookings, unless the gang would then not fit."""
        key = self._key_of(bookings), bool(in_place_of) and tuple(in_place_of)
        if key in self._refused:
            return False
        self._mark, self._old_surplus = self._cluster.mark(), {}
        self._placed.checkpoint()
        nodes = {booking.node for booking in (*bookings, *in_place_of)}
        lifted = self._placed.lift(nodes)
        if self._swap(in_place_of, bookings, nodes) and (
            self._is_counted or self._make_way(bookings, lifted)
        ):
            return True
        self.undo()
        self._refused.add(key)
        return False

    def undo(self) -> None:
        """Take back the last `try_with`."""
        self._cluster.undo(self._mark)
        self._placed.roll_back()
        self._surplus |= self._old_surplus

    def close(self) -> list[Booking]:
        """Release the placement at hand, and return it. It is empty if counting was enough."""
        return self._placed.lift(self._placed.nodes)

    def _swap(
        self, released: list[Booking], restored: list[Booking], nodes: set[NodeState]
    ) -> bool:
        """Change the bookings on these nodes. Returns whether every batch still has its slots."""
        cluster, batches = self._cluster, self._batches
        if len(batches) > 1:
            is_near = self._allowed[:, [node.row for node in nodes]].any(axis=1)
            batches = [batches[index] for index in np.flatnonzero(is_near).tolist()]

        def slots() -> list[int]:
            return [sum([b.footprint.slots_on(cluster, node) for node in nodes]) for b in batches]

        before = slots()
        for booking in released:
            cluster.release(booking)
        for booking in restored:
            cluster.restore(booking)
        for batch, was, now in zip(batches, before, slots(), strict=True):
            self._old_surplus[batch] = self._surplus[batch]
            self._surplus[batch] += now - was
        return all(self._surplus[batch] >= 0 for batch in batches)

    def _make_way(self, restored: list[Booking], lifted: list[Booking]) -> bool:
        """Book the lifted pods again, and move those that the restored ones leave no place."""
        placed, rules = self._placed, self._rules
        if rules.would_anchor(restored):
            displaced = lifted + placed.lift(placed.nodes)
        else:
            displaced = placed.put_back(lifted) + placed.lift(rules.repelled(restored))
        moves_all = not placed.nodes
        shifts_counts = rules.counts_any(restored)
        if not displaced and not shifts_counts:
            return True
        fits = placed.place(each.pod for each in displaced) and rules.are_kept_by(placed)
        if not (fits or (not moves_all and self._arrange_anew())):
            return False
        if shifts_counts:  # A pod that draws the gang, or evens its spread, may open other nodes.
            self.has_reopened |= bool(self._refused)
            self._refused.clear()
        return True

    def _arrange_anew(self) -> bool:
        if self._steps_left <= 0:
            return False
        work, placed = self._cluster.work, self._placed
        before = work.steps
        placed.lift(placed.nodes)
        fits = placed.keep(place(self._cluster, self._batches))
        self._steps_left -= work.steps - before
        return fits

    def _key_of(self, bookings: list[Booking]) -> Hashable:
        """All that the gang can notice of these bookings. Like ones are in its way alike."""
        selecting = self._cluster.pod_index.selecting
        return tuple(
            (b.node, b.pod.shape, selecting(b.pod), b.grants, b.pod.shape.share and b.devices)
            if not b.node.future
            else b
            for b in bookings
        )


class _Placement:
    """The gang's bookings by node, with the way back to a checkpoint."""

    def __init__(self, cluster: Cluster, batches: list[Batch], bookings: list[Booking]) -> None:
        self._cluster = cluster
        self.batch_of = {id(pod): batch for batch in batches for pod in batch.pods}
        self.nodes: dict[NodeState, list[Booking]] = {}
        self._earlier: dict[NodeState, list[Booking]] = {}
        for booking in bookings:
            cluster.restore(booking)
        self.keep(bookings)

    def checkpoint(self) -> None:
        self._earlier = {}

    def roll_back(self) -> None:
        """Go back to the checkpoint, as the cluster has."""
        for node, bookings in self._earlier.items():
            self.nodes.pop(node, None)
            if bookings:
                self.nodes[node] = bookings

    def lift(self, nodes: Collection[NodeState]) -> list[Booking]:
        """Release the gang's bookings on these nodes."""
        lifted = []
        for node in sorted(self.nodes.keys() & nodes, key=lambda node: node.row):
            self._earlier.setdefault(node, self.nodes[node])
            lifted += self.nodes.pop(node)
        for booking in lifted:
            self._cluster.release(booking)
        return lifted

    def put_back(self, lifted: list[Booking]) -> list[Booking]:
        """Book pods again on the same nodes. Returns the ones that have no room there."""
        displaced = []
        for old in lifted:
            if self.batch_of[id(old.pod)].footprint.slots_on(self._cluster, old.node):
                self.keep([self._cluster.book(old.pod, old.node)])
            else:
                displaced.append(old)
        return displaced

    def place(self, pods: Iterable[Pod]) -> bool:
        """Book these pods beside the others. Returns whether all fit."""
        return self.keep(place(self._cluster, batches_of(self._cluster, pods)))

    def keep(self, bookings: list[Booking] | None) -> bool:
        for booking in bookings or ():
            others = self.nodes.get(booking.node, [])
            self._earlier.setdefault(booking.node, others)
            self.nodes[booking.node] = [*others, booking]
        return bookings is not None


class _Rules:
    """The hard rules between the gang's pods and others."""

    def __init__(self, cluster: Cluster, batches: list[Batch]) -> None:
        self._cluster = cluster
        self._selected_by = {selector for batch in batches for selector in batch.selectors}
        self._shunning = {term for batch in batches for term in batch.required(anti=True)}
        seeking = {term for batch in batches for term in batch.required(anti=False)}
        spreads = {each for batch in batches for each in batch.shape.spreads if each.required}
        self._counting = {term.selector for term in seeking} | {each.selector for each in spreads}
        self._anchoring = {t.selector for t in seeking if not affinity.is_anchored(cluster, t)}
        # The pods of one batch that keep together are placed beside each other, so stay together.
        self._to_recheck = [
            batch
            for batch in batches
            if any(each.required for each in batch.shape.spreads)
            or (len(batches) > 1 and any(not t.is_locality for t in batch.required(anti=False)))
        ]

    def counts_any(self, others: list[Booking]) -> bool:
        """Whether the gang's spread or its affinity counts any of these pods."""
        return bool(self._counting) and not self._counting.isdisjoint(self._selecting(others))

    def would_anchor(self, others: list[Booking]) -> bool:
        """Whether these pods could be the first that the gang must run beside."""
        return bool(self._anchoring) and not self._anchoring.isdisjoint(self._selecting(others))

    def repelled(self, others: list[Booking]) -> set[NodeState]:
        """The nodes that anti-affinity with these pods may close to the gang."""
        table, found = self._cluster.table, set[NodeState]()
        for other in others:
            theirs = (term for term in other.pod.shape.terms if term.anti and not term.weight)
            keys = {term.key for term in theirs if term.selector in self._selected_by}
            if self._shunning:
                selectors = self._selecting([other])
                keys.update(term.key for term in self._shunning if term.selector in selectors)
            for ids in (table.domains(key).ids for key in keys):
                if other.node.row >= 0 and ids[other.node.row] >= 0:
                    rows = (ids == ids[other.node.row]).nonzero()[0].tolist()
                    found.update(map(table.nodes.__getitem__, rows))
        return found

    def are_kept_by(self, placed: _Placement) -> bool:
        """Whether the pods that have not moved may stay, now that others have come or moved."""
        if not self._to_recheck:
            return True
        rows: dict[Batch, list[int]] = {batch: [] for batch in self._to_recheck}
        for node, bookings in placed.nodes.items():
            for booking in bookings:
                rows.get(placed.batch_of[id(booking.pod)], []).append(node.row)
        for batch, own in rows.items():
            checks = (
                *affinity.attraction_checks(self._cluster, batch),
                *affinity.spread_checks(self._cluster, batch, is_booked=True),
            )
            if narrow(np.array(own, np.int64), checks).size < len(own):
                return False
        return True

    def _selecting(self, others: list[Booking]) -> set[PodSelector]:
        selecting = self._cluster.pod_index.selecting
        return {counts.selector for other in others for counts in selecting(other.pod)}
