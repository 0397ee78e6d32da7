"""Wakes each CronJob, JobFlow and JobTemplate when it or one of its jobs changes, or it is due."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus

from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.core.store import Name
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.volcano.flows.flow import BY_TEMPLATE
from gangline.dialects.schedulers.volcano.flows.objects import (
    CRON_JOB,
    FLOW_KINDS,
    JOB_FLOW,
    JOB_TEMPLATE,
    phase_of,
)
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.spec import CONTROLLER, JOB
from gangline.kube.client import ApiError, Client
from gangline.kube.discovery import Discovery
from gangline.kube.watch import Identity
from gangline.live.flows.steps import Key, Memo, Steps
from gangline.live.process.faults import contained
from gangline.live.watch.lists import watch_of

log = logging.getLogger(__name__)

_CONCURRENCY = 4
_SETTLE_SECONDS = 0.2
_UNREADY_SECONDS = 1.0
_LONGEST_PAUSE = 60.0
# A timer does not follow the wall clock when that is set, or when the machine sleeps.
_LONGEST_SLEEP = 600.0
_OWNERS = {(kind.group, kind.name): kind for kind in (CRON_JOB, JOB_FLOW)}


@dataclass(slots=True)
class _Run:
    """What is known of one object beyond the cluster's record."""

    memo: Memo = field(default_factory=Memo)
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class FlowController:
    """Runs these kinds while Volcano's own controller is absent, with one task for each object."""

    def __init__(
        self,
        client: Client,
        reader: Reader,
        tasks: asyncio.TaskGroup,
        namespaces: Collection[str],
        is_ready: Callable[[], bool],
    ) -> None:
        """If there are `namespaces`, all others are left alone."""
        self._client, self._reader, self._tasks = client, reader, tasks
        self._namespaces, self._is_ready = namespaces, is_ready
        self._steps = Steps(client)
        self._runs: dict[Key, _Run] = {}
        self._jobs: dict[Name, Object] = {}
        self._jobs_of: defaultdict[Key, dict[str, Object]] = defaultdict(dict)
        self._new_templates: set[Name] = set()
        self._slots = asyncio.Semaphore(_CONCURRENCY)

    def start(self, discovery: Discovery) -> None:
        """Call this on the leader. The watches are not the cache's, so no gang waits for them."""
        if not self._reader.serves(Volcano.scheduler_name):
            return
        for kind in FLOW_KINDS:
            alarms = _Alarms(kind, self)
            watch = watch_of(self._client, replace(kind, fields=Object), alarms, discovery)
            self._tasks.create_task(watch.run())

    def job_changed(self, name: Name) -> None:
        """Follow a Volcano Job that the store has taken in or dropped."""
        old, new = self._jobs.pop(name, None), self._reader.store.get(JOB, name, Object)
        for key in _makers(old):
            del self._jobs_of[key][name[1]]
            if not self._jobs_of[key]:
                del self._jobs_of[key]
            if old and not new and key.kind is JOB_FLOW and key in self._runs:
                self._runs[key].memo.departed.append(old)
        for key in _makers(new):
            assert new
            self._jobs[name] = self._jobs_of[key][name[1]] = new
        is_news = not (old and new) or phase_of(old) != phase_of(new)
        for key in {*_makers(old), *_makers(new)}:
            if key in self._runs and (is_news or key.kind is JOB_FLOW):
                self._runs[key].changed.set()

    def review(self, key: Key) -> None:
        """Wake the object's task, and start one if it has none."""
        if self._namespaces and key.namespace not in self._namespaces:
            return
        if key not in self._runs:
            self._runs[key] = _Run()
            self._tasks.create_task(self._follow(key, self._runs[key]))
        self._runs[key].changed.set()
        if key.kind is JOB_TEMPLATE:
            self._new_templates.add((key.namespace, key.name))

    def wake_waiting_flows(self) -> None:
        """Wake the flows that wait for a template which has changed since the last call."""
        changed, self._new_templates = self._new_templates, set()
        for key, run in self._runs.items() if changed else ():
            if any((key.namespace, name) in changed for name in run.memo.awaited):
                run.changed.set()

    def forget(self, key: Key) -> None:
        if run := self._runs.pop(key, None):
            run.changed.set()

    def _is_in_charge(self) -> bool:
        store = self._reader.store
        return (
            self._is_ready()
            and JOB not in store.unlisted
            and CONTROLLER not in store.other_schedulers
        )

    async def _follow(self, key: Key, run: _Run) -> None:
        pause = _UNREADY_SECONDS
        while self._runs.get(key) is run:
            alarm = math.inf
            with contained("control", str(key)):
                try:
                    async with self._slots:
                        while not self._is_in_charge():
                            await asyncio.sleep(_UNREADY_SECONDS)
                        run.changed.clear()
                        jobs = list(self._jobs_of.get(key, {}).values())
                        alarm = await self._steps.take(key, jobs, run.memo)
                except ApiError as error:
                    is_race = error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND)
                    if not is_race and not run.memo.has_failed:
                        log.warning("cannot update the %s: %s", key, error)
                    run.memo.has_failed = True
            if run.memo.has_failed:
                alarm, pause = min(alarm, time.time() + pause), min(2 * pause, _LONGEST_PAUSE)
            else:
                pause = _UNREADY_SECONDS
            await asyncio.sleep(_SETTLE_SECONDS)
            if self._runs.get(key) is not run:
                return
            with suppress(TimeoutError):
                seconds = None if alarm == math.inf else min(alarm - time.time(), _LONGEST_SLEEP)
                async with asyncio.timeout(seconds):
                    await run.changed.wait()


@dataclass(frozen=True, slots=True)
class _Alarms:
    """Passes on which objects of one kind have changed. What they say is read when it is needed."""

    kind: Kind
    controller: FlowController

    def update(self, item: Object) -> None:
        self.controller.review(Key(self.kind, item.metadata.namespace, item.metadata.name))

    def malformed(self, identity: Identity, error: Exception, data: Json) -> None:
        self.controller.review(Key(self.kind, identity.namespace, identity.name))

    def delete(self, identity: Identity) -> None:
        self.controller.forget(Key(self.kind, identity.namespace, identity.name))

    def flush(self) -> None:
        self.controller.wake_waiting_flows()


def _makers(job: Object | None) -> Iterator[Key]:
    """The job's owner and its template, if it has such."""
    if not job:
        return
    meta, owner = job.metadata, job.metadata.controller
    if owner and owner.type in _OWNERS:
        yield Key(_OWNERS[owner.type], meta.namespace, owner.name)
    namespace, _, template = meta.labels.get(BY_TEMPLATE, "").partition(".")
    if template and namespace == meta.namespace:
        yield Key(JOB_TEMPLATE, namespace, template)
