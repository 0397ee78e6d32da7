"""What all of Volcano's controllers share: whether to act, and how to write."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from http import HTTPStatus

from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.pods import path_of
from gangline.dialects.schedulers.volcano.spec import CONTROLLER, JobObject
from gangline.dialects.status import conditions
from gangline.kube.client import ApiError, Client
from gangline.live.status.rate_limit import WriteLimiter

log = logging.getLogger(__name__)

CONCURRENCY = 32
RETRY_SECONDS = 2.0
_MOST_EVENTS_DUE = 10_000


class Session:
    """The API server and the reader, as Volcano's controllers use them."""

    def __init__(
        self,
        client: Client,
        limiter: WriteLimiter,
        reader: Reader,
        tasks: asyncio.TaskGroup,
        is_ready: Callable[[], bool],
    ) -> None:
        self.client, self.limiter, self.tasks, self.is_ready = client, limiter, tasks, is_ready
        self.reader, self.store = reader, reader.store
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self._events: deque[Json] = deque(maxlen=_MOST_EVENTS_DUE)
        self._has_events = asyncio.Event()
        self._complaints: set[tuple[str, int]] = set()

    def stands_in(self, scheduler: str = Volcano.scheduler_name) -> bool:
        return self.reader.serves(scheduler) and CONTROLLER not in self.store.other_schedulers

    def is_ours(self, item: Object) -> bool:
        name = item.spec.scheduler_name if isinstance(item, JobObject) else Volcano.scheduler_name
        return self.stands_in(name) and not item.metadata.deletion_timestamp

    async def until_ready(self) -> None:
        while not self.is_ready():
            await asyncio.sleep(RETRY_SECONDS / 10)

    async def post(self, item: Json) -> bool:
        """Create the object. Returns False if its name is taken."""
        try:
            async with self._slots:
                await self.client.post(path_of(item), item)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return False
        return True

    async def delete(self, kind: Kind, item: Object, **options: str) -> bool:
        """Delete the object. Returns False if it was gone already."""
        body = {"preconditions": {"uid": item.metadata.uid or None}, **options}
        try:
            async with self._slots:
                await self.client.request("DELETE", kind.address(item), body)
        except ApiError as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
            return False
        return True

    def announce(
        self, kind: Kind, item: Object, reason: str, message: str, event_type: str = "Normal"
    ) -> None:
        """Queue an event, to be sent when binds leave room for it."""
        meta = item.metadata
        subject = conditions.Subject(kind, meta.namespace, meta.name, meta.uid)
        event = conditions.event(subject, reason, message, time.time(), event_type=event_type)
        # An object that is in no namespace has its events in `default`.
        event["metadata"]["namespace"] = meta.namespace or "default"
        self._events.append(event | {"apiVersion": "v1", "kind": "Event"})
        self._has_events.set()

    async def send_events(self) -> None:
        while await self._has_events.wait():
            self._has_events.clear()
            while self._events:
                await self.limiter.spend()
                try:
                    await self.post(self._events.popleft())
                except ApiError as error:
                    self.complain("write the events of Volcano's objects", error)

    def complain(self, what: str, error: ApiError) -> None:
        """Log, once, a failure that is neither a race with another writer nor a namespace's end."""
        is_race = error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
        if not (is_race or error.is_namespace_ending or (what, error.status) in self._complaints):
            self._complaints.add((what, error.status))
            log.warning("cannot %s: %s", what, error)
