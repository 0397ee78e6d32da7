"""When waiting gangs should start, and running ones end."""

import math
import pickle
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from gangline.engine.cluster.node import Tenant
from gangline.engine.cluster.table import Floats
from gangline.engine.explain.forecast import Future
from gangline.engine.gangs.runs import are_services
from gangline.engine.predictions.run_times import ANY_JOBS, OLD_AGE
from gangline.engine.state import EngineState
from gangline.model.facts import GangKey
from gangline.model.predictions import Estimate, Forecast, Lookalikes
from gangline.model.sizes import time_limit_of

# Two more runs narrow a range by about a quarter. They are made if the first is this quick.
_MOST_WORK_TO_REPEAT = 1000
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class _Job(NamedTuple):
    """A gang, or another scheduler's pod, that is expected to end."""

    tenant: Tenant
    jobs: Lookalikes
    limit: float
    age: float = 0.0


def forecasts(
    state: EngineState, keys: Collection[GangKey], most_work: float
) -> dict[GangKey, Forecast]:
    """A forecast for each of these gangs that waits, unless that would take over `most_work`."""
    gangs = state.ledger.gangs
    waiting = [key for key in keys if key in gangs and gangs[key].has_unplaced]
    waiting = [key for key in waiting if not (gangs[key].run or gangs[key].spec.blocker)]
    if not waiting:
        return {}
    pickled, jobs = pickle.dumps(state), [*_running(state), *_others(state)]
    future = Future(pickled, {})
    by_limits = future.starts(waiting, most_work)
    runs = []
    for chances in _draws(len(jobs)):
        found = zip(jobs, _run_times(state, jobs, chances).tolist(), strict=True)
        if lengths := {job.tenant: seconds for job, seconds in found if seconds < job.limit}:
            future = Future(pickled, lengths)
        runs.append(future.starts(waiting, most_work) if lengths else by_limits)
        if future.work > min(_MOST_WORK_TO_REPEAT, most_work / 3):
            break
    starts = {key: times for key in waiting if (times := [run[key] for run in runs if key in run])}
    ended = state.run_times.ended_jobs()
    known = state.calibration.calibrated(starts, by_limits, ended, state.clock.now)
    return known if future.work > most_work else dict.fromkeys(waiting, Forecast()) | known


def likely_ends(state: EngineState) -> dict[GangKey, Estimate]:
    """When the running gangs should end. One that should run to its limit is left out."""
    jobs, now = list(_running(state)), state.clock.now
    lengths = [_run_times(state, jobs, chance).tolist() for chance in (0.5, 0.1, 0.9)]
    found = {}
    for job, *seconds in zip(jobs, *lengths, strict=True):
        assert isinstance(job.tenant, GangKey)
        stop = state.ledger.gangs[job.tenant].ends
        likely, earliest, latest = (min(now - job.age + each, stop) for each in seconds)
        if seconds[1] < job.limit and earliest < stop:
            found[job.tenant] = Estimate(likely, earliest, latest, state.run_times.ended_jobs())
    return found


def _draws(count: int) -> Iterator[Floats | float]:
    """Each job's chance in each run: the median, an even scatter, and that scatter's mirror."""
    scatter = 0.02 + 0.96 * (np.arange(1, count + 1) * _GOLDEN_RATIO % 1)
    yield from (0.5, scatter, 1 - scatter)


def _run_times(state: EngineState, jobs: list[_Job], chances: Floats | float) -> Floats:
    groups: dict[tuple[Lookalikes, float], int] = {}
    members = np.array([groups.setdefault(job[1:3], len(groups)) for job in jobs], np.int64)
    ages = np.array([job.age for job in jobs])
    return state.run_times.quantiles([*groups], members, ages, chances, state.clock.now)


def _running(state: EngineState) -> Iterator[_Job]:
    for key, run in sorted(state.run_times.running.items()):
        age = max(state.clock.now - run.started, 1e-3)
        if age < OLD_AGE or run.limit < math.inf:
            yield _Job(key, run.jobs, run.limit, age)


def _others(state: EngineState) -> Iterator[_Job]:
    """The gangs that wait, and other schedulers' pods."""
    ledger, now = state.ledger, state.clock.now
    for key in sorted(ledger.gangs):
        if (gang := ledger.gangs[key]).has_unplaced and not gang.run:
            pods = list(gang.unplaced)
            if (limit := time_limit_of(pods, gang.time_limit)) < math.inf or not are_services(pods):
                yield _Job(key, state.runs.lookalikes_of(gang)[0], limit)
    for uid in sorted(uid for uid, booking in ledger.bookings.items() if not booking.pod.gang):
        pod = ledger.bookings[uid].pod
        age = max(now - (pod.tenure.started or pod.created), 1e-3)
        if not pod.tenure.endless and age < OLD_AGE:
            yield _Job(uid, ANY_JOBS, pod.tenure.deadline, age)
