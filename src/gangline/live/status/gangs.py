"""What to write about each gang: on its pods, on the object that declares it, and in events.

It compares what the objects show with what they should, so a failed write or a restart costs
nothing but time. A new kind of reason is written at once, and new numbers when their turn comes.
"""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from heapq import nsmallest
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Kind, Malformed, Object
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.reader.notices import notices_on, notices_on_keys
from gangline.dialects.reader.owners import ancestors, is_busy, named_group
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS, JOB_KINDS
from gangline.dialects.status import conditions
from gangline.dialects.status.why import annotations, answer_from, naming_unlisted
from gangline.engine import Engine
from gangline.kube.client import MERGE_PATCH, STRATEGIC_PATCH
from gangline.model.blockers import Gated, InternalError, OwnerMissing, ResourceQuotaRefusal
from gangline.model.decisions import Admit, Bind, Phase, Progress, Stop
from gangline.model.explanation import Explanation
from gangline.model.facts import GangKey, Pod
from gangline.model.moves import Moved
from gangline.model.quantity import counted
from gangline.model.reasons import AwaitingExits, PodsMissing, Reason

_PODS_PER_TURN = 64
_ADVISED_AT_ONCE = 100
_EVICTIONS_NAMED = 8
_REFRESH_AGE = 3.0

# Most gangs lack pods for a moment while they are being created, and many victims exit at once.
# Neither is worth a word.
_FLEETING = PodsMissing, OwnerMissing, AwaitingExits
_FLEETING_SECONDS = 1.0

# `kubectl describe pod` prints events but not conditions' messages. Events last an hour.
_PODS_WITH_EVENTS = 8
_EVENT_AGE = 1800.0


Unschedulable: TypeAlias = Callable[[GangKey, float], frozenset[str] | None]
"""Gives the UIDs of the pods that ask for nodes, of a gang that has waited since some time. If that
is not known yet, it gives None and has the gang reviewed later."""


class Write(NamedTuple):
    """One request to the API server, as the arguments of `Client.request`."""

    method: str
    path: str
    body: Json
    content_type: str = "application/json"


@dataclass(slots=True)
class _WaitRecord:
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
    """The UID and version of the object that was last given the `why` annotation."""
    events: dict[str, float] = field(default_factory=dict)
    """When each object, by UID, last got an event."""
    patched: dict[str, str] = field(default_factory=dict)
    """The version at which each pod was patched. It is not patched again at that version."""


