"""Stops a released gang's pods: a Job's by suspending it, the others by eviction."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus

from gangline.dialects.batch import JOB, JobObject, resumption, suspension
from gangline.dialects.objects import POD, Json
from gangline.dialects.pods import eviction
from gangline.dialects.reader import Reader
from gangline.kube.client import ApiError, Client
from gangline.model.decisions import Release
from gangline.model.facts import Pod

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0


class Stopper:
    def __init__(self, client: Client, reader: Reader, tasks: asyncio.TaskGroup) -> None:
        self._client = client
        self._reader = reader
        self._tasks = tasks

    def submit(self, release: Release) -> None:
        jobs = {}
        for pod in release.pods:
            if job := self._reader.job_of(pod):
                jobs[job.metadata.uid] = job
            else:
                self._tasks.create_task(self._evict(pod))
        for job in jobs.values():
            self._tasks.create_task(self._patch(job, suspension))

    def review(self, job: JobObject) -> None:
        """Resume a Job that we suspended, even if that was before a restart."""
        if resumption(job):
            self._tasks.create_task(self._patch(job, resumption))

    async def _evict(self, pod: Pod) -> None:
        while True:
            try:
                await self._client.post(
                    f"{POD.path(pod.namespace, pod.name)}/eviction", eviction(pod)
                )
                return
            except ApiError as error:
                if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    return
                log.warning("cannot evict %s/%s yet: %s", pod.namespace, pod.name, error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _patch(self, job: JobObject, change: Callable[[JobObject], Json | None]) -> None:
        """Keep at it, from the Job's latest version, until it is done or no longer called for."""
        meta = job.metadata
        name = meta.namespace, meta.name
        while (latest := self._reader.store.get(JOB, name, JobObject)) and (
            latest.metadata.uid == meta.uid and (patch := change(latest))
        ):
            try:
                await self._client.patch(JOB.path(*name), patch)
                return
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    log.warning("cannot update Job %s/%s yet: %s", *name, error)
            await asyncio.sleep(_RETRY_SECONDS)
