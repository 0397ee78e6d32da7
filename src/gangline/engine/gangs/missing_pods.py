"""What a gang needs to reach its minimums."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from gangline.engine.gangs import late_roles
from gangline.engine.gangs.members import Members, in_order
from gangline.engine.placement.locality import localised
from gangline.model import replace
from gangline.model.facts import Gang, Pod, Role
from gangline.model.reasons import PodsMissing, Reason


@dataclass(slots=True)
class MissingPods:
    """The pods that a gang must place or hold room for, and what it lacks beyond them."""

    present: list[Pod] = field(default_factory=list)
    """The pods that can be bound now."""
    absent: list[Pod] = field(default_factory=list)
    """Stand-ins for the pods that are expected, and so get holds. A stand-in has no UID."""
    overdue: Reason | None = None
    """Why the gang waits, if some of the absent pods should exist by now."""
    unknown: Reason | None = None
    """Why the gang waits, if it lacks pods whose shape is not known."""

    def __bool__(self) -> bool:
        return bool(self.present or self.absent or self.unknown)

    @property
    def pods(self) -> list[Pod]:
        """All the pods that need room."""
        return self.present + self.absent

    def rewrite(self, change: Callable[[list[Pod]], list[Pod]]) -> None:
        self.present, self.absent = change(self.present), change(self.absent)

    def put_off(self) -> None:
        """Have stand-ins take the place of the present pods, and let none be overdue."""
        stand_ins = (replace(pod, uid="", name="") for pod in self.present)
        self.present, self.absent, self.overdue = [], [*stand_ins, *self.absent], None

    def expect(self, stand_ins: list[Pod], short: int, reason: Reason) -> None:
        """Record that `short` pods are due and not there, of which the stand-ins are known."""
        self.absent += stand_ins
        if stand_ins:
            self.overdue = self.overdue or reason
        if len(stand_ins) < short:
            self.unknown = self.unknown or reason


def find_missing(
    spec: Gang,
    goal: Gang,
    members: Members,
    candidates: list[Pod],
    now: float,
    is_admitted: bool = False,
) -> MissingPods:
    """Meet each role's minimum and then the gang's, with the earliest candidates of each role.

    The minimums are those of `goal`, which is the gang's declaration or an earlier one.
    """
    missing, done = MissingPods(), members.done(spec)
    have = len(members.placed) + max(len(done), spec.succeeded)
    if have >= goal.minimum and not goal.roles:
        return missing

    def absence(role: str | None, needed: int, short: int) -> Reason:
        return members.blocker(now, role) or PodsMissing(needed - short, needed, role or "")

    # A pending gang keeps no losses.
    has_started = is_admitted or members.placed or members.losses.shapes()
    expected = _expected(members, candidates, now) if has_started else []
    counted = [*members.placed.values(), *done]
    by_role = Counter(pod.role for pod in counted) if goal.roles else {}
    for role in goal.roles:
        short = max(0, role.minimum - by_role.get(role.name, 0))
        pods, candidates = _take(candidates, role.name, short)
        missing.present += pods
        have += short
        short -= len(pods)
        if short and role.late:
            missing.absent += late_stand_ins(spec, role, short, [*counted, *pods])
            if late_roles.is_due(goal, role.late, counted):
                missing.overdue = missing.overdue or absence(role.name, role.minimum, short)
        elif short:
            stand_ins, expected = _take(expected, role.name, short)
            missing.expect(stand_ins, short, absence(role.name, role.minimum, short))
    short = max(0, goal.minimum - have)
    missing.present += candidates[:short]
    if (short := short - len(candidates)) > 0:
        missing.expect(expected[:short], short, absence(None, goal.minimum, short))
    if missing.absent:
        others = [*members.placed.values(), *missing.present]
        missing.absent = late_roles.needing_room(goal, missing.absent, others)
    return missing


def late_stand_ins(spec: Gang, role: Role, count: int, present: Iterable[Pod]) -> list[Pod]:
    """Stand-ins for `count` pods of a late role, with ranks that no present pod has."""
    late, key = role.late, spec.key
    assert late
    pod = Pod("", key.namespace, "", late.shape, late.labels, key, role.name, tenure=late.tenure)
    if not spec.localities:
        return [pod] * count
    taken = {each.rank for each in present if each.role == role.name}
    ranks = [rank for rank in range(count + len(taken)) if rank not in taken][:count]
    return [localised(spec, replace(pod, rank=rank)) for rank in ranks]


def _expected(members: Members, candidates: list[Pod], now: float) -> list[Pod]:
    """Stand-ins for a started gang's blocked pods, and for the replacements of its lost ones."""
    blocked = members.blocked(now)
    lost = members.losses.unreplaced([*candidates, *blocked], members.placed.values())
    return [
        Pod("", pod.namespace, "", pod.shape, pod.labels, pod.gang, pod.role, rank=pod.rank)
        for pod in (*blocked, *in_order(lost))
    ]


def _take(pods: list[Pod], role: str, count: int) -> tuple[list[Pod], list[Pod]]:
    """The first `count` pods of the role, and all the others."""
    taken: list[Pod] = []
    others: list[Pod] = []
    for pod in pods:
        (taken if pod.role == role and len(taken) < count else others).append(pod)
    return taken, others
