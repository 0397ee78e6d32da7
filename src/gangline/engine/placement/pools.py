"""Pools: the sets of nodes that gangs compete for."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Mask, Table
from gangline.engine.placement.batch import Batch
from gangline.model.quantity import CPU, GPU, MEMORY, PODS, is_accelerator
from gangline.model.shape import NodeRules, Shape

_CACHE_SIZE = 4096


class Pool(NamedTuple):
    """The nodes that a gang's pods with the scarcest resource may use."""

    rules: frozenset[NodeRules]
    scarce: str
    """The resource that the pool's gangs compete for. `GPU` covers shares and claims too."""

    @property
    def gpus(self) -> bool:
        """Whether the scarce resource is an accelerator of any kind."""
        return is_accelerator(self.scarce)


def pool_of(batches: list[Batch]) -> Pool:
    if len(batches) == 1:
        return _pool_of_one(batches[0].shape)
    scarcest = min(_scarcest(batch.shape) for batch in batches)
    rules = (batch.shape.nodes for batch in batches if _scarcest(batch.shape) == scarcest)
    return Pool(frozenset(rules), scarcest[1])


@lru_cache(maxsize=4096)
def _pool_of_one(shape: Shape) -> Pool:
    return Pool(frozenset([shape.nodes]), _scarcest(shape)[1])


@lru_cache(maxsize=4096)
def _scarcest(shape: Shape) -> tuple[int, str]:
    """A pod's scarcest resource, after a number that is lower for the scarcer kinds."""
    if shape.uses_gpus or (shape.claims and shape.claims.milli):
        return 0, GPU
    names = [name for name, _ in shape.requests]
    devices = [name for name in names if "/" in name]
    common = [name for name in (CPU, MEMORY) if name in names]
    by_kind = list(filter(is_accelerator, devices)), devices, common, [PODS]
    return next((order, kind[0]) for order, kind in enumerate(by_kind, 1) if kind)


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
            mask &= table.has_gpus if pool.scarce == GPU else table.capacity(pool.scarce) > 0
            self._masks[pool] = mask
            self._bits[pool] = int.from_bytes(np.packbits(mask).tobytes())
        return self._masks[pool]

    def has_room(self, pool: Pool) -> bool:
        """Whether any of the pool's scarce resource is free, though it be reserved."""
        left = self._cluster.table.column(NodeState.balance, pool.scarce)
        return bool(np.count_nonzero(left[self.mask(pool)] > 0))

    def overlap(self, one: Pool, other: Pool) -> bool:
        return bool(self._as_bits(one) & self._as_bits(other))

    def same_as(self, pool: Pool, others: Iterable[Pool]) -> Pool:
        """The first of the others that has the same nodes, or else the pool itself."""
        bits = self._as_bits(pool)
        alike = (other for other in others if other.scarce == pool.scarce)
        return next((other for other in alike if self._as_bits(other) == bits), pool)

    def _as_bits(self, pool: Pool) -> int:
        self.mask(pool)
        return self._bits[pool]
