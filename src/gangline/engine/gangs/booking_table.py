"""Every booking as a row of arrays, so that choosing among all pods is a few NumPy calls."""

import math
from typing import Any, TypeAlias
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, Tenant
from gangline.engine.cluster.table import Table
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.quota.account import Scale
from gangline.engine.quota.usage import pod_charge, unplaced
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import CPU, GPU, MEMORY

TIE_STEPS = 1024

Entries: TypeAlias = dict[str, NDArray[Any]]

_COLUMNS = {
    "row": np.int64,  # -1 once the entry is outdated
    GPU: np.int64,
    CPU: np.int64,
    MEMORY: np.int64,
    "tie": np.int64,
    "leaving": np.bool_,
    "elastic": np.bool_,
    "gone_by": np.float64,  # NaN for a service
    "started": np.float64,
    "victim_gpus": np.int64,  # its own if it is elastic, else those of its gang's minimum
    # The rest describes the pod's gang.
    "priority": np.int64,
    "queue": np.int64,
    "evictable": np.bool_,
    "preemptible": np.bool_,
    "guest": np.bool_,
    "min_run_time": np.float64,  # -1 for the default
}
_NO_GANG = (0, 0, -1, False, False, False, -1)


class BookingTable:
    """It catches up only when read, so a cluster in which nothing waits never pays for it."""

    def __init__(self, cluster: Cluster, ledger: Ledger, scale: Scale) -> None:
        self.bookings: list[Booking] = []
        self._cluster, self._ledger, self._scale = cluster, ledger, scale
        self._entries: Entries = {name: np.zeros(0, kind) for name, kind in _COLUMNS.items()}
        self._spans: dict[Tenant, range] = {}
        self._stale: set[Tenant] = set()
        self._outdated = 0
        self._table: Table | None = None

    def touch(self, tenant: Tenant, *, exists: bool) -> None:
        if exists or tenant in self._spans:
            self._stale.add(tenant)
        else:
            self._stale.discard(tenant)

    def span(self, tenant: Tenant) -> range:
        return self._spans[tenant]

    def read(self) -> Entries:
        """Indices into this, and into `bookings`, hold until a booking next changes for good."""
        if self._stale:
            self._catch_up()
        entries = {name: each[: len(self.bookings)] for name, each in self._entries.items()}
        if self._table is not self._cluster.table:
            self._table = self._cluster.table
            rows = np.array([booking.host.row for booking in self.bookings], np.int64)
            for span in self._spans.values():
                entries["row"][span.start : span.stop] = rows[span.start : span.stop]
        return entries

    def _catch_up(self) -> None:
        self._table = self._table if self.bookings else self._cluster.table
        rows, queues = self._entries["row"], self._entries["queue"]
        for tenant in self._stale:
            if span := self._spans.pop(tenant, None):
                rows[span.start : span.stop] = queues[span.start : span.stop] = -1
                self._outdated += len(span)
        if 4 * self._outdated > len(self.bookings) + 64:
            self._compact()
        first, fresh = len(self.bookings), list[tuple[object, ...]]()
        for tenant in self._stale:
            if described := self._describe(tenant):
                self._spans[tenant] = range(first + len(fresh), len(self.bookings))
                fresh += described
        self._stale.clear()
        if (size := len(self.bookings)) > rows.size:
            self._entries = {
                name: np.resize(each, 2 * size) for name, each in self._entries.items()
            }
        for column, values in zip(self._entries.values(), zip(*fresh, strict=True), strict=False):
            column[first:size] = values

    def _compact(self) -> None:
        kept: list[int] = []
        for tenant, span in self._spans.items():
            self._spans[tenant] = range(len(kept), len(kept) + len(span))
            kept += span
        order = np.array(kept, np.int64)
        for column in self._entries.values():
            column[: order.size] = column[order]
        self.bookings, self._outdated = [self.bookings[index] for index in kept], 0

    def _describe(self, tenant: Tenant) -> list[tuple[object, ...]]:
        if isinstance(tenant, GangKey):
            state = self._ledger.gangs.get(tenant)
            return self._describe_gang(state) if state else []
        booking = self._ledger.bookings.get(tenant)
        if not booking or booking.pod.gang:
            return []
        self.bookings.append(booking)
        pod, started = booking.pod, booking.pod.tenure.started or booking.pod.created
        end = self._gone_by(pod, started + pod.tenure.deadline, is_leaving=pod.terminating)
        return [(*_room(booking, pod.uid), pod.terminating, False, end, started, *_NO_GANG)]

    def _describe_gang(self, state: GangState) -> list[tuple[object, ...]]:
        # A victim is priced by its first entry, which must not depend on the order of facts.
        booked = sorted(self._ledger.bookings_of(state), key=lambda booking: booking.pod.uid)
        bookings, terms = [*booked, *state.holds], state.terms
        self.bookings += bookings
        amounts = [_room(booking, booking.pod.uid or state.key.name) for booking in bookings]
        gang = (
            state.gang.priority,
            terms.account.number,
            terms.preemptible is not False and state.is_underway,
            terms.preemptible is True,
            terms.preemptible is True and state.guest,
            -1 if terms.min_run_time is None else terms.min_run_time,
        )
        elastic, started, ends = state.elastic(), state.started or 0.0, state.ends
        pairs = list(zip(amounts, (booking.pod for booking in bookings), strict=True))
        core = sum(room[1] for room, p in pairs if p.uid not in elastic and not state.is_leaving(p))
        return [
            (
                *room,
                state.is_leaving(pod),
                pod.uid in elastic,
                self._gone_by(pod, ends, is_leaving=state.is_leaving(pod)),
                started,
                room[1] if pod.uid in elastic else core,
                *gang,
            )
            for room, pod in pairs
        ]

    def _gone_by(self, pod: Pod, ends: float, *, is_leaving: bool) -> float:
        if is_leaving:
            return pod.tenure.due_out or self._scale.now + pod.tenure.grace
        return math.nan if pod.tenure.endless and ends == math.inf else ends + pod.tenure.grace


def _room(booking: Booking, name: str) -> tuple[int, ...]:
    # A slice frees a whole unit of its node's supply.
    charge = pod_charge(unplaced(booking.pod.shape, booking.host.node.gpu_mib))
    tie = crc32(name.encode()) % TIE_STEPS
    return booking.host.row, charge.get(GPU, 0), charge.get(CPU, 0), charge.get(MEMORY, 0), tie
