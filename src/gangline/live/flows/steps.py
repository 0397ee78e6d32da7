"""Takes one step for a CronJob, a JobFlow or a JobTemplate: its jobs, its status and its events."""

import asyncio
import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import msgspec

from gangline.data import difference
from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.schedulers.volcano.flows.cron import active_names, cron_status, cron_step
from gangline.dialects.schedulers.volcano.flows.flow import (
    due_parts,
    flow_status,
    flow_step,
    template_status,
)
from gangline.dialects.schedulers.volcano.flows.objects import (
    CRON_JOB,
    FINISHED,
    JOB_TEMPLATE,
    CronObject,
    FlowObject,
    Remark,
    Step,
    TemplateObject,
    phase_of,
)
from gangline.dialects.schedulers.volcano.spec import JOB, JobObject
from gangline.dialects.status.conditions import Subject, event
from gangline.kube.client import ApiError, Client
from gangline.kube.watch import decoded

_Item = TypeVar("_Item", bound=Object)
_NAME = re.compile(r"[a-z0-9][-.a-z0-9]{0,252}")
_MOST_REMARKS = 16


class Key(NamedTuple):
    """One CronJob, JobFlow or JobTemplate."""

    kind: Kind
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind.name} {self.namespace}/{self.name}"


@dataclass(slots=True)
class Memo:
    """What one step leaves for the next."""

    warned: set[Remark] = field(default_factory=set)
    """The warnings that still hold, and so are not given again."""
    departed: list[Object] = field(default_factory=list)
    """A flow's jobs that were deleted since, perhaps before its status showed that they ended."""
    awaited: frozenset[str] = frozenset()
    """The names of the JobTemplates from which a flow has yet to make a job."""
    replaced: frozenset[str] = frozenset()
    """The UIDs of the jobs that a CronJob last replaced, which the watch may still show."""
    has_failed: bool = False


