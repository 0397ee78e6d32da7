"""Keeps a Workload for each queued job: makes or adopts it, and writes where the job stands."""

import time
from collections.abc import Awaitable, Callable

from gangline.dialects.core.objects import Json, Object
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.store import Name
from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.workloads import is_alone
from gangline.dialects.schedulers.kueue import workload_spec as specs
from gangline.dialects.schedulers.kueue.admission import LoneWorkloads, rules_of
from gangline.dialects.schedulers.kueue.objects import CONTROLLER
from gangline.dialects.schedulers.kueue.pods import MANAGED
from gangline.dialects.schedulers.kueue.workload import (
    REPLACES,
    WORKLOAD,
    QueuedJob,
    WorkloadObject,
    full_name,
    workload_name,
    workload_of,
    workloads_of,
)
from gangline.dialects.schedulers.kueue.workload_status import Ending
from gangline.dialects.webhook.dry_run import sketch, whole_templates
from gangline.dialects.webhook.mutation import templates_in
from gangline.engine import Engine
from gangline.kube.client import STRATEGIC_PATCH
from gangline.live.jobs.whole import whole_object
from gangline.live.kueue.events import created, transitions
from gangline.live.kueue.metrics import KueueMetrics
from gangline.live.kueue.mirror import Mirrored, Record
from gangline.live.kueue.sender import Sender
from gangline.live.kueue.upkeep import Upkeep
from gangline.live.status.work_queue import WorkQueue
from gangline.model.decisions import Admit, Bind, Decision, Evict, Stop
from gangline.model.facts import GangKey


