"""All the grounds together, with the protections that hold against every one of them."""

import numpy as np

from gangline.engine.cluster.table import Mask
from gangline.engine.gangs.booking_table import Columns
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Timer
from gangline.engine.preemption.census import Census
from gangline.engine.preemption.grounds import RULES
from gangline.engine.preemption.parties import Preemptor, QueueBounds, Target
from gangline.engine.quota.account import Account
from gangline.engine.quota.request import Request
from gangline.model.policy import Ground, Policy
from gangline.model.quota import Charge


class PreemptionPolicy:
    """Whom one gang may evict."""

    def __init__(self, preemptor: Preemptor) -> None:
        self._preemptor = preemptor
        grounds = preemptor.request.terms.grounds
        self._rules = [rule(preemptor) for rule in RULES if rule.ground in grounds]

    def candidates(self, columns: Columns) -> Mask:
        """A quick filter of victims. It passes all that `ground` would, and some more."""
        preemptor, bounds = self._preemptor, QueueBounds(self._preemptor)
        at_once: Mask = np.zeros_like(columns["evictable"])
        by_default_wait = {0.0: bounds.is_above[columns["queue"]]}
        for rule in self._rules:
            chosen = rule.candidates(columns, bounds)
            if rule.heeds_min_run_time:
                wait = rule.default_min_run_time
                by_default_wait[wait] = chosen | by_default_wait.get(wait, False)
            else:
                at_once |= chosen
        left = columns["evictable"] & (columns["row"] >= 0)
        for wait, chosen in sorted(by_default_wait.items()):
            entries = (chosen & left).nonzero()[0]
            left[entries] = False
            least = columns["min_run_time"][entries]
            ripe = columns["started"][entries] + np.where(least < 0, wait, least)
            preemptor.retry_at(float(ripe[ripe > preemptor.now].min(initial=np.inf)))
            at_once[entries[ripe <= preemptor.now]] = True
        return at_once

    def ground(self, victim: GangState, charge: Charge) -> Ground | None:
        """The strongest ground on which the gang may evict pods of the victim with this charge."""
        preemptor, run, terms = self._preemptor, victim.run, victim.terms
        if terms.preemptible is False or not run:
            return None
        if preemptor.now < (left_alone_until := victim.timer(Timer.STOP_REFUSED)):
            preemptor.retry_at(left_alone_until)
            return None
        target = Target(preemptor, victim, run, charge)
        for rule in self._rules:
            least = rule.default_min_run_time if terms.min_run_time is None else terms.min_run_time
            is_too_young = rule.heeds_min_run_time and preemptor.now < run.started + least
            if not is_too_young and rule.allows(target):
                return rule.ground
        return None


def could_preempt(census: Census, queue: Account, priority: int) -> bool:
    """Whether any gang of this queue and priority could have a ground for evicting others."""
    return any(rule.is_open_to(census, queue, priority) for rule in RULES)


def has_ground(census: Census, request: Request, *, unrationed: bool = False) -> bool:
    """Whether the request could evict anyone. This quick test rules out most requests."""
    for rule in reversed(RULES):  # The weaker grounds are the cheaper to test.
        applies = rule.ground in request.terms.grounds and not (unrationed and rule.is_rationed)
        if applies and rule.is_plausible(census, request):
            return True
    return False


def overdue(columns: Columns, policy: Policy, now: float) -> Mask:
    """The bookings that should have been gone long ago, and so may never go."""
    late: Mask = columns["gone_by"] + max(policy.repair_deadline, 1) <= now
    return late
