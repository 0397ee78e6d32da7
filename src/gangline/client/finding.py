"""Finds a job of any kind by its name, with no rights beyond its namespace."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from gangline.dialects.core.kind_names import is_called
from gangline.dialects.core.objects import Kind, Malformed, Object
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.resource_quota import RESOURCE_QUOTA
from gangline.dialects.core.store import Store, keep_quiet
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.pods.pod import read_pod
from gangline.dialects.reader.outcomes import ending_of_job, ending_of_pods
from gangline.dialects.reader.owners import ancestors, is_child
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS, OWNER_KINDS
from gangline.errors import InputError, NotFoundError
from gangline.kube.client import Client
from gangline.live.watch.lists import Listing, list_kinds
from gangline.model.facts import Admission, Gang, GangKey, Pod
from gangline.model.start_conditions import JobEnding

_OWNERS = tuple(OWNER_KINDS)
_REPLICATED = dict.fromkeys(("deploy", "deployment", "replicaset", "rs"), "ReplicaSet")
_REPLICATED |= dict.fromkeys(("statefulset", "sts"), "StatefulSet")


@dataclass(frozen=True, slots=True)
class Found:
    """A job that was found by name, with its objects and pods."""

    name: str
    objects: list[Object]
    """The object that was named, then the one that declares its gang, then the gang's pods."""
    pods: list[PodObject]
    gang: GangKey | None
    dialect: JobDialect[Any] | None = None
    """The dialect of the named object, if that is a job."""
    awaits_admission: bool = False
    kind: Kind = POD
    """The kind of the named object."""
    named: list[PodObject] = field(default_factory=list)
    """The pods that the name stands for, without the rest of their gang."""
    namesakes: tuple[Kind, ...] = ()
    """Each kind that has a job of this name."""
    store: Store = field(default_factory=Store)

    @property
    def waits(self) -> bool:
        return self.awaits_admission or bool(self.waiting)

    @property
    def is_over(self) -> bool:
        return self.ending is not None

    @property
    def ending(self) -> JobEnding | None:
        """How the job has ended, or None if it has not."""
        if self.dialect:
            return ending_of_job(self.dialect, self.objects[0])
        # The pods of a group may belong to jobs, which make them again if they fail.
        members = (pod for pod in self.named if pod.metadata.name != self.name)
        tops = (above[-1] for pod in members if (above := ancestors(pod.metadata, self.store)))
        if not (endings := {ending_of_job(top.dialect, top.job) for top in tops if top.job}):
            return ending_of_pods([*map(read_pod, self.named)])
        if JobEnding.FAILED in endings:
            return JobEnding.FAILED
        return None if None in endings else JobEnding.SUCCEEDED

    @property
    def waiting(self) -> list[PodObject]:
        """The pods that have no node yet, and are not being deleted."""
        pending = (pod for pod in self.pods if pod.status.phase == "Pending")
        return [p for p in pending if not p.spec.node_name and not p.metadata.deletion_timestamp]


async def list_namespace(client: Client, namespace: str) -> Listing:
    return await list_kinds(client, (*_OWNERS, RESOURCE_QUOTA, POD), namespace, needed=POD)


async def find(client: Client, namespace: str, text: str) -> Found:
    """Look up NAME or KIND/NAME as a job, a group, a gang or a pod. Raises NotFoundError."""
    sort, _, name = text.rpartition("/")
    if not name.strip():
        raise InputError("the name of the job is empty")
    sort = sort.lower()
    kinds = [kind for kind in (*_OWNERS, POD) if is_called(kind, sort)]
    if not kinds and sort not in ("gang", *_REPLICATED):
        raise InputError(
            f"{sort!r} is not a kind of job; use job, rayjob, pod or the like, or just the name"
        )
    listed = await list_namespace(client, namespace)
    reader = Reader(report=keep_quiet)
    for kind, items in listed.items():
        for each in items:
            reader.update(kind, each)
    facts = reader.take()
    gangs = {fact.uid: fact.gang for fact in facts if isinstance(fact, Pod) and fact.gang}
    # An operator's job and the group or Job that it makes may have one name.
    found = [(kind, item) for kind in kinds for item in listed[kind] if item.metadata.name == name]
    kind, item = min(found, key=lambda each: _preference(*each), default=(POD, None))
    named = [item] if item else []
    dialect = OWNER_KINDS.get(kind)
    pods = [each for each in listed[POD] if isinstance(each, PodObject)]
    own = [
        pod
        for pod in pods
        if (item and item.metadata.uid in _owners(pod, reader))
        or ((key := gangs[pod.metadata.uid]).name == name and sort in ("", key.kind.lower()))
        or (DIALECTS[key.kind].kind in kinds and key.name == name)
        or (not item and _controller_name(pod) == name and _is_made_by(pod, sort))
    ]
    if not named and not own:
        raise NotFoundError(f"there is no job {text} in namespace {namespace}; check -n")
    is_job = isinstance(dialect, JobDialect) and not isinstance(item, Malformed)
    job = Found(
        name, named, own, None, dialect if is_job and isinstance(dialect, JobDialect) else None
    )
    tops = [
        each
        for each in found
        if isinstance(OWNER_KINDS.get(each[0]), JobDialect) and not is_child(each[1].metadata)
    ]
    job = dataclasses.replace(
        job, kind=kind, named=own, namesakes=tuple(k for k, _ in tops), store=reader.store
    )
    if item and dialect:
        key = dialect.key(item)
        declared = {fact.key: fact for fact in facts if isinstance(fact, Gang)}
        is_wanted = key in declared and declared[key].admission is Admission.WANTED
        if is_wanted or (not own and reader.quota_gate.has_say_over(key)):
            return dataclasses.replace(job, gang=key, awaits_admission=True)
    if not own:
        return job
    gang = gangs[(job.waiting or own)[0].metadata.uid]
    members = [pod for pod in pods if gangs[pod.metadata.uid] == gang]
    objects = [*named, *filter(None, [reader.owner(gang)]), *members]
    return dataclasses.replace(
        job, objects=objects, pods=own if len(own) > 1 else members, gang=gang
    )


async def find_one(client: Client, namespace: str, text: str) -> Found:
    """Like `find`, for a command that changes the job, and so must not guess between kinds."""
    job = await find(client, namespace, text)
    if len(job.namesakes) > 1:
        choices = " or ".join(f"{k.name.lower()}.{k.group}/{job.name}" for k in job.namesakes)
        raise InputError(f"{text} is the name of several jobs; say {choices}")
    return job


def _preference(kind: Kind, item: Object) -> tuple[bool, bool]:
    """A sort key for objects of one name: first those with no controller, and then jobs."""
    return bool(item.metadata.controller), not isinstance(OWNER_KINDS.get(kind), JobDialect)


def _owners(pod: PodObject, reader: Reader) -> list[str]:
    return [pod.metadata.uid, *(each.key.uid for each in ancestors(pod.metadata, reader.store))]


def _controller_name(pod: PodObject) -> str:
    """The name of the pod's controller. A ReplicaSet's loses its hash, to give its Deployment's."""
    owner, suffix = pod.metadata.controller, pod.metadata.labels.get("pod-template-hash")
    return owner.name.removesuffix(f"-{suffix}") if owner else ""


def _is_made_by(pod: PodObject, sort: str) -> bool:
    owner = pod.metadata.controller
    return not sort or bool(owner and owner.kind == _REPLICATED.get(sort))
