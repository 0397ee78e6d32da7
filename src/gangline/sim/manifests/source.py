"""Manifests in a simulation: their objects go through the same dialects as in `serve`."""

import math
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import (
    CLAIM,
    NAMESPACE,
    NODE,
    POD,
    VOLUME,
    ClaimObject,
    ClaimStatus,
    Condition,
    Json,
    Metadata,
    NodeObject,
    Object,
    PodObject,
    PodStatus,
    VolumeObject,
    timestamp,
)
from gangline.dialects.dra.objects import DEVICE_CLASS, SLICE
from gangline.dialects.fake.gpus import FakeGpus, device_classes
from gangline.dialects.fake.pods import lifetime
from gangline.dialects.framework.suspend import correction, suspension
from gangline.dialects.jobs.job import JobObject
from gangline.dialects.reader.owners import is_queued
from gangline.dialects.reader.reader import Reader
from gangline.errors import InputError
from gangline.inputs.documents import Document
from gangline.model.decisions import Admit, Placement, Progress, Stop
from gangline.model.facts import Fact, Gang, GangKey, Node, Pod
from gangline.model.policy import Queue
from gangline.model.reasons import Invalid, TimeUp
from gangline.sim.manifests.load import Contents
from gangline.sim.manifests.operator import Workload
from gangline.sim.simulation import Outcome, qualified

_READY = PodStatus(phase="Running", conditions=(Condition(type="Ready", status="True"),))
_FAILED = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}


