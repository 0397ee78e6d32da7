"""For each kind of pod that some gang waits to place, how many the cluster has room for."""

from collections.abc import Iterable

import numpy as np

from gangline.engine.changes import RoomChanges
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Ints
from gangline.engine.pending.supplies import NO_NEED, AllowedNode, Supplies
from gangline.engine.placement.batch import Footprint

_NONE: Ints = np.zeros(0, np.int64)
_MOST_UNWATCHED = 256
# How many pairs of a node and a footprint are counted at once. More would only take memory.
_MOST_CELLS = 2**15


class RoomTotals:
    """Keeps every total up to date in one array operation over the nodes that changed.

    A total ignores rules between pods, so it is an upper bound: enough to leave a gang asleep,
    never enough to start it.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._users: dict[Footprint, int] = {}
        self.numbering = 0
        self._stale: set[NodeState] = set()
        self._roomiest: dict[tuple[Footprint, str], int] = {}
        self._reset()

    def watch(self, footprint: Footprint) -> None:
        self._users[footprint] = self._users.get(footprint, 0) + 1
        self.number(footprint)  # From here on, a gain is a gain on what the watcher saw.

    def unwatch(self, footprint: Footprint) -> None:
        self._users[footprint] -= 1
        if not self._users[footprint]:
            del self._users[footprint]

    def number(self, footprint: Footprint) -> int:
        """The footprint's index in the arrays, for as long as `numbering` stays the same."""
        self._catch_up()
        number = self._numbers.get(footprint)
        return self._add(footprint) if number is None else number

    def totals(self) -> Ints:
        self._catch_up()
        return self._totals[: len(self.footprints)]

    def total(self, footprint: Footprint) -> int:
        number = self.number(footprint)
        return self._totals.item(number)

    def withheld(self, rows: Ints, first: int = 0) -> Ints:
        """How many pods of each footprint, from `first` on, these nodes' reservation keeps out."""
        self._catch_up()
        slots = self._slots(self._supplies.values[rows], first)
        withheld: Ints = slots.sum(axis=0)
        if (rows := rows[slots.any(axis=1)]).size:
            columns = self._columns[:, first : len(self.footprints)]
            withheld -= self._slots(self._supplies.unreserved(rows, columns), first).sum(axis=0)
        return withheld

    def most_in_one(self, footprint: Footprint, key: str) -> int:
        """The total in the roomiest domain of a label."""
        if (footprint, key) not in self._roomiest:
            rows = footprint.rows(self._cluster)
            slots = footprint.slots(self._cluster, rows)
            totals = self._cluster.table.domains(key).totals(rows, slots)
            self._roomiest[footprint, key] = int(totals.max())
        return self._roomiest[footprint, key]

    def update(self, changes: RoomChanges) -> tuple[Ints, Ints]:
        """Catch up. Returns the footprints that fit where room was freed, and those that gained."""
        self._roomiest.clear()
        if self._numbers:
            self._stale |= changes.touched
        has_many_unwatched = len(self._numbers) > 2 * len(self._users) + _MOST_UNWATCHED
        if has_many_unwatched or changes.nodes:
            if has_many_unwatched or not self._users:
                self._reset()
            else:
                self._follow_nodes()
            return np.arange(len(self.footprints)), np.arange(len(self.footprints))
        nodes = [node for node in changes.freed | changes.reopened if node.row >= 0]
        if not nodes or not self._users:
            return _NONE, _NONE
        before, after = self._refresh([*nodes, *self._stale.difference(nodes)])
        before, after = before[: len(nodes)], after[: len(nodes)]
        if changes.reopened:
            before[np.array([node in changes.reopened for node in nodes])] = 0
        fits, gains = np.logical_or.reduce(after), np.logical_or.reduce(after > before)
        return fits.nonzero()[0], gains.nonzero()[0]

    def _reset(self) -> None:
        """Start again, which also drops the footprints that nobody watches any more."""
        self.numbering += 1
        self._numbers: dict[Footprint, int] = {}
        self.footprints: list[Footprint] = []
        self._totals: Ints = _NONE
        self._supplies = Supplies(self._cluster)
        self._columns: Ints = np.zeros((1, 0), np.int64)
        self._amounts: Ints = np.zeros((1, 0), np.int64)
        """For each footprint's first need, its second and so on: the column, and the amount."""
        self._stale.clear()
        for footprint in self._users:
            self._add(footprint)

    def _add(self, footprint: Footprint) -> int:
        number = self._numbers[footprint] = len(self.footprints)
        self.footprints.append(footprint)
        needs = (AllowedNode(footprint._replace(needs=())), 1), *footprint.needs
        height, width = self._columns.shape
        if len(needs) > height or number == width:
            more = (0, max(len(needs) - height, 0)), (0, max(width, 8) if number == width else 0)
            self._totals = np.pad(self._totals, more[1])
            self._columns = np.pad(self._columns, more, constant_values=NO_NEED)
            self._amounts = np.pad(self._amounts, more, constant_values=1)
        self._columns[: len(needs), number] = [self._supplies.column(need) for need, _ in needs]
        self._amounts[: len(needs), number] = [amount for _, amount in needs]
        self._totals[number] = self._slots(self._supplies.values, number).sum()
        return number

    def _follow_nodes(self) -> None:
        """Count only the nodes that came, went or changed."""
        dropped, rows = self._supplies.follow_nodes()
        added = self._supplies.values[rows]
        gained = self._slots(added).sum(axis=0) - self._slots(dropped).sum(axis=0)
        self._totals[: len(self.footprints)] += gained

    def _catch_up(self) -> None:
        if self._stale:
            self._refresh(self._stale)

    def _refresh(self, nodes: Iterable[NodeState]) -> tuple[Ints, Ints]:
        """Count these nodes again, which include all stale ones. Returns old and new slots."""
        supplies = self._supplies
        rows = np.array([node.row for node in nodes if node.row >= 0], np.int64)
        self._stale.clear()
        before = self._slots(supplies.values[rows])
        supplies.refresh(rows)
        after = self._slots(supplies.values[rows])
        self._totals[: len(self.footprints)] += (after - before).sum(axis=0)
        return before, after

    def _slots(self, supplies: Ints, first: int = 0) -> Ints:
        """How many pods of each footprint, from `first` on, fit in each row of supplies."""
        if len(supplies) > 1 and len(supplies) * (len(self.footprints) - first) > _MOST_CELLS:
            return np.concatenate(
                [self._slots(half, first) for half in np.array_split(supplies, 2)]
            )
        chosen = slice(first, len(self.footprints))
        fitting = supplies.take(self._columns[:, chosen], axis=1)
        fitting //= self._amounts[:, chosen]
        slots: Ints = np.minimum.reduce(fitting, axis=1)
        return slots
