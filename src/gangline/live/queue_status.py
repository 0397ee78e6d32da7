"""Shows each queue's use on its object."""

import asyncio
import logging
import time
from http import HTTPStatus

from gangline.dialects.objects import Json
from gangline.dialects.queue import WithStatus
from gangline.dialects.reader import Reader
from gangline.dialects.rules import QUEUE_DIALECTS
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.live.budget import Budget

log = logging.getLogger(__name__)

_LEAST_PAUSE = 0.5
_PAUSE_PER_SECOND_OF_WORK = 100


class QueueWriter:
    def __init__(self, client: Client, budget: Budget, reader: Reader, engine: Engine) -> None:
        self.stale = asyncio.Event()
        self._client, self._budget, self._reader, self._engine = client, budget, reader, engine
        self._complaint = ""

    async def run(self) -> None:
        while True:
            await self.stale.wait()
            self.stale.clear()
            began = time.monotonic()
            patches = self._patches()
            pause = _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - began)
            for path, patch in patches.items():
                await self._budget.spend()
                await self._send(path, patch)
            await asyncio.sleep(max(pause, _LEAST_PAUSE))

    def _patches(self) -> dict[str, Json]:
        items = [
            (dialect, item)
            for dialect in QUEUE_DIALECTS
            if not dialect.scheduler_name or self._reader.serves(dialect.scheduler_name)
            for item in self._reader.store.all(dialect.kind)
        ]
        statuses = {status.name: status for status in self._engine.queues()} if items else {}
        patches = {}
        for dialect, item in items:
            status = statuses.get(item.metadata.name)
            if not status or not isinstance(item, WithStatus):
                continue
            if patch := _difference(item.status, dialect.status(item, status), clear=False):
                patches[f"{dialect.kind.path('', status.name)}/status"] = {"status": patch}
        return patches

    async def _send(self, path: str, patch: Json) -> None:
        try:
            await self._client.patch(path, patch)
        except ApiError as error:
            if error.transient:
                self.stale.set()
            if error.status != HTTPStatus.NOT_FOUND and str(error) != self._complaint:
                log.warning("cannot write to %s: %s", path, error)
            self._complaint = str(error)


def _difference(shown: Json, wanted: Json, *, clear: bool = True) -> Json:
    """A merge patch. With `clear`, it also removes what is not wanted."""
    patch: Json = dict.fromkeys(shown.keys() - wanted.keys()) if clear else {}
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(shown.get(key), dict):
            if inner := _difference(shown[key], value):
                patch[key] = inner
        elif shown.get(key) != value:
            patch[key] = value
    return patch
