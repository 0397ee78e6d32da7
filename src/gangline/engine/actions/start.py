"""A waiting gang's turn: start it, or evict for it, or reserve for it, and record why it waits."""

import math
from collections import Counter
from functools import reduce
from operator import or_

from gangline.engine.actions import admit as admission
from gangline.engine.actions.admit import Refusal
from gangline.engine.actions.alternatives import in_each_flavor, lacking_flavor, request_for, shrunk
from gangline.engine.actions.draining import in_time
from gangline.engine.actions.stop import evict
from gangline.engine.backfill import planner as reserving
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.missing_pods import MissingPods
from gangline.engine.pending.queue import RequeueWhen, Signal
from gangline.engine.placement.batch import Batch, batches_of, size_of
from gangline.engine.placement.diagnosis import fitting
from gangline.engine.preemption import victims as eviction
from gangline.engine.preemption.grounds import has_firm_ground, has_ground
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import Request
from gangline.engine.state import EngineState
from gangline.model.decisions import Admit
from gangline.model.facts import Pod
from gangline.model.policy import Order
from gangline.model.reasons import AwaitingExits, Behind, QuotaReserved


def start(
    context: EngineState, state: GangState, *, is_nominated: bool = False
) -> RequeueWhen | None:
    """With `is_nominated`, pods were stopped or room was reserved for it, perhaps before a restart."""
    cluster, now = context.cluster, context.now
    candidates = state.placeable(now)
    lack = state.lack(candidates, now)
    if not state.can_start_with(lack):
        context.stand_down(state.key)
        context.wait(state, lack.missing or (lack.overdue if lack.absent else None))
        # If past successes make up the minimum, any pod may go alone.
        return None if lack or state.gang.admission else carry_on(context, state)
    wishes = [lack.pods + lack.absent]
    if reason := lacking_flavor(state, wishes[0]):
        context.stand_down(state.key)
        context.wait(state, reason)
        return None
    if state.gang.fewest:
        wishes = [shrunk(context, state, wishes[0])]
    choice = batches_of(cluster, candidates) if len(candidates) > len(lack.pods) else []
    if len(choice) > 1:
        easiest = _easiest(context, state, choice)
        wishes.append(easiest.pods + easiest.absent)
    ways = [way for pods in wishes for way in in_each_flavor(state, pods)]
    # What is reserved or evicted for it keeps off the nodes that close, since its start may slip.
    lasting = len(ways)
    ways += [brief for way in ways if (brief := in_time(context, state, way)) is not way]
    requests = [request_for(context, state, way) for way in ways]
    if state.gang.localities:
        for request, way in zip(requests, ways, strict=True):
            spare = Counter(pod.role for pod in candidates) - Counter(pod.role for pod in way)
            for batch in request.batches:
                batch.more = spare[batch.pods[0].role]
    for request in (*requests[lasting:], *requests[:lasting]):
        if (bookings := admission.admit(context, request)) is not None:
            return _begin(context, state, request, bookings)
    refusals = {each: admission.refusal(context, each, _in_full(each)) for each in requests}
    first, *others = [each for each in requests[:lasting] if refusals[each].scope] or requests[:1]
    for request in (first, *others) if others and state.terms.menu else ():
        if has_firm_ground(context, request) and _make_room(context, state, request):
            return None
    sleep = _stand_in_line(context, state, first, refusals[first], is_nominated)
    if sleep and len(requests) > 1:
        sleep = reduce(or_, (each.sleep for each in refusals.values()), sleep)
        sleep |= RequeueWhen(admission.topics(choice))
    return sleep


def take(context: EngineState, state: GangState) -> RequeueWhen | None:
    """The turn of a gang that others were stopped for. It binds only once they are gone."""
    if state.awaited is None:
        return start(context, state, is_nominated=True)
    now, bookings = context.now, context.ledger.bookings
    state.awaited = {uid for uid in state.awaited if uid in bookings}
    lack = state.lack(state.placeable(now), now)
    if state.can_start_with(lack):
        lack.pods, lack.absent = ([*map(state.flavored, each)] for each in (lack.pods, lack.absent))
        request = request_for(context, state, lack.pods + lack.absent)
        with context.charges.lifted(state.key):
            if state.awaited:
                found = admission.admit(context, request)
            else:
                found = admission.admit_to_holds(context, request, state, lack)
        if found is not None:
            context.drop_holds(state)
            return _begin(context, state, request, found)
        if state.awaited and now < state.review_at:
            context.wait(state, AwaitingExits(len(state.awaited)))
            hosts = RequeueWhen(tuple({bookings[uid].host for uid in state.awaited}))
            return hosts | admission.sleep_for_room(context, request, _in_full(request))
    if now >= state.review_at:
        state.outstayed |= state.awaited
    context.drop_holds(state)
    context.commit()
    return start(context, state, is_nominated=True)


