"""The one place where gangs are woken and put to sleep."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.head_of_line import HeadOfLine
from gangline.engine.changes import Changes
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Timer
from gangline.engine.moves.retries import MoveRetries
from gangline.engine.pending.outcomes import Deferred, Outcome, Preempted, Refused, Whole, next_step
from gangline.engine.pending.preemption_retries import PreemptionRetries
from gangline.engine.pending.queue import NEVER, PendingQueue, RequeueWhen, Signal
from gangline.engine.pending.timers import TimerHeap
from gangline.engine.preemption.policy import could_preempt
from gangline.engine.preemption.victims import VictimPlanner
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.model.facts import GangKey
from gangline.model.policy import Policy

_NEEDS_NOTHING = Refused(None)


@dataclass(frozen=True)
class WakeUps:
    """Turns the record of changes, and the outcomes of turns, into further turns."""

    changes: Changes
    cluster: Cluster
    queues: Queues
    reservations: Reservations
    head_of_line: HeadOfLine
    victim_planner: VictimPlanner
    pending: PendingQueue
    retries: PreemptionRetries
    move_retries: MoveRetries
    timers: TimerHeap
    policy: Policy
    clock: Clock

    def commit(self) -> None:
        """Make the bookings final, and wake the gangs that the changes concern."""
        changes, pending = self.changes, self.pending
        self.cluster.commit()
        if not changes.has_uncommitted:
            return
        if changes.room and changes.room.nodes:
            changes.usage[self.queues.root] = True  # The root's limits are the cluster's size.
        self.reservations.review()
        while changes.stopped:
            pending.remove(changes.stopped.pop())
        if changes.room or changes.victims:
            self.retries.schedule_round()
            self.move_retries.schedule_round()
        if changes.room:
            pending.room_changed(changes.room)
        if changes.reservation_activated:
            pending.recheck_room_waiters()
        if changes.usage or changes.unblocked:
            fallen = {account for account, has_fallen in changes.usage.items() if has_fallen}
            pending.quota_freed(fallen | changes.unblocked)
        changes.clear_committed()

    def wake_reservation_holders(self) -> None:
        """Wake the holders that should look again, and the gangs that are next for a reservation.

        This waits until between turns, since the gang whose turn it is may be one of them.
        """
        for reservation in self.changes.reservations:
            self.pending.review(reservation.request.key)
        self.changes.reservations.clear()
        for key in self.reservations.next_holders():
            self.pending.review(key)

    def wake_preemptors(self) -> bool:
        """Wake the blocked gangs that could now evict or move others. Returns whether any could."""
        by_moves = (
            [*self.move_retries.due(self.retries.requests)] if self.move_retries.movable else []
        )
        for key in by_moves:
            self.pending.requeue(key)
        if not self.retries.has_work(self.clock.now):
            return bool(by_moves)
        is_open = partial(could_preempt, self.victim_planner.census)
        nodes = self.cluster.table.size
        due = list(self.retries.due(self.clock.now, nodes, is_open, self._is_worth_a_try))
        for request in due:
            self.pending.requeue(request.key)
        return bool(due or by_moves)

    def after_refresh(self, gang: GangState, step: Step | None, *, has_new_terms: bool) -> None:
        """Queue a gang that facts have changed for a turn in this step. With None, it gets none."""
        may_be_in_line = step is Step.START or (step is Step.REPAIR and gang.has_unplaced)
        if not may_be_in_line or has_new_terms:
            self._withdraw(gang.key)
        if step is None:
            self.pending.remove(gang.key)
        else:
            self.pending.activate(gang.position(step))
        rests_until = max(gang.timer(Timer.REST), gang.timer(Timer.BEGIN))
        is_resting = step is None and self.clock.now < rests_until
        self.timers.set(gang.key, rests_until if is_resting else math.inf)

    def set_aside(self, gang: GangState) -> None:
        self._withdraw(gang.key)
        self.pending.remove(gang.key)
        self.timers.set(gang.key, gang.timer(Timer.FAULT))

    def after_turn(self, gang: GangState, step: Step, outcome: Outcome) -> None:
        """Commit what the turn has done, and say when the gang is to have its next."""
        refusal = outcome if isinstance(outcome, Refused) else None
        again = next_step(gang, outcome)
        is_between_turns = isinstance(outcome, Whole | Deferred) and again is not None
        if not (is_between_turns or (refusal and refusal.holds_up_others)):
            self._withdraw(gang.key)
        if refusal and refusal.request:
            self.retries.add(refusal.request)
            self.move_retries.add(gang)
        if isinstance(outcome, Refused | Deferred | Preempted):
            self.retries.retry_at(outcome.retry_preemption_at)
        if isinstance(outcome, Preempted):
            self.retries.refund()
        if again is not None:
            self.pending.activate(gang.position(again))
        self.commit()
        self.timers.set(gang.key, gang.next_timer(self.clock.now, self.policy.repair_deadline))
        if again is None:
            self._put_to_sleep(gang, step, refusal or _NEEDS_NOTHING)

    def _put_to_sleep(self, gang: GangState, step: Step, refusal: Refused) -> None:
        when = refusal.requeue_when
        if holds := gang.held:  # A change on their nodes may spoil a hold, or let it grow.
            when |= RequeueWhen((*{hold.node for hold in holds}, Signal.NODES))
            step = Step.REPAIR if gang.run else Step.NOMINATED
        elif step is Step.NOMINATED:
            step = Step.START
        elif step is Step.GROW:
            step = gang.growth_step
        if when != NEVER or gang.key in self.retries.requests:
            is_plain = (
                when.events and step is Step.START and not self.reservations.held_by(gang.key)
            )
            self.pending.sleep(gang.position(step), when, _line_of(refusal) if is_plain else None)

    def _withdraw(self, key: GangKey) -> None:
        """Have the gang hold up no other, and wait for no chance to preempt."""
        self.reservations.withdraw(key)
        self.head_of_line.remove_head(key)
        self.retries.remove(key)
        self.move_retries.remove(key)

    def _is_worth_a_try(self, request: Request) -> bool:
        is_holder = bool(self.reservations.nodes_of(request.key))
        planner = self.victim_planner
        try:
            is_worth, retry = planner.is_worth_a_try(request, holds_reservation=is_holder)
        except Exception:  # The gang's search asks the same, in a turn, which contains errors.
            return True
        self.retries.retry_at(retry)
        return is_worth


def _line_of(refusal: Refused) -> Hashable:
    """A key for the gangs that are refused alike: all that decides a start, besides age."""
    if not (request := refusal.only_request):
        return None
    terms, batches = request.terms, request.batches
    pods = tuple((batch.shape, batch.selectors, len(batch.pods)) for batch in batches)
    standing = terms.user_account, terms.grounds, request.profile, tuple(request.floor.items())
    return standing, pods, refusal.reason and refusal.reason.code
