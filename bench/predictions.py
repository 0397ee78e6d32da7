"""Estimates and orders on the traces that nothing was tuned on. Nothing is timed."""

import csv
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np

from bench.replay import TRACES, simulate
from bench.results import Result
from bench.versions import BASELINE, CURRENT, baseline
from bench.wait_chart import chart

SEEDS = (1, 2, 3)
COLUMNS = ("job_id", "submission_time", "duration", "num_gpu", "user")


class Case(NamedTuple):
    trace: str
    nodes: int
    every: int
    """One in so many waiting jobs gets an estimate, which makes about 100."""


CASES = [
    Case("ITP 01", 16, 6),
    Case("ITP 01", 13, 8),
    Case("ITP merged", 60, 80),
    Case("ITP merged", 50, 200),
    Case("Philly", 88, 200),
    Case("Philly", 80, 300),
    Case("Helios", 20, 8),
    Case("Helios", 18, 10),
]


def rows_of(trace):
    def read(path):
        with (TRACES / path).open() as file:
            return list(csv.DictReader(file))

    match trace:
        case "ITP 01":
            return read("itp/cluster01.csv")
        case "ITP merged":  # Each cluster is taken for a team.
            teams = ("01", "05", "07", "08", "09", "10")
            rows = (
                row | {"user": team} for team in teams for row in read(f"itp/cluster{team}.csv")
            )
            return sorted(rows, key=lambda row: float(row["submission_time"]))
        case "Philly":
            return read("philly/philly-early.csv")
        case "Helios":
            return [row for row in read("helios/venus-two-vcs.csv") if row["vc"] == "vcvGl"]


def replay(case, seed, order):
    """The report of one replay, with each run time shaken by up to 2%."""
    draw = random.Random(seed)
    flags = {"default": [f"--estimate-every={case.every}"], BASELINE: []}.get(order)
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
        writer.writeheader()
        for row in rows_of(case.trace):
            seconds = round(float(row["duration"]) * draw.uniform(0.98, 1.02))
            writer.writerow(row | {"duration": seconds})
        file.flush()
        return simulate(
            f"--nodes={case.nodes}",
            f"--trace={file.name}",
            *([f"--order={order}"] if flags is None else flags),
            version=baseline() if order == BASELINE else CURRENT,
        )[1]


def measure(case, seed, order):
    """A replay's waits by size, in hours, and its estimates."""
    report = replay(case, seed, order)
    gpus, waits = np.array([(job["gpus"], job["wait"] / 3600) for job in report["jobs"]]).T
    sizes = {"small": gpus <= 8, "large": gpus > 8, "1 GPU": gpus == 1, "8 GPUs": gpus == 8}
    figures = {name: waits[chosen].mean() for name, chosen in sizes.items()}
    figures["small p99"] = np.percentile(waits[gpus <= 8], 99)
    figures["longest small"] = waits[gpus <= 8].max()
    pairs = [
        (job["estimate"]["start"] - job["submitted"], job["started"] - job["submitted"])
        for job in report["jobs"]
        if job.get("estimate")
    ]
    return figures | (report.get("estimates") or {}) | {"pairs": pairs}


def run():
    if not TRACES.is_dir():
        yield Result("Predictions", f"not run: there is no {TRACES}")
        return
    baseline()
    runs = list(product(CASES, SEEDS, ("default", BASELINE, "greedy", "strict", "learned")))
    with ThreadPoolExecutor(2) as pool:
        found = dict(zip(runs, pool.map(lambda each: measure(*each), runs), strict=True))
    draw_chart(found)
    yield from results(found)


def draw_chart(found):
    """The manual's chart has the first seed's estimates, at both loads."""
    panels = {}
    for case in CASES:
        panels.setdefault(case.trace, []).extend(found[case, SEEDS[0], "default"]["pairs"])
    (CURRENT.root / "docs" / "estimates.svg").write_text(chart(panels))


def results(found):
    def mean(case, order, figure):
        return np.mean([found[case, seed, order][figure] for seed in SEEDS])

    def ratios(order, other, figure):
        """A minute is added to both sides, so that waits of seconds decide nothing."""
        return [
            (mean(c, order, figure) + 1 / 60) / (mean(c, other, figure) + 1 / 60) for c in CASES
        ]

    def shown(overall, values):
        return f"{overall:.2f} ({', '.join(f'{value:.2f}' for value in values)})"

    yield Result("The cases, in order", "; ".join(f"{c.trace} on {c.nodes}" for c in CASES))
    for figure, least, most in ("coverage", 0.75, 0.85), ("error", 1, 1.8), ("width", 1, 12):
        values = [mean(case, "default", figure) for case in CASES]
        overall = float(np.median(values))
        met = least <= overall <= most
        yield Result(f"Estimates: {figure}", shown(overall, values), f"{least} to {most}", met)
    for order, other, figure, most in (
        ("learned", "greedy", "small", 0.85),
        ("learned", "greedy", "small p99", 1.15),
        ("learned", "strict", "large", 0.55),
        ("default", BASELINE, "small", 1),
        ("default", BASELINE, "large", 1),
        ("learned", "greedy", "1 GPU", None),
        ("learned", "greedy", "8 GPUs", None),
        ("learned", "greedy", "longest small", None),
    ):
        values = ratios(order, other, figure)
        overall = float(np.exp(np.log(values).mean()))
        target, met = (f"at most {most}", overall <= most) if most else ("", None)
        yield Result(f"{order} against {other}: {figure}", shown(overall, values), target, met)
