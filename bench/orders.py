"""Strict order, greedy skipping and the default, on Microsoft's ITP traces. Nothing is timed."""

from typing import NamedTuple

import numpy as np

from bench.replay import TRACES, simulate
from bench.results import Result

NODES = {"04": 72, "02": 16, "06": 16}
RUNS = {
    "strict": ["--order=strict"],
    "greedy": ["--order=greedy"],
    "default": [],
    "default, --preemptible": ["--preemptible"],
}


class Figures(NamedTuple):
    """Waits are in hours."""

    small_mean: float
    small_p99: float
    large_mean: float
    large_p99: float
    evictions: int
    lost: float

    def __str__(self):
        return (
            f"small {self.small_mean:.1f} / {self.small_p99:.1f} h, "
            f"large {self.large_mean:.1f} / {self.large_p99:.1f} h (mean / p99); "
            f"{self.evictions} evictions lost {self.lost:.2%} of the work"
        )


def run():
    if not TRACES.is_dir():
        yield Result("Orders", f"not run: there is no {TRACES}")
        return
    for cluster in NODES:
        figures = {name: _measure(cluster, flags) for name, flags in RUNS.items()}
        for name, each in figures.items():
            yield Result(f"cluster{cluster}, {name}", str(each))
        strict, greedy, default, preemptible = figures.values()
        title = f"cluster{cluster}, default against greedy:"
        yield _at_most(f"{title} large p99", default.large_p99 / greedy.large_p99, 1)
        yield _at_most(f"{title} small mean", default.small_mean / greedy.small_mean, 2)
        if cluster == "04":
            title = "cluster04, --preemptible against"
            yield _at_most(
                f"{title} greedy: large p99", preemptible.large_p99 / greedy.large_p99, 0.75
            )
            yield _at_most(
                f"{title} strict: small mean", preemptible.small_mean / strict.small_mean, 0.6
            )
            lost = preemptible.lost
            yield Result(
                "cluster04, --preemptible: work lost", f"{lost:.2%}", "under 0.5%", lost < 0.005
            )


def _measure(cluster, flags):
    _, report = simulate(
        f"--nodes={NODES[cluster]}", f"--trace={TRACES}/itp/cluster{cluster}.csv", *flags
    )
    small, large = (
        np.array([job["wait"] for job in report["jobs"] if (job["gpus"] > 8) == is_large]) / 3600
        for is_large in (False, True)
    )
    lost = report["lost_gpu_hours"]
    return Figures(
        *(
            figure
            for waits in (small, large)
            for figure in (waits.mean(), np.percentile(waits, 99))
        ),
        sum(job["evictions"] for job in report["jobs"]),
        lost / (report["gpu_hours"] - lost),
    )


def _at_most(work, ratio, most):
    return Result(work, f"{ratio:.2f}x", f"at most {most}x", bool(ratio <= most))