class Steps:
    """Reads each object afresh, since a copy from before the last step could repeat that step."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def take(self, key: Key, jobs: list[Object], memo: Memo) -> float:
        """Returns when another step is due, if nothing changes before. May raise ApiError."""
        answer = await self._client.get(key.kind.path(key.namespace, key.name))
        try:
            item = decoded(answer, key.kind.fields)
        except msgspec.ValidationError as error:
            said = f"It cannot be read: {error}".replace("`", "")
            memo.has_failed = False
            await self._tell(key.kind, decoded(answer, Object), [Remark("Invalid", said)], memo)
            return math.inf
        step = Step()
        if isinstance(item, TemplateObject):
            await self._show(key.kind, item, item.status, template_status(item, jobs))
        elif not item.metadata.deletion_timestamp:
            own = [job for job in jobs if _is_owner(item, job)]
            if isinstance(item, CronObject):
                step = await self._for_cron(key.kind, item, own, memo)
            elif isinstance(item, FlowObject):
                step = await self._for_flow(key.kind, item, own, memo)
        memo.has_failed = step.has_failed
        await self._tell(key.kind, item, step.remarks, memo)
        return step.alarm

    async def _for_cron(self, kind: Kind, cron: CronObject, jobs: list[Object], memo: Memo) -> Step:
        jobs = [job for job in jobs if job.metadata.uid not in memo.replaced]
        for name in active_names(cron) - {job.metadata.name for job in jobs}:
            if (found := await self._get(JOB, cron, name, JobObject)) and _is_owner(cron, found):
                jobs.append(found)
        step = cron_step(cron, jobs, time.time())
        jobs = await self._make(kind, cron, jobs, step)
        if gone := [job for job in step.replace if job not in jobs]:
            memo.replaced = frozenset(job.metadata.uid for job in gone)
        await self._show(kind, cron, cron.status, cron_status(cron, jobs))
        for job in step.tidy:
            await self._delete(job, step)
        return step

    async def _for_flow(self, kind: Kind, flow: FlowObject, jobs: list[Object], memo: Memo) -> Step:
        departed, present = list(memo.departed), {job.metadata.name for job in jobs}
        jobs += (
            job
            for job in departed
            if phase_of(job) in FINISHED
            and job.metadata.name not in present
            and _is_owner(flow, job)
        )
        memo.awaited = frozenset(part.name for part in due_parts(flow, jobs))
        templates = {
            name: template
            for name in sorted(memo.awaited)
            if (template := await self._get(JOB_TEMPLATE, flow, name, TemplateObject))
        }
        # Checking hundreds of large templates would hold up binds.
        step = await asyncio.to_thread(flow_step, flow, jobs, templates)
        jobs = await self._make(kind, flow, jobs, step)
        await self._show(kind, flow, flow.status, flow_status(flow, jobs, time.time()))
        del memo.departed[: len(departed)]
        for job in step.tidy:
            await self._delete(job, step)
        return step

    async def _make(self, kind: Kind, item: Object, jobs: list[Object], step: Step) -> list[Object]:
        """Replace and create the step's jobs. Returns the jobs that the object has then."""
        for job in step.replace:
            if not await self._delete(job, step):
                return jobs
            jobs = [each for each in jobs if each is not job]
        for wanted in step.create:
            if made := await self._create(kind, item, wanted, step):
                jobs = [*jobs, made]
        return jobs

    async def _create(self, kind: Kind, owner: Object, job: Json, step: Step) -> Object | None:
        name = job["metadata"]["name"]
        try:
            answer = await self._client.post(JOB.path(owner.metadata.namespace), job)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                step.fail("FailedCreate", f"The job {name} cannot be made: {error}")
                return None
            if (found := await self._get(JOB, owner, name, JobObject)) and _is_owner(owner, found):
                return found
            step.fail("ForeignJob", f"The job {name} exists, and is not its own")
            return None
        reason = "SuccessfulCreate" if kind is CRON_JOB else "Created"
        step.remarks.append(Remark(reason, f"Created job {name}", is_warning=False))
        return decoded(answer, Object)

    async def _delete(self, job: Object, step: Step) -> bool:
        """Returns whether the job is gone."""
        name = job.metadata.name
        options = {"preconditions": {"uid": job.metadata.uid}, "propagationPolicy": "Background"}
        try:
            await self._client.request("DELETE", JOB.address(job), options)
        except ApiError as error:
            if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                return True
            step.fail("FailedDelete", f"The job {name} cannot be deleted: {error}")
            return False
        step.remarks.append(Remark("SuccessfulDelete", f"Deleted job {name}", is_warning=False))
        return True

    async def _get(self, kind: Kind, beside: Object, name: str, form: type[_Item]) -> _Item | None:
        """The object of this name in the other's namespace, unless it is missing or unreadable."""
        try:
            if _NAME.fullmatch(name):
                path = kind.path(beside.metadata.namespace, name)
                return decoded(await self._client.get(path), form)
        except msgspec.ValidationError:
            return None
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        return None

    async def _show(self, kind: Kind, item: Object, shown: Json, wanted: Json) -> None:
        if patch := difference(shown, wanted):
            guard = {"uid": item.metadata.uid}
            await self._client.patch(
                f"{kind.address(item)}/status", {"metadata": guard, "status": patch}
            )

    async def _tell(self, kind: Kind, item: Object, remarks: list[Remark], memo: Memo) -> None:
        meta, warned = item.metadata, memo.warned
        memo.warned = {each for each in remarks if each.is_warning}
        subject = Subject(kind, meta.namespace, meta.name, meta.uid)
        for remark in [each for each in remarks if each not in warned][:_MOST_REMARKS]:
            event_type = "Warning" if remark.is_warning else "Normal"
            body = event(subject, remark.reason, remark.message, time.time(), event_type=event_type)
            with suppress(ApiError):
                await self._client.post(f"/api/v1/namespaces/{meta.namespace}/events", body)


def _is_owner(item: Object, job: Object) -> bool:
    owner = job.metadata.controller
    return bool(owner and owner.uid == item.metadata.uid)
