"""The serving loop: watches feed the reader, the reader the engine, and the engine the writers."""

import asyncio
import logging
import time
from contextlib import suppress

from gangline.dialects.catalog import DIALECTS, KINDS, OWNER_KINDS, QUEUE_KINDS
from gangline.dialects.kueue.objects import LOCAL_QUEUE
from gangline.dialects.objects import POD, Kind, Metadata, Object, PodObject
from gangline.dialects.outline import JobDialect
from gangline.dialects.reader import Reader
from gangline.dialects.review import remarks_on
from gangline.dialects.volcano.job import VolcanoJob
from gangline.dialects.volcano.spec import COMMAND, CommandObject
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.kube.watch import Identity
from gangline.live import metrics
from gangline.live.adviser import advise
from gangline.live.allocator import Allocator
from gangline.live.binder import Binder
from gangline.live.budget import Budget
from gangline.live.historian import Historian
from gangline.live.keepers import Keepers
from gangline.live.lookout import Lookout
from gangline.live.mirror import Mirror
from gangline.live.notebook import Notebook, Notes
from gangline.live.preparer import Preparer
from gangline.live.queue_status import QueueWriter
from gangline.live.reporter import Reporter
from gangline.live.stopper import Stopper
from gangline.live.switchboard import Switchboard
from gangline.live.volcano_controller import VolcanoController
from gangline.live.webhook import Route, Webhook
from gangline.model.decisions import Admit, Bind, Decision, Evict, Stop, Wait
from gangline.model.facts import Fact, Gang, GangGone, GangKey, Pod, Stage
from gangline.model.quantity import counted
from gangline.records.settings import Settings
from gangline.records.snapshot import Snapshot
from gangline.views.overview import Missed
from gangline.views.view import View

log = logging.getLogger(__name__)

# A long pass is run in slices, so that its first binds and the watches do not wait for its end.
_GANGS_PER_SLICE = 32
_DRAIN_SECONDS = 5.0
_SAVE_SECONDS = 5.0


