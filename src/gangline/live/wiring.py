"""Builds the parts of a scheduler, and passes objects, facts and decisions between them.

The parts do not import each other, so every connection is made here. `scheduler` says when.
"""

import asyncio
import time
from collections.abc import Callable, Iterable

from gangline.dialects.core.limit_range import LIMIT_RANGE
from gangline.dialects.core.objects import NAMESPACE, NODE, Kind, Metadata, Object
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.runtime_class import RUNTIME_CLASS
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS, KINDS, OWNER_KINDS
from gangline.dialects.schedulers.kueue.configuration import CONFIGURATION
from gangline.dialects.schedulers.kueue.objects import LOCAL_QUEUE
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.spec import COMMAND
from gangline.engine import Engine
from gangline.kube.client import Client
from gangline.kube.watch import Identity
from gangline.live.autoscaling.autoscaling import Autoscaling
from gangline.live.bind.binder import Binder
from gangline.live.bind.gates import Ungater
from gangline.live.bind.keepers import Keepers
from gangline.live.bind.prebind import PreBinder
from gangline.live.bind.resource_claims import Allocator
from gangline.live.bind.volumes import Provisioner
from gangline.live.flows.controller import FlowController
from gangline.live.idle.watcher import IdleWatcher
from gangline.live.jobs.dry_runs import DryRuns
from gangline.live.jobs.evictor import Evictor
from gangline.live.jobs.suspender import Suspender
from gangline.live.kueue.controller import KueueController
from gangline.live.options import ServeOptions
from gangline.live.persist.saver import Saver
from gangline.live.persist.state import MOST_BYTES_OF_AMENDMENTS, SavedState, StateStore
from gangline.live.process import faults
from gangline.live.process.log import DecisionLog
from gangline.live.process.waits import WaitCounter
from gangline.live.status.deletion_costs import DeletionCosts
from gangline.live.status.estimates import Forecaster, advise
from gangline.live.status.queue_warnings import QueueWarnings
from gangline.live.status.queues import QueueWriter
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.status.writer import StatusWriter
from gangline.live.stories.chronicle import Chronicle
from gangline.live.volcano.controller import VolcanoController
from gangline.live.watch.audit import keep_auditing
from gangline.live.watch.cache import ClusterCache
from gangline.live.watch.other_schedulers import SchedulerDetector
from gangline.live.webhook import Webhook
from gangline.model.decisions import Admit, Bind, Decision, Evict, Stop, Wait
from gangline.model.facts import Fact, Gang, GangGone, GangKey, GpusIdle, Node, Pod, PodGone, Stage
from gangline.model.moves import Moved
from gangline.records.state import Record


