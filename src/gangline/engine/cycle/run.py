"""One pass: start preemptors, replace lost pods, start waiting gangs, and add elastic pods."""

import math
from collections.abc import Callable

from gangline.engine.cycle.faults import contain, undo_turn
from gangline.engine.cycle.refresh import (
    refresh_budgets,
    refresh_gangs,
    refresh_gangs_and_predictions,
    refresh_queues,
    refresh_rules,
    restore_reservations,
)
from gangline.engine.gangs.gang import GangState
from gangline.engine.pending.outcomes import Outcome, Refused, Stopped, Whole, next_step
from gangline.engine.quota.fair_share import Step
from gangline.engine.state import EngineState
from gangline.engine.work import MILLISECOND
from gangline.model.decisions import Decision

# A slice is measured in turns. A turn that works more than this counts as several.
_STEPS_PER_TURN = MILLISECOND


def run_pass(state: EngineState, now: float, limit: float = math.inf) -> list[Decision]:
    """Give turns until no gang is worth one, or the work of `limit` short turns has been done."""
    changes = state.changes
    has_news = changes.has_unrefreshed or changes.has_uncommitted
    _follow_facts(state, now)
    work, steps_left = state.cluster.work, limit * _STEPS_PER_TURN
    if has_news or not state.newcomers.is_paused:
        state.wake_ups.wake_preemptors()  # Or a gang might start, only to be evicted.
    while steps_left > 0:
        before = work.total
        if _give_next_turn(state):
            refresh_gangs(state)
            steps_left -= max(work.total - before, _STEPS_PER_TURN)
        elif not state.wake_ups.wake_preemptors():
            break
    if steps_left <= 0 and not state.pending:  # A whole pass would not end without this.
        state.wake_ups.wake_preemptors()
    if 0 < steps_left < math.inf and not state.books.decisions:
        _prepare_for_searches(state, steps_left)
    state.newcomers.end_slice(is_paused=bool(state.pending))
    return state.books.take_decisions()


def _follow_facts(state: EngineState, now: float) -> None:
    arrivals = list(state.changes.gangs) if state.newcomers.is_paused else []
    state.clock.advance(now)
    now = state.clock.now
    state.ledger.touch(state.timers.take_due(now))
    state.force_deleted.advance(now)
    if state.transits.under_way:
        state.transits.advance(now)
    state.health.advance(now, state.memory.suspicions if state.memory else ())
    refresh_queues(state)
    refresh_budgets(state)
    refresh_gangs_and_predictions(state)
    if state.queues.has_dated_rules:
        refresh_rules(state)
    if arrivals:
        gangs = filter(None, map(state.ledger.gangs.get, arrivals))
        state.newcomers.add(gang.position(Step.START) for gang in gangs if not gang.run)
    state.cluster.refresh_fragmentation()
    if state.reservations.earlier:
        restore_reservations(state)


def _prepare_for_searches(state: EngineState, steps: float) -> None:
    """Use an idle slice for the booking table, so that no search has to catch up with it all."""
    work, table = state.cluster.work, state.booking_table
    until = work.total + steps
    while table.is_far_behind and work.total < until:
        table.catch_up(in_part=True)


def _give_next_turn(state: EngineState) -> bool:
    """Returns False if no gang is worth a turn."""
    gangs, work = state.ledger.gangs, state.cluster.work
    while key := state.newcomers.pop():
        if (gang := gangs.get(key)) and state.pending.is_active(gang.position(Step.START)):
            _contained(state, gang, _let_ahead)
            return True
    if not (position := state.pending.first()):  # Positions come in the order of the steps.
        return False
    gang, before = gangs[position.gang], work.total
    if state.pending.take_review(position):
        _contained(state, gang, _review, position.step)
    else:
        _contained(state, gang, _give_turn, position.step)
    state.newcomers.count_turn(max(work.total - before, _STEPS_PER_TURN))
    return True


def _contained(
    state: EngineState, gang: GangState, turn: Callable[..., None], *arguments: Step
) -> None:
    held = gang.held.copy()
    try:
        turn(state, gang, *arguments)
    except Exception as error:
        undo_turn(state, gang, held)
        contain(state, gang, error)


def _let_ahead(state: EngineState, gang: GangState) -> None:
    """Start a newcomer if it can start at once. If not, it keeps its turn in the line."""
    if not state.transits.moved_for(gang) and (started := state.starter.start_out_of_turn(gang)):
        state.pending.remove(gang.key)
        _end_turn(state, gang, Step.START, started)


def _review(state: EngineState, gang: GangState, step: Step) -> None:
    """Let a holder that still lacks room sleep on, if its reservation stays as it is."""
    if not state.starter.keep_reservation(gang):
        _give_turn(state, gang, step)


def _give_turn(state: EngineState, gang: GangState, step: Step) -> None:
    state.pending.remove(gang.key)
    outcome: Outcome
    match step:
        case _ if state.transits.under_way and (moved := state.transits.moved_for(gang)):
            outcome = state.mover.arrive(gang, moved)
        case Step.NOMINATED:
            outcome = state.starter.start_nominated(gang)
        case Step.REPAIR:
            outcome = state.repairer.repair(gang)
            if gang.nomination and isinstance(outcome, Whole):
                outcome = state.grower.grow_nominated(gang)
        case Step.START if gang.run:
            outcome = state.grower.grow_in_line(gang)
        case Step.START:
            outcome = state.starter.start(gang)
        case Step.GROW:
            outcome = state.grower.grow(gang)
    _end_turn(state, gang, step, outcome)


def _end_turn(state: EngineState, gang: GangState, step: Step, outcome: Outcome) -> None:
    gang.wants = outcome.wants if isinstance(outcome, Refused) else ()
    if isinstance(outcome, Refused):
        state.books.report(gang, outcome.reason)
    elif not isinstance(outcome, Stopped) and next_step(gang, outcome) is None:
        state.books.report(gang, None)
    state.wake_ups.after_turn(gang, step, outcome)
