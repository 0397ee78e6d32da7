"""For each kind of pod that some gang waits to place, how many the cluster has room for."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gangline.engine.changes import RoomChanges
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Need, NodeState
from gangline.engine.cluster.table import Ints
from gangline.engine.placement.batch import UNLIMITED, Footprint, count_slots

# A node's limit for a footprint is stored as a byte that indexes this.
_LIMITS = np.array([0, 1, UNLIMITED])
_NONE: Ints = np.zeros(0, np.int64)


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
        if footprint not in self._numbers:
            self._add(footprint)
        return self._numbers[footprint]

    def totals(self) -> Ints:
        self._catch_up()
        return self._totals[: len(self.footprints)]

    def withheld(self, rows: Ints) -> Ints:
        """For each footprint, how many pods would fit on these nodes but for their reservation."""
        self._catch_up()
        slots = self._slots(rows, self._free)
        rows = rows[slots.any(axis=1)]
        spare = {need: self._cluster.table.column(NodeState.spare, need) for need in self._free}
        withheld: Ints = slots.sum(axis=0) - self._slots(rows, spare).sum(axis=0)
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
        if changes.nodes or len(self._numbers) > 2 * len(self._users) + 256:
            self._reset()
            return np.arange(len(self.footprints)), np.arange(len(self.footprints))
        if self._numbers:
            self._stale |= changes.touched
        nodes = [node for node in changes.freed | changes.reopened if node.row >= 0]
        if not nodes or not self._users:
            return _NONE, _NONE
        rows = _rows(nodes)
        before = self._slots(rows, self._free)
        before[[node in changes.reopened for node in nodes]] = 0
        self._catch_up()
        after = self._slots(rows, self._free)
        return np.flatnonzero(after.any(axis=0)), np.flatnonzero(np.any(after > before, axis=0))

    def _reset(self) -> None:
        """Start again, which also drops the footprints that nobody watches any more."""
        self.numbering += 1
        self._numbers: dict[Footprint, int] = {}
        self.footprints: list[Footprint] = []
        self._totals: Ints = np.zeros(0, np.int64)
        self._limits: NDArray[np.int8] = np.zeros((self._cluster.table.size, 0), np.int8)
        self._amounts: dict[Need, Ints] = {}
        self._divisors: dict[Need, tuple[Ints, Ints]] | None = None
        """The amounts, ready for dividing. A need of 0 becomes a need of 1 from a huge supply."""
        self._free: dict[Need, Ints] = {}
        """The supplies that the totals were computed from."""
        self._stale.clear()
        for footprint in self._users:
            self._add(footprint)

    def _add(self, footprint: Footprint) -> None:
        table = self._cluster.table
        number = self._numbers[footprint] = len(self.footprints)
        self.footprints.append(footprint)
        if number == self._totals.size:
            more = (0, max(number, 8))
            self._totals = np.pad(self._totals, more)
            self._limits = np.pad(self._limits, ((0, 0), more))
            self._amounts = {need: np.pad(each, more) for need, each in self._amounts.items()}
        most = footprint.most_per_node(table, np.arange(table.size))
        most[~self._cluster.node_filters.allowed(footprint.nodes)] = 0
        self._limits[:, number] = np.searchsorted(_LIMITS, most)
        for need, amount in footprint.needs:
            if need not in self._amounts:
                self._amounts[need] = np.zeros(self._totals.size, np.int64)
                self._free[need] = table.free(need).copy()
            self._amounts[need][number] = amount
        self._divisors = None
        self._totals[number] = footprint.slots(self._cluster, footprint.rows(self._cluster)).sum()

    def _catch_up(self) -> None:
        if self._stale:
            rows = _rows(self._stale)
            self._stale.clear()
            before = self._slots(rows, self._free)
            for need, free in self._free.items():
                free[rows] = self._cluster.table.free(need)[rows]
            gained = self._slots(rows, self._free) - before
            self._totals[: len(self.footprints)] += gained.sum(axis=0)

    def _slots(self, rows: Ints, supply: dict[Need, Ints]) -> Ints:
        """How many pods of each footprint fit on each of these nodes."""
        count = len(self.footprints)
        if self._divisors is None:
            self._divisors = {
                need: (np.maximum(amounts[:count], 1), np.where(amounts[:count], 0, UNLIMITED))
                for need, amounts in self._amounts.items()
            }
        supplies = (
            (supply[need][rows, None] + plenty, amounts)
            for need, (amounts, plenty) in self._divisors.items()
        )
        return count_slots(_LIMITS[self._limits[rows, :count]], supplies)


def _rows(nodes: Iterable[NodeState]) -> Ints:
    return np.array([node.row for node in nodes if node.row >= 0], np.int64)
