"""The pass: serve those that others were stopped for, mend, start by fair share, and grow."""

import math
from functools import partial

from gangline.engine.actions.grow import grow
from gangline.engine.actions.repair import repair
from gangline.engine.actions.start import start, take
from gangline.engine.gangs.gang import GangState
from gangline.engine.pending.queue import RequeueWhen, Signal
from gangline.engine.preemption.grounds import could_evict
from gangline.engine.preemption.victims import is_worth_a_try
from gangline.engine.quota.fair_share import QueuePosition, Step
from gangline.engine.state import EngineState
from gangline.model.decisions import Decision
from gangline.model.facts import Admission

_TURNS = {Step.NOMINATED: take, Step.REPAIR: repair, Step.START: start, Step.GROW: grow}


def run_pass(context: EngineState, now: float, limit: float = math.inf) -> list[Decision]:
    context.advance(now)
    context.ledger.touch(context.timers.take_due(context.now))
    context.force_deleted.advance(context.now)
    context.health.advance(context.now, context.memory.suspicions if context.memory else ())
    _refresh_queues(context)
    _catch_up(context)
    context.cluster.refresh_fragmentation()
    _call_claimants(context)  # First, or a gang might start only to be evicted.
    while limit > 0:
        if position := context.line.pop():
            limit -= 1
            _give_turn(context, position)
            _catch_up(context)
        elif not _call_claimants(context):
            break
    decisions, context.decisions = context.decisions, []
    return decisions


def next_alarm(context: EngineState) -> float:
    return min(
        context.timers.first(),
        context.retries.alarm,
        context.force_deleted.alarm,
        context.health.alarm,
    )


def _refresh_queues(context: EngineState) -> None:
    if context.queues.refresh(nodes_changed=context.cluster.has_new_nodes):
        context.ledger.touch_all()
        context.ledger.nominated.update(map(str, context.reservations.is_active()))
    if memory := context.memory:
        context.memory = None
        context.queues.recall(memory.usage, min(memory.at, context.now))
        context.rate_limit.record(memory.evictions)
        context.ledger.nominated.update(map(str, memory.reservations))


def _catch_up(context: EngineState) -> None:
    ledger = context.ledger
    if ledger.has_changes:
        foreign = ledger.take_foreign()
        context.billing.bill_foreign(foreign)
        for uid in foreign:
            context.roster.touch(uid, exists=uid in ledger.bookings)
        for state in ledger.take_changed():
            _file(context, state)
        ledger.nominated.clear()
        context.retries.stir()
    context.commit()
    for position in context.reservations.calls():
        context.line.requeue(position.gang)


def _file(context: EngineState, state: GangState) -> None:
    """Put a gang that has changed where it belongs: in line, or out of it."""
    context.timers.set(state.key, math.inf)
    was, terms = state.terms, context.queues.terms_of(state.gang)
    if context.cycle_breaker.binds(state.key, context.now):
        terms = terms._replace(grounds=frozenset())
    if state.terms_of(terms, context.now):
        context.reservations.doubt(state.key)
    if terms.menu or was.menu:
        context.ledger.flavor(state)
    refusal, is_stopping = state.gang.blocker or terms.refusal, state.is_stopping
    if state.is_underway and not is_stopping:
        step = Step.REPAIR
    elif is_stopping or refusal or not state.has_unplaced or context.now < state.rests_until:
        step = None
    else:
        step = Step.NOMINATED if _has_claim(context, state) else Step.START
    if step in (None, Step.START):
        context.drop_holds(state)
    else:
        context.recount(state)
    if step is not Step.START or state.terms != was:
        context.stand_down(state.key)
    if step is not Step.REPAIR and not is_stopping:
        state.settle()
    if step is not None:
        context.line.wake(state.position(step))
        return
    context.line.remove(state.key)
    if context.now < state.rests_until:
        context.timers.set(state.key, state.rests_until)
    elif not is_stopping:
        context.wait(state, refusal if state.has_unplaced else None)


def _has_claim(context: EngineState, state: GangState) -> bool:
    """Perhaps from before a restart."""
    is_admitted = state.gang.admission is Admission.GRANTED
    return is_admitted or state.awaited is not None or str(state.key) in context.ledger.nominated


def _call_claimants(context: EngineState) -> bool:
    """Wake the sleeping gangs that may now be able to evict. Returns whether there are any."""
    judges = partial(could_evict, context), partial(is_worth_a_try, context)
    called = list(context.retries.due(context.now, context.cluster.table.size, *judges))
    for request in called:
        context.line.requeue(request.key)
    return bool(called)


def _give_turn(context: EngineState, position: QueuePosition) -> None:
    state = context.ledger.gangs[position.gang]
    sleep = _TURNS[position.step](context, state)
    context.commit()
    context.set_alarm(state)
    if sleep is None:
        return
    if state.holds:  # A change where they are may spoil one, or let it grow.
        sleep |= RequeueWhen((*{hold.host for hold in state.holds}, Signal.NODES))
        position = state.position(Step.REPAIR if state.is_underway else Step.NOMINATED)
    elif position.step is Step.NOMINATED:
        position = state.position(Step.START)
    context.line.sleep(position, sleep)
