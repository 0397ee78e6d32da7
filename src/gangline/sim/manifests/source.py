"""Manifests in a simulation: their objects go through the same dialects as in `serve`."""

import math
from collections import defaultdict
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import (
    CLAIM,
    NAMESPACE,
    NODE,
    VOLUME,
    ClaimObject,
    ClaimStatus,
    Condition,
    Json,
    Metadata,
    NodeObject,
    Object,
    VolumeObject,
    timestamp,
)
from gangline.dialects.core.pod_objects import POD, PodObject, PodStatus
from gangline.dialects.dra.objects import DEVICE_CLASS, SLICE, SliceObject
from gangline.dialects.fake import domains
from gangline.dialects.fake.activity import idle_after
from gangline.dialects.fake.gpus import FakeGpus, device_classes
from gangline.dialects.fake.pods import lifetime
from gangline.dialects.framework.suspend import correction, suspension
from gangline.dialects.jobs.job import JobObject
from gangline.dialects.reader.owners import is_queued
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.errors import InputError
from gangline.inputs.documents import Document
from gangline.model.blockers import Invalid
from gangline.model.decisions import Admit, Placement, Progress, Stop
from gangline.model.facts import Fact, Gang, GangKey, Node, Pod
from gangline.model.policy import Queue
from gangline.model.start_conditions import JobEnding
from gangline.model.stops import TimeUp
from gangline.sim.idle import Spells, idle_from
from gangline.sim.manifests.flows import FlowOrder
from gangline.sim.manifests.load import LoadedManifests
from gangline.sim.manifests.operator import FakeOperator
from gangline.sim.simulation import Outcome, qualified

_READY = PodStatus(phase="Running", conditions=(Condition(type="Ready", status="True"),))
_FAILED = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}


