"""Stops pods in the way that costs their job least: a whole job by suspending it."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from http import HTTPStatus

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.jobs.job import tracking
from gangline.dialects.pods.pod import eviction
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.kueue.pods import termination_target
from gangline.dialects.schedulers.kueue.workload_status import eviction_message, eviction_reason
from gangline.kube.client import STRATEGIC_PATCH, ApiError, Client
from gangline.live.jobs.suspender import Suspender
from gangline.live.process import metrics
from gangline.live.process.faults import SetAside, contained
from gangline.model.decisions import Evict, Stop
from gangline.model.facts import GangKey, Pod, StopRefused
from gangline.model.stops import TimeUp

log = logging.getLogger(__name__)

_CONCURRENCY = 32
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0

Witness = Callable[[Sequence[Stop], bool], AbstractAsyncContextManager[Callable[[Stop], None]]]
"""Is entered before stops are made, with whether a preemptor waits, and is told of each stop."""


class Evictor:
    """Carries out `Stop` and `Evict` decisions, and reports what was stopped or refused."""

    def __init__(
        self,
        client: Client,
        reader: Reader,
        suspender: Suspender,
        tasks: asyncio.TaskGroup,
        refused: Callable[[StopRefused], None],
        stopped: Callable[[Stop, GangKey | None], None],
        set_aside: SetAside,
        witness: Witness,
    ) -> None:
        self.idle = asyncio.Event()
        self.idle.set()
        self._unfinished = 0
        self._client, self._reader, self._tasks = client, reader, tasks
        self._suspender, self._set_aside = suspender, set_aside
        self._refused, self._stopped = refused, stopped
        self._witness = witness
        self._slots = asyncio.Semaphore(_CONCURRENCY)
        self._restoring: dict[str, asyncio.Task[None]] = {}
        """The tasks that keep trying to undo a pod's marks, by its UID."""

    def submit(self, decision: Stop | Evict) -> None:
        if isinstance(decision, Evict):
            work = self._stop_all(decision.stops, decision.gang)
        else:
            work = self._stop_all([decision], None)
        self.idle.clear()
        self._unfinished += 1
        self._tasks.create_task(work).add_done_callback(self._finish)

    def _finish(self, _: object) -> None:
        self._unfinished -= 1
        if not self._unfinished:
            self.idle.set()

    async def undo_half_evictions(self) -> None:
        """Unmark the pods that the last leader was about to evict, and restore their finalizer.

        Await this before any pod is stopped afresh.
        """
        pods = self._reader.half_evicted()
        await asyncio.gather(*(self._restore(pod, tracking(counted=True)) for pod in pods))

    async def _stop_all(self, stops: Sequence[Stop], preemptor: GangKey | None) -> None:
        """Carry out the stops only if all pass a dry run, so that none is made for nothing."""
        verdicts = await asyncio.gather(*map(self._may_stop, stops))
        if all(verdicts):
            async with self._witness(stops, preemptor is not None) as report:
                await asyncio.gather(*(self._stop(stop, preemptor, report) for stop in stops))
            return
        for stop, allowed in zip(stops, verdicts, strict=True):
            uids = tuple(pod.uid for pod in stop.pods)
            self._refused(StopRefused(uids, -math.inf if allowed else time.time(), stop.gang))

    async def _may_stop(self, stop: Stop) -> bool:
        """Whether the API server allows the stop's evictions in a dry run."""
        if isinstance(stop.reason, TimeUp):
            return True
        try:
            pods = [pod for pod in stop.pods if not self._job_to_suspend(stop, pod)]
            return all(await asyncio.gather(*(self._evict(pod, dry_run=True) for pod in pods)))
        except Exception as error:
            self._set_aside("stop", stop.gang, error)
            return False

    async def _stop(
        self, stop: Stop, preemptor: GangKey | None, report: Callable[[Stop], None]
    ) -> None:
        try:
            if await self._carry_out(stop, preemptor):
                report(stop)
        except Exception as error:
            self._set_aside("stop", stop.gang, error)
            self._refused(StopRefused(tuple(pod.uid for pod in stop.pods), time.time(), stop.gang))

    async def _carry_out(self, stop: Stop, preemptor: GangKey | None) -> bool:
        """Returns whether anything was stopped."""
        is_final = isinstance(stop.reason, TimeUp)
        by_job: dict[GangKey, list[Pod]] = {}
        if stop.whole and self._suspender.can_suspend(stop.gang):
            by_job[stop.gang] = []  # An admitted job may have no pods yet, only holds.
        steps: list[tuple[list[Pod], Awaitable[bool]]] = []
        for pod in stop.pods:
            if job := self._job_to_suspend(stop, pod):
                by_job.setdefault(job, []).append(pod)
            else:
                removal = self._delete(pod) if is_final else self._remove(pod, stop, preemptor)
                steps.append(([pod], removal))
        steps += [
            (pods, self._suspend(job, pods, preemptor, is_final)) for job, pods in by_job.items()
        ]
        outcomes = await asyncio.gather(*(step for _, step in steps))
        left = [
            p.uid for (pods, _), done in zip(steps, outcomes, strict=True) for p in pods if not done
        ]
        if not all(outcomes):
            self._refused(StopRefused(tuple(left), time.time(), stop.gang))
        if any(outcomes):
            metrics.STOPS.labels(stop.reason.code).inc()
            self._stopped(stop, preemptor)
        return any(outcomes)

    def _job_to_suspend(self, stop: Stop, pod: Pod) -> GangKey | None:
        """The job to suspend to stop this pod, or None if the pod must be stopped by itself.

        A job is not suspended if other pods of it are to run on, as in a sweep or an elastic gang.
        """
        top = self._reader.top_job(pod) if stop.whole and stop.gang.uid != pod.uid else None
        return top.key if top and self._suspender.can_suspend(top.key) else None

    async def _suspend(
        self, job: GangKey, pods: list[Pod], preemptor: GangKey | None, for_good: bool
    ) -> bool:
        if preemptor:
            await asyncio.gather(*(self._mark(pod, preemptor, {}) for pod in pods))
        return await self._suspender.suspend(job, for_good=for_good)

    async def _remove(self, pod: Pod, stop: Stop, preemptor: GangKey | None) -> bool:
        """Evict one pod without its Job counting a failure. A refusal undoes the marks."""
        has_job = bool(self._reader.job_of(pod))
        untracked = tracking(counted=False) if has_job else {}
        self._stop_restoring(pod)
        is_marked = not (preemptor or has_job) or await self._mark(pod, preemptor, untracked)
        if is_marked and self._reader.queued(stop.gang):
            why = eviction_reason(stop.reason), eviction_message(stop.reason)
            patch = termination_target(*why, time.time()) | {"metadata": {"uid": pod.uid}}
            await self._request(pod, "PATCH", "/status", patch, STRATEGIC_PATCH)
        if is_marked and await self._evict(pod):
            return True
        # A mark that got no answer may have been made all the same.
        await self._restore(pod, tracking(counted=True) if has_job else {})
        return False

    async def _restore(self, pod: Pod, metadata: Json) -> None:
        """Undo the marks of an eviction. If the server fails, go on trying without holding up more.

        A Job never counts the end of a pod that is left without its finalizer.
        """

        async def is_settled() -> bool:
            error = await self._request(
                pod, "PATCH", "", _marks(pod, None, metadata), STRATEGIC_PATCH
            )
            return not (error and error.transient)

        async def keep_trying() -> None:
            with contained("stop", f"pod {pod.namespace}/{pod.name}"):
                await asyncio.sleep(pause := _FIRST_PAUSE)
                while not await is_settled():
                    await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
            del self._restoring[pod.uid]

        if not await is_settled():
            self._stop_restoring(pod)
            self._restoring[pod.uid] = self._tasks.create_task(keep_trying())

    def _stop_restoring(self, pod: Pod) -> None:
        if task := self._restoring.pop(pod.uid, None):
            task.cancel()

    async def _mark(self, pod: Pod, preemptor: GangKey | None, metadata: Json) -> bool:
        patch = _marks(pod, preemptor, metadata)
        return not await self._request(pod, "PATCH", "", patch, STRATEGIC_PATCH)

    async def _evict(self, pod: Pod, *, dry_run: bool = False) -> bool:
        return not await self._request(pod, "POST", "/eviction", eviction(pod, dry_run=dry_run))

    async def _delete(self, pod: Pod) -> bool:
        """Delete the pod outright, so that no disruption budget can extend a time limit."""
        return not await self._request(pod, "DELETE", "", {"preconditions": {"uid": pod.uid}})

    async def _request(
        self, pod: Pod, method: str, part: str, body: Json, content_type: str = "application/json"
    ) -> ApiError | None:
        """Make one request about the pod. Returns the refusal, unless the pod is gone."""
        path = POD.path(pod.namespace, pod.name) + part
        try:
            async with self._slots:
                await self._client.request(method, path, body, content_type, waits=False)
        except ApiError as error:
            is_gone = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
            if not is_gone:
                log.warning("cannot stop %s/%s: %s", pod.namespace, pod.name, error)
                return error
        return None


def _marks(pod: Pod, preemptor: GangKey | None, metadata: Json) -> Json:
    """A patch that names the pod's preemptor, so that a restart knows whom the room is for."""
    annotations = {keys.EVICTED_FOR: preemptor.mark_in(pod.namespace) if preemptor else None}
    return {"metadata": {"uid": pod.uid, "annotations": annotations, **metadata}}
