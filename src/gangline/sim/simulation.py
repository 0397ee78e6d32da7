"""The virtual clock. It plays the cluster's part; every scheduling choice is the engine's."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from heapq import heappop, heappush
from itertools import count, islice
from typing import NamedTuple, Protocol, cast

from gangline.engine import Engine
from gangline.model import replace
from gangline.model.blockers import ResourceQuotaRefusal
from gangline.model.cards import cards_on
from gangline.model.decisions import Admit, Bind, Decision, Evict, Placement, Stop, Wait
from gangline.model.facts import (
    Admission,
    Fact,
    Gang,
    GangGone,
    GangKey,
    Node,
    NodeGone,
    Pod,
    PodGone,
)
from gangline.model.memory import Memory
from gangline.model.moves import Moved
from gangline.model.policy import DEFAULT_QUEUE, Policy
from gangline.model.reasons import Reason
from gangline.model.sizes import declared_size, gpus_of
from gangline.model.stops import TimeUp
from gangline.sim.autoscaler import Autoscaler, NodeGroup
from gangline.sim.estimates import Sampler
from gangline.sim.idle import IdleGpus, Spells, is_for_idleness
from gangline.sim.restarts import FROM_NOTHING, Attempt, Restarts, SavedWork

TRACE = "trace"
"""The namespace of a trace's jobs that name none."""
# A service can spend a budget in period after period, and the engine then has alarms for ever.
_LONGEST_LULL = 10 * 365 * 86400


class Outcome(StrEnum):
    """How a pod's run ended."""

    FINISHED = "finished"
    EVICTED = "evicted"
    """The pod was evicted, and its source may make it again."""
    OUT_OF_TIME = "out of time"


class Feed(Protocol):
    """Something that gives the simulation facts, at times of its own."""

    @property
    def submitted(self) -> float:
        """When the simulation first asks for `changes`."""

    def changes(self) -> list[Fact]:
        """The facts since the last call. The first call is the submission."""

    @property
    def deadline(self) -> float:
        """When `expire` is next due, such as to give up a job."""

    def expire(self, now: float) -> list[str]:
        """Do what is due. Returns the UIDs of the running pods that are to be ended."""


class Source(Feed, Protocol):
    """A feed that makes pods, and alone knows how long they will run."""

    @property
    def checkpoint(self) -> float | None:
        """The seconds of work between its pods' checkpoints, if it knows."""

    def admit(self, admit: Admit, now: float) -> None: ...

    def stop(self, stop: Stop, now: float) -> list[Pod]:
        """Hear of a stop. If that suspends the job, returns all its live pods, and else none."""

    def start(self, placement: Placement, now: float) -> float:
        """Start a placed pod. Returns the seconds that all of its work takes."""

    def end(self, pod: Pod, now: float, outcome: Outcome) -> list[Pod]:
        """End a pod. Returns the other pods that end with it."""

    def idle_spells(self, pod: Pod) -> Spells:
        """When a pod that has just started leaves its GPUs idle."""

    def job_name(self, pod: Pod) -> str: ...

    def gang_name(self, gang: GangKey) -> str:
        """The gang's name in reports. It is the job's, unless each pod of the job is a gang."""


@dataclass
class Job:
    """One gang's history."""

    name: str
    submitted: float
    gang: Gang
    team: str
    made: list[Pod] = field(default_factory=list)
    """The pods that the gang had before it started."""
    started: float | None = None
    last_started: float | None = None
    ended: float | None = None
    head_start: float = 0.0
    """The saved work with which the gang last started, less the time that restarting took."""
    evictions: int = 0
    moves: int = 0
    out_of_time: bool = False
    reason: Reason | None = None
    unfinished: set[str] = field(default_factory=set)
    awaits_admission: bool = False
    is_waiting: bool = False
    """Whether the gang was evicted whole, and has not started again."""
    evicted_for: GangKey | None = None
    withdrawn: float | None = None
    """When the gang was deleted."""
    was_running: bool = False
    """Whether the gang had its nodes before the simulation began."""

    @cached_property
    def _size(self) -> tuple[int, float]:
        return declared_size(self.gang, self.made)

    @property
    def pods(self) -> int:
        return self._size[0]

    @property
    def gpus(self) -> float:
        return self._size[1]

    @property
    def has_queued(self) -> bool:
        return not self.was_running or self.was_stopped

    @property
    def was_stopped(self) -> bool:
        return bool(self.evictions or self.moves)

    @property
    def wait(self) -> float | None:
        """Seconds from submission to the last start, less saved work: lost work is waiting."""
        if self.last_started is None:
            return None
        return self.last_started - self.head_start - self.submitted


