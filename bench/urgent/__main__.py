"""Run the wave of urgent gangs at any size. Exits 1 if a target is missed."""

import argparse
import sys

from bench.urgent import PATIENCE, run
from bench.urgent.workload import FULL_SIZE, Size

parser = argparse.ArgumentParser(prog="bench.urgent", description=__doc__)
parser.add_argument("--nodes", type=int)
parser.add_argument("--queues", type=int, help="at least two, and about one for 50 nodes")
parser.add_argument("--urgent", type=int, help="how many gangs the wave has")
parser.add_argument("--seed", type=int)
parser.add_argument("--patience", type=float, help="how many seconds each contender gets")
parser.set_defaults(**FULL_SIZE._asdict(), patience=PATIENCE)
options = parser.parse_args()

missed = False
size = Size(options.nodes, options.queues, options.urgent, options.seed)
for result in run(size, options.patience):
    print(result, flush=True)
    missed |= result.met is False
sys.exit(missed)
