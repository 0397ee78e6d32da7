"""What each node has left of everything that some waiting pod needs, as one matrix."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Need, NodeState
from gangline.engine.cluster.table import Ints
from gangline.engine.placement.batch import UNLIMITED, Footprint

NO_NEED = 0
"""The column that never runs short. It pads the footprints that have fewer needs than others."""

_MEASURES_PER_STEP = 8


class AllowedNode(NamedTuple):
    """A need for a node that the pod's rules allow. The supply is how many pods they allow."""

    rules: Footprint
    """A footprint with no needs."""


class Supplies:
    """A row for each node and a column for each need. Rows change only when told to."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.table = cluster, cluster.table
        self.values: Ints = np.full((self.table.size, 8), UNLIMITED)
        self._columns: dict[Need | AllowedNode, int] = {}
        self._specs = [node.spec for node in self.table.nodes]
        self._resources: dict[int, Need] = {}
        self._others: dict[int, Need] = {}
        """The columns of shares, ports and claims, of which there may be thousands."""

    def column(self, need: Need | AllowedNode) -> int:
        if need not in self._columns:
            column = self._columns[need] = len(self._columns) + 1
            if column == self.values.shape[1]:
                self.values = np.pad(self.values, ((0, 0), (0, column)))
            if isinstance(need, AllowedNode):
                self.values[:, column] = self._allowed(need, np.arange(self.table.size))
            else:
                self.values[:, column] = self.table.free(need)
                (self._resources if isinstance(need, str) else self._others)[column] = need
        return self._columns[need]

    def refresh(self, rows: Ints) -> None:
        """Measure these rows again, after bookings have changed."""
        for column, resource in self._resources.items():
            self.values[rows, column] = self.table.free(resource)[rows]
        if not self._others:
            return
        alike: dict[Hashable, list[NodeState]] = {}
        for node in self._nodes(rows):
            alike.setdefault(node.supply_key(), []).append(node)
        for nodes in alike.values():
            cells = np.ix_([node.row for node in nodes], [*self._others])
            self.values[cells] = [*map(nodes[0].free, self._others.values())]
            self._cluster.work.caching += len(self._others) // _MEASURES_PER_STEP

    def unreserved(self, rows: Ints, columns: Ints) -> Ints:
        """These rows, with what no reservation counts on in place of these columns' supplies."""
        values, nodes = self.values[rows], self._nodes(rows)
        wanted = set(columns.ravel().tolist())
        for column in wanted & self._resources.keys():
            values[:, column] = self.table.column(NodeState.spare, self._resources[column])[rows]
        for column in wanted & self._others.keys():
            values[:, column] = [node.spare(self._others[column]) for node in nodes]
        return values

    def follow_nodes(self) -> tuple[Ints, Ints]:
        """Move to the cluster's new table. Returns the dropped rows' values, and the new rows."""
        old = dict(zip(self.table.nodes, enumerate(self._specs), strict=True))
        table = self.table = self._cluster.table
        self._specs = [node.spec for node in table.nodes]
        origins = np.array(
            [old[n][0] if n in old and old[n][1] is n.spec else -1 for n in table.nodes], np.int64
        )
        dropped = np.delete(self.values, origins[origins >= 0], axis=0)
        rows = np.flatnonzero(origins < 0)
        plenty = np.full((1, self.values.shape[1]), UNLIMITED)
        self.values = np.concatenate([self.values, plenty])[origins]
        for need, column in self._columns.items():
            if isinstance(need, AllowedNode):
                self.values[rows, column] = self._allowed(need, rows)
        self.refresh(rows)
        return dropped, rows

    def _allowed(self, need: AllowedNode, rows: Ints) -> Ints:
        is_allowed = self._cluster.node_filters.allowed(need.rules.nodes)[rows]
        return need.rules.most_per_node(self.table, rows) * is_allowed

    def _nodes(self, rows: Ints) -> list[NodeState]:
        return [self.table.nodes[row] for row in rows.tolist()]
