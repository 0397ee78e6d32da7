"""Choose what to reserve for a blocked gang: the nodes, or the quota, that will be free soonest."""

import math
from collections.abc import Iterable

import numpy as np

from gangline.engine.actions.admit import Refusal, others
from gangline.engine.backfill.departures import Departures
from gangline.engine.backfill.reservation import Limit, Reservation, Timing
from gangline.engine.cluster.cluster import Cluster, Fence
from gangline.engine.cluster.node import Booking, NodeState, tenant_of
from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.placement.pools import Pool
from gangline.engine.placement.search import fill_all
from gangline.engine.preemption.node_costs import steps, usable
from gangline.engine.preemption.search import clear
from gangline.engine.quota.request import Request
from gangline.engine.quota.usage import charge_of
from gangline.engine.state import EngineState
from gangline.model.policy import Ground
from gangline.model.quota import JOBS, MILLI

# A large reservation is chosen again only once this part of it could be bettered.
_WORTH_MOVING = 1 / 8


def reserve(context: EngineState, request: Request, refusal: Refusal) -> bool:
    """Line up for what the gang lacks, and reserve it if first. False if it will never be free."""
    reservations, scope = context.reservations, refusal.scope
    assert scope
    of_quota = None
    for held in list(reservations.held_by(request.key)):
        if isinstance(held.scope, Limit) and isinstance(scope, Pool):
            of_quota = held
        elif held.scope != scope:
            reservations.drop(held)
    if reservations.may_reserve(request, scope):
        if isinstance(scope, Pool):
            is_possible = _reserve_nodes(context, request, scope)
        else:
            assert refusal.shortfall
            is_possible = _reserve_quota(context, request, scope, refusal.shortfall.amount)
        if not is_possible:
            reservations.withdraw(request.key)
            return False
    # Quota that it has waited for stays its own while nodes are gathered for it, or else it could
    # lack each in turn for ever.
    if of_quota and (nodes := reservations.nodes_of(request.key)) and nodes.hosts:
        kept = Reservation(of_quota.scope, request, nodes.timing, True, amount=of_quota.amount)
        reservations.grant(kept)
    elif of_quota:
        reservations.drop(of_quota)
    reservations.candidates.enter(request, scope)
    return True


def waits_only_for_guests(reservation: Reservation) -> bool:
    present = {tenant_of(b.pod) for host in reservation.hosts for b in host.bookings}
    gone_in_time = present & reservation.gone_in_time
    return bool(gone_in_time) and gone_in_time <= reservation.guests


def _reserve_quota(context: EngineState, request: Request, limit: Limit, amount: int) -> bool:
    departures, room = Departures(context, request), request.user_account.headroom(limit.meter)[0]
    queues = np.array([*(limit.account in a.path for a in context.queues.accounts.values()), False])
    below = queues[departures.roster["queue"]]
    entries = (below & departures.mortal).nonzero()[0]
    departures.ends[departures.guests] = departures.roster["gone_by"][departures.guests]
    lacking, needed, seen = amount - room, [], set()
    for entry in entries[np.argsort(departures.ends[entries])].tolist():
        if lacking <= 0:
            break
        booking = context.roster.bookings[entry]
        charge = charge_of([booking]) | {JOBS: int(booking.pod.gang not in seen)}
        seen.add(booking.pod.gang)
        if freed := charge.get(limit.meter):
            lacking -= freed
            needed.append(entry)
    if lacking > 0:
        return False
    timing = departures.timing(needed, below, amount / max(limit.account.limits[limit.meter], 1))
    new = Reservation(limit, request, timing, is_active=room > 0, amount=amount)
    new.succeed(context.reservations.holder(limit))
    context.reservations.grant(new)
    return True


