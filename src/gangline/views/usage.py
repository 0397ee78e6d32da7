"""GPU-hours, from history."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from gangline.dialects.core.objects import timestamp
from gangline.errors import InputError
from gangline.model.facts import Gang, GangKey, GpusIdle, Namespace, Node, Pod, PodGone
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.predictions import Accuracy
from gangline.model.queue_rules import Period
from gangline.model.sizes import gpus_of
from gangline.model.users import user_in
from gangline.records.history import BEAT_SECONDS, History, Step

_UNKNOWN = "unknown"


class _Payer(NamedTuple):
    """All that GPU-hours can be added up by."""

    queue: str
    namespace: str
    model: str
    user: str
    job: str
    month: str = ""


CHOICES = _Payer._fields
COLUMNS = ("queue", "namespace", "model")
"""The columns of a report that names none."""


class Gap(Struct, frozen=True):
    """A stretch of time that the history does not cover."""

    start: str
    end: str
    seconds: float


class Usage(Struct, frozen=True):
    """The answer of `gangline usage`."""

    since: str
    until: str
    rows: list[dict[str, str | float]]
    gpu_hours: float
    gaps: list[Gap]
    notes: list[str]
    idle_gpu_hours: float | None = None
    """The part of `gpu_hours` that was idle, which each row then has too. None if no job was."""
    namespace: str = ""
    """The one namespace that was counted, or empty for all."""
    estimates: Accuracy | None = None
    """How the whole cluster's start estimates held in the period. None if there was none."""


@dataclass(slots=True)
class _Stay:
    """A pod's time on its GPUs, not yet charged."""

    since: float
    gpus: float
    payer: _Payer
    gang: GangKey | None
    idle_charged_until: float = 0.0


class Spell(NamedTuple):
    """A pod's whole time on its GPUs."""

    payer: _Payer
    start: float
    end: float
    gpus: float


def columns_in(text: str) -> list[str]:
    """The columns that `--by` names."""
    columns = list(dict.fromkeys(each.strip().lower() for each in text.split(",")))
    if not set(columns) <= set(CHOICES):
        raise InputError(f"--by is {text[:80]!r}; choose among {','.join(CHOICES)}")
    return columns


def usage(
    history: History,
    since: float | None,
    until: float | None,
    by: Sequence[str],
    namespace: str = "",
) -> Usage:
    """Add up GPU-hours by the columns `by`. The period is by default all that was recorded."""
    meter = _Meter(since or 0, until or math.inf, namespace, monthly="month" in by)
    gaps = []
    outcomes, counted = Counter[str](), Counter[str]()
    times: list[float] = []  # The times of the first step and of the latest.
    for step in history.steps(since):
        meter.take(step, is_first=not times)
        before, counted = counted, Counter(asdict(history.accuracy))
        if times and (since or 0) <= step.at <= (until or math.inf):
            outcomes += counted - before
        times = [times[0] if times else step.at, step.at]
        if step.unseen_since is not None:
            gaps.append((step.unseen_since, step.at))
    meter.close(times[1])
    if since is None:
        since = min(times[0], until or times[0])
    until = until or max(times[1], since)
    # A shorter silence at the end is no gap: the history's next line is just not written yet.
    if until > times[1] + 2 * BEAT_SECONDS:
        gaps.append((times[1], until))
    gaps = [(max(a, since), min(b, until)) for a, b in ((since, times[0]), *gaps)]
    held, idle = _hours(meter.held, by), _hours(meter.idle, by)
    rows: list[dict[str, str | float]] = []
    for key in sorted(held):
        rows.append({**dict(zip(by, key, strict=True)), "gpu_hours": held[key]})
        if idle:
            rows[-1]["idle_gpu_hours"] = idle.get(key, 0.0)
    return Usage(
        timestamp(since),
        timestamp(until),
        rows,
        sum(held.values()),
        [Gap(timestamp(start), timestamp(end), end - start) for start, end in gaps if end > start],
        history.notes,
        sum(idle.values()) if idle else None,
        namespace,
        Accuracy(**outcomes) if outcomes else None,
    )


def spells(steps: Iterable[Step], namespace: str) -> Iterator[Spell]:
    """Each pod's time on its GPUs, as `usage` charges it."""
    meter, last = _Meter(0, 0, namespace, monthly=False), None
    for step in steps:
        meter.take(step, is_first=last is None)
        last = step.at
        yield from meter.just_charged
    if last is not None:
        meter.close(last)
        yield from meter.just_charged


def _hours(seconds: dict[_Payer, float], by: Sequence[str]) -> dict[tuple[str, ...], float]:
    totals: defaultdict[tuple[str, ...], float] = defaultdict(float)
    for payer, amount in seconds.items():
        totals[tuple(getattr(payer, column) for column in by)] += amount / 3600
    return totals


