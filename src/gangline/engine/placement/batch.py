"""Pods that no rule tells apart, and how many of them each node could take."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Need, NodeState
from gangline.engine.cluster.pod_index import SelectorCounts, selectors_of
from gangline.engine.cluster.services import gpu_size
from gangline.engine.cluster.table import Ints, Mask, Table
from gangline.model.devices import Claims
from gangline.model.facts import MAX_GANG_PODS, Pod
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.replicas import Replica
from gangline.model.selectors import PodSelector
from gangline.model.shape import NodeRules, PodTerm, Shape

UNLIMITED = MAX_GANG_PODS
_Count = TypeVar("_Count", int, Ints)


class Footprint(NamedTuple):
    """The part of a shape that can be judged one node at a time. Many shapes have the same."""

    needs: tuple[tuple[Need, int], ...]
    nodes: NodeRules
    apart: tuple[str, ...]
    """The labels in whose domains at most one of these pods may run."""

    def rows(self, cluster: Cluster, *, empty: bool = False) -> Ints:
        """The nodes that could take such a pod; with `empty`, if all were idle and in service."""
        table = cluster.table
        cluster.work.scan(table.size)
        supply = table.capacity if empty else cluster.supply if cluster.fence else table.free
        fits: Mask = cluster.node_filters.allowed(self.nodes.lasting() if empty else self.nodes)
        for need, amount in self.needs:
            fits = fits & (supply(need) >= amount)
            if need == GPU and not np.count_nonzero(fits):  # It comes first, as it is scarcest.
                break
        return fits.nonzero()[0]

    def slots(self, cluster: Cluster, rows: Ints, *, empty: bool = False) -> Ints:
        """How many such pods each of those rows could take."""
        if not rows.size:
            return rows
        table = cluster.table
        supply = table.capacity if empty else cluster.supply if cluster.fence else table.free
        supplies = [(supply(need)[rows], amount) for need, amount in self.needs]
        return count_slots(self.most_per_node(table, rows), supplies)

    def slots_on(self, cluster: Cluster, node: NodeState) -> int:
        """How many such pods one node could take. Unlike `slots`, this reads no whole column."""
        if node.row < 0 or not cluster.node_filters.allowed(self.nodes)[node.row]:
            return 0
        is_apart = any(cluster.table.domains(key).ids[node.row] >= 0 for key in self.apart)
        supplies = ((cluster.supply_on(node, need), amount) for need, amount in self.needs)
        return count_slots(1 if is_apart else UNLIMITED, supplies)

    def most_per_node(self, table: Table, rows: Ints) -> Ints:
        """The most such pods that anti-affinity among them lets each of those rows take."""
        most = np.empty(rows.size, np.int64)
        most.fill(UNLIMITED)
        for key in self.apart:
            most[table.domains(key).ids[rows] >= 0] = 1
        return most


def count_slots(most: _Count, supplies: Iterable[tuple[_Count, _Count | int]]) -> _Count:
    """How many pods fit, up to `most`, given pairs of a supply and what one pod takes of it.

    The numbers may be arrays, for many nodes or many footprints at once.
    """
    for supply, amount in supplies:
        fitting = supply // amount
        most = min(most, fitting) if isinstance(most, int) else np.minimum(most, fitting)
    return most


@dataclass(slots=True, eq=False)
class Batch:
    """Pods of one gang that have the same shape, and that the same selectors select."""

    shape: Shape
    seen_by: frozenset[SelectorCounts]
    """The selectors in use that select these pods. Labels that none of them reads do not matter."""
    pods: list[Pod]
    more: int = 0
    """How many elastic pods like these would follow them into their domain."""
    selectors: frozenset[PodSelector] = field(init=False)
    footprint: Footprint = field(init=False)

    def __post_init__(self) -> None:
        self.selectors = frozenset([counts.selector for counts in self.seen_by])
        shunning = self.required(anti=True) if self.selectors else ()
        apart = [term.key for term in shunning if term.selector in self.selectors]
        self.footprint = _footprint(self.shape, tuple(apart))

    def required(self, *, anti: bool) -> list[PodTerm]:
        """The pods' hard terms of affinity or, with `anti`, of anti-affinity."""
        if not (terms := self.shape.terms):
            return []
        return [term for term in terms if term.anti == anti and not term.weight]

    @property
    def replica(self) -> Replica | None:
        """What the pods are to their service, if they are packed: they have GPUs, and will stay."""
        replica = self.pods[0].replica if self.pods else None
        return replica if replica and replica.stays and gpu_size(self.shape) else None

    @property
    def has_neighbour_rules(self) -> bool:
        return bool(self.shape.terms or self.shape.spreads or self.seen_by)


def batches_of(cluster: Cluster, pods: Iterable[Pod]) -> list[Batch]:
    """Group pods, the largest first: small pods fit around large ones, and not the reverse."""
    groups: dict[tuple[Shape, frozenset[SelectorCounts]], list[Pod]] = {}
    selecting = cluster.pod_index.selecting
    for pod in pods:
        groups.setdefault((pod.shape, selecting(pod)), []).append(pod)
    batches = [Batch(shape, seen_by, members) for (shape, seen_by), members in groups.items()]
    if len(batches) > 1:
        batches = _merged(batches)
        batches.sort(key=lambda batch: size_of(batch.shape), reverse=True)
        batches.sort(key=_follows_others)
    return batches


def size_of(shape: Shape) -> tuple[int, ...]:
    share = (shape.share.milli, shape.share.mib) if shape.share else (0, 0)
    claimed = shape.claims.milli if shape.claims else 0
    return shape.request(GPU), claimed, *share, shape.request(CPU), shape.request(MEMORY)


def _merged(batches: list[Batch]) -> list[Batch]:
    """Join batches that differ only in selectors that no rule in play reads.

    Such selectors come from other gangs that wait, which must not change how this one is placed.
    """
    own = {selector for batch in batches for selector in selectors_of(batch.shape)}
    merged: dict[tuple[Shape, frozenset[SelectorCounts]], Batch] = {}
    for batch in batches:
        in_play = frozenset(t for t in batch.seen_by if t.carriers or t.selector in own)
        first = merged.setdefault((batch.shape, in_play), batch)
        if first is not batch:
            first.pods += batch.pods
            first.seen_by |= batch.seen_by
            first.selectors |= batch.selectors
    return list(merged.values())


def _follows_others(batch: Batch) -> bool:
    return any(term.selector not in batch.selectors for term in batch.required(anti=False))


@lru_cache(maxsize=4096)
def _footprint(shape: Shape, apart: tuple[str, ...]) -> Footprint:
    needs: list[tuple[Need, int]] = [(shape.share, 1)] if shape.share else []
    needs += sorted(shape.requests, key=lambda request: request[0] != GPU)
    needs += [(port, 1) for port in shape.ports]
    if shape.claims and shape.claims.wanted:
        needs.append((Claims(shape.claims.wanted), 1))
    return Footprint(tuple(needs), shape.nodes, apart)
