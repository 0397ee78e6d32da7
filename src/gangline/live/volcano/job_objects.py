"""Makes what a Volcano Job owns: its PodGroup, claims, plugins' objects and pods."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from itertools import groupby, islice
from typing import TypeAlias

from gangline.dialects.core.objects import Json, Object
from gangline.dialects.schedulers.volcano.mirrors import job_group, task_priority
from gangline.dialects.schedulers.volcano.plugins import Plugins
from gangline.dialects.schedulers.volcano.pods import claims, path_of, unstored
from gangline.dialects.schedulers.volcano.spec import JOB, JobObject, Task
from gangline.errors import first_error
from gangline.kube.certificates import ssh_keys
from gangline.kube.client import JSON_PATCH, ApiError
from gangline.kube.watch import decoded
from gangline.live.volcano.session import CONCURRENCY, Session

Place: TypeAlias = tuple[Task, int]
"""A pod that is to be made, as its task and index."""


async def prepare(session: Session, job: JobObject, *, is_again: bool) -> None:
    """Make or update all but the pods. With `is_again`, the job is known to own them already."""
    plugins = Plugins(job)
    if is_again:
        # Running pods read the list of hosts, so after a resize that is written before all else.
        with suppress(ApiError):
            items = *plugins.objects(lambda: ("", "")), job_group(job, session.store)
            await asyncio.gather(*(_patch(session, item) for item in items))
            return
    for item in await asyncio.to_thread(plugins.objects, ssh_keys):
        await _ensure(session, job, item)
    for claim in claims(job):
        await session.post(claim)
    if patch := unstored(job, plugins.names):
        with suppress(ApiError):  # Only Volcano's own controller needs them.
            await session.client.patch(JOB.address(job), patch, JSON_PATCH)
    with suppress(ApiError):  # Nothing depends on the PodGroup, and its CRD may be missing.
        await _ensure(session, job, job_group(job, session.store))


async def make_pods(session: Session, job: JobObject, pods: list[Place]) -> None:
    """Make the pods by falling priority, since those that exist first may take all the room.

    One pod goes ahead of the rest: if it is refused, the others would be too.
    """
    plugins = Plugins(job)
    by_task = {task.name: task_priority(job, task, session.store) for task in job.spec.tasks}

    def priority(pod: Place) -> int:
        return by_task[pod[0].name]

    pods = sorted(pods, key=priority, reverse=True)
    for wave in (pods[:1], *(list(each) for _, each in groupby(pods[1:], priority))):
        await _post_all(session, (plugins.pod(*each) for each in wave))


async def _post_all(session: Session, pods: Iterator[Json]) -> None:
    """Create the pods, building each only when its turn comes, since a job may have 100,000."""

    async def work(first: Json) -> None:
        await session.post(first)
        for pod in pods:
            await session.post(pod)

    try:
        async with asyncio.TaskGroup() as group:
            for pod in islice(pods, CONCURRENCY):
                group.create_task(work(pod))
                await asyncio.sleep(0)
    except ExceptionGroup as errors:
        raise first_error(errors) from None


async def _ensure(session: Session, job: JobObject, item: Json) -> None:
    """Create the object, or patch one that exists. Raises ApiError unless the job owns that."""
    if await session.post(item):
        return
    name = item["metadata"]["name"]
    found = decoded(await session.client.get(f"{path_of(item)}/{name}"), Object)
    if not (owner := found.metadata.controller) or owner.uid != job.metadata.uid:
        raise ApiError(HTTPStatus.CONFLICT, f"the {item['kind']} {name} exists, and is not its own")
    await _patch(session, item)


async def _patch(session: Session, item: Json) -> None:
    path = f"{path_of(item)}/{item['metadata']['name']}"
    if "stringData" in item:  # Keep the SSH keys, since running pods use them.
        item = {"stringData": {"config": item["stringData"]["config"]}}
    await session.client.patch(path, {k: v for k, v in item.items() if k != "metadata"})
