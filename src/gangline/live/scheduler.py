"""The serving loop: watches feed the reader, the reader the engine, and the engine the writers."""

import asyncio
import logging
import math
import time
from collections.abc import Iterable
from contextlib import suppress

from gangline.dialects.core.amendments import SavedAmendments
from gangline.dialects.core.limit_range import LIMIT_RANGE
from gangline.dialects.core.objects import NAMESPACE, NODE, POD, Kind, Metadata, Object, PodObject
from gangline.dialects.core.runtime_class import RUNTIME_CLASS
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.reader.notices import notices_on
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS, KINDS, OWNER_KINDS, QUEUE_KINDS
from gangline.dialects.schedulers.kueue.objects import LOCAL_QUEUE
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.spec import COMMAND, CommandObject
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.kube.lease import Elector
from gangline.kube.watch import Identity
from gangline.live.autoscaling.autoscaling import Autoscaling
from gangline.live.bind.binder import Binder
from gangline.live.bind.keepers import Keepers
from gangline.live.bind.prebind import PreBinder
from gangline.live.bind.resource_claims import Allocator
from gangline.live.bind.volumes import Provisioner
from gangline.live.jobs.dry_runs import DryRuns
from gangline.live.jobs.evictor import Evictor
from gangline.live.jobs.suspender import Suspender
from gangline.live.jobs.volcano_controller import VolcanoController
from gangline.live.options import ServeOptions
from gangline.live.persist.history import HistoryWriter
from gangline.live.persist.state import MOST_BYTES_OF_AMENDMENTS, SavedState, StateStore
from gangline.live.process import faults, heap, metrics
from gangline.live.process.log import DecisionLog
from gangline.live.status.estimates import advise
from gangline.live.status.queues import QueueWriter
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.status.writer import StatusWriter
from gangline.live.watch.audit import StartOver, keep_auditing
from gangline.live.watch.cache import STALLED_SECONDS, ClusterCache
from gangline.live.watch.other_schedulers import SchedulerDetector
from gangline.live.webhook import Webhook
from gangline.model.decisions import Admit, Bind, Decision, Evict, Stop, Wait
from gangline.model.facts import Fact, Gang, GangGone, GangKey, Node, Pod, PodGone, Stage
from gangline.model.memory import Memory
from gangline.records.snapshot import Snapshot
from gangline.records.state import facts_in
from gangline.views.overview import Missed
from gangline.views.view import View

log = logging.getLogger(__name__)

# A long pass is run in slices, so that its first binds and the watches do not wait for its end.
_MILLISECONDS_PER_SLICE = 32
_DRAIN_SECONDS = 5.0
_SAVE_SECONDS = 5.0
_LONGEST_PAUSE = 10.0
# A new leader waits this long, for the watches to bring the old leader's last writes.
_LAST_WRITES_SECONDS = 0.2
_READ_SECONDS = 0.02


