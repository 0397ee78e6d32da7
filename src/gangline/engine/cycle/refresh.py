"""Brings queues and gangs up to date with the facts, and puts each changed gang in line."""

import math
from collections.abc import Collection

from gangline.engine.clock import Clock
from gangline.engine.cycle.faults import contain, keep_aside
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Nominated, Pending, Running, Stopping, Timer
from gangline.engine.quota.fair_share import Step
from gangline.engine.state import EngineState
from gangline.model.accelerators import all_milli
from gangline.model.blockers import ResourceQuotaRefusal
from gangline.model.facts import Admission
from gangline.model.memory import Memory, ReservedRoom
from gangline.model.moves import Moving
from gangline.model.policy import DEFAULT_QUEUE, Ground
from gangline.model.reasons import NeverInQuota, NotLent, OverQuota
from gangline.model.start_conditions import BeginTime


def refresh_queues(state: EngineState) -> None:
    room = state.changes.room
    if (changed := state.queues.refresh(nodes_changed=bool(room and room.nodes))) is not None:
        _move_to_new_accounts(state, changed)
    if memory := state.memory:
        state.memory = None
        _recall(state, memory)


def _move_to_new_accounts(state: EngineState, changed: set[str]) -> None:
    """Touch the gangs whose terms an edit of these queues may have changed, and no others."""
    ledger, queues = state.ledger, state.queues
    moved = {
        key
        for key, gang in ledger.gangs.items()
        if gang.terms.account.name in changed
        or (gang.spec.terms.queue or queues.home(key.namespace)) in changed
        or (gang.terms.refusal and queues.home(key.namespace) in changed)  # It is charged there.
    }
    ledger.touch(moved)
    ledger.touch(key for key, gang in ledger.gangs.items() if _has_new_outlook(state, gang))
    foreign = (each.pod for each in ledger.bookings.values() if not each.pod.gang)
    ledger.touch_pods(
        pod for pod in foreign if DEFAULT_QUEUE in changed or queues.home(pod.namespace) in changed
    )
    # New accounts cost a gang its reservation, as a restart would.
    _recall_reservations(state, [r for r in state.reservations.remembered() if r.gang in moved])
    state.changes.usage[queues.root] = state.changes.victims = True


def _has_new_outlook(state: EngineState, gang: GangState) -> bool:
    """Whether what other queues keep has moved the gang into or out of reach of its quota."""
    account, reason = gang.terms.user_account, gang.reason
    if isinstance(reason, (NeverInQuota, OverQuota, NotLent)):
        is_in_reach = reason.needed <= account.headroom(reason.meter, at_rest=True)[0]
        if isinstance(reason, NeverInQuota):
            return is_in_reach
        if not is_in_reach:
            return True
    kept = state.queues.root.limits
    if not kept or not (request := state.retries.requests.get(gang.key)):
        return False
    return any(request.charge.get(m, 0) > account.headroom(m, at_rest=True)[0] for m in kept)


def refresh_rules(state: EngineState) -> None:
    """Follow what time and the running gangs do to budgets of GPU-hours and to reservations."""
    spending, gangs = state.queues.spending, state.ledger.gangs
    if spending.behind:
        spending.catch_up(
            (bill.user_account.tabs, all_milli(bill.staying), gang.run.started)
            for key, gang in gangs.items()
            if gang.run and (bill := state.charges.bill(key))
        )
    if changed := spending.advance():
        concerned = (g for g in gangs.values() if not changed.isdisjoint(g.terms.user_account.tabs))
        state.ledger.touch(gang.key for gang in concerned)
    state.calendar.advance()
    if state.changes.has_unrefreshed:
        refresh_gangs(state)


def refresh_budgets(state: EngineState) -> None:
    ledger, readiness = state.ledger, state.changes.readiness
    if concerned := state.budgets.take_concerned(ledger.pods.values()):
        ledger.touch_pods(concerned)
    if readiness and state.budgets:
        ledger.touch(readiness)
    readiness.clear()


def _recall(state: EngineState, memory: Memory) -> None:
    state.queues.recall(memory.usage, min(memory.at, state.clock.now))
    state.queues.recall_time_limits(memory.time_limits)
    state.queues.spending.recall(memory.spent, min(memory.at, state.clock.now))
    state.calendar.recall(memory.reserved_nodes)
    state.forfeits.recall(memory.idle_evictions)
    state.rate_limit.record(memory.evictions)
    state.cycle_breaker.recall(memory.preemptors)
    state.transits.recall(memory.moved, state.clock.now)
    state.run_times.recall(memory.past_runs)
    state.expectations.recall(memory.expectations)
    waiting = (
        p for p in memory.predictions if p.started is not None or p.gang in state.ledger.gangs
    )
    state.calibration.recall(waiting, memory.accuracy)
    if memory.past_runs:
        state.runs.known_until = max(state.runs.known_until or 0, memory.at)
    _recall_reservations(state, [*map(ReservedRoom, memory.reservations), *memory.reserved])
    for run in memory.short_runs:
        if gang := state.ledger.gangs.get(run.gang):
            gang.recall(run)


def _recall_reservations(state: EngineState, earlier: Collection[ReservedRoom]) -> None:
    state.reservations.earlier = {each.gang: each for each in earlier}
    state.ledger.earlier_nominees.update(str(each.gang) for each in earlier if each.is_active)


def restore_reservations(state: EngineState) -> None:
    """Make the earlier reservations again before any turn, so that no gang starts in their room."""
    reservations, gangs = state.reservations, state.ledger.gangs
    holders = [gangs[key] for key in reservations.earlier if key in gangs]
    for gang in sorted(holders, key=lambda gang: gang.position(Step.START)):
        if (
            isinstance(gang.state, Pending)
            and not gang.fault
            and _step_for(gang, state.clock.now, was_nominated=False) is not None
        ):
            try:
                state.starter.reserve_again(gang)
            except Exception as error:
                contain(state, gang, error)
    reservations.earlier = {}


