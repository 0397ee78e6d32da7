"""Choose what to reserve for a blocked gang: the nodes, or the quota, that will be free soonest."""

import math
from collections.abc import Iterable

import numpy as np

from gangline.engine.actions.admit import Refusal, others
from gangline.engine.backfill.departures import Leavers
from gangline.engine.backfill.reservation import Limit, Reservation, Timing
from gangline.engine.cluster.cluster import Cluster, Fence
from gangline.engine.cluster.node import Booking, Host, tenant_of
from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.placement.pools import Pool
from gangline.engine.placement.search import fill_all
from gangline.engine.preemption.node_costs import steps, usable
from gangline.engine.preemption.search import clear
from gangline.engine.quota.request import Request
from gangline.engine.quota.usage import charge_of
from gangline.engine.state import Context
from gangline.model.policy import Ground
from gangline.model.quota import JOBS, MILLI

# A large reservation is chosen again only once this part of it could be bettered.
_WORTH_MOVING = 1 / 8


def reserve(context: Context, request: Request, refusal: Refusal) -> bool:
    """Line up for what the gang lacks, and reserve it if first. False if it will never be free."""
    reservations, contest = context.reservations, refusal.contest
    assert contest
    of_quota = None
    for held in list(reservations.held_by(request.key)):
        if isinstance(held.contest, Limit) and isinstance(contest, Pool):
            of_quota = held
        elif held.contest != contest:
            reservations.drop(held)
    if reservations.may_claim(request, contest):
        if isinstance(contest, Pool):
            is_possible = _reserve_nodes(context, request, contest)
        else:
            assert refusal.shortfall
            is_possible = _reserve_quota(context, request, contest, refusal.shortfall.amount)
        if not is_possible:
            reservations.withdraw(request.key)
            return False
    # Quota that it has waited for stays its own while nodes are gathered for it, or else it could
    # lack each in turn for ever.
    if of_quota and (nodes := reservations.nodes_of(request.key)) and nodes.hosts:
        kept = Reservation(of_quota.contest, request, nodes.timing, True, amount=of_quota.amount)
        reservations.grant(kept)
    elif of_quota:
        reservations.drop(of_quota)
    reservations.contests.enter(request, contest)
    return True


def waits_only_for_guests(reservation: Reservation) -> bool:
    present = {tenant_of(b.pod) for host in reservation.hosts for b in host.bookings}
    passing = present & reservation.passing
    return bool(passing) and passing <= reservation.guests


def _reserve_quota(context: Context, request: Request, limit: Limit, amount: int) -> bool:
    leavers, room = Leavers(context, request), request.lane.headroom(limit.meter)[0]
    queues = np.array([*(limit.account in a.path for a in context.queues.accounts.values()), False])
    below = queues[leavers.roster["queue"]]
    entries = (below & leavers.mortal).nonzero()[0]
    leavers.ends[leavers.guests] = leavers.roster["gone_by"][leavers.guests]
    lacking, needed, seen = amount - room, [], set()
    for entry in entries[np.argsort(leavers.ends[entries])].tolist():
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
    timing = leavers.timing(needed, below, amount / max(limit.account.limits[limit.meter], 1))
    new = Reservation(limit, request, timing, entitled=room > 0, amount=amount)
    new.succeed(context.reservations.holder(limit))
    context.reservations.grant(new)
    return True


