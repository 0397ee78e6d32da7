"""Volcano's Job controller. The dialect says what each job's next step is, and this takes it."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from gangline.data import difference
from gangline.dialects.core import keys
from gangline.dialects.core.objects import Malformed, Metadata, Object
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.framework.terms import queue_of
from gangline.dialects.pods.pod import stage_of
from gangline.dialects.reader.queue_names import is_foreign_queue
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.lifecycle import ENDED, News, Step, next_step, unreadable
from gangline.dialects.schedulers.volcano.pods import group_name, pod_name
from gangline.dialects.schedulers.volcano.policies import Action, Event, task_of
from gangline.dialects.schedulers.volcano.queue import VolcanoQueue, check_not_root
from gangline.dialects.schedulers.volcano.queue_tree import QueueTree
from gangline.dialects.schedulers.volcano.spec import JOB, JobObject, Spec
from gangline.engine import Engine
from gangline.errors import InputError
from gangline.kube.client import ApiError
from gangline.kube.watch import decoded
from gangline.live.process.faults import SetAside
from gangline.live.volcano.job_objects import make_pods, prepare
from gangline.live.volcano.session import RETRY_SECONDS, Session
from gangline.model.blockers import InternalError
from gangline.model.decisions import Phase
from gangline.model.facts import GangKey, Stage
from gangline.model.policy import DEFAULT_QUEUE

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 0.05
_UNREADY_SECONDS = 5.0


@dataclass(slots=True)
class _Run:
    """What is known of one job beyond its object."""

    pods: dict[str, PodObject] = field(default_factory=dict)
    news: News = field(default_factory=News)
    removed: set[str] = field(default_factory=set)
    """The UIDs of the pods that this controller deleted, which do not count as evicted."""
    made: dict[str, float] = field(default_factory=dict)
    """By name, when each pod was created that the watch has not shown yet."""
    prepared: Spec | None = None
    """The spec for which the plugins' objects, the claims and the PodGroup were created."""
    found: Spec | None = None
    """The spec that the job had when this process first saw it."""
    superseded: str | None = None
    """The resource version that the last status was written over, and so is out of date."""
    damaged_since: float | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    edited: asyncio.Event = field(default_factory=asyncio.Event)
    """Set for a change of the spec, which unlike one of a pod does not wait for more changes."""


