"""The serving loop: it stands by, takes over, and runs the passes. `wiring` has the parts."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from gangline.kube.client import Client
from gangline.kube.lease import Elector
from gangline.live.options import ServeOptions
from gangline.live.persist.history import HistoryWriter
from gangline.live.persist.saver import SAVE_SECONDS
from gangline.live.process import heap, metrics
from gangline.live.watch.audit import StartOver
from gangline.live.watch.cache import STALLED_SECONDS
from gangline.live.wiring import Wiring
from gangline.records.snapshot import Snapshot
from gangline.records.state import facts_in
from gangline.views.overview import Missed
from gangline.views.view import View

log = logging.getLogger(__name__)

# A long pass is run in slices, so that its first binds and the watches do not wait for its end.
_MILLISECONDS_PER_SLICE = 32
_DRAIN_SECONDS = 5.0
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
        self._elector = elector
        self._history_writer = history_writer
        client.guard = elector.guard
        metrics.LEADER.set_function(lambda: elector.leads)
        parts = self._parts = Wiring(client, options, self._is_deciding)
        self.engine, self.cache, self.chronicle = parts.engine, parts.cache, parts.chronicle
        self._draining = False
        self._last_pass_at = time.monotonic()

    @property
    def ready(self) -> bool:
        parts = self._parts
        if self.stands_by:
            return parts.is_informed
        return self._is_deciding() and (not parts.webhook or parts.webhook.has_tried)

    @property
    def stands_by(self) -> bool:
        return self._elector.has_waited and not self._parts.has_decided

    def _is_deciding(self) -> bool:
        return self._parts.has_decided and self._elector.leads and self._parts.is_informed

    def stalled(self) -> list[str]:
        """The names of the watches and loops that have made no progress for too long."""
        stalled = self.cache.stalled()
        if self._parts.has_decided and time.monotonic() - self._last_pass_at > STALLED_SECONDS:
            stalled.append("the scheduling loop")
        return stalled

    async def run(self) -> None:
        loop, parts = asyncio.get_running_loop(), self._parts
        self._elector.start(lambda: loop.call_soon_threadsafe(parts.wake.set))
        async with parts.tasks:
            parts.start_watches()
            await self._stand_by()
            await self._take_over()
            while not self._elector.is_deposed:
                is_free = not (parts.binder.full or self._draining)
                if is_free and parts.is_informed and self._elector.leads:
                    with metrics.PASS_SECONDS.time():
                        self._pass()
                await self._next_change()
            raise StartOver("another copy has taken the lease")

    async def drain(self) -> None:
        """Start no more gangs, finish binding those that have begun, and give up the lease."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._parts.finish_writes()
        if self._history_writer:
            await self._history_writer.close()
        await asyncio.to_thread(self._elector.resign)

    def view(self) -> View:
        """The cluster after a finished pass.

        Call it only in a child process, since the decisions of that pass are not carried out.
        """
        parts = self._parts
        now, stories = time.time(), self.chronicle.book.all()
        if self.stands_by:
            memory = parts.saver.recalled.memory if parts.saver.recalled else None
            snapshot = Snapshot(now, list(self.cache.state), parts.settings, memory)
            return View.of(snapshot, parts.reader, stories=stories)
        self.engine.decide(now)
        known = parts.forecaster.for_questions
        return View(self.engine, now, list(self.cache.state), False, parts.reader, known, stories)

    def missed(self) -> list[Missed]:
        """Always empty: only a shadow has starts that another scheduler missed."""
        return []

    def _snapshot(self, now: float) -> Snapshot:
        return Snapshot(now, list(self.cache.state), self._parts.settings, self.engine.memory(now))

    async def _stand_by(self) -> None:
        """Follow the cluster until this replica leads.

        The engine only preloads pods and sees no history, so a takeover decides as a restart would.
        """
        parts = self._parts
        recall_at = 0.0
        while not self._elector.leads:
            if self._elector.has_waited and parts.is_informed:
                parts.preload()
                if time.monotonic() > recall_at:
                    recall_at = time.monotonic() + SAVE_SECONDS
                    await parts.recall()
            await self._next_change()
        if self._elector.has_waited:
            log.info("taking over, in term %d", self._elector.term)

    async def _take_over(self) -> None:
        """Give the engine the saved memory and every fact, and start the tasks that write."""
        parts = self._parts
        settled = time.monotonic()
        if self._elector.has_waited:
            settled += _LAST_WRITES_SECONDS
        while not await parts.recall():
            await asyncio.sleep(1)
        saved = parts.saver.recalled
        self.engine.recall(saved.memory if saved else None)
        parts.reader.dependencies.outcomes.recall(saved.outcomes if saved else ())
        with heap.growing():
            parts.feed_engine(facts_in(self.cache.state))
            await asyncio.sleep(max(settled - time.monotonic(), _READ_SECONDS))
            while not (parts.is_informed or self._elector.is_deposed):
                if parts.detector.has_looked and self.cache.lacks_only_pods:
                    # Learn the pods listed so far while the API server prepares the next page.
                    parts.feed_engine(self.cache.take()[0])
                await self._next_change()
            parts.feed_engine(self.cache.take()[0])
        await parts.start_writers(saved)
        if self._history_writer:
            parts.tasks.create_task(self._history_writer.run(self._snapshot, self._is_deciding))

    async def _next_change(self) -> None:
        pause = (self.engine.next_alarm or math.inf) - time.time()
        with suppress(TimeoutError):
            async with asyncio.timeout(min(max(pause, 0.05), _LONGEST_PAUSE)):
                await self._parts.wake.wait()
        await asyncio.sleep(0)
        self._parts.wake.clear()

    def _pass(self) -> None:
        parts = self._parts
        news = parts.take_changes()
        now = time.time()
        self._last_pass_at = time.monotonic()
        if self._history_writer:
            self._history_writer.record(now, news, self.engine.accuracy)
        for decision in self.engine.decide(now, limit=_MILLISECONDS_PER_SLICE):
            parts.carry_out(decision, now, self._elector.term)
        parts.follow_pass()
        if self.engine.unfinished or parts.reader.quota_gate.has_overruled:
            parts.wake.set()
