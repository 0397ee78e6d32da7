"""Hands each change in the cluster to the part that acts on it."""

import asyncio
from collections.abc import Callable

from gangline.dialects.core.objects import Kind, Object
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.queue import VolcanoQueue
from gangline.dialects.schedulers.volcano.spec import JOB, CommandObject
from gangline.engine import Engine
from gangline.kube.client import Client
from gangline.live.process.faults import SetAside
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.volcano.commands import Commands
from gangline.live.volcano.groups import GroupKeeper
from gangline.live.volcano.jobs import JobRunner
from gangline.live.volcano.queues import QueueKeeper
from gangline.live.volcano.session import Session
from gangline.model.facts import GangKey


class VolcanoController:
    """Volcano's controllers together."""

    def __init__(
        self,
        client: Client,
        limiter: WriteLimiter,
        reader: Reader,
        engine: Engine,
        tasks: asyncio.TaskGroup,
        is_ready: Callable[[], bool],
        set_aside: SetAside,
    ) -> None:
        session = self._session = Session(client, limiter, reader, tasks, is_ready)
        self._jobs = JobRunner(session, engine, set_aside)
        self._groups, self._queues = GroupKeeper(session), QueueKeeper(session)
        self._commands = Commands(session, self._jobs, self._queues)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for each in (self._session.send_events, self._groups.run, self._queues.run):
                tasks.create_task(each())

    def review(self, job: GangKey) -> None:
        self._jobs.review(job)

    def review_all(self) -> None:
        for job in self._session.store.all(JOB):
            self.review(VolcanoJob().key(job))
        self._groups.review_all()
        self._queues.stale.set()

    def see(self, pod: PodObject) -> None:
        self._jobs.see(pod)
        self._groups.see(pod)

    def forget(self, uid: str) -> None:
        self._jobs.forget(uid)
        self._groups.forget(uid)

    def object_changed(self, kind: Kind, item: Object) -> None:
        """Take note of an object other than a pod, that has been changed or deleted."""
        if kind is JOB:
            self._jobs.see_job(item)
        elif kind is Volcano.kind:
            self._groups.review((item.metadata.namespace, item.metadata.name))
        elif kind is VolcanoQueue.kind:
            self._queues.stale.set()
        elif isinstance(item, CommandObject):
            self._commands.obey(item)
