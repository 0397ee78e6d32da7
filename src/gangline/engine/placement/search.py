"""Book a whole gang, or nothing.

Filling batch after batch nearly always works. When it does not, and simple counting leaves hope,
a depth-first search tries other arrangements, one pod at a time and within a budget.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.cluster.table import Ints
from gangline.engine.placement import affinity
from gangline.engine.placement.batch import UNLIMITED, Batch, count_slots
from gangline.engine.placement.counting import might_fit, most_pods, overdrawn
from gangline.engine.placement.fill import (
    fill,
    narrow,
    node_order,
    toward_roomy_domains,
    unrepelled,
)
from gangline.engine.placement.topology import gather

# The search's budget of steps: what it gets beyond placing every pod twice, and the most in all.
_SPARE_STEPS = 1_000
_MAX_STEPS = 8_000


def fill_all(cluster: Cluster, batches: list[Batch]) -> list[Booking] | None:
    """Book batch after batch on its best nodes, or nothing if one falls short."""
    with cluster.trial() as trial:
        bookings: list[Booking] = []
        for index, batch in enumerate(batches):
            booked = fill(cluster, batch, whole=True, later=batches[index + 1 :])
            if len(booked) < len(batch.pods):
                return None
            bookings += booked
        trial.keep()
        return bookings


def place_greedily(cluster: Cluster, batches: list[Batch]) -> list[Booking] | None:
    """Like `place`, but with no search for other arrangements."""
    return gather(cluster, batches, fill_all) or fill_all(cluster, batches)


def place(cluster: Cluster, batches: list[Batch]) -> list[Booking] | None:
    """Book all of the batches' pods, or nothing."""
    return gather(cluster, batches, _arrange) or _arrange(cluster, batches)


def _arrange(cluster: Cluster, batches: list[Batch]) -> list[Booking] | None:
    if batches and batches[0].shape.spreads and not might_fit(cluster, batches):
        return None  # Spread pods are booked one at a time, so filling would be slow to fail.
    if (bookings := fill_all(cluster, batches)) is not None:
        return bookings
    if len(batches) == 1 and (
        not batches[0].has_neighbour_rules or len(_hard_keys(batches[0])) <= 1
    ):
        return None  # For equal pods under one topology, filling is already the best there is.
    with cluster.trial() as trial:
        found = _Search(cluster, batches).run()
        if found:
            trial.keep()
        return found


def _hard_keys(batch: Batch) -> set[str]:
    shape = batch.shape
    keys = {term.key for term in shape.terms if not term.weight}
    return keys | {spread.key for spread in shape.spreads if spread.required}


