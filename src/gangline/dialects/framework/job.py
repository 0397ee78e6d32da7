"""Kinds of job whose operator makes the pods. Each is read as an outline of sets of pods."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable
from typing import ClassVar, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gangline.dialects.core.objects import Conditions, Json, Kind, Metadata, Object, parse_timestamp
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.pod_objects import PodObject, Template
from gangline.dialects.core.store import Store
from gangline.dialects.dra.claims import with_claims
from gangline.dialects.framework.group import Dialect, Member, Owner
from gangline.dialects.framework.terms import in_queue, with_priority_class
from gangline.dialects.gpus.runtime import refused_if_unserved
from gangline.dialects.pods.marks import as_submitted
from gangline.dialects.pods.pod import read_pod
from gangline.dialects.pods.templates import charged_as, with_amended_rules, with_amended_size
from gangline.errors import InputError
from gangline.model.blockers import Blocker, Gated, Inactive, Invalid, Unsupported
from gangline.model.facts import Admission, Bundle, Gang, GangKey, Late, Locality, Role, Stage

KAI_SCHEDULER, KAI_QUEUE = "kai-scheduler", "kai.scheduler/queue"

_MOST_IN_ALL = 2**31


class PodSet(Struct, frozen=True):
    """The pods that an operator makes from one template. They become one role of the gang."""

    role: str
    template: Template
    """The pod template, with the labels by which the operator tells the role."""
    count: int
    """How many of the pods run at once."""
    minimum: int | None = None
    """The fewest pods that will do, if that is fewer than `count`."""
    after: tuple[str, ...] = ()
    """The roles that must reach `stage` before these pods are made."""
    stage: Stage = Stage.READY
    in_all: int | None = None
    """The total number of pods, if more are made as these succeed."""
    is_late: bool = False
    """Whether the pods may be made at any time, whatever the other roles do."""
    is_sketch: bool = False
    """Whether the template only gives a size, and no pod is made from it."""
    is_server: bool = False
    """Whether the pods run until the job ends, though they are never restarted."""

    @property
    def needed(self) -> int:
        return self.count if self.minimum is None else min(max(0, self.minimum), self.count)


class Outline(Struct, frozen=True):
    """A job as its operator will make it: its sets of pods, and what it says of the whole."""

    sets: tuple[PodSet, ...]
    minimum: int = 0
    """The fewest pods for the whole job, if that is more than the sets' minimums add up to."""
    queue: str = ""
    priority_class: str = ""
    ends_with: tuple[str, ...] = ()
    """The job is over once these roles have succeeded. By default, once all have."""
    blocker: Blocker | None = None
    group: str = ""
    """Which of an object's gangs this is, where it has several."""
    ends_with_any: bool = False
    """Whether the success of any one role in `ends_with` ends the job."""
    enough_successes: int = 0
    """If set, the job is also over once this many pods have succeeded."""
    localities: tuple[Locality, ...] = ()
    bundles: tuple[Bundle, ...] = ()


class Outcome(NamedTuple):
    """How a job ended, and when."""

    succeeded: bool
    at: float | None
    cause: str = ""


class JobDialect(Dialect[Owner]):
    """Reads a kind of job whose operator makes the pods, and knows how to suspend it."""

    kind: ClassVar[Kind]
    role_label: ClassVar[str] = ""
    name_label: ClassVar[str] = ""
    """A label that names the job on each of its pods, if their owners may not lead to it."""
    switch: ClassVar[tuple[str, ...]] = ("spec", "suspend")
    """The path of the field that suspends a job."""
    can_be_queued: ClassVar[bool] = True
    takes_marks: ClassVar[bool] = True
    """Whether the job has pod templates that may be edited while it is suspended."""
    can_be_busy: ClassVar[bool] = False
    """Whether `is_busy` is ever true, so that a write must name the version that it is for."""

    @abstractmethod
    def outline(self, job: Owner, store: Store) -> Outline:
        """The pods that the job's operator will make. May raise InputError."""

    @abstractmethod
    def is_suspended(self, job: Owner) -> bool: ...

    @abstractmethod
    def has_stopped(self, job: Owner) -> bool:
        """Whether the job's operator has acted on the suspension."""

    @abstractmethod
    def is_over(self, job: Owner) -> bool: ...

    def outcome(self, job: Owner) -> Outcome:
        """How a job that is over or stopped has ended. Most kinds tell it in their conditions."""
        status = getattr(job, "status", None)
        conditions = status.conditions if isinstance(status, Conditions) else ()
        held = [each for each in conditions if each.status == "True"]
        failure = next((each for each in held if each.type.startswith("Fail")), None)
        times = filter(None, (parse_timestamp(each.last_transition_time) for each in held))
        return Outcome(not failure, max(times, default=None), failure.reason if failure else "")

    def trouble(self, job: Owner) -> str:
        """A sentence on what the job's status says has gone wrong, or on how it ended."""
        return ""

    def can_suspend(self, job: Owner, store: Store) -> bool:
        return True

    def is_busy(self, job: Owner) -> bool:
        """Whether the job's operator is in a step that any write to the job would make fail."""
        return False

    def switched(self, job: Owner, *, suspend: bool, pods: int = 0) -> Json:
        """The merge patch that suspends or resumes the job. `pods` is its admitted size."""
        patch: Json = {self.switch[-1]: suspend}
        for name in reversed(self.switch[:-1]):
            patch = {name: patch}
        return patch

    def role(self, pod: Metadata) -> str:
        return pod.labels.get(self.role_label, "")

    def role_in(self, job: Owner, pod: Metadata, store: Store) -> str:
        """The pod's role, for a kind whose pods do not tell it by themselves."""
        return self.role(pod)

    def name_scheduler(self, job: Owner, data: Json, scheduler: str) -> None:
        """Name the scheduler in a new job's `data`, for the pods that have no template there."""

    def counts(self, pod: Metadata) -> bool:
        """Whether the pod is in the job's gang, and not one that its operator runs apart."""
        return True

    def key(self, owner: Object) -> GangKey:
        return super().key(owner)._replace(uid=owner.metadata.uid)

    def declare(self, gang: Gang, owner: Owner, members: Collection[Member], store: Store) -> Gang:
        if self.is_over(owner):
            return replace(gang, blocker=Inactive("finished"), admission=None)
        gang = outlined(gang, self.outline(owner, store), store)
        is_off = self.is_suspended(owner) and gang.admission is not Admission.WANTED
        return replace(gang, blocker=Inactive("suspended")) if is_off else gang


