"""One pass: start preemptors, replace lost pods, start waiting gangs, and add elastic pods."""

import math

from gangline.engine.cycle.refresh import (
    refresh_budgets,
    refresh_gangs,
    refresh_queues,
    restore_reservations,
)
from gangline.engine.gangs.gang import GangState
from gangline.engine.pending.outcomes import Outcome, Refused, Stopped, Whole, next_step
from gangline.engine.quota.fair_share import Step
from gangline.engine.state import EngineState
from gangline.model.decisions import Decision


def run_pass(state: EngineState, now: float, limit: float = math.inf) -> list[Decision]:
    """Give turns until no gang is worth one, or `limit` have been given."""
    state.clock.advance(now)
    now = state.clock.now
    state.ledger.touch(state.timers.take_due(now))
    state.force_deleted.advance(now)
    state.health.advance(now, state.memory.suspicions if state.memory else ())
    refresh_queues(state)
    refresh_budgets(state)
    refresh_gangs(state)
    state.cluster.refresh_fragmentation()
    if state.reservations.earlier:
        restore_reservations(state)
    state.wake_ups.wake_preemptors()  # Before any turn, or a gang might start only to be evicted.
    while limit > 0:
        if position := state.pending.pop():  # Positions come in the order of the steps.
            limit -= 1
            _give_turn(state, state.ledger.gangs[position.gang], position.step)
            refresh_gangs(state)
        elif not state.wake_ups.wake_preemptors():
            break
    return state.books.take_decisions()


def _give_turn(state: EngineState, gang: GangState, step: Step) -> None:
    outcome: Outcome
    match step:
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
    if isinstance(outcome, Refused):
        state.books.report(gang, outcome.reason)
    elif not isinstance(outcome, Stopped) and next_step(gang, outcome) is None:
        state.books.report(gang, None)
    state.wake_ups.after_turn(gang, step, outcome)
