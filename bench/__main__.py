"""Run the benchmarks, and print a Markdown table. Exits 1 if a target is missed."""

import argparse
import os
import platform
import sys

from bench import (
    cliffs,
    commands,
    endurance,
    engine,
    inputs,
    live,
    moves,
    orders,
    packing,
    predictions,
    replay,
    sharing,
    topology,
    urgent,
    workloads,
)

parser = argparse.ArgumentParser(prog="bench", description=__doc__)
parser.add_argument("--rounds", type=int, default=3, help="how often each live contender runs")
parts = {
    "engine": engine.run,
    "sharing": sharing.run,
    "replay": replay.run,
    "year": replay.year,
    "orders": orders.run,
    "predictions": predictions.run,
    "moves": moves.run,
    "packing": packing.run,
    "topology": topology.run,
    "cliffs": cliffs.run,
    "inputs": inputs.run,
    "commands": commands.run,
    "estimates": commands.estimates,
    "restarts": endurance.restarts,
    "memory": endurance.memory,
    "live": lambda: live.run(options.rounds),
    "workloads": lambda: workloads.run(options.rounds),
    "urgent": urgent.run,
}
parser.add_argument("--only", choices=parts, action="append", help="run just this part")
options = parser.parse_args()

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
print("| Work | Measured | Target | |\n|---|---|---|---|")
missed = False
for name in options.only or parts:
    for result in parts[name]():
        print(result, flush=True)
        missed |= result.met is False
sys.exit(missed)
