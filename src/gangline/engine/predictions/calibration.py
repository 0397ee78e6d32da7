"""Turns forecasts into a range, by how far earlier forecasts were from the real starts.

A forecast knows nothing of later arrivals, and little of when jobs will end. So each job's first
estimate is kept, and its miss is measured in logs of the wait. The middle of the recent misses
corrects the next estimate, and their tails give its range.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from gangline.model import replace
from gangline.model.facts import GangKey
from gangline.model.predictions import Accuracy, Estimate, Forecast, Prediction, Punctuality

_MISSES_ALLOWED = 0.2
_KEPT = 120
# Jobs that come together miss together, so only one of them is learned from.
_LEAST_APART = 300.0
# Where waits are long, new predictions would push out every one whose outcome is known.
_MOST_OPEN = 80
# Waits are compared with a minute added, so that 2 s against 20 s is no great miss.
_MINUTE = 60.0
# The misses that are assumed before any is known. They are typical of the ITP traces.
_ASSUMED_MISSES = (-1.3, -0.8, -0.4, -0.15, 0.0, 0.05, 0.2, 0.5, 0.9, 1.4)
_DOUBT_OF_ONE_FORECAST = 1.25
# How hard the range is widened or narrowed when too few or too many of the recent ones held.
_FEEDBACK = 1.5
_OUTCOMES_ASSUMED = 20
_ABSURD = 20


class _Correction(NamedTuple):
    """What is added to the log of a wait, for each unit of doubt."""

    earliest: float
    likely: float
    latest: float


class Calibration:
    """The latest predictions and their outcomes, and a score of all."""

    def __init__(self) -> None:
        self.accuracy = Accuracy()
        self._recent: deque[Prediction] = deque(maxlen=_KEPT)
        self._first: dict[GangKey, Prediction] = {}
        """The first prediction for each gang that still waits."""

    def add(self, predictions: Iterable[Prediction], now: float) -> None:
        """Keep the predictions of the gangs that have had none."""
        new = [each for each in predictions if each.gang not in self._first]
        self._first |= {each.gang: each for each in new}
        recent = self._recent
        is_due = new and not (recent and now < recent[-1].made + _LEAST_APART)
        if is_due and sum(_verdict(each, now) is None for each in recent) < _MOST_OPEN:
            recent.append(new[len(new) // 2])

    def settle(self, key: GangKey, started: float | None) -> None:
        """Hear that a gang has started or, with None, that it has left the line."""
        if not (first := self._first.pop(key, None)):
            return
        place = self._recent.index(first) if first in self._recent else None
        if started is None:
            if place is not None:
                del self._recent[place]
            return
        done = replace(first, started=max(started, first.made))
        if place is not None:
            self._recent[place] = done
        verdict = str(_verdict(done, started))
        self.accuracy = replace(self.accuracy, **{verdict: getattr(self.accuracy, verdict) + 1})

    def remembered(self) -> tuple[Prediction, ...]:
        return tuple(self._recent)

    def recall(self, earlier: Iterable[Prediction], accuracy: Accuracy) -> None:
        self._recent.extend(each for each in earlier if not each.doubt or 1 <= each.doubt < _ABSURD)
        self._first |= {each.gang: each for each in self._recent if each.started is None}
        self.accuracy = accuracy

    def calibrated(
        self,
        starts: dict[GangKey, list[float]],
        by_limits: dict[GangKey, float],
        earlier_jobs: int,
        now: float,
    ) -> dict[GangKey, Forecast]:
        """The forecast for each gang, given when it started in each run forward."""
        learned = _correction([p for p in self._recent if p.doubt], _ASSUMED_MISSES, now)
        declared = _correction([p for p in self._recent if not p.doubt], [0.0] * 10, now)
        found = {}
        for key, times in starts.items():
            if set(times) == {by_limits.get(key)}:
                start, doubt, rests_on = times[0], 0.0, None
                steps = [declared.earliest, 0.0, declared.latest]
            else:
                logs = [_log(time - now) for time in times]
                doubt = 1 + (max(logs) - min(logs)) / 4 if logs[1:] else _DOUBT_OF_ONE_FORECAST
                start, rests_on = median(times), earlier_jobs
                steps = [doubt * each for each in learned]
            earliest, likely, latest = (_moved(start, step, now) for step in steps)
            estimate = Estimate(likely, earliest, latest, rests_on)
            prediction = Prediction(key, now, start, doubt, earliest, latest)
            found[key] = Forecast(by_limits.get(key), estimate, prediction)
        return found


def _log(wait: float) -> float:
    return math.log(max(wait, 0) + _MINUTE)


def _moved(start: float, step: float, now: float) -> float:
    return now + max(0, math.exp(_log(start - now) + step) - _MINUTE) if step else start


def _verdict(prediction: Prediction, now: float) -> Punctuality | None:
    """None while the job waits and its range has not passed."""
    started = prediction.started
    # A start that time limits tell to the second still takes a moment to come about.
    if (now if started is None else started) > prediction.latest + _MINUTE * (not prediction.doubt):
        return Punctuality.LATE
    if started is None:
        return None
    return Punctuality.EARLY if started < prediction.earliest else Punctuality.HELD


def _correction(recent: list[Prediction], assumed: Sequence[float], now: float) -> _Correction:
    misses = [(miss, False) for miss in assumed]
    for each in recent:
        waited = (now if each.started is None else each.started) - each.made
        miss = (_log(waited) - _log(each.start - each.made)) / (each.doubt or 1)
        misses.append((miss, each.started is None))
    verdicts = [verdict for each in recent if (verdict := _verdict(each, now))]
    surplus = _MISSES_ALLOWED * len(verdicts) - sum(v is not Punctuality.HELD for v in verdicts)
    allowed = _MISSES_ALLOWED + _FEEDBACK * surplus / (len(verdicts) + _OUTCOMES_ASSUMED)
    tail = min(max(allowed / 2, 0.02), 0.3)
    early, middle, late = _quantiles(sorted(misses), (tail, 0.5, 1 - tail))
    return _Correction(min(early, 0), middle, max(late, 0))


def _quantiles(misses: list[tuple[float, bool]], chances: Sequence[float]) -> list[float]:
    """Kaplan and Meier's quantiles: the miss of a job that still waits is at least what it is."""
    found: list[float] = []
    left = 1.0
    for passed, (miss, is_open) in enumerate(misses):
        left *= 1 if is_open else 1 - 1 / (len(misses) - passed)
        found += [miss for chance in chances[len(found) :] if 1 - left >= chance - 1e-9]
    return found + [misses[-1][0]] * (len(chances) - len(found))
