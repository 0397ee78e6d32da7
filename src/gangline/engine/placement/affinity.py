"""Pod affinity, anti-affinity and topology spread, as kube-scheduler applies them."""

from collections.abc import Iterator

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node_filters import Check, percent
from gangline.engine.cluster.pods_by_node import PodsByNode
from gangline.engine.cluster.table import Ints, Mask, Table
from gangline.engine.placement.batch import Batch
from gangline.model.reasons import Cause
from gangline.model.shape import PodTerm, Spread

# kube-scheduler's default plugin weights.
_AFFINITY_WEIGHT = 2
_SPREAD_WEIGHT = 2


def checks(cluster: Cluster, batch: Batch) -> Iterator[Check]:
    cluster.work.judge()
    yield from repulsion_checks(cluster, batch)
    yield from attraction_checks(cluster, batch)
    yield from spread_checks(cluster, batch)


def repulsion_checks(cluster: Cluster, batch: Batch) -> Iterator[Check]:
    """The checks of anti-affinity, both ways. Booking more pods only makes them stricter."""
    table = cluster.table
    for term in batch.required(anti=True):
        if selected := cluster.pod_index.counts[term.selector].per_node:
            yield Check(Cause.ANTI_AFFINITY, term.key, _clear_of(table, selected, term.key))
    repelling = [
        (term.key, carriers)
        for counts in batch.seen_by
        for term, carriers in counts.carriers.items()
        if term.anti and not term.weight
    ]
    for key, carriers in sorted(repelling, key=lambda pair: pair[0]):
        yield Check(Cause.REPELLED, key, _clear_of(table, carriers, key))


def attraction_checks(cluster: Cluster, batch: Batch) -> Iterator[Check]:
    table = cluster.table
    free = first_terms(cluster, batch)
    for term in batch.required(anti=False):
        if term in free:
            passes = table.domains(term.key).ids >= 0
        else:
            passes = ~_clear_of(table, cluster.pod_index.counts[term.selector].per_node, term.key)
        yield Check(Cause.DOMAIN if term.is_locality else Cause.AFFINITY, term.key, passes)


def first_terms(cluster: Cluster, batch: Batch) -> list[PodTerm]:
    """The batch's affinity terms for which its next pod would be the first, and so may go anywhere.

    Kubernetes allows that only if it holds for all of a pod's own terms.
    """
    terms = batch.required(anti=False)
    free = [t for t in terms if t.selector in batch.selectors and not is_anchored(cluster, t)]
    is_first = all(term in free or term.is_locality for term in terms)
    return [term for term in free if is_first or term.is_locality]


def is_anchored(cluster: Cluster, term: PodTerm) -> bool:
    """Whether a selected pod runs in any of the term's domains."""
    selected = cluster.pod_index.counts[term.selector].per_node
    return any(term.key in node.spec.labels for node in selected)


def spread_checks(cluster: Cluster, batch: Batch, *, is_booked: bool = False) -> Iterator[Check]:
    """Where the next pod may go or, with `is_booked`, where one that is there already may be."""
    for spread in batch.shape.spreads:
        if spread.required:
            ids = cluster.table.domains(spread.key).ids
            totals, counted = _spread_totals(cluster, batch, spread)
            more = spread.selector in batch.selectors and not is_booked
            skew = totals[ids] + more - _least(spread, totals, ids[counted])
            yield Check(Cause.SPREAD, spread.key, (ids >= 0) & (skew <= spread.max_skew))


def most_within_skew(
    cluster: Cluster, batch: Batch, spread: Spread, rows: Ints, slots: Ints
) -> int:
    """How many of the pods a required spread lets into these slots, if no other pod comes."""
    domains = cluster.table.domains(spread.key)
    totals, counted = _spread_totals(cluster, batch, spread)
    room = domains.totals(rows, slots)
    if spread.selector not in batch.selectors:
        highest = _least(spread, totals, domains.ids[counted]) + spread.max_skew
        return int(room[totals <= highest].sum())
    highest = _least(spread, totals + room, domains.ids[counted]) + spread.max_skew
    return int(np.minimum(room, np.maximum(highest - totals, 0)).sum())


