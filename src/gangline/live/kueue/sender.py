"""Sends the writes that are made in Kueue's place, and knows which the watches have yet to show."""

import logging
import time
from collections.abc import Awaitable
from http import HTTPStatus

import msgspec

from gangline.data import difference, without_nulls
from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.core.store import Name
from gangline.dialects.schedulers.kueue.workload import WORKLOAD, WorkloadObject, WorkloadStatus
from gangline.dialects.status.conditions import Subject, event
from gangline.errors import InputError
from gangline.kube.client import MERGE_PATCH, ApiError, Client
from gangline.live.kueue.events import Event
from gangline.live.process import faults, metrics
from gangline.live.status.rate_limit import WriteLimiter

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5.0
_PAUSE_AFTER_REFUSAL = 60.0
_MOST_REMEMBERED = 10_000


class Sender:
    """Writes within the rate limit. Each patch is for the version that it was worked out from."""

    def __init__(self, client: Client, limiter: WriteLimiter) -> None:
        self.client, self.limiter = client, limiter
        self._overwritten: dict[tuple[Kind, Name], str] = {}
        """The version of each object that a write has replaced. It is empty for a new object."""
        self._complaints: dict[str, str] = {}

    def see(self, kind: Kind, item: Object) -> None:
        if not self.is_outdated(kind, item) or not item.metadata.resource_version:
            self._overwritten.pop((kind, _name(item)), None)

    def is_outdated(self, kind: Kind, item: Object) -> bool:
        return self._overwritten.get((kind, _name(item))) == item.metadata.resource_version

    def is_coming(self, kind: Kind, name: Name) -> bool:
        return (kind, name) in self._overwritten

    async def attempt(self, subject: str, work: Awaitable[None]) -> float | None:
        """Do some writes. If they fail, returns the seconds after which to try again."""
        try:
            await work
        except ApiError as error:
            if (
                error.status
                in (
                    HTTPStatus.CONFLICT,
                    HTTPStatus.NOT_FOUND,
                )
                or error.is_namespace_ending
            ):
                return None  # A watch has news, or will have.
            self._complain(subject, str(error))
            return _RETRY_SECONDS if error.transient else _PAUSE_AFTER_REFUSAL
        except InputError as error:
            self._complain(subject, str(error))
        except Exception as error:
            faults.report("report", subject, error)
        else:
            self._complaints.pop(subject, None)
        return None

    async def create(self, kind: Kind, namespace: str, body: Json) -> None:
        key = kind, (namespace, body["metadata"]["name"])
        self._overwritten[key] = ""
        try:
            await self.send("POST", kind.path(namespace, "", body["apiVersion"]), body)
        except ApiError:
            self._overwritten.pop(key, None)
            raise

    async def patch(self, kind: Kind, item: Object, patch: Json, part: str = "") -> None:
        key, version = (kind, _name(item)), item.metadata.resource_version
        body = patch | {"metadata": patch.get("metadata", {}) | {"resourceVersion": version}}
        self._overwritten[key] = version
        try:
            answer = await self.send("PATCH", kind.address(item) + part, body, MERGE_PATCH)
        except ApiError:
            self._overwritten.pop(key, None)
            raise
        if msgspec.json.decode(answer, type=Object).metadata.resource_version == version:
            self._overwritten.pop(key, None)  # The CRD has dropped all of the change.

    async def set_status(self, workload: WorkloadObject, status: WorkloadStatus) -> bool:
        """Returns whether the Workload had another status."""
        if status == workload.status:
            return False
        old, new = (without_nulls(msgspec.to_builtins(each)) for each in (workload.status, status))
        await self.patch(WORKLOAD, workload, {"status": difference(old, new)}, "/status")
        return True

    async def delete(self, kind: Kind, item: Object) -> None:
        await self.send("DELETE", kind.address(item), {"preconditions": {"uid": item.metadata.uid}})

    async def announce(self, news: Event) -> None:
        subject: Subject = news.subject
        body = event(subject, news.reason, news.message, time.time(), event_type="Normal")
        await self.send("POST", f"/api/v1/namespaces/{subject.namespace}/events", body)

    async def send(
        self, method: str, path: str, body: object, content_type: str = "application/json"
    ) -> bytes:
        await self.limiter.spend()
        answer = await self.client.request(method, path, body, content_type)
        metrics.REPORTS.inc()
        return answer

    def _complain(self, subject: str, problem: str) -> None:
        if self._complaints.pop(subject, None) != problem:
            log.warning("cannot write %s: %s", subject, problem)
        self._complaints[subject] = problem
        if len(self._complaints) > _MOST_REMEMBERED:
            del self._complaints[next(iter(self._complaints))]


def _name(item: Object) -> Name:
    return item.metadata.namespace, item.metadata.name
