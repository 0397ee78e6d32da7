"""Which gangs have a Workload of Kueue's, and what that says of each kind of job."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.apps import STATEFUL_SET
from gangline.dialects.core.objects import Kind, Malformed, Metadata, Object
from gangline.dialects.core.pod_objects import POD, PodObject, Template
from gangline.dialects.core.store import Store
from gangline.dialects.framework.convention import JobMetadata
from gangline.dialects.framework.group import Dialect, Member, current, eldest
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.jobs.job import JobObject, fewest_pods, whole_parallelism
from gangline.dialects.jobs.leader_worker_set import SetObject, group_outline
from gangline.dialects.native.pods import Lone
from gangline.dialects.pods.marks import as_submitted
from gangline.dialects.reader.owners import is_queued
from gangline.dialects.registry import JOB_KINDS
from gangline.dialects.schedulers.kueue.labels import FAST, QUEUE_NAME, SIZE, stateful_set_of
from gangline.dialects.schedulers.kueue.objects import CONTROLLER, PREFIX
from gangline.dialects.schedulers.kueue.pods import role_hash
from gangline.dialects.schedulers.kueue.workload import (
    JOB_UID,
    MAIN,
    PREBUILT,
    QueuedJob,
    WorkloadObject,
    workload_name,
)
from gangline.dialects.schedulers.kueue.workload_spec import Part, pod_set_name
from gangline.dialects.schedulers.kueue.workload_status import Ending
from gangline.errors import InputError
from gangline.model.facts import Gang, GangKey, Stage

# The other owners whose pods we place, or whose Workload is a variant of another.
_OTHER_OWNERS = ("LeaderWorkerSet", "Pod", "RayService", "StatefulSet", "Workload")


class Source(NamedTuple):
    """An object that holds the whole of some pod templates, with each as it was decoded."""

    kind: Kind
    item: Object
    templates: Sequence[Template] = ()
    """If empty, the object is a pod or has just one template."""


class Layout(NamedTuple):
    """A job's pod sets, where their templates are, and how the job has ended if it has."""

    parts: Sequence[Part]
    sources: Sequence[Source]
    ending: Ending | None = None
    is_complete: bool = True
    """False if the sets are not known, as when a group lacks pods or a job declares none."""

    @property
    def digest(self) -> str:
        """Changes when the Workload's pod sets must."""
        templates = [
            as_submitted(each).spec for source in self.sources for each in source.templates
        ]
        sizes = sorted((part.name, part.count) for part in self.parts)
        return sha256(msgspec.json.encode((sizes, templates), order="sorted")).hexdigest()[:12]


def is_alone(workload: Object | None, store: Store) -> bool:
    """Whether this is a Workload that wants quota, and is not for a job of ours."""
    if not isinstance(workload, WorkloadObject) or CONTROLLER in store.other_schedulers:
        return False
    meta = workload.metadata
    if not store.has_workloads or meta.deletion_timestamp or workload.status.is_("Finished"):
        return False
    if not meta.owner_references:
        return JOB_UID not in meta.labels and PREFIX + "is-group-workload" not in meta.annotations
    return not any(e.type in JOB_KINDS or e.kind in _OTHER_OWNERS for e in meta.owner_references)


def queued_job(
    dialect: Dialect[Any],
    gang: Gang,
    owner: Object | None,
    members: Collection[Member],
    metadata: JobMetadata,
    store: Store,
) -> QueuedJob | None:
    """The gang as Kueue would see it. None unless it is in a LocalQueue that is ours to serve."""
    key, local_queue = gang.key, metadata.labels.get(QUEUE_NAME)
    if not local_queue or CONTROLLER in store.other_schedulers:
        return None
    kind, meta = None, Metadata(namespace=key.namespace, name=key.name)
    if owner and (isinstance(owner, SetObject) or is_queued(owner, store)):
        kind, meta = dialect.kind, owner.metadata
    elif isinstance(dialect, JobDialect) or not members:
        return None
    elif found := stateful_set_of((first := eldest(current(members))).meta):
        kind, meta = STATEFUL_SET, Metadata(namespace=key.namespace, name=found.name, uid=found.uid)
    elif key.kind == Lone.name:
        kind, meta = POD, first.meta
    name = workload_name(kind, key.name, meta.uid) if kind else key.name
    return QueuedJob(
        key.namespace,
        metadata.get(PREBUILT) or name,
        local_queue,
        kind,
        meta,
        metadata.labels,
        metadata.annotations,
        metadata.priority_class,
        gang.priority,
    )