def _least(spread: Spread, totals: Ints, ids: Ints) -> int:
    """The lowest total among the domains with these ids, from which skew is measured."""
    present = np.zeros(totals.size, np.bool_)
    present[ids] = True
    return int(totals[present].min()) if np.count_nonzero(present) >= spread.min_domains else 0


def has_preference(batch: Batch) -> bool:
    return batch.has_neighbour_rules and (
        any(term.weight for term in batch.shape.terms)
        or any(not spread.required for spread in batch.shape.spreads)
        or any(term.weight or not term.anti for t in batch.seen_by for term in t.carriers)
    )


def preference(cluster: Cluster, batch: Batch, rows: Ints) -> Ints:
    """Score the rows by preferred terms, the batch's own and its neighbours'. Higher is better."""
    table, by_selector = cluster.table, cluster.pod_index.counts
    pulls = [
        (term, by_selector[term.selector].per_node) for term in batch.shape.terms if term.weight
    ]
    pulls += [
        (term, carriers)
        for counts in batch.seen_by
        for term, carriers in counts.carriers.items()
        if term.weight or not term.anti
    ]
    pull = np.zeros(rows.size, np.int64)
    for term, nodes in pulls:
        # Another pod's required affinity for this one draws it with the least weight.
        weight = -term.weight if term.anti else term.weight or 1
        pull += weight * _nearby(table, nodes, term.key)[rows]
    score = _AFFINITY_WEIGHT * percent(pull) if pulls else pull

    if soft := [spread for spread in batch.shape.spreads if not spread.required]:
        crowd = np.zeros(rows.size, np.int64)
        for spread in soft:
            totals, _ = _spread_totals(cluster, batch, spread)
            totals[-1] = totals.max() + 1  # A node in no domain is the worst choice.
            crowd += totals[table.domains(spread.key).ids[rows]]
        score -= _SPREAD_WEIGHT * percent(crowd)
    return score


def one_at_a_time(cluster: Cluster, batch: Batch) -> bool:
    """Whether booking one pod changes where the next may or should go, beyond `apart`."""
    shape = batch.shape
    return (
        any(spread.selector in batch.selectors for spread in shape.spreads)
        or any(
            t.weight and t.selector in batch.selectors and not t.is_locality for t in shape.terms
        )
        or bool(first_terms(cluster, batch))
    )


def _spread_totals(cluster: Cluster, batch: Batch, spread: Spread) -> tuple[Ints, Mask]:
    """The selected pods in each domain, and the nodes on which they were counted."""
    table, rules = cluster.table, batch.shape.nodes
    counted = table.everywhere()
    for other in batch.shape.spreads:
        if other.required == spread.required:
            counted &= table.domains(other.key).ids >= 0
    if spread.honours_selectors:
        counted &= cluster.node_filters.selected(rules.selectors)
    if spread.honours_taints:
        for check in cluster.node_filters.taint_checks(rules.tolerations):
            counted &= check.passes
    rows, pods = cluster.pod_index.counts[spread.selector].per_node.arrays(table)
    return table.domains(spread.key).totals(rows, pods * counted[rows]), counted


def _nearby(table: Table, per_node: PodsByNode, key: str) -> Ints:
    """For each node, how many of the counted pods are in its domain."""
    domains = table.domains(key)
    return domains.totals(*per_node.arrays(table))[domains.ids]


def _clear_of(table: Table, per_node: PodsByNode, key: str) -> Mask:
    """The nodes that have none of the counted pods in their domain."""
    domains = table.domains(key)
    clear = np.ones(len(domains.names) + 1, np.bool_)
    clear[domains.ids[per_node.arrays(table)[0]]] = False
    clear[-1] = True
    return clear.take(domains.ids)
