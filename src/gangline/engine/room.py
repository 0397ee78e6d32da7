"""Running totals of how many pods of each waited-for footprint the cluster could take."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from gangline.engine.batch import UNLIMITED, Footprint
from gangline.engine.cluster import Changes, Cluster
from gangline.engine.host import Host, Need
from gangline.engine.table import Ints

# A node's limit for a footprint is stored as a byte that indexes this.
_LIMITS = np.array([0, 1, UNLIMITED])


class Room:
    """Keeps every total up to date in one array operation over the nodes that changed.

    A total ignores rules between pods, so it is an upper bound: enough to leave a gang asleep,
    never enough to start it.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._users: dict[Footprint, int] = {}
        self._stale: set[Host] = set()
        self._roomiest: dict[tuple[Footprint, str], int] = {}
        self._reset()

    def watch(self, footprint: Footprint) -> None:
        self._users[footprint] = self._users.get(footprint, 0) + 1
        self.total(footprint)  # From here on, a gain is a gain on what the watcher saw.

    def unwatch(self, footprint: Footprint) -> None:
        self._users[footprint] -= 1
        if not self._users[footprint]:
            del self._users[footprint]

    def total(self, footprint: Footprint) -> int:
        self._catch_up()
        if footprint not in self._lanes:
            self._add(footprint)
        return int(self._totals[self._lanes[footprint]])

    def most_in_one(self, footprint: Footprint, key: str) -> int:
        """The total in the roomiest domain of a label."""
        if (footprint, key) not in self._roomiest:
            rows = footprint.rows(self._cluster)
            slots = footprint.slots(self._cluster, rows)
            totals = self._cluster.table.domains(key).totals(rows, slots)
            self._roomiest[footprint, key] = int(totals.max())
        return self._roomiest[footprint, key]

    def update(self, changes: Changes) -> list[tuple[Footprint, bool]]:
        """The watched footprints that fit where room was freed, and whether they gained a slot."""
        self._roomiest.clear()
        if changes.nodes or len(self._lanes) > 2 * len(self._users) + 256:
            self._reset()
            return [(footprint, True) for footprint in self._users]
        if self._lanes:
            self._stale |= changes.touched
        hosts = [host for host in changes.freed | changes.reopened if host.row >= 0]
        freed = _rows(hosts)
        if not freed.size or not self._users:
            return []
        before = self._slots(freed)
        before[[host in changes.reopened for host in hosts]] = 0
        self._catch_up()
        after = self._slots(freed)
        lanes = np.flatnonzero(after.any(axis=0))
        gained = np.any(after[:, lanes] > before[:, lanes], axis=0).tolist()
        fitting = zip(map(self._footprints.__getitem__, lanes.tolist()), gained, strict=True)
        return [each for each in fitting if each[0] in self._users]

    def _reset(self) -> None:
        """Start again, which also drops the lanes that nobody watches any more."""
        self._lanes: dict[Footprint, int] = {}
        self._footprints: list[Footprint] = []
        self._totals: Ints = np.zeros(0, np.int64)
        self._limits: NDArray[np.int8] = np.zeros((self._cluster.table.size, 0), np.int8)
        self._amounts: dict[Need, Ints] = {}
        self._free: dict[Need, Ints] = {}
        """The supplies that the totals were computed from."""
        self._stale.clear()
        for footprint in self._users:
            self._add(footprint)

    def _add(self, footprint: Footprint) -> None:
        table = self._cluster.table
        lane = self._lanes[footprint] = len(self._footprints)
        self._footprints.append(footprint)
        if lane == self._totals.size:
            more = (0, max(lane, 8))
            self._totals = np.pad(self._totals, more)
            self._limits = np.pad(self._limits, ((0, 0), more))
            self._amounts = {need: np.pad(each, more) for need, each in self._amounts.items()}
        limit = np.full(table.size, 2, np.int8)
        for key in footprint.apart:
            limit[table.domains(key).ids >= 0] = 1
        self._limits[:, lane] = limit * self._cluster.eligibility.allowed(footprint.nodes)
        for need, amount in footprint.needs:
            if need not in self._amounts:
                self._amounts[need] = np.zeros(self._totals.size, np.int64)
                self._free[need] = table.free(need).copy()
            self._amounts[need][lane] = amount
        self._totals[lane] = footprint.slots(self._cluster, footprint.rows(self._cluster)).sum()

    def _catch_up(self) -> None:
        if self._stale:
            rows = _rows(self._stale)
            self._stale.clear()
            before = self._slots(rows)
            for need, free in self._free.items():
                free[rows] = self._cluster.table.free(need)[rows]
            self._totals[: len(self._footprints)] += (self._slots(rows) - before).sum(axis=0)

    def _slots(self, rows: Ints) -> Ints:
        """Slots by row and lane."""
        lanes = len(self._footprints)
        slots: Ints = _LIMITS[self._limits[rows, :lanes]]
        for need, all_amounts in self._amounts.items():
            amounts = all_amounts[:lanes]
            fitting = self._free[need][rows, None] // np.maximum(amounts, 1)
            np.minimum(slots, fitting, out=slots, where=amounts > 0)
        return slots


def _rows(hosts: Iterable[Host]) -> Ints:
    return np.array([host.row for host in hosts if host.row >= 0], np.int64)
