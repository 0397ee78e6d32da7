"""One gang: its state, its timers, and the only methods that change them."""

import dataclasses
import math
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.pod_index import PodIndex
from gangline.engine.gangs import late_roles
from gangline.engine.gangs.holds import Holds, Nomination
from gangline.engine.gangs.members import Members, in_order, is_protected
from gangline.engine.gangs.missing_pods import MissingPods, find_missing, late_stand_ins
from gangline.engine.gangs.states import (
    REVIEWS,
    Nominated,
    Pending,
    Running,
    State,
    Stopping,
    Timer,
)
from gangline.engine.placement.locality import localised
from gangline.engine.quota.fair_share import QueuePosition, Step
from gangline.engine.quota.flavors import flavored
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import EffectiveTerms
from gangline.model import replace
from gangline.model.decisions import Phase, Progress
from gangline.model.facts import Admission, Gang, GangKey, Pod, Stage, undeclared
from gangline.model.memory import ShortRun
from gangline.model.reasons import InternalError, Reason
from gangline.model.selectors import Labels
from gangline.model.shape import Shape

_PENDING = Pending()


class GangState:
    """All that the engine knows of one gang."""

    def __init__(self, key: GangKey, terms: EffectiveTerms) -> None:
        self.key = key
        self.spec = undeclared(key)
        """The gang as it was last declared."""
        self.terms = terms
        self.state: State = _PENDING
        """The state as of the last `refresh`, or the last action since."""
        self.members = Members()
        self.holds = Holds()
        self.nomination: Nomination | None = None
        """The room that the gang has preempted for while it runs."""
        self.reason: Reason | None = None
        """Why the gang last waited, or was stopped."""
        self.wants: tuple[Request, ...] = ()
        """What the gang was refused in its last turn, for which nodes might be added."""
        self.fault: InternalError | None = None
        """The error for which the gang is set aside, until it changes or its timer ends."""
        self.time_limit = math.inf
        self.admitted = 0
        """How many pods the gang was admitted with, if its job makes none until it is admitted."""
        self.outstayed: frozenset[str] = frozenset()
        """The UIDs of victims' pods that the gang has awaited in vain."""
        self._timers: dict[Timer, float] = {}
        self._was_stopped = False
        """Whether the gang was stopped since it last started."""
        self._evicted_for = ""
        self._met: Gang | None = None
        """The declaration that the running gang last met. Raising a minimum is no damage."""
        self._recalled: ShortRun | None = None
        self._flavors: dict[str, tuple[str, ...]] = {}
        """The flavors that each role started with."""
        self._indexed_shapes: set[Shape] = set()

    # What facts do to a gang. The state follows at the next `refresh`.

    def declare(self, spec: Gang) -> None:
        if spec.admission is not Admission.GRANTED and spec.admission is not self.spec.admission:
            self.admitted, self._was_stopped = 0, False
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
        self.follow_pods(now)
        if not (before and self.spec.blocker):  # A slip in editing the limit must not end the job.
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
            self.state = _PENDING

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
            self.state = _PENDING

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
        if self._recalled:  # The job was admitted before a restart, and still has no pods.
            self.state = dataclasses.replace(self.state, damaged_since=self._recalled.damaged_since)
        self.holds.keep([booking for booking in bookings if not booking.pod.uid])
        self.outstayed, self._was_stopped, self._evicted_for = frozenset(), False, ""
        self.cancel_reviews()
        self.keep_flavors(bookings)
        if self.spec.admission:
            self._admit(len(bookings) if self.spec.fewest else self.spec.minimum)

    def place(self, pods: Iterable[Pod]) -> Running:
        """Count the pods as placed. Returns the run that they join."""
        for pod in pods:
            self.members.place(pod.uid)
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

    def index_selectors(self, index: PodIndex) -> None:
        """Have the index count for the selectors of the pods that the gang may have to place."""
        shapes = {pod.shape for pod in self.members.unplaced.values()}
        shapes.update(self.members.losses.shapes())
        for role in self.spec.roles:
            if role.late:
                count = role.minimum if self.spec.localities else 1
                shapes.update(pod.shape for pod in late_stand_ins(self.spec, role, count, ()))
        shapes = {shape for shape in shapes if shape.terms or shape.spreads}
        for shape in shapes - self._indexed_shapes:
            index.retain(shape)
        for shape in self._indexed_shapes - shapes:
            index.drop(shape)
        self._indexed_shapes = shapes

    # Timers.

    def set_timer(self, timer: Timer, time: float) -> None:
        self._timers[timer] = time

    def cancel_reviews(self) -> None:
        if self._timers:
            self._timers = {each: at for each, at in self._timers.items() if each not in REVIEWS}

    def timer(self, timer: Timer) -> float:
        """When the timer ends. One that was never set ended long ago."""
        return self._timers.get(timer, -math.inf)

    def next_timer(self, now: float, repair_deadline: float) -> float:
        """When the gang next needs a turn, though nothing has changed."""
        times = [*self._timers.values(), *self.members.backoff_ends()]
        if self.spec.patience:
            times.append(self._patience_ends())
        if self.nomination:
            times.append(self.nomination.deadline)
        if run := self.run:
            times.append(run.started + self.time_limit)
            if run.damaged_since is not None:
                times.append(run.damaged_since + repair_deadline)
        return min((time for time in times if time > now), default=math.inf)

    # Questions.

    @property
    def run(self) -> Running | None:
        """The gang's present run, even if that is being stopped."""
        if isinstance(state := self.state, Running):
            return state
        return state.run if isinstance(state, Stopping) else None

    @property
    def started(self) -> float | None:
        return run.started if (run := self.run) else None

    @property
    def damaged_since(self) -> float | None:
        return run.damaged_since if (run := self.run) else None

    @property
    def awaited(self) -> frozenset[str]:
        if self.nomination:
            return self.nomination.awaited
        return self.state.awaited if isinstance(self.state, Nominated) else frozenset()

    @property
    def held(self) -> list[Booking]:
        """All of the gang's holds on nodes."""
        if self.nomination:
            return self.holds.on_nodes + self.nomination.holds.on_nodes
        return self.holds.on_nodes

    @property
    def needs_no_turn(self) -> bool:
        """Whether the gang runs whole, and nothing of it depends on how far its pods have come."""
        state, spec = self.state, self.spec
        if not isinstance(state, Running) or state.damaged_since is not None:
            return False
        is_waiting = self.members.unplaced or self.held or self.reason or self._indexed_shapes
        has_stages = spec.admission or any(role.late for role in spec.roles)
        return not (is_waiting or has_stages or self.fault or self.terms.menu)

    @property
    def is_protected(self) -> bool:
        """Whether the gang may not be evicted whole."""
        marks = (is_protected(self.spec, pod) for pod in self.members.placed.values())
        return self.terms.preemptible is False or any(marks)

    @property
    def has_raised_minimum(self) -> bool:
        """Whether the running gang's minimum has been raised above what it has met."""
        return bool(self._met and self._met.minimum < self.spec.minimum)

    @property
    def growth_step(self) -> Step:
        """The step in which the pods beyond those that run have their first turn."""
        may_be_owed = self.terms.user_account.has_guarantee or self.has_raised_minimum
        return Step.START if self.run and may_be_owed else Step.GROW

    def short_run(self) -> ShortRun | None:
        if self.damaged_since is None and not self.has_raised_minimum:
            return None
        return ShortRun(self.key, (self._met or self.spec).minimum, self.damaged_since)

    def priorities(self) -> Callable[[Pod], int]:
        """Gives each pod's own priority: the gang's, unless others of its pods have a higher."""
        gang, top = self.spec.priority, self.members.top_priority()
        return lambda pod: min(gang, pod.priority) if pod.priority < top else gang

    @property
    def ends(self) -> float:
        """The latest time at which the gang will be told to stop."""
        if not (run := self.run):
            return math.inf
        return min(run.started + min(self.time_limit, run.lifetime), self.spec.terms.deadline)

    @property
    def awaits_admission(self) -> bool:
        return bool(self.spec.admission) and not self._has_started()

    @property
    def has_unplaced(self) -> bool:
        return bool(self.members.unplaced) or self.awaits_admission

    @property
    def unplaced(self) -> Iterable[Pod]:
        """The pods that wait or, before the gang is admitted, their stand-ins."""
        if self.awaits_admission:
            return self.missing([], -math.inf).absent
        return self.members.unplaced.values()

    def position(self, step: Step) -> QueuePosition:
        spec, account = self.spec, self.terms.user_account
        is_growth = step >= Step.START and bool(self.run) and not self.has_raised_minimum
        return QueuePosition(step, -spec.priority, is_growth, spec.created, self.key, account)

    def is_leaving(self, pod: Pod) -> bool:
        is_stopped = isinstance(self.state, Stopping) and pod.uid in self.state.pods
        return pod.terminating or is_stopped or self.members.is_shed(pod.uid)

    def flavored(self, pod: Pod, node: Labels | None = None) -> Pod:
        """The pod with the flavors that it is booked and charged with."""
        if not (menu := self.terms.menu):
            return pod
        return flavored(menu, pod, pod.tenure.flavors or self._flavors.get(pod.role, ()), node)

    def all_flavored(self, pods: list[Pod]) -> list[Pod]:
        return [*map(self.flavored, pods)] if self.terms.menu else pods

    def placeable(self, now: float) -> list[Pod]:
        """The unplaced pods that nothing blocks, in the order of placing."""
        if self.spec.admission is Admission.WANTED:
            return []  # A suspended job's pods are about to be deleted.
        return self.members.unblocked(now)

    def missing(self, candidates: list[Pod], now: float) -> MissingPods:
        """The pods that the gang needs for its minimums. Earlier candidates are preferred."""
        goal = self._met if self._met and self.has_raised_minimum else self.spec
        missing = find_missing(self.spec, goal, self.members, candidates, now)
        if not (missing or self.run or self.spec.admission):
            missing.present = candidates[:1]  # Successes make up the minimum, so one pod will do.
        return missing

    def missing_for_raised_minimum(self, now: float) -> MissingPods:
        return find_missing(self.spec, self.spec, self.members, self.placeable(now), now)

    def can_start_with(self, missing: MissingPods) -> bool:
        """Whether these pods make a start. Holds alone start only a job that awaits admission."""
        has_pods = missing.present or (missing.absent and self.spec.admission)
        return bool(has_pods) and not missing.unknown

    def progress(self) -> Progress:
        counts = Counter(pod.stage for pod in self.members.pods.values())
        return Progress(
            self.phase,
            self.reason,
            tuple(in_order(self.members.unplaced.values())),
            running=counts[Stage.RUNNING] + counts[Stage.READY],
            succeeded=counts[Stage.SUCCEEDED],
            failed=counts[Stage.FAILED],
            admitted=self.admitted,
        )

    @property
    def phase(self) -> Phase:
        """The gang's state as people are shown it. Unlike `state`, it follows facts at once."""
        members = self.members
        if self._is_ending():
            return Phase.STOPPING
        if not self._has_started():
            ended = not self.has_unplaced and any(pod.finished for pod in members.pods.values())
            return Phase.DONE if ended else Phase.WAITING
        if self.damaged_since is not None:
            return Phase.DAMAGED
        if not members.placed:
            return Phase.RUNNING if members.succeeded else Phase.STARTING
        bound = sum(pod.node is not None for pod in members.placed.values())
        is_bound = bound >= min(len(members.placed), self.spec.minimum)
        return Phase.RUNNING if is_bound else Phase.STARTING

    def _has_started(self) -> bool:
        """Whether the gang has room, or is between a role that succeeded and one that follows."""
        spec, members = self.spec, self.members
        if members.placed or self.admitted:
            return True
        if spec.is_renewed and members.losses.shapes():
            return not (spec.blocker or self.terms.refusal or self._was_stopped)
        if not (members.succeeded and spec.roles):
            return False
        may_go_on = not (spec.blocker or spec.admission or self._was_stopped)
        return may_go_on and late_roles.is_between(spec, members.successes(spec))

    def _is_ending(self) -> bool:
        if isinstance(self.state, Stopping) and self.state.pods:
            return True
        if self.spec.admission is Admission.WANTED:  # Someone else has suspended the job.
            return bool(self.members.placed) and not self.admitted
        return self.spec.admission is Admission.GRANTED and self._was_stopped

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

    def _patience_ends(self) -> float:
        patience, started = self.spec.patience, self.started
        assert patience
        waited = self.spec.created + patience.seconds if patience.while_waiting else math.inf
        return waited if started is None or started >= waited else started + patience.seconds


def _lifetime(pods: Iterable[Pod]) -> float:
    return max((pod.tenure.deadline for pod in pods), default=math.inf)
