"""Suspends and resumes jobs. Each patch is made from the job's latest version, and retried."""

import asyncio
import logging
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Malformed, Object
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.suspend import correction, suspension
from gangline.dialects.jobs.job import JobObject
from gangline.dialects.jobs.job_retries import retry
from gangline.dialects.reader.owners import is_queued
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.kube.watch import decoded
from gangline.live.jobs.marker import Marker
from gangline.live.process.faults import SetAside
from gangline.model.decisions import Progress
from gangline.model.facts import GangKey

log = logging.getLogger(__name__)

_CONCURRENCY = 32
_LONGEST_PAUSE = 2.0


class Suspender:
    """Keeps each job's `suspend` field in line with the engine's decisions."""

    def __init__(
        self,
        client: Client,
        reader: Reader,
        engine: Engine,
        tasks: asyncio.TaskGroup,
        set_aside: SetAside,
        must_wait: Callable[[GangKey], bool],
    ) -> None:
        """A job that `must_wait` is not resumed, until it is reviewed again."""
        self._must_wait = must_wait
        self._marker = Marker(client, reader, engine)
        self._reader, self._engine, self._tasks = reader, engine, tasks
        self._set_aside = set_aside
        self._slots = asyncio.Semaphore(_CONCURRENCY)
        self._superseded: dict[GangKey, str] = {}
        """The resource version of each job for which a correction has been sent."""
        self._cannot_suspend: set[GangKey] = set()
        """The jobs whose CRD is too old to have the field, so that the API server drops it."""

    def can_suspend(self, key: GangKey) -> bool:
        found = None if key in self._cannot_suspend else self._find(key)
        return bool(found and found[0].can_suspend(found[1], self._reader.store))

    def review(self, key: GangKey) -> None:
        """Patch the job if it needs it.

        Call this after a pass, for each changed or admitted job.
        """
        if not (found := self._find(key)):
            self._cannot_suspend.discard(key)
        try:
            patch = found and self._correction(*found)
        except Exception as error:
            self._set_aside("control", key, error)
            return
        if not (found and patch):
            self._superseded.pop(key, None)
        elif self._superseded.get(key) != found[1].metadata.resource_version:
            self._superseded[key] = found[1].metadata.resource_version
            self._tasks.create_task(self._correct(key))

    async def _correct(self, key: GangKey) -> None:
        try:
            await self._patch(key, self._correction, insists=True)
        except Exception as error:
            self._set_aside("control", key, error)

    async def suspend(self, key: GangKey, *, for_good: bool) -> bool:
        """Suspend the job. Returns False if the API server refuses."""

        def change(dialect: JobDialect[Any], job: Object) -> Json | None:
            queued = is_queued(job, self._reader.store)
            return suspension(dialect, job, time.time(), is_queued=queued, for_good=for_good)

        return await self._patch(key, change, insists=False)

    def _find(self, key: GangKey) -> tuple[JobDialect[Any], Object] | None:
        dialect = DIALECTS[key.kind]
        job = self._reader.owner(key) if isinstance(dialect, JobDialect) else None
        is_sound = job and not isinstance(job, Malformed)
        return (dialect, job) if isinstance(dialect, JobDialect) and job and is_sound else None

    def _correction(self, dialect: JobDialect[Any], job: Object) -> Json | None:
        """The patch, if any, that brings the job in line with the engine or retries its pods."""
        progress = self._engine.progress(dialect.key(job)) or Progress()
        if progress.admitted and not self._may_resume(dialect.key(job)):
            return None
        queued = is_queued(job, self._reader.store)
        patch = correction(dialect, job, progress, time.time(), is_queued=queued)
        if not patch and isinstance(job, JobObject) and keys.RETRIES in job.metadata.annotations:
            return retry(job, self._reader.pods_of(dialect.key(job)), time.time(), is_queued=queued)
        if not patch and self._marker.has_stale_marks(dialect, job):
            return {"metadata": {"resourceVersion": job.metadata.resource_version}}
        return patch

    def _may_resume(self, key: GangKey) -> bool:
        return not self._must_wait(key) and self._reader.quota_gate.admit(key)

    async def _patch(
        self,
        key: GangKey,
        change: Callable[[JobDialect[Any], Object], Json | None],
        *,
        insists: bool,
    ) -> bool:
        """Send the patch that `change` makes, until it is applied or no longer needed.

        Returns False on a lasting refusal, unless it `insists`, in which case it keeps trying.
        """
        pause = 0.05
        while (found := self._find(key)) and (patch := change(*found)):
            try:
                async with self._slots:
                    answer = await self._marker.send(*found, patch)
                if insists or found[0].is_suspended(decoded(answer, found[0].kind.fields)):
                    break
                self._cannot_suspend.add(key)
                return False
            except ApiError as error:
                is_outdated = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
                if is_outdated and insists:
                    break  # The watch will bring the job back for review.
                if not is_outdated:
                    log.warning("cannot update %s %s: %s", found[0].kind.name, key, error)
                if not (is_outdated or insists or error.transient):
                    return False
            await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
        return True
