"""Whole `simulate` and `compare` commands, on the public traces and on a made-up year."""

import json
import os
from pathlib import Path

from bench.results import Result
from bench.versions import CURRENT, baseline, ratio

SHARED = Path(os.environ.get("GANGLINE_SHARED_DIR", "../shared"))
TRACES, YEAR = SHARED / "traces", SHARED / "cases/daily-use/year"


def run():
    if not TRACES.is_dir():
        yield Result("Trace replays", f"not run: there is no {TRACES}")
        return
    cluster04 = "--nodes=72", f"--trace={TRACES}/itp/cluster04.csv"
    (ours, measured), (theirs, _) = _replay(*cluster04), _replay(*cluster04, version=baseline())
    yield Result("ITP cluster04 replay", measured, "under 30 s", ours < 30)
    yield ratio("The same, beside the baseline", ours, theirs, "s", 1 / 2)
    _, measured = _replay(
        f"--cluster={TRACES}/openb/openb_node_list_gpu_node.csv",
        f"--trace={TRACES}/openb/openb_pod_list_default.csv",
    )
    yield Result("Alibaba default replay", measured)


def year():
    if not YEAR.is_dir():
        yield Result("`compare` on a year", f"not run: there is no {YEAR}")
        return
    files = YEAR / "queues.yaml", f"--trace={YEAR}/trace.csv", f"--cluster={YEAR}/cluster.yaml"
    ours, theirs = (
        version.gangline("compare", *files, "--add=32:H100", "-o", "json")
        for version in (CURRENT, baseline())
    )
    jobs = json.loads(ours.output)["overall"]["jobs"]
    assert jobs == json.loads(theirs.output)["overall"]["jobs"]
    yield ratio(f"`compare` on a year of {jobs:,} jobs", ours.seconds, theirs.seconds, "s", 1 / 4)
    yield Result("Its CPU, on two cores", f"{ours.cpu:.0f} s against {theirs.cpu:.0f} s")


def simulate(*arguments, version=CURRENT):
    used = version.gangline("simulate", "-o", "json", *arguments)
    return used.seconds, json.loads(used.output)


def _replay(*arguments, version=CURRENT):
    seconds, report = simulate(*arguments, version=version)
    ran = sum(job["ended"] is not None for job in report["jobs"])
    return seconds, f"{seconds:.1f} s; {ran:,} of {len(report['jobs']):,} jobs ran"
