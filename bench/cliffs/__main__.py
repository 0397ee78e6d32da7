"""Play cases once at one size, and print each step's figures."""

import argparse
import cProfile
import pstats
import sys
from contextlib import contextmanager

from bench.cliffs import in_process, rows
from bench.cliffs.cases import CASES

parser = argparse.ArgumentParser(
    prog="bench.cliffs", description=__doc__, epilog=f"The cases: {', '.join(CASES)}."
)
parser.add_argument("cases", nargs="*", metavar="CASE", help="by default, all")
parser.add_argument("--scale", type=float, default=1, help="a multiple of the base size")
modes = parser.add_mutually_exclusive_group()
modes.add_argument("--profile", action="store_true", help="profile each step")
modes.add_argument("--bystanders", action="store_true", help="time a bystander in each pass")
modes.add_argument("--live", action="store_true", help="time bystanders on a real API server")
modes.add_argument(
    "--rows", action="store_true", help="judge the cases at both sizes, but for the live rows"
)
options = parser.parse_args()
if unknown := [name for name in options.cases if name not in CASES]:
    parser.error(f"there is no case {unknown[0]}; --help lists them")
names, scale = options.cases or list(CASES), options.scale


@contextmanager
def profiled(step):
    with cProfile.Profile() as profile:
        yield
    print(f"Profile: {step.name}")
    pstats.Stats(profile).strip_dirs().sort_stats("cumtime").print_stats(40)


if options.rows:
    missed = False
    for result in rows.run(names, is_live=False):
        print(result, flush=True)
        missed |= result.met is False
    sys.exit(missed)

for case in map(CASES.get, names):
    if options.live:
        print(rows.live_row(case, scale), flush=True)
    elif options.profile:
        rows.describe(case.title(scale), in_process.play(case, scale, around=profiled))
    else:
        timings = in_process.play_afresh(case, scale, bystanders=options.bystanders)
        rows.describe(case.title(scale), timings)