class WorkloadWriter:
    """Makes one change to a Workload at a time. The watch brings its gang back for the next."""

    def __init__(
        self,
        sender: Sender,
        reader: Reader,
        engine: Engine,
        metrics: KueueMetrics,
        version: Callable[[], str | None],
        shown_evicted: Callable[[GangKey], None],
    ) -> None:
        """`version` gives the API version in which Workloads can be written now, if any."""
        self._sender, self._reader, self._engine = sender, reader, engine
        self._store, self._metrics = reader.store, metrics
        self._version, self._shown_evicted = version, shown_evicted
        self._queue = WorkQueue[GangKey | Name](self._work)
        self._upkeep = Upkeep(sender, reader)
        self._records: dict[GangKey, Record] = {}

    def __len__(self) -> int:
        return len(self._queue)

    async def run(self) -> None:
        await self._queue.run()

    def review(self, key: GangKey) -> None:
        """Call this for each gang that the reader has sent anew."""
        if key in self._records or self._reader.queued(key) or key.kind == LoneWorkloads.name:
            self._queue.add(key)

    def see(self, workload: Object) -> None:
        """Call this for each Workload that has changed or gone."""
        meta = workload.metadata
        self._sender.see(WORKLOAD, workload)
        self._queue.add((meta.namespace, meta.name))
        if (owner := meta.controller) and owner.kind == WORKLOAD.name:
            self._queue.add((meta.namespace, owner.name))
        for key in self._reader.followers(meta):
            self._queue.add(key)

    def see_stateful_set(self, item: Object) -> None:
        for each in self._store.owned_by(WORKLOAD, item.metadata):
            self.see(each)

    def note(self, decision: Decision, now: float) -> None:
        stops = decision.stops if isinstance(decision, Evict) else [decision]
        for stop in stops:
            if isinstance(stop, Stop) and stop.whole and (record := self._record(stop.gang)):
                record.stop, record.stopped_at, record.stopped_pods = stop.reason, now, stop.pods
        record = self._record(decision.gang)
        if record and (
            isinstance(decision, Admit) or (isinstance(decision, Bind) and decision.starts)
        ):
            record.assignment = self._engine.assignment(decision.gang)

    def must_wait(self, key: GangKey) -> bool:
        """Whether the job's checks are ready only because its eviction is yet to be written."""
        record, job = self._records.get(key), self._reader.queued(key)
        workload = workload_of(job, self._store) if record and record.stop and job else None
        admission = workload and workload.status.reservation
        return bool(admission and rules_of(admission.cluster_queue, self._store))

    def _record(self, key: GangKey) -> Record | None:
        """The gang's record, if it has a Workload. The gang is then reviewed."""
        if not (self._reader.queued(key) or key.kind == LoneWorkloads.name) or not self._version():
            return None
        self._queue.add(key)
        return self._records.setdefault(key, Record())

    async def _work(self, key: GangKey | Name) -> None:
        await self._sender.limiter.lull()
        if CONTROLLER in self._store.other_schedulers or not self._version():
            self._records.clear()
            return
        if isinstance(key, GangKey):
            await self._attempt(key, "Workload", self._mirror(key))
            # A Workload that cannot be written must not keep the pods from being deleted.
            await self._attempt(key, "ended pods", self._release_pods(key))
        else:
            await self._attempt(key, "Workload", self._upkeep.see_to(key))

    async def _attempt(self, key: GangKey | Name, what: str, work: Awaitable[None]) -> None:
        if pause := await self._sender.attempt(f"the {what} of {key[0]}/{key[1]}", work):
            self._queue.add_after(key, pause)

    async def _mirror(self, key: GangKey) -> None:
        job, owner = self._reader.queued(key), self._reader.owner(key)
        exists = owner or self._reader.first_member(key)
        if not (exists and (job or is_alone(owner, self._store))):
            if (record := self._records.pop(key, None)) and record.workload:
                self._queue.add((key.namespace, record.workload))
            return
        gang, record = (
            Mirrored.of(key, self._reader, self._engine),
            self._records.setdefault(key, Record()),
        )
        if not job:
            assert isinstance(owner, WorkloadObject)
            await self._write_status(gang, owner, record)
        elif workloads := workloads_of(job, self._store):
            await self._update(gang, job, workloads, record)
        elif self._is_due(gang, job, record):
            await self._create(gang, job, {})

    def _is_due(self, gang: Mirrored, job: QueuedJob, record: Record) -> bool:
        """Whether a job that has no Workload should get one."""
        if job.is_prebuilt or not gang.layout.is_complete or job.owner.deletion_timestamp:
            return False
        if not gang.owner and all(each.pod.terminating for each in gang.members):
            return False
        is_past = gang.layout.ending and not record.assignment
        return not (is_past or self._store.get(WORKLOAD, (job.namespace, job.workload), Object))

    async def _update(
        self, gang: Mirrored, job: QueuedJob, workloads: list[WorkloadObject], record: Record
    ) -> None:
        workload, layout = workloads[0], gang.layout
        if self._sender.is_outdated(WORKLOAD, workload) or workload.metadata.deletion_timestamp:
            return
        record.workload = workload.metadata.name
        if job.owner.deletion_timestamp and not workload.metadata.owner_references:
            return  # The job is being deleted, and leaves its Workload behind.
        for old in workloads[1:]:
            await self._upkeep.finish(old, Ending("WorkloadSliceReplaced", "The job has grown"))
        if workload.status.is_("Finished"):
            if not (job.kind or layout.ending or job.is_prebuilt) and gang.progress.unplaced:
                await self._sender.delete(WORKLOAD, workload)  # The group's name is in use again.
            return
        parts = specs.named_as_in(workload, layout.parts)
        is_edited = not job.is_prebuilt and specs.has_other_pod_sets(workload, parts, layout.digest)
        if patch := specs.spec_patch(job, (each.meta for each in gang.members), workload):
            await self._sender.patch(WORKLOAD, workload, patch)
        elif is_edited and layout.is_complete and not layout.ending:
            await self._resize(gang, job, workload, record)
        else:
            await self._write_status(gang, workload, record)

    async def _resize(
        self, gang: Mirrored, job: QueuedJob, workload: WorkloadObject, record: Record
    ) -> None:
        """Follow a change of the pod sets. An admitted job shows more pods once they have room."""
        parts = specs.named_as_in(workload, gang.layout.parts)
        counts = {each.name: each.count for each in workload.spec.pod_sets}
        has_grown = any(part.count > counts.get(part.name, 0) for part in parts)
        is_reserved = bool(workload.status.reservation)
        has_other_sets = counts.keys() != {part.name for part in parts}
        if is_reserved and (has_other_sets or (has_grown and not gang.has_seats_for(parts))):
            await self._write_status(gang, workload, record)
        elif is_reserved and has_grown and job.kind and specs.ELASTIC in job.annotations:
            name = workload_name(job.kind, job.owner.name, job.owner.uid, workload.metadata.uid)
            await self._create(gang, job._replace(workload=name), {REPLACES: full_name(workload)})
        else:
            sets = specs.pod_sets(parts, await self._templates(gang))
            patch = specs.pod_sets_patch(workload, sets, gang.layout.digest)
            await self._sender.patch(WORKLOAD, workload, patch)

    async def _create(self, gang: Mirrored, job: QueuedJob, notes: Json) -> None:
        if self._sender.is_coming(WORKLOAD, (job.namespace, job.workload)):
            return
        sets = specs.pod_sets(gang.layout.parts, await self._templates(gang))
        pods = (each.meta for each in gang.members)
        body = specs.new_workload(job, pods, sets, gang.layout.digest, self._store)
        body["metadata"]["annotations"] |= notes
        await self._sender.create(WORKLOAD, job.namespace, body | {"apiVersion": self._version()})
        await self._sender.announce(created(job, gang.members))

    async def _templates(self, gang: Mirrored) -> list[Json]:
        """The whole template of each of the job's pod sets."""
        found: list[Json] = []
        for kind, item, templates in gang.layout.sources:
            await self._sender.limiter.spend()
            whole = await whole_object(self._sender.client, kind, item)
            if not templates:
                found.append(next(templates_in(whole)))
            for read, own in zip(templates, whole_templates(whole, templates), strict=True):
                found.append(own or {"spec": sketch(read)})
        return found

    async def _write_status(self, gang: Mirrored, workload: WorkloadObject, record: Record) -> None:
        if self._sender.is_outdated(WORKLOAD, workload):
            return
        now, stop, stopped_pods = time.time(), record.stop, record.stopped_pods
        editor = gang.edit(workload, record, self._store, now)
        self._queue.add_after(gang.key, editor.due - now)
        if editor.deactivates:
            await self._sender.patch(WORKLOAD, workload, {"spec": {"active": False}})
            return
        has_changed = await self._sender.set_status(workload, editor.status)
        if (
            stop
            and record.stop is stop
            and not (editor.status.reservation and workload.status.reservation)
        ):
            record.stop, record.assignment, record.stopped_pods = None, gang.assignment, ()
            self._shown_evicted(gang.key)
        if has_changed:
            self._metrics.count(workload, editor.status)
            for event in transitions(gang.job, gang.members, stopped_pods, workload, editor.status):
                await self._sender.announce(event)

    async def _release_pods(self, key: GangKey) -> None:
        """Take Kueue's finalizer off the pods that have ended, or they would never go."""
        for member in self._reader.members_of(key):
            pod = member.pod
            if MANAGED in member.meta.finalizers and (pod.finished or pod.terminating):
                patch = {"metadata": {"$deleteFromPrimitiveList/finalizers": [MANAGED]}}
                await self._sender.send(
                    "PATCH", POD.path(pod.namespace, pod.name), patch, STRATEGIC_PATCH
                )
