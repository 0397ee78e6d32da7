"""Pods that no rule tells apart, and how many of them each node could take."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster import Cluster
from gangline.engine.host import Need
from gangline.engine.neighbours import Tally, selectors_of
from gangline.engine.table import Ints, Mask
from gangline.model.facts import MAX_GANG_PODS, Pod
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.model.selectors import PodSelector
from gangline.model.shape import NodeRules, PodTerm, Shape

UNLIMITED = MAX_GANG_PODS


class Footprint(NamedTuple):
    """The part of a shape that can be judged one node at a time. Many shapes have the same."""

    needs: tuple[tuple[Need, int], ...]
    nodes: NodeRules
    apart: tuple[str, ...]
    """The labels in whose domains at most one of these pods may run."""

    def slots(self, cluster: Cluster, *, empty: bool = False) -> tuple[Ints, Ints]:
        """The rows that could take such pods, and how many each; with `empty`, if nothing ran."""
        table = cluster.table
        supply = table.capacity if empty else table.free
        columns = [(supply(need), amount) for need, amount in self.needs]
        fits: Mask = cluster.eligibility.allowed(self.nodes).copy()
        for column, amount in columns:
            fits &= column >= amount
        rows = fits.nonzero()[0]
        slots = np.full(rows.size, UNLIMITED)
        for column, amount in columns:
            np.minimum(slots, column[rows] // amount, out=slots)
        for key in self.apart:
            slots[table.domains(key).ids[rows] >= 0] = 1
        return rows, slots


@dataclass(slots=True, eq=False)
class Batch:
    shape: Shape
    seen_by: frozenset[Tally]
    """The selectors in use that select these pods. Labels that none of them reads do not matter."""
    pods: list[Pod]
    selectors: frozenset[PodSelector] = field(init=False)
    footprint: Footprint = field(init=False)

    def __post_init__(self) -> None:
        self.selectors = frozenset(tally.selector for tally in self.seen_by)
        apart = [term.key for term in self.required(anti=True) if term.selector in self.selectors]
        self.footprint = _footprint(self.shape, tuple(apart))

    def required(self, *, anti: bool) -> list[PodTerm]:
        return [term for term in self.shape.terms if term.anti == anti and not term.weight]

    @property
    def has_neighbour_rules(self) -> bool:
        return bool(self.shape.terms or self.shape.spreads or self.seen_by)


def batches_of(cluster: Cluster, pods: Iterable[Pod]) -> list[Batch]:
    """Group pods, the largest first: small pods fit around large ones, and not the reverse."""
    groups: dict[tuple[Shape, frozenset[Tally]], list[Pod]] = {}
    previous: Pod | None = None
    for pod in pods:
        if not previous or (pod.shape, pod.labels) != (previous.shape, previous.labels):
            group = groups.setdefault((pod.shape, cluster.neighbours.selecting(pod)), [])
        group.append(pod)
        previous = pod
    batches = [Batch(shape, seen_by, members) for (shape, seen_by), members in groups.items()]
    if len(batches) > 1:
        batches = _merged(batches)
        batches.sort(key=lambda batch: size_of(batch.shape), reverse=True)
        batches.sort(key=_follows_others)
    return batches


def size_of(shape: Shape) -> tuple[int, ...]:
    share = (shape.share.milli, shape.share.mib) if shape.share else (0, 0)
    return shape.request(GPU), *share, shape.request(CPU), shape.request(MEMORY)


def _merged(batches: list[Batch]) -> list[Batch]:
    """Join batches that differ only in selectors that no rule in play reads.

    Those come from other gangs that wait, which must not change how this one is placed.
    """
    own = {selector for batch in batches for selector in selectors_of(batch.shape)}
    merged: dict[tuple[Shape, frozenset[Tally]], Batch] = {}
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
    return Footprint(tuple(needs), shape.nodes, apart)
