"""Run times to start the predictor with, from a trace or a history."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from gangline.errors import InputError
from gangline.model.facts import Gang, GangKey, Pod, PodGone
from gangline.model.predictions import EndedRun, Lookalikes
from gangline.model.sizes import ended_run, gpus_of
from gangline.records.history import History, Step
from gangline.records.snapshot import Snapshot
from gangline.records.sources import is_recording, open_recording
from gangline.sim.traces import TraceJob, read_trace


def read_primer(path: Path | None) -> tuple[EndedRun, ...]:
    if not path:
        return ()
    if path.is_dir() or is_recording(path):
        runs = tuple(sorted(_recorded(open_recording(path))))
    else:
        jobs = read_trace(path, [], timed=True)
        in_order = sorted(_of_trace(job) for job in jobs if job.is_complete)
        # A trace's times are its own, and must not pass for the cluster's.
        runs = tuple(run._replace(ended=0) for run in in_order)
    if not runs:
        raise InputError(f"{path}: no job ends in it, so there is no run time to learn")
    return runs


def _of_trace(job: TraceJob) -> EndedRun:
    gpus = sum(gpus_of(shape) * count for shape, count in job.pods)
    limit = job.terms.time_limit or math.inf
    seconds = min(job.duration, limit)
    return EndedRun(job.submitted + seconds, Lookalikes.of(job.gang(), gpus), seconds, limit)


def _recorded(source: Snapshot | History) -> Iterator[EndedRun]:
    """The runs of the gangs whose pods all finish."""
    steps = source.steps() if isinstance(source, History) else [Step(source.at, [*source.records])]
    gangs: dict[GangKey, Gang] = {}
    homes: dict[str, GangKey] = {}
    pods: defaultdict[GangKey, dict[str, Pod]] = defaultdict(dict)
    learned: dict[GangKey, float] = {}
    for step in steps:
        finishing: set[GangKey] = set()
        for record in step.changes:
            if isinstance(record, Gang):
                gangs[record.key] = record
            elif isinstance(record, Pod) and record.gang:
                pods[record.gang][record.uid], homes[record.uid] = record, record.gang
                finishing.update([record.gang] if record.ending else ())
            elif isinstance(record, PodGone) and record.uid in homes:
                del pods[homes.pop(record.uid)][record.uid]
        for key in sorted(finishing):
            run = ended_run(gangs.get(key) or Gang(key), list(pods[key].values()))
            if run and learned.get(key) != run.ended:
                learned[key] = run.ended
                yield run
