"""`serve --shadow`: follows another scheduler's cluster, and says what it would have started."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.shadow import BatchSchedulers, adopted
from gangline.dialects.registry import KINDS
from gangline.engine import Engine
from gangline.errors import GanglineError
from gangline.kube.client import ApiError, Client
from gangline.live.idle.watcher import IdleWatcher
from gangline.live.persist.history import HistoryWriter
from gangline.live.process import faults, metrics
from gangline.live.process.fork import in_child
from gangline.live.status.estimates import Forecaster
from gangline.live.watch.cache import ClusterCache
from gangline.model import replace
from gangline.model.decisions import Admit, Bind
from gangline.model.facts import Admission, Gang, GangKey, Pod
from gangline.model.predictions import EndedRun
from gangline.model.quantity import format_duration
from gangline.model.quota import MILLI
from gangline.records.settings import Settings
from gangline.records.snapshot import Snapshot
from gangline.views.overview import Missed
from gangline.views.story import kind_of
from gangline.views.view import View

log = logging.getLogger(__name__)

_LEAST_PAUSE = 1.0
_PAUSE_PER_SECOND_OF_WORK = 4
# A start counts as missed only after this long, which any scheduler may take over a job.
_GRACE_SECONDS = 5.0
_REMEMBERED = 200


def forbid_writes() -> None:
    raise ApiError(403, "a shadow writes nothing")


class Shadow:
    """Follows the cluster without writing, and records the gangs that Gangline would start.

    Its own engine only learns facts. Each pass runs in a child process, and so leaves no booking.
    """

    stands_by = False
    chronicle = None

    def __init__(
        self,
        client: Client,
        settings: Settings,
        history_writer: HistoryWriter | None,
        idle: IdleWatcher | None = None,
        primer: Iterable[EndedRun] = (),
    ) -> None:
        client.guard = forbid_writes
        metrics.SHADOW.set(1)
        self.engine = Engine.restore(
            settings.policy, settings.growable, on_error=faults.report_undecided
        )
        self.engine.prime(primer)
        self._forecaster = Forecaster(self.engine, lambda: self.ready)
        reader = Reader(BatchSchedulers(), report=faults.report_unread)
        reader.store.sharing = settings.sharing
        self.cache, self._idle = ClusterCache(client, reader, KINDS, idle, adopted), idle
        self._settings, self._history_writer = settings, history_writer
        self._has_caught_up = False
        self._startable: dict[GangKey, Missed] = {}
        self._past: deque[Missed] = deque(maxlen=_REMEMBERED)

    @property
    def ready(self) -> bool:
        return self._has_caught_up and self.cache.is_current

    def stalled(self) -> list[str]:
        return self.cache.stalled()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.cache.run())
            tasks.create_task(self._keep_looking())
            tasks.create_task(self._forecaster.run())
            if self._idle:
                tasks.create_task(self._idle.run(self.cache))
            if self._history_writer:
                tasks.create_task(self._history_writer.run(self._snapshot, lambda: self.ready))
            while True:
                await self.cache.changed.wait()
                self.cache.changed.clear()
                if self.cache.is_current:
                    self._catch_up()
                await asyncio.sleep(0)

    async def drain(self) -> None:
        if self._history_writer:
            await self._history_writer.close()

    def view(self) -> View:
        """The cluster after a pass. Call it only in a child process, since the pass books room."""
        self.engine.decide(now := time.time())
        known = self._forecaster.for_questions
        return View(self.engine, now, list(self.cache.state), True, self.cache.reader, known)

    def missed(self) -> list[Missed]:
        present = (each for each in self._startable.values() if each.seconds >= _GRACE_SECONDS)
        return [*present, *reversed(self._past)][:_REMEMBERED]

    def _snapshot(self, now: float) -> Snapshot:
        records, memory = list(self.cache.state), self.engine.memory(now)
        return Snapshot(now, records, self._settings, memory, foreign=True)

    def _catch_up(self) -> None:
        facts, news = self.cache.take()
        now = time.time()
        for fact in facts:
            self.engine.learn(fact)
            if isinstance(fact, Gang) and fact.admission is Admission.WANTED:
                self._forecaster.note_wait(fact.key)
            elif isinstance(fact, Pod) and fact.gang and not fact.node:
                self._forecaster.note_wait(fact.gang)
        self.engine.decide(now, limit=0)
        if self._history_writer:
            self._history_writer.record(now, news, self.engine.accuracy)
        self._has_caught_up = True

    async def _keep_looking(self) -> None:
        while True:
            began = time.monotonic()
            if self.ready:
                with suppress(GanglineError):  # The child has logged its failure.
                    self._compare(await in_child(self._would_start), time.time())
            work = time.monotonic() - began
            await asyncio.sleep(max(_LEAST_PAUSE, _PAUSE_PER_SECOND_OF_WORK * work))

    def _would_start(self) -> dict[GangKey, float]:
        """The gangs that a pass would start without evicting, with the GPUs of each."""
        decisions = self.engine.decide(time.time())
        starts = (
            d for d in decisions if isinstance(d, Admit) or (isinstance(d, Bind) and d.starts)
        )
        keys = {decision.gang for decision in starts}
        return {s.gang.key: s.gpus / MILLI for s in self.engine.standings() if s.gang.key in keys}

    def _compare(self, startable: dict[GangKey, float], now: float) -> None:
        """Update the missed starts, their metrics and the log from the latest pass."""
        before, self._startable = self._startable, {}
        for key, gpus in startable.items():
            first = Missed(key.namespace, key.name, gpus, now, kind=kind_of(key))
            old = before.pop(key, first)
            new = self._startable[key] = replace(old, seconds=now - old.since)
            if new.seconds >= _GRACE_SECONDS:
                is_news = old.seconds < _GRACE_SECONDS
                already_counted = 0.0 if is_news else old.seconds
                metrics.MISSED_GPU_SECONDS.inc(gpus * (new.seconds - already_counted))
                if is_news:
                    log.info("Gangline would have started %s (%g GPUs), which waits", key, gpus)
        for key, old in before.items():
            if old.seconds >= _GRACE_SECONDS:
                self._past.append(replace(old, is_over=True))
                log.info("%s waited %s longer than it had to", key, format_duration(old.seconds))
        metrics.MISSED.set(sum(e.seconds >= _GRACE_SECONDS for e in self._startable.values()))
