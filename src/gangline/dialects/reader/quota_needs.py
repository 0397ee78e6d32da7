"""What a job needs of its namespace's ResourceQuotas, if its pods wait for Gangline's word."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from gangline.dialects.core.objects import Kind, Object, Quantities, ResourceRequirements
from gangline.dialects.core.pod_objects import Container, PodSpec
from gangline.dialects.core.requests import read_floor
from gangline.dialects.core.resource_quota import (
    Amounts,
    QuotaObject,
    charge_for,
    charge_of,
    resource_of,
)
from gangline.dialects.core.store import Store
from gangline.dialects.framework.job import JobDialect, Outline, PodSet, outlined
from gangline.dialects.jobs.job import JobObject
from gangline.dialects.reader.gangs import declare
from gangline.dialects.reader.owners import ancestors, is_queued
from gangline.dialects.registry import OWNER_KINDS
from gangline.dialects.schedulers.volcano import spec as volcano
from gangline.dialects.schedulers.volcano.group import GroupObject, Volcano
from gangline.errors import InputError
from gangline.model.facts import Admission, Gang, GangKey, Role, Stage
from gangline.model.quantity import CPU, PODS


@dataclass(frozen=True, slots=True)
class Part:
    """The like pods of one role."""

    role: str
    each: Amounts
    fewest: int
    most: int


@dataclass(frozen=True, slots=True)
class Need:
    """The quota for the fewest pods that a job can run with."""

    gang: Gang
    amounts: Amounts
    keys: tuple[GangKey, ...]
    """The gang's key and, for a PodGroup that an operator has made, then its job's."""
    parts: list[Part] = field(default_factory=list)
    """The job's roles, if Gangline makes its pods itself."""
    roles: tuple[Role, ...] = ()
    """Those roles, all late, so that the job's size is known while it has no pods."""
    was_let_through: bool = False


def need_of(
    kind: Kind,
    owner: Object,
    quotas: Sequence[QuotaObject],
    store: Store,
    serves: Callable[[str], bool],
) -> Need | None:
    """None if the owner will make no pods, or makes them whatever Gangline says."""
    dialect = OWNER_KINDS[kind]
    is_group = isinstance(owner, GroupObject) and serves(Volcano.scheduler_name)
    if not (is_group or is_queued(owner, store) or _is_run_by_us(owner, store, serves)):
        return None
    gang = declare(dialect, dialect.key(owner), owner, [], store).gang
    if gang.blocker or owner.metadata.deletion_timestamp:
        return None
    try:
        if isinstance(owner, GroupObject):
            return _of_group(gang, owner, quotas, store, serves)
        is_unsubmitted = is_queued(owner, store) and not gang.admission
        if is_unsubmitted or (gang.admission is Admission.WANTED and gang.terms.refusal):
            return None
        assert isinstance(dialect, JobDialect)
        return _of_job(gang, dialect, owner, quotas, store)
    except InputError:
        return None


def times(amounts: Amounts, count: int) -> Amounts:
    return +Counter({key: amount * count for key, amount in amounts.items()})


def _is_run_by_us(job: Object | None, store: Store, serves: Callable[[str], bool]) -> bool:
    is_ours = isinstance(job, volcano.JobObject) and serves(job.spec.scheduler_name)
    return is_ours and volcano.CONTROLLER not in store.other_schedulers


def _of_job(
    gang: Gang, dialect: JobDialect[Any], job: Object, quotas: Sequence[QuotaObject], store: Store
) -> Need:
    outline = dialect.outline(job, store)
    # A queued batch Job's minimum shrinks as its work runs out.
    fewest = {"": gang.minimum} if isinstance(job, JobObject) else _fewest(outline)
    parts = []
    together: Amounts = Counter()
    afterwards: Amounts = Counter()
    for pods in outline.sets:
        each = charge_of(_as_made(pods, gang.key, store), quotas)
        part = Part(pods.role, each, fewest[pods.role], pods.count)
        parts.append(part)
        if pods.after and pods.stage is Stage.SUCCEEDED:
            afterwards |= times(part.each, part.fewest)  # A pod that has ended is not counted.
        else:
            together += times(part.each, part.fewest)
    if gang.admission:
        return Need(gang, together | afterwards, (gang.key,))
    roles = outlined(replace(gang, admission=Admission.WANTED), outline, store).roles
    return Need(gang, together | afterwards, (gang.key,), parts, roles)


def _as_made(pods: PodSet, key: GangKey, store: Store) -> PodSpec:
    """The pods' spec with its defaults, and with what webhooks add as one more container."""
    spec = store.defaulted(pods.template.spec, key.namespace)
    if not (amendment := store.amendments.of(key, pods.role, pods.template)):
        return spec
    limits = _quantities(amendment.limits)
    requests = _quantities(dict.fromkeys(limits, 0) | amendment.requests)
    sidecar = Container(resources=ResourceRequirements(requests=requests, limits=limits))
    return replace(spec, containers=(*spec.containers, sidecar))


def _quantities(amounts: dict[str, int]) -> Quantities:
    return {name: f"{max(0, n)}{'m' if name == CPU else ''}" for name, n in amounts.items()}


def _fewest(outline: Outline) -> dict[str, int]:
    """Each role's minimum, and more of the first roles until the job's own is met."""
    fewest = {each.role: each.needed for each in outline.sets}
    short = max(1, outline.minimum) - sum(fewest.values())
    for each in sorted(outline.sets, key=lambda each: bool(each.after)):
        more = max(0, min(short, each.count - each.needed))
        fewest[each.role] += more
        short -= more
    return fewest


def _of_group(
    gang: Gang,
    group: GroupObject,
    quotas: Sequence[QuotaObject],
    store: Store,
    serves: Callable[[str], bool],
) -> Need | None:
    keys = [gang.key]
    if group.status.phase == "Completed" or group.is_for_plain_pods:
        return None
    if (above := ancestors(group.metadata, store)) and (job := above[-1].job):
        top = above[-1]
        if is_queued(job, store) or _is_run_by_us(job, store, serves):
            return None  # The job's own need counts.
        is_sound = isinstance(job, top.dialect.kind.fields)
        if is_sound and (top.dialect.is_over(job) or top.dialect.is_suspended(job)):
            return None
        keys.append(top.key)
    written = group.spec.min_resources
    asked, limits = (
        {resource_of(key): each for key, each in written.items() if key.startswith(prefix)}
        for prefix in ("requests.", "limits.")
    )
    requests = dict(gang.floor) | dict(read_floor(asked)) | {PODS: gang.minimum}
    # Scopes are told from a pod, so one stands in for the whole group.
    sized = Container(resources=ResourceRequirements(requests=dict(requests), limits=limits))
    pod = PodSpec(containers=(sized,), priority_class_name=group.spec.priority_class_name)
    amounts = charge_for(requests, dict(read_floor(limits)), (q for q in quotas if q.covers(pod)))
    return Need(gang, amounts, tuple(keys), was_let_through=group.status.phase == "Inqueue")