class Wiring:
    """Every part of one replica. It is the cache's listener."""

    def __init__(
        self, client: Client, options: ServeOptions, is_deciding: Callable[[], bool]
    ) -> None:
        self._options, self._is_deciding = options, is_deciding
        settings = self.settings = options.settings
        state_store = StateStore(client, options.state_namespace)
        self.saver = Saver(state_store, self._state_to_save, is_deciding)
        self._decision_log, self._waits = DecisionLog(), WaitCounter()
        source = options.prometheus
        self._idle = IdleWatcher(source, state_store.namespace) if source else None
        engine = self.engine = Engine.restore(
            settings.policy, settings.growable, on_error=faults.report_undecided
        )
        engine.prime(options.primer)
        self.forecaster = Forecaster(engine, is_deciding)
        names = settings.scheduler_names
        reader = self.reader = Reader(names, state_store.namespace, faults.report_unread)
        reader.store.sharing = settings.sharing
        self.cache = ClusterCache(
            client, reader, (*KINDS, COMMAND), self, settings.confinement.seen
        )
        self.wake, set_aside = self.cache.changed, self.cache.set_aside
        tasks = self.tasks = asyncio.TaskGroup()
        self.binder = Binder(client, self._learn, self.wake.set, set_aside)
        self._keepers = Keepers(
            client, engine, reader.store, state_store.namespace, settings.keeper_image
        )
        self._prebinder = PreBinder(
            reader,
            self._keepers,
            Allocator(client, reader),
            Provisioner(client, reader),
            Ungater(client, reader),
            self.binder,
            tasks,
            self._learn,
            set_aside,
        )
        self._suspender = Suspender(client, reader, engine, tasks, set_aside, self._must_wait)
        self.chronicle = Chronicle(client, self.cache, engine, tasks, options, is_deciding)
        self._evictor = Evictor(
            client,
            reader,
            self._suspender,
            tasks,
            self._learn,
            self._announce_stop,
            set_aside,
            self.chronicle.stopping,
        )
        limiter = self._limiter = WriteLimiter(self.binder.idle, self._evictor.idle)
        self._kueue = KueueController(client, limiter, self.cache, engine, self._review_job)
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
        self._deletion_costs = DeletionCosts(client, limiter, reader, engine)
        self._volcano = VolcanoController(
            client, limiter, reader, engine, tasks, is_deciding, set_aside
        )
        self._flows = FlowController(
            client, reader, tasks, settings.confinement.namespaces, is_deciding
        )
        self._dry_runs = DryRuns(client, reader, tasks, self.wake.set)
        self.detector = SchedulerDetector(
            client, names, options.kueue_jobs, self._stand_aside_for, self._dry_runs.doubt
        )
        self.webhook = Webhook(client, reader, settings, options.route) if options.route else None
        self.has_decided = False
        """Whether a pass has run. Before that, the engine lacks what the writers ask of it."""
        self._owners_seen: dict[GangKey, None] = {}
        """The jobs and pod groups to review after the next pass, as an ordered set."""
        self._queue_warnings = QueueWarnings()

    def start_watches(self) -> None:
        """Start what a standby runs too. `tasks` must have been entered."""
        start, seconds = self.tasks.create_task, self._options.recount_seconds
        start(self.cache.run())
        start(self.detector.run())
        start(keep_auditing(self.cache, self.engine, seconds, self._is_deciding))
        if self.webhook:
            start(self.webhook.run())
        if self._idle:
            start(self._idle.run(self.cache))

    async def start_writers(self, saved: SavedState | None) -> None:
        """Start what only the leader runs. The engine must know the whole cluster by now."""
        await self._dry_runs.start(saved.amendments if saved else ())
        await self._evictor.undo_half_evictions()
        for kind, dialect in OWNER_KINDS.items():
            self._owners_seen |= dict.fromkeys(map(dialect.key, self.reader.store.all(kind)))
        gang_status = self._status_writer.gang_status
        start = self.tasks.create_task
        for run in (
            self.binder.run,
            self._status_writer.run,
            self._queue_writer.run,
            self._deletion_costs.run,
            self._volcano.run,
            self.saver.run,
            self.forecaster.run,
        ):
            start(run())
        self.chronicle.start(self._limiter)
        self._flows.start(self.cache.discovery)
        start(self._keepers.run(self._is_deciding))
        start(self._kueue.run(shows_metrics=self._options.kueue_metrics))
        start(self._autoscaling.run(self._is_deciding))
        start(
            advise(
                self.engine,
                self.forecaster,
                self._is_quiet,
                gang_status.waiting,
                gang_status.advise,
                self.cache.set_aside,
            )
        )

    async def finish_writes(self) -> None:
        """Complete the binds that have begun, and save what the next leader needs."""
        await self.binder.idle.wait()
        await self.saver.save()
        if self._is_deciding():
            await self._autoscaling.withdraw()
        await self.chronicle.flush()

    async def recall(self) -> bool:
        """Load the saved state and stories. Returns False if that should be tried again."""
        return all(await asyncio.gather(self.saver.recall(), self.chronicle.recall()))

    @property
    def is_informed(self) -> bool:
        """Whether the picture of the cluster is complete and current, as deciding requires."""
        return self.detector.has_looked and self.cache.is_current

    def update(self, kind: Kind, item: Object) -> None:
        if isinstance(item, PodObject):
            self._volcano.see(item)
            self.detector.see(item)
            self._keepers.see(item)
            self.chronicle.see_pod_event(item)
            if self._idle:
                self._idle.update(kind, item)
        else:
            self._object_changed(kind, item)

    def delete(self, kind: Kind, identity: Identity) -> None:
        if kind is POD:
            self._volcano.forget(identity.uid)
            self.detector.forget(identity.uid)
            self._keepers.forget(identity.uid)
            self.chronicle.see_pod_event(identity.uid)
            if self._idle:
                self._idle.delete(kind, identity)
            self._deletion_costs.forget(identity.uid)
        else:
            meta = Metadata(name=identity.name, namespace=identity.namespace, uid=identity.uid)
            self._object_changed(kind, Object(metadata=meta))

    def _object_changed(self, kind: Kind, item: Object) -> None:
        self._kueue.see(kind, item)
        self._volcano.object_changed(kind, item)
        if dialect := OWNER_KINDS.get(kind):
            self._owners_seen[dialect.key(item)] = None
            if kind is VolcanoJob.kind:
                self._flows.job_changed((item.metadata.namespace, item.metadata.name))
        elif kind is NODE:
            self._autoscaling.kept_nodes.see(item)
        elif kind is NAMESPACE:  # Webhooks and plugins go by its labels and annotations.
            self._dry_runs.doubt(item.metadata.name)
        elif kind in (LIMIT_RANGE, RUNTIME_CLASS):
            self._dry_runs.doubt(item.metadata.namespace)
        elif kind in (LOCAL_QUEUE, CONFIGURATION) and self.has_decided:
            self._register_webhook()
        self._queue_warnings.see(kind, item)

    def _stand_aside_for(self, other_schedulers: frozenset[str]) -> None:
        self.reader.stand_aside_for(other_schedulers)
        self._volcano.review_all()
        self._kueue.review_all()
        if self.has_decided:
            self._register_webhook()
        self.wake.set()

    def _register_webhook(self) -> None:
        if self.webhook:
            self.webhook.stale.set()

    def _is_quiet(self) -> bool:
        is_busy = self.wake.is_set() or self.engine.unfinished
        return self.is_informed and self.binder.idle.is_set() and not is_busy

    def _state_to_save(self) -> SavedState:
        memory, store = self.engine.memory(time.time()), self.reader.store
        self._decision_log.note_suspicions(memory)
        amendments = store.amendments.saved(MOST_BYTES_OF_AMENDMENTS)
        others = tuple(sorted(store.other_schedulers))
        idle = tuple(self.cache.state.of_kind(GpusIdle).values())
        valid_until = self._idle.valid_until if self._idle and idle else 0.0
        outcomes = self.reader.dependencies.outcomes.saved()
        return SavedState(self.settings, memory, amendments, others, idle, valid_until, outcomes)

    def preload(self) -> None:
        """Give a standby's engine the pods that have changed, and nothing else."""
        _, news = self.cache.take()
        self.engine.preload(each for each in news if isinstance(each, Pod | PodGone))
        self._owners_seen.clear()

    def feed_engine(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            self.engine.learn(fact)
            if isinstance(fact, Pod) and fact.replica:
                self._deletion_costs.see(fact)
            if isinstance(fact, Gang | GangGone):
                self._status_writer.review(fact.key)
                self._kueue.workloads.review(fact.key)
                if fact.key.kind == VolcanoJob.name and self.has_decided:
                    self._volcano.review(fact.key)  # A ResourceQuota may have room for it now.
                if isinstance(fact, GangGone):
                    self._decision_log.forget(fact.key)
                    self._waits.forget(fact.key)
            elif isinstance(fact, Node):
                self._autoscaling.models.see(fact)
                for key in self.engine.at_risk(fact.name) if self.has_decided else ():
                    self._status_writer.review(key)
            elif isinstance(fact, Pod) and fact.stage is Stage.FAILED and fact.gang:
                self._owners_seen[fact.gang] = None  # Its job may have to restart all its pods.

    def take_changes(self) -> list[Record]:
        """Pass on what the watches have brought since the last pass. Returns the new records."""
        facts, news = self.cache.take()
        self.feed_engine(facts)
        self.chronicle.see(news)
        self._dry_runs.review()
        return news

    def follow_pass(self) -> None:
        """Have the writers look at what a pass may have changed, once its decisions are out."""
        for key in self.engine.take_warned():
            self.chronicle.warned(key)
            self._status_writer.review(key)
        for key in self._owners_seen:
            if key.kind == VolcanoJob.name and self.has_decided:
                self._volcano.review(key)  # Under a ResourceQuota, it has waited for this pass.
            if isinstance(DIALECTS[key.kind], JobDialect):
                self._suspender.review(key)
            else:
                self._status_writer.review(key)  # A group has a status before it has pods.
        self._owners_seen.clear()
        if not self.has_decided:
            self._register_webhook()
            self._volcano.review_all()
        self.has_decided = True
        self._queue_writer.stale.set()
        self._autoscaling.stale.set()

    def carry_out(self, decision: Decision, now: float, term: int) -> None:
        """`term` is the lease's, for the log."""
        self._decision_log.note(decision, term)
        self._status_writer.review(decision.gang)
        self._kueue.workloads.note(decision, now)
        if isinstance(decision, Bind | Admit):
            self._limiter.note_urgent()
        elif isinstance(decision, Wait):
            self.forecaster.note_wait(decision.gang)
        if decision.gang.kind == VolcanoJob.name:
            self._volcano.review(decision.gang)
        match decision:
            case Bind(starts=starts):
                self._prebinder.submit(decision)
                if starts:
                    self._status_writer.gang_status.started(decision, now)
                    self._count_wait(decision, decision.queue, now)
            case Wait(gang) if self.reader.has_claims and (progress := self.engine.progress(gang)):
                self._prebinder.abandon(progress.unplaced)
            case Admit(gang) if self.reader.quota_gate.admit(gang):
                self._owners_seen[gang] = None
                self._status_writer.gang_status.admitted(decision, now)
                if assignment := self.engine.assignment(gang):
                    self._count_wait(decision, assignment.queue, now)
            case Evict(_, stops) if isinstance(stops[0].reason, Moved):
                self.tasks.create_task(self._move(decision))
            case Stop() | Evict():
                self._evictor.submit(decision)

    async def _move(self, decision: Evict) -> None:
        """Save the new places before any pod is stopped, so that a crash cannot lose them."""
        await self.saver.save()
        self._evictor.submit(decision)

    def _count_wait(self, start: Bind | Admit, queue: str, now: float) -> None:
        self._waits.started(start, self.cache.state.of_kind(Gang).get(start.gang), queue, now)

    def _review_status(self, key: GangKey) -> None:
        self._status_writer.review(key)

    def _must_wait(self, key: GangKey) -> bool:
        return self._kueue.workloads.must_wait(key)

    def _review_job(self, key: GangKey) -> None:
        self._owners_seen[key] = None
        self.wake.set()

    def _announce_stop(self, stop: Stop, preemptor: GangKey | None) -> None:
        self._status_writer.gang_status.stopped(stop, preemptor)
        self._waits.stopped(stop, time.time())

    def _learn(self, fact: Fact) -> None:
        self.engine.learn(fact)
        self.wake.set()

    def _reconsider(self, keys: list[GangKey]) -> None:
        if keys:
            self.engine.reconsider(keys)
            self.wake.set()
