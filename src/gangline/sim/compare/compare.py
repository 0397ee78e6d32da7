"""Plays a scenario as it is and with changes, and tells the difference."""

import math
import multiprocessing
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gangline.model import replace
from gangline.model.facts import GangKey
from gangline.model.quantity import counted, format_duration
from gangline.sim.compare.what_if import Changes
from gangline.sim.report import SIZES, size_class, summarise
from gangline.sim.scenario import Progress, Scenario
from gangline.sim.simulation import Job, Simulation, qualified

_POINTS = 160
_JOBS_NAMED = 10
_UNTRIED = "it was still waiting when the period ended"
# A wait counts as changed only if it differs by more than these seconds and this fraction.
_SAME_SECONDS, _SAME_PART = 1.0, 0.05


class Effect(Struct, frozen=True):
    """What the changes would do to one job at once, in words."""

    job: str
    team: str
    gpus: float
    change: str


class Moment(Struct, frozen=True, tag="snapshot", tag_field="of"):
    """What the changes would do at once. What happens either way is left out."""

    changes: list[str]
    start: list[Effect]
    evicted: list[Effect]
    wait: list[Effect]
    still_waiting: int
    foreign: bool


class Waits(Struct, frozen=True):
    """The mean and percentiles of some jobs' waits, in seconds."""

    mean: float
    p50: float
    p99: float


class Group(Struct, frozen=True):
    """The waits of a group of jobs, such as a team's, without and with the changes."""

    name: str
    jobs: int
    before: Waits
    after: Waits
    worse_off: int
    better_off: int


class Totals(Struct, frozen=True):
    """The cluster-wide figures of one of the two runs."""

    gpus: int
    node_hours: float
    mean_allocation: float
    gpu_hours: float
    lost_gpu_hours: float
    evictions: int
    never_started: int
    seconds: float
    allocated: list[float]
    """GPUs in use, as means over equal steps of the longer of the two runs."""
    moves: int = 0
    idle_gpu_hours: float = 0.0
    started: int = 0


class Loser(Struct, frozen=True):
    """A job that waits longer with the changes. `before` and `after` are its waits."""

    job: str
    team: str
    gpus: float
    before: float
    after: float
    never_starts: bool


class Obstacle(Struct, frozen=True):
    """One reason why jobs never ran, and for how many it held without and with the changes."""

    reason: str
    message: str
    job: str
    """The first of those jobs."""
    before: int
    after: int


class Period(Struct, frozen=True, tag="period", tag_field="of"):
    """What the changes would do over a whole run.

    Waits are in seconds. A job that never starts waits until it is deleted or the run ends.
    """

    changes: list[str]
    before: Totals
    after: Totals
    overall: Group
    teams: list[Group]
    sizes: list[Group]
    losers: list[Loser]
    notes: list[str]
    never_ran: list[Obstacle] = []
    """The commonest reason comes first."""

    @property
    def is_empty(self) -> bool:
        """Whether no job ran either way, so that there are no waits to compare."""
        sides = self.before, self.after
        return all(side.never_started and not side.started for side in sides)

    def warning(self) -> str:
        """A sentence on the jobs that never ran, or nothing if all did."""
        before, after = self.before.never_started, self.after.never_started
        if self.is_empty:
            return "No job ever ran, with or without the change, so there is nothing to compare."
        if not (before or after):
            return ""
        return (
            f"{counted(before, 'job')} never ran without the change, and {after:,} with it. "
            "Such a job counts as waiting until the end, which raises the waits."
        )

    def headlines(self) -> list[tuple[str, str, str]]:
        """The main figures, each as its title, its value before and its value after."""
        before, after = (
            {
                "Mean wait": format_duration(waits.mean),
                "p99 wait": format_duration(waits.p99),
                "GPUs": f"{totals.gpus:,}",
                "Node-hours": f"{totals.node_hours:,.1f}",
                "Allocation": f"{totals.mean_allocation:.1%}",
                "GPU-hours": f"{totals.gpu_hours:,.1f}",
                "Lost GPU-hours": f"{totals.lost_gpu_hours:,.1f}",
                "Evictions": f"{totals.evictions:,}",
                **({"Moves": f"{totals.moves:,}"} if self.before.moves or self.after.moves else {}),
                "Jobs that never start": f"{totals.never_started:,}",
            }
            for totals, waits in (
                (self.before, self.overall.before),
                (self.after, self.overall.after),
            )
        )
        if self.before.idle_gpu_hours or self.after.idle_gpu_hours:
            for figures, totals in ((before, self.before), (after, self.after)):
                figures["Idle GPU-hours"] = f"{totals.idle_gpu_hours:,.1f}"
        return [(title, before[title], after[title]) for title in before]


