"""Volcano's Job controller. The dialect says what each job's next step is, and this takes it."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from itertools import groupby, islice

from gangline.data import difference
from gangline.dialects.core import keys
from gangline.dialects.core.objects import (
    POD,
    Json,
    Malformed,
    Object,
    PodObject,
    PodSpec,
    named,
)
from gangline.dialects.pods.pod import stage_of
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.lifecycle import News, Step, next_step, unreadable
from gangline.dialects.schedulers.volcano.plugins import Plugins
from gangline.dialects.schedulers.volcano.pods import claims, path_of, pod_group, pod_name
from gangline.dialects.schedulers.volcano.policies import Action, Event, task_of
from gangline.dialects.schedulers.volcano.queue import VolcanoQueue
from gangline.dialects.schedulers.volcano.spec import (
    COMMAND,
    CONTROLLER,
    JOB,
    JOB_COMMANDS,
    CommandObject,
    JobObject,
    Spec,
    Task,
)
from gangline.engine import Engine
from gangline.errors import first_error
from gangline.kube.certificates import ssh_keys
from gangline.kube.client import ApiError, Client
from gangline.kube.watch import decoded
from gangline.live.process.faults import SetAside, contained
from gangline.model.decisions import Phase
from gangline.model.facts import GangKey, Stage
from gangline.model.reasons import InternalError

log = logging.getLogger(__name__)

_CONCURRENCY = 32
_SETTLE_SECONDS = 0.05
_RETRY_SECONDS = 2.0
_UNREADY_SECONDS = 5.0
_QUEUE_STATES = {"OpenQueue": "Open", "CloseQueue": "Closed"}
_Place = tuple[Task, int]
"""A pod that is to be made, as its task and index."""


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
    superseded: str | None = None
    """The resource version that the last status was written over, and so is out of date."""
    damaged_since: float | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class VolcanoController:
    """Runs Volcano Jobs while Volcano's own controller is absent, with one task for each job."""

    def __init__(
        self,
        client: Client,
        reader: Reader,
        engine: Engine,
        tasks: asyncio.TaskGroup,
        is_ready: Callable[[], bool],
        set_aside: SetAside,
    ) -> None:
        self._client, self._reader, self._engine = client, reader, engine
        self._tasks, self._is_ready, self._set_aside = tasks, is_ready, set_aside
        self._runs: dict[GangKey, _Run] = {}
        self._owners: dict[str, GangKey] = {}
        self._commands: dict[str, CommandObject] = {}
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    def review(self, key: GangKey) -> _Run:
        """Wake the job's task, and start one if it has none."""
        if key not in self._runs:
            self._runs[key] = _Run()
            self._tasks.create_task(self._follow(key, self._runs[key]))
        self._runs[key].changed.set()
        return self._runs[key]

    def review_all(self) -> None:
        for job in self._reader.store.all(JOB):
            self.review(VolcanoJob().key(job))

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

    def obey(self, command: CommandObject) -> None:
        if command.metadata.uid not in self._commands:
            self._commands[command.metadata.uid] = command
            self._tasks.create_task(self._obey(command))

    async def _follow(self, key: GangKey, run: _Run) -> None:
        """Reconcile one job at each change or timer, until the job and its pods are gone."""
        alarm = math.inf
        while (job := self._reader.owner(key)) or run.pods:
            run.changed.clear()
            if not self._is_ready() or JOB in self._reader.store.unlisted:
                alarm = time.time() + _UNREADY_SECONDS
            elif job and job.metadata.resource_version != run.superseded and self._is_ours(job):
                try:
                    alarm = await self._reconcile(key, job, run)
                except ApiError as error:
                    if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                        log.warning("cannot update the Volcano Job %s: %s", key, error)
                    alarm = time.time() + _RETRY_SECONDS
                except Exception as error:
                    await self._show_fault(job, self._set_aside("control", key, error))
            await asyncio.sleep(_SETTLE_SECONDS)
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

    def _is_ours(self, job: Object) -> bool:
        name = job.spec.scheduler_name if isinstance(job, JobObject) else Volcano.scheduler_name
        is_leaving = job.metadata.deletion_timestamp
        return (
            self._reader.serves(name)
            and CONTROLLER not in self._reader.store.other_schedulers
            and not is_leaving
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
        news = self._news(key, run, now)
        step = next_step(job, run.pods.values(), news, now)
        if patch := difference(job.status, step.status):
            version = job.metadata.resource_version
            written = await self._client.patch(
                f"{JOB.address(job)}/status",
                {"metadata": {"resourceVersion": version}, "status": patch},
            )
            if decoded(written, Object).metadata.resource_version != version:
                run.superseded = version
        del run.news.commands[: len(news.commands)]
        if patch.keys() & {"retryCount", "version"}:
            run.news.events.clear()
        if step.has_expired:
            await self._delete(JOB.address(job), job, propagationPolicy="Background")
            return math.inf
        run.removed.update(pod.metadata.uid for pod in step.delete)
        await asyncio.gather(*(self._delete(POD.address(pod), pod) for pod in step.delete))
        is_live = job.phase in ("Pending", "Running")
        is_resized = step.delete and is_live and run.prepared != job.spec
        if step.create or is_resized:
            return min(step.alarm, await self._create(job, step, run))
        return step.alarm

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

    async def _create(self, job: JobObject, step: Step, run: _Run) -> float:
        """Create the step's pods, and what they depend on. Returns when to look again."""
        now = time.time()
        plugins = Plugins(job)
        trouble = run.news.trouble
        due = {
            name: each
            for each in step.create
            if run.made.get(name := pod_name(job, *each), -math.inf) + _RETRY_SECONDS <= now
        }
        run.made |= dict.fromkeys(due, now)
        try:
            if run.prepared != job.spec:
                await self._prepare(job, plugins)
                run.prepared = job.spec
            for wave in self._waves(job, list(due.values())):
                await self._post_all(plugins.pod(*each) for each in wave)
            run.news.trouble = "" if due else trouble
        except ApiError as error:
            run.news.trouble = str(error)
            run.news.is_fatal = error.status in (
                HTTPStatus.BAD_REQUEST,
                HTTPStatus.UNPROCESSABLE_ENTITY,
            )
        return now if run.news.trouble != trouble else now + _RETRY_SECONDS

    def _waves(self, job: JobObject, pods: list[_Place]) -> list[list[_Place]]:
        """The pods by falling priority, since those that exist first may take all the room.

        One pod goes ahead of the rest: if it is refused, the others would be too.
        """

        by_task = {}
        for task in job.spec.tasks:
            name = task.template["spec"].get("priorityClassName") or job.spec.priority_class_name
            spec = self._reader.store.admitted(PodSpec(priority_class_name=name))
            by_task[task.name] = spec.priority or 0

        def priority(pod: _Place) -> int:
            return by_task[pod[0].name]

        pods = sorted(pods, key=priority, reverse=True)
        return [pods[:1], *(list(wave) for _, wave in groupby(pods[1:], priority))]

    async def _prepare(self, job: JobObject, plugins: Plugins) -> None:
        for item in await asyncio.to_thread(plugins.objects, ssh_keys):
            if not await self._post(item):
                await self._update(job, item)
        for claim in claims(job):
            await self._post(claim)
        with suppress(ApiError):  # Nothing depends on the PodGroup, and its CRD may be missing.
            if not await self._post(group := pod_group(job)):
                await self._update(job, group)

    async def _post_all(self, pods: Iterator[Json]) -> None:
        """Create the pods, building each only when its turn comes, since a job may have 100,000."""

        async def work(first: Json) -> None:
            await self._post(first)
            for pod in pods:
                await self._post(pod)

        try:
            async with asyncio.TaskGroup() as group:
                for pod in islice(pods, _CONCURRENCY):
                    group.create_task(work(pod))
                    await asyncio.sleep(0)
        except ExceptionGroup as errors:
            raise first_error(errors) from None

    async def _post(self, item: Json) -> bool:
        """Create the object. Returns False if its name is taken."""
        try:
            async with self._slots:
                await self._client.post(path_of(item), item)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return False
        return True

    async def _update(self, job: JobObject, item: Json) -> None:
        """Patch an object that exists already. Raises ApiError unless the job owns it."""
        name = item["metadata"]["name"]
        path = f"{path_of(item)}/{name}"
        owner = decoded(await self._client.get(path), Object).metadata.controller
        if not owner or owner.uid != job.metadata.uid:
            raise ApiError(
                HTTPStatus.CONFLICT, f"the {item['kind']} {name} exists, and is not its own"
            )
        if "stringData" in item:  # Keep the SSH keys, since running pods use them.
            item = {"stringData": {"config": item["stringData"]["config"]}}
        await self._client.patch(path, {k: v for k, v in item.items() if k != "metadata"})

    async def _delete(self, path: str, item: Object, **options: str) -> bool:
        """Delete the object. Returns False if it was gone already."""
        try:
            async with self._slots:
                await self._client.request(
                    "DELETE", path, {"preconditions": {"uid": item.metadata.uid}, **options}
                )
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
            return False
        return True

    async def _obey(self, command: CommandObject) -> None:
        with contained("control", named(COMMAND, command.metadata)):
            await self._carry_out(command)
        del self._commands[command.metadata.uid]

    async def _carry_out(self, command: CommandObject) -> None:
        """Carry out a Command. The Command is deleted first, so that it acts at most once."""
        meta, name = command.metadata, str(command.target.get("name", ""))
        await asyncio.sleep(_SETTLE_SECONDS)  # The watch may bring the job just after its Command.
        while not self._is_ready():
            await asyncio.sleep(_RETRY_SECONDS)
        state = _QUEUE_STATES.get(command.action)
        job = None
        if command.action in JOB_COMMANDS:
            job = self._reader.store.get(JOB, (meta.namespace, name), Object)
        try:
            if job and self._is_ours(job) and await self._delete(COMMAND.address(command), command):
                action = Action(command.action, command.message or "a Command asked for it")
                self.review(VolcanoJob().key(job)).news.commands.append(action)
            elif (
                state
                and self._is_ours(command)
                and await self._delete(COMMAND.address(command), command)
            ):
                await self._client.patch(
                    f"{VolcanoQueue.kind.path('', name)}/status", {"status": {"state": state}}
                )
        except ApiError as error:
            log.warning("cannot obey the Command %s/%s: %s", meta.namespace, meta.name, error)


def _note_departure(run: _Run, pod: PodObject) -> None:
    """Record a PodEvicted event, unless the pod had ended, was already leaving, or we removed it.

    `pod` is the last version seen before the deletion.
    """
    meta = pod.metadata
    is_our_doing = meta.uid in run.removed or keys.EVICTED_FOR in meta.annotations
    if not (is_our_doing or meta.deletion_timestamp or stage_of(pod) >= Stage.SUCCEEDED):
        run.news.events.append(Event("PodEvicted", time.time(), task_of(pod), pod))
