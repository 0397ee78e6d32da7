"""Takes a recording apart into the jobs that were submitted, and all that went on around them."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gangline.model import replace
from gangline.model.blockers import DependencyMissing, Inactive, OwnerMissing
from gangline.model.facts import (
    Admission,
    Fact,
    Gang,
    GangGone,
    GangKey,
    GpusIdle,
    Pod,
    PodGone,
    Stage,
    undeclared,
)
from gangline.model.start_conditions import IMPOSSIBLE, Begin, Dependency, Held
from gangline.model.submission import Submission, SubmissionGone
from gangline.records.history import Step
from gangline.records.state import Record

_CONDITIONS = Held, Dependency, DependencyMissing, *IMPOSSIBLE


@dataclass(slots=True)
class Task:
    """One pod's work, however many pods it took."""

    pod: Pod
    made: float
    bound: float | None = None
    ended: float | None = None
    succeeded: bool = False
    follows: bool = False
    """Whether the pod was made only after its gang had started."""
    is_sequel: bool = False
    """Whether the pod was made in the place of one that had succeeded."""

    @property
    def duration(self) -> float:
        return math.inf if self.bound is None or self.ended is None else self.ended - self.bound


@dataclass(slots=True)
class RecordedGang:
    """One gang, from its submission to its end."""

    gang: Gang
    submitted: float
    tasks: list[Task] = field(default_factory=list)
    started: float | None = None
    withdrawn: float = math.inf
    """When the gang was deleted, if it had never started."""
    has_lost_nodes: bool = False
    idle: list[tuple[float, float]] = field(default_factory=list)
    """The start and the end of each time that its GPUs were idle."""
    after: dict[GangKey, Dependency] = field(default_factory=dict)
    """The recorded jobs that it waited for, each with the reason to give meanwhile."""
    _waits: list[tuple[float, Dependency | None]] = field(default_factory=list)
    """When each of its start conditions was met or removed, and the job that it named, if any."""
    _unfinished: dict[str, Task] = field(default_factory=dict)
    _vacant: dict[str, list[Task]] = field(default_factory=dict)
    _successes: Counter[str] = field(default_factory=Counter)

    @property
    def job(self) -> GangKey:
        return self.gang.sweep or self.gang.key

    def declare(self, gang: Gang, at: float) -> None:
        if gang.admission is Admission.GRANTED and self.started is None:
            self.started = at
        # The last declaration stands for the gang's whole life, unless it says only that it ends.
        old = self.gang
        is_ending = isinstance(gang.blocker, Inactive | OwnerMissing)
        if not is_ending and isinstance(old.blocker, _CONDITIONS) and gang.blocker != old.blocker:
            self._waits.append((at, old.blocker if isinstance(old.blocker, Dependency) else None))
        if not is_ending and old.begin and gang.begin != old.begin:
            self._waits.append((min(at, _earliest_start(old)), None))
        if old.blocker and not is_ending:
            self.gang = replace(gang, key=old.key, admission=old.admission or gang.admission)
        elif not is_ending and not (gang.admission and gang.minimum < old.minimum):
            self.gang = replace(gang, key=old.key, admission=old.admission, succeeded=old.succeeded)

    def settle_conditions(self, endings: "_Endings") -> None:
        """Make the gang wait for the jobs that it saw end, and for the time of any other condition.

        A condition that outlasted the gang's start did not delay it, and is dropped.
        """
        gang = self.gang
        if not (self._waits or gang.begin or gang.blocker):
            return
        bound = min((t.bound for t in self.tasks if t.bound is not None), default=math.inf)
        own = [(_earliest_start(gang), None)] if gang.begin else []
        times = []
        for at, dependency in (each for each in (*self._waits, *own) if each[0] <= bound):
            job = dependency and endings.ended_by(gang.key.namespace, dependency.job, at)
            if dependency and job and job != self.job:
                self.after[job] = replace(dependency, others=0)
            else:
                times.append(at)
        is_past = bound < math.inf and isinstance(gang.blocker, _CONDITIONS)
        begin = Begin(max(times)) if times else None
        self.gang = replace(gang, begin=begin, blocker=None if is_past else gang.blocker)

    def see(self, pod: Pod, at: float, *, is_first: bool) -> None:
        """Take in one version of a pod. `is_first` is true in the recording's first step."""
        task = self._unfinished.get(pod.uid)
        if not task and (pod.finished or (pod.terminating and not is_first)):
            return
        if not task:
            task = self._unfinished[pod.uid] = self._task_for(pod, at, is_first=is_first)
        if not pod.node:
            task.pod = task.pod if task.pod.node else replace(pod, uid=task.pod.uid)
        elif task.bound is None:
            task.bound = at
            self.started = self.started or at
        if pod.finished or (pod.terminating and not is_first):
            self.end(pod.uid, at, succeeded=pod.stage is Stage.SUCCEEDED)
        elif pod.terminating:
            self.end(pod.uid, max(at, pod.tenure.due_out or at))

    def see_idle(self, since: float | None, at: float) -> None:
        if self.idle and self.idle[-1][1] == math.inf:
            self.idle[-1] = self.idle[-1][0], at
        if since is not None:
            self.idle.append((since, math.inf))

    def end(self, uid: str, at: float, *, succeeded: bool = False) -> None:
        if task := self._unfinished.pop(uid, None):
            task.ended, task.succeeded = at, succeeded
            if succeeded:
                self._successes[task.pod.role] += 1
            else:
                self._vacant.setdefault(task.pod.role, []).append(task)
        if self.started is None and not self._unfinished and not self.gang.admission:
            self.withdrawn = at

    def _task_for(self, pod: Pod, at: float, *, is_first: bool) -> Task:
        self.withdrawn = math.inf
        if vacant := self._vacant.get(pod.role):  # Evicted or failed work is done again.
            task = vacant.pop()
            task.bound = task.ended = None
            return task
        follows = self.started is not None and self.started < at
        task = Task(pod if is_first else pod.remade(), at, follows=follows)
        if self._successes[pod.role]:
            self._successes[pod.role] -= 1
            task.is_sequel = True
        self.tasks.append(task)
        return task


