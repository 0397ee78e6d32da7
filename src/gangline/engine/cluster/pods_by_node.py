"""How many of some pods each node has."""

import numpy as np

from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Ints, Table

# There may be thousands of selectors, so only those with pods on many nodes get an array.
_NODES_FOR_AN_ARRAY = 32


class PodsByNode(dict[NodeState, int]):
    """The count for each node that has any. Change it only through `add` and `remove`."""

    __slots__ = ("_by_row", "_table")

    def __init__(self) -> None:
        self._table: Table | None = None
        self._by_row: Ints | None = None
        """The same counts for each row of that table."""

    def add(self, node: NodeState) -> None:
        self[node] = self.get(node, 0) + 1
        if self._by_row is not None:
            self._copy(node, self._by_row)

    def remove(self, node: NodeState) -> None:
        self[node] -= 1
        if self._by_row is not None:
            self._copy(node, self._by_row)
        if not self[node]:
            del self[node]

    def arrays(self, table: Table) -> tuple[Ints, Ints]:
        """The rows that have any of the pods, and how many each has."""
        if self._by_row is not None and self._table is table:
            rows = self._by_row.nonzero()[0]
            return rows, self._by_row[rows]
        known = [node for node in self if node.row >= 0]
        rows = np.array([node.row for node in known], np.int64)
        pods = np.array([self[node] for node in known], np.int64)
        self._table = self._by_row = None
        if len(known) >= _NODES_FOR_AN_ARRAY:
            self._table, self._by_row = table, np.zeros(table.size, np.int64)
            self._by_row[rows] = pods
        return rows, pods

    def _copy(self, node: NodeState, by_row: Ints) -> None:
        if 0 <= node.row < by_row.size:  # With a newer table, the array is not read again.
            by_row[node.row] = self[node]
