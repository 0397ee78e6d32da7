"""Whole `gangline simulate` commands on the public traces."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from bench.results import Result

TRACES = Path(os.environ.get("GANGLINE_SHARED_DIR", "../shared")) / "traces"


def run():
    if not TRACES.is_dir():
        yield Result("Trace replays", f"not run: there is no {TRACES}")
        return
    seconds, measured = _replay("--nodes=72", f"--trace={TRACES}/itp/cluster04.csv")
    yield Result("ITP cluster04 replay", measured, "under 30 s", seconds < 30)
    _, measured = _replay(
        f"--cluster={TRACES}/openb/openb_node_list_gpu_node.csv",
        f"--trace={TRACES}/openb/openb_pod_list_default.csv",
    )
    yield Result("Alibaba default replay", measured)


def simulate(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "gangline", "simulate", "-o", "json", *arguments]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    return time.perf_counter() - began, json.loads(output)


def _replay(*arguments):
    seconds, report = simulate(*arguments)
    ran = sum(job["ended"] is not None for job in report["jobs"])
    return seconds, f"{seconds:.1f} s; {ran:,} of {len(report['jobs']):,} jobs ran"