def refresh_gangs_and_predictions(state: EngineState) -> None:
    """Runs are learned only when facts have come, so that slices decide as one pass does."""
    has_facts = state.changes.has_unrefreshed
    state.runs.learn_unseen()
    refresh_gangs(state)
    if has_facts:
        state.runs.learn()
        if state.changes.has_unrefreshed:
            refresh_gangs(state)


def refresh_gangs(state: EngineState) -> None:
    if state.changes.has_unrefreshed:
        state.books.recount_foreign_pods()
        for gang in state.ledger.take_changed():
            try:
                _refresh(state, gang)
            except Exception as error:
                contain(state, gang, error)
        state.ledger.earlier_nominees.clear()
        state.changes.victims = True
    state.wake_ups.commit()
    state.wake_ups.wake_reservation_holders()


def _refresh(state: EngineState, gang: GangState) -> None:
    gang.indexed_shapes.follow(gang.spec, gang.members, state.cluster.pod_index)
    if gang.fault and state.clock.now < gang.timer(Timer.FAULT):
        gang.terms = state.queues.terms_of(gang.spec)  # Its queue may have a new account.
        keep_aside(state, gang)
        return
    gang.fault = None
    now, old_terms = state.clock.now, gang.terms
    terms = state.queues.terms_before_budgets(gang.spec)
    if terms.user_account.tabs or terms.idle_rule:
        terms = state.forfeits.applied(gang, terms)
    if state.cycle_breaker.is_in_cycle(gang.key, now):
        gang.set_timer(Timer.CYCLE, paused_until := state.cycle_breaker.paused_until(gang.key))
        left = set() if now < paused_until else {Ground.GUARANTEE}
        terms = terms._replace(grounds=terms.grounds & left, is_in_cycle=True)
    if gang.refresh(terms, now):
        state.changes.moved_ends.add(gang.key)
    has_exits = state.cluster.table.closings or gang.key in state.calendar.overruns
    if gang.run and (has_exits or terms.idle_rule or terms.forfeit):
        state.changes.warned.add(gang.key)
    else:
        state.changes.warned.discard(gang.key)
    if terms.menu or old_terms.menu:
        state.ledger.refresh_flavors(gang)
    if state.transits.under_way:
        state.transits.follow(gang)
        if state.transits.moved_for(gang):
            _refresh_moving(state, gang)
            return
    nominees = state.ledger.earlier_nominees
    was_nominated = bool(nominees) and (str(gang.key) in nominees or gang.key.digest in nominees)
    if was_nominated and gang.run and not gang.nomination:
        gang.resume_nomination()
    too_early = _follow_begin(gang, state.clock)
    step = _step_for(gang, now, was_nominated=was_nominated)
    if step is None:
        gang.wants = ()
    if step is not None and isinstance(gang.state, Nominated | Running):
        state.books.recount(gang)
    else:
        state.books.release_holds(gang)
    if isinstance(gang.state, Pending | Nominated):
        gang.settle()
        if step is None and now >= gang.timer(Timer.REST):
            refusal = gang.spec.blocker or terms.refusal or too_early
            is_kept_waiting = gang.has_unplaced or isinstance(refusal, ResourceQuotaRefusal)
            state.books.report(gang, refusal if is_kept_waiting else None)
        elif step is not None:
            state.runs.expect(gang)
    state.wake_ups.after_refresh(gang, step, has_new_terms=terms != old_terms)


def _follow_begin(gang: GangState, clock: Clock) -> BeginTime | None:
    """Set the timer of the gang's earliest start, and return the reason if that is still ahead."""
    if not (begin := gang.spec.begin):
        if clock.now < gang.timer(Timer.BEGIN):
            gang.set_timer(Timer.BEGIN, -math.inf)
        return None
    at = begin.seconds + (-clock.epoch if begin.is_date else math.floor(gang.spec.created))
    gang.set_timer(Timer.BEGIN, at)
    return BeginTime(at + clock.epoch) if clock.now < at else None


def _refresh_moving(state: EngineState, gang: GangState) -> None:
    """A gang whose new place is held goes before all in line, whatever its queue would say."""
    state.books.release_holds(gang)
    step = None
    if not isinstance(gang.state, Stopping):
        gang.settle()
        if not gang.has_unplaced:
            gang.set_reason(Moving())
        elif blocker := gang.spec.blocker or gang.spec.quota_only:
            state.books.report(gang, blocker)
        else:
            step = Step.NOMINATED
    state.wake_ups.after_refresh(gang, step, has_new_terms=True)


def _step_for(gang: GangState, now: float, *, was_nominated: bool) -> Step | None:
    """The step in which the gang has its turn. None if only another fact can give it one."""
    match gang.state:
        case Running():
            return Step.REPAIR
        case Stopping():
            return None
        case _ if gang.spec.blocker or gang.terms.refusal or not gang.has_unplaced:
            return None
        case _ if now < gang.timer(Timer.REST) or now < gang.timer(Timer.BEGIN):
            return None
        case Nominated():
            return Step.NOMINATED
        case Pending():
            # An admitted job with no run is one whose holds went with an earlier engine.
            is_admitted = gang.spec.admission is Admission.GRANTED
            # Going first would let a service renew its time limit for ever.
            succeeds = gang.spec.is_successor and (gang.spec.flavors or gang.time_limit == math.inf)
            return Step.NOMINATED if is_admitted or was_nominated or succeeds else Step.START
