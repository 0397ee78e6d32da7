"""Have others wait for a blocked gang, as its queue's order says."""

import math
from dataclasses import dataclass

from gangline.engine.actions.admit import Refusal
from gangline.engine.backfill.head_of_line import HeadOfLine
from gangline.engine.backfill.planner import ReservationPlanner
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Timer
from gangline.engine.predictions.learned_order import SMALL_GANGS_RESERVE_AFTER
from gangline.engine.quota.request import Request
from gangline.model.policy import Order


@dataclass(frozen=True)
class Reserver:
    """Lines a blocked gang up for what it lacks, and sets the timer of its reservation."""

    planner: ReservationPlanner
    head_of_line: HeadOfLine

    def may_hold_up_others(self, gang: GangState, request: Request) -> bool:
        """In the order `Learned`, a small gang reserves only once it has waited long.

        That must not let others pass it that its priority or its guarantee puts behind it.
        """
        if gang.terms.order is not Order.LEARNED or gang.outlook.is_large:
            return True
        if request.profile.precedence > (False, 0):
            return True
        return self.planner.clock.now >= gang.spec.created + SMALL_GANGS_RESERVE_AFTER

    def hold_up_others(
        self, gang: GangState, request: Request, refusal: Refusal, *, is_active: bool = False
    ) -> bool:
        """Returns False if what the gang lacks will never be free.

        With `is_active`, a reservation bars others though none of its room is free yet.
        """
        if gang.terms.order is Order.GREEDY:
            return True
        if refusal.is_by_own_limit:
            self.head_of_line.remove_head(gang.key)
        elif gang.terms.order.keeps_order:
            self.head_of_line.add_head(request)
        assert refusal.scope
        is_possible = self.planner.reserve(request, refusal.scope, refusal.amount)
        times = []
        for held in self.planner.reservations.held_by(gang.key):
            held.is_active |= is_active
            times += [held.timing.firm_from, held.timing.lapses]
        to_come = (time for time in times if time > self.planner.clock.now)
        gang.set_timer(Timer.RESERVATION, min(to_come, default=math.inf))
        return is_possible

    def keep_place(self, request: Request) -> bool:
        """Have a gang that waits for reserved quota hold up its queue, if that keeps order."""
        if not request.terms.order.keeps_order:
            return False
        if any(map(self.planner.reservations.of_limits.get, request.user_account.allowances)):
            return False  # The gang waits for its own user's limit, which holds up no teammate.
        self.planner.reservations.withdraw(request.key)
        self.head_of_line.add_head(request)
        return True
