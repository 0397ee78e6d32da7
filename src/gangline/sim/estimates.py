"""Estimates that are asked for during a simulation, and how they compare with the real starts."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct

from gangline.engine import Engine
from gangline.model.facts import GangKey
from gangline.model.predictions import Estimate

_MINUTE = 60


class Sampler:
    """Asks for an estimate at the submission of every Kth job that has to wait."""

    def __init__(self, engine: Engine, every: int) -> None:
        self.estimates: dict[GangKey, Estimate] = {}
        self._engine, self._every = engine, every
        self._waited = 0

    def see(self, waiting: Iterable[GangKey]) -> None:
        """Hear of the jobs that were submitted just now, and have not started."""
        chosen = []
        for key in waiting:
            self._waited += 1
            if self._waited % self._every == 0:
                chosen.append(key)
        forecasts = self._engine.forecasts(chosen)
        self._engine.keep_score(forecasts.values())
        self.estimates |= {key: each.estimate for key, each in forecasts.items() if each.estimate}


class JobEstimate(Struct):
    """When a job was expected to start, in seconds from the start of the simulation."""

    start: float
    earliest: float
    latest: float
    basis: str

    @classmethod
    def of(cls, estimate: Estimate, origin: float) -> "JobEstimate":
        times = estimate.likely, estimate.earliest, estimate.latest
        start, earliest, latest = (time - origin for time in times)
        return cls(start, earliest, latest, estimate.basis)


class Score(Struct):
    """How good the estimates were. Ratios are of waits, each with a minute added."""

    jobs: int
    coverage: float
    """The part of the jobs that started within their range."""
    width: float
    """The median ratio of a range's latest to its earliest."""
    error: float
    """The median factor by which the estimated wait was too long or too short."""


def score(jobs: Iterable[tuple[float, float, JobEstimate]]) -> Score | None:
    """The score for jobs that are given as their submission, their start and their estimate."""
    rows = [(at, started, e.start, e.earliest, e.latest) for at, started, e in jobs]
    if not rows:
        return None
    submitted, *times = np.array(rows).T
    real, likely, earliest, latest = (each - submitted + _MINUTE for each in times)
    return Score(
        len(rows),
        float(((earliest <= real) & (real <= latest)).mean()),
        float(np.median(latest / earliest)),
        float(np.median(np.maximum(real / likely, likely / real))),
    )
