"""Choose what to reserve for a blocked gang: the nodes, or the quota, that will be free soonest."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.departures import Departures
from gangline.engine.backfill.reservation import Limit, Reservation, ReservationScope, Timing
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster, Fence
from gangline.engine.cluster.node import Booking, NodeState, tenant_of
from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.gangs.booking_table import BookingTable, amounts
from gangline.engine.placement.affinity import repulsion_checks
from gangline.engine.placement.pools import Pool, Pools
from gangline.engine.placement.search import fill_all
from gangline.engine.preemption.node_costs import clearings, usable
from gangline.engine.preemption.search import clear
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import charge_of
from gangline.model.policy import Ground, Policy
from gangline.model.quota import JOBS

# A large reservation is chosen again only once this part of it could be bettered.
_WORTH_MOVING = 1 / 8


@dataclass(frozen=True)
class ReservationPlanner:
    """Makes, keeps and moves reservations, on their holders' turns."""

    cluster: Cluster
    booking_table: BookingTable
    pools: Pools
    queues: Queues
    reservations: Reservations
    policy: Policy
    clock: Clock

    def reserve(self, request: Request, scope: ReservationScope, amount: int) -> bool:
        """Line the gang up for nodes, or for that amount of a limit, and reserve if it is first.

        Returns False if what the gang lacks will never be free.
        """
        reservations = self.reservations
        is_for_nodes = isinstance(scope, Pool)
        for held in list(reservations.held_by(request.key)):
            if held.scope != scope and isinstance(held.scope, Pool) == is_for_nodes:
                reservations.drop(held)
        if reservations.may_reserve(request, scope):
            if isinstance(scope, Pool):
                is_possible = self._reserve_nodes(request, scope)
            else:
                is_possible = self._reserve_quota(request, scope, amount)
            if not is_possible:
                reservations.withdraw(request.key)
                return False
        # A gang that kept only nodes or only quota could lack each in turn for ever.
        if isinstance(scope, Pool):
            self._keep_quota_for_nodes(request)
        else:
            self._keep_nodes_if_in_time(request, scope)
        for held in reservations.held_by(request.key):
            held.take_up(reservations.earlier.get(request.key))
        reservations.candidates.enter(request, scope)
        return True

    def renew(self, held: Reservation) -> bool:
        """Keep a reservation of nodes if it is still good, or else mark it to be chosen again."""
        held.sound = self._is_still_good(held.request, held)
        if held.sound:
            self.reservations.renew(held, held.request)
            self._keep_quota_for_nodes(held.request)
        return held.sound

    def _keep_quota_for_nodes(self, request: Request) -> None:
        """While nodes are gathered for a gang, keep for it the quota that it will need."""
        reservations, account = self.reservations, request.user_account
        of_nodes = reservations.nodes_of(request.key)
        had = {
            each.scope: each for each in reservations.held_by(request.key) if each is not of_nodes
        }
        if of_nodes and of_nodes.nodes and account.limited:
            departures = self._departures(request)
            wanted = {limit: held.amount for limit, held in had.items()}
            for meter in account.limited.intersection(request.charge):
                wanted.setdefault(Limit(account.headroom(meter)[1], meter), request.charge[meter])
            for limit, amount in wanted.items():
                if limit in had or not reservations.holder(limit):
                    kept = Reservation(
                        limit, request, of_nodes.timing, is_active=True, amount=amount
                    )
                    kept.spare = self._spare(kept, departures)
                    reservations.grant(kept)
        else:
            for held in had.values():
                reservations.drop(held)

    def _keep_nodes_if_in_time(self, request: Request, limit: Limit) -> None:
        """Let a gang that lacks quota keep its nodes, if it will have it when they are free."""
        reservations = self.reservations
        of_nodes, earlier = (
            reservations.nodes_of(request.key),
            reservations.earlier.get(request.key),
        )
        if not (of_nodes or (earlier and earlier.nodes)):
            return
        pool, of_quota = reservations.scope_for(request.pool), reservations.holder(limit)
        if (
            of_quota
            and of_quota.request.key == request.key
            and reservations.may_reserve(request, pool)
        ):
            self._reserve_nodes(request, pool)
            of_nodes = reservations.nodes_of(request.key)
            if of_nodes and of_quota.timing.due <= of_nodes.timing.due < math.inf:
                return
        if of_nodes := reservations.nodes_of(request.key):
            reservations.drop(of_nodes)

    def plan_nodes(
        self, request: Request, pool: Pool, within: Mask | None = None
    ) -> tuple[Reservation, list[NodeState]] | None:
        """A reservation, and its nodes as they will be. This changes nothing."""
        cluster, departures = self.cluster, self._departures(request)
        idle = cluster.table.column(NodeState.balance, pool.scarce).copy()
        fence = self._fence(request, pool)
        if within is not None:
            fence = (fence or Fence.barring(cluster.table, ()))._replace(within=within)
        with cluster.fenced(fence), cluster.trial():
            checks = (
                each for batch in request.batches for each in repulsion_checks(cluster, batch)
            )
            is_repelled = not all(check.passes.all() for check in checks)
            if not (cleared := clear(cluster, request.batches, departures)):
                return None
            bookings = cleared.bookings
            if cleared.is_rough or is_repelled:  # The estimates know nothing of neighbours.
                bookings = departures.only_the_earliest(bookings)
            if not bookings:
                return None
            takes_idle = (idle[[booking.node.row for booking in bookings]] > 0).any()
            if takes_idle and departures.take_the_rest(bookings):
                bookings = _sparing_idle_nodes(cluster, request, bookings, idle)
        planned: dict[NodeState, list[Booking]] = {}
        for booking in bookings:
            planned.setdefault(booking.node, []).append(booking)
        new = Reservation(pool, request, Timing(), nodes=list(planned), lacking=_lacking(planned))
        needed, rows = departures.in_the_way_of(bookings), departures.columns["row"]
        needed += departures.repelling(new)
        mask = self.pools.mask(request.pool)
        in_use = amounts(departures.columns, pool.scarce)[mask[rows] & (rows >= 0)].sum()
        part = request.scarce_amount / max(idle[mask].sum() + in_use, 1)
        timing = new.timing = departures.timing(needed, mask[rows], part)
        new.takes_guests = Ground.RESERVATION in request.terms.grounds
        early = departures.gone_by(timing.horizon) & _mask_of(cluster, new.nodes)[rows]
        for entry in (*needed, *early.nonzero()[0].tolist()):
            tenant = tenant_of(self.booking_table.bookings[entry].pod)
            new.gone_in_time.add(tenant)
            if departures.guests[entry]:
                new.guests.add(tenant)
        return new, [node.as_it_will_be(new.gone_in_time, planned[node]) for node in planned]

    def _departures(self, request: Request, scope: Mask | None = None) -> Departures:
        table, now = self.booking_table, self.clock.now
        return Departures(self.cluster, table, self.queues, self.policy, now, request, scope)

    def _reserve_quota(self, request: Request, limit: Limit, amount: int) -> bool:
        departures, room = self._departures(request), request.user_account.headroom(limit.meter)[0]
        charged = self.booking_table.charged_to(limit.account, departures.columns)
        entries = (charged & departures.will_end).nonzero()[0]
        departures.ends[departures.guests] = departures.columns["gone_by"][departures.guests]
        lacking, needed, seen = amount - room, [], set()
        for entry in entries[np.argsort(departures.ends[entries])].tolist():
            if lacking <= 0:
                break
            booking = self.booking_table.bookings[entry]
            charge = charge_of([booking]) | {JOBS: int(booking.pod.gang not in seen)}
            seen.add(booking.pod.gang)
            if freed := charge.get(limit.meter):
                lacking -= freed
                needed.append(entry)
        if lacking > 0:
            return False
        part = amount / max(limit.account.limits[limit.meter], 1)
        timing = departures.timing(needed, charged, part)
        new = Reservation(limit, request, timing, is_active=room > 0, amount=amount)
        if new.is_active and timing.due < math.inf:
            new.timing = self._when_nodes_are_free_too(request, timing, departures)
        new.spare = self._spare(new, departures)
        new.inherit_from(self.reservations.holder(limit))
        self.reservations.grant(new)
        return True

    def _when_nodes_are_free_too(
        self, request: Request, of_quota: Timing, departures: Departures
    ) -> Timing:
        """Quota is of no use to its holder before it has nodes, so others may use it until then."""
        with self.cluster.fenced(self._fence(request, request.pool)):
            if departures.leave_room_by(of_quota.horizon):
                return of_quota
        planned = self.plan_nodes(request, request.pool)
        if not planned or planned[0].timing.horizon <= of_quota.horizon:
            return of_quota
        horizon = planned[0].timing.horizon
        return of_quota._replace(due=horizon, horizon=horizon)

    def _spare(self, reservation: Reservation, departures: Departures) -> float:
        """What a limit will have left beside the holder, once the jobs that it waits for end."""
        assert isinstance(reservation.scope, Limit)
        account, meter = reservation.scope
        charged = self.booking_table.charged_to(account, departures.columns)
        gone = (charged & departures.gone_by(reservation.timing.horizon)).nonzero()[0]
        bookings = [self.booking_table.bookings[entry] for entry in gone.tolist()]
        staying = ~departures.columns["leaving"][gone]
        jobs = {each.pod.gang for each, stays in zip(bookings, staying, strict=True) if stays}
        freed = charge_of(bookings) | {JOBS: len(jobs - {None})}
        return account.headroom(meter)[0] + freed.get(meter, 0) - reservation.amount

    def _reserve_nodes(self, request: Request, pool: Pool) -> bool:
        reservations = self.reservations
        old = reservations.nodes_of(request.key)
        if old and self._is_still_good(request, old):
            reservations.renew(old, request)
        elif planned := self._plan_as_earlier(request, pool) or self.plan_nodes(request, pool):
            new, futures = planned
            new.inherit_from(old)
            reservations.grant(new, futures)
            new.is_active = new.is_active or new.withholds_room
        elif any(self.pools.overlap(r.request.pool, pool) for r in self._seniors(request, pool)):
            # The gang keeps its place, with no nodes, until those holders have started.
            reservations.grant(Reservation(pool, request, Timing(), sound=False))
        else:
            return False
        return True

    def _plan_as_earlier(
        self, request: Request, pool: Pool
    ) -> tuple[Reservation, list[NodeState]] | None:
        """A reservation on the nodes that the gang had before a restart, if they still serve."""
        if not (earlier := self.reservations.earlier.get(request.key)) or not earlier.nodes:
            return None
        names = set(earlier.nodes)
        within = np.array([node.name in names for node in self.cluster.table.nodes], np.bool_)
        return self.plan_nodes(request, pool, within)

    def _fence(self, request: Request, pool: Pool) -> Fence | None:
        barred = request.verdict().barred
        return self.reservations.fence(self._seniors(request, pool), barred, whole=True)

    def _seniors(self, request: Request, pool: Pool) -> list[Reservation]:
        """The reservations that come before the gang's, in any other pool.

        Pools that do not overlap count too, since a gang's pods that need no GPU may go anywhere.
        """
        others = (each for each in self.reservations.of_others(request.key) if each.scope != pool)
        return [each for each in others if each.is_senior_to(request)]

    def _is_still_good(self, request: Request, old: Reservation) -> bool:
        """Whether to keep a reservation. Only a node that gained room can be a better one."""
        was, now = old.request, self.clock.now
        if not old.sound or (was.profile, _sizes(was)) != (request.profile, _sizes(request)):
            return False
        if now >= old.timing.lapses or -math.inf < old.timing.firm_from <= now:
            return False
        if len(old.freed.difference(old.nodes)) < _WORTH_MOVING * len(old.nodes):
            return True
        cluster, batch = self.cluster, request.batches[0]
        assert isinstance(old.scope, Pool)
        with cluster.fenced(self._fence(request, old.scope)):
            scope = _mask_of(cluster, (*old.freed, *old.nodes)) & usable(cluster, batch)
        departures = self._departures(request, scope)
        rows = batch.footprint.rows(cluster)
        rows = rows[scope[rows]]
        short = len(batch.pods) - int(batch.footprint.slots(cluster, rows).sum())
        ways = clearings(cluster, batch, departures.columns, departures.candidates(scope))
        best = {*rows.tolist(), *ways.rows[ways.slots.cumsum() - ways.slots < short].tolist()}
        better = best.difference(old.rows().tolist())
        old.freed = {cluster.table.nodes[row] for row in better}
        return len(better) < _WORTH_MOVING * len(old.nodes)


