"""What a simulation found: waits by job size, GPU allocation, and what never ran."""

import csv
from itertools import accumulate
from typing import TextIO

import numpy as np
from msgspec import Struct

from gangline.inputs.tables import as_text
from gangline.sim.estimates import JobEstimate, Score, score
from gangline.sim.simulation import Job, Outcome, Run, Simulation

SIZES = (
    ("no GPU", 0),
    ("part of a GPU", 0.9999),
    ("1 GPU", 1),
    ("2 to 4 GPUs", 4),
    ("5 to 8 GPUs", 8),
    ("9 to 32 GPUs", 32),
    ("over 32 GPUs", float("inf")),
)
_WITHDRAWN = "it was deleted while it waited"
_OUTCOMES = {
    None: "running",
    Outcome.FINISHED: "finished",
    Outcome.EVICTED: "evicted",
    Outcome.OUT_OF_TIME: "evicted",
}


class Waits(Struct):
    """The waits, in seconds, of the jobs of one size that started."""

    size: str
    jobs: int
    mean: float
    p50: float
    p99: float
    max: float


class JobResult(Struct):
    """What happened to one job. Times are seconds from the start of the simulation."""

    name: str
    pods: int
    gpus: float
    submitted: float
    started: float | None
    ended: float | None
    wait: float | None
    evictions: int
    out_of_time: bool
    waiting_pods: int
    reason: str | None
    message: str | None
    moves: int = 0
    estimate: JobEstimate | None = None


class Report(Struct):
    """The result of a simulation. Allocations are fractions of the cluster's GPUs."""

    nodes: int
    gpus: int
    """If pools grow, this and `nodes` are the most that the cluster had at once."""
    seconds: float
    """The time from the first submission to the last event."""
    node_hours: float
    gpu_hours: float
    lost_gpu_hours: float
    """The part of `gpu_hours` that evictions and moves undid, or that restarting took."""
    mean_allocation: float
    peak_allocation: float
    final_allocation: float
    waits: list[Waits]
    jobs: list[JobResult]
    notes: list[str]
    autoscaled: bool
    idle_gpu_hours: float = 0.0
    """The part of `gpu_hours` in which a gang held its GPUs and used none."""
    estimates: Score | None = None


def summarise(simulation: Simulation, notes: list[str], *, filled: bool) -> Report:
    """The report of a simulation. A `filled` one ran by `Simulation.fill`, and has no waits."""
    jobs, runs = list(simulation.jobs.values()), simulation.runs
    end = simulation.now
    resizes, nodes = simulation.resizes, len(simulation.nodes)
    capacity = final_capacity = sum(each.gpus for each in resizes)
    if simulation.autoscaler:
        nodes = max(accumulate((each.nodes for each in resizes), initial=0))
        capacity = max(accumulate((each.gpus for each in resizes), initial=0))
    seconds = 0.0 if filled else end - min((job.submitted for job in jobs), default=end)
    offered = sum(each.gpus * min(seconds, end - each.time) for each in resizes)
    busy = sum(_gpu_seconds(run, end) for run in runs)
    final = sum(run.gpus for run in runs if run.end is None) / max(final_capacity, 1)
    placed = {run.placement.pod.uid for run in runs}
    results = _results(simulation, placed)
    return Report(
        nodes=nodes,
        gpus=capacity,
        seconds=seconds,
        node_hours=sum(each.nodes * min(seconds, end - each.time) for each in resizes) / 3600,
        gpu_hours=0.0 if filled else busy / 3600,
        lost_gpu_hours=sum(run.gpus * run.lost(end) for run in runs) / 3600,
        mean_allocation=busy / offered if offered else final,
        peak_allocation=min(1.0, _peak(runs) / max(capacity, 1)),
        final_allocation=final,
        waits=[] if filled else _waits(jobs),
        jobs=results,
        notes=notes
        + [f"queue {q.name}: {q.problem}" for q in simulation.engine.queues() if q.problem],
        autoscaled=simulation.autoscaler is not None,
        idle_gpu_hours=0.0 if filled else simulation.idle.gpu_seconds(end) / 3600,
        estimates=score(
            (job.submitted, job.started, job.estimate)
            for job in results
            if job.estimate and job.started is not None
        ),
    )


def write_placements(simulation: Simulation, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(("job", "node", "devices", "start", "end", "outcome"))
    for run in simulation.runs:
        devices = "|".join(map(str, run.placement.devices))
        times = (
            "" if time is None else _seconds(time - simulation.origin)
            for time in (run.start, run.end)
        )
        names = map(as_text, (run.job, run.placement.node))
        writer.writerow((*names, devices, *times, _OUTCOMES[run.outcome]))


def size_class(gpus: float) -> str:
    return next(size for size, most in SIZES if gpus <= most)


def _gpu_seconds(run: Run, end: float) -> float:
    return run.gpus * ((end if run.end is None else run.end) - run.start)


def _seconds(time: float) -> str:
    return f"{time:.6f}".rstrip("0").rstrip(".")


def _results(simulation: Simulation, placed: set[str]) -> list[JobResult]:
    estimates = simulation.sampler.estimates if simulation.sampler else {}
    results = []
    for key, job in simulation.jobs.items():
        waiting_pods = job.pods if job.awaits_admission else len(job.unfinished - placed)
        results.append(result := _result(job, simulation.origin, waiting_pods))
        if key in estimates:
            result.estimate = JobEstimate.of(estimates[key], simulation.origin)
    return results


def _result(job: Job, origin: float, waiting_pods: int) -> JobResult:
    reason = job.reason if waiting_pods and not job.withdrawn else None
    return JobResult(
        job.name,
        job.pods,
        round(job.gpus, 3),
        job.submitted - origin,
        None if job.started is None else job.started - origin,
        None if job.ended is None else job.ended - origin,
        job.wait,
        job.evictions,
        job.out_of_time,
        waiting_pods,
        reason.code if reason else None,
        str(reason) if reason else _WITHDRAWN if waiting_pods and job.withdrawn else None,
        job.moves,
    )


def _waits(jobs: list[Job]) -> list[Waits]:
    by_size: dict[str, list[float]] = {size: [] for size, _ in SIZES}
    for job in jobs:
        if job.wait is not None and job.has_queued:
            by_size[size_class(job.gpus)].append(job.wait)
    return [
        Waits(
            size, len(waits), sum(waits) / len(waits), *np.percentile(waits, (50, 99, 100)).tolist()
        )
        for size, waits in by_size.items()
        if waits
    ]


def _peak(runs: list[Run]) -> float:
    """The most GPUs that were in use at once."""
    steps = [(run.start, run.gpus) for run in runs]
    steps += [(run.end, -run.gpus) for run in runs if run.end is not None]
    return round(float(np.cumsum([step for _, step in sorted(steps)]).max(initial=0)), 6)
