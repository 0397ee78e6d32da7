"""Predicts how long a job will run, as a distribution over bins.

Run times are kept at six levels: all jobs, a size, a user, a user's jobs of one size, a family
among those, and a burst of that. Each is blended with the one before, so a thin one says little.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gangline.engine.cluster.table import Floats, Ints
from gangline.model.facts import GangKey
from gangline.model.predictions import (
    BINS,
    ENOUGH_JOBS,
    EndedRun,
    Lookalikes,
    Measure,
    PastRuns,
)

_Series: TypeAlias = tuple[Lookalikes, Measure]

ANY_JOBS = Lookalikes()
OLD_AGE = 30 * 86400.0
"""A job with no limit that has run this long is taken for a service."""
LONGEST_DECOY = 600.0
"""Runs up to this long do not help their user's later jobs onto reserved nodes."""

_BINS_PER_OCTAVE = 3
_FIRST_BIN_SECONDS = 4.0
_LAST = BINS - 1
# For each level: the part of its weight that a run keeps when the next one ends, and how many are
# kept. A narrow level follows its user's habits closely.
_DECAYS = (0.999, 0.99, 0.98, 0.95, 0.9, 0.9)
_KEPT = (1000, 300, 150, 60, 30, 30)
_WEIGHTS = [decay ** np.arange(kept)[::-1] for decay, kept in zip(_DECAYS, _KEPT, strict=True)]
_RUNS_A_PARENT_IS_WORTH = 4
_RUNS_THE_RUNNING_ARE_WORTH = 10
_FIRST_LEVEL_WITH_AGES, _FAMILY, _BURST = 3, 4, 5
# How many series each level keeps of long runs, and how many of the other measures.
_MOST_SERIES = (3, 40, 150, 300, 250, 150)
_MOST_CACHED = 5000


class Run(NamedTuple):
    """The run of a job that has not ended."""

    jobs: Lookalikes
    started: float
    limit: float


def _position(seconds: Any, unit: Any) -> Any:
    """Where these times lie among the bins, if the first begins at `unit`."""
    octaves = np.log2(np.maximum(seconds / unit, 1))
    return np.minimum(_BINS_PER_OCTAVE * octaves, BINS - 1e-6)


def _unit(limit: float, measure: Measure) -> float:
    if measure is not Measure.OF_LIMIT:
        return _FIRST_BIN_SECONDS
    return float(max(limit, 1) / 2 ** (_LAST / _BINS_PER_OCTAVE))


def _prior(measure: Measure) -> Floats:
    """With no past, a job lasts to its limit, or for any time from seconds to days."""
    bins = np.arange(BINS)
    if measure is Measure.OF_LIMIT:
        return np.where(bins == _LAST, 1.0, 0.0)
    shortest = LONGEST_DECOY if measure is Measure.LONG else 16
    first, day = _position(np.array([shortest, 86400]), _FIRST_BIN_SECONDS)
    chances: Floats = (bins >= first) * 0.5 ** (np.maximum(bins - day, 0) / _BINS_PER_OCTAVE)
    chances /= chances.sum()
    return chances


def _blur(measure: Measure) -> Floats:
    """Spreads a run over its bin and the two beside it. Reaching a limit is exact, though."""
    blur = 0.6 * np.eye(BINS) + 0.2 * (np.eye(BINS, k=1) + np.eye(BINS, k=-1))
    if measure is Measure.OF_LIMIT:
        blur[_LAST, :_LAST] = blur[:_LAST, _LAST] = 0
    spread: Floats = blur / blur.sum(axis=1, keepdims=True)
    return spread


_PRIORS = {measure: _prior(measure) for measure in Measure}
_BLURS = {measure: _blur(measure) for measure in Measure}
_NO_RUNS = np.zeros(BINS)


@lru_cache(maxsize=4096)
def _levels(jobs: Lookalikes) -> tuple[Lookalikes | None, ...]:
    user, size, family = jobs.submitter, jobs.size, jobs.family
    if not user:
        return ANY_JOBS, *[None] * _BURST
    wider = ANY_JOBS, Lookalikes("", size), Lookalikes(user), Lookalikes(user, size)
    named = Lookalikes(user, size, family) if family else None
    return *wider, named, jobs if jobs.burst >= 0 else None


def _depth(level: Lookalikes) -> int:
    if level.burst >= 0:
        return _BURST
    return _FAMILY if level.family else 2 * bool(level.submitter) + (level.size >= 0)


