"""Say why pods found no place, from the same checks that refused them."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node_filters import Check
from gangline.engine.placement import affinity
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.counting import is_countable, most_alone, most_pods, overdrawn
from gangline.engine.placement.fill import fill, narrow
from gangline.model.devices import Claims
from gangline.model.quantity import GPU
from gangline.model.reasons import (
    Cause,
    Excluded,
    NeverFits,
    NoArrangement,
    NoRoom,
    Reason,
    Scattered,
    TooLarge,
)
from gangline.model.shape import HostPort, Share

_CAUSES_SHOWN = 6


def diagnose(cluster: Cluster, batches: list[Batch]) -> Reason:
    """The reason that would be hardest to cure, for batches that `place` has just refused."""
    return hopeless(cluster, batches) or obstacle(cluster, batches)


def obstacle(cluster: Cluster, batches: list[Batch]) -> Reason:
    """Why the batches do not fit now, given that they could on an idle cluster."""
    for batch in batches:
        # Judged alone, pods that run beside the rest of their gang would fail for its absence.
        follows_gang = len(batches) > 1 and any(
            term.selector in other.selectors and term.selector not in batch.selectors
            for term in batch.required(anti=False)
            for other in batches
        )
        if not follows_gang and (reason := shortage(cluster, batch)).fitting < reason.needed:
            return reason
    return NoArrangement(sum(len(batch.pods) for batch in batches), len(batches))


def shortage(cluster: Cluster, batch: Batch) -> NoRoom:
    with cluster.trial():
        pods = _count(cluster, batch)
        excluded = _excluded(cluster, batch, empty=False)
    free = np.zeros(0, np.int64)
    if each := batch.shape.request(GPU):
        free = cluster.table.free(GPU)[cluster.node_filters.allowed(batch.shape.nodes)]
    gpus, nodes = int(free.sum()), int(np.count_nonzero(free))
    is_scattered = each and gpus // each >= len(batch.pods) > (free // each).sum()
    kind = Scattered if is_scattered else NoRoom
    return kind(batch.shape, len(batch.pods), pods, excluded, gpus, nodes)


def _count(cluster: Cluster, batch: Batch) -> int:
    """How many of the pods fit. Call it in a trial: those with a spread or affinity get booked."""
    if is_countable(batch) and not any(spread.required for spread in batch.shape.spreads):
        return most_alone(cluster, batch)
    return len(fill(cluster, batch))


def hopeless(cluster: Cluster, batches: list[Batch]) -> NeverFits | TooLarge | None:
    """Why the batches would not fit even on an idle cluster, if that is so."""
    if len(batches) == 1 and _fits_idle_cluster(cluster, batches[0]):
        return None
    usable = {}
    for batch in batches:
        rows = batch.footprint.rows(cluster, empty=True)
        rows = usable[batch] = narrow(rows, _topology_checks(cluster, batch))
        slots = batch.footprint.slots(cluster, rows, empty=True)
        most, limit = most_pods(cluster, batch, rows, slots), []
        for term in affinity.first_terms(cluster, batch):
            is_alone = len(batches) == 1 or term.is_locality
            room = int(cluster.table.domains(term.key).totals(rows, slots).max())
            if is_alone and room < most:
                most, limit = room, [Excluded(rows.size, Cause.ONE_DOMAIN, term.key)]
        if most < len(batch.pods):
            excluded = (*limit, *_excluded(cluster, batch, empty=True))
            return NeverFits(batch.shape, len(batch.pods), most, excluded)
    if len(batches) > 1:
        counts = {batch: len(batch.pods) for batch in batches}
        match overdrawn(cluster, counts, usable, empty=True):
            case (str(resource), needed, capacity):
                return TooLarge(resource, needed, capacity)
    return None


def _fits_idle_cluster(cluster: Cluster, batch: Batch) -> bool:
    """Whether pods with no rules of their own fit, by a count that lasts as long as the nodes."""
    footprint, known = batch.footprint, cluster.table.idle_room
    if batch.shape.terms or batch.shape.spreads:
        return False
    if footprint not in known:
        rows = footprint.rows(cluster, empty=True)
        known[footprint] = int(footprint.slots(cluster, rows, empty=True).sum())
    return known[footprint] >= len(batch.pods)


def _excluded(cluster: Cluster, batch: Batch, *, empty: bool) -> tuple[Excluded, ...]:
    remaining, before = None, cluster.table.size
    counts: dict[tuple[Cause, str], int] = {}
    for cause, subject, passes in _checks(cluster, batch, empty=empty):
        remaining = passes if remaining is None else remaining & passes
        after = int(np.count_nonzero(remaining))
        counts[cause, subject] = counts.get((cause, subject), 0) + before - after
        if not (before := after):
            break
    if batch.footprint.apart:
        counts[Cause.ONE_EACH, " and ".join(batch.footprint.apart)] = before
    found = [Excluded(nodes, *cause) for cause, nodes in counts.items() if nodes]
    return tuple(sorted(found, key=attrgetter("nodes"), reverse=True)[:_CAUSES_SHOWN])


def _checks(cluster: Cluster, batch: Batch, *, empty: bool) -> Iterator[Check]:
    table = cluster.table
    rules = batch.shape.nodes
    yield from cluster.node_filters.checks(rules.lasting() if empty else rules)
    if batch.has_neighbour_rules:
        yield from _topology_checks(cluster, batch)
    for need, amount in batch.footprint.needs:
        enough = (table.capacity(need) if empty else cluster.supply(need)) >= amount
        if isinstance(need, Share):
            yield Check(Cause.SHARING, "", table.shares_gpus | (table.capacity(GPU) == 0))
            yield Check(Cause.RESOURCE, "GPU memory", enough)
        elif isinstance(need, Claims):
            yield Check(Cause.RESOURCE, f"devices for {need}", enough)
        elif isinstance(need, HostPort):
            yield Check(Cause.PORT, str(need), enough)
        else:
            yield Check(Cause.RESOURCE, "GPUs" if need == GPU else need, enough)
    if not empty and batch.has_neighbour_rules:
        yield from affinity.checks(cluster, batch)


def _topology_checks(cluster: Cluster, batch: Batch) -> Iterator[Check]:
    """The checks that refuse a node for lacking a topology label, whatever runs on it."""
    keys = [term.key for term in batch.required(anti=False)]
    for key in keys + [spread.key for spread in batch.shape.spreads if spread.required]:
        yield Check(Cause.TOPOLOGY, key, cluster.table.domains(key).ids >= 0)
