"""Manifests in a simulation: a stand-in for the controllers that make and end their pods."""

import math
from datetime import timedelta

from msgspec.structs import replace

from gangline.dialects.batch import JOB, JobObject
from gangline.dialects.fake import lifetime
from gangline.dialects.objects import (
    CLAIM,
    NAMESPACE,
    POD,
    VOLUME,
    ClaimObject,
    ClaimStatus,
    Condition,
    Metadata,
    Object,
    OwnerReference,
    PodObject,
    PodStatus,
    VolumeObject,
)
from gangline.dialects.reader import DIALECTS, Reader
from gangline.inputs.documents import Document
from gangline.model.decisions import Placement
from gangline.model.facts import Fact, Gang, Pod
from gangline.model.reasons import Invalid
from gangline.sim.simulation import Outcome
from gangline.sim.workloads import Contents, Workload

_READY = PodStatus(phase="Running", conditions=(Condition(type="Ready", status="True"),))
_FAILED = Condition(type="Failed", status="True")


class Manifests:
    """Everything is applied at time 0, and read by the same dialects as in `serve`."""

    submitted = 0.0

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._reader = Reader()
        self._pods: dict[str, tuple[PodObject, Workload]] = {}
        for namespace in {workload.owner.metadata.namespace for workload in contents.workloads}:
            self._add_namespace(Object(metadata=Metadata(name=namespace)))
        for kind, item in contents.objects:
            if isinstance(item, ClaimObject):
                self._provision(item)
            elif kind is NAMESPACE:
                self._add_namespace(item)
            else:
                self._reader.update(kind, item)
        for workload in contents.workloads:
            for _ in range(workload.at_once):
                self._make_pod(workload, 0.0)
        self._deadlines = {
            job.metadata.uid: (job.spec.active_deadline_seconds, workload)
            for workload in contents.workloads
            if isinstance(job := workload.owner, JobObject) and job.spec.active_deadline_seconds
        }
        self._unsent = self._reader.take()
        for fact in self._unsent:
            # What `serve` reports on the object is, in a file, an error with a line.
            if isinstance(fact, Pod | Gang) and isinstance(fact.blocker, Invalid):
                raise self._blame(fact).error(fact.blocker.problem, fact.blocker.value)

    def changes(self) -> list[Fact]:
        facts, self._unsent = self._unsent + self._reader.take(), []
        return facts

    def start(self, placement: Placement) -> float:
        pod, workload = self._pods[placement.pod.uid]
        spec = replace(pod.spec, node_name=placement.node)
        self._put(replace(pod, spec=spec, status=_READY), workload)
        return min(lifetime(pod).seconds, spec.active_deadline_seconds or math.inf)

    def end(self, pod: Pod, now: float, outcome: Outcome) -> None:
        item, workload = self._pods[pod.uid]
        if outcome is Outcome.FINISHED:
            self._put(replace(item, status=PodStatus(phase="Succeeded")), workload)
        else:
            self._pods[pod.uid] = replace(item, status=PodStatus(phase="Failed")), workload
            self._reader.delete(POD, (pod.namespace, pod.name), pod.uid)
        owner = workload.owner
        if isinstance(owner, PodObject) or (isinstance(owner, JobObject) and owner.is_("Failed")):
            return
        workload.made_again += outcome is Outcome.EVICTED
        if isinstance(owner, JobObject):
            succeeded = owner.status.succeeded + (outcome is Outcome.FINISHED)
            workload.owner = replace(owner, status=replace(owner.status, succeeded=succeeded))
            self._reader.update(JOB, workload.owner)
            if succeeded == workload.in_all:
                self._deadlines.pop(owner.metadata.uid, None)
        # A Job that runs out of time stays suspended, but a sweep loses just that pod.
        is_over = outcome is Outcome.OUT_OF_TIME and pod.gang and pod.gang.uid != pod.uid
        if not is_over and workload.made < workload.in_all + workload.made_again:
            self._make_pod(workload, now)

    @property
    def deadline(self) -> float:
        return min((seconds for seconds, _ in self._deadlines.values()), default=math.inf)

    def expire(self, now: float) -> list[str]:
        """A Job's deadline runs while its pods wait, too."""
        running = []
        for uid, (seconds, workload) in list(self._deadlines.items()):
            if seconds <= now and isinstance(job := workload.owner, JobObject):
                del self._deadlines[uid]
                workload.owner = replace(job, status=replace(job.status, conditions=(_FAILED,)))
                self._reader.update(JOB, workload.owner)
                for pod, _ in (self._pods[f"{uid}.{index}"] for index in range(workload.made)):
                    if pod.status is _READY:
                        running.append(pod.metadata.uid)
                    elif not pod.spec.node_name:
                        self._put(replace(pod, status=PodStatus(phase="Failed")), workload)
        return running

    def gang_name(self, pod: Pod) -> str:
        assert pod.gang
        return _qualified(pod.namespace, pod.gang.name)

    def job_name(self, pod: Pod) -> str:
        assert pod.gang
        alone = pod.gang.uid == pod.uid
        name = self._pods[pod.uid][1].owner.metadata.name if alone else pod.gang.name
        return _qualified(pod.namespace, name)

    def _make_pod(self, workload: Workload, now: float) -> None:
        owner, template, index = workload.owner.metadata, workload.template, workload.made
        assert owner.creation_timestamp
        workload.made += 1
        meta = replace(
            template.metadata,
            name=owner.name if isinstance(workload.owner, PodObject) else f"{owner.name}-{index}",
            namespace=owner.namespace,
            uid=f"{owner.uid}.{index}",
            creation_timestamp=owner.creation_timestamp + timedelta(seconds=now),
            deletion_timestamp=None,
            owner_references=(),
        )
        if isinstance(workload.owner, JobObject):
            labels = {"job-name": owner.name, "controller-uid": owner.uid}
            labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
            reference = OwnerReference(
                api_version="batch/v1", kind="Job", name=owner.name, uid=owner.uid, controller=True
            )
            meta = replace(meta, labels=meta.labels | labels, owner_references=(reference,))
        for volume in template.spec.volumes:
            if volume.ephemeral:
                claim = Metadata(name=f"{meta.name}-{volume.name}", namespace=meta.namespace)
                self._provision(ClaimObject(metadata=claim))
        self._put(PodObject(metadata=meta, spec=template.spec), workload)

    def _put(self, pod: PodObject, workload: Workload) -> None:
        self._pods[pod.metadata.uid] = pod, workload
        self._reader.update(POD, pod)

    def _add_namespace(self, item: Object) -> None:
        labels = item.metadata.labels | {"kubernetes.io/metadata.name": item.metadata.name}
        self._reader.update(NAMESPACE, Object(metadata=replace(item.metadata, labels=labels)))

    def _provision(self, claim: ClaimObject) -> None:
        """Bind the claim: to the volume that it names, or to one that every node can reach."""
        volume = claim.spec.volume_name or f"{claim.metadata.namespace}/{claim.metadata.name}"
        if not self._reader.store.get(VOLUME, ("", volume), VolumeObject):
            self._reader.update(VOLUME, VolumeObject(metadata=Metadata(name=volume)))
        spec = replace(claim.spec, volume_name=volume)
        self._reader.update(CLAIM, replace(claim, spec=spec, status=ClaimStatus(phase="Bound")))

    def _blame(self, fact: Pod | Gang) -> Document:
        if isinstance(fact, Pod):
            return self._pods[fact.uid][1].document
        key = fact.key
        if kind := DIALECTS[key.kind].kind:
            return self._contents.documents[kind.api_version, kind.name, key.namespace, key.name]
        return next(self._blame(f) for f in self._unsent if isinstance(f, Pod) and f.gang == key)


def _qualified(namespace: str, name: str) -> str:
    return name if namespace == "default" else f"{namespace}/{name}"
