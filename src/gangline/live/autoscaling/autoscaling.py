"""Keeps the signals to autoscalers in step with the engine."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from gangline.dialects.autoscaling.models import ModelLabels
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.live.autoscaling.kept_nodes import KeptNodes
from gangline.live.autoscaling.objects import RequestObjects
from gangline.live.autoscaling.signals import SETTLE_SECONDS, Signaller, Signals
from gangline.live.options import ServeOptions
from gangline.live.process.faults import contained
from gangline.live.status.rate_limit import WriteLimiter
from gangline.model.facts import GangKey

log = logging.getLogger(__name__)

_LEAST_PAUSE = 0.1
_PAUSE_PER_SECOND_OF_WORK = 20
_LOOK_SECONDS = 1.0
# How often objects that should not have changed are listed, to read answers and undo meddling.
_RELIST_SECONDS = 5.0
_RETRY_SECONDS = 30.0


class Autoscaling:
    """Works out the signals whenever `stale` is set, and has them written."""

    def __init__(
        self,
        client: Client,
        limiter: WriteLimiter,
        engine: Engine,
        options: ServeOptions,
        review: Callable[[GangKey], None],
    ) -> None:
        """`review` asks for a gang's pods' conditions to be written again."""
        self.stale = asyncio.Event()
        self.models = ModelLabels(options.settings.growable)
        self._engine, self._review, self._is_on = engine, review, options.autoscaling
        lease = options.lease_name[:63].rstrip("-.")  # It must do for a label.
        self.kept_nodes = KeptNodes(client, limiter, lease)
        self._signaller = Signaller(
            self.models, lease, options.provision_seconds, may_create=self._is_on
        )
        self._objects = RequestObjects(
            client, limiter, options.state_namespace, lease, self._signaller.rule_out
        )
        self._signals = Signals()
        self._kept: set[str] = set()
        self._planned_at = self._looked_at = -math.inf
        self._awaiting_plan: set[GangKey] = set()
        self._has_planned = asyncio.Event()
        self._is_withdrawn = False

    def unschedulable(self, gang: GangKey, waits_since: float) -> frozenset[str] | None:
        """The gang's pods that ask for nodes. With None, it is reviewed once that is known."""
        if waits_since < self._planned_at:
            return self._signals.unschedulable.get(gang, frozenset())
        self._awaiting_plan.add(gang)
        self.stale.set()
        return None

    async def run(self, is_deciding: Callable[[], bool]) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_planning(is_deciding))
            if self._is_on:
                tasks.create_task(self._keep_writing_objects(is_deciding))
                tasks.create_task(self._keep_annotating(is_deciding))

    async def withdraw(self) -> None:
        """Take back every object and annotation, for a leader that is stopping."""
        self._is_withdrawn = True
        if self._is_on:
            with suppress(ApiError):
                await asyncio.gather(self._objects.delete_all(), self.kept_nodes.release_all())

    async def _keep_planning(self, is_deciding: Callable[[], bool]) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_SECONDS if self._signaller.has_timers else None):
                    await self.stale.wait()
            work = 0.0
            if is_deciding():
                self.stale.clear()
                with contained("report", "the requests for nodes"):
                    work = await self._plan()
            await asyncio.sleep(max(_LEAST_PAUSE, _PAUSE_PER_SECOND_OF_WORK * work))

    async def _plan(self) -> float:
        """Work out the signals. Returns the seconds of work."""
        objects, began, now = self._objects, time.monotonic(), time.time()
        awaiting, self._awaiting_plan = self._awaiting_plan, set()
        wanted = self._engine.node_requests(self._signaller.paused(began))
        self._kept = self._engine.kept_nodes()
        work = time.monotonic() - began
        if wanted and self._is_on and began > self._looked_at + _RELIST_SECONDS:
            self._looked_at = began
            with suppress(ApiError):
                await objects.look_for_requests()
        began, before = time.monotonic(), self._signals.unschedulable
        self._signals = self._signaller.choose(wanted, began, has_requests=objects.has_requests)
        self._planned_at, after = now, self._signals.unschedulable
        self._has_planned.set()
        changed = {key for key in (*before, *after) if before.get(key) != after.get(key)}
        for key in sorted(awaiting | changed):
            self._review(key)
        return work + time.monotonic() - began

    async def _keep_writing_objects(self, is_deciding: Callable[[], bool]) -> None:
        # Until the signals have settled, an earlier leader's objects may all still be wanted.
        await self._has_planned.wait()
        await asyncio.sleep(SETTLE_SECONDS + _LOOK_SECONDS)
        written, listed_at = None, -math.inf
        while not self._is_withdrawn:
            wanted = {key: each for key, each in self._signals.objects.items() if each}
            is_old = self._objects.exist and time.monotonic() > listed_at + _RELIST_SECONDS
            if is_deciding() and (wanted != written or is_old):
                written, listed_at = wanted, time.monotonic()
                await _trying("ask for nodes", self._objects.reconcile(wanted))
            await asyncio.sleep(_LOOK_SECONDS / 4)

    async def _keep_annotating(self, is_deciding: Callable[[], bool]) -> None:
        await self._has_planned.wait()
        earlier = self.kept_nodes.annotated
        while not self._is_withdrawn:
            if is_deciding():
                # A node that is kept only for a moment is in no danger.
                lasting, earlier = self._kept & earlier, self._kept
                await _trying("keep nodes from being removed", self.kept_nodes.reconcile(lasting))
            await asyncio.sleep(_LOOK_SECONDS)


async def _trying(what: str, work: Awaitable[None]) -> None:
    with contained("report", f"the try to {what}"):
        try:
            await work
        except ApiError as error:
            log.warning("cannot %s: %s", what, error)
            await asyncio.sleep(_LOOK_SECONDS if error.transient else _RETRY_SECONDS)
