"""What is known of one gang, and what follows from it. `gang.py` has what changes it."""

import math
from collections.abc import Callable, Iterable

from gangline.engine.cluster.node import Booking
from gangline.engine.gangs import late_roles
from gangline.engine.gangs.bundles import in_bundle_order
from gangline.engine.gangs.holds import Holds, Nomination
from gangline.engine.gangs.indexed_shapes import IndexedShapes
from gangline.engine.gangs.members import Members, is_protected
from gangline.engine.gangs.missing_pods import MissingPods, find_missing
from gangline.engine.gangs.states import (
    Nominated,
    Outlook,
    Pending,
    Running,
    State,
    Stopping,
    Timer,
)
from gangline.engine.gangs.transit import MOST_MOVES, Transit
from gangline.engine.quota.fair_share import QueuePosition, Step
from gangline.engine.quota.flavors import flavored
from gangline.engine.quota.request import Request
from gangline.engine.quota.terms import EffectiveTerms
from gangline.model import replace
from gangline.model.blockers import InternalError
from gangline.model.decisions import Phase
from gangline.model.facts import Admission, Gang, GangKey, Pod, undeclared
from gangline.model.memory import ShortRun
from gangline.model.queue_rules import AllowedProtection
from gangline.model.reasons import Reason
from gangline.model.selectors import Labels
from gangline.model.shape import quota_only

PENDING = Pending()
_LOWEST_PRIORITY = -(2**31)


class GangView:
    """A gang's fields, and the questions that they answer. No method here changes anything."""

    def __init__(self, key: GangKey, terms: EffectiveTerms) -> None:
        self.key = key
        self.spec = undeclared(key)
        """The gang as it was last declared."""
        self.terms = terms
        self.state: State = PENDING
        """The state as of the last `refresh`, or the last action since."""
        self.members = Members()
        self.holds = Holds()
        self.nomination: Nomination | None = None
        """The room that the gang has preempted for while it runs."""
        self.transit: Transit | None = None
        self.moves = 0
        """How often the gang has been moved. `moves/transits.py` keeps this and the `transit`."""
        self.reason: Reason | None = None
        """Why the gang last waited, or was stopped."""
        self.wants: tuple[Request, ...] = ()
        """What the gang was refused in its last turn, for which nodes might be added."""
        self.fault: InternalError | None = None
        """The error for which the gang is set aside, until it changes or its timer ends."""
        self.last_busy: float | None = None
        """When a GPU of the gang's last worked, if all are known to be idle."""
        self.time_limit = math.inf
        self.outlook = Outlook()
        self.admitted = 0
        """How many pods the gang was admitted with, if it has started on holds alone."""
        self._has_passed_checks = False
        """Whether the gang holds only quota, and has just been allowed to take room too."""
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
        self.indexed_shapes = IndexedShapes()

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
                times.append(run.damaged_since + (self.spec.repair_deadline or repair_deadline))
        return min((time for time in times if time > now), default=math.inf)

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
    def idle_since(self) -> float | None:
        if self.last_busy is None or not (run := self.run):
            return None
        return max(self.last_busy, run.started)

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
        if self.transit:
            return self.holds.on_nodes + self.transit.holds.on_nodes
        return self.holds.on_nodes

    @property
    def is_movable(self) -> bool:
        """A quick test. `moves/movers.py` has the exact one."""
        return self.terms.movable and isinstance(self.state, Running) and self.moves < MOST_MOVES

    @property
    def needs_no_turn(self) -> bool:
        """Whether the gang runs whole, and nothing of it depends on how far its pods have come."""
        state, spec = self.state, self.spec
        if not isinstance(state, Running) or state.damaged_since is not None:
            return False
        is_waiting = self.members.unplaced or self.held or self.reason or self.indexed_shapes
        has_stages = spec.admission or any(role.late for role in spec.roles)
        return not (is_waiting or has_stages or self.fault or self.terms.menu)

    @property
    def is_protected(self) -> bool:
        """Whether the gang may not be evicted whole. Its queue may except what it borrows."""
        if self.terms.protection is AllowedProtection.NONE:
            return False
        marks = (is_protected(self.spec, pod) for pod in self.members.placed.values())
        return self.terms.preemptible is False or any(marks)

    def asks_protection(self, *, whole: bool) -> bool:
        """Whether the gang has asked to keep its minimum or, unless `whole`, its elastic pods."""
        return self.terms.preemptible is False or (whole and self.is_protected)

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
        due = spec.created + spec.waiting_time
        priority = _LOWEST_PRIORITY if self.terms.forfeit else spec.priority
        rank = spec.created + (0 if self.run else self.outlook.handicap)
        return QueuePosition(step, -priority, is_growth, due, rank, spec.created, self.key, account)

    def is_leaving(self, pod: Pod) -> bool:
        is_stopped = isinstance(self.state, Stopping) and pod.uid in self.state.pods
        return pod.terminating or is_stopped or self.members.is_shed(pod.uid)

    def flavored(self, pod: Pod, node: Labels | None = None) -> Pod:
        """The pod with the flavors that it is booked and charged with."""
        if not (menu := self.terms.menu):
            return pod
        return flavored(menu, pod, pod.tenure.flavors or self._flavors.get(pod.role, ()), node)

    def all_flavored(self, pods: list[Pod]) -> list[Pod]:
        return self.as_booked([*map(self.flavored, pods)] if self.terms.menu else pods)

    def as_booked(self, pods: list[Pod]) -> list[Pod]:
        """The pods, with shapes that take no room if the gang may have only quota."""
        if not self.spec.quota_only:
            return pods
        return [replace(pod, shape=quota_only(pod.shape)) for pod in pods]

    def placeable(self, now: float) -> list[Pod]:
        """The unplaced pods that nothing blocks, in the order of placing."""
        if self.spec.admission is Admission.WANTED:
            return []  # A suspended job's pods are about to be deleted.
        return in_bundle_order(self.spec, self.members.unblocked(now))

    def missing(self, candidates: list[Pod], now: float) -> MissingPods:
        """The pods that the gang needs for its minimums. Earlier candidates are preferred."""
        goal = self._met if self._met and self.has_raised_minimum else self.spec
        missing = find_missing(self.spec, goal, self.members, candidates, now, self.admitted > 0)
        if not (missing or self.run or self.spec.admission):
            missing.present = candidates[:1]  # Successes make up the minimum, so one pod will do.
        if self.spec.quota_only:
            missing.put_off()
        return missing

    def missing_for_raised_minimum(self, now: float) -> MissingPods:
        return find_missing(self.spec, self.spec, self.members, self.placeable(now), now)

    def can_start_with(self, missing: MissingPods) -> bool:
        """Whether these pods make a start. Holds alone start only a job that awaits admission."""
        starts_on_holds = self.spec.admission or self.spec.quota_only
        has_pods = missing.present or (missing.absent and starts_on_holds)
        return bool(has_pods) and not missing.unknown

    @property
    def phase(self) -> Phase:
        """The gang's state as people are shown it. Unlike `state`, it follows facts at once."""
        members = self.members
        if self._is_ending():
            return Phase.STOPPING
        if not self._has_started() or self.spec.quota_only:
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
            return self.terms.may_be_mended and not (spec.blocker or self._was_stopped)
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

    def _patience_ends(self) -> float:
        patience, started = self.spec.patience, self.started
        assert patience
        waited = self.spec.created + patience.seconds if patience.while_waiting else math.inf
        return waited if started is None or started >= waited else started + patience.seconds
