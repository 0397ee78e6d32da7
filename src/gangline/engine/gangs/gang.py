"""One gang, and the only methods that change its state and its timers."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable
from functools import partial

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.holds import Holds, Nomination
from gangline.engine.gangs.states import (
    REVIEWS,
    Nominated,
    Running,
    Stopping,
    Timer,
)
from gangline.engine.gangs.view import PENDING, GangView
from gangline.engine.placement.locality import localised
from gangline.engine.quota.terms import EffectiveTerms
from gangline.model import replace
from gangline.model.blockers import InternalError
from gangline.model.facts import Admission, Gang, Pod
from gangline.model.memory import ShortRun
from gangline.model.reasons import Reason


class GangState(GangView):
    """All that the engine knows of one gang, and what facts and actions do to that."""

    # What facts do to a gang. The state follows at the next `refresh`.

    def declare(self, spec: Gang) -> None:
        if spec.admission is not Admission.GRANTED and spec.admission is not self.spec.admission:
            self.admitted, self._was_stopped = 0, False
        elif spec.blocker and not spec.admission:
            self.admitted = 0
        self._has_passed_checks |= bool(self.spec.quota_only and self.admitted)
        self._has_passed_checks &= not spec.quota_only
        if spec.localities != self.spec.localities:
            self.members.losses.rewrite(partial(localised, spec))
        self.spec, self.fault = spec, None
        if self.admitted and spec.fewest and spec.admission is Admission.WANTED:
            self._admit(self.admitted)  # The job does not show its smaller size yet.

    def set_pod(self, pod: Pod, *, booked: bool) -> None:
        self.fault = None
        self.members.file(self.spec, pod, booked=booked)
        if isinstance(self.state, Stopping) and (pod.finished or pod.terminating):
            self.state.pods.discard(pod.uid)

    def remove_pod(self, uid: str, *, moved: bool = False) -> None:
        self.fault = None
        self.members.remove(self.spec, uid, moved=moved)
        if isinstance(self.state, Stopping):
            self.state.pods.discard(uid)

    def note_eviction(self, preemptor: str) -> None:
        """Record that an earlier engine had begun to evict the gang."""
        self._evicted_for = preemptor

    def recall(self, run: ShortRun) -> None:
        """Take up a run that was short of pods when an earlier engine last saw it."""
        self._recalled = run
        if run.minimum < self.spec.minimum:
            have = Counter(pod.role for pod in self.members.placed.values())
            roles = (replace(r, minimum=min(r.minimum, have[r.name])) for r in self.spec.roles)
            self._met = replace(self.spec, minimum=run.minimum, roles=tuple(roles))

    def resume_nomination(self) -> None:
        """Have the running gang plan again at once, since an earlier engine evicted for it."""
        self.nomination = Nomination()

    def cancel_stop(self) -> None:
        self._was_stopped = False

    def keep_running(self, pod: Pod, until: float, *, booked: bool) -> None:
        """Take back a pod whose stop was refused, and leave the gang alone for a while."""
        if isinstance(self.state, Stopping):
            self.state.pods.discard(pod.uid)
        self.members.cancel_shedding(pod.uid)
        self.set_pod(pod, booked=booked)
        self.set_timer(Timer.STOP_REFUSED, until)

    def refresh(self, terms: EffectiveTerms, now: float) -> bool:
        """Follow the facts. Returns whether a running gang's end or preemptibility has changed."""
        before = self.run and (self.ends, self.terms.preemptible)
        self.terms = terms
        is_granted = self.spec.admission is Admission.GRANTED
        if self.members.placed and is_granted and not self._was_stopped:
            self.admitted = self.admitted or self.spec.minimum
        if self.admitted and not (self.spec.admission or self.spec.quota_only):
            self._end_admission_once_bound(now)
        self.follow_pods(now)
        if self.spec.quota_only:
            self.time_limit = math.inf
        elif not (before and self.spec.blocker):  # A mistyped limit must not end a running job.
            self.time_limit = terms.time_limit
        if self.spec.patience and now >= self._patience_ends():
            self.spec = replace(self.spec, minimum=1, roles=())
            self.follow_pods(now)
        return bool(before and self.run and before != (self.ends, terms.preemptible))

    def follow_pods(self, now: float) -> None:
        """Move to the state that the gang's pods and its job's admission show."""
        run = (self.run or self._recover_run(now)) if self._has_started() else None
        if self._is_ending():
            pods = self.state.pods if isinstance(self.state, Stopping) else set()
            self.state = Stopping(pods, run)
        elif run:
            self.state = run
        elif not isinstance(self.state, Nominated):
            self.state = PENDING

    # What actions do to a gang.

    def nominate(self, holds: list[Booking], awaited: Iterable[str], deadline: float) -> None:
        if run := self.run:
            repairs = run.damaged_since is not None
            self.nomination = Nomination(Holds(), frozenset(awaited), deadline, repairs)
            self.nomination.holds.keep(holds)
            return
        self.state = Nominated(frozenset(awaited))
        self.holds.keep(holds)
        self.keep_flavors(holds)
        self.set_timer(Timer.VICTIMS, deadline)

    def await_only(self, uids: Iterable[str]) -> None:
        """Go on waiting for just these of the victims' pods."""
        if self.nomination:
            self.nomination.awaited = frozenset(uids)
        else:
            self.state = Nominated(frozenset(uids))

    def end_nomination(self) -> list[Booking]:
        """End the running gang's nomination. The caller must redeem or release these holds."""
        holds = self.nomination.holds.on_nodes if self.nomination else []
        self.give_up_on_victims()
        self.nomination = None
        return holds

    def give_up_on_victims(self) -> None:
        """Have later plans count on none of the pods that are still awaited."""
        self.outstayed |= self.awaited

    def release_holds(self, cluster: Cluster) -> None:
        """Give up the held room, and with it any nomination."""
        self.holds.release(cluster)
        if self.nomination:
            self.nomination.holds.release(cluster)
            self.nomination = None
        if isinstance(self.state, Nominated):
            self.state = PENDING

    def forget_holds(self) -> None:
        """Drop the holds from the record, once the caller has released their bookings."""
        self.holds.keep([])
        self.nomination = None

    def set_aside(self, fault: InternalError, until: float = math.inf) -> None:
        self.fault = fault
        self.set_timer(Timer.FAULT, until)

    def start(self, bookings: list[Booking], now: float, *, guest: bool) -> None:
        """Begin a run on these bookings. The ones for stand-ins become holds."""
        self.state = Running(now, _lifetime(each.pod for each in bookings), guest)
        self.last_busy = None
        if self._recalled:  # The job was admitted before a restart, and still has no pods.
            self.state = dataclasses.replace(self.state, damaged_since=self._recalled.damaged_since)
        self.holds.keep([booking for booking in bookings if not booking.pod.uid])
        self.outstayed, self._was_stopped, self._evicted_for = frozenset(), False, ""
        self.cancel_reviews()
        self.keep_flavors(bookings)
        self._has_passed_checks = False
        if self.spec.admission or self.spec.quota_only:
            self._admit(len(bookings) if self.spec.fewest else self.spec.minimum)

    def start_after_checks(self, now: float) -> bool:
        """Begin the run anew if the gang has just passed its checks. Returns whether it has."""
        has_passed, self._has_passed_checks = self._has_passed_checks, False
        if has_passed and isinstance(self.state, Running):
            self.state = dataclasses.replace(self.state, started=now)
        return has_passed

    def place(self, pods: Iterable[Pod]) -> Running:
        """Count the pods as placed. Returns the run that they join."""
        for pod in pods:
            self.members.place(pod.uid)
        self.last_busy = None  # Nothing is known yet of the new pods' GPUs.
        assert self.run
        return self.run

    def mark_damaged(self, now: float) -> None:
        if isinstance(self.state, Running) and self.state.damaged_since is None:
            self.state = dataclasses.replace(self.state, damaged_since=now)

    def settle(self) -> None:
        """Forget the losses, once the gang is whole again or has nothing left to repair."""
        members, spec = self.members, self.spec
        if isinstance(self.state, Running) or spec.admission is not Admission.GRANTED:
            self._recalled = None
        if not isinstance(self.state, Running):
            self._met = None
            members.forget_past(successes_kept=0)
            return
        have = len(members.placed) + max(len(members.succeeded), spec.succeeded)
        if not self._met or have >= spec.minimum:
            self._met = spec
        # A bind is no repair until it is confirmed: it may be refused every time.
        if self.damaged_since is not None and all(pod.node for pod in members.placed.values()):
            self.state = dataclasses.replace(self.state, damaged_since=None)
        members.forget_past(spec.minimum + sum(role.sequels for role in spec.roles))

    def stop(self, reason: Reason, *, waiting_too: bool) -> tuple[Pod, ...]:
        """Returns the pods to stop: the placed ones and, with `waiting_too`, the others."""
        pods = self.members.placed | self.members.unplaced if waiting_too else self.members.placed
        run = self.run and dataclasses.replace(self.run, damaged_since=None)
        self.state, self.reason = Stopping(set(pods), run), reason
        self.admitted, self._was_stopped, self._recalled = 0, True, None
        return tuple(pods[uid] for uid in sorted(pods))

    def set_reason(self, reason: Reason | None) -> bool:
        """Returns whether the reason is news."""
        is_news = reason is not None and reason != self.reason
        self.reason = reason
        return is_news

    def take_unfinished_eviction(self) -> str:
        """The preemptor for which an earlier engine had begun to evict the gang, if any."""
        preemptor, self._evicted_for = self._evicted_for, ""
        return preemptor

    def keep_flavors(self, bookings: Iterable[Booking]) -> None:
        """Have each role's later pods get the flavors of these bookings."""
        if self.terms.menu:
            self._flavors |= {each.pod.role: each.pod.shape.flavor_names for each in bookings}

    def set_timer(self, timer: Timer, time: float) -> None:
        self._timers[timer] = time

    def cancel_reviews(self) -> None:
        if self._timers:
            self._timers = {each: at for each, at in self._timers.items() if each not in REVIEWS}

    def _recover_run(self, now: float) -> Running:
        """The run that the pods' annotations tell of, for a gang that this engine did not start."""
        pods = (self.members.placed or self.members.succeeded or self.members.pods).values()
        starts = (pod.tenure.started for pod in pods if pod.tenure.started is not None)
        run = Running(min([now, *starts]), _lifetime(pods), any(pod.tenure.guest for pod in pods))
        since = self._recalled.damaged_since if self._recalled else None
        is_same_run = since is not None and since >= run.started
        return dataclasses.replace(run, damaged_since=since) if is_same_run else run

    def _admit(self, pods: int) -> None:
        self.admitted, self._was_stopped = pods, False
        if self.spec.fewest:
            roles = tuple(replace(role, minimum=pods) for role in self.spec.roles)
            self.spec = replace(self.spec, minimum=pods, roles=roles)

    def _end_admission_once_bound(self, now: float) -> None:
        """From its first bind, a gang of plain pods has started only for as long as they run."""
        since = self.run.started if self.run else now
        starts = (pod.tenure.started for pod in self.members.pods.values() if pod.node)
        if any(started is None or started >= math.floor(since) for started in starts):
            self.admitted = 0


def _lifetime(pods: Iterable[Pod]) -> float:
    return max((pod.tenure.deadline for pod in pods), default=math.inf)
