"""Gives plain pods their PodGroup, and warns on any PodGroup that is unschedulable."""

import asyncio
import time
from collections import OrderedDict

from gangline.dialects.core.objects import Json, Metadata, find_condition
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.store import Name
from gangline.dialects.jobs.job import JOB, JobObject
from gangline.dialects.reader.replicas import owner_of
from gangline.dialects.schedulers.volcano.group import GroupObject, GroupStatus, Volcano
from gangline.dialects.schedulers.volcano.mirrors import (
    outlives_its_pods,
    plain_group,
    plain_name,
    plain_patch,
    plain_status,
)
from gangline.kube.client import MERGE_PATCH, ApiError
from gangline.live.process.faults import contained
from gangline.live.volcano.session import RETRY_SECONDS, Session

_GROUP = Volcano.kind
_JSON = "application/json"
# Most pods are bound by then, so that one write both makes the group and says that it runs.
_SETTLE_SECONDS = 0.2
# A review reads all of a group's pods, so a large group has fewer.
_SETTLE_SECONDS_PER_POD = 0.001
# Events last an hour.
_EVENT_AGE = 1800.0


class GroupKeeper:
    """A work queue of PodGroups by name. It sends one write at a time, and binds go first."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._pods: dict[Name, dict[str, PodObject]] = {}
        self._group_of: dict[str, Name] = {}
        self._settling: set[Name] = set()
        self._due: OrderedDict[Name, None] = OrderedDict()
        self._more = asyncio.Event()
        self._warned: dict[Name, tuple[str, float]] = {}
        """For each group that is unschedulable, the reason that its last event had, and when."""

    def see(self, pod: PodObject) -> None:
        meta = pod.metadata
        name = meta.namespace, plain_name(pod)
        if self._group_of.get(meta.uid, name) != name:
            self.forget(meta.uid)
        if name[1] and self._session.reader.serves(Volcano.scheduler_name):
            self._group_of[meta.uid] = name
            self._pods.setdefault(name, {})[meta.uid] = pod
            self.review(name)

    def forget(self, uid: str) -> None:
        if name := self._group_of.pop(uid, None):
            del self._pods[name][uid]
            if not self._pods[name]:
                del self._pods[name]
            self.review(name)

    def review(self, name: Name) -> None:
        if name not in self._settling and name not in self._due:
            self._settling.add(name)
            delay = _SETTLE_SECONDS + _SETTLE_SECONDS_PER_POD * len(self._pods.get(name, ()))
            asyncio.get_running_loop().call_later(delay, self._settled, name)

    def review_all(self) -> None:
        stored = (each.metadata for each in self._session.store.all(_GROUP))
        for name in (*self._pods, *((meta.namespace, meta.name) for meta in stored)):
            self.review(name)

    def _settled(self, name: Name) -> None:
        self._settling.remove(name)
        self._due[name] = None
        self._more.set()

    async def run(self) -> None:
        session = self._session
        while await self._more.wait():
            self._more.clear()
            while self._due:
                await asyncio.sleep(0)
                await session.until_ready()
                name, _ = self._due.popitem(last=False)
                if session.stands_in() and _GROUP not in session.store.unlisted:
                    with contained("report", f"PodGroup {'/'.join(name)}"):
                        await self._reconcile(name)

    async def _reconcile(self, name: Name) -> None:
        session = self._session
        self._warn(name)
        if not self._write_for(name):
            return
        await session.limiter.spend()
        try:
            if write := self._write_for(name):  # The wait may have been long.
                await session.client.request(*write)
        except ApiError as error:
            session.complain("keep the PodGroups of plain pods", error)
            if error.transient:
                asyncio.get_running_loop().call_later(RETRY_SECONDS, self.review, name)

    def _write_for(self, name: Name) -> tuple[str, str, Json, str] | None:
        """The request, if any, that brings a group of plain pods up to date."""
        store, now = self._session.store, time.time()
        group, pods = store.get(_GROUP, name, GroupObject), self._pods.get(name, {}).values()
        if group and not pods and not outlives_its_pods(group.metadata):
            return "DELETE", _GROUP.address(group), {}, _JSON
        staying = [pod for pod in pods if not pod.metadata.deletion_timestamp]
        wanted: Json = {}
        if staying:
            newest = max(staying, key=lambda pod: (pod.metadata.created, pod.metadata.name))
            wanted = plain_group(newest, self._above(newest.metadata), store)
        if not group:
            if not wanted:
                return None
            status = plain_status(pods, wanted["spec"]["minMember"], GroupStatus(), now)
            return "POST", _GROUP.path(name[0]), wanted | {"status": status}, _JSON
        if not (wanted or group.is_for_plain_pods):
            return None
        patch = plain_patch(group, wanted)
        if status := plain_status(pods, group.spec.min_member, group.status, now):
            patch["status"] = status
        return ("PATCH", _GROUP.address(group), patch, MERGE_PATCH) if patch else None

    def _above(self, pod: Metadata) -> Metadata:
        store = self._session.store
        job = pod.job and store.get(JOB, (pod.namespace, pod.job.name), JobObject)
        owner = job or owner_of(pod, store)
        return owner.metadata if owner else Metadata()

    def _warn(self, name: Name) -> None:
        group = self._session.store.get(_GROUP, name, GroupObject)
        condition = group and find_condition(group.status.conditions, "Unschedulable")
        if not (group and condition):
            self._warned.pop(name, None)
            return
        reason, then = self._warned.get(name, (None, 0.0))
        if reason != condition.reason or time.time() - then > _EVENT_AGE:
            self._warned[name] = condition.reason, time.time()
            self._session.announce(_GROUP, group, condition.type, condition.message, "Warning")