def plan_nodes(
    context: Context, request: Request, pool: Pool
) -> tuple[Reservation, list[Host]] | None:
    """A reservation, and its hosts as they will be. This changes nothing."""
    cluster, leavers = context.cluster, Leavers(context, request)
    idle = cluster.table.column(Host.balance, pool.scarce).copy()
    with cluster.fenced(_fence(context, request, pool)), cluster.trial():
        if not (bookings := clear(cluster, request.batches, leavers)):
            return None
        takes_idle = (idle[[booking.host.row for booking in bookings]] > 0).any()
        if takes_idle and leavers.take_the_rest(bookings):
            bookings = _sparing(cluster, request, bookings, idle)
    planned: dict[Host, list[Booking]] = {}
    for booking in bookings:
        planned.setdefault(booking.host, []).append(booking)
    needed, rows = leavers.in_the_way_of(bookings), leavers.roster["row"]
    mask = context.pools.mask(request.pool)
    capacity = cluster.table.capacity(pool.scarce)[mask].sum() * (MILLI if pool.gpus else 1)
    part = request.charge.get(pool.scarce, 0) / max(capacity, 1)
    new = Reservation(pool, request, leavers.timing(needed, mask[rows], part), hosts=list(planned))
    new.takes_guests = Ground.RESERVATION in request.enrolment.grounds
    early = (leavers.gone_by(new.timing.horizon) & _mask_of(cluster, new.hosts)[rows]).nonzero()[0]
    for entry in (*needed, *early.tolist()):
        tenant = tenant_of(context.roster.bookings[entry].pod)
        new.passing.add(tenant)
        if leavers.guests[entry]:
            new.guests.add(tenant)
    return new, [host.as_it_will_be(new.passing, planned[host]) for host in planned]


def _reserve_nodes(context: Context, request: Request, pool: Pool) -> bool:
    reservations = context.reservations
    old = reservations.nodes_of(request.key)
    if old and _is_good(context, request, old):
        old.request, old.entitled = request, old.entitled or old.withholds_room
        reservations.confirm(old)
        context.line.look_again()
    elif planned := plan_nodes(context, request, pool):
        new, futures = planned
        new.succeed(old)
        reservations.grant(new, futures)
        new.entitled = new.entitled or new.withholds_room
    elif any(context.pools.overlap(r.request.pool, pool) for r in _seniors(context, request, pool)):
        # It keeps its place until they have started.
        reservations.grant(Reservation(pool, request, Timing(), sound=False))
    else:
        return False
    return True


def _fence(context: Context, request: Request, pool: Pool) -> Fence | None:
    seniors, barred = _seniors(context, request, pool), request.verdict().barred
    return context.reservations.fence(seniors, barred, whole=True)


def _seniors(context: Context, request: Request, pool: Pool) -> list[Reservation]:
    """Of any pool, since a gang's pods that need no GPU may go outside its own."""
    rivals = (each for each in others(context, request) if each.contest != pool)
    return [each for each in rivals if _is_senior(each.request, request)]


def _mask_of(cluster: Cluster, hosts: Iterable[Host]) -> Mask:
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
    if request.ticket.outranks(theirs.ticket):
        return False
    is_older = (theirs.rank.created, theirs.key) < (request.rank.created, request.key)
    return theirs.ticket.outranks(request.ticket) or is_older


def _is_good(context: Context, request: Request, old: Reservation) -> bool:
    """Only a node that has gained room can have become a better choice."""
    was = old.request
    if not old.sound or (was.ticket, _sizes(was)) != (request.ticket, _sizes(request)):
        return False
    if context.now >= old.timing.lapses or -math.inf < old.timing.firm_from <= context.now:
        return False
    if len(old.freed.difference(old.hosts)) < _WORTH_MOVING * len(old.hosts):
        return True
    cluster, batch = context.cluster, request.batches[0]
    assert isinstance(old.contest, Pool)
    with cluster.fenced(_fence(context, request, old.contest)):
        scope = _mask_of(cluster, (*old.freed, *old.hosts)) & usable(cluster, batch)
    leavers = Leavers(context, request, scope)
    rows = batch.footprint.rows(cluster)
    rows = rows[scope[rows]]
    short = len(batch.pods) - int(batch.footprint.slots(cluster, rows).sum())
    ways = steps(cluster, batch, leavers.roster, leavers.candidates())
    best = {*rows.tolist(), *ways.rows[ways.slots.cumsum() - ways.slots < short].tolist()}
    better = best.difference(old.rows().tolist())
    old.freed = {cluster.table.hosts[row] for row in better}
    return len(better) < _WORTH_MOVING * len(old.hosts)


def _sizes(request: Request) -> list[tuple[object, int]]:
    return [(batch.shape, len(batch.pods)) for batch in request.batches]
