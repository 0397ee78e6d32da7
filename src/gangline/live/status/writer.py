"""Sends the writes that `GangStatus` works out, gang after gang, within the rate limit."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from http import HTTPStatus

from gangline.dialects.reader.reader import Reader
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.live.process import metrics
from gangline.live.process.faults import SetAside
from gangline.live.status.gangs import GangStatus, Unschedulable, Write
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.status.work_queue import WorkQueue
from gangline.model.facts import GangKey

log = logging.getLogger(__name__)

_MOST_FAILING = 10_000
_RETRY_SECONDS = 5.0
_REFRESHED_PODS_PER_SECOND = 20


class StatusWriter:
    """A work queue of the gangs whose status may be stale, and the workers that write it."""

    def __init__(
        self,
        client: Client,
        limiter: WriteLimiter,
        reader: Reader,
        engine: Engine,
        reconsider: Callable[[list[GangKey]], None],
        unschedulable: Unschedulable,
        set_aside: SetAside,
    ) -> None:
        self._client = client
        self._limiter = limiter
        self.gang_status = GangStatus(reader, engine, self.review, unschedulable)
        self._reconsider, self._set_aside = reconsider, set_aside
        self._queue = WorkQueue(self._write)
        self._failing: dict[str, int] = {}
        """The paths whose last write failed, each with the status that was logged."""
        metrics.REPORTS_DUE.set_function(lambda: len(self._queue))

    def review(self, key: GangKey) -> None:
        self._queue.add(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._refresh())
            group.create_task(self._queue.run())

    async def _write(self, key: GangKey) -> None:
        try:
            await self._send_all(key, self.gang_status.writes(key, time.time()))
        except Exception as error:
            metrics.REPORT_ERRORS.inc()
            reason = self._set_aside("report", key, error)
            with suppress(Exception):
                await self._send_all(key, self.gang_status.fault_writes(key, reason))

    async def _send_all(self, key: GangKey, writes: Iterable[Write]) -> None:
        for write in list(writes):  # All are worked out at one moment.
            await self._limiter.spend()
            if not await self._send(key, write):
                break

    async def _send(self, key: GangKey, write: Write) -> bool:
        """Returns whether to go on with this gang."""
        try:
            await self._client.request(*write)
        except ApiError as error:
            # A conflict means a newer version, and the watch will bring the gang back here.
            is_outdated = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
            if not (is_outdated or error.is_namespace_ending):
                self._complain(write.path, error)
            if error.transient:
                self.gang_status.start_over(key)
                self._queue.add_after(key, _RETRY_SECONDS)
                return False
        else:
            self._failing.pop(write.path, None)
            metrics.REPORTS.inc()
        return True

    def _complain(self, path: str, error: ApiError) -> None:
        """Log a failure, unless the last write to the path failed alike."""
        if self._failing.pop(path, None) != error.status:
            log.warning("cannot write to %s: %s", path, error)
        self._failing[path] = error.status
        if len(self._failing) > _MOST_FAILING:
            del self._failing[next(iter(self._failing))]

    async def _refresh(self) -> None:
        """Take waiting gangs in turn, and have their numbers counted again."""
        allowance = 0
        while True:
            await asyncio.sleep(1)
            allowance = min(allowance, 0) + _REFRESHED_PODS_PER_SECOND
            due = dict(self.gang_status.refresh(allowance, time.time()))
            allowance -= sum(due.values())
            for key in due:
                self.review(key)
            self._reconsider(list(due))
