"""Pools: the sets of nodes that gangs compete for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Mask, Table
from gangline.engine.placement.batch import Batch
from gangline.model.quantity import CPU, GPU
from gangline.model.shape import NodeRules

_CACHE_SIZE = 4096


class Pool(NamedTuple):
    """The nodes that a gang's GPU pods may use or, if it has none, its other pods."""

    rules: frozenset[NodeRules]
    gpus: bool

    @property
    def scarce(self) -> str:
        """The resource that the pool's gangs compete for."""
        return GPU if self.gpus else CPU


def pool_of(batches: list[Batch]) -> Pool:
    with_gpus = [batch for batch in batches if batch.shape.uses_gpus]
    return Pool(frozenset(batch.shape.nodes for batch in with_gpus or batches), bool(with_gpus))


class Pools:
    """Caches which nodes each pool has, for as long as the cluster's table lasts."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._table: Table | None = None
        self._masks: dict[Pool, Mask] = {}
        self._bits: dict[Pool, int] = {}

    def mask(self, pool: Pool) -> Mask:
        table = self._cluster.table
        if table is not self._table or len(self._masks) > _CACHE_SIZE:
            self._table, self._masks, self._bits = table, {}, {}
        if pool not in self._masks:
            mask = ~table.everywhere()
            for rules in pool.rules:
                mask |= self._cluster.node_filters.allowed(rules.lasting())
            mask = self._masks[pool] = mask & (table.capacity(GPU) > 0) if pool.gpus else mask
            self._bits[pool] = int.from_bytes(np.packbits(mask).tobytes())
        return self._masks[pool]

    def has_room(self, pool: Pool) -> bool:
        """Whether any of the pool's scarce resource is free, and not reserved."""
        spare = self._cluster.table.column(NodeState.spare, pool.scarce)
        return bool(spare[self.mask(pool)].any())

    def overlap(self, one: Pool, other: Pool) -> bool:
        return bool(self._as_bits(one) & self._as_bits(other))

    def same_as(self, pool: Pool, others: Iterable[Pool]) -> Pool:
        """The first of the others that has the same nodes, or else the pool itself."""
        bits = self._as_bits(pool)
        return next((o for o in others if o.gpus == pool.gpus and self._as_bits(o) == bits), pool)

    def _as_bits(self, pool: Pool) -> int:
        self.mask(pool)
        return self._bits[pool]
