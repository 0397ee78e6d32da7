"""Estimates, for all nodes at once, which pods are cheapest to remove so that others fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.table import Floats, Ints, Mask
from gangline.engine.gangs.booking_table import Columns, amounts
from gangline.engine.placement import affinity
from gangline.engine.placement.batch import UNLIMITED, Batch, count_slots
from gangline.engine.quota.usage import room_of
from gangline.model.quantity import GPU, PODS, is_accelerator
from gangline.model.quota import MILLI
from gangline.model.shape import Shape

_SHORTLIST_PER_SLOT = 32
_SCANS_PER_SORT = 10


class PricedEntries(NamedTuple):
    """Entries of the booking table. Any number of a lower tier cost less than one of a higher."""

    entries: Ints
    tier: Floats
    cost: Ints

    def where(self, chosen: Mask | Ints) -> "PricedEntries":
        return PricedEntries(self.entries[chosen], self.tier[chosen], self.cost[chosen])


@dataclass(frozen=True, slots=True)
class Clearings:
    """Ways to make room for more pods, the cheapest first. Each removes bookings from one node."""

    rows: Ints
    slots: Ints
    tier: Floats
    entries: Ints
    """The entries by node, cheapest first. A clearing takes those from `first` to `last`."""
    first: Ints
    last: Ints

    def __iter__(self) -> Iterator[tuple[list[int], int]]:
        for index in range(self.rows.size):
            taken = self.entries[self.first[index] : self.last[index] + 1]
            yield taken.tolist(), int(self.slots[index])


def enough_clearings(
    cluster: Cluster, batch: Batch, columns: Columns, found: PricedEntries, wanted: int
) -> Clearings:
    """All the clearings, or at least the cheapest that make room for `wanted` more pods."""
    cluster.work.scan(columns["row"].size)
    if affinity.first_terms(cluster, batch):
        domain = _cheapest_domain(cluster, batch, clearings(cluster, batch, columns, found))
        found = found.where(domain[columns["row"][found.entries]])
    shortlist = _SHORTLIST_PER_SLOT * (wanted + 8)
    while 2 * shortlist < found.entries.size:
        # The lower tiers come first, so if they gain enough the rest need no sorting.
        cheapest = found.where(found.tier <= np.partition(found.tier, shortlist)[shortlist])
        if cheapest.tier.size > 4 * shortlist and batch.shape.request(GPU):
            cheapest = _on_likeliest_nodes(cluster, batch, columns, cheapest, shortlist // 4)
        ways = clearings(cluster, batch, columns, cheapest)
        if ways.slots.sum() >= len(batch.pods) + wanted:
            return ways
        shortlist = 4 * max(shortlist, cheapest.tier.size)
    return clearings(cluster, batch, columns, found)


def needs_of(cluster: Cluster, batch: Batch) -> Mapping[str, int]:
    """What one pod takes of each resource that `NodeState.balance` counts."""
    return _needs_of(batch.shape, cluster.table.largest_card_mib)


@lru_cache(maxsize=4096)
def _needs_of(shape: Shape, card_mib: int) -> Mapping[str, int]:
    charge = room_of(shape, card_mib)
    names = (GPU, *(name for name, _ in shape.requests if name != PODS))
    return {name: charge[name] for name in names if charge.get(name)}


def resources_of(cluster: Cluster, batches: list[Batch]) -> list[str]:
    """The resources whose columns the search for these pods reads."""
    return [GPU, *(name for batch in batches for name in needs_of(cluster, batch))]


def usable(cluster: Cluster, batch: Batch) -> Mask:
    """The nodes that could take one of the pods, if others left."""
    mask = cluster.node_filters.allowed(batch.shape.nodes).copy()
    for need, amount in batch.footprint.needs:
        mask &= cluster.table.capacity(need) >= amount
    if batch.required(anti=False):
        for check in affinity.attraction_checks(cluster, batch):
            mask &= check.passes
    if fence := cluster.fence:
        mask[fence.reserved] = False
        if fence.barred is not None and any(fence.bars(n) for n, _ in batch.footprint.needs):
            mask &= ~fence.barred
        if fence.within is not None:
            mask &= fence.within
    return mask


def clearings(cluster: Cluster, batch: Batch, columns: Columns, found: PricedEntries) -> Clearings:
    """Price the ways to gain slots, by countable resources alone. Give it only usable nodes."""
    cluster.work.scan(_SCANS_PER_SORT * found.entries.size)
    table, rows, needs = cluster.table, columns["row"][found.entries], needs_of(cluster, batch)
    wanted = np.array([*needs.values()], np.int64)[:, None]
    shape = len(needs), rows.size
    left = np.array([table.column(NodeState.balance, name)[rows] for name in needs], np.int64)
    taken = np.array([amounts(columns, name)[found.entries] for name in needs], np.int64)
    left, taken = left.reshape(shape), taken.reshape(shape)
    is_of_use = left < wanted
    is_of_use[[*map(is_accelerator, needs)]] = True
    useful = np.add.reduce(np.minimum(taken / wanted, 1) * is_of_use, initial=1e-6)
    order = np.lexsort((found.cost / useful, found.tier, rows))
    found, rows, left = found.where(order), rows[order], left[:, order]
    first = rows.searchsorted(rows)

    def running_total(amounts: Ints) -> Ints:
        total: Ints = amounts.cumsum(axis=-1)
        return total - (total - amounts)[..., first]

    def room(supplies: Ints) -> Ints:
        fitting: Ints = np.minimum.reduce(supplies // wanted, initial=UNLIMITED)
        return np.maximum(np.minimum(fitting, most), 0)

    most = batch.footprint.most_per_node(table, rows)
    gained = room(left + running_total(taken[:, order])) - room(left)
    slots = gained.copy()
    slots[1:] -= gained[:-1] * (first[1:] == first[:-1])
    last = slots.nonzero()[0]
    cost = running_total(found.cost)[last] // gained[last]
    last = last[np.lexsort((cost, found.tier[last]))]
    return Clearings(rows[last], slots[last], found.tier[last], found.entries, first[last], last)


def most_slots(cluster: Cluster, batch: Batch) -> int:
    """How many of the pods fit now, by the same rough count that `clearings` uses."""
    rows = cluster.node_filters.allowed(batch.shape.nodes).nonzero()[0]
    supplies = (
        (cluster.table.column(NodeState.balance, resource)[rows], need)
        for resource, need in needs_of(cluster, batch).items()
    )
    slots = count_slots(batch.footprint.most_per_node(cluster.table, rows), supplies)
    return int(np.maximum(slots, 0).sum())


def _cheapest_domain(cluster: Cluster, batch: Batch, ways: Clearings) -> Mask:
    """The nodes of the domain that is cheapest to clear, for pods that must stay together."""
    keys = [term.key for term in affinity.first_terms(cluster, batch)]
    domains = max(map(cluster.table.domains, keys), key=lambda domains: len(domains.names))
    rows = batch.footprint.rows(cluster)
    room = domains.totals(rows, batch.footprint.slots(cluster, rows)).tolist()
    for domain, slots in zip(domains.ids[ways.rows].tolist(), ways.slots.tolist(), strict=True):
        room[domain] += slots
        if room[domain] >= len(batch.pods):
            return domains.ids == domain  # type: ignore[no-any-return]
    return ~cluster.table.everywhere()


def _on_likeliest_nodes(
    cluster: Cluster, batch: Batch, columns: Columns, found: PricedEntries, nodes: int
) -> PricedEntries:
    """Cut a long list of bookings down to those on the nodes that look cheapest to clear."""
    rows, gpus, size = (
        columns["row"][found.entries],
        amounts(columns, GPU)[found.entries],
        cluster.table.size,
    )
    is_dear, need = found.tier == found.tier.max(), MILLI * batch.shape.request(GPU)
    dear, cheap = (np.bincount(rows, np.where(each, gpus, 0), size) for each in (is_dear, ~is_dear))
    left = cluster.table.column(NodeState.balance, GPU)
    lacking = np.maximum(need - np.where(left > 0, left % need, left) - cheap, 0)
    price = (
        lacking * np.bincount(rows, np.where(is_dear, found.cost, 0), size) / np.maximum(dear, 1)
    )
    price[(lacking > dear) | (dear + cheap == 0)] = np.inf
    return found.where(
        price[rows] <= np.partition(price, min(nodes, size - 1))[min(nodes, size - 1)]
    )
