"""The pass: serve those that others were stopped for, mend, start by fair share, and grow."""

import math
from functools import partial

from gangline.engine.actions.grow import grow
from gangline.engine.actions.repair import mend
from gangline.engine.actions.start import start, take
from gangline.engine.gangs.gang import GangState
from gangline.engine.pending.queue import Signal, Sleep
from gangline.engine.preemption.grounds import could_evict
from gangline.engine.preemption.victims import is_worth_a_try
from gangline.engine.quota.fair_share import Rank, Turn
from gangline.engine.state import Context
from gangline.model.decisions import Decision
from gangline.model.facts import Admission

_TURNS = {Turn.TAKE: take, Turn.MEND: mend, Turn.START: start, Turn.GROW: grow}


def run_pass(context: Context, now: float, limit: float = math.inf) -> list[Decision]:
    context.advance(now)
    context.ledger.touch(context.alarms.take_due(context.now))
    context.ghosts.advance(context.now)
    context.health.advance(context.now, context.memory.suspicions if context.memory else ())
    _refresh_queues(context)
    _catch_up(context)
    context.cluster.appraise()
    _call_claimants(context)  # First, or a gang might start only to be evicted.
    while limit > 0:
        if rank := context.line.pop():
            limit -= 1
            _give_turn(context, rank)
            _catch_up(context)
        elif not _call_claimants(context):
            break
    decisions, context.decisions = context.decisions, []
    return decisions


def next_alarm(context: Context) -> float:
    return min(
        context.alarms.first(), context.patrol.alarm, context.ghosts.alarm, context.health.alarm
    )


def _refresh_queues(context: Context) -> None:
    if context.queues.refresh(nodes_changed=context.cluster.has_new_nodes):
        context.ledger.touch_all()
        context.ledger.takers.update(map(str, context.reservations.entitled()))
    if memory := context.memory:
        context.memory = None
        context.queues.recall(memory.usage, min(memory.at, context.now))
        context.ceiling.record(memory.evictions)
        context.ledger.takers.update(map(str, memory.reservations))


def _catch_up(context: Context) -> None:
    ledger = context.ledger
    if ledger.has_changes:
        foreign = ledger.take_foreign()
        context.billing.bill_foreign(foreign)
        for uid in foreign:
            context.roster.touch(uid, exists=uid in ledger.bookings)
        for state in ledger.take_changed():
            _file(context, state)
        ledger.takers.clear()
        context.patrol.stir()
    context.commit()
    for rank in context.reservations.calls():
        context.line.rouse(rank.gang)


def _file(context: Context, state: GangState) -> None:
    """Put a gang that has changed where it belongs: in line, or out of it."""
    context.alarms.set(state.key, math.inf)
    was, enrolment = state.enrolment, context.queues.enrol(state.gang)
    if context.truce.binds(state.key, context.now):
        enrolment = enrolment._replace(grounds=frozenset())
    if state.enrol(enrolment, context.now):
        context.reservations.doubt(state.key)
    if enrolment.menu or was.menu:
        context.ledger.flavor(state)
    refusal, is_stopping = state.gang.blocker or enrolment.refusal, state.is_stopping
    if state.is_underway and not is_stopping:
        turn = Turn.MEND
    elif is_stopping or refusal or not state.has_unplaced or context.now < state.rests_until:
        turn = None
    else:
        turn = Turn.TAKE if _has_claim(context, state) else Turn.START
    if turn in (None, Turn.START):
        context.drop_holds(state)
    else:
        context.recount(state)
    if turn is not Turn.START or state.enrolment != was:
        context.stand_down(state.key)
    if turn is not Turn.MEND and not is_stopping:
        state.settle()
    if turn is not None:
        context.line.wake(state.rank(turn))
        return
    context.line.remove(state.key)
    if context.now < state.rests_until:
        context.alarms.set(state.key, state.rests_until)
    elif not is_stopping:
        context.wait(state, refusal if state.has_unplaced else None)


def _has_claim(context: Context, state: GangState) -> bool:
    """Perhaps from before a restart."""
    is_admitted = state.gang.admission is Admission.GRANTED
    return is_admitted or state.awaited is not None or str(state.key) in context.ledger.takers


def _call_claimants(context: Context) -> bool:
    """Wake the sleeping gangs that may now be able to evict. Returns whether there are any."""
    judges = partial(could_evict, context), partial(is_worth_a_try, context)
    called = list(context.patrol.due(context.now, context.cluster.table.size, *judges))
    for request in called:
        context.line.rouse(request.key)
    return bool(called)


def _give_turn(context: Context, rank: Rank) -> None:
    state = context.ledger.gangs[rank.gang]
    sleep = _TURNS[rank.turn](context, state)
    context.commit()
    context.set_alarm(state)
    if sleep is None:
        return
    if state.holds:  # A change where they are may spoil one, or let it grow.
        sleep |= Sleep((*{hold.host for hold in state.holds}, Signal.NODES))
        rank = state.rank(Turn.MEND if state.is_underway else Turn.TAKE)
    elif rank.turn is Turn.TAKE:
        rank = state.rank(Turn.START)
    context.line.sleep(rank, sleep)
