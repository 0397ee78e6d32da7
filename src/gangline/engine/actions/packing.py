"""Keeping services packed where the nodes' free room alone would not: by waiting, and by victims.

`placement/packing.py` chooses among nodes that have room. Here a replica also looks at the nodes
that are about to have some. No job is evicted for packing unless one would be evicted anyway.
"""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gangline.engine.backfill.book import Reservations
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Fence
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Timer
from gangline.engine.placement import affinity
from gangline.engine.placement.batch import Batch
from gangline.engine.placement.packing import Packing
from gangline.engine.preemption.choice import Plan
from gangline.engine.preemption.victims import VictimPlanner
from gangline.engine.quota.request import Request
from gangline.model.facts import Pod

# With room elsewhere, a replica waits no longer than this for an old one of its service to exit.
_PATIENCE_SECONDS = 60.0


@dataclass(frozen=True)
class Packer:
    """Finds plans that leave services on fewer nodes."""

    planner: VictimPlanner
    reservations: Reservations
    clock: Clock

    def instead_of_room(
        self, gang: GangState, request: Request, nodes: list[NodeState]
    ) -> Plan | None:
        """A plan that packs better than starting at once on these nodes, which have room."""
        if not (batch := _packed_batch(request)):
            return None
        packing, rows = Packing(request.cluster, batch), [node.row for node in nodes]
        fuller, cramped = packing.fuller_than(rows), packing.cramped
        plan = self._plan(gang, request, self._being_vacated(batch, fuller), rows)
        if plan and self._is_short_wait(batch, plan):
            return plan
        if cramped[rows].any() and not packing.wave_fits():
            return self._plan(gang, request, ~cramped, rows)
        return None

    def instead_of_plan(self, gang: GangState, request: Request, plan: Plan) -> Plan:
        """The plan, or one that packs better and costs no more than the rollout will anyway."""
        if not (batch := _packed_batch(request)):
            return plan
        packing, rows = Packing(request.cluster, batch), [each.node.row for each in plan.bookings]
        fuller, cramped = packing.fuller_than(rows), packing.cramped
        if (other := self._plan(gang, request, fuller, rows)) and other.tier <= plan.tier:
            return other
        if cramped[rows].any() and (other := self._plan(gang, request, ~cramped, rows)):
            is_due_anyway = not plan.jobs_evicted and not packing.wave_fits()
            return other if is_due_anyway or other.tier <= plan.tier else plan
        return plan

    def note_nomination(self, gang: GangState, plan: Plan) -> None:
        """Have a replica keep to its held room for as long as the victims may take to exit."""
        if any(booking.pod.replica for booking in plan.bookings):
            gang.set_timer(Timer.PACKING, max(map(self._due_out, _leaving(plan)), default=0))

    def keeps_to_holds(self, gang: GangState, request: Request, elsewhere: list[Booking]) -> bool:
        """Whether a nominated replica passes over room that would cost the services a node."""
        if self.clock.now >= gang.timer(Timer.PACKING) or not (batch := _packed_batch(request)):
            return False
        cluster = request.cluster
        victims = (self.planner.ledger.pods[uid] for uid in gang.awaited)
        if not all(self._is_worth_awaiting(pod, batch) for pod in victims):
            return False
        held, free = ([each.node.row for each in bookings] for bookings in (gang.held, elsewhere))
        with cluster.trial():  # The replica itself must not make a node look fuller.
            for booking in (*gang.held, *elsewhere):
                if booking in booking.node.bookings:
                    cluster.release(booking)
            packing = Packing(cluster, batch)
            return bool(packing.cramped[free].any() or packing.fuller_than(free)[held].all())

    @contextmanager
    def ahead_of_other_nominees(self, gang: GangState) -> Iterator[None]:
        """Let a replica whose victims have gone take its room, while others there await theirs.

        Packed replicas share nodes, which the others' holds overbook until then.
        """
        ledger, cluster = self.planner.ledger, self.planner.cluster
        nodes = {hold.node for hold in gang.held if hold.pod.replica}
        keys = {each.pod.gang for node in nodes for each in node.bookings}
        others = (ledger.gangs[key] for key in sorted(filter(None, keys)) if key != gang.key)
        waiting = (each for each in others if any(uid in ledger.bookings for uid in each.awaited))
        holds = [hold for each in waiting for hold in each.held if hold.node in nodes]
        for hold in holds:
            cluster.release(hold)
        try:
            yield
        finally:
            for hold in holds:
                cluster.restore(hold)

    def _being_vacated(self, batch: Batch, among: Mask) -> Mask:
        """Those of these nodes that a pod is leaving, and soon enough to be waited for."""
        cluster = self.planner.cluster
        columns, bookings = self.planner.booking_table.read(), self.planner.booking_table.bookings
        vacated: Mask = ~cluster.table.everywhere()
        leaving = columns["leaving"] & (columns["row"] >= 0) & among[columns["row"]]
        for booking in map(bookings.__getitem__, leaving.nonzero()[0].tolist()):
            vacated[booking.node.row] |= self._is_worth_awaiting(booking.pod, batch)
        return vacated

    def _is_short_wait(self, batch: Batch, plan: Plan) -> bool:
        is_soon = all(self._is_worth_awaiting(pod, batch) for pod in _leaving(plan))
        return is_soon and not plan.jobs_evicted

    def _is_worth_awaiting(self, pod: Pod, batch: Batch) -> bool:
        """Whether the leaving pod is a victim or an old replica, and is not overdue."""
        if pod.tenure.evicted_for or not pod.terminating:
            longest = math.inf
        else:
            is_own = pod.replica and batch.replica and pod.replica.service == batch.replica.service
            longest = _PATIENCE_SECONDS if is_own else 0
        return 0 < self._due_out(pod) - self.clock.now <= longest

    def _due_out(self, pod: Pod) -> float:
        """When the pod should have gone. Kubernetes rounds that down to a second."""
        return (pod.tenure.due_out or self.clock.now + pod.tenure.grace) + 1

    def _plan(self, gang: GangState, request: Request, nodes: Mask, rows: list[int]) -> Plan | None:
        """A plan on those of these nodes that the pods like at least as well as the `rows`."""
        cluster, reservations, now = request.cluster, self.reservations, self.clock.now
        for batch in request.batches:
            if (liked := cluster.node_filters.preference(batch.shape.nodes)) is not None:
                nodes = nodes & (liked >= liked[rows].max())
        if not nodes.any():
            return None
        avoided = reservations.barring_or_hosting(request, now)

        def fence_for(barred: tuple[str, ...]) -> Fence | None:
            fence = reservations.fence_for(request, avoided, barred)
            with cluster.fenced(fence), cluster.confined(nodes):
                return cluster.fence

        is_holder = bool(reservations.nodes_of(gang.key))
        plan, _ = self.planner.plan(request, fence_for, gang.outstayed, holds_reservation=is_holder)
        return plan if plan and plan.victims else None


def _packed_batch(request: Request) -> Batch | None:
    """The request's largest replicas, unless the pods have wishes about their neighbours."""
    first = request.batches[0]
    if not first.replica or any(map(affinity.has_preference, request.batches)):
        return None
    return first


def _leaving(plan: Plan) -> Iterable[Pod]:
    return (booking.pod for victim in plan.victims for booking in victim.bookings)