class GangStatus:
    """Works out the writes that bring a gang's objects up to date. It sends nothing itself."""

    def __init__(
        self,
        reader: Reader,
        engine: Engine,
        review: Callable[[GangKey], None],
        unschedulable: Unschedulable,
    ) -> None:
        """`review` asks for a later call to `writes`."""
        self._reader, self._engine, self._review = reader, engine, review
        self._unschedulable = unschedulable
        self._records: OrderedDict[GangKey, _WaitRecord] = OrderedDict()
        self._starts: dict[GangKey, tuple[Pod, str, float]] = {}
        self._events_due: dict[GangKey, list[Write]] = {}
        self._annotated: dict[GangKey, tuple[Kind, Object]] = {}
        self._noticed: set[GangKey] = set()
        self._warned: dict[GangKey, Reason] = {}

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

    def stopped(self, stop: Stop, preemptor: GangKey | None) -> None:
        """Queue events for the victim and any preemptor. In one namespace, each names the other."""
        now = time.time()
        self._announce(stop.gang, stop.pods[:1], *conditions.stop_event(stop), now)
        if preemptor and len(self._events_due.get(preemptor, ())) < _EVICTIONS_NAMED:
            what = "" if stop.whole else f"{counted(len(stop.pods), 'pod')} of "
            member = self._reader.first_member(preemptor)
            pods = [member.pod] if member else []
            is_move = isinstance(stop.reason, Moved)
            word, verb = ("Moving", "moves") if is_move else ("Evicting", "evicts")
            queue = next((pod.tenure.queue for pod in stop.pods), "")
            victim = stop.gang.name_in(preemptor.namespace, queue)
            self._announce(preemptor, pods, word, f"{preemptor.name} {verb} {what}{victim}", now)

    def waiting(self) -> list[GangKey]:
        """The waiting gangs that have gone longest without an estimate and suggestions."""
        records = self._records
        in_line = (key for key, record in records.items() if record.phase is Phase.WAITING)
        return nsmallest(_ADVISED_AT_ONCE, in_line, key=lambda key: records[key].advised)

    def advise(self, advice: Explanation) -> None:
        """Take an explanation from the child process, unless the gang's reason has changed."""
        advice = naming_unlisted(advice, self._reader.store)
        if record := self._records.get(advice.gang):
            record.advised = time.time()
            if (
                advice.reason
                and advice.reason.is_like(record.reason)
                and _is_news(advice, record.advice)
            ):
                record.advice = advice
                self._review(advice.gang)

    def refresh(self, allowance: int, now: float) -> Iterator[tuple[GangKey, int]]:
        """The gangs whose numbers are next to be counted again, with how many pods each has."""
        while allowance > 0 and self._records:
            key, record = next(iter(self._records.items()))
            if now - record.refreshed < _REFRESH_AGE:
                break
            self._records.move_to_end(key)
            record.refreshed, record.wants_refresh = now, True
            allowance -= record.pods
            yield key, record.pods

    def start_over(self, key: GangKey) -> None:
        """Forget what was written about the gang's wait, so that it is written again."""
        self._records.pop(key, None)

    def writes(self, key: GangKey, now: float) -> Iterator[Write]:
        progress = self._engine.progress(key) or Progress()
        record = self._update_record(key, progress, now)
        progress = replace(progress, reason=record.reason if record else None)
        yield from self._status(key, progress, now)
        yield from self._notices(key, progress, now)
        yield from self._warning(key, now)
        if key in self._starts and progress.phase is not Phase.STARTING:
            pod, message, then = self._starts.pop(key)
            if progress.phase in (Phase.RUNNING, Phase.DONE):
                yield _event(self._subjects(key, [pod])[0], "Scheduled", message, then)
        yield from self._events_due.pop(key, ())
        if record:
            yield from self._wait_writes(key, record, progress.unplaced, now)
        yield from self._annotate(key, record, now)

    def fault_writes(self, key: GangKey, fault: InternalError) -> Iterator[Write]:
        """The least that shows a fault in `writes`: the conditions of the gang's waiting pods."""
        message = conditions.sentence(key, Phase.WAITING, fault)
        pods = (self._engine.progress(key) or Progress()).unplaced[:_PODS_PER_TURN]
        for item in filter(None, (self._reader.unbound.get(pod.uid) for pod in pods)):
            if conditions.shown(item) != (fault.code, message):
                patch = conditions.waiting_patch(item, fault.code, message, time.time())
                yield Write("PATCH", f"{POD.address(item)}/status", patch, STRATEGIC_PATCH)

    def _status(self, key: GangKey, progress: Progress, now: float) -> Iterator[Write]:
        """The status patch for the object that declares the gang.

        A pod group that an operator has made shows where the operator's job stands.
        """
        member = self._reader.first_member(key)
        if member and (named := named_group(member.meta)) and named[0] != key:
            self._review(named[0])
        dialect, owner = DIALECTS[key.kind], self._reader.owner(key)
        if not owner or not dialect.kind or isinstance(owner, Malformed):
            return
        if not member and (above := ancestors(owner.metadata, self._reader.store)):
            record = self._records.get(above[-1].key)
            progress = self._engine.progress(above[-1].key) or progress
            progress = replace(progress, reason=record.reason if record else None)
        # The gate is asked itself: a record that lags must neither let pods be made nor stop them.
        refusal = self._reader.quota_gate.refusal(key)
        if bool(refusal) != isinstance(progress.reason, ResourceQuotaRefusal):
            progress = replace(progress, reason=refusal)
        ours = progress != Progress() or self._reader.serves(dialect.scheduler_name)
        if ours and (status := dialect.status(owner, progress, now)):
            path = dialect.kind.address(owner) + dialect.status_path
            yield Write("PATCH", path, {"status": status}, MERGE_PATCH)

    def _notices(self, key: GangKey, progress: Progress, now: float) -> Iterator[Write]:
        """Events, sent once, for the job's fields that are not honoured to the letter."""
        if progress == Progress():
            self._noticed.discard(key)
        elif key not in self._noticed:
            self._noticed.add(key)
            owner, member = self._reader.owner(key), self._reader.first_member(key)
            notices = notices_on(DIALECTS[key.kind].kind, owner) if owner else []
            if member:
                notices += notices_on_keys(member.meta)
            for notice in dict.fromkeys(notices):
                for subject in self._subjects(key, [member.pod] if member else [])[:1]:
                    yield _event(subject, "Approximated", f"{key.name} {notice.message}", now)

    def _warning(self, key: GangKey, now: float) -> Iterator[Write]:
        """An event, sent once, if the gang's hardware may have failed or it may be stopped."""
        if not (risk := self._engine.risk(key)):
            self._warned.pop(key, None)
        elif risk != self._warned.get(key) and (member := self._reader.first_member(key)):
            self._warned[key] = risk
            yield _event(
                self._subjects(key, [member.pod])[0], risk.code, f"{key.name}: {risk}", now
            )

    def _announce(
        self, key: GangKey, pods: Iterable[Pod], reason: str, message: str, now: float
    ) -> None:
        for subject in self._subjects(key, pods)[:1]:
            self._events_due.setdefault(key, []).append(_event(subject, reason, message, now))
            self._review(key)

    def _update_record(self, key: GangKey, progress: Progress, now: float) -> _WaitRecord | None:
        """Bring the gang's wait record up to date, and return it if there is a wait to show."""
        reason, record = progress.reason, self._records.get(key)
        is_whole = progress.phase is Phase.RUNNING and not progress.unplaced
        if not reason or is_whole or progress.phase is Phase.STOPPING:
            self._records.pop(key, None)
            return None
        if not record or record.phase is not progress.phase or not reason.is_like(record.reason):
            self._records.pop(key, None)
            record = self._records[key] = _WaitRecord(progress.phase, reason, now, now)
        record.pods = max(1, len(progress.unplaced))
        if isinstance(reason, _FLEETING) and now < record.began + _FLEETING_SECONDS:
            record.reason = reason
            self._review(key)
            return None
        if record.wants_refresh:
            record.reason, record.wants_refresh = reason, False
        return record

    def _wait_writes(
        self, key: GangKey, record: _WaitRecord, pods: tuple[Pod, ...], now: float
    ) -> Iterator[Write]:
        """The pod conditions and FailedScheduling events that say why the gang waits."""
        message = conditions.sentence(key, record.phase, record.reason)
        stale = list(self._stale_conditions(key, record, pods))
        for pod, item, code in stale[:_PODS_PER_TURN]:
            record.patched[pod.uid] = item.metadata.resource_version
            patch = conditions.waiting_patch(item, code, _sentence(key, record, pod), now)
            path = f"{POD.path(pod.namespace, pod.name)}/status"
            yield Write("PATCH", path, patch, STRATEGIC_PATCH)
        for subject in self._subjects(key, pods[:_PODS_WITH_EVENTS]):
            if now - record.events.get(subject.uid, 0) > _EVENT_AGE:
                record.events[subject.uid] = now
                yield _event(subject, "FailedScheduling", message, now)
        if len(stale) > _PODS_PER_TURN:
            self._review(key)

    def _stale_conditions(
        self, key: GangKey, record: _WaitRecord, pods: tuple[Pod, ...]
    ) -> Iterator[tuple[Pod, PodObject, str]]:
        """The pods whose condition is out of date, each with the reason that it should give."""
        asking = self._unschedulable(key, record.began)
        if asking is None and record.reason.more_nodes_would_help:
            return
        for pod in pods:
            item = self._reader.unbound.get(pod.uid)
            # The API server writes a gated pod's condition itself.
            if not item or isinstance(pod.blocker, Gated):
                continue
            is_asking = asking and pod.uid in asking
            code = conditions.UNSCHEDULABLE if is_asking else (pod.blocker or record.reason).code
            is_sent = record.patched.get(pod.uid) == item.metadata.resource_version
            if not is_sent and conditions.shown(item) != (code, _sentence(key, record, pod)):
                yield pod, item, code

    def _annotate(self, key: GangKey, record: _WaitRecord | None, now: float) -> Iterator[Write]:
        """Put the answer of `why` on the submitted object, or take it off once the wait ends."""
        found = self._submitted(key)
        answer = None
        # A pod's condition gives the reason already, so a pod is annotated only with advice.
        if found and record and (record.advice or found[0] is not POD):
            advice = record.advice or Explanation(key, record.phase)
            answer = answer_from(replace(advice, reason=record.reason), now, discreet=True)
        before = self._annotated.pop(key, None)
        if before and (not found or found[1].metadata.uid != before[1].metadata.uid):
            yield _annotation(*before, annotations(None))
        if not found:
            return
        meta = found[1].metadata
        notes = annotations(answer)
        if answer:
            self._annotated[key] = found
        is_sent = record and record.annotated == (meta.uid, meta.resource_version)
        if notes[keys.WHY] != meta.annotations.get(keys.WHY) and not (is_sent or is_busy(*found)):
            if record:
                record.annotated = meta.uid, meta.resource_version
            yield _annotation(*found, notes)

    def _submitted(self, key: GangKey) -> tuple[Kind, Object] | None:
        """The job, PodGroup or pod that stands for the gang."""
        member = self._reader.first_member(key)
        top = self._reader.top_job(member.pod) if member and key.uid != member.pod.uid else None
        if top and top.job:
            return top.dialect.kind, top.job
        kind, owner = DIALECTS[key.kind].kind, self._reader.owner(key)
        # An owner under another name has other gangs too, and so cannot stand for this one.
        if kind and owner and owner.metadata.name == key.name:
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


def _sentence(key: GangKey, record: _WaitRecord, pod: Pod) -> str:
    return conditions.sentence(key, record.phase, pod.blocker or record.reason)


def _annotation(kind: Kind, item: Object, notes: Json) -> Write:
    patch = {"metadata": {"uid": item.metadata.uid, "annotations": notes}}
    if (job := JOB_KINDS.get((kind.group, kind.name))) and job.can_be_busy:
        patch["metadata"]["resourceVersion"] = item.metadata.resource_version
    return Write("PATCH", kind.address(item), patch, MERGE_PATCH)


def _event(subject: conditions.Subject, reason: str, message: str, now: float) -> Write:
    path = f"/api/v1/namespaces/{subject.namespace}/events"
    return Write("POST", path, conditions.event(subject, reason, message, now))


def _is_news(new: Explanation, old: Explanation | None) -> bool:
    """Predictions drift all the time, which is worth a write only once they have drifted far."""
    if not (old and old.forecast and new.forecast):
        return new != old
    is_same = replace(new, forecast=old.forecast) == old
    return not (is_same and new.forecast.is_near(old.forecast))