class Scheduler:
    """One replica of `serve`: it stands by until it has the lease, and then runs the passes."""

    def __init__(
        self,
        client: Client,
        options: ServeOptions,
        elector: Elector,
        history_writer: HistoryWriter | None,
    ) -> None:
        self._options, self._elector = options, elector
        settings = self._settings = options.settings
        state_store = self._state_store = StateStore(client, options.state_namespace)
        self._decision_log = DecisionLog()
        client.guard = elector.guard
        metrics.LEADER.set_function(lambda: elector.leads)
        engine = self.engine = Engine.restore(
            settings.policy, settings.growable, on_error=faults.report_undecided
        )
        names = settings.scheduler_names
        reader = self._reader = Reader(names, state_store.namespace, faults.report_unread)
        reader.store.sharing = settings.sharing
        self.cache = ClusterCache(
            client, reader, (*KINDS, COMMAND), self, settings.confinement.seen
        )
        self.wake, set_aside = self.cache.changed, self.cache.set_aside
        self._history_writer = history_writer
        tasks = self._tasks = asyncio.TaskGroup()
        self._binder = Binder(client, self._learn, self.wake.set, set_aside)
        self._keepers = Keepers(
            client, engine, reader.store, state_store.namespace, settings.keeper_image
        )
        self._prebinder = PreBinder(
            reader,
            self._keepers,
            Allocator(client, reader),
            Provisioner(client, reader),
            self._binder,
            tasks,
            self._learn,
            set_aside,
        )
        self._suspender = Suspender(client, reader, engine, tasks, set_aside)
        self._evictor = Evictor(
            client,
            reader,
            self._suspender,
            tasks,
            self._learn,
            self._announce_stop,
            set_aside,
        )
        limiter = WriteLimiter(self._binder.idle, self._evictor.idle)
        self._autoscaling = Autoscaling(client, limiter, engine, options, self._review_status)
        self._status_writer = StatusWriter(
            client,
            limiter,
            reader,
            engine,
            self._reconsider,
            self._autoscaling.unschedulable,
            set_aside,
        )
        self._queue_writer = QueueWriter(client, limiter, reader, engine)
        self._controller = VolcanoController(
            client, reader, engine, tasks, self._is_deciding, set_aside
        )
        self._dry_runs = DryRuns(client, reader, tasks, self.wake.set)
        self._detector = SchedulerDetector(
            client, names, options.kueue_jobs, self._stand_aside_for, self._dry_runs.doubt
        )
        self._webhook = Webhook(client, reader, settings, options.route) if options.route else None
        self._has_decided = self._draining = False
        self._last_pass_at = time.monotonic()
        self._recalled: Memory | None = None
        self._recalled_amendments: SavedAmendments = ()
        self._owners_seen: dict[GangKey, None] = {}
        """The jobs and pod groups to review after the next pass, as an ordered set."""
        self._noticed: set[str] = set()

    @property
    def ready(self) -> bool:
        if self.stands_by:
            return self._is_informed
        return self._is_deciding() and (not self._webhook or self._webhook.has_tried)

    @property
    def stands_by(self) -> bool:
        return self._elector.has_waited and not self._has_decided

    @property
    def _is_informed(self) -> bool:
        """Whether the picture of the cluster is complete and current, as deciding requires."""
        return self._detector.has_looked and self.cache.is_current

    def _is_deciding(self) -> bool:
        return self._has_decided and self._elector.leads and self._is_informed

    def stalled(self) -> list[str]:
        """The names of the watches and loops that have made no progress for too long."""
        is_stuck = self._has_decided and time.monotonic() - self._last_pass_at > STALLED_SECONDS
        stalled = self.cache.stalled()
        if is_stuck:
            stalled.append("the scheduling loop")
        return stalled

    async def run(self) -> None:
        loop, options = asyncio.get_running_loop(), self._options
        self._elector.start(lambda: loop.call_soon_threadsafe(self.wake.set))
        async with self._tasks as tasks:
            tasks.create_task(self.cache.run())
            tasks.create_task(self._detector.run())
            tasks.create_task(
                keep_auditing(self.cache, self.engine, options.recount_seconds, self._is_deciding)
            )
            if self._webhook:
                tasks.create_task(self._webhook.run())
            await self._stand_by()
            await self._take_over()
            while not self._elector.is_deposed:
                is_free = not (self._binder.full or self._draining)
                if is_free and self._is_informed and self._elector.leads:
                    with metrics.PASS_SECONDS.time():
                        self._pass()
                await self._next_change()
            raise StartOver("another copy has taken the lease")

    async def drain(self) -> None:
        """Start no more gangs, finish binding those that have begun, and give up the lease."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._binder.idle.wait()
                await self._save()
                if self._is_deciding():
                    await self._autoscaling.withdraw()
        if self._history_writer:
            await self._history_writer.close()
        await asyncio.to_thread(self._elector.resign)

    def view(self) -> View:
        """The cluster after a finished pass.

        Call it only in a child process, since the decisions of that pass are not carried out.
        """
        now = time.time()
        estimates = self._status_writer.gang_status.estimates()
        if self.stands_by:
            return View.of(
                Snapshot(now, list(self.cache.state), self._settings, self._recalled), self._reader
            )
        self.engine.decide(now)
        return View(self.engine, now, list(self.cache.state), False, self._reader, estimates)

    def missed(self) -> list[Missed]:
        """Always empty: only a shadow has starts that another scheduler missed."""
        return []

    def _snapshot(self, now: float) -> Snapshot:
        return Snapshot(now, list(self.cache.state), self._settings, self.engine.memory(now))

    def update(self, kind: Kind, item: Object) -> None:
        if isinstance(item, CommandObject):
            self._controller.obey(item)
        if isinstance(item, PodObject):
            self._controller.see(item)
            self._detector.see(item)
            self._keepers.see(item)
        else:
            self._object_changed(kind, item)

    def delete(self, kind: Kind, identity: Identity) -> None:
        if kind is POD:
            self._controller.forget(identity.uid)
            self._detector.forget(identity.uid)
            self._keepers.forget(identity.uid)
        else:
            meta = Metadata(name=identity.name, namespace=identity.namespace, uid=identity.uid)
            self._object_changed(kind, Object(metadata=meta))

    def _object_changed(self, kind: Kind, item: Object) -> None:
        if dialect := OWNER_KINDS.get(kind):
            self._owners_seen[dialect.key(item)] = None
            if kind is VolcanoJob.kind:
                self._controller.review(dialect.key(item))
        elif kind is NODE:
            self._autoscaling.kept_nodes.see(item)
        elif kind is NAMESPACE:  # Webhooks and plugins go by its labels and annotations.
            self._dry_runs.doubt(item.metadata.name)
        elif kind in (LIMIT_RANGE, RUNTIME_CLASS):
            self._dry_runs.doubt(item.metadata.namespace)
        elif kind is LOCAL_QUEUE and self._has_decided:
            self._register_webhook()
        if kind in QUEUE_KINDS and type(item) is kind.fields:
            messages = {
                f"{kind.name} {item.metadata.name} {each.message}"
                for each in notices_on(kind, item)
            }
            for message in sorted(messages - self._noticed):
                log.warning("%s", message)
            self._noticed |= messages

    def _stand_aside_for(self, other_schedulers: frozenset[str]) -> None:
        self._reader.stand_aside_for(other_schedulers)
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

    async def _stand_by(self) -> None:
        """Follow the cluster until this replica leads.

        The engine only preloads pods and sees no history, so a takeover decides as a restart would.
        """
        recall_at = 0.0
        while not self._elector.leads:
            if self._elector.has_waited and self._is_informed:
                _, news = self.cache.take()
                self.engine.preload(each for each in news if isinstance(each, Pod | PodGone))
                self._owners_seen.clear()
                if time.monotonic() > recall_at:
                    recall_at = time.monotonic() + _SAVE_SECONDS
                    await self._recall()
            await self._next_change()
        if self._elector.has_waited:
            log.info("taking over, in term %d", self._elector.term)

    async def _take_over(self) -> None:
        """Give the engine the saved memory and every fact, and start the tasks that write."""
        settled = time.monotonic()
        if self._elector.has_waited:
            settled += _LAST_WRITES_SECONDS
        while not await self._recall():
            await asyncio.sleep(1)
        self.engine.recall(self._recalled)
        with heap.growing():
            self._feed_engine(facts_in(self.cache.state))
            await asyncio.sleep(max(settled - time.monotonic(), _READ_SECONDS))
            while not (self._is_informed or self._elector.is_deposed):
                if self._detector.has_looked and self.cache.lacks_only_pods:
                    # Learn the pods listed so far while the API server prepares the next page.
                    self._feed_engine(self.cache.take()[0])
                await self._next_change()
            self._feed_engine(self.cache.take()[0])
        await self._dry_runs.start(self._recalled_amendments)
        await self._evictor.undo_half_evictions()
        for kind, dialect in OWNER_KINDS.items():
            self._owners_seen |= dict.fromkeys(map(dialect.key, self._reader.store.all(kind)))
        gang_status = self._status_writer.gang_status
        start = self._tasks.create_task
        for run in (
            self._binder.run,
            self._status_writer.run,
            self._queue_writer.run,
            self._keep_saving,
        ):
            start(run())
        start(self._keepers.run(self._is_deciding))
        start(self._autoscaling.run(self._is_deciding))
        start(
            advise(
                self.engine,
                self._is_quiet,
                gang_status.waiting,
                gang_status.advise,
                self.cache.set_aside,
            )
        )
        if self._history_writer:
            start(self._history_writer.run(self._snapshot, self._is_deciding))

    async def _recall(self) -> bool:
        """Load the saved memory. Returns False if that should be tried again."""
        with suppress(ApiError):
            saved = await self._state_store.load()
            self._recalled = saved.memory if saved else None
            self._recalled_amendments = saved.amendments if saved else ()
            return True
        return False

    async def _keep_saving(self) -> None:
        while True:
            pause = _SAVE_SECONDS if self._is_deciding() else 0.1
            await self._save()
            await asyncio.sleep(pause)

    async def _save(self) -> None:
        if self._is_deciding():  # Before its first pass, the engine lacks what was saved.
            with faults.contained("report", "the saved state"):
                memory, store = self.engine.memory(time.time()), self._reader.store
                self._decision_log.note_suspicions(memory)
                amendments = store.amendments.saved(MOST_BYTES_OF_AMENDMENTS)
                others = tuple(sorted(store.other_schedulers))
                await self._state_store.save(SavedState(self._settings, memory, amendments, others))

    async def _next_change(self) -> None:
        pause = (self.engine.next_alarm or math.inf) - time.time()
        with suppress(TimeoutError):
            async with asyncio.timeout(min(max(pause, 0.05), _LONGEST_PAUSE)):
                await self.wake.wait()
        await asyncio.sleep(0)
        self.wake.clear()

    def _feed_engine(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            self.engine.learn(fact)
            if isinstance(fact, Gang | GangGone):
                self._status_writer.review(fact.key)
                if fact.key.kind == VolcanoJob.name and self._has_decided:
                    self._controller.review(fact.key)  # A ResourceQuota may have room for it now.
                if isinstance(fact, GangGone):
                    self._decision_log.forget(fact.key)
            elif isinstance(fact, Node):
                self._autoscaling.models.see(fact)
                for key in self.engine.at_risk(fact.name) if self._has_decided else ():
                    self._status_writer.review(key)
            elif isinstance(fact, Pod) and fact.stage is Stage.FAILED and fact.gang:
                self._owners_seen[fact.gang] = (
                    None  # The pod's job may have to restart all its pods.
                )

    def _pass(self) -> None:
        facts, news = self.cache.take()
        self._feed_engine(facts)
        self._dry_runs.review()
        now = time.time()
        self._last_pass_at = time.monotonic()
        if self._history_writer:
            self._history_writer.record(now, news)
        for decision in self.engine.decide(now, limit=_MILLISECONDS_PER_SLICE):
            self._carry_out(decision, now)
        for key in self._owners_seen:
            if key.kind == VolcanoJob.name and self._has_decided:
                self._controller.review(key)  # Under a ResourceQuota, it has waited for this pass.
            if isinstance(DIALECTS[key.kind], JobDialect):
                self._suspender.review(key)
            else:
                self._status_writer.review(key)  # A group has a status before it has pods.
        self._owners_seen.clear()
        if not self._has_decided:
            self._register_webhook()
            self._controller.review_all()
        self._has_decided = True
        self._queue_writer.stale.set()
        self._autoscaling.stale.set()
        if self.engine.unfinished or self._reader.quota_gate.has_overruled:
            self.wake.set()

    def _carry_out(self, decision: Decision, now: float) -> None:
        self._decision_log.note(decision, self._elector.term)
        self._status_writer.review(decision.gang)
        if decision.gang.kind == VolcanoJob.name:
            self._controller.review(decision.gang)
        match decision:
            case Bind(starts=starts):
                self._prebinder.submit(decision)
                if starts:
                    self._status_writer.gang_status.started(decision, now)
            case Wait(gang) if self._reader.has_claims and (progress := self.engine.progress(gang)):
                self._prebinder.abandon(progress.unplaced)
            case Admit(gang) if self._reader.quota_gate.admit(gang):
                self._owners_seen[gang] = None
                self._status_writer.gang_status.admitted(decision, now)
            case Stop() | Evict():
                self._evictor.submit(decision)

    def _review_status(self, key: GangKey) -> None:
        self._status_writer.review(key)

    def _announce_stop(self, stop: Stop, preemptor: GangKey | None) -> None:
        self._status_writer.gang_status.stopped(stop, preemptor)

    def _learn(self, fact: Fact) -> None:
        self.engine.learn(fact)
        self.wake.set()

    def _reconsider(self, keys: list[GangKey]) -> None:
        if keys:
            self.engine.reconsider(keys)
            self.wake.set()
