"""Watches for other schedulers under our names, and for controllers whose work we would do."""

import asyncio
import logging
import time
from collections.abc import Callable

from gangline.dialects.core.objects import PodObject
from gangline.dialects.reader.other_schedulers import (
    CONTROLLERS,
    LEASE,
    NOT_HEARTBEATS,
    OtherScheduler,
    holders,
    scheduler_in,
)
from gangline.kube.client import ApiError, Client
from gangline.live.watch.lists import list_objects

log = logging.getLogger(__name__)

_PAUSE = 2.0


class SchedulerDetector:
    """Finds other schedulers by their Leases and pods, and calls `changed` with the live ones."""

    def __init__(
        self, client: Client, names: tuple[str, ...], changed: Callable[[frozenset[str]], None]
    ) -> None:
        self.has_looked = False
        self._client, self._names, self._changed = client, names, changed
        self._by_lease: set[OtherScheduler] = set()
        self._by_pod: dict[str, OtherScheduler] = {}
        self._alive: set[OtherScheduler] = set()

    async def run(self) -> None:
        while True:
            if await self._read_leases():
                is_first = not self.has_looked
                self.has_looked = True
                self._publish(always=is_first)
            await asyncio.sleep(_PAUSE)

    async def _read_leases(self) -> bool:
        """Returns whether the API server answered. A refusal counts, and leaves pods to go by."""
        try:
            leases = await list_objects(self._client, LEASE, params=NOT_HEARTBEATS)
        except ApiError as error:
            return not error.transient
        self._by_lease = set(holders(leases, self._names, time.time()))
        return True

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
        seen = self._by_lease | set(self._by_pod.values())
        alive = {each for each in seen if each.name in self._names or each.name in CONTROLLERS}
        for other in sorted(alive - self._alive):
            log.warning("%s is alive, so %s", other.name, other.effect)
        for other in sorted(self._alive - alive):
            log.info("%s is gone", other.name)
        if always or alive != self._alive:
            self._alive = alive
            self._changed(frozenset(each.name for each in alive))
