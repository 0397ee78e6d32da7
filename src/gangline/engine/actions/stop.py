"""Every way in which the engine stops pods."""

import math

from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.gang import GangState
from gangline.engine.preemption.disruption_budgets import Disruptions
from gangline.engine.preemption.victims import Plan
from gangline.engine.quota.usage import charge_of
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.decisions import Bind, Evict, Stop
from gangline.model.facts import Pod
from gangline.model.policy import State
from gangline.model.quota import JOBS
from gangline.model.reasons import (
    Drained,
    Evicted,
    GpuFailed,
    Misplaced,
    QueueClosed,
    Reason,
    TimeUp,
)

RETRY_SECONDS = 30.0


def stop(
    context: EngineState, state: GangState, reason: Reason, *, waiting_too: bool = False
) -> Stop:
    pods = state.stop(waiting_too=waiting_too)
    state.reason = reason
    context.line.remove(state.key)
    context.drop_holds(state)
    if not pods:  # No fact about a pod will bring it back into line.
        context.ledger.touch([state.key])
    return Stop(state.key, pods, reason)


def enforce(context: EngineState, state: GangState) -> bool:
    """Stop a gang that may not run on. Returns whether it was."""
    terms, now = state.terms, context.now
    preemptor, state.evicted_for = state.evicted_for, ""
    state.review_at = math.inf
    assert state.started is not None
    if now < state.spared_until:
        return False
    if now >= state.started + state.time_limit:
        decision = stop(context, state, TimeUp(state.time_limit), waiting_too=True)
    elif preemptor and state.lack([], now):  # An eviction was cut short by a restart.
        decision = stop(context, state, Evicted(preemptor))
    elif isinstance(terms.refusal, QueueClosed) and terms.refusal.state is State.DRAIN:
        if terms.preemptible is False or not context.policy.eviction:
            return False
        if not Disruptions(context.budgets, context.ledger).allow(state.placed.values()):
            state.review_at = now + RETRY_SECONDS
            return False
        decision = stop(context, state, terms.refusal)
    elif reason := _harm(context, state):
        decision = stop(context, state, reason)
    else:
        return _drain(context, state)
    context.decisions.append(decision)
    return True


def _harm(context: EngineState, state: GangState) -> Reason | None:
    """A failed card hangs the whole gang, and a late bind may have overbooked."""
    if sick := [pod.name for pod in state.placed.values() if pod.has_failed_gpu]:
        return GpuFailed(min(sick))
    strays, state.strays = state.strays, set()
    for uid in sorted(strays.intersection(state.placed)):
        booking, user_account = context.ledger.bookings[uid], state.terms.user_account
        host, charge = booking.host, charge_of([booking]) | {JOBS: 1}
        is_over = any(
            a.used[m] > a.limits.get(m, math.inf) for a in user_account.path for m in charge
        )
        if (
            is_over
            or host.is_overbooked_for(booking.pod.shape)
            or any(map(host.is_oversold, booking.devices))
        ):
            return Misplaced(booking.pod.name)
    return None


def _drain(context: EngineState, state: GangState) -> bool:
    """Pods are stopped a grace period before their node closes, and alone if they are elastic."""
    if not context.cluster.table.closings:
        return False
    bookings = [context.ledger.bookings[uid] for uid in sorted(state.placed)]
    times = {each: each.host.node.closes - each.pod.tenure.grace for each in bookings}
    state.review_at = min((time for time in times.values() if time > context.now), default=math.inf)
    if not (due := [each for each in bookings if times[each] <= context.now]):
        return False
    reason, pods = Drained(due[0].host.name), tuple(each.pod for each in due)
    can_spare = state.elastic().issuperset(pod.uid for pod in pods)
    leaving = pods if can_spare else state.placed.values()
    if not Disruptions(context.budgets, context.ledger).allow(leaving):
        state.review_at = context.now + RETRY_SECONDS
        return False
    if can_spare:
        state.shed(pods)
        context.recount(state)
        context.decisions.append(Stop(state.key, pods, reason, whole=False))
        return False
    context.decisions.append(stop(context, state, reason))
    return True


def evict(context: EngineState, preemptor: GangState, plan: Plan) -> None:
    """Stop the victims, and hold their room. The holds overbook it until they have left."""
    leaving = [
        booking.pod for victim in plan.victims for booking in victim.bookings if booking.pod.uid
    ]
    unbound = _take_back(context, {pod.uid for pod in leaving})
    by_gang: dict[GangState, list[Booking]] = {}
    grounds, whole = {}, set()
    for victim in plan.victims:
        if victim.state and victim.ground:
            by_gang.setdefault(victim.state, []).extend(victim.bookings)
            grounds[victim.state] = victim.ground
            if victim.whole:
                whole.add(victim.state)
    stops = []
    for state in sorted(by_gang, key=lambda state: state.key):
        reason = Evicted(str(preemptor.key), grounds[state])
        if state in whole and state.is_underway:
            stops.append(stop(context, state, reason))
        elif state in whole:
            context.drop_holds(state)
        elif pods := tuple(b.pod for b in by_gang[state] if b.pod.uid not in unbound):
            state.shed(pods)
            context.recount(state)
            stops.append(Stop(state.key, pods, reason, whole=False))
    if by_gang:
        context.cycle_breaker.record(preemptor.key, [state.key for state in by_gang], context.now)
    if stops:
        context.decisions.append(Evict(preemptor.key, tuple(stops)))
        context.rate_limit.record([context.now] * len(stops))
    preemptor.holds = [_hold(context, booking) for booking in plan.bookings]
    preemptor.keep_flavors(preemptor.holds)
    preemptor.awaited = {pod.uid for pod in leaving} - unbound
    grace = max((pod.tenure.grace for pod in leaving), default=0)
    preemptor.review_at = context.now + grace + context.policy.repair_deadline
    context.recount(preemptor)


def _hold(context: EngineState, booking: Booking) -> Booking:
    """The whole cards that it will get still bear the victims' names."""
    pod: Pod = booking.pod
    devices = booking.devices if pod.shape.share else ()
    return context.cluster.book(pod, booking.host, devices, booking.grants)


def _take_back(context: EngineState, uids: set[str]) -> set[str]:
    """Pods that were placed earlier in this very pass need not be bound only to be evicted."""
    taken: set[str] = set()
    decisions = []
    for decision in context.decisions:
        if isinstance(decision, Bind):
            kept = tuple(each for each in decision.placements if each.pod.uid not in uids)
            taken.update(each.pod.uid for each in decision.placements if each.pod.uid in uids)
            if not kept:
                continue
            decision = replace(decision, placements=kept)
        decisions.append(decision)
    context.decisions[:] = decisions
    for uid in taken:
        context.ledger.take_back(uid)
    return taken
