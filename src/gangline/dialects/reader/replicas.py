"""Reads a Deployment's or StatefulSet's pod by what its owner says now.

A pod keeps the labels that it was made with, and its template keeps what the webhook copied there
when the owner was created. Both go out of date when the owner is scaled or edited.
"""

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.apps import DEPLOYMENT, STATEFUL_SET, ReplicasObject
from gangline.dialects.core.objects import Kind, Metadata, Object
from gangline.dialects.core.store import Name, Store
from gangline.dialects.framework.group import Member
from gangline.dialects.framework.terms import raw_terms_of
from gangline.dialects.jobs.job import VOLCANO_MINIMUM
from gangline.dialects.jobs.leader_worker_set import LeaderWorkerSet
from gangline.dialects.reader.owners import named_group
from gangline.dialects.schedulers.kueue import labels as kueue
from gangline.model.facts import GangKey

LABELS = ("kai.scheduler/queue", "kai.scheduler/preemptibility", "priorityClassName")
ANNOTATIONS = (VOLCANO_MINIMUM, "scheduling.volcano.sh/queue-name")
"""The annotations that an owner passes on to its pods, as it does `LABELS`."""

_KUEUE_LABELS = (kueue.QUEUE_NAME, kueue.PRIORITY_CLASS)
_FROM_TEMPLATE = (
    *LABELS,
    *ANNOTATIONS,
    *_KUEUE_LABELS,
    *(keys.QUEUE, keys.MIN_PODS, kueue.SIZE, "volcano.sh/queue-name"),
    *("yunikorn.apache.org/queue", "queue"),
)
REVISION = "pod-template-hash"
_OF_STATEFUL_SET = "statefulset.kubernetes.io/pod-name"
_GROUPS = LeaderWorkerSet()
FOLLOWED = frozenset(_FROM_TEMPLATE)
"""The keys of a template whose edit reaches the pods that run."""


def passed_on(owner: Metadata, size: int, *, for_kueue: bool) -> Metadata:
    """The labels and annotations that the owner gives its pods. Only a StatefulSet has a `size`."""
    wanted = (*LABELS, *_KUEUE_LABELS) if for_kueue else LABELS
    labels = {key: owner.labels[key] for key in wanted if key in owner.labels}
    notes = {key: owner.annotations[key] for key in ANNOTATIONS if key in owner.annotations}
    if minimum := notes.pop(VOLCANO_MINIMUM, None):
        labels[keys.GANG] = owner.name[:63].rstrip("-.")
        notes[keys.MIN_PODS] = minimum
    if for_kueue and size:
        # A StatefulSet's pods may come one at a time, each once the last is ready.
        notes |= {kueue.GROUP: owner.name, kueue.SIZE: str(size), kueue.FAST: "true"}
    return Metadata(labels=labels, annotations=notes)


def source_of(pod: Metadata) -> tuple[Kind, Name] | None:
    """The Deployment or StatefulSet that makes the pod, whether or not it has been seen."""
    owner = pod.controller
    if not owner or owner.api_version != "apps/v1" or _GROUPS.join(pod):
        return None  # A LeaderWorkerSet's pods follow it, and not the StatefulSets that it makes.
    if owner.kind == STATEFUL_SET.name:
        return STATEFUL_SET, (pod.namespace, owner.name)
    if owner.kind == "ReplicaSet" and REVISION in pod.labels:
        return DEPLOYMENT, (pod.namespace, owner.name.removesuffix(f"-{pod.labels[REVISION]}"))
    return None


def owner_of(pod: Metadata, store: Store) -> ReplicasObject | None:
    source = source_of(pod)
    return store.get(*source, ReplicasObject) if source else None


def followed(member: Member, store: Store) -> Member:
    """The member with the queue, size, minimum and age of its owner. Others are left alone."""
    made = member.as_made or member.meta
    meta, submitted = made, member.pod.created
    if owner := owner_of(made, store):
        meta, submitted = _as_owner_says(made, owner, store), owner.metadata.created
    elif _OF_STATEFUL_SET in made.labels and not made.controller and kueue.FAST in made.annotations:
        # Nothing will make the rest of a deleted StatefulSet's pods, so none is waited for.
        meta = _with(made, Metadata(annotations={kueue.SIZE: "1"}))
    elif not member.as_made:
        return member
    old = member.raw_terms
    raw_terms = raw_terms_of(meta, old.priority_class, old.never_preempts)
    return member._replace(meta=meta, as_made=made, submitted=submitted, raw_terms=raw_terms)


def replicas_for(gang: GangKey | None, pod: Metadata, store: Store) -> int:
    """How many pods the pod's owner now wants in this gang or, with None, each in its own."""
    owner = owner_of(pod, store)
    if not owner or owner.metadata.deletion_timestamp:
        return 0
    template = replace(
        owner.spec.template.metadata, namespace=pod.namespace, owner_references=pod.owner_references
    )
    return owner.spec.replicas if _gang_of(_as_owner_says(template, owner, store)) == gang else 0


def what_pods_follow(owner: Object | None) -> object:
    """The parts of a Deployment or StatefulSet that its pods are read by. Its status is not one."""
    if not isinstance(owner, ReplicasObject):
        return None
    return replace(owner.metadata, resource_version=""), owner.spec


def _as_owner_says(pod: Metadata, owner: ReplicasObject, store: Store) -> Metadata:
    meta, template = owner.metadata, owner.spec.template.metadata
    is_set = bool(pod.controller and pod.controller.kind == STATEFUL_SET.name)
    size = max(1, owner.spec.replicas) if is_set else 0
    given = passed_on(meta, size, for_kueue=bool(kueue.local_queue_of(meta, store)))
    if size and pod.annotations.get(kueue.GROUP) == meta.name and kueue.FAST in pod.annotations:
        given.annotations[kueue.SIZE] = str(size)  # The owner may have lost its queue's label.
    # A template that names another gang speaks for that gang's pods alone.
    if _gang_of(_with(replace(template, namespace=pod.namespace), given)) in (
        None,
        _gang_of(_with(pod, given)),
    ):
        labels, notes = (
            {key: part[key] for key in _FROM_TEMPLATE if key in part}
            for part in (template.labels, template.annotations)
        )
        pod = _with(pod, Metadata(labels=labels, annotations=notes))
    return _with(pod, given)


def _gang_of(pod: Metadata) -> GangKey | None:
    return found[0] if (found := named_group(pod)) else None


def _with(meta: Metadata, more: Metadata) -> Metadata:
    labels, notes = meta.labels | more.labels, meta.annotations | more.annotations
    return replace(meta, labels=labels, annotations=notes)
