"""Shows each queue's use on its object."""

import asyncio
import logging
import time
from collections.abc import Hashable
from contextlib import suppress
from http import HTTPStatus

from gangline.data import difference
from gangline.dialects.core.objects import Json, named
from gangline.dialects.framework.queue import WithStatus
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import QUEUES
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.live.process.faults import contained
from gangline.live.status import queue_events
from gangline.live.status.rate_limit import WriteLimiter

log = logging.getLogger(__name__)

_LEAST_PAUSE = 0.5
_RETRY_SECONDS = 2.0
_BUDGET_SECONDS = 5.0
_PAUSE_PER_SECOND_OF_WORK = 100


class QueueWriter:
    """Patches the status of queue objects whenever `stale` is set."""

    def __init__(
        self, client: Client, limiter: WriteLimiter, reader: Reader, engine: Engine
    ) -> None:
        self.stale = asyncio.Event()
        self._client, self._limiter, self._reader, self._engine = client, limiter, reader, engine
        self._failing: dict[str, int] = {}
        """The paths whose last write failed, each with the status that was logged."""
        self._sent: dict[str, Json] = {}
        """The last patch to each path. If it is due again, the CRD has dropped its fields."""
        self._events: dict[Hashable, Json] = {}
        self._announced: set[Hashable] = set()
        self._has_budgets = False

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):  # A budget is used up though nothing changes.
                await asyncio.wait_for(
                    self.stale.wait(), _BUDGET_SECONDS if self._has_budgets else None
                )
            self.stale.clear()
            began = time.monotonic()
            patches = {}
            with contained("report", "the queues' status"):
                patches = self._patches()
            self._failing = {path: each for path, each in self._failing.items() if path in patches}
            pause = _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - began)
            self._sent = {path: each for path, each in self._sent.items() if path in patches}
            for path, patch in patches.items():
                if self._sent.get(path) == patch:
                    continue
                await self._limiter.spend()
                with contained("report", path):
                    await self._send(path, patch)
            await self._announce()
            await asyncio.sleep(max(pause, _RETRY_SECONDS if self._failing else _LEAST_PAUSE))

    def _patches(self) -> dict[str, Json]:
        reader, now = self._reader, time.time()
        items = [
            (dialect, item)
            for dialect in QUEUES
            if not dialect.scheduler_name or reader.serves(dialect.scheduler_name)
            if dialect.kind not in reader.store.unlisted
            if dialect.controller not in reader.store.other_schedulers
            for item in reader.store.all(dialect.kind)
            if isinstance(item, WithStatus)
        ]
        statuses = {status.name: status for status in self._engine.queues()} if items else {}
        patches, self._events = {}, {}
        self._has_budgets = any(status.budgets for status in statuses.values())
        for dialect, item in items:
            status = statuses.get(dialect.queue_name(item))
            patch = None
            with contained("report", named(dialect.kind, item.metadata)):
                new = dialect.status(item, status, now) if status else dialect.orphaned(item, now)
                patch = difference(item.status, new, clear=False)
                self._events |= queue_events.due(dialect.kind, item, status, now) if status else {}
            if patch:
                # Without the version, the patch could reopen a queue that was closed just now.
                meta = {"resourceVersion": item.metadata.resource_version}
                patches[f"{dialect.kind.address(item)}/status"] = {
                    "metadata": meta,
                    "status": patch,
                }
        return patches

    async def _announce(self) -> None:
        self._announced &= self._events.keys()
        for key in [key for key in self._events if key not in self._announced]:
            await self._limiter.spend()
            try:
                await self._client.request("POST", queue_events.PATH, self._events[key])
            except ApiError as error:
                if error.transient:
                    self.stale.set()
                    return
                log.warning("cannot write to %s: %s", queue_events.PATH, error)
            self._announced.add(key)

    async def _send(self, path: str, patch: Json) -> None:
        try:
            await self._client.patch(path, patch)
        except ApiError as error:
            if error.transient or error.status == HTTPStatus.CONFLICT:
                self.stale.set()
            is_outdated = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
            if not is_outdated and self._failing.get(path) != error.status:
                log.warning("cannot write to %s: %s", path, error)
                self._failing[path] = error.status
        else:
            self._failing.pop(path, None)
            self._sent[path] = patch
