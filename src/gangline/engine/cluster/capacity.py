"""How large the cluster is, and how large an autoscaler could make it."""

from collections.abc import Iterator

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Table
from gangline.model import replace
from gangline.model.facts import GrowablePool, Node
from gangline.model.quantity import GPU, measures_shares
from gangline.model.quota import MILLI, REQUESTED_GPUS, counts_gpus, model_of, resource_and_flavor

ENDLESS = 2**80


class Capacity:
    """Totals of each meter over the nodes, kept for as long as the table lasts."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pools: dict[str, GrowablePool] = {}
        self._table: Table | None = None
        self._grown: Cluster | None = None
        self._totals: dict[tuple[str, bool], int] = {}

    def declare(self, pool: GrowablePool) -> None:
        self._pools[pool.template.name] = pool
        self._cluster.nodes_changed()

    def present(self, meter: str) -> int:
        """How much of a meter the nodes have now."""
        self._catch_up()
        if (meter, False) not in self._totals:
            self._totals[meter, False] = _total(self._cluster.table, meter)
        return self._totals[meter, False]

    def possible(self, meter: str) -> int:
        """How much of a meter the nodes would have with every pool at its largest."""
        if resource_and_flavor(meter)[1]:  # Flavors may overlap, so only their quota bounds them.
            return ENDLESS
        if not (grown := self.grown()):
            return self.present(meter)
        if (meter, True) not in self._totals:
            self._totals[meter, True] = _total(grown.table, meter)
        return self._totals[meter, True]

    def grown(self) -> Cluster | None:
        """An idle copy of the cluster with every pool at its largest, if any can grow."""
        if not self._pools:
            return None
        self._catch_up()
        if not self._grown:
            self._grown = Cluster()
            self._grown.pod_index = self._cluster.pod_index
            nodes = [node.spec for node in self._cluster.table.nodes]
            for node in (*nodes, *self._additions(nodes)):
                self._grown.set_node(node)
        return self._grown

    def _additions(self, nodes: list[Node]) -> Iterator[Node]:
        features = tuple(sorted(self._cluster.table.features))
        for pool in self._pools.values():
            template = pool.template
            labels = {each for each in template.labels.items() if each[0] not in template.implied}
            existing = sum(labels <= node.labels.items() for node in nodes)
            # A new node is taken to declare what any node does.
            like = replace(pool, template=replace(template, features=features))
            yield from map(like.node, range(pool.most - existing))

    def _catch_up(self) -> None:
        if self._table is not self._cluster.table:
            self._table, self._grown, self._totals = self._cluster.table, None, {}


def _total(table: Table, meter: str) -> int:
    if meter == REQUESTED_GPUS:
        return sum(table.constant(_requestable_milli).tolist())
    if measures_shares(meter):
        # Cards bound their memory. Nothing bounds how many pods share them, or ask for their cores.
        is_mib = meter.endswith(("mem", "memory"))
        return (is_mib and sum(table.constant(_gpu_mib).tolist())) or ENDLESS
    if not counts_gpus(meter):
        return sum(table.capacity(meter).tolist())
    milli, model = table.constant(_gpu_milli), model_of(meter)
    return sum((milli if model is None else milli[table.has_model((model,))]).tolist())


def _requestable_milli(node: NodeState) -> int:
    return MILLI * min(node.capacity(GPU), 2**40) + sum(each.milli for each in node.spec.devices)


def _gpu_mib(node: NodeState) -> int:
    return node.spec.gpu_mib * min(node.capacity(GPU), 2**20)


def _gpu_milli(node: NodeState) -> int:
    units = {GPU: MILLI, **dict(node.spec.slices)}
    named = sum(device.milli for device in node.spec.devices)
    return named + sum(milli * min(node.capacity(each), 2**40) for each, milli in units.items())
