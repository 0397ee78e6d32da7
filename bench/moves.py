"""What moving small jobs gains and costs on Microsoft's Philly trace. Nothing is timed."""

import csv
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from bench.replay import TRACES, simulate
from bench.results import Result

PHILLY = TRACES / "philly/philly-early.csv"
NODES = 88, 80
SMALL = 8
FLAGS = "--order=greedy", "--checkpoint=30m", "--restart-time=2m"


def run():
    if not PHILLY.is_file():
        yield Result("Moves", f"not run: there is no {PHILLY}")
        return
    with TemporaryDirectory() as folder:
        marked = Path(folder, "movable.csv")
        _mark_small_jobs(marked)
        for nodes in NODES:
            before, after = (
                simulate(f"--nodes={nodes}", f"--trace={trace}", *FLAGS)[1]
                for trace in (PHILLY, marked)
            )
            yield from _results(f"Philly on {nodes} nodes, with moves:", before, after)


def _mark_small_jobs(path):
    with PHILLY.open(newline="") as source, path.open("w", newline="") as file:
        rows = csv.DictReader(source)
        writer = csv.DictWriter(file, [*rows.fieldnames, "movable"])
        writer.writeheader()
        writer.writerows(row | {"movable": int(row["num_gpu"]) <= SMALL} for row in rows)


def _results(title, before, after):
    for size, is_large in ("large", True), ("small", False):
        old, new = (
            mean(job["wait"] for job in report["jobs"] if (job["gpus"] > SMALL) == is_large) / 3600
            for report in (before, after)
        )
        target = ("at most 0.8x", new <= 0.8 * old) if is_large else ()
        measured = f"{new:.2f} h against {old:.2f} h: {new / old:.2f}x"
        yield Result(f"{title} {size} jobs' mean wait", measured, *target)
    lost = after["lost_gpu_hours"] / (after["gpu_hours"] - after["lost_gpu_hours"])
    moves = sum(job["moves"] for job in after["jobs"])
    yield Result(f"{title} work lost", f"{lost:.3%} in {moves:,} moves", "under 0.1%", lost < 0.001)
