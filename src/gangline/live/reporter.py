"""Shows each gang's state on its pods, on the object that declares it, and in events.

It compares what the objects show with what they should, so a failed write or a restart costs
nothing but time. A new kind of reason is written at once, and new numbers when there is budget.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import nsmallest
from http import HTTPStatus
from typing import NamedTuple

from msgspec.structs import replace

from gangline.dialects import keys, reports
from gangline.dialects.answer import annotations, answer_from
from gangline.dialects.batch import JOB
from gangline.dialects.objects import POD, Json, Kind, Malformed, Object
from gangline.dialects.reader import DIALECTS, Reader
from gangline.engine import Engine
from gangline.kube.client import MERGE_PATCH, STRATEGIC_PATCH, ApiError, Client
from gangline.live import metrics
from gangline.live.budget import Budget
from gangline.model.decisions import Bind, Phase, Progress, Stop
from gangline.model.explanation import Explanation
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import counted
from gangline.model.reasons import Gated, OwnerMissing, PodsMissing, Reason

log = logging.getLogger(__name__)

_WRITERS = 4
_SETTLE_SECONDS = 0.1
_RETRY_SECONDS = 5.0
_PODS_PER_TURN = 64

# Most gangs lack pods for a moment while they are being created, which is not worth a word.
_ARRIVAL_SECONDS = 1.0

_REFRESH_AGE = 3.0
_ADVISED_AT_ONCE = 100
_EVICTIONS_NAMED = 8
_REFRESHED_PODS_PER_SECOND = 20

# `kubectl describe pod` prints events but not conditions' messages. Events last an hour.
_PODS_WITH_EVENTS = 8
_EVENT_AGE = 1800.0


class _Write(NamedTuple):
    method: str
    path: str
    body: Json
    content_type: str = "application/json"


@dataclass(slots=True)
class _Story:
    """What has been said about a gang that waits."""

    phase: Phase
    reason: Reason
    began: float
    refreshed: float
    pods: int = 1
    wants_refresh: bool = False
    advice: Explanation | None = None
    advised: float = 0.0
    events: dict[str, float] = field(default_factory=dict)
    """When each object, by UID, last got an event."""
    patched: dict[str, str] = field(default_factory=dict)
    """The version of each object that was patched. Until the watch shows another, it is done."""


class Reporter:
    def __init__(
        self,
        client: Client,
        budget: Budget,
        reader: Reader,
        engine: Engine,
        reconsider: Callable[[list[GangKey]], None],
    ) -> None:
        self._client = client
        self._budget = budget
        self._reader = reader
        self._engine = engine
        self._reconsider = reconsider
        self._due: OrderedDict[GangKey, float] = OrderedDict()
        self._busy: set[GangKey] = set()
        self._more = asyncio.Event()
        self._stories: OrderedDict[GangKey, _Story] = OrderedDict()
        self._starts: dict[GangKey, tuple[Pod, str, float]] = {}
        self._news: dict[GangKey, list[_Write]] = {}
        metrics.REPORTS_DUE.set_function(lambda: len(self._due) + len(self._busy))

    def review(self, key: GangKey) -> None:
        if key not in self._due:
            self._due[key] = time.monotonic() + _SETTLE_SECONDS
            self._more.set()

    def started(self, bind: Bind, now: float) -> None:
        nodes = sorted({placement.node for placement in bind.placements})
        shown = ", ".join(nodes[:4]) + (f" and {len(nodes) - 4:,} more" if len(nodes) > 4 else "")
        message = f"{bind.gang.name} starts with {counted(len(bind.placements), 'pod')} on {shown}"
        self._starts[bind.gang] = bind.placements[0].pod, message, now

    def stopped(self, stop: Stop, taker: GangKey | None) -> None:
        """Both sides hear of an eviction, and each is told the other's name."""
        now = time.time()
        self._announce(stop.gang, stop.pods[:1], *reports.stop_event(stop), now)
        if taker and len(self._news.get(taker, ())) < _EVICTIONS_NAMED:
            what = "" if stop.whole else f"{counted(len(stop.pods), 'pod')} of "
            member = self._reader.first_member(taker)
            pods = [member.pod] if member else []
            self._announce(taker, pods, "Evicting", f"{taker.name} evicts {what}{stop.gang}", now)

    def waiting(self) -> list[GangKey]:
        """The gangs that have gone longest without advice."""
        stories = self._stories
        in_line = (key for key, story in stories.items() if story.phase is Phase.WAITING)
        return nsmallest(_ADVISED_AT_ONCE, in_line, key=lambda key: stories[key].advised)

    def advise(self, advice: Explanation) -> None:
        if story := self._stories.get(advice.gang):
            story.advised = time.time()
            if advice.reason and advice.reason.is_like(story.reason) and advice != story.advice:
                story.advice = advice
                self.review(advice.gang)

    def _announce(
        self, key: GangKey, pods: Iterable[Pod], reason: str, message: str, now: float
    ) -> None:
        for subject in self._subjects(key, pods)[:1]:
            self._news.setdefault(key, []).append(_event(subject, reason, message, now))
            self.review(key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._refresh())
            for _ in range(_WRITERS):
                group.create_task(self._work())

    async def _work(self) -> None:
        while True:
            if not self._due:
                self._more.clear()
                await self._more.wait()
                continue
            key, due = next(iter(self._due.items()))
            if (early := due - time.monotonic()) > 0:
                await asyncio.sleep(max(early, 0.001))
                continue
            del self._due[key]
            if key in self._busy:
                self.review(key)
                continue
            self._busy.add(key)
            for write in list(self._writes(key, time.time())):
                await self._budget.spend()
                if not await self._send(key, write):
                    break
            self._busy.remove(key)

    async def _send(self, key: GangKey, write: _Write) -> bool:
        """Returns whether to go on with this gang."""
        try:
            await self._client.request(*write)
        except ApiError as error:
            # A conflict means a newer version, and the watch will bring the gang back here.
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                log.warning("cannot write to %s: %s", write.path, error)
            if error.transient:
                self._stories.pop(key, None)
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self.review, key)
                return False
        else:
            metrics.REPORTS.inc()
        return True

    async def _refresh(self) -> None:
        """Take waiting gangs in turn, and have their numbers counted again."""
        allowance = 0
        while True:
            await asyncio.sleep(1)
            allowance = min(allowance, 0) + _REFRESHED_PODS_PER_SECOND
            now, due = time.time(), []
            while allowance > 0 and self._stories:
                key, story = next(iter(self._stories.items()))
                if now - story.refreshed < _REFRESH_AGE:
                    break
                self._stories.move_to_end(key)
                story.refreshed, story.wants_refresh = now, True
                allowance -= story.pods
                due.append(key)
                self.review(key)
            self._reconsider(due)

    def _writes(self, key: GangKey, now: float) -> Iterator[_Write]:
        progress = self._engine.progress(key) or Progress()
        story = self._story(key, progress, now)
        progress = replace(progress, reason=story.reason if story else None)
        dialect, owner = DIALECTS[key.kind], self._reader.owner(key)
        if owner and dialect.kind and not isinstance(owner, Malformed):
            ours = progress != Progress() or self._reader.serves(dialect.scheduler_name)
            if ours and (status := dialect.status(owner, progress, now)):
                path = dialect.kind.path(key.namespace, key.name) + dialect.status_path
                yield _Write("PATCH", path, {"status": status}, MERGE_PATCH)
        if key in self._starts and progress.phase is not Phase.STARTING:
            pod, message, then = self._starts.pop(key)
            if progress.phase in (Phase.RUNNING, Phase.DONE):
                yield _event(self._subjects(key, [pod])[0], "Scheduled", message, then)
        yield from self._news.pop(key, ())
        if story:
            yield from self._tell(key, story, progress.unplaced, now)
        yield from self._annotate(key, story, now)

    def _story(self, key: GangKey, progress: Progress, now: float) -> _Story | None:
        """Bring the story up to date, and return it if it is to be told."""
        reason, story = progress.reason, self._stories.get(key)
        is_whole = progress.phase is Phase.RUNNING and not progress.unplaced
        if not reason or is_whole or progress.phase is Phase.STOPPING:
            self._stories.pop(key, None)
            return None
        if not story or story.phase is not progress.phase or not reason.is_like(story.reason):
            self._stories.pop(key, None)
            story = self._stories[key] = _Story(progress.phase, reason, now, now)
        story.pods = max(1, len(progress.unplaced))
        if isinstance(reason, PodsMissing | OwnerMissing) and now < story.began + _ARRIVAL_SECONDS:
            story.reason = reason
            self.review(key)
            return None
        if story.wants_refresh:
            story.reason, story.wants_refresh = reason, False
        return story

    def _tell(
        self, key: GangKey, story: _Story, pods: tuple[Pod, ...], now: float
    ) -> Iterator[_Write]:
        message = reports.sentence(key, story.phase, story.reason)
        # The API server writes a gated pod's condition itself.
        stale = [
            (pod, item)
            for pod in pods
            if (item := self._reader.unbound.get(pod.uid))
            and not isinstance(pod.blocker, Gated)
            and story.patched.get(pod.uid) != item.metadata.resource_version
            and reports.shown_message(item) != _sentence(key, story, pod)
        ]
        for pod, item in stale[:_PODS_PER_TURN]:
            story.patched[pod.uid] = item.metadata.resource_version
            reason = pod.blocker or story.reason
            patch = reports.waiting_patch(item, reason, _sentence(key, story, pod), now)
            path = f"{POD.path(pod.namespace, pod.name)}/status"
            yield _Write("PATCH", path, patch, STRATEGIC_PATCH)
        for subject in self._subjects(key, pods[:_PODS_WITH_EVENTS]):
            if now - story.events.get(subject.uid, 0) > _EVENT_AGE:
                story.events[subject.uid] = now
                yield _event(subject, "FailedScheduling", message, now)
        if len(stale) > _PODS_PER_TURN:
            self.review(key)

    def _annotate(self, key: GangKey, story: _Story | None, now: float) -> Iterator[_Write]:
        """Put the whole answer where its submitter will look, and take it off again."""
        if not (found := self._submitted(key)):
            return
        kind, meta = found[0], found[1].metadata
        answer = None
        if story and (story.advice or kind is not POD):  # A pod has the reason already.
            advice = story.advice or Explanation(key, story.phase)
            answer = answer_from(replace(advice, reason=story.reason), now, discreet=True)
        notes = annotations(answer)
        if notes[keys.WHY] == meta.annotations.get(keys.WHY):
            return
        if not story or story.patched.get(f"why {meta.uid}") != meta.resource_version:
            if story:
                story.patched[f"why {meta.uid}"] = meta.resource_version
            patch = {"metadata": {"uid": meta.uid, "annotations": notes}}
            yield _Write("PATCH", kind.path(meta.namespace, meta.name), patch, MERGE_PATCH)

    def _submitted(self, key: GangKey) -> tuple[Kind, Object] | None:
        """The Job, PodGroup or pod that stands for the gang."""
        member = self._reader.first_member(key)
        if member and key.uid != member.pod.uid and (job := self._reader.job_of(member.pod)):
            return JOB, job
        if (kind := DIALECTS[key.kind].kind) and (owner := self._reader.owner(key)):
            return kind, owner
        pod = self._reader.unbound.get(member.pod.uid) if member else None
        return (POD, pod) if pod else None

    def _subjects(self, key: GangKey, pods: Iterable[Pod]) -> list[reports.Subject]:
        """What to attach events to: the gang's own object first."""
        subjects = [reports.Subject(POD, pod.namespace, pod.name, pod.uid) for pod in pods]
        kind, owner = DIALECTS[key.kind].kind, self._reader.owner(key)
        if kind and owner:
            subjects.insert(0, reports.Subject(kind, key.namespace, key.name, owner.metadata.uid))
        return subjects


def _sentence(key: GangKey, story: _Story, pod: Pod) -> str:
    return reports.sentence(key, story.phase, pod.blocker or story.reason)


def _event(subject: reports.Subject, reason: str, message: str, now: float) -> _Write:
    path = f"/api/v1/namespaces/{subject.namespace}/events"
    return _Write("POST", path, reports.event(subject, reason, message, now))
