"""Volcano's Commands, by which vcctl suspends and resumes jobs, and closes and opens queues."""

import asyncio
import logging

from gangline.dialects.core.objects import Object, named
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.policies import Action
from gangline.dialects.schedulers.volcano.spec import COMMAND, JOB, JOB_COMMANDS, CommandObject
from gangline.kube.client import ApiError
from gangline.live.process.faults import contained
from gangline.live.volcano.jobs import JobRunner
from gangline.live.volcano.queues import QUEUE_COMMANDS, QueueKeeper
from gangline.live.volcano.session import Session

log = logging.getLogger(__name__)

_SETTLE_SECONDS = 0.05


class Commands:
    """Carries out each Command. It is deleted first, so that it acts at most once."""

    def __init__(self, session: Session, jobs: JobRunner, queues: QueueKeeper) -> None:
        self._session, self._jobs, self._queues = session, jobs, queues
        self._under_way: set[str] = set()

    def obey(self, command: CommandObject) -> None:
        if command.metadata.uid not in self._under_way:
            self._under_way.add(command.metadata.uid)
            self._session.tasks.create_task(self._obey(command))

    async def _obey(self, command: CommandObject) -> None:
        await asyncio.sleep(_SETTLE_SECONDS)  # The watch may bring the job just after its Command.
        await self._session.until_ready()
        with contained("control", subject := named(COMMAND, command.metadata)):
            try:
                await self._carry_out(command)
            except ApiError as error:
                log.warning("cannot obey the %s: %s", subject, error)
        self._under_way.remove(command.metadata.uid)

    async def _carry_out(self, command: CommandObject) -> None:
        session, name = self._session, str(command.target.get("name", ""))
        if command.action in JOB_COMMANDS:
            job = session.store.get(JOB, (command.metadata.namespace, name), Object)
            if job and session.is_ours(job) and await session.delete(COMMAND, command):
                action = Action(command.action, command.message or "a Command asked for it")
                self._jobs.command(VolcanoJob().key(job), action)
                session.announce(JOB, job, "CommandIssued", f"a Command asks for {action.name}")
        elif (
            command.action in QUEUE_COMMANDS
            and session.is_ours(command)
            and await session.delete(COMMAND, command)
        ):
            await self._queues.obey(command.action, name)