class Scheduler:
    def __init__(
        self,
        client: Client,
        settings: Settings,
        notebook: Notebook,
        route: Route | None,
        historian: Historian | None,
    ) -> None:
        """Without a route, there is no webhook."""
        engine = self.engine = Engine(settings.policy)
        for pool in settings.growable:
            engine.learn(pool)
        self._settings, self._notebook = settings, notebook
        names = settings.scheduler_names
        reader = self._reader = Reader(names, notebook.namespace)
        self.mirror = Mirror(client, reader, (*KINDS, COMMAND), self)
        self.wake, self._historian = self.mirror.changed, historian
        tasks = self._tasks = asyncio.TaskGroup()
        self._binder = Binder(client, self._learn, self.wake.set)
        self._keepers = Keepers(client, engine, notebook.namespace, settings.keeper_image)
        self._preparer = Preparer(
            reader, self._keepers, Allocator(client, reader), self._binder, tasks, self._learn
        )
        budget = Budget(self._binder.idle)
        self._reporter = Reporter(client, budget, reader, engine, self._reconsider)
        self._queue_writer = QueueWriter(client, budget, reader, engine)
        self._switchboard = Switchboard(client, reader, engine, tasks)
        self._stopper = Stopper(
            client, reader, self._switchboard, tasks, self._learn, self._reporter.narrator.stopped
        )
        self._controller = VolcanoController(
            client, reader, engine, tasks, lambda: self._is_informed
        )
        self._lookout = Lookout(client, names, self._stand_aside_for)
        self._webhook = Webhook(client, reader, names, route) if route else None
        self._has_recalled = self._has_decided = self._draining = False
        self._owners_seen: dict[GangKey, None] = {}
        self._remarked: set[str] = set()

    @property
    def ready(self) -> bool:
        return self._is_informed and (not self._webhook or self._webhook.has_tried)

    @property
    def _is_informed(self) -> bool:
        """Nothing is decided on a partial or outdated picture of the cluster."""
        has_begun = self._has_recalled and self._lookout.has_looked
        return has_begun and self.mirror.is_current

    async def run(self) -> None:
        async with self._tasks as tasks:
            narrator = self._reporter.narrator
            readers = self.mirror.run, self._lookout.run
            for run in (*readers, self._binder.run, self._reporter.run, self._queue_writer.run):
                tasks.create_task(run())
            tasks.create_task(self._keepers.run(lambda: self._is_informed and self._has_decided))
            if self._webhook:
                tasks.create_task(self._webhook.run())
            tasks.create_task(
                advise(self.engine, self._is_quiet, narrator.waiting, narrator.advise)
            )
            await self._recall()
            while True:
                if self._is_informed and not self._binder.full and not self._draining:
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
        if self._historian:
            await self._historian.close()

    def view(self) -> View:
        """Call it only in a child process, since it finishes the pass and carries nothing out."""
        now, estimates = time.time(), self._reporter.narrator.estimates()
        self.engine.decide(now)
        return View(self.engine, now, list(self.mirror.state), False, self._reader, estimates)

    def missed(self) -> list[Missed]:
        return []

    def _snapshot(self, now: float) -> Snapshot:
        return Snapshot(now, list(self.mirror.state), self._settings, self.engine.memory(now))

    def update(self, kind: Kind, item: Object) -> None:
        if isinstance(item, CommandObject):
            self._controller.obey(item)
        if isinstance(item, PodObject):
            self._controller.see(item)
            self._lookout.see(item)
            self._keepers.see(item)
        else:
            self._notice(kind, item)

    def delete(self, kind: Kind, identity: Identity) -> None:
        if kind is POD:
            self._controller.forget(identity.uid)
            self._lookout.forget(identity.uid)
            self._keepers.forget(identity.uid)
        else:
            meta = Metadata(name=identity.name, namespace=identity.namespace, uid=identity.uid)
            self._notice(kind, Object(metadata=meta))

    def _notice(self, kind: Kind, item: Object) -> None:
        if dialect := OWNER_KINDS.get(kind):
            self._owners_seen[dialect.key(item)] = None
            if kind is VolcanoJob.kind:
                self._controller.review(dialect.key(item))
        elif kind is LOCAL_QUEUE and self._has_decided:
            self._register_webhook()
        if kind in QUEUE_KINDS and type(item) is kind.fields:
            said = {
                f"{kind.name} {item.metadata.name} {each.message}"
                for each in remarks_on(kind, item)
            }
            for message in sorted(said - self._remarked):
                log.warning("%s", message)
            self._remarked |= said

    def _stand_aside_for(self, rivals: frozenset[str]) -> None:
        self._reader.stand_aside_for(rivals)
        self._controller.review_all()
        if self._has_decided:
            self._register_webhook()
        self.wake.set()

    def _register_webhook(self) -> None:
        if self._webhook:
            self._webhook.stale.set()

    def _is_quiet(self) -> bool:
        is_busy = self.wake.is_set() or self.engine.unfinished
        return self._is_informed and self._binder.idle.is_set() and not is_busy

    async def _recall(self) -> None:
        while not self._has_recalled:
            try:
                if notes := await self._notebook.load():
                    self.engine.recall(notes.memory)
                self._has_recalled = True
            except ApiError:
                await asyncio.sleep(1)
        self._tasks.create_task(self._keep_saving())
        if self._historian:
            self._tasks.create_task(
                self._historian.run(self._snapshot, lambda: self._is_informed and self._has_decided)
            )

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
                await self.wake.wait()
        await asyncio.sleep(0)
        self.wake.clear()

    def _pass(self) -> None:
        facts, news = self.mirror.take()
        for fact in facts:
            self.engine.learn(fact)
            if isinstance(fact, Gang | GangGone):
                self._reporter.review(fact.key)
            elif isinstance(fact, Pod) and fact.stage is Stage.FAILED and fact.gang:
                self._owners_seen[fact.gang] = None  # Its job may start all ranks again.
        now = time.time()
        if self._historian:
            self._historian.record(now, news)
        for decision in self.engine.decide(now, limit=_GANGS_PER_SLICE):
            self._carry_out(decision, now)
        for key in self._owners_seen:
            if isinstance(DIALECTS[key.kind], JobDialect):
                self._switchboard.review(key)
            else:
                self._reporter.review(key)  # A group has a status before it has pods.
        self._owners_seen.clear()
        if not self._has_decided:
            self._register_webhook()
        self._has_decided = True
        self._queue_writer.stale.set()
        if self.engine.unfinished:
            self.wake.set()

    def _carry_out(self, decision: Decision, now: float) -> None:
        self._reporter.review(decision.gang)
        if decision.gang.kind == VolcanoJob.name:
            self._controller.review(decision.gang)
        match decision:
            case Bind(gang, placements, starts):
                log.debug("binding %d pods of %s", len(placements), gang)
                self._preparer.submit(decision)
                if starts:
                    self._reporter.narrator.started(decision, now)
            case Wait(gang) if self._reader.has_claims and (progress := self.engine.progress(gang)):
                self._preparer.abandon(progress.unplaced)
            case Admit(gang):
                self._owners_seen[gang] = None
                self._reporter.narrator.admitted(decision, now)
            case Stop() | Evict():
                for stop in decision.stops if isinstance(decision, Evict) else [decision]:
                    pods = counted(len(stop.pods), "pod")
                    log.info("stopping %s of %s: %s", pods, stop.gang, stop.reason)
                self._stopper.submit(decision)

    def _learn(self, fact: Fact) -> None:
        self.engine.learn(fact)
        self.wake.set()

    def _reconsider(self, keys: list[GangKey]) -> None:
        if keys:
            self.engine.reconsider(keys)
            self.wake.set()