def is_for_kai(job: Metadata, templates: Iterable[Template]) -> bool:
    """Whether a job was written for KAI, which starts some kinds with fewer pods than others do."""
    return KAI_QUEUE in job.labels or any(
        each.spec.scheduler_name == KAI_SCHEDULER or KAI_QUEUE in each.metadata.labels
        for each in templates
    )


def outlined(gang: Gang, outline: Outline, store: Store) -> Gang:
    """The gang with the outline's roles, minimum, queue and priority. May raise InputError."""
    subject = f"{gang.key.kind.partition('.')[0]} {gang.key.name}"
    checked_size(sum(checked_size(each.count) for each in outline.sets))
    sets = [each for each in outline.sets if each.count]
    for role, times in Counter(each.role for each in sets).items():
        if times > 1:
            raise InputError(f"two of its parts are called {role}; rename one", value=role)
    if gang.admission and not sets:
        return replace(gang, blocker=Inactive("empty"), admission=None)
    minimums = _minimums(sets, outline.minimum, is_admitted=bool(gang.admission))
    roles = []
    blocker = outline.blocker
    for each in sets:
        if not each.template.spec.containers:
            raise InputError("its pods have no containers; check the indentation")
        late = None
        sequels = max(0, min(each.in_all or 0, _MOST_IN_ALL) - each.count)
        if minimums[each.role] and (gang.admission or each.after or each.is_late or sequels):
            after = [name for name in each.after if name in minimums]
            late, problem = _late(each, gang, after, store)
            if isinstance(problem, Invalid | Unsupported):
                problem = replace(problem, subject=subject)
            blocker = blocker or problem
        if minimums[each.role]:
            roles.append(Role(each.role, minimums[each.role], late, sequels))
    gang = with_priority_class(
        in_queue(gang, outline.queue), store.priority_class(outline.priority_class)
    )
    return replace(
        gang,
        minimum=max(1, outline.minimum, sum(minimums.values())),
        roles=tuple(roles),
        blocker=blocker,
        localities=outline.localities,
        bundles=outline.bundles,
    )


def _minimums(sets: list[PodSet], total: int, *, is_admitted: bool) -> dict[str, int]:
    """Each role's minimum. Late roles make up what the pods that exist at first lack of `total`."""
    minimums = {each.role: each.needed for each in sets}
    is_late = {each.role: is_admitted or bool(each.after) for each in sets}
    short = total - sum(each.needed if is_late[each.role] else each.count for each in sets)
    for each in sorted(sets, key=lambda each: bool(each.after)):
        if short > 0 and is_late[each.role]:
            minimums[each.role] += min(short, each.count - each.needed)
            short -= each.count - each.needed
    return minimums


def _late(pods: PodSet, gang: Gang, after: list[str], store: Store) -> tuple[Late, Blocker | None]:
    """The pods that the template will become, and what would keep them from being placed."""
    key, template = gang.key, as_submitted(pods.template)
    amendment = None if pods.is_sketch else store.amendments.of(key, pods.role, template)
    meta = replace(template.metadata, name=key.name, namespace=key.namespace)
    spec = with_amended_rules(store.defaulted(template.spec, key.namespace), amendment)
    item = PodObject(metadata=meta, spec=spec)
    pod = refused_if_unserved(read_pod(item), store)
    if item.spec.resource_claims:
        pod = with_claims(pod, item, store)
    shape = with_amended_size(pod.shape, amendment)
    if gang.admission:  # As under Kueue, what a webhook adds does not count against the quota.
        shape = charged_as(shape, pod.shape.requests)
    late = Late(shape, tuple(after), pods.stage, pod.labels, pod.tenure)
    return late, None if isinstance(pod.blocker, Gated) else pod.blocker