def plan_nodes(
    context: EngineState, request: Request, pool: Pool
) -> tuple[Reservation, list[NodeState]] | None:
    """A reservation, and its hosts as they will be. This changes nothing."""
    cluster, departures = context.cluster, Departures(context, request)
    idle = cluster.table.column(NodeState.balance, pool.scarce).copy()
    with cluster.fenced(_fence(context, request, pool)), cluster.trial():
        if not (bookings := clear(cluster, request.batches, departures)):
            return None
        takes_idle = (idle[[booking.host.row for booking in bookings]] > 0).any()
        if takes_idle and departures.take_the_rest(bookings):
            bookings = _sparing(cluster, request, bookings, idle)
    planned: dict[NodeState, list[Booking]] = {}
    for booking in bookings:
        planned.setdefault(booking.host, []).append(booking)
    needed, rows = departures.in_the_way_of(bookings), departures.roster["row"]
    mask = context.pools.mask(request.pool)
    capacity = cluster.table.capacity(pool.scarce)[mask].sum() * (MILLI if pool.gpus else 1)
    part = request.charge.get(pool.scarce, 0) / max(capacity, 1)
    new = Reservation(
        pool, request, departures.timing(needed, mask[rows], part), hosts=list(planned)
    )
    new.takes_guests = Ground.RESERVATION in request.terms.grounds
    early = (departures.gone_by(new.timing.horizon) & _mask_of(cluster, new.hosts)[rows]).nonzero()[
        0
    ]
    for entry in (*needed, *early.tolist()):
        tenant = tenant_of(context.roster.bookings[entry].pod)
        new.gone_in_time.add(tenant)
        if departures.guests[entry]:
            new.guests.add(tenant)
    return new, [host.as_it_will_be(new.gone_in_time, planned[host]) for host in planned]


def _reserve_nodes(context: EngineState, request: Request, pool: Pool) -> bool:
    reservations = context.reservations
    old = reservations.nodes_of(request.key)
    if old and _is_good(context, request, old):
        old.request, old.is_active = request, old.is_active or old.withholds_room
        reservations.confirm(old)
        context.line.look_again()
    elif planned := plan_nodes(context, request, pool):
        new, futures = planned
        new.succeed(old)
        reservations.grant(new, futures)
        new.is_active = new.is_active or new.withholds_room
    elif any(context.pools.overlap(r.request.pool, pool) for r in _seniors(context, request, pool)):
        # It keeps its place until they have started.
        reservations.grant(Reservation(pool, request, Timing(), sound=False))
    else:
        return False
    return True


def _fence(context: EngineState, request: Request, pool: Pool) -> Fence | None:
    seniors, barred = _seniors(context, request, pool), request.verdict().barred
    return context.reservations.fence(seniors, barred, whole=True)


def _seniors(context: EngineState, request: Request, pool: Pool) -> list[Reservation]:
    """Of any pool, since a gang's pods that need no GPU may go outside its own."""
    rivals = (each for each in others(context, request) if each.scope != pool)
    return [each for each in rivals if _is_senior(each.request, request)]


def _mask_of(cluster: Cluster, hosts: Iterable[NodeState]) -> Mask:
    mask = np.zeros(cluster.table.size, np.bool_)
    mask[[host.row for host in hosts]] = True
    return mask


def _sparing(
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
        if {*surplus[idle[surplus] > 0].tolist()}.isdisjoint(b.host.row for b in bookings):
            return bookings
        reserved, barred, *_ = cluster.fence or Fence(surplus)
        with cluster.fenced(Fence(np.concatenate([reserved, surplus]), barred, whole=True)):
            return fill_all(cluster, request.batches) or bookings


def _is_senior(theirs: Request, request: Request) -> bool:
    """Reservations of different pools never share a node, so one of the two must give way."""
    if request.profile.outranks(theirs.profile):
        return False
    is_older = (theirs.position.created, theirs.key) < (request.position.created, request.key)
    return theirs.profile.outranks(request.profile) or is_older


def _is_good(context: EngineState, request: Request, old: Reservation) -> bool:
    """Only a node that has gained room can have become a better choice."""
    was = old.request
    if not old.sound or (was.profile, _sizes(was)) != (request.profile, _sizes(request)):
        return False
    if context.now >= old.timing.lapses or -math.inf < old.timing.firm_from <= context.now:
        return False
    if len(old.freed.difference(old.hosts)) < _WORTH_MOVING * len(old.hosts):
        return True
    cluster, batch = context.cluster, request.batches[0]
    assert isinstance(old.scope, Pool)
    with cluster.fenced(_fence(context, request, old.scope)):
        scope = _mask_of(cluster, (*old.freed, *old.hosts)) & usable(cluster, batch)
    departures = Departures(context, request, scope)
    rows = batch.footprint.rows(cluster)
    rows = rows[scope[rows]]
    short = len(batch.pods) - int(batch.footprint.slots(cluster, rows).sum())
    ways = steps(cluster, batch, departures.roster, departures.candidates())
    best = {*rows.tolist(), *ways.rows[ways.slots.cumsum() - ways.slots < short].tolist()}
    better = best.difference(old.rows().tolist())
    old.freed = {cluster.table.hosts[row] for row in better}
    return len(better) < _WORTH_MOVING * len(old.hosts)


def _sizes(request: Request) -> list[tuple[object, int]]:
    return [(batch.shape, len(batch.pods)) for batch in request.batches]