class Manifests:
    """Everything is applied at time 0."""

    submitted = 0.0

    def __init__(
        self, contents: Contents, nodes: Iterable[Json] = (), *, at_once: bool = False
    ) -> None:
        """With `at_once`, every pod is made at the start."""
        self._contents = contents
        self._reader = Reader()
        self._pods: dict[str, tuple[PodObject, Workload]] = {}
        self._facts: dict[str, Pod] = {}
        self._jobs = {each.owner.metadata.uid: each for each in contents.workloads if each.dialect}
        for namespace in {workload.owner.metadata.namespace for workload in contents.workloads}:
            self._add_namespace(Object(metadata=Metadata(name=namespace)))
        for node in nodes:
            self._add_node(msgspec.convert(node, NodeObject))
        for each in device_classes():
            self._reader.update(DEVICE_CLASS, msgspec.convert(each, DEVICE_CLASS.fields))
        for kind, item in contents.objects:
            if isinstance(item, ClaimObject):
                self._provision(item)
            elif kind is NAMESPACE:
                self._add_namespace(item)
            else:
                self._reader.update(kind, item)
        for workload in contents.workloads:
            self._make_pods(workload, 0.0, at_once=at_once)
        self._deadlines: dict[Workload, float] = {}
        for workload in contents.workloads:
            self._start_clock(workload, 0.0)
        self._unsent = self._reader.take()
        for fact in self._unsent:
            if isinstance(fact, Pod | Gang) and isinstance(fact.blocker, Invalid):
                with contents.blaming(self.document_of(fact)):
                    raise InputError(fact.blocker.problem, value=fact.blocker.value)

    def take_setting(self) -> list[Fact]:
        """The nodes and queues, which `changes` then leaves out."""
        setting: list[Fact] = [each for each in self._unsent if isinstance(each, Node | Queue)]
        self._unsent = [each for each in self._unsent if not isinstance(each, Node | Queue)]
        return setting

    def changes(self) -> list[Fact]:
        facts, self._unsent = self._unsent + self._reader.take(), []
        self._facts |= {fact.uid: fact for fact in facts if isinstance(fact, Pod)}
        return facts

    def admit(self, admit: Admit, now: float) -> None:
        job = self._jobs[admit.gang.uid]
        assert job.dialect
        self._patch(
            job,
            correction(job.dialect, job.owner, Progress(admitted=admit.pods), now, is_queued=True),
        )
        self._start_clock(job, now)
        self._make_pods(job, now)

    def stop(self, stop: Stop, now: float) -> list[Pod]:
        job = self._jobs.get(stop.gang.uid)
        if not (job and job.dialect and stop.whole and is_queued(job.owner, self._reader.store)):
            return []
        for_good = isinstance(stop.reason, TimeUp)
        self._patch(job, suspension(job.dialect, job.owner, now, is_queued=True, for_good=for_good))
        self._deadlines.pop(job, None)
        return self._left_of(job)

    def start(self, placement: Placement, now: float) -> float:
        pod, workload = self._pods[placement.pod.uid]
        spec = replace(pod.spec, node_name=placement.node)
        self._put(replace(pod, spec=spec, status=_READY), workload)
        workload.start(pod.metadata.uid)
        self._make_pods(workload, now)
        return min(lifetime(pod).seconds, spec.active_deadline_seconds or math.inf)

    def end(self, pod: Pod, now: float, outcome: Outcome) -> list[Pod]:
        item, workload = self._pods[pod.uid]
        succeeded, is_late = outcome is Outcome.FINISHED, outcome is Outcome.OUT_OF_TIME
        workload.end(pod.uid, ran=item.status is _READY, succeeded=succeeded, for_good=is_late)
        if succeeded:
            self._put(replace(item, status=PodStatus(phase="Succeeded")), workload)
        else:
            self._reader.delete(POD, (pod.namespace, pod.name), pod.uid)
        if workload.is_over:
            return []
        self._patch(workload, {})
        # A job that runs out of time stays suspended, but a sweep loses just that pod.
        workload.is_over = is_late and bool(pod.gang and pod.gang.uid != pod.uid)
        if not workload.has_succeeded:
            self._make_pods(workload, now)
            return []
        workload.is_over = True
        self._deadlines.pop(workload, None)
        if workload.dialect and not isinstance(workload.owner, JobObject):
            meta = workload.owner.metadata
            self._reader.delete(workload.dialect.kind, (meta.namespace, meta.name), meta.uid)
        return self._left_of(workload)

    @property
    def deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def expire(self, now: float) -> list[str]:
        """A Job's deadline runs while its pods wait, too."""
        running = []
        for workload in [each for each, time in self._deadlines.items() if time <= now]:
            del self._deadlines[workload]
            workload.is_over = True
            self._patch(workload, _FAILED)
            for pod, _ in map(self._pods.__getitem__, workload.live):
                if pod.status is _READY:
                    running.append(pod.metadata.uid)
                else:
                    self._put(replace(pod, status=PodStatus(phase="Failed")), workload)
        return running

    def gang_name(self, gang: GangKey) -> str:
        return qualified(gang.namespace, gang.name)

    def job_name(self, pod: Pod) -> str:
        assert pod.gang
        alone = pod.gang.uid == pod.uid
        name = self._pods[pod.uid][1].owner.metadata.name if alone else pod.gang.name
        return qualified(pod.namespace, name)

    def document_of(self, fact: Pod | Gang) -> Document:
        if isinstance(fact, Pod):
            return self._pods[fact.uid][1].document
        if owner := self._reader.owner(fact.key):
            return self._contents.documents[owner.metadata.uid]
        member = self._reader.first_member(fact.key)
        assert member
        return self.document_of(member.pod)

    def _left_of(self, workload: Workload) -> list[Pod]:
        self._unsent = self.changes()
        return [self._facts[uid] for uid in workload.live]

    def _patch(self, job: Workload, patch: Json | None) -> None:
        if patch:
            job.patch(patch)
        if job.dialect:
            self._reader.update(job.dialect.kind, job.owner)

    def _start_clock(self, workload: Workload, now: float) -> None:
        job = workload.owner
        if isinstance(job, JobObject) and job.spec.active_deadline_seconds and not job.spec.suspend:
            self._deadlines[workload] = now + job.spec.active_deadline_seconds
            if now:
                self._patch(workload, {"status": {"startTime": timestamp(now)}})

    def _make_pods(self, workload: Workload, now: float, *, at_once: bool = False) -> None:
        for pod in list(workload.due_pods(now, at_once=at_once)):
            meta = pod.metadata
            for volume in pod.spec.volumes:
                if volume.ephemeral:
                    claim = Metadata(name=f"{meta.name}-{volume.name}", namespace=meta.namespace)
                    self._provision(ClaimObject(metadata=claim))
            self._put(pod, workload)

    def _put(self, pod: PodObject, workload: Workload) -> None:
        self._pods[pod.metadata.uid] = pod, workload
        self._reader.update(POD, pod)

    def _add_node(self, node: NodeObject) -> None:
        self._reader.update(NODE, node)
        if keys.FAKE_DRA in node.metadata.labels:
            self._reader.update(
                SLICE, msgspec.convert(FakeGpus(node.metadata).resource_slice(), SLICE.fields)
            )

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