@dataclass(slots=True)
class Run:
    """One pod's stay on a node."""

    job: str
    placement: Placement
    gpus: float
    start: float
    attempt: Attempt
    end: float | None = None
    outcome: Outcome | None = None
    ended_idle: bool = False
    """Whether it was evicted for being idle, which undoes no work."""

    def lost(self, now: float) -> float:
        """The seconds of the stay that went on restarting, or on work that a stop undid."""
        seconds = (now if self.end is None else self.end) - self.start
        if self.outcome is Outcome.EVICTED and not self.ended_idle:
            return seconds - self.attempt.saves(seconds)
        return min(seconds, self.attempt.delay)


class Resize(NamedTuple):
    """A change in the size of the cluster."""

    time: float
    nodes: int
    gpus: int


class Simulation:
    """One engine on a virtual clock, with a record of every job and every pod's run."""

    def __init__(
        self,
        facts: Sequence[Fact],
        policy: Policy,
        memory: Memory | None = None,
        *,
        marks: Collection[str] = (),
        restarts: Restarts = FROM_NOTHING,
        origin: float = 0.0,
        epoch: float = 0.0,
        groups: Sequence[NodeGroup] = (),
        estimate_every: int | None = None,
    ) -> None:
        """Every job gets the terms in `marks`, such as movable. Times count from `origin`."""
        pools = (pool for group in groups for pool in group.as_facts())
        self.engine = Engine.restore(policy, [*pools, *facts], memory, epoch=epoch)
        self.sampler = Sampler(self.engine, estimate_every) if estimate_every else None
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[GangKey, Job] = {}
        self.runs: list[Run] = []
        self.resizes: list[Resize] = []
        self.idle = IdleGpus()
        self.now = self.origin = origin
        self._gpus: dict[str, int] = {}
        self._marks = dict.fromkeys(marks, True)
        self._saved_work = SavedWork(restarts)
        self._sources: dict[GangKey, Source] = {}
        self._seen: set[str] = set()
        self._changed: dict[Feed, None] = {}
        self._running: dict[str, Run] = {}
        self._pods_on: Counter[str] = Counter()
        self._endings: list[tuple[float, int, Run]] = []
        self._deadlines: list[tuple[float, int, Feed]] = []
        self._order = count()
        for fact in facts:
            if isinstance(fact, Node):
                self._count_node(fact)
        self.autoscaler = Autoscaler(self.engine, groups, self.nodes) if groups else None

    def replay(
        self,
        sources: Iterable[Feed],
        until: float = math.inf,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        """Run until nothing more can happen, or else pause at `until`.

        `progress` is told what part of the sources has arrived.
        """
        arrivals = sorted(sources, key=lambda source: source.submitted)[::-1]
        total, last_event = max(len(arrivals), 1), self.now
        while True:
            while self._endings and self._endings[0][2].end is not None:
                heappop(self._endings)  # That run was ended early.
            while self._deadlines and self._deadlines[0][0] != self._deadlines[0][2].deadline:
                heappop(self._deadlines)  # The feed's deadline has moved.
            event = min(
                self._deadlines[0][0] if self._deadlines else math.inf,
                arrivals[-1].submitted if arrivals else math.inf,
                self._endings[0][0] if self._endings else math.inf,
                self.autoscaler.deadline if self.autoscaler else math.inf,
                self.idle.deadline,
            )
            now = event if (alarm := self.engine.next_alarm) is None else min(event, alarm)
            if now == math.inf or (event == math.inf and now > last_event + _LONGEST_LULL):
                break
            if now > until:
                return
            self.now, runs = now, (len(self.runs), len(self._running))
            known_jobs = len(self.jobs)
            while self._endings and self._endings[0][0] == now:
                self._end(heappop(self._endings)[2], Outcome.FINISHED)
            while self._deadlines and self._deadlines[0][0] == now:
                self._expire(heappop(self._deadlines)[2])
            while arrivals and arrivals[-1].submitted == now:
                self._changed[arrivals.pop()] = None
            self._settle()
            self._autoscale()
            if self.sampler:
                new = [*islice(reversed(self.jobs), len(self.jobs) - known_jobs)]
                self.sampler.see(key for key in new[::-1] if self.jobs[key].last_started is None)
            if now == event or runs != (len(self.runs), len(self._running)):
                last_event = now
            if progress:
                progress(1 - len(arrivals) / total)
        self.engine.reconsider(self.engine.reasons())
        self._settle()
        self.now = last_event  # Alarms after that, as for a budget's renewal, changed nothing.

    def fill(self, sources: Iterable[Source]) -> None:
        """Offer each request once, in the order given. Nothing ends, and nothing is tried again."""
        for source in sources:
            self.now = source.submitted
            arrived = source.changes()
            self._learn(source, arrived)
            self._settle()
            for fact in arrived:
                if isinstance(fact, Pod) and fact.uid not in self._running:
                    self.engine.learn(PodGone(fact.uid))

    def _autoscale(self) -> None:
        if not self.autoscaler:
            return
        progress = len(self.jobs), len(self.runs), len(self._running)
        for changes in self.autoscaler.act(self.now, self._pods_on, progress):
            for change in changes:
                self.engine.learn(change)
                self._count_node(change)
            self._settle()

    def _expire(self, source: Feed) -> None:
        self._changed[source] = None
        for uid in source.expire(self.now):
            self._end(self._running[uid], Outcome.OUT_OF_TIME)

    def _settle(self) -> None:
        """Exchange facts and decisions at the present time, until neither side has more."""
        while True:
            changed, self._changed = self._changed, {}
            for source in changed:
                self._learn(source, source.changes())
                if source.deadline < math.inf:
                    heappush(self._deadlines, (source.deadline, next(self._order), source))
            for fact in self.idle.changes(self.now):
                self.engine.learn(fact)
            decisions = self.engine.decide(self.now)
            if not decisions and not self._changed:
                return
            for decision in decisions:
                self._carry_out(decision)

    def _carry_out(self, decision: Decision) -> None:
        job, source = self.jobs[decision.gang], self._sources[decision.gang]
        match decision:
            case Bind(_, placements, starts):
                if starts:
                    job.last_started, job.is_waiting = self.now, False
                for placement in placements:
                    self._start(placement)
            case Admit():
                job.last_started, job.is_waiting = self.now, False
                source.admit(decision, self.now)
                self._changed[source] = None
            case Wait(_, reason):
                job.reason = reason
            case Evict(preemptor, stops):
                for stop in stops:
                    self.jobs[stop.gang].evicted_for = preemptor
                    self._carry_out(stop)
            case Stop(_, pods, reason, whole):
                outcome = Outcome.OUT_OF_TIME if isinstance(reason, TimeUp) else Outcome.EVICTED
                if isinstance(reason, Moved):
                    job.moves += 1
                elif outcome is Outcome.EVICTED:
                    job.evictions += 1
                is_idle = is_for_idleness(decision)
                job.is_waiting = whole and outcome is Outcome.EVICTED and not is_idle
                for run in filter(None, (self._running.get(pod.uid) for pod in pods)):
                    run.ended_idle = is_idle
                self._changed[source] = None
                self._end_all(source.stop(decision, self.now) or pods, outcome)

    def _learn(self, source: Feed, facts: Iterable[Fact]) -> None:
        bound_already = []
        declared: dict[GangKey, Gang] = {}
        new: defaultdict[GangKey, list[Pod]] = defaultdict(list)
        for fact in facts:
            if isinstance(fact, Gang) and self._marks:
                fact = replace(fact, terms=replace(fact.terms, **self._marks))
            self.engine.learn(fact)
            if isinstance(fact, Node | NodeGone):
                self._count_node(fact)
            if isinstance(fact, Gang):
                declared[fact.key] = fact
            elif isinstance(fact, GangGone) and fact.key in self.jobs:
                self.jobs[fact.key].withdrawn = self.now
            elif isinstance(fact, Pod) and fact.gang and fact.uid not in self._seen:
                self._seen.add(fact.uid)
                new[fact.gang].append(fact)
                if fact.node:
                    bound_already.append(Placement(fact, fact.node, fact.devices))
        gangs = {key: declared.get(key) or Gang(key) for key in new}
        gangs |= {
            key: gang
            for key, gang in declared.items()
            if gang.roles or isinstance(gang.blocker, ResourceQuotaRefusal)
        }
        for key, gang in gangs.items():
            self._track_job(cast(Source, source), gang, new.get(key, []))
        for placement in bound_already:
            self._start(placement)
            assert placement.pod.gang
            self.jobs[placement.pod.gang].was_running = True

    def _count_node(self, fact: Node | NodeGone) -> None:
        nodes, old, new = len(self._gpus), self._gpus.pop(fact.name, 0), 0
        if isinstance(fact, Node):
            self.nodes[fact.name] = fact
            new = self._gpus[fact.name] = cards_on(fact).total
        if (len(self._gpus), new) != (nodes, old):
            self.resizes.append(Resize(self.now, len(self._gpus) - nodes, new - old))

    def _track_job(self, source: Source, gang: Gang, new: list[Pod]) -> None:
        if gang.key not in self.jobs:
            self._sources[gang.key] = source
            self.jobs[gang.key] = Job(source.gang_name(gang.key), self.now, gang, self._team(gang))
        job = self.jobs[gang.key]
        if job.started is None and not job.evictions:  # A gang's pods may come one by one.
            job.gang = gang if gang.roles else job.gang
            job.made += new
        is_held_back = isinstance(gang.blocker, ResourceQuotaRefusal)
        job.awaits_admission = gang.admission is Admission.WANTED or is_held_back
        job.unfinished.update(pod.uid for pod in new)
        if new or job.awaits_admission:
            job.ended = job.withdrawn = None

    def _team(self, gang: Gang) -> str:
        if gang.key.namespace == TRACE:
            return gang.terms.queue or gang.terms.submitter or DEFAULT_QUEUE
        return gang.terms.queue or gang.key.namespace

    def _start(self, placement: Placement) -> None:
        pod = placement.pod
        assert pod.gang
        source, job = self._sources[pod.gang], self.jobs[pod.gang]
        if job.started is None:
            job.started = job.last_started = self.now
        gpus = gpus_of(pod.shape, self.nodes.get(placement.node))
        name = source.job_name(pod)
        attempt = self._saved_work.resume(_task(name, pod), source.checkpoint)
        if job.was_stopped and job.last_started == self.now:
            job.head_start = attempt.saved - attempt.delay
        run = self._running[pod.uid] = Run(name, placement, gpus, self.now, attempt)
        self.runs.append(run)
        self._pods_on[placement.node] += 1
        self._changed[source] = None
        if (seconds := source.start(placement, self.now)) < math.inf:
            left = attempt.delay + max(0.0, seconds - attempt.saved)
            heappush(self._endings, (self.now + left, next(self._order), run))
        began = self.now + attempt.delay - attempt.saved
        self.idle.start(pod, gpus, source.idle_spells(pod), began, self.now)

    def _end_all(self, pods: Iterable[Pod], outcome: Outcome) -> None:
        for pod in pods:
            if run := self._running.get(pod.uid):
                self._end(run, outcome)
            else:
                self._remove(pod, outcome)

    def _end(self, run: Run, outcome: Outcome) -> None:
        if run.end is None:
            run.end, run.outcome = self.now, outcome
            self.idle.end(run.placement.pod, self.now)
            del self._running[run.placement.pod.uid]
            self._pods_on[run.placement.node] -= 1
            if outcome is Outcome.EVICTED:
                saved = run.attempt.saved + run.attempt.saves(self.now - run.start)
                self._saved_work.keep(_task(run.job, run.placement.pod), saved)
            self._remove(run.placement.pod, outcome)

    def _remove(self, pod: Pod, outcome: Outcome) -> None:
        assert pod.gang
        job, source = self.jobs[pod.gang], self._sources[pod.gang]
        job.unfinished.discard(pod.uid)
        job.out_of_time |= outcome is Outcome.OUT_OF_TIME
        self._end_all(source.end(pod, self.now, outcome), outcome)
        self._changed[source] = None
        if not job.unfinished:
            job.ended = self.now


def _task(job: str, pod: Pod) -> Hashable:
    """What a pod has in common with its replacement, which may have another name and gang."""
    return job, pod.role, pod.rank if pod.rank >= 0 else pod.name


def qualified(namespace: str, name: str) -> str:
    """`namespace/name`, or just the name in the default namespace."""
    return name if namespace == "default" else f"{namespace}/{name}"
