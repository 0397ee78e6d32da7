"""How many pods fit, by counting slots and without booking any."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Need
from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.placement import affinity
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.fill import fill, unrepelled


def fitting(cluster: Cluster, batch: Batch) -> int:
    """How many of the batch's pods fit. It may be more than the batch has."""
    if is_countable(batch):
        return most_alone(cluster, batch)
    with cluster.trial():
        return len(fill(cluster, batch))


def is_countable(batch: Batch) -> bool:
    """Whether `most_alone` is exact: the pods seek no neighbours, and keep to one rule at most."""
    spreads = sum(spread.required for spread in batch.shape.spreads)
    return not batch.required(anti=False) and spreads + len(batch.footprint.apart) <= 1


def most_alone(cluster: Cluster, batch: Batch) -> int:
    """An upper bound on how many of the pods fit, if no other pod comes with them."""
    rows = unrepelled(cluster, batch)
    slots = batch.footprint.slots(cluster, rows)
    most = most_pods(cluster, batch, rows, slots)
    for spread in batch.shape.spreads:
        if spread.required:
            most = min(most, affinity.most_within_skew(cluster, batch, spread, rows, slots))
    return most


def might_fit(cluster: Cluster, batches: list[Batch]) -> bool:
    """A quick test that passes for every gang that fits, and for few that do not."""
    return len(batches) != 1 or most_alone(cluster, batches[0]) >= len(batches[0].pods)


def most_pods(cluster: Cluster, batch: Batch, rows: Ints, slots: Ints) -> int:
    """An upper bound on how many of the pods fit, given how many each of these nodes can take."""
    if not rows.size:
        return 0
    most = int(slots.sum())
    for key in batch.footprint.apart:
        ids = cluster.table.domains(key).ids[rows]
        most = min(most, int(np.count_nonzero(np.bincount(ids + 1)[1:]) + slots[ids < 0].sum()))
    return most


def overdrawn(
    cluster: Cluster, counts: Mapping[Batch, int], rows: Mapping[Batch, Ints], *, empty: bool
) -> tuple[Need, int, int] | None:
    """A need whose sum is more than the usable nodes have: the need, that sum, and their supply."""
    table = cluster.table
    demand: Counter[Need] = Counter()
    usable: dict[Need, Mask] = {}
    for batch, count in counts.items():
        for need, amount in batch.footprint.needs:
            demand[need] += amount * count
            usable.setdefault(need, np.zeros(table.size, np.bool_))[rows[batch]] = True
    for need, total in demand.items():
        supply = (table.capacity(need) if empty else cluster.supply(need))[usable[need]]
        # Summed as floats, which cannot overflow; the margin covers their rounding.
        if supply.sum(dtype=np.float64) * (1 + 1e-12) < total:
            return need, total, sum(supply.tolist())
    return None