def compare_moment(make: Callable[[], Scenario], changes: Changes, *, foreign: bool) -> Moment:
    base, changed = make(), make()
    descriptions = changes.apply(changed)
    base.until = changed.until = base.recording.start
    before, after = base.play().jobs, changed.play().jobs
    hit = {each.gang.key for each in changed.recording.gangs if each.has_lost_nodes}
    start, evicted, wait = [], [], []
    for key, job in after.items():
        was = before[key]
        who = job.name, job.team, job.gpus
        if key in hit:
            then = "starts again elsewhere" if _runs(job) else f"waits: {job.reason}"
            evicted.append(Effect(*who, f"loses its nodes, and {then}"))
        elif job.evictions > was.evictions:
            then = "starts again elsewhere" if _runs(job) else "waits"
            evicted.append(Effect(*who, f"is evicted{_for(job)}, and {then}"))
        elif job.moves > was.moves:
            evicted.append(Effect(*who, f"is moved{_for(job)}"))
        elif _runs(job) and not _runs(was):
            start.append(Effect(*who, "is no longer evicted" if was.evictions else "starts"))
        elif _runs(was) and not _runs(job):
            wait.append(Effect(*who, f"no longer starts: {job.reason}"))
    waiting = sum(not _runs(job) for job in after.values())
    return Moment(descriptions, start, evicted, wait, waiting, foreign)


def _for(job: Job) -> str:
    return f" for {qualified(*job.evicted_for[:2])}" if job.evicted_for else ""


def _runs(job: Job) -> bool:
    return job.started is not None and not job.is_waiting


class _Played(NamedTuple):
    """What a comparison needs of a finished simulation. It is small, as it crosses processes."""

    totals: Totals
    """The figures, as yet without `allocated`, which depends on the other run's length."""
    jobs: dict[GangKey, "_Fate"]
    runs: NDArray[np.float64]
    """For each pod's stay on a node: its start, its end or infinity, and its GPUs."""
    end: float
    notes: list[str]


class _Fate(NamedTuple):
    """What became of one job."""

    name: str
    team: str
    gpus: float
    submitted: float
    has_queued: bool
    runs: bool
    waited_until: float | None
    """None if the job was still waiting at the end."""
    obstacle: tuple[str, str] | None
    """If the job never ran and was not deleted, the code and the sentence of its reason."""


def compare_period(
    make: Callable[[], Scenario], changes: Changes, progress: Progress = lambda _: None
) -> Period:
    """Play both at once, on two cores. `make` must be a function that can be pickled."""
    changed = make()
    descriptions, epoch = changes.apply(changed), changed.settle_epoch()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as other_core:
        unchanged = other_core.submit(_play_anew, make, epoch)
        after, before = _summary(changed.play(progress)), unchanged.result()
    end = max(before.end, after.end)
    origin = min((job.submitted for job in before.jobs.values()), default=end)
    pairs = {
        key: (job, after.jobs[key])
        for key, job in before.jobs.items()
        if key in after.jobs and (job.has_queued or after.jobs[key].has_queued)
    }
    waits = {key: (_wait(old, end), _wait(new, end)) for key, (old, new) in pairs.items()}
    teams = defaultdict(list)
    sizes = {size: list[GangKey]() for size, _ in SIZES}
    for key, (job, _) in pairs.items():
        teams[job.team].append(key)
        sizes[size_class(job.gpus)].append(key)
    losers = sorted(
        (k for k in waits if _is_worse(*waits[k])), key=lambda k: waits[k][0] - waits[k][1]
    )
    return Period(
        descriptions,
        _totals(before, origin, end),
        _totals(after, origin, end),
        _group("all jobs", waits.values()),
        [_group(team, map(waits.__getitem__, teams[team])) for team in sorted(teams)],
        [_group(size, map(waits.__getitem__, keys)) for size, keys in sizes.items() if keys],
        [
            Loser(job.name, job.team, job.gpus, *waits[key], not job.runs)
            for key in losers[:_JOBS_NAMED]
            for job in [pairs[key][1]]
        ],
        list(dict.fromkeys([*changed.notes, *after.notes])),
        _obstacles(before, after),
    )


