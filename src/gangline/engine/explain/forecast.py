"""Runs a copy of the engine forward, with no arrivals, to see when gangs start."""

import math
import pickle
from collections import Counter
from collections.abc import Iterable, Mapping
from heapq import heappop, heappush
from itertools import count

from gangline.engine.cluster.node import Tenant
from gangline.engine.cycle.facts import learn
from gangline.engine.cycle.run import run_pass
from gangline.engine.gangs.gang import GangState
from gangline.engine.state import EngineState
from gangline.engine.work import MILLISECOND
from gangline.model import replace
from gangline.model.decisions import Admit, Bind, Evict, Phase, Stop
from gangline.model.facts import Admission, GangGone, GangKey, PodGone
from gangline.model.stops import Stopping, TimeUp

_MOST_PASSES = 20_000
# A job that is released this often, as one is whose pods never come, is left out from then on.
_MOST_RELEASES = 3
# Timers alone can ring for ever. After this many in a row, the forecast skips to the next ending.
_MOST_TIMERS_IN_A_ROW = 16
_STEPS_IN_A_RUN = 4


class Future:
    """Plays the cluster's part for a copy of the engine. Stopped pods exit at once."""

    def __init__(self, pickled: bytes, lengths: Mapping[Tenant, float]) -> None:
        """A job runs for its time in `lengths`, or else until its time limit."""
        state: EngineState = pickle.loads(pickled)
        self._state, self._now, self._lengths = state, state.clock.now, lengths
        self._ends: dict[GangKey, float] = {}
        self.work = 0.0
        """About how many milliseconds the run has taken, by a count that needs no clock."""
        state.runs.learns = False
        state.fault_retry_seconds = math.inf  # Or a lasting fault would use up all the passes.
        self._endings: list[tuple[float, int, Tenant]] = []
        self._numbers = count()
        self._releases: Counter[GangKey] = Counter()
        self._timers_in_a_row = 0
        gangs = state.ledger.gangs
        not_remade_yet = {key for key, gang in gangs.items() if not gang.has_unplaced}
        for uid, booking in list(state.ledger.bookings.items()):
            pod = booking.pod
            if state.ledger.is_leaving(pod):
                learn(state, PodGone(uid))
                is_evicted = pod.tenure.evicted_for or not pod.terminating
                if (
                    pod.gang in not_remade_yet
                    and is_evicted
                    and not gangs[pod.gang].spec.admission
                    and not isinstance(gangs[pod.gang].reason, TimeUp)
                ):
                    learn(state, pod.remade(f"{pod.uid}+"))
            elif not pod.gang:
                started = pod.tenure.started or pod.created
                self._expect(
                    min(started + pod.tenure.deadline, self._likely_end(uid, started)), uid
                )
        for gang in list(gangs.values()):
            self._expect_end_of(gang)
            if gang.phase is Phase.STOPPING and gang.spec.admission:
                self._suspend(gang)
            elif gang.phase not in (Phase.WAITING, Phase.DONE):
                self._make_late_pods(gang)

    def starts(self, keys: Iterable[GangKey], most_work: float) -> dict[GangKey, float]:
        """When each gang starts. One that waits for ever, or beyond `most_work`, is left out."""
        state, waiting, found = self._state, set(keys), {}
        for _ in range(_MOST_PASSES):
            if self.work > most_work:
                break
            before = state.cluster.work.steps
            decisions = run_pass(state, self._now)
            self.work += 1 + len(decisions) + (state.cluster.work.steps - before) / MILLISECOND
            for decision in decisions:
                if isinstance(decision, Admit) or (isinstance(decision, Bind) and decision.starts):
                    gang = state.ledger.gangs[decision.gang]
                    self._expect_end_of(gang)
                    self._make_late_pods(gang)
                    if decision.gang in waiting:
                        waiting.remove(decision.gang)
                        found[decision.gang] = self._now
                elif isinstance(decision, Stop | Evict):
                    self._stop(decision.stops if isinstance(decision, Evict) else [decision])
            if not waiting or (not state.changes.has_unrefreshed and not self._advance()):
                break
        return found

    def _advance(self) -> bool:
        state = self._state
        then = self._endings[0][0] if self._endings else math.inf
        if state.next_timer < then and self._timers_in_a_row < _MOST_TIMERS_IN_A_ROW:
            then, self._timers_in_a_row = state.next_timer, self._timers_in_a_row + 1
        else:
            self._timers_in_a_row = 0
        if then == math.inf:
            return False
        self._now = max(self._now, then)
        while self._endings and self._endings[0][0] <= self._now:
            tenant = heappop(self._endings)[2]
            if not isinstance(tenant, GangKey):
                learn(state, PodGone(tenant))
            elif (gang := state.ledger.gangs.get(tenant)) and self._end_of(gang) <= self._now:
                self._remove(gang)
        return True

    def _remove(self, gang: GangState) -> None:
        for uid in list(gang.members.pods):
            learn(self._state, PodGone(uid))
        learn(self._state, GangGone(gang.key))

    def _end_of(self, gang: GangState) -> float:
        likely = self._ends.get(gang.key, math.inf) if gang.run else math.inf
        return min(gang.ends, gang.spec.terms.deadline, likely)

    def _expect_end_of(self, gang: GangState) -> None:
        if gang.run:
            self._ends[gang.key] = self._likely_end(gang.key, gang.run.started)
        self._expect(self._end_of(gang), gang.key)

    def _likely_end(self, tenant: Tenant, started: float) -> float:
        if tenant not in self._lengths:
            return math.inf
        # Rounding makes many jobs end together, and one pass then serves them all.
        left = max(started + self._lengths[tenant] - self._now, 1)
        step: float = 2 ** math.floor(math.log2(left / _STEPS_IN_A_RUN))
        return round((self._now + left) / step) * step

    def _expect(self, time: float, tenant: Tenant) -> None:
        if time < math.inf:
            heappush(self._endings, (time, next(self._numbers), tenant))

    def _stop(self, stops: Iterable[Stop]) -> None:
        for stop in stops:
            gang = self._state.ledger.gangs[stop.gang]
            self._releases[stop.gang] += isinstance(stop.reason, Stopping)
            if self._releases[stop.gang] >= _MOST_RELEASES:
                self._remove(gang)
                continue
            is_suspended = stop.whole and gang.spec.admission
            for pod in stop.pods:
                learn(self._state, PodGone(pod.uid))
                if not isinstance(stop.reason, TimeUp) and not is_suspended:
                    learn(self._state, pod.remade(f"{pod.uid}+"))
            if is_suspended:
                self._suspend(gang)

    def _suspend(self, gang: GangState) -> None:
        again = replace(gang.spec, admission=Admission.WANTED)
        learn(self._state, GangGone(gang.key) if isinstance(gang.reason, TimeUp) else again)

    def _make_late_pods(self, gang: GangState) -> None:
        if gang.admitted:
            learn(self._state, replace(gang.spec, admission=Admission.GRANTED))
        late = {role.name for role in gang.spec.roles if role.late}
        absent = gang.missing(gang.placeable(self._now), self._now).absent if late else []
        for pod in absent:
            if pod.role in late:
                learn(self._state, replace(pod, uid=f"+{next(self._numbers)}"))