class RunTimes:
    """The run times of the jobs that have ended, and the ages of those that run."""

    def __init__(self) -> None:
        self.running: dict[GangKey, Run] = {}
        self._series: dict[_Series, bytes] = {}
        """The least recently used first."""
        self._rivals: dict[tuple[int, bool], dict[_Series, None]] = {}
        """The series that can push each other out, by level and by whether they have long runs."""
        self._running_at: dict[Lookalikes, dict[GangKey, Run]] = {}
        self._counts: dict[_Series, Floats] = {}
        self._without_ages: dict[_Series, Floats] = {}

    def ended_jobs(self, measure: Measure = Measure.SECONDS) -> int:
        """How many ended jobs the predictions rest on."""
        return len(self._series.get((ANY_JOBS, measure), b""))

    def start(self, key: GangKey, run: Run) -> None:
        self.running[key] = run
        for level in filter(None, _levels(run.jobs)[_FIRST_LEVEL_WITH_AGES:]):
            self._running_at.setdefault(level, {})[key] = run

    def stop(self, key: GangKey) -> None:
        run = self.running.pop(key)
        for level in filter(None, _levels(run.jobs)[_FIRST_LEVEL_WITH_AGES:]):
            del self._running_at[level][key]
            if not self._running_at[level]:
                del self._running_at[level]

    def learn(self, run: EndedRun) -> None:
        found = int(_position(run.seconds, _FIRST_BIN_SECONDS))
        bins = {Measure.SECONDS: found}
        if run.seconds > LONGEST_DECOY:
            bins[Measure.LONG] = found
        if run.limit < math.inf:
            part = int(_position(run.seconds, _unit(run.limit, Measure.OF_LIMIT)))
            bins[Measure.OF_LIMIT] = _LAST if run.seconds >= 0.99 * run.limit else part
        for level in filter(None, _levels(run.jobs)[::-1]):
            for measure, each in bins.items():
                series = level, measure
                self._keep(series, self._series.get(series, b"") + bytes([each]))

    def remembered(self) -> tuple[PastRuns, ...]:
        return tuple(PastRuns(*series, bins) for series, bins in reversed(self._series.items()))

    def recall(self, past: Sequence[PastRuns]) -> None:
        """Take up an earlier engine's runs, as the ones that followed any that were primed.

        A series that is as long as the primed one may have those runs already, and replaces it.
        """
        for each in reversed(past):
            series = each.jobs, each.measure
            primed = self._series.get(series, b"")
            if bins := bytes(min(one, _LAST) for one in each.bins[-_KEPT[0] :]):
                self._keep(series, primed + bins if len(bins) < len(primed) else bins)

    def quantiles(
        self,
        groups: Sequence[tuple[Lookalikes, float]],
        members: Ints,
        ages: Floats,
        chances: Floats | float,
        now: float | None = None,
    ) -> Floats:
        """For many jobs at once: the run times that they stay within, with these chances.

        Each job is one of the `members` of the `groups`, which are lookalikes with a time limit.
        With `now`, running lookalikes count as evidence too, which costs more.
        """
        if not members.size:
            return np.zeros(0)
        series = [(jobs, self._measure_for(jobs, limit)) for jobs, limit in groups]
        units = np.array([_unit(g[1], s[1]) for g, s in zip(groups, series, strict=True)])[members]
        limits = np.array([limit for _, limit in groups])[members]
        found = _quantiles(self._distributions(series, now), members, units, ages, chances)
        if self.ended_jobs() < ENOUGH_JOBS:
            # Found at a random moment of its run, a job has a chance p of p of it lying ahead.
            by_age = np.maximum(ages, _FIRST_BIN_SECONDS) / (1 - chances)
            found = np.where((ages > 0) & (limits == math.inf), by_age, found)
        bounded: Floats = np.minimum(np.maximum(found, ages), limits)
        return bounded

    def geometric_mean(self, jobs: Lookalikes, limit: float, now: float) -> float:
        measure = self._measure_for(jobs, limit)
        # The last bin of a limit has no width, so that jobs which reach theirs get it exactly.
        middle = self._blend([(jobs, measure)], now)[0] @ np.minimum(np.arange(BINS) + 0.5, _LAST)
        return min(float(_unit(limit, measure) * 2 ** (middle / _BINS_PER_OCTAVE)), limit)

    def quantile_without_decoys(self, jobs: Lookalikes, chance: float, now: float) -> float:
        totals = self._blend([(jobs, Measure.LONG)], now)[0].cumsum()
        place = np.interp(chance, totals, np.arange(1, BINS + 1))
        return float(_FIRST_BIN_SECONDS * 2 ** (place / _BINS_PER_OCTAVE))

    def _measure_for(self, jobs: Lookalikes, limit: float) -> Measure:
        """A job with a limit goes by parts of limits, if that is steadier for its nearest kin."""
        if limit == math.inf:
            return Measure.SECONDS
        if self.ended_jobs() < ENOUGH_JOBS:
            return Measure.OF_LIMIT
        levels = filter(None, _levels(jobs)[::-1])
        nearest = next(each for each in levels if (each, Measure.SECONDS) in self._series)
        seconds = np.frombuffer(self._series[nearest, Measure.SECONDS], np.uint8)
        parts = np.frombuffer(self._series.get((nearest, Measure.OF_LIMIT), b""), np.uint8)
        is_steadier = 2 * parts.size >= seconds.size and parts.std() <= seconds.std()
        return Measure.OF_LIMIT if is_steadier else Measure.SECONDS

    def _keep(self, series: _Series, bins: bytes) -> None:
        self._series.pop(series, None)
        self._series[series] = bins[-_KEPT[_depth(series[0])] :]
        self._counts.pop(series, None)
        self._without_ages.clear()
        depth = _depth(series[0])
        rivals = self._rivals.setdefault((depth, series[1] is Measure.LONG), {})
        rivals.pop(series, None)
        rivals[series] = None
        if len(rivals) > _MOST_SERIES[depth]:
            oldest = next(iter(rivals))
            if depth == _FAMILY:  # One user's many names must not cost others their past.
                ((user, _),) = Counter(jobs.submitter for jobs, _ in rivals).most_common(1)
                oldest = next(each for each in rivals if each[0].submitter == user)
            del rivals[oldest], self._series[oldest]
            self._counts.pop(oldest, None)

    def _distributions(self, wanted: list[_Series], now: float | None) -> Floats:
        if now is not None:
            return self._blend(wanted, now)
        known = self._without_ages
        if len(known) > _MOST_CACHED:
            known.clear()
        if new := [each for each in dict.fromkeys(wanted) if each not in known]:
            known.update(zip(new, self._blend(new, None), strict=True))
        return np.array([known[each] for each in wanted])

    def _blend(self, wanted: list[_Series], now: float | None) -> Floats:
        chances = np.array([_PRIORS[measure] for _, measure in wanted])
        paths = [[(level, measure) for level in _levels(jobs)] for jobs, measure in wanted]
        for depth, steps in enumerate(zip(*paths, strict=True)):
            counts = np.array([self._counts_of(*step) for step in steps])
            counts += _RUNS_A_PARENT_IS_WORTH * chances
            if now is not None and depth >= _FIRST_LEVEL_WITH_AGES:
                ages = {step: self._ages(step[0], step[1], now) for step in dict.fromkeys(steps)}
                counts += _spread_beyond(np.array([ages[step] for step in steps]), counts)
            chances = counts / counts.sum(axis=1, keepdims=True)
        return chances

    def _counts_of(self, level: Lookalikes | None, measure: Measure) -> Floats:
        if not level or (series := (level, measure)) not in self._series:
            return _NO_RUNS
        if series not in self._counts:
            bins = np.frombuffer(self._series[series], np.uint8)
            counts = np.bincount(bins, _WEIGHTS[_depth(level)][-bins.size :], BINS)
            self._counts[series] = counts @ _BLURS[measure]
        return self._counts[series]

    def _ages(self, level: Lookalikes | None, measure: Measure, now: float) -> Floats:
        """How many of the level's running jobs have reached each bin, scaled to their worth."""
        runs: Iterable[Run] = self._running_at.get(level, {}).values() if level else ()
        if measure is Measure.OF_LIMIT:
            runs = (run for run in runs if run.limit < math.inf)
            ages = [(now - run.started) / _unit(run.limit, measure) for run in runs]
        else:
            ages = [(now - run.started) / _FIRST_BIN_SECONDS for run in runs]
        if not ages:
            return _NO_RUNS
        counts = np.bincount(_position(np.array(ages), 1).astype(np.int64), minlength=BINS)
        return counts.astype(np.float64) * min(1.0, _RUNS_THE_RUNNING_ARE_WORTH / len(ages))