@dataclass(slots=True)
class Recording:
    """A snapshot or history, split into its gangs and the setting that they ran in."""

    start: float
    end: float
    gangs: list[RecordedGang]
    setting: list[tuple[float, list[Fact]]]
    """Nodes, queues and other schedulers' pods, as they changed. The first step is at `start`."""
    has_gaps: bool = False


def take_apart(steps: Iterable[Step]) -> Recording:
    recording = Recording(math.inf, 0.0, [], [])
    splitter = _Splitter()
    for at, changes, unseen_since in steps:
        is_first = recording.start == math.inf
        recording.start, recording.end = min(recording.start, at), at
        recording.has_gaps |= unseen_since is not None
        # A gang's record follows its pods', but decides which recorded gang they belong to.
        declared_first = sorted(changes, key=lambda record: not isinstance(record, Gang))
        setting = [
            f for each in declared_first if (f := splitter.take(each, at, is_first=is_first))
        ]
        if setting or is_first:
            recording.setting.append((at, setting))
    recording.gangs = [each for each in splitter.gangs if each.tasks or each.gang.admission]
    endings = _Endings(recording.gangs)
    for each in recording.gangs:
        each.settle_conditions(endings)
    return recording


def _earliest_start(gang: Gang) -> float:
    assert gang.begin
    return gang.begin.seconds + (0 if gang.begin.is_date else math.floor(gang.created))


class _Endings:
    """When each recorded job's last pod ended. All of a sweep's tasks are one job."""

    def __init__(self, gangs: Iterable[RecordedGang]) -> None:
        """The gangs are in the order of their submission."""
        self._named: defaultdict[tuple[str, str], list[RecordedGang]] = defaultdict(list)
        self._ends: dict[GangKey, float] = {}
        for each in gangs:
            self._named[each.job[:2]].append(each)
            ends = [math.inf if task.ended is None else task.ended for task in each.tasks]
            end = math.inf if each.started is None else max(ends, default=math.inf)
            self._ends[each.job] = max(end, self._ends.get(each.job, end))

    def ended_by(self, namespace: str, name: str, at: float) -> GangKey | None:
        """The newest job of this name at that time, if it had run and ended by then."""
        named = self._named.get((namespace, name), [])
        earlier = bisect_right(named, at, key=lambda each: each.submitted)
        job = named[earlier - 1].job if earlier else None
        return job if job and self._ends[job] <= at else None


class _Splitter:
    """Hands each record to the recorded gang that it belongs to."""

    def __init__(self) -> None:
        self.gangs: list[RecordedGang] = []
        self._latest: dict[GangKey, RecordedGang] = {}
        self._gone: set[GangKey] = set()
        self._owners: dict[str, RecordedGang] = {}

    def take(self, record: Record, at: float, *, is_first: bool) -> Fact | None:
        """Take in one record. Returns it if it is a fact of the setting, and not of a gang."""
        match record:
            case Gang():
                self._gang_for(record, at).declare(record, at)
            case Pod(uid, gang=GangKey() as key):
                if uid not in self._owners:
                    self._owners[uid] = self._gang_for(undeclared(key), at)
                recorded = self._owners[uid]
                recorded.see(replace(record, gang=recorded.gang.key), at, is_first=is_first)
            case PodGone(uid) if uid in self._owners:
                self._owners.pop(uid).end(uid, at)
            case GangGone(key):
                self._gone.add(key)
                if (last := self._latest.get(key)) and last.started is None:
                    last.withdrawn = min(last.withdrawn, at)
            case GpusIdle(key, since):
                if key in self._latest:
                    self._latest[key].see_idle(since, at)
            case Submission() | SubmissionGone():
                pass
            case _:
                return record
        return None

    def _gang_for(self, gang: Gang, at: float) -> RecordedGang:
        """The recorded gang for a declaration, which is new if the name has been reused.

        A gang is gone while it has no pods. If it returns with its UID or its age, it is the same
        one.
        """
        key, recorded = gang.key, self._latest.get(gang.key)
        if not recorded or (
            key in self._gone and not key.uid and gang.created != recorded.gang.created
        ):
            own = key._replace(uid=str(len(self.gangs))) if recorded else key
            recorded = self._latest[key] = RecordedGang(replace(gang, key=own), at)
            self.gangs.append(recorded)
        self._gone.discard(key)
        return recorded