def _obstacles(before: _Played, after: _Played) -> list[Obstacle]:
    stuck: defaultdict[tuple[str, str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, played in enumerate((before, after)):
        for key, job in played.jobs.items():
            if not job.obstacle:
                continue
            # A reason's numbers change with the cluster. If it remains, it is told as it is after.
            later = after.jobs.get(key, job).obstacle
            obstacle = later if later and later[0] == job.obstacle[0] else job.obstacle
            stuck[obstacle][side].append(job.name)
    found = (
        Obstacle(*obstacle, (old or new)[0], len(old), len(new))
        for obstacle, (old, new) in stuck.items()
    )
    return sorted(found, key=lambda each: -each.before - each.after)


def _play_anew(make: Callable[[], Scenario], epoch: float) -> _Played:
    scenario = make()
    scenario.epoch = epoch
    return _summary(scenario.play())


def _summary(simulation: Simulation) -> _Played:
    report, jobs = summarise(simulation, [], filled=False), simulation.jobs
    totals = Totals(
        report.gpus,
        report.node_hours,
        report.mean_allocation,
        report.gpu_hours,
        report.lost_gpu_hours,
        sum(job.evictions for job in report.jobs),
        sum(job.started is None and not job.withdrawn for job in jobs.values()),
        report.seconds,
        allocated=[],
        moves=sum(job.moves for job in report.jobs),
        idle_gpu_hours=report.idle_gpu_hours,
        started=sum(job.started is not None for job in jobs.values()),
    )
    runs = [(r.start, math.inf if r.end is None else r.end, r.gpus) for r in simulation.runs]
    fates = {key: _fate(job) for key, job in jobs.items()}
    return _Played(totals, fates, np.array(runs or [(0, 0, 0)]), simulation.now, report.notes)


def _fate(job: Job) -> _Fate:
    until = job.withdrawn or None
    if job.last_started is not None and _runs(job):
        until = job.last_started - job.head_start
    obstacle = None
    if job.started is None and not job.withdrawn:
        obstacle = (job.reason.code, str(job.reason)) if job.reason else ("", _UNTRIED)
    who = job.name, job.team, job.gpus
    return _Fate(*who, job.submitted, job.has_queued, _runs(job), until, obstacle)


def _wait(job: _Fate, end: float) -> float:
    return (end if job.waited_until is None else job.waited_until) - job.submitted


def _is_worse(before: float, after: float) -> bool:
    return after - before > max(_SAME_SECONDS, _SAME_PART * before)


def _group(name: str, waits: Iterable[tuple[float, float]]) -> Group:
    pairs = list(waits)
    before, after = (
        Waits(float(side.mean()), *np.percentile(side, (50, 99)).tolist())
        for side in np.array(pairs or [(0.0, 0.0)]).T
    )
    worse = sum(_is_worse(old, new) for old, new in pairs)
    better = sum(_is_worse(new, old) for old, new in pairs)
    return Group(name, len(pairs), before, after, worse, better)


def _totals(played: _Played, origin: float, end: float) -> Totals:
    edges = np.linspace(origin, max(end, origin + 1), _POINTS + 1)
    starts, ends, gpus = played.runs.T
    ends = np.minimum(ends, end)
    used = [float((gpus * (np.clip(edge, starts, ends) - starts)).sum()) for edge in edges]
    return replace(played.totals, allocated=(np.diff(used) / np.diff(edges)).round(2).tolist())
