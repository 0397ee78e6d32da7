"""Which gang a pod belongs to. Only the top job above it counts, so nothing is charged twice."""

from typing import Any, NamedTuple

from gangline.dialects.core.limits import LONGEST_NAME, shortened
from gangline.dialects.core.objects import Kind, Malformed, Metadata, Object
from gangline.dialects.core.store import Name, Store
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.jobs.job import JOB
from gangline.dialects.native.pods import Lone
from gangline.dialects.registry import DIALECTS, GROUPS, JOB_KINDS, JOB_LABELS, JOBS
from gangline.dialects.schedulers.kueue.labels import PARENT_WORKLOAD, local_queue_of, parent_names
from gangline.dialects.schedulers.workload_api import with_group
from gangline.errors import InputError
from gangline.model.facts import GangKey

_MOST_LEVELS = 10
_NEVER_QUEUED = tuple(each.kind.fields for each in JOBS if not each.can_be_queued)


class Ancestor(NamedTuple):
    """A job in the chain of owners above a pod or another job."""

    dialect: JobDialect[Any]
    key: GangKey
    job: Object | None
    """The job's object, or None if it has not been seen or is gone."""


class Belonging(NamedTuple):
    """The gang and role that a pod is in, and the jobs above it, nearest first."""

    key: GangKey
    role: str
    ancestors: list[Ancestor]

    def sources(self, pod: Metadata) -> list[tuple[Kind, Name]]:
        """The jobs above the pod, and those that would be if they existed."""
        found = [(each.dialect.kind, (pod.namespace, each.key.name)) for each in self.ancestors]
        top = next((each.job.metadata for each in reversed(self.ancestors) if each.job), pod)
        for label, dialect in JOB_LABELS.items():
            if label in top.labels:
                found.append((dialect.kind, (pod.namespace, top.labels[label])))
        if PARENT_WORKLOAD in top.annotations:
            for kind in (dialect.kind for dialect in JOBS):
                found += ((kind, (pod.namespace, name)) for name in parent_names(top, kind))
        return found

    def is_cut_off_from(self, gang: GangKey) -> bool:
        """Whether the pod no longer leads to its gang because a job above it is being deleted.

        If that gang's job is still on the way up, the missing job has just not been seen yet.
        """
        if not self.ancestors:  # A label, unlike an owner, leads nowhere once its job is gone.
            return any(each.name == gang.kind for each in JOB_LABELS.values())
        is_below = any(each.key == gang for each in self.ancestors[:-1])
        return not self.ancestors[-1].job and not is_below


def ancestors(meta: Metadata, store: Store) -> list[Ancestor]:
    """The jobs above an object, nearest first."""
    found: list[Ancestor] = []
    while len(found) < _MOST_LEVELS and (parent := _parent(meta, store)):
        found.append(parent)
        if not parent.job:
            break
        meta = parent.job.metadata
    return found


def is_child(meta: Metadata) -> bool:
    owner = meta.controller
    names_job = PARENT_WORKLOAD in meta.annotations or any(key in meta.labels for key in JOB_LABELS)
    return names_job or bool(owner and owner.type in JOB_KINDS)


def is_busy(kind: Kind, item: Object) -> bool:
    """Whether the object is a job that must not be written to just now, if that can wait."""
    dialect = JOB_KINDS.get((kind.group, kind.name))
    return bool(dialect and not isinstance(item, Malformed) and dialect.is_busy(item))


def is_queued(job: Object | None, store: Store) -> bool:
    """Whether the job is in a LocalQueue, and so makes no pods until it is admitted."""
    is_labelled = job and local_queue_of(job.metadata, store)
    return bool(
        job and is_labelled and not is_child(job.metadata) and not isinstance(job, _NEVER_QUEUED)
    )


class Owners:
    """Finds each pod's gang. It remembers, by UID, the jobs whose pod groups are a user's own."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._grouped_by_hand: dict[str, bool] = {}

    def forget(self, uid: str) -> None:
        self._grouped_by_hand.pop(uid, None)

    def find(self, pod: Metadata) -> Belonging:
        above = ancestors(pod, self._store)
        group = named_group(pod)
        if not all(each.dialect.counts(pod) for each in above):
            above, group = [], None
        if above and self._is_in(top := above[-1], names_group=bool(group)):
            role = top.dialect.role(pod)
            if top.job and not isinstance(top.job, Malformed):
                role = top.dialect.role_in(top.job, pod, self._store)
            return Belonging(top.key, shortened(role), above)
        key, role = group or (Lone().key(Object(metadata=pod)), "")
        dialect = DIALECTS[key.kind]
        if group and (kind := dialect.kind):
            owner = self._store.get(kind, (key.namespace, dialect.owner_name(key)), kind.fields)
            role = (owner and dialect.part(owner, pod)) or role
        return Belonging(key, role, above)

    def _is_in(self, top: Ancestor, *, names_group: bool) -> bool:
        """Whether the top job is a pod's gang, rather than the pod group that its pods name.

        A group that an operator makes knows less than its job does. A user's own group is honoured,
        unless the job is queued. The pods that such a group leaves out are then on their own.
        """
        if not top.job or isinstance(top.job, Malformed):
            return not names_group
        if is_queued(top.job, self._store):
            return True
        if top.dialect.kind is JOB:
            return not names_group
        if top.key.uid not in self._grouped_by_hand:
            try:
                templates = [s.template for s in top.dialect.outline(top.job, self._store).sets]
            except InputError:
                return not names_group
            named = (named_group(with_group(each.metadata, each.spec)) for each in templates)
            self._grouped_by_hand[top.key.uid] = any(named)
        return not self._grouped_by_hand[top.key.uid]


def named_group(pod: Metadata) -> tuple[GangKey, str] | None:
    for dialect in GROUPS:
        if found := dialect.join(pod):
            key, role = found
            if len(key.name) > LONGEST_NAME:
                key = key._replace(name=shortened(key.name))
            return key, shortened(role)
    return None


def _may_be_made_by(job: Metadata, meta: Metadata) -> bool:
    """An object that is older than the job is left over from an earlier job of that name."""
    return job.uid != meta.uid and not (meta.creation_timestamp and meta.created < job.created)


def _parent(meta: Metadata, store: Store) -> Ancestor | None:
    owner = meta.controller
    if owner and (dialect := JOB_KINDS.get(owner.type)):
        job = store.get(dialect.kind, (meta.namespace, owner.name), Object)
        key = GangKey(meta.namespace, shortened(owner.name), dialect.name, shortened(owner.uid))
        return Ancestor(dialect, key, job if job and job.metadata.uid == owner.uid else None)
    for label, dialect in JOB_LABELS.items():
        if label in meta.labels:
            job = store.get(dialect.kind, (meta.namespace, meta.labels[label]), Object)
            if job and _may_be_made_by(job.metadata, meta):
                return Ancestor(dialect, dialect.key(job), job)
    if PARENT_WORKLOAD not in meta.annotations:
        return None
    for dialect in JOBS:
        for name in parent_names(meta, dialect.kind):
            job = store.get(dialect.kind, (meta.namespace, name), Object)
            if job and job.metadata.uid != meta.uid:
                return Ancestor(dialect, dialect.key(job), job)
    return None
