"""When gangs will start, if nothing more arrives and every job runs until its time limit."""

import math
import pickle
from collections.abc import Collection, Iterable
from heapq import heappop, heappush
from itertools import count

from gangline.engine.cluster.node import Tenant
from gangline.engine.cycle.facts import learn
from gangline.engine.cycle.run import next_alarm, run_pass
from gangline.engine.gangs.gang import GangState
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.decisions import Admit, Bind, Evict, Stop
from gangline.model.facts import Admission, GangGone, GangKey, PodGone
from gangline.model.reasons import TimeUp

_MOST_PASSES = 20_000


def starts(context: EngineState, keys: Collection[GangKey]) -> dict[GangKey, float]:
    """Gangs that would have to wait for a job with no limit are left out."""
    gangs = context.ledger.gangs
    waiting = {key for key in keys if key in gangs and gangs[key].has_unplaced}
    waiting = {key for key in waiting if not (gangs[key].is_underway or gangs[key].gang.blocker)}
    return _Future(pickle.loads(pickle.dumps(context))).run(waiting) if waiting else {}


class _Future:
    """Plays the cluster's part for a copy of the engine. Stopped pods exit at once."""

    def __init__(self, context: EngineState) -> None:
        self._context, self._now = context, context.now
        self._endings: list[tuple[float, int, Tenant]] = []
        self._numbers = count()
        gangs = context.ledger.gangs
        bare = {key for key, state in gangs.items() if not state.has_unplaced}
        for uid, booking in list(context.ledger.bookings.items()):
            pod = booking.pod
            if context.ledger.is_leaving(pod):
                learn(context, PodGone(uid))
                is_evicted = pod.tenure.evicted_for or not pod.terminating
                if (
                    pod.gang in bare
                    and is_evicted
                    and not gangs[pod.gang].gang.admission
                    and not isinstance(gangs[pod.gang].reason, TimeUp)
                ):
                    learn(context, pod.remade(f"{pod.uid}+"))
            elif not pod.gang:
                self._expect((pod.tenure.started or pod.created) + pod.tenure.deadline, uid)
        for state in list(gangs.values()):
            self._expect(_end_of(state), state.key)
            if state.is_stopping and state.gang.admission:
                self._suspend(state)
            elif state.is_underway:
                self._make_late_pods(state)

    def run(self, waiting: set[GangKey]) -> dict[GangKey, float]:
        context, found = self._context, {}
        for _ in range(_MOST_PASSES):
            decisions = run_pass(context, self._now)
            for decision in decisions:
                if isinstance(decision, Admit) or (isinstance(decision, Bind) and decision.starts):
                    state = context.ledger.gangs[decision.gang]
                    self._expect(_end_of(state), decision.gang)
                    self._make_late_pods(state)
                    if decision.gang in waiting:
                        waiting.remove(decision.gang)
                        found[decision.gang] = self._now
                elif isinstance(decision, Stop | Evict):
                    self._stop(decision.stops if isinstance(decision, Evict) else [decision])
            if not waiting or (not context.ledger.has_changes and not self._advance()):
                break
        return found

    def _advance(self) -> bool:
        context = self._context
        then = min(self._endings[0][0] if self._endings else math.inf, next_alarm(context))
        if then == math.inf:
            return False
        self._now = max(self._now, then)
        while self._endings and self._endings[0][0] <= self._now:
            tenant = heappop(self._endings)[2]
            if not isinstance(tenant, GangKey):
                learn(context, PodGone(tenant))
            elif (state := context.ledger.gangs.get(tenant)) and _end_of(state) <= self._now:
                for uid in list(state.pods):
                    learn(context, PodGone(uid))
                learn(context, GangGone(tenant))
        return True

    def _expect(self, time: float, tenant: Tenant) -> None:
        if time < math.inf:
            heappush(self._endings, (time, next(self._numbers), tenant))

    def _stop(self, stops: Iterable[Stop]) -> None:
        for stop in stops:
            state = self._context.ledger.gangs[stop.gang]
            is_suspended = stop.whole and state.gang.admission
            for pod in stop.pods:
                learn(self._context, PodGone(pod.uid))
                if not isinstance(stop.reason, TimeUp) and not is_suspended:
                    learn(self._context, pod.remade(f"{pod.uid}+"))
            if is_suspended:
                self._suspend(state)

    def _suspend(self, state: GangState) -> None:
        again = replace(state.gang, admission=Admission.WANTED)
        learn(self._context, GangGone(state.key) if isinstance(state.reason, TimeUp) else again)

    def _make_late_pods(self, state: GangState) -> None:
        if state.admitted:
            learn(self._context, replace(state.gang, admission=Admission.GRANTED))
        late = {role.name for role in state.gang.roles if role.late}
        absent = state.lack(state.placeable(self._now), self._now).absent if late else []
        for pod in absent:
            if pod.role in late:
                learn(self._context, replace(pod, uid=f"+{next(self._numbers)}"))


def _end_of(state: GangState) -> float:
    return min(state.ends, state.gang.terms.deadline)
