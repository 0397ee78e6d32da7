"""One gang's pods, each filed under what it means to the gang."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from gangline.engine.gangs import late_roles
from gangline.engine.gangs.losses import Losses
from gangline.engine.placement.locality import localised
from gangline.model import replace
from gangline.model.facts import Gang, Pod, Protection, Stage
from gangline.model.reasons import BindRefused, Reason
from gangline.model.shape import Shape

Likeness: TypeAlias = tuple[str, Shape, int]
"""A pod's role, shape and priority. It is all the same to a gang which of two like pods goes."""

_FIRST_BACKOFF = 1.0
_LONGEST_BACKOFF = 60.0


@dataclass(frozen=True, slots=True)
class _Backoff:
    """A pause before a pod whose bind was refused is placed again."""

    reason: BindRefused
    until: float
    length: float


class Members:
    """A gang's pods, and what it remembers of the pods that have succeeded or been lost."""

    __slots__ = (
        "_backoffs",
        "_shed",
        "_strays",
        "losses",
        "placed",
        "pods",
        "succeeded",
        "unplaced",
    )

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        """Every pod that exists, by UID."""
        self.placed: dict[str, Pod] = {}
        """The pods that have a node, by our booking or by fact, and are not on their way out."""
        self.unplaced: dict[str, Pod] = {}
        self.succeeded: dict[str, Pod] = {}
        """The pods that have succeeded, even if they have been deleted since."""
        self.losses = Losses()
        self._shed: set[str] = set()
        """The elastic pods that were told to stop, and that the gang runs on without."""
        self._strays: set[str] = set()
        self._backoffs: dict[str, _Backoff] = {}

    def file(self, spec: Gang, pod: Pod, *, booked: bool) -> None:
        """Take in the latest fact about a pod."""
        uid = pod.uid
        is_new = uid not in self.pods
        self.pods[uid] = pod
        was_placed = self.placed.pop(uid, None)
        self.unplaced.pop(uid, None)
        if uid in self._shed:
            return
        if pod.stage < Stage.SUCCEEDED and not pod.terminating:
            (self.placed if booked else self.unplaced)[uid] = pod
        elif pod.stage is Stage.SUCCEEDED and (not pod.terminating or uid in self.succeeded):
            self.succeeded[uid] = pod
        elif was_placed:
            self._lose(spec, was_placed)
        elif is_new and pod.node:
            self._lose(spec, pod, witnessed=False)

    def remove(self, spec: Gang, uid: str, *, moved: bool) -> None:
        """Forget a pod. Unless it has `moved` to another gang, one that had room is a loss."""
        pod = self.pods.pop(uid)
        self.unplaced.pop(uid, None)
        self._shed.discard(uid)
        was_refused = self._backoffs.pop(uid, None) and not pod.node and not pod.finished
        if (self.placed.pop(uid, None) or was_refused) and not moved:
            self._lose(spec, pod)

    def place(self, uid: str) -> None:
        """Count a pod as placed. If it replaces a lost pod, forget that loss."""
        pod = self.placed[uid] = self.unplaced.pop(uid)
        self.losses.make_good(pod)

    def shed(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self._shed.add(pod.uid)
            del self.placed[pod.uid]

    def cancel_shedding(self, uid: str) -> None:
        self._shed.discard(uid)

    def is_shed(self, uid: str) -> bool:
        return uid in self._shed

    def add_stray(self, uid: str) -> None:
        """Note a pod that an earlier leader bound after we had seen it wait."""
        self._strays.add(uid)

    def take_strays(self) -> list[str]:
        """The UIDs of the strays that are still placed. Each is returned once."""
        strays = sorted(self._strays.intersection(self.placed))
        self._strays.clear()
        return strays

    def back_off(self, pod: Pod, message: str, now: float) -> None:
        last = self._backoffs.get(pod.uid)
        length = min(2 * last.length, _LONGEST_BACKOFF) if last else _FIRST_BACKOFF
        self._backoffs[pod.uid] = _Backoff(BindRefused(pod.name, message), now + length, length)

    def backoff_ends(self) -> Iterator[float]:
        return (backoff.until for backoff in self._backoffs.values())

    def forget_past(self, successes_kept: int) -> None:
        """Forget the losses, and all but `successes_kept` of the deleted pods that succeeded."""
        self.losses.clear()
        if len(self.succeeded) > successes_kept:
            deleted = [uid for uid in self.succeeded if uid not in self.pods]
            for uid in deleted[successes_kept:]:
                del self.succeeded[uid]

    def successes(self, spec: Gang) -> list[Pod]:
        """The successes of the present run, not of an earlier one under the same name."""
        return [pod for pod in self.succeeded.values() if pod.created >= spec.counts_since]

    def done(self, spec: Gang) -> list[Pod]:
        """The successes that count toward the minimum, since no other pod follows them."""
        return late_roles.final(spec, self.successes(spec)) if self.succeeded else []

    def elastic(self, spec: Gang) -> set[str]:
        """The UIDs of the placed pods that the gang could best run on without."""
        spare = len(self.placed) + max(len(self.done(spec)), spec.succeeded) - spec.minimum
        if spare <= 0 or len(self.placed) <= 1:
            return set()
        spare = min(spare, len(self.placed) - 1)
        spare_by_role = Counter(pod.role for pod in self.placed.values())
        spare_by_role.subtract({role.name: role.minimum for role in spec.roles})
        above_floor = {name: -least for name, least in spec.floor}
        for name in above_floor:
            above_floor[name] += sum(pod.shape.request(name) for pod in self.placed.values())
        found: set[str] = set()
        last_first = reversed(
            in_order(pod for pod in self.placed.values() if may_be_spare(spec, pod))
        )
        for pod in sorted(last_first, key=lambda pod: pod.protection is Protection.LAST):
            floored = {name: n for name, n in pod.shape.requests if name in above_floor}
            keeps_floor = all(n <= above_floor[name] for name, n in floored.items())
            if len(found) < spare and spare_by_role[pod.role] > 0 and keeps_floor:
                spare_by_role[pod.role] -= 1
                above_floor |= {name: above_floor[name] - n for name, n in floored.items()}
                found.add(pod.uid)
        return found

    def spares(self, spec: Gang) -> Counter[Likeness]:
        """How many pods of each likeness the gang could run on without. Any of them will do."""
        return Counter(likeness(self.placed[uid]) for uid in self.elastic(spec))

    def can_lose(self, spec: Gang, pods: Collection[Pod]) -> bool:
        may_go = all(may_be_spare(spec, pod) for pod in pods)
        return may_go and Counter(map(likeness, pods)) <= self.spares(spec)

    def top_priority(self) -> int:
        return max((pod.priority for pod in self.pods.values()), default=0)

    def unblocked(self, now: float) -> list[Pod]:
        """The unplaced pods that nothing blocks, in the order of placing."""
        pods = [pod for pod in self.unplaced.values() if not pod.blocker]
        if self._backoffs:
            pods = [pod for pod in pods if not self._blocker_of(pod, now)]
        return in_order(pods)

    def blocked(self, now: float) -> list[Pod]:
        return in_order(pod for pod in self.unplaced.values() if self._blocker_of(pod, now))

    def blocker(self, now: float, role: str | None = None) -> Reason | None:
        """What blocks the first blocked pod, of this role or of any."""
        pods = (pod for pod in self.blocked(now) if role in (None, pod.role))
        return next((self._blocker_of(pod, now) for pod in pods), None)

    def _blocker_of(self, pod: Pod, now: float) -> Reason | None:
        backoff = self._backoffs.get(pod.uid)
        return pod.blocker or (backoff.reason if backoff and backoff.until > now else None)

    def _lose(self, spec: Gang, pod: Pod, *, witnessed: bool = True) -> None:
        if pod.heir:
            pod = localised(spec, replace(pod, shape=pod.heir))
        self.losses.add(pod, witnessed=witnessed)


def in_order(pods: Iterable[Pod]) -> list[Pod]:
    """Pods in the order of placing: leaders, then by priority, then as they were made.

    Shorter names first puts worker-9 before worker-10.
    """
    return sorted(
        pods, key=lambda p: (not p.leads, -p.priority, p.created, len(p.name), p.name, p.uid)
    )


def is_protected(spec: Gang, pod: Pod) -> bool:
    """Whether the pod's own mark keeps it from being evicted. Its job's mark overrides that."""
    return pod.protection is Protection.NEVER and not spec.terms.preemptible


def may_be_spare(spec: Gang, pod: Pod) -> bool:
    return not pod.leads and not is_protected(spec, pod)


def likeness(pod: Pod) -> Likeness:
    return pod.role, pod.heir or pod.shape, pod.priority