class Manifests:
    """One source for all the loaded manifests, which are applied at time 0."""

    submitted = 0.0
    checkpoint = None

    def __init__(
        self, loaded: LoadedManifests, nodes: Iterable[Json] = (), *, at_once: bool = False
    ) -> None:
        """With `at_once`, every pod is made at the start."""
        self._loaded = loaded
        self._reader = Reader()
        self._now = 0.0
        self._pods: dict[str, tuple[PodObject, FakeOperator]] = {}
        self._facts: dict[str, Pod] = {}
        self._members: defaultdict[GangKey, set[str]] = defaultdict(set)
        self._failing: set[GangKey] = set()
        """The gangs with no job object in which a pod has failed."""
        self._jobs = {each.owner.metadata.uid: each for each in loaded.operators if each.dialect}
        for namespace in {operator.owner.metadata.namespace for operator in loaded.operators}:
            self._add_namespace(Object(metadata=Metadata(name=namespace)))
        slices = (item for _, item in loaded.objects if isinstance(item, SliceObject))
        has_channels = any(each.spec.driver == domains.DRIVER for each in slices)
        for node in nodes:
            self._add_node(
                msgspec.convert(node, NodeObject), channel=bool(loaded.domains) and not has_channels
            )
        for each in (*device_classes(), domains.channel_class()):
            self._reader.update(DEVICE_CLASS, msgspec.convert(each, DEVICE_CLASS.fields))
        for kind, item in loaded.objects:
            if isinstance(item, ClaimObject):
                self._provision(item)
            elif kind is NAMESPACE:
                self._add_namespace(item)
            else:
                self._reader.update(kind, item)
        self._flows = FlowOrder(loaded.operators)
        for operator in loaded.operators:
            self._make_pods(operator, 0.0, at_once=at_once)
        self._deadlines: dict[FakeOperator, float] = {}
        for operator in loaded.operators:
            self._start_clock(operator, 0.0)
        self._unsent = self._reader.take()
        for operator in self._jobs.values():  # Under a ResourceQuota, a job has waited for that.
            self._make_pods(operator, 0.0)
        self._unsent += self._take()
        for fact in self._unsent:
            if isinstance(fact, Pod | Gang) and isinstance(fact.blocker, Invalid):
                with loaded.blaming(self.document_of(fact)):
                    raise InputError(fact.blocker.problem, value=fact.blocker.value)

    def take_setting(self) -> list[Fact]:
        """The nodes and queues, which `changes` then leaves out."""
        setting: list[Fact] = [each for each in self._unsent if isinstance(each, Node | Queue)]
        self._unsent = [each for each in self._unsent if not isinstance(each, Node | Queue)]
        return setting

    @property
    def begin_dates(self) -> list[float]:
        """The dates before which jobs may not start. Ask before the first `changes`."""
        begins = (each.begin for each in self._unsent if isinstance(each, Gang))
        return [each.seconds for each in begins if each and each.is_date]

    def changes(self) -> list[Fact]:
        facts, self._unsent = self._unsent + self._take(), []
        for pod in (fact for fact in facts if isinstance(fact, Pod)):
            self._facts[pod.uid] = pod
            if pod.gang:
                self._members[pod.gang].add(pod.uid)
        return facts

    def admit(self, admit: Admit, now: float) -> None:
        job = self._jobs[admit.gang.uid]
        assert job.dialect
        if not self._reader.quota_gate.admit(admit.gang):
            return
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
        pod, operator = self._pods[placement.pod.uid]
        spec = replace(pod.spec, node_name=placement.node)
        self._put(replace(pod, spec=spec, status=_READY), operator)
        operator.start(pod.metadata.uid)
        self._make_pods(operator, now)
        return min(operator.lifetime(pod), spec.active_deadline_seconds or math.inf)

    def idle_spells(self, pod: Pod) -> Spells:
        return idle_from(idle_after(self._pods[pod.uid][0].metadata.annotations))

    def end(self, pod: Pod, now: float, outcome: Outcome) -> list[Pod]:
        item, operator = self._pods[pod.uid]
        self._now = now
        succeeded = outcome is Outcome.FINISHED
        is_late = outcome is Outcome.OUT_OF_TIME
        operator.has_failed |= is_late or bool(succeeded and lifetime(item).exit_code)
        operator.end(pod.uid, ran=item.status is _READY, succeeded=succeeded, for_good=is_late)
        if succeeded:
            self._put(replace(item, status=PodStatus(phase="Succeeded")), operator)
        else:
            self._reader.delete(POD, (pod.namespace, pod.name), pod.uid)
        if operator.is_over:
            self._tell_ending(operator, pod)
            return []
        self._patch(operator, {})
        # A job that runs out of time stays suspended, but a sweep loses just that pod.
        operator.is_over = is_late and bool(pod.gang and pod.gang.uid != pod.uid)
        if not operator.has_succeeded:
            self._make_pods(operator, now)
            self._tell_ending(operator, pod)
            return []
        self._tell_ending(operator, pod)
        operator.is_over = True
        self._deadlines.pop(operator, None)
        for follower in () if operator.has_failed else self._flows.completed(operator):
            self._make_pods(follower, now)
        if operator.dialect and not isinstance(operator.owner, JobObject):
            meta = operator.owner.metadata
            self._reader.delete(operator.dialect.kind, (meta.namespace, meta.name), meta.uid)
        return self._left_of(operator)

    @property
    def deadline(self) -> float:
        return min(self._deadlines.values(), default=math.inf)

    def expire(self, now: float) -> list[str]:
        """Fail the Jobs past `activeDeadlineSeconds`, which also runs while their pods wait."""
        running, self._now = [], now
        for operator in [each for each, time in self._deadlines.items() if time <= now]:
            del self._deadlines[operator]
            operator.is_over = True
            self._patch(operator, _FAILED)
            for pod, _ in map(self._pods.__getitem__, operator.live):
                if pod.status is _READY:
                    running.append(pod.metadata.uid)
                else:
                    self._put(replace(pod, status=PodStatus(phase="Failed")), operator)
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
            return self._loaded.documents[owner.metadata.uid]
        member = self._reader.first_member(fact.key)
        assert member
        return self.document_of(member.pod)

    def _take(self) -> list[Fact]:
        """The reader's facts, with the pods of the jobs that a ResourceQuota now has room for."""
        facts: list[Fact] = []
        while news := self._reader.take():
            facts += news
            for key in (each.key for each in news if isinstance(each, Gang)):
                if key.kind == VolcanoJob.name and self._reader.quota_gate.allowance(key):
                    self._make_pods(self._jobs[key.uid], self._now)
        return facts

    def _tell_ending(self, operator: FakeOperator, last: Pod) -> None:
        """If the job has ended with this pod, say how, for the jobs that depend on it."""
        if not (operator.has_succeeded or (operator.has_failed and not operator.live)):
            return
        outcomes, meta = self._reader.dependencies.outcomes, operator.owner.metadata
        if operator.dialect:
            ending = JobEnding.FAILED if operator.has_failed else JobEnding.SUCCEEDED
            outcomes.simulate((meta.namespace, meta.name), ending)
        elif last.gang and (operator.has_failed or last.gang in self._failing):
            self._failing.add(last.gang)
            if not any(uid in self._pods[uid][1].live for uid in self._members[last.gang]):
                outcomes.simulate(last.gang[:2], JobEnding.FAILED)

    def _left_of(self, operator: FakeOperator) -> list[Pod]:
        """The operator's pods that have not ended, as facts."""
        self._unsent = self.changes()
        return [self._facts[uid] for uid in operator.live]

    def _patch(self, job: FakeOperator, patch: Json | None) -> None:
        if patch:
            job.patch(patch)
        if job.dialect:
            self._reader.update(job.dialect.kind, job.owner)

    def _start_clock(self, operator: FakeOperator, now: float) -> None:
        job = operator.owner
        if isinstance(job, JobObject) and job.spec.active_deadline_seconds and not job.spec.suspend:
            self._deadlines[operator] = now + job.spec.active_deadline_seconds
            if now:
                self._patch(operator, {"status": {"startTime": timestamp(now)}})

    def _make_pods(self, operator: FakeOperator, now: float, *, at_once: bool = False) -> None:
        if self._flows.holds_back(operator) and not at_once:
            return
        self._now, allowance = now, None
        if isinstance(operator.dialect, VolcanoJob) and not at_once:
            allowance = self._reader.quota_gate.allowance(operator.dialect.key(operator.owner))
        for pod in list(operator.due_pods(now, allowance, at_once=at_once)):
            meta = pod.metadata
            for volume in pod.spec.volumes:
                if volume.ephemeral:
                    claim = Metadata(name=f"{meta.name}-{volume.name}", namespace=meta.namespace)
                    self._provision(ClaimObject(metadata=claim))
            self._put(pod, operator)

    def _put(self, pod: PodObject, operator: FakeOperator) -> None:
        self._pods[pod.metadata.uid] = pod, operator
        self._reader.update(POD, pod)

    def _add_node(self, node: NodeObject, *, channel: bool) -> None:
        self._reader.update(NODE, node)
        slices = [domains.channel_slice(node)] if channel else []
        if keys.FAKE_DRA in node.metadata.labels:
            slices.append(FakeGpus(node.metadata).resource_slice())
        for each in filter(None, slices):
            self._reader.update(SLICE, msgspec.convert(each, SliceObject))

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