class JobRunner:
    """Runs Volcano Jobs while Volcano's own controller is absent, with one task for each job."""

    def __init__(self, session: Session, engine: Engine, set_aside: SetAside) -> None:
        self._session, self._engine, self._set_aside = session, engine, set_aside
        self._client, self._reader = session.client, session.reader
        self._runs: dict[GangKey, _Run] = {}
        self._owners: dict[str, GangKey] = {}

    def review(self, key: GangKey) -> _Run:
        """Wake the job's task, and start one if it has none."""
        if key not in self._runs:
            self._runs[key] = _Run()
            self._session.tasks.create_task(self._follow(key, self._runs[key]))
        self._runs[key].changed.set()
        return self._runs[key]

    def see_job(self, job: Object) -> None:
        run = self.review(VolcanoJob().key(job))
        if isinstance(job, JobObject) and run.prepared and run.prepared != job.spec:
            run.edited.set()

    def see(self, pod: PodObject) -> None:
        meta, owner = pod.metadata, pod.metadata.controller
        if owner and owner.type == (JOB.group, JOB.name):
            key = self._owners[meta.uid] = GangKey(
                meta.namespace, owner.name, VolcanoJob.name, owner.uid
            )
            run = self.review(key)
            if meta.deletion_timestamp and (was := run.pods.get(meta.uid)):
                _note_departure(run, was)
            run.pods[meta.uid] = pod
            run.made.pop(meta.name, None)

    def forget(self, uid: str) -> None:
        if key := self._owners.pop(uid, None):
            run = self.review(key)
            _note_departure(run, run.pods.pop(uid))
            run.removed.discard(uid)

    def command(self, key: GangKey, action: Action) -> None:
        self.review(key).news.commands.append(action)

    async def _follow(self, key: GangKey, run: _Run) -> None:
        """Reconcile one job at each change or timer, until the job and its pods are gone."""
        alarm = math.inf
        while (job := self._reader.owner(key)) or run.pods:
            run.changed.clear()
            run.edited.clear()
            if not self._session.is_ready() or JOB in self._reader.store.unlisted:
                alarm = time.time() + _UNREADY_SECONDS
            elif (
                job
                and job.metadata.resource_version != run.superseded
                and self._session.is_ours(job)
            ):
                try:
                    alarm = await self._reconcile(key, job, run)
                except ApiError as error:
                    if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                        log.warning("cannot update the Volcano Job %s: %s", key, error)
                    alarm = time.time() + RETRY_SECONDS
                except Exception as error:
                    await self._show_fault(job, self._set_aside("control", key, error))
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLE_SECONDS):
                    await run.edited.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if alarm == math.inf else alarm - time.time()):
                    await run.changed.wait()
            alarm = math.inf
        del self._runs[key]

    async def _show_fault(self, job: Object, fault: InternalError) -> None:
        """Put the fault in the job's status, since it may have no pod to show it on."""
        if isinstance(job, JobObject) and job.state.get("reason") != fault.code:
            state = {"phase": job.phase or "Pending", "reason": fault.code, "message": str(fault)}
            guard = {"resourceVersion": job.metadata.resource_version}
            with suppress(ApiError):
                await self._client.patch(
                    f"{JOB.address(job)}/status", {"metadata": guard, "status": {"state": state}}
                )

    async def _reconcile(self, key: GangKey, job: Object, run: _Run) -> float:
        """Take the job's next step. Returns when another is due, if nothing changes before."""
        now = time.time()
        if not isinstance(job, JobObject):
            assert isinstance(job, Malformed)
            if run.news.trouble != job.problem:
                status = unreadable(job.problem, now, has_pods=bool(run.pods))
                await self._client.patch(f"{JOB.address(job)}/status", {"status": status})
                run.news.trouble = job.problem
            return math.inf
        trouble = run.news.trouble
        if not job.phase:
            self._check_queue(job, run)
        news = self._news(key, run, now)
        step = next_step(job, run.pods.values(), news, now)
        # After a restart, a job that needs no pod made or deleted costs no request.
        run.found = run.found or job.spec
        has_work = step.create or step.delete or not job.phase or run.found != job.spec
        must_prepare = step.is_live and has_work and run.prepared != job.spec
        if must_prepare:
            making = prepare(self._session, job, is_again=bool(run.prepared))
            run.prepared = job.spec if await self._attempt(job, run, making) else None
        await self._show(job, step, run)
        del run.news.commands[: len(news.commands)]
        if step.has_expired:
            await self._session.delete(JOB, job, propagationPolicy="Background")
            return math.inf
        run.removed.update(pod.metadata.uid for pod in step.delete)
        await asyncio.gather(*(self._session.delete(POD, pod) for pod in step.delete))
        if job.phase in ENDED:
            await self._delete_group(job, run)
        if step.create and run.prepared:
            await self._create(job, step, run)
        if run.news.trouble != trouble:
            return now
        is_unfinished = step.create or (must_prepare and not run.prepared)
        return min(step.alarm, now + RETRY_SECONDS if is_unfinished else math.inf)

    def _check_queue(self, job: JobObject, run: _Run) -> None:
        """Fail a new job whose queue takes none, which the webhook would have refused."""
        store = self._reader.store
        tree = QueueTree(store.all(VolcanoQueue.kind), lambda name: is_foreign_queue(name, store))
        try:
            check_not_root(job.spec.queue, store)
            tree.check_leaf(queue_of(job.metadata) or job.spec.queue or DEFAULT_QUEUE)
        except InputError as error:
            run.news.trouble, run.news.is_fatal = str(error), True

    async def _show(self, job: JobObject, step: Step, run: _Run) -> None:
        """Write the step's status, and tell of its action."""
        patch = difference(job.status, step.status)
        if not patch:
            return
        version = job.metadata.resource_version
        written = await self._client.patch(
            f"{JOB.address(job)}/status",
            {"metadata": {"resourceVersion": version}, "status": patch},
        )
        if decoded(written, Object).metadata.resource_version != version:
            run.superseded = version
        if patch.keys() & {"retryCount", "version"}:
            run.news.events.clear()
        if action := step.action:
            message = f"{action.name} is carried out: {action.message}"
            self._session.announce(JOB, job, "ExecuteAction", message)

    async def _delete_group(self, job: JobObject, run: _Run) -> None:
        """Delete an ended job's PodGroup, since vcctl counts a queue's work by its groups."""
        meta = Metadata(namespace=job.metadata.namespace, name=group_name(job))
        is_seen = self._reader.store.get(Volcano.kind, (meta.namespace, meta.name), Object)
        if is_seen or run.prepared:
            run.prepared = None
            try:
                await self._session.delete(Volcano.kind, Object(metadata=meta))
            except ApiError as error:
                self._session.complain("delete the PodGroups of ended Volcano Jobs", error)

    def _news(self, key: GangKey, run: _Run, now: float) -> News:
        running = {
            pod.metadata.name
            for pod in run.pods.values()
            if pod.status.phase == "Running" and not pod.metadata.deletion_timestamp
        }
        run.news.events = [
            each for each in run.news.events if not (each.pod and each.pod.metadata.name in running)
        ]
        progress = self._engine.progress(key)
        is_damaged = progress and progress.phase is Phase.DAMAGED and progress.unplaced
        run.damaged_since = (run.damaged_since or now) if is_damaged else None
        damage = [Event("Unknown", run.damaged_since)] if run.damaged_since else []
        return News(
            run.news.events + damage,
            [*run.news.commands],
            run.news.trouble,
            run.news.is_fatal,
            self._reader.quota_gate.allowance(key),
            is_refused=bool(self._reader.quota_gate.refusal(key)),
        )

    async def _create(self, job: JobObject, step: Step, run: _Run) -> None:
        """Create the step's pods, but for those that are on their way."""
        now = time.time()
        due = {
            name: each
            for each in step.create
            if run.made.get(name := pod_name(job, *each), -math.inf) + RETRY_SECONDS <= now
        }
        run.made |= dict.fromkeys(due, now)
        if due:
            await self._attempt(job, run, make_pods(self._session, job, list(due.values())))

    async def _attempt(self, job: JobObject, run: _Run, making: Awaitable[None]) -> bool:
        """Returns whether the objects were made. If not, the job's status is to say why."""
        try:
            await making
        except ApiError as error:
            if not (run.news.trouble or error.is_namespace_ending):
                self._session.announce(JOB, job, "FailedCreate", str(error), "Warning")
            run.news.trouble = str(error)
            run.news.is_fatal = error.status in (
                HTTPStatus.BAD_REQUEST,
                HTTPStatus.UNPROCESSABLE_ENTITY,
            )
            return False
        run.news.trouble = ""
        return True


def _note_departure(run: _Run, pod: PodObject) -> None:
    """Record a PodEvicted event, unless the pod had ended, was already leaving, or we removed it.

    `pod` is the last version seen before the deletion.
    """
    meta = pod.metadata
    is_our_doing = meta.uid in run.removed or keys.EVICTED_FOR in meta.annotations
    if not (is_our_doing or meta.deletion_timestamp or stage_of(pod) >= Stage.SUCCEEDED):
        run.news.events.append(Event("PodEvicted", time.time(), task_of(pod), pod))
