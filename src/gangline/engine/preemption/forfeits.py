"""The terms of gangs that have forfeited their room: by idle GPUs, or by a spent budget."""

import math
from collections.abc import Iterable

from gangline.engine.clock import Clock
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Nominated, Timer
from gangline.engine.quota.entitlement import resource_of
from gangline.engine.quota.terms import EffectiveTerms
from gangline.engine.quota.usage import pod_charge, unplaced
from gangline.model.facts import GangKey
from gangline.model.memory import IdleEviction
from gangline.model.policy import Ground
from gangline.model.quantity import GPU
from gangline.model.queue_rules import IdleAction

# How long an evicted job is remembered while it has no gang, as between a pod and its replacement.
_ABSENCE = 3600.0


class Forfeits:
    """Fits a gang's terms to its budgets, and to its queue's rule for idle GPUs."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._evicted: dict[GangKey, float] = {}
        """When each job was evicted as idle. Until it starts again it evicts nobody, or its
        guarantee would take the room straight back."""

    def applied(self, gang: GangState, terms: EffectiveTerms) -> EffectiveTerms:
        gang.follow_pods(self._clock.now)
        # Others have been evicted for a nominated gang, so it starts as it was planned.
        if terms.user_account.tabs and not isinstance(gang.state, Nominated) and _uses_gpus(gang):
            terms = terms.within_budgets(math.inf if gang.started is None else gang.started)
            for tab in terms.user_account.tabs if gang.has_unplaced or terms.forfeit else ():
                tab.is_awaited = True
        return self._if_idle(gang, terms) if terms.idle_rule else terms

    def note_idle_eviction(self, gang: GangState) -> None:
        self._evicted[_job_of(gang)] = self._clock.now

    def remembered(self, gangs: Iterable[GangState]) -> tuple[IdleEviction, ...]:
        if self._evicted:
            waiting, since = {_job_of(g) for g in gangs if not g.run}, self._clock.now - _ABSENCE
            evicted = self._evicted.items()
            self._evicted = {job: at for job, at in evicted if job in waiting or at > since}
        return tuple(IdleEviction(*each) for each in sorted(self._evicted.items()))

    def recall(self, earlier: Iterable[IdleEviction]) -> None:
        self._evicted |= {each.job: each.at for each in earlier}

    def _if_idle(self, gang: GangState, terms: EffectiveTerms) -> EffectiveTerms:
        rule, job = terms.idle_rule, _job_of(gang)
        assert rule
        if gang.started is None:
            return terms._replace(grounds=frozenset()) if job in self._evicted else terms
        if gang.idle_since is None and gang.started >= self._evicted.get(job, math.inf):
            del self._evicted[job]
        due = math.inf if gang.idle_since is None else gang.idle_since + rule.after
        gang.set_timer(Timer.IDLE, due)
        is_forfeit = self._clock.now >= due and rule.action is IdleAction.EVICT
        return terms.forfeited(Ground.IDLE) if is_forfeit else terms


def _job_of(gang: GangState) -> GangKey:
    """What a gang has in common with the one that its owner makes in its place."""
    if lineage := gang.spec.lineage:
        return GangKey(gang.key.namespace, lineage)
    return gang.key


def _uses_gpus(gang: GangState) -> bool:
    shapes = {pod.shape for pod in gang.members.pods.values()}
    shapes.update(role.late.shape for role in gang.spec.roles if role.late)
    meters = (meter for shape in shapes for meter in pod_charge(unplaced(shape)))
    return GPU in map(resource_of, meters)
