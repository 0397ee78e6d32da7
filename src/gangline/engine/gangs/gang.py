"""One gang's pods, and what it lacks."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from gangline.engine.cluster.node import Booking
from gangline.engine.gangs import late_roles
from gangline.engine.gangs.losses import Losses
from gangline.engine.gangs.missing_pods import MissingPods, take
from gangline.engine.placement.batch import size_of
from gangline.engine.placement.locality import localised
from gangline.engine.quota.fair_share import QueuePosition, Step
from gangline.engine.quota.flavors import flavored
from gangline.engine.quota.tree import EffectiveTerms
from gangline.model import replace
from gangline.model.decisions import Phase, Progress
from gangline.model.facts import Admission, Gang, GangKey, Late, Pod, Stage, Tenure, undeclared
from gangline.model.reasons import BindRefused, PodsMissing, Reason
from gangline.model.selectors import Labels
from gangline.model.shape import Shape

_FIRST_BACKOFF = 1.0
_LONGEST_BACKOFF = 60.0


@dataclass(frozen=True, slots=True)
class _Backoff:
    reason: BindRefused
    until: float
    length: float


class GangState:
    def __init__(self, key: GangKey, terms: EffectiveTerms) -> None:
        self.key = key
        self.terms = terms
        self.gang = undeclared(key)
        self.pods: dict[str, Pod] = {}
        self.placed: dict[str, Pod] = {}
        """The pods that have a node, by our booking or by fact, and are not on their way out."""
        self.holds: list[Booking] = []
        self.owed: list[Pod] = []
        """Pods that have a hold in the quota alone, since no node has room for them."""
        self.awaited: set[str] | None = None
        """If its holds are on room that others were stopped for: those pods."""
        self.outstayed: set[str] = set()
        """Pods that it has awaited in vain."""
        self.reason: Reason | None = None
        self.started: float | None = None
        self.time_limit = math.inf
        self.lifetime = math.inf
        """The seconds after which Kubernetes ends its pods."""
        self.guest = False
        self.evicted_for = ""
        self.strays: set[str] = set()
        """Pods that an earlier leader bound after we had seen them wait."""
        self.spared_until = -math.inf
        self.review_at = math.inf
        self.damaged_since: float | None = None
        self.stopping: set[str] = set()
        self.admitted = 0
        """If its job makes no pods until it is admitted: how many it was admitted with."""
        self.revoked = False
        """It was stopped since then."""
        self.rests_until = -math.inf
        self.flavors: dict[str, tuple[str, ...]] = {}
        """By role: those that it started with."""
        self.retained: set[Shape] = set()
        self._unplaced: dict[str, Pod] = {}
        self._shed: set[str] = set()
        self._succeeded: dict[str, Pod] = {}
        self._losses = Losses()
        self._met: Gang | None = None
        """The declaration that the running gang last met. Raising a minimum is no damage."""
        self._backoffs: dict[str, _Backoff] = {}

    def position(self, step: Step) -> QueuePosition:
        return QueuePosition(
            step, -self.gang.priority, self.gang.created, self.key, self.terms.user_account
        )

    def declare(self, gang: Gang) -> None:
        if gang.admission is not Admission.GRANTED and gang.admission is not self.gang.admission:
            self.admitted, self.revoked = 0, False
        if gang.localities != self.gang.localities:
            self._losses.rewrite(partial(localised, gang))
        self.gang = gang
        if self.admitted and gang.fewest and gang.admission is Admission.WANTED:
            self.admit(self.admitted)  # Its job does not show the smaller size yet.

    def admit(self, pods: int) -> None:
        self.admitted, self.revoked = pods, False
        if self.gang.fewest:
            roles = tuple(replace(role, minimum=pods) for role in self.gang.roles)
            self.gang = replace(self.gang, minimum=pods, roles=roles)

    @property
    def is_underway(self) -> bool:
        """It has started, though it may have only holds for the moment."""
        if self.placed or self.admitted:
            return True
        gang = self.gang
        may_go_on = self._succeeded and gang.roles and not (gang.blocker or gang.admission)
        return bool(
            may_go_on and not self.revoked and late_roles.is_between(gang, self._successes())
        )

    @property
    def is_stopping(self) -> bool:
        if self.gang.admission is Admission.WANTED and self.placed and not self.admitted:
            return True  # Someone has suspended it.
        return bool(self.stopping) or (self.revoked and self.gang.admission is Admission.GRANTED)

    def terms_of(self, terms: EffectiveTerms, now: float) -> bool:
        """Bring its terms and its clock up to date. Returns whether its end may have moved."""
        was = self.started is not None and (self.ends, self.terms.preemptible)
        self.terms = terms
        if self.placed and self.gang.admission is Admission.GRANTED and not self.revoked:
            self.admitted = self.admitted or self.gang.minimum
        if not self.is_underway:
            self.started, self.guest = None, False
        elif self.started is None:
            tenures = {pod.tenure for pod in (self.placed or self._succeeded).values()}
            self.started = min(now, *(now if t.started is None else t.started for t in tenures))
            self.lifetime = max(tenure.deadline for tenure in tenures)
            self.guest = any(tenure.guest for tenure in tenures)
        if not (was and self.gang.blocker):  # A slip in editing the limit must not end the job.
            self.time_limit = terms.time_limit
        if self.gang.patience and now >= self._patience_ends():
            self.gang = replace(self.gang, minimum=1, roles=())
        return bool(was and self.is_underway and was != (self.ends, terms.preemptible))

    def flavored(self, pod: Pod, node: Labels | None = None) -> Pod:
        """The pod as it is booked."""
        if not (menu := self.terms.menu):
            return pod
        return flavored(menu, pod, pod.tenure.flavors or self.flavors.get(pod.role, ()), node)

    def keep_flavors(self, bookings: Iterable[Booking]) -> None:
        """A role's later pods get the flavors of these."""
        if self.terms.menu:
            self.flavors |= {each.pod.role: each.pod.shape.flavor_names for each in bookings}

    @property
    def ends(self) -> float:
        """The latest time at which it will be told to stop."""
        if self.started is None:
            return math.inf
        return min(self.started + min(self.time_limit, self.lifetime), self.gang.terms.deadline)

    def times(self, repair_deadline: float) -> Iterator[float]:
        """When it may need a turn, though nothing has changed."""
        yield from (self.review_at, self.spared_until, self.rests_until)
        if self.gang.patience:
            yield self._patience_ends()
        yield from (backoff.until for backoff in self._backoffs.values())
        if self.damaged_since is not None:
            yield self.damaged_since + repair_deadline
        if self.started is not None:
            yield self.started + self.time_limit

    @property
    def unplaced(self) -> Iterable[Pod]:
        """Before it is admitted, stand-ins."""
        return self.lack([], -math.inf).absent if self.awaits_admission else self._unplaced.values()

    @property
    def awaits_admission(self) -> bool:
        return bool(self.gang.admission) and not self.is_underway

    def is_leaving(self, pod: Pod) -> bool:
        return pod.terminating or pod.uid in self.stopping or pod.uid in self._shed

    def elastic(self) -> set[str]:
        """The placed pods that it could lose and still run: the last that were made."""
        spare = len(self.placed) + max(len(self._done()), self.gang.succeeded) - self.gang.minimum
        if spare <= 0 or len(self.placed) <= 1 or self.gang.floor:
            return set()
        spare = min(spare, len(self.placed) - 1)
        by_role = Counter(pod.role for pod in self.placed.values())
        by_role.subtract({role.name: role.minimum for role in self.gang.roles})
        found: set[str] = set()
        for pod in reversed(_in_order(self.placed.values())):
            if len(found) < spare and by_role[pod.role] > 0:
                by_role[pod.role] -= 1
                found.add(pod.uid)
        return found

    def stop(self, *, waiting_too: bool) -> tuple[Pod, ...]:
        pods = self.placed | self._unplaced if waiting_too else self.placed
        self.stopping, self.damaged_since = set(pods), None
        self.admitted, self.revoked = 0, True
        return tuple(pods[uid] for uid in sorted(pods))

    def shed(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._shed.add(pod.uid)
            del self.placed[pod.uid]

    def cancel_stop(self, pod: Pod, *, booked: bool) -> None:
        self.stopping.discard(pod.uid)
        self._shed.discard(pod.uid)
        self.set_pod(pod, booked=booked)

    @property
    def has_unplaced(self) -> bool:
        return bool(self._unplaced) or self.awaits_admission

    def shapes_with_selectors(self) -> set[Shape]:
        """Of the pods that the gang has yet to place, or may have to hold room for."""
        shapes = {pod.shape for pod in self._unplaced.values()}
        if self.placed:
            shapes.update(self._losses.shapes())
        for role in self.gang.roles:
            if role.late:
                count = role.minimum if self.gang.localities else 1
                shapes.update(pod.shape for pod in self._stand_ins(role.name, role.late, count, ()))
        return {shape for shape in shapes if shape.terms or shape.spreads}

    def set_pod(self, pod: Pod, *, booked: bool) -> None:
        """File a pod under what it now means to the gang."""
        uid = pod.uid
        is_new = uid not in self.pods
        self.pods[uid] = pod
        was_placed = self.placed.pop(uid, None)
        self._unplaced.pop(uid, None)
        if uid in self._shed:
            return
        if pod.stage < Stage.SUCCEEDED and not pod.terminating:
            (self.placed if booked else self._unplaced)[uid] = pod
            return
        self.stopping.discard(uid)
        if pod.stage is Stage.SUCCEEDED and (not pod.terminating or uid in self._succeeded):
            self._succeeded[uid] = pod
        elif was_placed:
            self._lose(was_placed)
        elif is_new and pod.node:
            self._lose(pod, witnessed=False)

    def place(self, pod: Pod) -> None:
        """Count a pod as placed, and strike off the loss that it makes good."""
        pod = self.placed[pod.uid] = self._unplaced.pop(pod.uid)
        self._losses.make_good(pod)

    def remove_pod(self, uid: str, *, moved: bool = False) -> None:
        """A success is remembered, since cleaning up after a pod does not damage its gang."""
        pod = self.pods.pop(uid)
        self._unplaced.pop(uid, None)
        was_refused = self._backoffs.pop(uid, None) and not pod.node and not pod.finished
        self._shed.discard(uid)
        self.stopping.discard(uid)
        if (self.placed.pop(uid, None) or was_refused) and not moved:
            self._lose(pod)

    def back_off(self, pod: Pod, message: str, now: float) -> None:
        last = self._backoffs.get(pod.uid)
        length = min(2 * last.length, _LONGEST_BACKOFF) if last else _FIRST_BACKOFF
        self._backoffs[pod.uid] = _Backoff(BindRefused(pod.name, message), now + length, length)

    def settle(self) -> None:
        """Forget losses, once the gang is whole again or has nothing left to mend."""
        self._losses = Losses()
        is_underway = self.is_underway
        if not is_underway:
            self._met = None
        elif not self._met or len(self.placed) + len(self._succeeded) >= self.gang.minimum:
            self._met = self.gang
        # A bind is no repair until it is confirmed: it may be refused every time.
        if all(pod.node for pod in self.placed.values()):
            self.damaged_since = None
        kept = self.gang.minimum + sum(each.sequels for each in self.gang.roles)
        if len(self._succeeded) > (kept := kept if is_underway else 0):
            gone = [uid for uid in self._succeeded if uid not in self.pods]
            for uid in gone[kept:]:
                del self._succeeded[uid]

    def placeable(self, now: float) -> list[Pod]:
        """Unplaced pods that nothing blocks, in the order they were made."""
        if self.gang.admission is Admission.WANTED:
            return []  # Any that it has are about to be deleted.
        pods = [pod for pod in self._unplaced.values() if not pod.blocker]
        return _in_order([p for p in pods if not self._blocker(p, now)] if self._backoffs else pods)

    def heirs_first(self, pods: list[Pod]) -> list[Pod]:
        """Order pods for mending: those like the lost ones, which have holds, then the smallest."""
        lost = self._losses.shapes()
        return sorted(pods, key=lambda pod: (pod.shape not in lost, size_of(pod.shape)))

    def blocker(self, now: float, role: str | None = None) -> Reason | None:
        """Why the first blocked pod is."""
        blocked = self._blocked(now)
        return next((self._blocker(p, now) for p in blocked if role in (None, p.role)), None)

    def lack(self, candidates: list[Pod], now: float) -> MissingPods:
        """Meet each role's minimum and then the gang's, from the first candidates that serve."""
        gang, lack = self.gang, MissingPods()
        goal = self._met if self._met and self._met.minimum < gang.minimum else gang
        done = self._done()
        have = len(self.placed) + max(len(done), gang.succeeded)
        if have >= goal.minimum and not goal.roles:
            return lack
        expected = self._expected(candidates, now)
        by_role = Counter(pod.role for pod in (*self.placed.values(), *done)) if goal.roles else {}
        for role in goal.roles:
            short = max(0, role.minimum - by_role.get(role.name, 0))
            pods, candidates = take(candidates, role.name, short)
            lack.pods += pods
            have += short
            if (short := short - len(pods)) and role.late:
                present = (*self.placed.values(), *done, *pods)
                lack.absent += self._stand_ins(role.name, role.late, short, present)
                if late_roles.is_due(goal, role.late, [*self.placed.values(), *done]):
                    lack.overdue = lack.overdue or self._absence(
                        role.name, role.minimum, short, now
                    )
            elif short:
                stand_ins, expected = take(expected, role.name, short)
                lack.expect(stand_ins, short, self._absence(role.name, role.minimum, short, now))
        short = max(0, goal.minimum - have)
        lack.pods += candidates[:short]
        if (short := short - len(candidates)) > 0:
            lack.expect(expected[:short], short, self._absence(None, goal.minimum, short, now))
        if lack.absent:
            lack.absent = late_roles.needing_room(
                goal, lack.absent, [*self.placed.values(), *lack.pods]
            )
        return lack

    def can_start_with(self, lack: MissingPods) -> bool:
        """Holds alone start only a job that is waiting to be told to make its pods."""
        return not lack.missing and bool(lack.pods or (lack.absent and self.gang.admission))

    def progress(self) -> Progress:
        counts = Counter(pod.stage for pod in self.pods.values())
        return Progress(
            self.phase,
            self.reason,
            tuple(_in_order(self._unplaced.values())),
            running=counts[Stage.RUNNING] + counts[Stage.READY],
            succeeded=counts[Stage.SUCCEEDED],
            failed=counts[Stage.FAILED],
            admitted=self.admitted,
        )

    @property
    def phase(self) -> Phase:
        if self.is_stopping:
            return Phase.STOPPING
        if not self.is_underway:
            ended = not self.has_unplaced and any(pod.finished for pod in self.pods.values())
            return Phase.DONE if ended else Phase.WAITING
        if self.damaged_since is not None:
            return Phase.DAMAGED
        bound = sum(pod.node is not None for pod in self.placed.values())
        is_bound = bound >= (min(len(self.placed), self.gang.minimum) or not self._succeeded)
        return Phase.RUNNING if is_bound else Phase.STARTING

    def _lose(self, pod: Pod, *, witnessed: bool = True) -> None:
        if pod.heir:
            pod = localised(self.gang, replace(pod, shape=pod.heir))
        self._losses.add(pod, witnessed=witnessed)

    def _done(self) -> list[Pod]:
        return late_roles.final(self.gang, self._successes()) if self._succeeded else []

    def _successes(self) -> list[Pod]:
        return [pod for pod in self._succeeded.values() if pod.created >= self.gang.counts_since]

    def _patience_ends(self) -> float:
        assert self.gang.patience
        seconds, while_waiting = self.gang.patience.seconds, self.gang.patience.while_waiting
        waited = self.gang.created + seconds if while_waiting else math.inf
        return waited if self.started is None or self.started >= waited else self.started + seconds

    def _blocker(self, pod: Pod, now: float) -> Reason | None:
        backoff = self._backoffs.get(pod.uid)
        return pod.blocker or (backoff.reason if backoff and backoff.until > now else None)

    def _blocked(self, now: float) -> list[Pod]:
        return _in_order(pod for pod in self._unplaced.values() if self._blocker(pod, now))

    def _expected(self, candidates: list[Pod], now: float) -> list[Pod]:
        """Stand-ins for what a started gang is owed: its blocked pods, and its losses' heirs."""
        if not self.placed:
            return []
        blocked = self._blocked(now)
        lost = self._losses.unreplaced([*candidates, *blocked], self.placed.values())
        return [self._stand_in(pod.role, pod) for pod in (*blocked, *_in_order(lost))]

    def _stand_in(self, role: str, like: Pod | Late) -> Pod:
        tenure = like.tenure if isinstance(like, Late) else Tenure()
        pod = Pod(
            "", self.key.namespace, "", like.shape, like.labels, self.key, role, tenure=tenure
        )
        return pod if isinstance(like, Late) else replace(pod, rank=like.rank)

    def _stand_ins(self, role: str, late: Late, count: int, present: Iterable[Pod]) -> list[Pod]:
        pod = self._stand_in(role, late)
        if not self.gang.localities:
            return [pod] * count
        taken = {each.rank for each in present if each.role == role}
        ranks = [rank for rank in range(count + len(taken)) if rank not in taken][:count]
        return [localised(self.gang, replace(pod, rank=rank)) for rank in ranks]

    def _absence(self, role: str | None, needed: int, short: int, now: float) -> Reason:
        return self.blocker(now, role) or PodsMissing(needed - short, needed, role or "")


def _in_order(pods: Iterable[Pod]) -> list[Pod]:
    # Shorter names first puts worker-9 before worker-10.
    return sorted(pods, key=lambda pod: (pod.created, len(pod.name), pod.name, pod.uid))
