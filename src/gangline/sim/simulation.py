"""The virtual clock. It plays the cluster's part; every scheduling choice is the engine's."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from heapq import heappop, heappush
from itertools import count
from typing import Protocol

from gangline.engine import Engine
from gangline.model import replace
from gangline.model.decisions import Admit, Bind, Decision, Evict, Placement, Stop, Wait
from gangline.model.facts import Admission, Fact, Gang, GangKey, Node, Pod, PodGone
from gangline.model.policy import Policy
from gangline.model.reasons import Reason, TimeUp
from gangline.sim.sizes import declared_size, gpus_of


class Outcome(StrEnum):
    FINISHED = "finished"
    EVICTED = "evicted"
    """To be made again, if anything makes it."""
    OUT_OF_TIME = "out of time"


class Source(Protocol):
    """Something that makes pods, and alone knows how long they will run."""

    @property
    def submitted(self) -> float: ...

    def changes(self) -> list[Fact]:
        """The facts since the last call. The first call is the submission."""

    def admit(self, admit: Admit, now: float) -> None: ...

    def stop(self, stop: Stop, now: float) -> list[Pod]:
        """Returns the pods that go with those, if that suspends their job."""

    def start(self, placement: Placement, now: float) -> float:
        """Returns the seconds until the pod ends."""

    def end(self, pod: Pod, now: float, outcome: Outcome) -> list[Pod]:
        """Returns the pods that end with it."""

    @property
    def is_mortal(self) -> bool:
        """Whether it may ever have a deadline."""

    @property
    def deadline(self) -> float:
        """When a job is next due to be given up."""

    def expire(self, now: float) -> list[str]:
        """Give up the jobs that are due. Returns the UIDs of their running pods."""

    def job_name(self, pod: Pod) -> str: ...

    def gang_name(self, gang: GangKey) -> str:
        """The same as the job's, unless each of its pods is a gang."""


@dataclass(slots=True)
class Job:
    """One gang's history."""

    name: str
    submitted: float
    pods: int = 0
    gpus: float = 0.0
    started: float | None = None
    last_started: float | None = None
    ended: float | None = None
    evictions: int = 0
    out_of_time: bool = False
    reason: Reason | None = None
    unfinished: set[str] = field(default_factory=set)
    awaits_admission: bool = False

    @property
    def wait(self) -> float | None:
        """Work that was lost to eviction counts as waiting."""
        return None if self.last_started is None else self.last_started - self.submitted


@dataclass(slots=True)
class Run:
    """One pod's stay on a node."""

    job: str
    placement: Placement
    gpus: float
    start: float
    end: float | None = None
    outcome: Outcome | None = None


