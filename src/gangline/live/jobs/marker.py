"""Puts a queued job's flavors and queues in its pod templates, and takes them out again."""

import copy
import logging
from http import HTTPStatus
from typing import Any

import msgspec

from gangline.data import difference, merged
from gangline.dialects.core.objects import Json, Object
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.jobs.job import JobObject
from gangline.dialects.pods.marks import Marks, marks_on, set_marks
from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.workloads import layout_of
from gangline.dialects.schedulers.kueue.pods import marks_for
from gangline.dialects.schedulers.kueue.workload import workload_of
from gangline.dialects.schedulers.kueue.workload_spec import named_as_in
from gangline.dialects.webhook.dry_run import whole_templates
from gangline.engine import Engine
from gangline.errors import InputError
from gangline.kube.client import ApiError, Client
from gangline.live.jobs.whole import whole_object
from gangline.model.facts import GangKey

log = logging.getLogger(__name__)

_MOST_REFUSED = 1000


class Marker:
    """Sends a suspended job's patches together with the edits that its templates need."""

    def __init__(self, client: Client, reader: Reader, engine: Engine) -> None:
        self._client, self._reader, self._engine = client, reader, engine
        self._refused: dict[GangKey, None] = {}
        """The jobs whose templates may not be edited. Their flavors apply as pods are bound."""

    def has_stale_marks(self, dialect: JobDialect[Any], job: Object) -> bool:
        key = dialect.key(job)
        if not (self._may_edit(dialect, job) and dialect.has_stopped(job)):
            return False
        if self._engine.assignment(key):
            return False
        sets = dialect.outline(job, self._reader.store).sets
        return any(marks_on(each.template.metadata) is not None for each in sets)

    async def send(self, dialect: JobDialect[Any], job: Object, patch: Json) -> bytes:
        """Returns the job as it is then. Raises ApiError."""
        if self._may_edit(dialect, job):
            try:
                return await self._send_with_marks(dialect, job, patch)
            except (ApiError, InputError) as error:
                is_passing = isinstance(error, ApiError) and (
                    error.transient or error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
                )
                if is_passing:
                    raise
                log.warning(
                    "cannot put its flavors in the templates of %s: %s", dialect.key(job), error
                )
                self._refused[dialect.key(job)] = None
                if len(self._refused) > _MOST_REFUSED:
                    del self._refused[next(iter(self._refused))]
        return await self._client.patch(dialect.kind.address(job), patch)

    def _may_edit(self, dialect: JobDialect[Any], job: Object) -> bool:
        key = dialect.key(job)
        is_queued = self._reader.queued(key) and key not in self._refused
        return bool(is_queued and dialect.takes_marks and dialect.is_suspended(job))

    async def _send_with_marks(self, dialect: JobDialect[Any], job: Object, patch: Json) -> bytes:
        marks, address = self._marks(dialect, job), dialect.kind.address(job)
        whole = await whole_object(self._client, dialect.kind, job)
        edited = copy.deepcopy(merged(whole, patch))
        sets = dialect.outline(job, self._reader.store).sets
        templates = whole_templates(edited, (each.template for each in sets))
        for each, template in zip(sets, templates, strict=True):
            if template:
                set_marks(template, marks.get(each.role))
        version = {"resourceVersion": job.metadata.resource_version}
        change = difference(whole, edited)
        if (
            isinstance(job, JobObject)
            and job.status.start_time
            and "template" in change.get("spec", {})
        ):
            # Until 1.35, a Job that has ever started keeps its template.
            unstarted = {"metadata": version, "status": {"startTime": None}}
            answer = await self._client.patch(f"{address}/status", unstarted)
            meta = msgspec.json.decode(answer, type=Object).metadata
            version = {"resourceVersion": meta.resource_version}
        return await self._client.patch(
            address, change | {"metadata": change.get("metadata", {}) | version}
        )

    def _marks(self, dialect: JobDialect[Any], job: Object) -> dict[str, Marks]:
        """Each role's marks. A job that is not admitted has none."""
        key, store = dialect.key(job), self._reader.store
        queued, assignment = self._reader.queued(key), self._engine.assignment(key)
        if not (queued and assignment) or assignment.is_quota_only:
            return {}
        flavors = {seat.role: [name for _, name in seat.flavors] for seat in assignment.seats}
        parts = named_as_in(
            workload_of(queued, store), layout_of(dialect, key, job, [], store).parts
        )
        return {
            role: marks_for(queued, part.name, assignment.queue, flavors.get(role, ()), store)
            for part in parts
            for role in part.roles
        }
