"""The serving loop: watches feed the reader, the reader the engine, and the engine the writers."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from gangline.dialects.batch import JobObject
from gangline.dialects.objects import Kind, Object
from gangline.dialects.reader import KINDS, Reader, declared_by
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.kube.watch import Identity, Watch
from gangline.live import metrics
from gangline.live.adviser import advise
from gangline.live.binder import Binder
from gangline.live.budget import Budget
from gangline.live.notebook import Notebook, Notes, Settings
from gangline.live.queue_status import QueueWriter
from gangline.live.reporter import Reporter
from gangline.live.stopper import Stopper
from gangline.live.survey import stand_in
from gangline.model.decisions import Bind, Decision, Evict, Stop
from gangline.model.facts import Fact, Gang, GangGone, GangKey
from gangline.model.quantity import counted

log = logging.getLogger(__name__)

# A long pass is run in slices, so that its first binds and the watches do not wait for its end.
_GANGS_PER_SLICE = 32
_DRAIN_SECONDS = 5.0
_SAVE_SECONDS = 5.0


class Scheduler:
    def __init__(self, client: Client, settings: Settings, notebook: Notebook) -> None:
        engine = self.engine = Engine(settings.policy)
        for pool in settings.growable:
            engine.learn(pool)
        self._settings, self._notebook = settings, notebook
        self._reader = Reader(settings.scheduler_names)
        self._wake = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._binder = Binder(client, self._learn, self._wake.set)
        budget = Budget(self._binder.idle)
        self._reporter = Reporter(client, budget, self._reader, engine, self._reconsider)
        self._queue_writer = QueueWriter(client, budget, self._reader, engine)
        self._stopper = Stopper(
            client, self._reader, self._tasks, self._learn, self._reporter.narrator.stopped
        )
        self._watches = [self._watch(client, kind) for kind in KINDS]
        self._has_recalled = self._has_decided = self._draining = False
        self._groups_seen: list[GangKey] = []

    @property
    def ready(self) -> bool:
        """Nothing is decided on a partial or outdated picture of the cluster."""
        return self._has_recalled and all(watch.current for watch in self._watches)

    async def run(self) -> None:
        async with self._tasks as tasks:
            narrator = self._reporter.narrator
            for watch in self._watches:
                tasks.create_task(watch.run())
            for run in (self._binder.run, self._reporter.run, self._queue_writer.run):
                tasks.create_task(run())
            tasks.create_task(
                advise(self.engine, self._is_quiet, narrator.waiting, narrator.advise)
            )
            await self._recall()
            while True:
                if self.ready and not self._binder.full and not self._draining:
                    with metrics.PASS_SECONDS.time():
                        self._pass()
                await self._next_change()

    async def drain(self) -> None:
        """Start no more gangs, and finish binding those that have begun."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._binder.idle.wait()
                await self._save()

    def _watch(self, client: Client, kind: Kind) -> Watch[Object]:
        feed = _Feed(kind, self._reader, self._notice, self._wake.set)
        path, params = kind.path(), kind.params
        return Watch(client, path, kind.fields, feed, params=params, optional=kind.optional)

    def _is_quiet(self) -> bool:
        is_busy = self._wake.is_set() or self.engine.unfinished
        return self.ready and self._binder.idle.is_set() and not is_busy

    async def _recall(self) -> None:
        while not self._has_recalled:
            try:
                if notes := await self._notebook.load():
                    self.engine.recall(notes.memory)
                self._has_recalled = True
            except ApiError:
                await asyncio.sleep(1)
        self._tasks.create_task(self._keep_saving())

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_SECONDS if self._has_decided else 0.1)
            await self._save()

    async def _save(self) -> None:
        if self._has_decided:  # Before that, the engine has not taken in what was saved.
            await self._notebook.save(Notes(self._settings, self.engine.memory(time.time())))

    async def _next_change(self) -> None:
        alarm = self.engine.next_alarm
        with suppress(TimeoutError):
            async with asyncio.timeout(alarm and max(alarm - time.time(), 0.05)):
                await self._wake.wait()
        await asyncio.sleep(0)
        self._wake.clear()

    def _pass(self) -> None:
        for fact in self._reader.take():
            self.engine.learn(fact)
            if isinstance(fact, Gang | GangGone):
                self._reporter.review(fact.key)
        while self._groups_seen:
            self._reporter.review(self._groups_seen.pop())
        now = time.time()
        for decision in self.engine.decide(now, limit=_GANGS_PER_SLICE):
            self._carry_out(decision, now)
        self._has_decided = True
        self._queue_writer.stale.set()
        if self.engine.unfinished:
            self._wake.set()

    def _carry_out(self, decision: Decision, now: float) -> None:
        self._reporter.review(decision.gang)
        match decision:
            case Bind(gang, placements, starts):
                log.debug("binding %d pods of %s", len(placements), gang)
                self._binder.submit(decision)
                if starts:
                    self._reporter.narrator.started(decision, now)
            case Stop() | Evict():
                for stop in decision.stops if isinstance(decision, Evict) else [decision]:
                    pods = counted(len(stop.pods), "pod")
                    log.info("stopping %s of %s: %s", pods, stop.gang, stop.reason)
                self._stopper.submit(decision)

    def _learn(self, fact: Fact) -> None:
        self.engine.learn(fact)
        self._wake.set()

    def _reconsider(self, keys: list[GangKey]) -> None:
        if keys:
            self.engine.reconsider(keys)
            self._wake.set()

    def _notice(self, kind: Kind, item: Object) -> None:
        if isinstance(item, JobObject):
            self._stopper.review(item)
        elif key := declared_by(kind, item):
            self._groups_seen.append(key)  # A group has a status before it has pods.


@dataclass(frozen=True, slots=True)
class _Feed:
    """Passes one watch's changes on."""

    kind: Kind
    reader: Reader
    notice: Callable[[Kind, Object], None]
    wake: Callable[[], None]

    def update(self, item: Object) -> None:
        self.reader.update(self.kind, item)
        self.notice(self.kind, item)

    def malformed(self, identity: Identity, problem: str) -> None:
        self.update(stand_in(identity, problem))

    def delete(self, identity: Identity) -> None:
        self.reader.delete(self.kind, (identity.namespace, identity.name), identity.uid)

    def flush(self) -> None:
        self.wake()
