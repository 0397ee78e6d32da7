"""What to write about each gang: on its pods, on the object that declares it, and in events.

It compares what the objects show with what they should, so a failed write or a restart costs
nothing but time. A new kind of reason is told at once, and new numbers when their turn comes.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import NamedTuple

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import POD, Json, Kind, Malformed, Object
from gangline.dialects.reader.notices import notices_on, notices_on_keys
from gangline.dialects.reader.owners import ancestors, named_group
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS
from gangline.dialects.status import conditions
from gangline.dialects.status.why import annotations, answer_from
from gangline.engine import Engine
from gangline.kube.client import MERGE_PATCH, STRATEGIC_PATCH
from gangline.model.decisions import Admit, Bind, Phase, Progress, Stop
from gangline.model.explanation import Explanation
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import counted
from gangline.model.reasons import Gated, OwnerMissing, PodsMissing, Reason

_PODS_PER_TURN = 64
_ADVISED_AT_ONCE = 100
_EVICTIONS_NAMED = 8
_REFRESH_AGE = 3.0

# Most gangs lack pods for a moment while they are being created, which is not worth a word.
_ARRIVAL_SECONDS = 1.0

# `kubectl describe pod` prints events but not conditions' messages. Events last an hour.
_PODS_WITH_EVENTS = 8
_EVENT_AGE = 1800.0


class Write(NamedTuple):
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
    annotated: tuple[str, str] | None = None
    events: dict[str, float] = field(default_factory=dict)
    """When each object, by UID, last got an event."""
    patched: dict[str, str] = field(default_factory=dict)
    """The version of each pod that was patched. Until the watch shows another, it is done."""


class GangStatus:
    def __init__(self, reader: Reader, engine: Engine, review: Callable[[GangKey], None]) -> None:
        """`review` asks for a later call to `writes`."""
        self._reader, self._engine, self._review = reader, engine, review
        self._stories: OrderedDict[GangKey, _Story] = OrderedDict()
        self._starts: dict[GangKey, tuple[Pod, str, float]] = {}
        self._news: dict[GangKey, list[Write]] = {}
        self._annotated: dict[GangKey, tuple[Kind, Object]] = {}
        self._noticed: set[GangKey] = set()
        self._warned: set[GangKey] = set()

    def started(self, bind: Bind, now: float) -> None:
        nodes = sorted({placement.node for placement in bind.placements})
        shown = ", ".join(nodes[:4]) + (f" and {len(nodes) - 4:,} more" if len(nodes) > 4 else "")
        message = f"{bind.gang.name} starts with {counted(len(bind.placements), 'pod')} on {shown}"
        self._starts[bind.gang] = bind.placements[0].pod, message, now

    def admitted(self, admit: Admit, now: float) -> None:
        message = (
            f"{admit.gang.name} is admitted, and room is held for {counted(admit.pods, 'pod')}"
        )
        self._announce(admit.gang, (), "Admitted", message, now)

    def stopped(self, stop: Stop, taker: GangKey | None) -> None:
        """Both sides hear of an eviction, and each is told the other's name."""
        now = time.time()
        self._announce(stop.gang, stop.pods[:1], *conditions.stop_event(stop), now)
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
                self._review(advice.gang)

    def estimates(self) -> dict[GangKey, float]:
        advised = (story.advice for story in self._stories.values() if story.advice)
        return {each.gang: each.estimated_start for each in advised if each.estimated_start}

    def refresh(self, allowance: int, now: float) -> Iterator[tuple[GangKey, int]]:
        """The gangs whose numbers are next to be counted again, with how many pods each has."""
        while allowance > 0 and self._stories:
            key, story = next(iter(self._stories.items()))
            if now - story.refreshed < _REFRESH_AGE:
                break
            self._stories.move_to_end(key)
            story.refreshed, story.wants_refresh = now, True
            allowance -= story.pods
            yield key, story.pods

    def start_over(self, key: GangKey) -> None:
        self._stories.pop(key, None)

    def writes(self, key: GangKey, now: float) -> Iterator[Write]:
        progress = self._engine.progress(key) or Progress()
        story = self._story(key, progress, now)
        progress = replace(progress, reason=story.reason if story else None)
        yield from self._status(key, progress, now)
        yield from self._notices(key, progress, now)
        yield from self._warning(key, now)
        if key in self._starts and progress.phase is not Phase.STARTING:
            pod, message, then = self._starts.pop(key)
            if progress.phase in (Phase.RUNNING, Phase.DONE):
                yield _event(self._subjects(key, [pod])[0], "Scheduled", message, then)
        yield from self._news.pop(key, ())
        if story:
            yield from self._tell(key, story, progress.unplaced, now)
        yield from self._annotate(key, story, now)

    def _status(self, key: GangKey, progress: Progress, now: float) -> Iterator[Write]:
        """A group that an operator has made shows where the operator's job stands."""
        member = self._reader.first_member(key)
        if member and (named := named_group(member.meta)) and named[0] != key:
            self._review(named[0])
        dialect, owner = DIALECTS[key.kind], self._reader.owner(key)
        if not owner or not dialect.kind or isinstance(owner, Malformed):
            return
        if not member and (above := ancestors(owner.metadata, self._reader.store)):
            story = self._stories.get(above[-1].key)
            progress = self._engine.progress(above[-1].key) or progress
            progress = replace(progress, reason=story.reason if story else None)
        ours = progress != Progress() or self._reader.serves(dialect.scheduler_name)
        if ours and (status := dialect.status(owner, progress, now)):
            path = dialect.kind.address(owner) + dialect.status_path
            yield Write("PATCH", path, {"status": status}, MERGE_PATCH)

    def _notices(self, key: GangKey, progress: Progress, now: float) -> Iterator[Write]:
        """Say once what in the job is not honoured to the letter."""
        if progress == Progress():
            self._noticed.discard(key)
        elif key not in self._noticed:
            self._noticed.add(key)
            owner, member = self._reader.owner(key), self._reader.first_member(key)
            notices = notices_on(DIALECTS[key.kind].kind, owner) if owner else []
            notices += notices_on_keys(member.meta) if member else ()
            for notice in dict.fromkeys(notices):
                for subject in self._subjects(key, [member.pod] if member else [])[:1]:
                    yield _event(subject, "Approximated", f"{key.name} {notice.message}", now)

    def _warning(self, key: GangKey, now: float) -> Iterator[Write]:
        if not (risk := self._engine.risk(key)):
            self._warned.discard(key)
        elif key not in self._warned and (member := self._reader.first_member(key)):
            self._warned.add(key)
            yield _event(
                self._subjects(key, [member.pod])[0], risk.code, f"{key.name}: {risk}", now
            )

    def _announce(
        self, key: GangKey, pods: Iterable[Pod], reason: str, message: str, now: float
    ) -> None:
        for subject in self._subjects(key, pods)[:1]:
            self._news.setdefault(key, []).append(_event(subject, reason, message, now))
            self._review(key)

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
            self._review(key)
            return None
        if story.wants_refresh:
            story.reason, story.wants_refresh = reason, False
        return story

    def _tell(
        self, key: GangKey, story: _Story, pods: tuple[Pod, ...], now: float
    ) -> Iterator[Write]:
        message = conditions.sentence(key, story.phase, story.reason)
        # The API server writes a gated pod's condition itself.
        stale = [
            (pod, item)
            for pod in pods
            if (item := self._reader.unbound.get(pod.uid))
            and not isinstance(pod.blocker, Gated)
            and story.patched.get(pod.uid) != item.metadata.resource_version
            and conditions.shown_message(item) != _sentence(key, story, pod)
        ]
        for pod, item in stale[:_PODS_PER_TURN]:
            story.patched[pod.uid] = item.metadata.resource_version
            reason = pod.blocker or story.reason
            patch = conditions.waiting_patch(item, reason, _sentence(key, story, pod), now)
            path = f"{POD.path(pod.namespace, pod.name)}/status"
            yield Write("PATCH", path, patch, STRATEGIC_PATCH)
        for subject in self._subjects(key, pods[:_PODS_WITH_EVENTS]):
            if now - story.events.get(subject.uid, 0) > _EVENT_AGE:
                story.events[subject.uid] = now
                yield _event(subject, "FailedScheduling", message, now)
        if len(stale) > _PODS_PER_TURN:
            self._review(key)

    def _annotate(self, key: GangKey, story: _Story | None, now: float) -> Iterator[Write]:
        """Put the whole answer where its submitter will look, and take it off again."""
        found, answer = self._submitted(key), None
        if found and story and (story.advice or found[0] is not POD):  # A pod has the reason.
            advice = story.advice or Explanation(key, story.phase)
            answer = answer_from(replace(advice, reason=story.reason), now, discreet=True)
        before = self._annotated.pop(key, None)
        if before and (not found or found[1].metadata.uid != before[1].metadata.uid):
            yield _annotation(*before, annotations(None))
        if not found:
            return
        meta, notes = found[1].metadata, annotations(answer)
        if answer:
            self._annotated[key] = found
        is_sent = story and story.annotated == (meta.uid, meta.resource_version)
        if notes[keys.WHY] != meta.annotations.get(keys.WHY) and not is_sent:
            if story:
                story.annotated = meta.uid, meta.resource_version
            yield _annotation(*found, notes)

    def _submitted(self, key: GangKey) -> tuple[Kind, Object] | None:
        """The job, PodGroup or pod that stands for the gang."""
        member = self._reader.first_member(key)
        top = self._reader.top_job(member.pod) if member and key.uid != member.pod.uid else None
        if top and top.job:
            return top.dialect.kind, top.job
        kind, owner = DIALECTS[key.kind].kind, self._reader.owner(key)
        if kind and owner and owner.metadata.name == key.name:  # Else it has other gangs too.
            return kind, owner
        pod = self._reader.unbound.get(member.pod.uid) if member else None
        return (POD, pod) if pod else None

    def _subjects(self, key: GangKey, pods: Iterable[Pod]) -> list[conditions.Subject]:
        """What to attach events to: the gang's own object first."""
        subjects = [conditions.Subject(POD, pod.namespace, pod.name, pod.uid) for pod in pods]
        kind, owner = DIALECTS[key.kind].kind, self._reader.owner(key)
        if kind and owner:
            subjects.insert(
                0, conditions.Subject(kind, key.namespace, owner.metadata.name, owner.metadata.uid)
            )
        return subjects


def _sentence(key: GangKey, story: _Story, pod: Pod) -> str:
    return conditions.sentence(key, story.phase, pod.blocker or story.reason)


def _annotation(kind: Kind, item: Object, notes: Json) -> Write:
    patch = {"metadata": {"uid": item.metadata.uid, "annotations": notes}}
    return Write("PATCH", kind.address(item), patch, MERGE_PATCH)


def _event(subject: conditions.Subject, reason: str, message: str, now: float) -> Write:
    path = f"/api/v1/namespaces/{subject.namespace}/events"
    return Write("POST", path, conditions.event(subject, reason, message, now))