class _Meter:
    """Adds up GPU-seconds, charging each pod from its bind until it ends or is gone.

    For a pod that started or ended in a gap of the history, the pod's own timestamps count.
    """

    def __init__(self, since: float, until: float, namespace: str, *, monthly: bool) -> None:
        self.held: defaultdict[_Payer, float] = defaultdict(float)
        self.idle: defaultdict[_Payer, float] = defaultdict(float)
        self.just_charged: list[Spell] = []
        """The spells that the latest `take` or `close` ended."""
        self._since, self._until, self._namespace = since, until, namespace
        self._monthly = monthly
        self._nodes: dict[str, Node] = {}
        self._gangs: dict[GangKey | None, Gang] = {}
        self._homes: dict[str, str] = {}
        self._stays: dict[str, _Stay] = {}
        self._members: dict[GangKey | None, dict[str, _Stay]] = {}
        self._idle_since: dict[GangKey | None, float] = {}
        self._ended: set[str] = set()

    def take(self, step: Step, *, is_first: bool) -> None:
        self.just_charged = []
        earliest = step.at if is_first else step.unseen_since or step.at
        for record in step.changes:
            match record:
                case Node():
                    self._nodes[record.name] = record
                case Gang():
                    self._gangs[record.key] = record
                case Namespace():
                    self._homes[record.name] = record.queue
                case GpusIdle():
                    self._see_idle(record, earliest)
        for record in step.changes:
            if isinstance(record, PodGone):
                self._charge(record.uid, earliest)
                self._ended.discard(record.uid)
            elif isinstance(record, Pod) and record.node and record.uid not in self._ended:
                self._see(record, earliest, step.at)

    def close(self, at: float) -> None:
        self.just_charged = []
        for uid in list(self._stays):
            self._charge(uid, at)

    def _see(self, pod: Pod, earliest: float, now: float) -> None:
        def within(time: float | None) -> float:
            return now if time is None else min(max(time, earliest), now)

        if self._namespace not in ("", pod.namespace):
            return
        node = self._nodes.get(pod.node or "")
        if pod.uid not in self._stays and (gpus := gpus_of(pod.shape, node)):
            since = within(max(pod.tenure.started or 0, pod.created))
            stay = self._stays[pod.uid] = _Stay(since, gpus, self._payer(pod, node), pod.gang)
            self._members.setdefault(pod.gang, {})[pod.uid] = stay
        if pod.finished:
            self._charge(pod.uid, within(pod.ending.at if pod.ending else None))
            self._ended.add(pod.uid)

    def _payer(self, pod: Pod, node: Node | None) -> _Payer:
        gang = self._gangs.get(pod.gang)
        job = (gang and gang.sweep) or pod.gang or pod
        return _Payer(
            (gang and gang.terms.queue) or self._homes.get(pod.namespace) or DEFAULT_QUEUE,
            pod.namespace,
            (node and node.gpu_model) or _UNKNOWN,
            (gang and user_in(gang.terms.submitter, gang.key.namespace)) or _UNKNOWN,
            f"{job.namespace}/{job.name}",
        )

    def _see_idle(self, record: GpusIdle, last_seen: float) -> None:
        """Charge the gang's spell if it is over. One that is only dated further back goes on."""
        old = self._idle_since.get(record.gang)
        if old is not None and (record.since is None or record.since > old):
            for stay in self._members.get(record.gang, {}).values():
                self._charge_idle(stay, last_seen)
        if record.since is None:
            self._idle_since.pop(record.gang, None)
        else:
            self._idle_since[record.gang] = record.since

    def _charge(self, uid: str, end: float) -> None:
        if stay := self._stays.pop(uid, None):
            del self._members[stay.gang][uid]
            self.just_charged.append(Spell(stay.payer, stay.since, end, stay.gpus))
            self._add(self.held, stay, stay.since, end)
            self._charge_idle(stay, end)

    def _charge_idle(self, stay: _Stay, end: float) -> None:
        # After a restart or an outage, a spell is told again from its beginning.
        if (since := self._idle_since.get(stay.gang)) is not None:
            self._add(self.idle, stay, max(since, stay.since, stay.idle_charged_until), end)
            stay.idle_charged_until = end

    def _add(self, totals: dict[_Payer, float], stay: _Stay, start: float, end: float) -> None:
        start, end = max(start, self._since), min(end, self._until)
        if self._monthly:
            for month, seconds in _by_month(start, end):
                totals[stay.payer._replace(month=month)] += stay.gpus * seconds
        elif start < end:
            totals[stay.payer] += stay.gpus * (end - start)


def _by_month(start: float, end: float) -> Iterator[tuple[str, float]]:
    """A stretch of time as the seconds that it has of each month, in UTC as budgets are."""
    while start < end:
        month_end = min(end, Period.MONTH.around(start)[1])
        yield timestamp(start)[:7], month_end - start
        start = month_end
