"""The serving loop: watches feed the reader, the reader the engine, and the engine the writers."""

import asyncio
import logging
import time
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass

from gangline.dialects.batch import JobObject
from gangline.dialects.objects import Kind, Malformed, Metadata, Object
from gangline.dialects.reader import KINDS, Reader, declared_by
from gangline.engine import Engine
from gangline.kube.client import Client
from gangline.kube.watch import Identity, Watch
from gangline.live import metrics
from gangline.live.binder import Binder
from gangline.live.budget import Budget
from gangline.live.reporter import Reporter
from gangline.live.stopper import Stopper
from gangline.model.decisions import Bind, Decision, Release
from gangline.model.facts import BindFailed, Gang, GangGone, GangKey

log = logging.getLogger(__name__)

# A long pass is run in slices, so that its first binds and the watches do not wait for its end.
_GANGS_PER_SLICE = 32
_DRAIN_SECONDS = 5.0


class Scheduler:
    def __init__(self, client: Client, names: Container[str], engine: Engine) -> None:
        self.engine = engine
        self._reader = Reader(names)
        self._wake = asyncio.Event()
        self._tasks = asyncio.TaskGroup()
        self._binder = Binder(client, self._bind_failed, self._wake.set)
        budget = Budget(self._binder.idle)
        self._reporter = Reporter(client, budget, self._reader, engine, self._reconsider)
        self._stopper = Stopper(client, self._reader, self._tasks)
        self._watches = [
            Watch(client, feed.kind.path(), feed.kind.fields, feed, optional=feed.kind.custom)
            for feed in (_Feed(kind, self._reader, self._notice, self._wake.set) for kind in KINDS)
        ]
        self._draining = False
        self._groups_seen: list[GangKey] = []

    @property
    def ready(self) -> bool:
        """Nothing is decided on a partial or outdated picture of the cluster."""
        return all(watch.current for watch in self._watches)

    async def run(self) -> None:
        async with self._tasks as tasks:
            for watch in self._watches:
                tasks.create_task(watch.run())
            tasks.create_task(self._binder.run())
            tasks.create_task(self._reporter.run())
            while True:
                await self._next_change()
                if self.ready and not self._binder.full and not self._draining:
                    with metrics.PASS_SECONDS.time():
                        self._pass()

    async def drain(self) -> None:
        """Start no more gangs, and finish binding those that have begun."""
        self._draining = True
        with suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._binder.idle.wait()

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
        if self.engine.unfinished:
            self._wake.set()

    def _carry_out(self, decision: Decision, now: float) -> None:
        self._reporter.review(decision.gang)
        match decision:
            case Bind(gang, placements, starts):
                log.debug("binding %d pods of %s", len(placements), gang)
                self._binder.submit(decision)
                if starts:
                    self._reporter.started(decision, now)
            case Release(gang, _, reason):
                log.warning("releasing %s: %s", gang, reason)
                self._stopper.submit(decision)
                self._reporter.released(decision, now)

    def _bind_failed(self, failure: BindFailed) -> None:
        self.engine.learn(failure)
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
        meta = Metadata(name=identity.name, namespace=identity.namespace, uid=identity.uid)
        self.update(Malformed(metadata=meta, problem=problem))

    def delete(self, identity: Identity) -> None:
        self.reader.delete(self.kind, (identity.namespace, identity.name), identity.uid)

    def flush(self) -> None:
        self.wake()
