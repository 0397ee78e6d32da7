"""Packing services: a replica goes by the nodes as they will be once the old replicas have left.

Jobs end, and the room between them closes up by itself. Replicas do not, so a node with one
replica is lost to large jobs for good. Hence a service fills one node at a time, and gives up one
node at a time. It then has at most one node that is partly filled, whatever size it is scaled to.
"""

from collections import Counter
from zlib import crc32

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.services import held_by_services, lowest_ordinal
from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.placement.batch import Batch

_MOST_PODS_COUNTED = 999
_TIE_STEPS = 100_000


class Packing:
    """How the nodes look to the next of a batch of replicas. It holds until the next booking."""

    def __init__(self, cluster: Cluster, batch: Batch) -> None:
        assert batch.replica
        self._cluster, self._batch, self._replica = cluster, batch, batch.replica
        service = self._service = cluster.services[batch.replica.service]
        self._to_come = max(batch.replica.wanted - service.staying.total(), len(batch.pods))
        old = service.outdated.total() + service.lingering.total()
        self._wave = max(min(self._to_come + batch.replica.surge - old, self._to_come), 1)
        """How many replicas may come before the owner removes another old one."""

    @property
    def held(self) -> Ints:
        """How much of each node services hold for good."""
        return self._cluster.table.column(held_by_services)

    def fuller_than(self, rows: list[int]) -> Mask:
        """The nodes of which services hold more than of one of these."""
        held = self.held
        fuller: Mask = held > held[rows].min()
        return fuller

    @property
    def cramped(self) -> Mask:
        """The nodes with old replicas that the wave would overflow, leaving them half filled."""
        rows, service = self._batch.footprint.rows(self._cluster), self._service
        room = self._column(service.terminating)
        room[rows] += self._slots(rows)
        has_old = self._column(service.outdated + service.lingering) > 0
        cramped: Mask = has_old & (room < self._room_needed()) & (self.held == 0)
        return cramped

    def wave_fits(self) -> bool:
        """Whether the replicas that may come at once need no victim."""
        room = self._slots(self._batch.footprint.rows(self._cluster)).sum()
        return bool(room + self._service.terminating.total() >= self._wave)

    def ranks(self, rows: Ints, cost: Ints) -> Ints:
        """Each row's place in the order of choice, from 0. The usual `cost` only breaks ties."""
        held = self.held[rows]
        is_own = self._column(self._service.staying)[rows] > 0
        # A replica that is replaced in place returns to the gap that it left.
        ordinal = np.zeros(rows.size, np.int64)
        if self._replica.ordinal >= 0:
            nodes = map(self._cluster.table.nodes.__getitem__, rows[is_own].tolist())
            ordinal[is_own] = [lowest_ordinal(node, self._replica.service) for node in nodes]
        now, in_time = self._room_on_new_nodes(rows, held == 0)
        order = np.lexsort(
            (rows, cost, -now, -in_time, -held, ordinal, ~is_own, self._crowding(rows))
        )
        return order.argsort()

    def _crowding(self, rows: Ints) -> Ints:
        """The replicas that will stay in each row's domains, if the pods ask to be apart.

        Their own rules count the old replicas too, and so leave ties that packing must not settle.
        """
        batch, table = self._batch, self._cluster.table
        rules = [(each.selector, each.key, each.max_skew) for each in batch.shape.spreads]
        rules += [(each.selector, each.key, 1) for each in batch.shape.terms if each.anti]
        crowding = np.zeros(rows.size, np.int64)
        for selector, key, skew in rules:
            if selector in batch.selectors:
                domains, staying = table.domains(key), self._column(self._service.staying)
                totals = domains.totals(np.arange(table.size), staying)
                crowding += totals[domains.ids[rows]] // max(skew, 1)
        return crowding

    def _room_on_new_nodes(self, rows: Ints, is_new: Mask) -> tuple[Ints, Ints]:
        """How many of the replicas to come each node would take now, and how many in time."""
        now, service = self._slots(rows), self._service
        soon = now + self._column(service.terminating)[rows]
        old = self._column(service.outdated + service.lingering)[rows]
        in_time = soon + old * (soon >= self._room_needed()[rows])
        return np.minimum(now, self._to_come) * is_new, np.minimum(in_time, self._to_come) * is_new

    def _room_needed(self) -> Ints:
        """The room that each node must have, for its old replicas to leave in time to fill it.

        Each old replica that goes lets one new one come. So the wave must fit, and where the old
        ones linger, so must those that replace the outdated ones elsewhere.
        """
        outdated, lingers = self._service.outdated, self._column(self._service.lingering) > 0
        elsewhere = outdated.total() - self._column(outdated)
        needed: Ints = np.minimum(self._wave + lingers * elsewhere, self._to_come)
        return needed

    def _slots(self, rows: Ints) -> Ints:
        return self._batch.footprint.slots(self._cluster, rows)

    def _column(self, counts: Counter[NodeState]) -> Ints:
        column = np.zeros(self._cluster.table.size + 1, np.int64)  # A lost node's row is -1.
        column[[node.row for node in counts]] = [*counts.values()]
        return column[:-1]


def removal_costs(cluster: Cluster, name: str) -> dict[str, int]:
    """A number for each of a service's pods, by UID. Removing the lowest first keeps it packed.

    A node's pods have one number, which depends on that node alone and so seldom changes.
    """
    service, costs = cluster.services[name], {}
    for node in {*service.staying, *service.outdated, *service.lingering}:
        pods = [b.pod for b in node.bookings if b.pod.replica and not b.pod.terminating]
        staying = {p.replica.service for p in pods if p.replica and p.replica.stays}
        for pod in pods:
            replica = pod.replica
            if pod.uid and replica and replica.service == name and replica.ordinal < 0:
                rank = min(service.counter_for(pod)[node], _MOST_PODS_COUNTED)
                if replica.stays:  # Leaving a node that other services hold frees no node.
                    rank += _MOST_PODS_COUNTED * (staying != {name})
                elif staying:  # The next new replicas are to take this one's room.
                    rank = int(name not in staying) - 1
                costs[pod.uid] = (rank + 1) * _TIE_STEPS + crc32(node.name.encode()) % _TIE_STEPS
    return costs