def layout_of(
    dialect: Dialect[Any], key: GangKey, owner: Object | None, members: list[Member], store: Store
) -> Layout:
    """May raise InputError, for a job that has a blocker which says the same."""
    if isinstance(owner, Malformed):
        raise InputError(owner.problem)
    if isinstance(owner, WorkloadObject):
        return Layout([Part(e.name, e.count, (e.name,)) for e in owner.spec.pod_sets], ())
    if owner and isinstance(dialect, JobDialect):
        return _of_job(dialect, owner, members, store)
    if isinstance(owner, SetObject) and dialect.kind:
        leader, worker = group_outline(owner, key.name.rpartition("-")[2]).sets
        if not owner.spec.leader_worker_template.leader_template:
            all_alike = Part(MAIN, worker.count + 1, (leader.role, worker.role))
            return Layout([all_alike], [Source(dialect.kind, owner, [worker.template])])
        parts = [Part(each.role, each.count, (each.role,)) for each in (leader, worker)]
        return Layout(parts, [Source(dialect.kind, owner, [leader.template, worker.template])])
    return _of_pods(key, members)


def pod_set_of(job: QueuedJob, owner: Object | None, role: str, pod: PodObject) -> str:
    """The name of the set that a pod is in."""
    if not job.kind:
        return pod_set_name(role_hash(pod.metadata, pod.spec))
    is_alike = (
        isinstance(owner, SetObject) and not owner.spec.leader_worker_template.leader_template
    )
    return MAIN if is_alike or job.kind is POD else pod_set_name(role)


def _of_job(dialect: JobDialect[Any], job: Object, members: list[Member], store: Store) -> Layout:
    sets = dialect.outline(job, store).sets
    done = Counter(each.pod.role for each in members if each.pod.stage is Stage.SUCCEEDED)
    parts = []
    for each in sets:
        count, fewest, succeeded = each.count, None, done[each.role]
        if isinstance(job, JobObject):
            count = (
                whole_parallelism(job) if keys.PARALLELISM in job.metadata.annotations else count
            )
            succeeded = job.status.succeeded
            fewest = fewest_pods(job, count) or None
        sequels = max(0, (each.in_all or count) - count)
        name = pod_set_name(each.role)
        parts.append(
            Part(name, count, (each.role,), frozenset(), fewest, max(0, succeeded - sequels))
        )
    ending = None
    if dialect.is_over(job):
        outcome = dialect.outcome(job)
        word = "Succeeded" if outcome.succeeded else "Failed"
        ending = Ending(
            word, _last_word(job) or dialect.trouble(job) or f"The job has {word.lower()}"
        )
    source = Source(dialect.kind, job, [each.template for each in sets])
    return Layout(parts, [source], ending, is_complete=bool(sets))


def _last_word(job: Object) -> str:
    """The message of the job's latest condition that holds."""
    conditions = getattr(getattr(job, "status", None), "conditions", ())
    return next((each.message for each in reversed(conditions) if each.status == "True"), "")


def _of_pods(key: GangKey, members: list[Member]) -> Layout:
    """The sets of a lone pod, a StatefulSet or a group. A failed pod is in none."""
    if not members:
        return Layout((), (), is_complete=False)
    counted = [m for m in members if m.pod.stage is not Stage.FAILED and not m.pod.terminating]
    first = eldest(counted or members)
    notes = first.meta.annotations
    declared = notes.get(SIZE) or notes.get(keys.MIN_PODS, "")
    size = int(declared) if declared.isdecimal() and key.kind != Lone.name else max(1, len(counted))
    if owner := stateful_set_of(first.meta):
        meta = Metadata(namespace=key.namespace, name=owner.name, uid=owner.uid)
        return Layout([Part(MAIN, size)], [Source(STATEFUL_SET, Object(metadata=meta))])
    sets: defaultdict[str, list[Member]] = defaultdict(list)
    for each in sorted(
        counted or members, key=lambda member: (member.pod.created, member.pod.name)
    ):
        name = MAIN if key.kind == Lone.name else pod_set_name(role_hash(each.meta, each.spec))
        sets[name].append(each)
    is_fast = FAST in notes and len(sets) == 1
    parts = [
        Part(
            name,
            size if is_fast else len(own),
            tuple({each.pod.role for each in own}),
            frozenset(each.pod.uid for each in own),
            succeeded=sum(each.pod.stage is Stage.SUCCEEDED for each in own),
        )
        for name, own in sets.items()
    ]
    sources = [Source(POD, Object(metadata=own[0].meta)) for own in sets.values()]
    ending = _ending_of(key, members, size)
    return Layout(parts, sources, ending, is_fast or len(counted) >= size or bool(ending))


def _ending_of(key: GangKey, members: list[Member], size: int) -> Ending | None:
    """A group is over once all have succeeded, or once none runs and one may not be replaced."""
    if not all(each.pod.finished for each in members):
        return None
    succeeded = sum(each.pod.stage is Stage.SUCCEEDED for each in members)
    message = f"{succeeded:,} of {size:,} pods succeeded"
    if succeeded >= size:
        return Ending("Succeeded", message)
    is_final = any(
        m.meta.annotations.get(PREFIX + "retriable-in-group") == "false" for m in members
    )
    return Ending("Failed", message) if is_final or key.kind == Lone.name else None