def _mask_of(cluster: Cluster, nodes: Iterable[NodeState]) -> Mask:
    mask = np.zeros(cluster.table.size, np.bool_)
    mask[[node.row for node in nodes]] = True
    return mask


def _lacking(planned: dict[NodeState, list[Booking]]) -> tuple[str, ...]:
    """The resources of which some node has too little now for the pods that are planned on it."""
    lacking: set[str] = set()
    for node, bookings in planned.items():
        wanted: Counter[str] = Counter()
        for booking in bookings:
            wanted.update(dict(booking.pod.shape.requests))
        lacking.update(name for name, amount in wanted.items() if node.free(name) < amount)
    return tuple(sorted(lacking))


def _sparing_idle_nodes(
    cluster: Cluster, request: Request, bookings: list[Booking], idle: Ints
) -> list[Booking]:
    """If more will be free than the gang needs, leave to others the nodes that are idle now."""
    footprint = request.batches[0].footprint
    with cluster.trial():
        for booking in bookings:
            cluster.release(booking)
        rows = footprint.rows(cluster)
        rows = rows[np.argsort(idle[rows], kind="stable")]
        slots = footprint.slots(cluster, rows)
        surplus = rows[slots.cumsum() - slots >= len(bookings)]
        if {*surplus[idle[surplus] > 0].tolist()}.isdisjoint(each.node.row for each in bookings):
            return bookings
        fence = cluster.fence or Fence(surplus)
        with cluster.fenced(
            fence._replace(reserved=np.concatenate([fence.reserved, surplus]), whole=True)
        ):
            return fill_all(cluster, request.batches) or bookings


def _sizes(request: Request) -> list[tuple[object, int]]:
    return [(batch.shape, len(batch.pods)) for batch in request.batches]