def _spread_beyond(ages: Floats, counts: Floats) -> Floats:
    """Count each running job in the bins that it may yet end in, as `counts` has those.

    The jobs that have ended are the short ones, so they alone would predict too little.
    """
    beyond = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    spread: Floats = counts * (ages / np.maximum(beyond, 1e-200)).cumsum(axis=1)
    return spread


def _quantiles(
    distributions: Floats,
    rows: Ints,
    units: Floats,
    ages: Floats,
    chances: Floats | float,
) -> Floats:
    # The chance of outlasting each bin's start. Summing from the end keeps a thin tail exact.
    outlasting = np.zeros((len(distributions), BINS + 1))
    outlasting[:, :BINS] = distributions[:, ::-1].cumsum(axis=1)[:, ::-1]
    place = _position(ages, units)
    first = place.astype(np.int64)
    left = outlasting[rows, first] - (place - first) * distributions[rows, first]
    goal = left * (1 - chances)
    last = np.minimum((outlasting[rows, 1:] > goal[:, None]).sum(axis=1), _LAST)
    part = (outlasting[rows, last] - goal) / np.maximum(distributions[rows, last], 1e-300)
    seconds: Floats = units * 2 ** ((last + np.minimum(part, 1)) / _BINS_PER_OCTAVE)
    return seconds
