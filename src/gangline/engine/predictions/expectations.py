"""The run times that gangs are scheduled by, while they wait in the order `Learned`.

A prediction shifts a little whenever any job ends, and a gang whose numbers change needs a turn. So
waiting lookalikes share one expectation, which is replaced only once it is far from the prediction.
"""

import math
from collections.abc import Iterable
from itertools import islice
from typing import TypeAlias

from gangline.engine.clock import Clock
from gangline.engine.predictions.learned_order import CHANCE_TO_BACKFILL
from gangline.engine.predictions.run_times import RunTimes
from gangline.model.facts import GangKey
from gangline.model.predictions import ENOUGH_JOBS, EndedRun, Expectation, Lookalikes, Measure

_Group: TypeAlias = tuple[Lookalikes, float]
"""Lookalikes with one time limit."""

_FAR = 2
_SECONDS_FRESH = 60
_MOST_OWN_REVIEWED, _ALSO_REVIEWED = 8, 2


class Expectations:
    """An expectation for each group of waiting gangs."""

    def __init__(self, run_times: RunTimes, clock: Clock) -> None:
        self._run_times, self._clock = run_times, clock
        self._in_force: dict[_Group, Expectation] = {}
        """The one that has gone longest without a review first."""
        self._waiting: dict[_Group, set[GangKey]] = {}
        self._groups: dict[GangKey, _Group] = {}
        self._fresh: dict[_Group, Expectation] = {}
        """What has been worked out in this minute, and since the last job ended."""
        self._minute = 0.0

    def join(self, key: GangKey, jobs: Lookalikes, limit: float) -> Expectation:
        """Count a gang as waiting, and return what is expected of it."""
        group = jobs, limit
        if self._groups.get(key) != group:
            self.leave(key)
            self._groups[key] = group
            self._waiting.setdefault(group, set()).add(key)
        if group not in self._in_force:
            self._in_force[group] = self._predict(group)
        return self._in_force[group]

    def leave(self, key: GangKey) -> None:
        if group := self._groups.pop(key, None):
            self._waiting[group].remove(key)
            if not self._waiting[group]:
                del self._waiting[group], self._in_force[group]

    def review(self, ended: list[EndedRun]) -> set[GangKey]:
        """Follow the ends of jobs. Returns the gangs whose expectation has changed.

        Only a few groups are looked at, so that the cost follows neither the line nor the ends.
        """
        self._fresh.clear()
        changed: set[GangKey] = set()
        own = dict.fromkeys(g for run in ended if (g := (run.jobs, run.limit)) in self._in_force)
        groups = *islice(own, _MOST_OWN_REVIEWED), *islice(self._in_force, _ALSO_REVIEWED)
        for group in dict.fromkeys(groups):
            old = self._in_force.pop(group)
            if group in self._waiting:  # One that was recalled may have no gang any more.
                new = self._predict(group)
                self._in_force[group] = new if _is_far(old, new) else old
                if self._in_force[group] is not old:
                    changed |= self._waiting[group]
        return changed

    def remembered(self) -> tuple[Expectation, ...]:
        return tuple(each for group, each in self._in_force.items() if group in self._waiting)

    def recall(self, earlier: Iterable[Expectation]) -> None:
        for each in (each for each in earlier if each.typical >= 1):
            self._in_force[each.jobs, each.limit or math.inf] = each

    def _predict(self, group: _Group) -> Expectation:
        now = self._clock.now
        if self._minute != now // _SECONDS_FRESH:
            self._minute = now // _SECONDS_FRESH
            self._fresh.clear()
        if group not in self._fresh:
            (jobs, limit), run_times = group, self._run_times
            typical, likely = _rounded(run_times.geometric_mean(jobs, limit, now)), None
            if run_times.ended_jobs(Measure.LONG) >= ENOUGH_JOBS:
                likely = _rounded(run_times.quantile_without_decoys(jobs, CHANCE_TO_BACKFILL, now))
            self._fresh[group] = Expectation(
                jobs, limit if limit < math.inf else None, typical, likely
            )
        return self._fresh[group]


def _rounded(seconds: float) -> float:
    """Whole seconds, so that no decision hangs on how a processor rounds."""
    return float(max(round(seconds), 1))


def _is_far(old: Expectation, new: Expectation) -> bool:
    pairs = (old.typical, new.typical), (old.likely, new.likely)
    return any(max(a, b) > _FAR * min(a, b) if a and b else a != b for a, b in pairs)