def carry_on(context: EngineState, state: GangState) -> RequeueWhen | None:
    """The gang has its minimum. What is left to do is to grow, or to watch over its holds."""
    if state.has_unplaced:
        context.line.wake(state.position(Step.GROW))
        return None
    state.reason = None
    return RequeueWhen() if state.holds else None


def _in_full(request: Request) -> list[tuple[Batch, int]]:
    return [(batch, len(batch.pods)) for batch in request.batches]


def _begin(
    context: EngineState, state: GangState, request: Request, bookings: list[Booking]
) -> RequeueWhen | None:
    context.stand_down(state.key)
    state.guest = context.reservations.let_pass(request, bookings, context.now)
    state.holds = [booking for booking in bookings if not booking.pod.uid]
    state.lifetime = max(booking.pod.tenure.deadline for booking in bookings)
    state.review_at, state.outstayed = math.inf, set()
    state.revoked = False
    state.keep_flavors(bookings)
    if state.gang.admission:
        state.admit(len(bookings) if state.gang.fewest else state.gang.minimum)
        state.started = context.now
        context.decisions.append(Admit(state.key, state.admitted))
    context.bind(state, [booking for booking in bookings if booking.pod.uid], starts=True)
    state.settle()
    if state.holds:  # Their time may be running already.
        context.line.wake(state.position(Step.REPAIR))
        return None
    return carry_on(context, state)


def _stand_in_line(
    context: EngineState, state: GangState, request: Request, refusal: Refusal, is_nominated: bool
) -> RequeueWhen | None:
    """None if it has evicted instead."""
    sleep, is_behind = refusal.sleep, isinstance(refusal.reason, Behind | QuotaReserved)
    if not refusal.scope:
        if is_behind and is_nominated and _make_room(context, state, request):
            return None
        context.stand_down(state.key)
        if is_behind:
            context.retries.add(request)  # It may come to be within a guarantee.
    elif (is_nominated or _may_try_evicting(context, request)) and _make_room(
        context, state, request
    ):
        return None
    elif not _block(context, state, request, refusal, is_nominated):
        sleep |= RequeueWhen((Signal.NODES, Signal.SERVICES))
    elif _is_kept_out_by_guests(context, state) and _make_room(context, state, request):
        return None
    context.wait(state, refusal.reason)
    return sleep


def _may_try_evicting(context: EngineState, request: Request) -> bool:
    """Nearly any gang might be owed a fair share, so those tries are rationed."""
    if has_firm_ground(context, request):
        return True
    return has_ground(context, request) and context.retries.may_try(request.key)


def _make_room(context: EngineState, state: GangState, request: Request) -> bool:
    context.commit()
    # Evicting its way in as a guest would only get it evicted in turn.
    held = admission.others(context, request)
    avoided = admission.respected(context, request)
    avoided += [each for each in held if each.has_guest(request.profile, context.now)]
    plan = eviction.plan(context, state, request, avoided)
    if not plan or not plan.victims:
        return False
    context.stand_down(state.key)
    context.retries.refund()
    evict(context, state, plan)
    context.line.wake(state.position(Step.NOMINATED))
    return True


def _block(
    context: EngineState, state: GangState, request: Request, refusal: Refusal, is_nominated: bool
) -> bool:
    """Have others wait for the gang as its queue says. False if nothing can be reserved for it."""
    order = state.terms.order
    context.retries.add(request)
    if order is Order.GREEDY:
        return True
    if order is not Order.BACKFILL:
        context.precedence.add_head(request)
    is_possible = reserving.reserve(context, request, refusal)
    held = context.reservations.held_by(state.key)
    for each in held:
        each.is_active |= is_nominated
    times = (time for each in held for time in (each.timing.firm_from, each.timing.lapses))
    state.review_at = min((time for time in times if time > context.now), default=math.inf)
    return is_possible


def _is_kept_out_by_guests(context: EngineState, state: GangState) -> bool:
    held = context.reservations.nodes_of(state.key)
    return bool(held and held.guests and reserving.waits_only_for_guests(held))


def _easiest(context: EngineState, state: GangState, choice: list[Batch]) -> MissingPods:
    """The minimum made of the smallest pods, with those that have no room at all last."""
    roomy: list[Pod] = []
    others: list[Pod] = []
    for batch in sorted(choice, key=lambda batch: size_of(batch.shape)):
        room = fitting(context.cluster, batch)
        roomy += batch.pods[:room]
        others += batch.pods[room:]
    return state.lack(roomy + others, context.now)
