"""The parts of this package as one, for the scheduler."""

import asyncio
from collections.abc import Callable

from gangline.dialects.core.apps import STATEFUL_SET
from gangline.dialects.core.objects import Kind, Object
from gangline.dialects.schedulers.kueue.objects import CHECK
from gangline.dialects.schedulers.kueue.workload import WORKLOAD
from gangline.engine import Engine
from gangline.kube.client import Client
from gangline.live.kueue.metrics import KueueMetrics
from gangline.live.kueue.provisioning import ProvisioningChecks
from gangline.live.kueue.sender import Sender
from gangline.live.kueue.workloads import WorkloadWriter
from gangline.live.process.metrics import REGISTRY, WORKLOADS_DUE
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.watch.cache import ClusterCache
from gangline.live.watch.lists import served_version
from gangline.model.facts import GangKey

_LOOK_SECONDS = 1.0


class KueueController:
    """Hears of the objects that concern Kueue, and runs its writers on the leader."""

    def __init__(
        self,
        client: Client,
        limiter: WriteLimiter,
        cache: ClusterCache,
        engine: Engine,
        shown_evicted: Callable[[GangKey], None],
    ) -> None:
        self._reader, self._watch = cache.reader, cache.watches[WORKLOAD]
        self._sender = sender = Sender(client, limiter)
        self._metrics = KueueMetrics(self._reader.store)
        self._checks = ProvisioningChecks(sender, self._reader.store)
        self._is_running = False
        self.workloads = WorkloadWriter(
            sender, self._reader, engine, self._metrics, self._version, shown_evicted
        )
        REGISTRY.register(self._metrics)
        WORKLOADS_DUE.set_function(lambda: len(self.workloads))

    async def run(self, *, shows_metrics: bool) -> None:
        self._is_running, self._metrics.is_on = True, shows_metrics
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.workloads.run())
            tasks.create_task(self._checks.run())
            was_served = False
            while True:  # The CRD may be installed after its jobs.
                if self._watch.is_served and not was_served:
                    self.review_all()
                was_served = self._watch.is_served
                await asyncio.sleep(_LOOK_SECONDS)

    def review_all(self) -> None:
        if self._is_running:
            self._checks.review_all()
            for workload in self._reader.store.all(WORKLOAD):
                self.workloads.see(workload)
            for key in self._reader.queued_jobs():
                self.workloads.review(key)

    def see(self, kind: Kind, item: Object) -> None:
        """An object has changed or, if it has no version, has gone."""
        if not self._is_running:
            return
        if kind is WORKLOAD:
            self.workloads.see(item)
            self._checks.see(item)
        elif kind is CHECK:
            self._sender.see(kind, item)
            self._checks.review_all()
        elif kind is STATEFUL_SET:
            self.workloads.see_stateful_set(item)
        elif not item.metadata.resource_version:
            self._metrics.forget(kind, item)

    def _version(self) -> str | None:
        return served_version(WORKLOAD, self._watch) if self._watch.is_served else None