class _Search:
    """A depth-first search for an arrangement that filling batch after batch has missed."""

    def __init__(self, cluster: Cluster, batches: list[Batch]) -> None:
        self._cluster = cluster
        self._left = {batch: len(batch.pods) for batch in batches}
        self._numbers = {batch: number for number, batch in enumerate(batches)}
        self._pods = sum(self._left.values())
        self._steps = min(2 * self._pods * len(batches) + _SPARE_STEPS, _MAX_STEPS)
        self._ruled_out = {batch: ~cluster.table.everywhere() for batch in batches}
        self._keys = sorted(set().union(*map(_hard_keys, batches)))
        # Affinity and spread can admit a pod after another that they would refuse before it.
        self._order_matters = any(b.shape.spreads or b.required(anti=False) for b in batches)
        self._bookings: list[Booking] = []
        self._path: list[tuple[int, int]] = []
        self._visited: set[int] = set()

    def run(self) -> list[Booking] | None:
        stack = [self._moves()]
        while stack and self._steps > 0:
            if not next(stack[-1], None):
                stack.pop()
            elif len(self._bookings) == self._pods:
                return self._bookings
            elif self._is_new():
                stack.append(self._moves())
        return None

    def _is_new(self) -> bool:
        """Whether this arrangement has not been reached before, in another order of booking."""
        if not self._order_matters:
            return True
        self._steps -= 1
        known = len(self._visited)
        self._visited.add(hash(tuple(sorted(self._path))))
        return len(self._visited) > known

    def _moves(self) -> Iterator[Booking]:
        """Book each possible next pod in turn, taking it back when resumed."""
        cluster = self._cluster
        left = {batch: count for batch, count in self._left.items() if count}
        self._steps -= len(left)
        room = {batch: self._room(batch, left) for batch in left}
        if any(most_pods(cluster, batch, *room[batch]) < left[batch] for batch in left):
            return
        if overdrawn(cluster, left, {batch: room[batch][0] for batch in left}, empty=False):
            return
        for batch in left:
            rows = narrow(room[batch][0], affinity.checks(cluster, batch))
            rows = toward_roomy_domains(cluster, batch, rows, left)
            if rows.size:
                rows = rows[
                    np.lexsort(
                        (node_order(cluster, batch, rows), self._slots_lost(batch, rows, room))
                    )
                ]
                yield from self._try(batch, rows, self._kinds(rows, room))
            if not self._order_matters:
                return

    def _try(self, batch: Batch, rows: Ints, kinds: Ints) -> Iterator[Booking]:
        """Book the next pod on one node of each kind in turn: what fails on one fails on all."""
        cluster, ruled_out = self._cluster, self._ruled_out[batch]
        untried = rows
        while untried.size:
            mark = cluster.mark()
            pod = batch.pods[-self._left[batch]]
            self._bookings.append(cluster.book(pod, cluster.table.nodes[untried[0]]))
            self._path.append((self._numbers[batch], int(untried[0])))
            self._left[batch] -= 1
            yield self._bookings[-1]
            self._left[batch] += 1
            self._bookings.pop()
            self._path.pop()
            cluster.undo(mark)
            alike = kinds == kinds[0]
            ruled_out[untried[alike]] = not self._order_matters
            untried, kinds = untried[~alike], kinds[~alike]
        ruled_out[rows] = False

    def _room(self, batch: Batch, left: Mapping[Batch, int]) -> tuple[Ints, Ints]:
        """The nodes with room for the pods and for how many, by rules that no booking relaxes."""
        cluster = self._cluster
        rows = unrepelled(cluster, batch)
        rows = rows[~self._ruled_out[batch][rows]]
        may_widen = any(
            not affinity.is_anchored(cluster, term)
            or any(
                term.selector in other.selectors and term not in other.shape.terms for other in left
            )
            for term in batch.required(anti=False)
        )
        if not may_widen:
            rows = narrow(rows, affinity.attraction_checks(cluster, batch))
        return rows, batch.footprint.slots(cluster, rows)

    def _slots_lost(
        self, batch: Batch, rows: Ints, room: Mapping[Batch, tuple[Ints, Ints]]
    ) -> Ints:
        """How much room one more pod would cost the gang's other pods. Scarce room counts most."""
        taken = dict(batch.footprint.needs)
        lost = np.zeros(rows.size, np.int64)
        for other, (other_rows, slots) in room.items():
            if other is not batch:
                before = self._by_row(other_rows, slots)[rows]
                supplies = (
                    (self._cluster.supply(need)[rows] - taken.get(need, 0), amount)
                    for need, amount in other.footprint.needs
                )
                after = count_slots(np.full(rows.size, UNLIMITED), supplies)
                scarcity = 1 + 10**6 * self._left[other] // int(slots.sum())
                lost += scarcity * np.maximum(before - after, 0)
        return lost

    def _kinds(self, rows: Ints, room: Mapping[Batch, tuple[Ints, Ints]]) -> Ints:
        """A hash of all that the remaining pods can notice about each row."""
        table = self._cluster.table
        needs = dict.fromkeys(need for batch in room for need, _ in batch.footprint.needs)
        columns = [*map(self._cluster.supply, needs), table.column(NodeState.free_gpu_milli)]
        columns += [self._by_row(*slots) for slots in room.values()]
        for domains in map(table.domains, self._keys):
            if len(domains.names) < table.size:
                columns.append(domains.ids)
        kinds = np.zeros(rows.size, np.int64)
        for column in columns:
            kinds = kinds * 0x2545F4914F6CDD1D + column[rows]
        return kinds

    def _by_row(self, rows: Ints, slots: Ints) -> Ints:
        column = np.zeros(self._cluster.table.size, np.int64)
        column[rows] = slots
        return column
