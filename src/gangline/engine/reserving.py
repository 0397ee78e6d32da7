"""Choose what to reserve for a blocked gang: the nodes, or the quota, that will be free soonest."""

import numpy as np

from gangline.engine.admission import Refusal, others
from gangline.engine.charges import charge_of
from gangline.engine.clearing import clear, steps, usable
from gangline.engine.cluster import Cluster, Fence
from gangline.engine.context import Context
from gangline.engine.host import Booking, Host, tenant_of
from gangline.engine.leavers import Leavers
from gangline.engine.pools import Pool
from gangline.engine.request import Request
from gangline.engine.reservation import Limit, Reservation, Timing
from gangline.engine.search import place
from gangline.engine.table import Ints
from gangline.model.policy import Ground
from gangline.model.quantity import CPU, GPU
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
    new.succeed(context.reservations.holder(limit), context.now)
    context.reservations.grant(new)
    return True


def _reserve_nodes(context: Context, request: Request, pool: Pool) -> bool:
    cluster, reservations = context.cluster, context.reservations
    old = reservations.nodes_of(request.key)
    seniors = [each for each in others(context, request) if _is_senior(each, request, pool)]
    with cluster.fenced(reservations.fence(seniors, request.verdict().barred, whole=True)):
        if old and _is_good(context, request, old):
            old.request, old.entitled = request, old.entitled or _withholds(old)
            reservations.confirm(old)
            return True
        leavers = Leavers(context, request)
        idle = cluster.table.column(Host.balance, _scarce(request)).copy()
        with cluster.trial():
            if bookings := clear(cluster, request.batches, leavers):
                leavers.take_the_rest(bookings)
                bookings = _sparing(cluster, request, bookings, idle)
    if bookings:
        _grant_nodes(context, request, pool, leavers, bookings)
    elif seniors:  # It keeps its place until they have started.
        reservations.grant(Reservation(pool, request, Timing(), sound=False))
    return bool(bookings or seniors)


def _grant_nodes(
    context: Context, request: Request, pool: Pool, leavers: Leavers, bookings: list[Booking]
) -> None:
    planned: dict[Host, list[Booking]] = {}
    for booking in bookings:
        planned.setdefault(booking.host, []).append(booking)
    needed, rows = leavers.in_the_way_of(bookings), leavers.roster["row"]
    mask, resource = context.pools.mask(request.pool), _scarce(request)
    capacity = context.cluster.table.capacity(resource)[mask].sum() * (MILLI if pool.gpus else 1)
    timing = leavers.timing(needed, mask[rows], request.charge.get(resource, 0) / max(capacity, 1))
    new = Reservation(pool, request, timing, hosts=list(planned))
    new.takes_guests = Ground.RESERVATION in request.enrolment.grounds
    early = leavers.gone_by(timing.horizon) & np.isin(rows, new.rows())
    for entry in (*needed, *early.nonzero()[0].tolist()):
        tenant = tenant_of(context.roster.bookings[entry].pod)
        new.passing.add(tenant)
        if leavers.guests[entry]:
            new.guests.add(tenant)
    new.succeed(context.reservations.holder(pool), context.now)
    futures = [host.as_it_will_be(new.passing, planned[host]) for host in planned]
    context.reservations.grant(new, futures)
    new.entitled = new.entitled or _withholds(new)


def _sparing(
    cluster: Cluster, request: Request, bookings: list[Booking], idle: Ints
) -> list[Booking]:
    """If more will be free than the gang needs, leave to others the nodes that are idle now."""
    footprint = request.batches[0].footprint
    if not (idle[[booking.host.row for booking in bookings]] > 0).any():
        return bookings
    with cluster.trial():
        for booking in bookings:
            cluster.release(booking)
        rows = footprint.rows(cluster)
        rows = rows[np.argsort(idle[rows], kind="stable")]
        slots = footprint.slots(cluster, rows)
        surplus = rows[slots.cumsum() - slots >= len(bookings)]
        if {*surplus[idle[surplus] > 0].tolist()}.isdisjoint(b.host.row for b in bookings):
            return bookings
        reserved, barred, _ = cluster.fence or Fence(surplus)
        with cluster.fenced(Fence(np.concatenate([reserved, surplus]), barred, whole=True)):
            return place(cluster, request.batches) or bookings


def _is_senior(other: Reservation, request: Request, pool: Pool) -> bool:
    """Reservations of different pools never share a node, so one of the two must give way."""
    theirs = other.request
    if other.contest == pool or request.ticket.outranks(theirs.ticket):
        return False
    is_older = (theirs.rank.created, theirs.key) < (request.rank.created, request.key)
    return theirs.ticket.outranks(request.ticket) or is_older


def _is_good(context: Context, request: Request, old: Reservation) -> bool:
    """Only a node that has gained room can have become a better choice."""
    was = old.request
    if not old.sound or (was.ticket, _sizes(was)) != (request.ticket, _sizes(request)):
        return False
    if context.now >= old.timing.lapses:
        return False
    if len(old.freed.difference(old.hosts)) < _WORTH_MOVING * len(old.hosts):
        return True
    cluster, batch = context.cluster, request.batches[0]
    scope = np.zeros(cluster.table.size, np.bool_)
    scope[[host.row for host in (*old.freed, *old.hosts)]] = True
    scope &= usable(cluster, batch)
    leavers = Leavers(context, request, scope)
    rows = batch.footprint.rows(cluster)
    rows = rows[scope[rows]]
    short = len(batch.pods) - int(batch.footprint.slots(cluster, rows).sum())
    ways = steps(cluster, batch, leavers.roster, leavers.candidates())
    best = {*rows.tolist(), *ways.rows[ways.slots.cumsum() - ways.slots < short].tolist()}
    better = best.difference(old.rows().tolist())
    old.freed = {cluster.table.hosts[row] for row in better}
    return len(better) < _WORTH_MOVING * len(old.hosts)


def _withholds(reservation: Reservation) -> bool:
    resource = _scarce(reservation.request)
    return any(host.spare(resource) < host.free(resource) for host in reservation.hosts)


def _scarce(request: Request) -> str:
    return GPU if request.pool.gpus else CPU


def _sizes(request: Request) -> list[tuple[object, int]]:
    return [(batch.shape, len(batch.pods)) for batch in request.batches]
