"""Watches for other schedulers under our names, and for controllers whose work we would do."""

import asyncio
import logging
import time
from collections.abc import Callable

from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.reader.other_schedulers import (
    CONTROLLERS,
    KUEUE_CONTROLLER,
    LEASE,
    NOT_HEARTBEATS,
    WEBHOOK_KINDS,
    KueueJobs,
    OtherScheduler,
    WebhooksObject,
    holders,
    is_kueues,
    scheduler_in,
)
from gangline.kube.client import Client
from gangline.live.watch.lists import Followed

log = logging.getLogger(__name__)

# A Lease lapses with no event, so the time is looked at this often.
_PAUSE = 1.0


class SchedulerDetector:
    """Finds other schedulers by their Leases, pods and webhooks."""

    def __init__(
        self,
        client: Client,
        names: tuple[str, ...],
        kueue_jobs: KueueJobs,
        changed: Callable[[frozenset[str]], None],
        webhooks_changed: Callable[[], None],
    ) -> None:
        """`changed` is called with the names of those that are alive."""
        self.has_looked = False
        self._names, self._kueue_jobs = names, kueue_jobs
        self._changed, self._webhooks_changed = changed, webhooks_changed
        self._began = time.monotonic()
        self._leases = Followed(client, LEASE, self._look_first, NOT_HEARTBEATS)
        self._configurations = [Followed(client, k, self._see_webhooks) for k in WEBHOOK_KINDS]
        self._webhooks: list[object] = []
        self._by_webhook = {KUEUE_CONTROLLER}
        """Until the webhooks have been listed, Kueue's may be among them."""
        self._by_lease: set[OtherScheduler] = set()
        self._by_pod: dict[str, OtherScheduler] = {}
        self._alive: set[OtherScheduler] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for each in (self._leases, *self._configurations):
                tasks.create_task(each.watch.run())
            while True:
                await asyncio.sleep(_PAUSE)
                self._look()

    def _look_first(self) -> None:
        if not self.has_looked:
            self._look()

    def _look(self) -> None:
        """Judge the Leases. A watch that is denied counts as empty, and leaves pods to go by."""
        watches = [each.watch for each in (self._leases, *self._configurations)]
        if self.has_looked or all(w.current or w.is_out_of_order(self._began) for w in watches):
            if self._leases.watch.current:  # Or else every Lease would seem to lapse.
                self._by_lease = set(holders(self._leases.items.values(), self._names, time.time()))
            is_first, self.has_looked = not self.has_looked, True
            self._publish(always=is_first)

    def _see_webhooks(self) -> None:
        found = [item for each in self._configurations for item in each.items.values()]
        is_unknown = not all(each.is_known for each in self._configurations)
        self._by_webhook = {KUEUE_CONTROLLER} if is_unknown or any(map(is_kueues, found)) else set()
        others = (each for each in found if each.metadata.name != SCHEDULER_NAME)
        webhooks: list[object] = [e.essence for e in others if isinstance(e, WebhooksObject)]
        if webhooks != self._webhooks:
            self._webhooks = webhooks
            self._webhooks_changed()
        self._look()

    def see(self, pod: PodObject) -> None:
        if other := scheduler_in(pod):
            self._by_pod[pod.metadata.uid] = other
            self._publish()
        elif self._by_pod:
            self.forget(pod.metadata.uid)

    def forget(self, uid: str) -> None:
        if self._by_pod.pop(uid, None):
            self._publish()

    def _publish(self, *, always: bool = False) -> None:
        if not self.has_looked:
            return
        seen = self._by_lease | self._by_webhook | set(self._by_pod.values())
        if self._kueue_jobs is KueueJobs.LEAVE:
            seen.add(KUEUE_CONTROLLER)
        elif self._kueue_jobs is KueueJobs.TAKE:
            seen.discard(KUEUE_CONTROLLER)
        alive = {each for each in seen if each.name in self._names or each.name in CONTROLLERS}
        for other in sorted(alive - self._alive):
            log.warning("%s is alive, so %s", other.name, other.effect)
        for other in sorted(self._alive - alive):
            log.info("%s is gone", other.name)
        if always or alive != self._alive:
            self._alive = alive
            self._changed(frozenset(each.name for each in alive))