class Simulation:
    def __init__(self, facts: Iterable[Fact], policy: Policy, *, preemptible: bool = False) -> None:
        """`preemptible` marks every job so."""
        self.engine = Engine(policy)
        self.nodes: dict[str, Node] = {}
        self.jobs: dict[GangKey, Job] = {}
        self.runs: list[Run] = []
        self.now = 0.0
        self._preemptible = preemptible
        self._sources: dict[GangKey, Source] = {}
        self._seen: set[str] = set()
        self._changed: dict[Source, None] = {}
        self._running: dict[str, Run] = {}
        self._endings: list[tuple[float, int, Run]] = []
        self._order = count()
        for fact in facts:
            self.engine.learn(fact)
            if isinstance(fact, Node):
                self.nodes[fact.name] = fact

    def replay(self, sources: Iterable[Source], until: float = math.inf) -> None:
        """Run until nothing more can happen, or else pause at `until`."""
        arrivals = sorted(sources, key=lambda source: source.submitted)[::-1]
        mortal = [source for source in arrivals if source.is_mortal]
        while True:
            while self._endings and self._endings[0][2].end is not None:
                heappop(self._endings)  # It was cut short.
            now = min(
                min((source.deadline for source in mortal), default=math.inf),
                arrivals[-1].submitted if arrivals else math.inf,
                self._endings[0][0] if self._endings else math.inf,
                math.inf if (alarm := self.engine.next_alarm) is None else alarm,
            )
            if now == math.inf:
                break
            if now > until:
                return
            self.now = now
            while self._endings and self._endings[0][0] == now:
                self._end(heappop(self._endings)[2], Outcome.FINISHED)
            for uid in [uid for source in mortal for uid in source.expire(now)]:
                self._end(self._running[uid], Outcome.OUT_OF_TIME)
            self._changed |= dict.fromkeys(mortal)
            while arrivals and arrivals[-1].submitted == now:
                self._changed[arrivals.pop()] = None
            self._settle()
        self.engine.reconsider(self.engine.reasons())
        self._settle()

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

    def _settle(self) -> None:
        while True:
            changed, self._changed = self._changed, {}
            for source in changed:
                self._learn(source, source.changes())
            decisions = self.engine.decide(self.now)
            if not decisions and not self._changed:
                return
            for decision in decisions:
                self._carry_out(decision)

    def _carry_out(self, decision: Decision) -> None:
        job, source = self.jobs[decision.gang], self._sources[decision.gang]
        match decision:
            case Bind(_, placements, starts):
                job.last_started = self.now if starts else job.last_started
                for placement in placements:
                    self._start(placement)
            case Admit():
                job.last_started = self.now
                source.admit(decision, self.now)
                self._changed[source] = None
            case Wait(_, reason):
                job.reason = reason
            case Evict(_, stops):
                for stop in stops:
                    self._carry_out(stop)
            case Stop(_, pods, reason):
                outcome = Outcome.OUT_OF_TIME if isinstance(reason, TimeUp) else Outcome.EVICTED
                job.evictions += outcome is Outcome.EVICTED
                self._changed[source] = None
                self._end_all(source.stop(decision, self.now) or pods, outcome)

    def _learn(self, source: Source, facts: Iterable[Fact]) -> None:
        bound_already, staged = [], list[Gang]()
        new: defaultdict[GangKey, list[Pod]] = defaultdict(list)
        for fact in facts:
            if isinstance(fact, Gang) and self._preemptible:
                fact = replace(fact, terms=replace(fact.terms, preemptible=True))
            self.engine.learn(fact)
            if isinstance(fact, Gang) and fact.roles:
                staged.append(fact)
            elif isinstance(fact, Pod) and fact.gang and fact.uid not in self._seen:
                self._seen.add(fact.uid)
                new[fact.gang].append(fact)
                if fact.node:
                    bound_already.append(Placement(fact, fact.node, fact.devices))
        gangs = {key: Gang(key) for key in new} | {gang.key: gang for gang in staged}
        for key, gang in gangs.items():
            self._file(source, gang, new.get(key, []))
        for placement in bound_already:
            self._start(placement)

    def _file(self, source: Source, gang: Gang, new: list[Pod]) -> None:
        if gang.key not in self.jobs:
            self._sources[gang.key] = source
            self.jobs[gang.key] = Job(
                source.gang_name(gang.key), self.now, *declared_size(gang, new)
            )
        job = self.jobs[gang.key]
        job.awaits_admission = gang.admission is Admission.WANTED
        job.unfinished.update(pod.uid for pod in new)
        if new or job.awaits_admission:
            job.ended = None

    def _start(self, placement: Placement) -> None:
        pod = placement.pod
        assert pod.gang
        source, job = self._sources[pod.gang], self.jobs[pod.gang]
        if job.started is None:
            job.started = job.last_started = self.now
        gpus = gpus_of(pod.shape, self.nodes.get(placement.node))
        run = self._running[pod.uid] = Run(source.job_name(pod), placement, gpus, self.now)
        self.runs.append(run)
        self._changed[source] = None
        if (seconds := source.start(placement, self.now)) < math.inf:
            heappush(self._endings, (self.now + seconds, next(self._order), run))

    def _end_all(self, pods: Iterable[Pod], outcome: Outcome) -> None:
        for pod in pods:
            if run := self._running.get(pod.uid):
                self._end(run, outcome)
            else:
                self._remove(pod, outcome)

    def _end(self, run: Run, outcome: Outcome) -> None:
        if run.end is None:
            run.end, run.outcome = self.now, outcome
            del self._running[run.placement.pod.uid]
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
