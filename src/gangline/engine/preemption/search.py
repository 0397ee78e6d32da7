"""Find which running pods would have to go for a gang to fit, the cheapest first.

Evicting and reserving differ only in who may go and what that costs. Arrays suggest the nodes, and
real placement has the last word.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import Columns
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.counting import fitting
from gangline.engine.placement.fill import fill
from gangline.engine.placement.search import place, place_greedily
from gangline.engine.preemption.node_costs import (
    Clearings,
    PricedEntries,
    enough_clearings,
    most_slots,
    usable,
)
from gangline.engine.work import MILLISECOND

# Each round asks for four times as much as the last, so this bounds the work on a hopeless gang.
_ROUNDS = 7
# How many rounds are repeated at the same size, because an occupant turned out to be protected.
_REPEATS = 5
# With this few ways to make room, it costs little to price them all again.
_FEW_WAYS = 32
# After this much work, taking more occupants is a quicker way to fit than another arrangement.
_STEPS_FOR_ARRANGING = 200 * MILLISECOND


class Cleared(NamedTuple):
    """The gang's bookings, in the room that its occupants have left."""

    bookings: list[Booking]
    is_rough: bool
    """Whether the first estimate fell short, so that far more may have been taken than needed."""


class Occupants(Protocol):
    """The bookings that may go for a gang: victims, or pods that will end by themselves."""

    columns: Columns

    def candidates(self, on: Mask) -> PricedEntries:
        """The bookings on these nodes that may still be released, each with its price."""

    def take(self, entries: list[int]) -> bool:
        """Release the bookings at these indexes of the booking table: all of them or none."""


def clear(cluster: Cluster, batches: list[Batch], occupants: Occupants) -> Cleared | None:
    """Book the pods, releasing roughly the occupants that are in the way. Call it in a trial."""
    round_, repeats, patient_until = 0, 0, cluster.work.steps + _STEPS_FOR_ARRANGING
    while round_ < _ROUNDS:
        booked: list[Booking] = []
        has_ways, was_refused = False, False
        for batch in batches:
            if (short := len(batch.pods) - fitting(cluster, batch)) > 0:
                wanted, candidates = short * 4**round_, occupants.candidates(usable(cluster, batch))
                ways = enough_clearings(cluster, batch, occupants.columns, candidates, wanted)
                lacking = len(batch.pods) - int(ways.slots.sum())
                if lacking > 0 and not booked and most_slots(cluster, batch) < lacking:
                    return None
                has_ways |= bool(ways.rows.size)
                was_refused |= not _take(ways, occupants, wanted, may_repeat=repeats < _REPEATS)
            if batch is not batches[-1]:
                booked += fill(cluster, batch, whole=True)
        for booking in booked:
            cluster.release(booking)
        placer = place if cluster.work.steps < patient_until or not round_ else place_greedily
        if (bookings := placer(cluster, batches)) is not None:
            return Cleared(bookings, is_rough=round_ > 0)
        if was_refused and repeats < _REPEATS:
            repeats += 1
            continue
        if not has_ways and not _free_any(cluster, batches, occupants, 4**round_):
            break
        round_ += 1
    return None


def in_reach(cluster: Cluster, batches: list[Batch]) -> Mask:
    """The nodes whose pods could be in the way of these pods."""
    reach: Mask = np.logical_or.reduce([_in_reach(cluster, batch) for batch in batches])
    return reach


def _take(ways: Clearings, occupants: Occupants, wanted: int, *, may_repeat: bool) -> bool:
    """Take the first ways until they gain enough slots. Returns whether none was refused."""
    all_taken = True
    for entries, slots in ways:
        if not occupants.take(entries):
            all_taken = False
            if may_repeat and ways.rows.size <= _FEW_WAYS:
                break  # The node may have another way, which is better than the next one here.
        elif (wanted := wanted - slots) <= 0:
            break
    return all_taken


def _free_any(cluster: Cluster, batches: list[Batch], occupants: Occupants, count: int) -> bool:
    """Take some occupants blindly, for what the arrays miss: ports, shared cards, affinity."""
    found = occupants.candidates(in_reach(cluster, batches))
    rows = occupants.columns["row"][found.entries]
    for entry in found.entries[np.lexsort((rows, found.cost, found.tier))[:count]].tolist():
        occupants.take([entry])
    return bool(rows.size)


def _in_reach(cluster: Cluster, batch: Batch) -> Mask:
    """The nodes whose pods could keep these pods off a node that they may use."""
    own = usable(cluster, batch)
    theirs = (term for counts in batch.seen_by for term in counts.carriers)
    keys = {term.key for term in (*batch.shape.terms, *theirs) if term.anti and not term.weight}
    keys |= {spread.key for spread in batch.shape.spreads if spread.required}
    reach = own.copy()
    for ids in (cluster.table.domains(key).ids for key in keys):
        reach |= np.isin(ids, ids[own]) & (ids >= 0)
    return reach
