"""The course of a fake pod: the state of each container at any time after its admission."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.requests import is_sidecar
from gangline.dialects.fake.commands import KILLED, TERMINATED, Run
from gangline.dialects.fake.pods import annotated_lifetime, lifetime, run_of

_FIRST_RESTART, _FIRST_BACK_OFF, _LONGEST_BACK_OFF = 1.0, 10.0, 300.0
_BACK_OFF_FORGOTTEN = 600.0
_ENDLESS = Run(math.inf, stop_code=TERMINATED)


class Pace(NamedTuple):
    """The seconds that a kubelet and its containers take."""

    start: float
    notice: float
    """To see that a container has ended, so the least that one seems to run or take to stop."""
    stop: float
    """To stop a container that is not known to leave at once."""


LIFELIKE = Pace(1.0, 1.0, 3.0)
INSTANT = Pace(0.0, 0.0, 0.0)


class Stint(NamedTuple):
    """A container's latest run. It has no times while the container waits for its first."""

    began: float | None = None
    ended: float | None = None
    exit_code: int = 0
    """Until it has ended, the code that it would have if it were stopped."""
    restarts: int = 0
    will_restart: bool = False

    @property
    def is_running(self) -> bool:
        return self.began is not None and self.ended is None

    @property
    def is_over(self) -> bool:
        return self.ended is not None and not self.will_restart

    def stopped(self, now: float, exit_code: int | None) -> "Stint":
        if self.ended is not None:
            return self._replace(will_restart=False)
        own = KILLED if self.began is None else self.exit_code
        return Stint(self.began or now, now, own if exit_code is None else exit_code, self.restarts)


class Moment(NamedTuple):
    """A pod's phase, and the state of its init containers and of its others."""

    phase: str
    inits: tuple[Stint, ...]
    mains: tuple[Stint, ...]
    reason: str = ""

    @property
    def is_over(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def exit_code(self) -> int:
        """The first code of failure, if the pod has failed."""
        ended = (each for each in (*self.mains, *self.inits) if each.is_over)
        codes = (each.exit_code for each in ended if each.exit_code and self.phase == "Failed")
        return next(codes, 0)

    def stopped(self, now: float, exit_code: int | None = None, reason: str = "") -> "Moment":
        """The pod with all stopped. Containers exit with `exit_code`, or as they do when told."""
        inits = tuple(each.stopped(now, 0) if each.is_running else each for each in self.inits)
        mains = tuple(each.stopped(now, exit_code) for each in self.mains)
        has_failed = reason or exit_code or any(each.exit_code for each in mains)
        return Moment("Failed" if has_failed else "Succeeded", inits, mains, reason)

    def seconds_to_stop(self, pace: Pace) -> float:
        codes = [each.exit_code for each in self.mains if each.is_running]
        return pace.stop if KILLED in codes or TERMINATED in codes else pace.notice


def moment_of(pod: PodObject, admitted: float, now: float, pace: Pace) -> tuple[Moment, float]:
    """The pod's state now, and when it next changes. Raises InputError as `lifetime` does."""
    told, start = annotated_lifetime(pod), admitted + pace.start
    end = start + told.seconds if told else math.inf
    deadline = admitted + (pod.spec.active_deadline_seconds or math.inf)
    timeline = _Timeline(pod, min(now, end, deadline), pace, obeys_commands=not told)
    moment = timeline.moment(start)
    if moment.is_over:
        return moment, math.inf
    if told and end <= min(now, deadline):
        return moment.stopped(now, told.exit_code), math.inf
    if deadline <= now:
        return moment.stopped(now, TERMINATED, "DeadlineExceeded"), math.inf
    return moment, min(timeline.next_change, end, deadline)


class _Timeline:
    """Plays a pod's containers up to a given time, and notes the first change after it."""

    def __init__(self, pod: PodObject, now: float, pace: Pace, *, obeys_commands: bool) -> None:
        self.next_change = math.inf
        self._pod = pod
        self._now = now
        self._pace = pace
        self._obeys_commands = obeys_commands

    def moment(self, start: float) -> Moment:
        spec = self._pod.spec
        policy = spec.restart_policy
        inits = []
        has_failed = False
        for container in spec.init_containers:
            if is_sidecar(container):
                inits.append(self._play(_ENDLESS, start, policy))
                continue
            run = (self._obeys_commands and run_of(container, spec)) or Run(0.0)
            stint = self._play(run, start, "Never" if policy == "Never" else "OnFailure")
            inits.append(stint)
            has_failed = has_failed or (stint.is_over and bool(stint.exit_code))
            start = start + run.seconds if stint.is_over and not has_failed else math.inf
        mains = tuple(self._play(run, start, policy) for run in self._main_runs())
        moment = Moment("Running" if start <= self._now else "Pending", tuple(inits), mains)
        if has_failed:
            return moment.stopped(self._now)._replace(mains=mains)
        return moment.stopped(self._now) if all(each.is_over for each in mains) else moment

    def _main_runs(self) -> Iterator[Run]:
        spec = self._pod.spec
        for container in spec.containers:
            run = run_of(container, spec)
            if not self._obeys_commands or (not run and spec.restart_policy == "Always"):
                yield (run or _ENDLESS)._replace(seconds=math.inf)
            elif run:
                yield run._replace(seconds=max(run.seconds, self._pace.notice))
            else:
                yield _ENDLESS._replace(seconds=lifetime(self._pod).seconds)

    def _play(self, run: Run, start: float, policy: str) -> Stint:
        if not self._has_come(start):
            return Stint()
        again = policy == "Always" or (policy == "OnFailure" and run.exit_code != 0)
        restarts, pause = 0, _FIRST_RESTART
        while self._has_come(end := start + run.seconds):
            if not again or not self._has_come(end + pause):
                return Stint(start, end, run.exit_code, restarts, again)
            start, restarts = end + pause, restarts + 1
            if run.seconds < _BACK_OFF_FORGOTTEN:
                pause = min(max(2 * pause, _FIRST_BACK_OFF), _LONGEST_BACK_OFF)
        return Stint(start, None, run.stop_code, restarts)

    def _has_come(self, time: float) -> bool:
        if time > self._now:
            self.next_change = min(self.next_change, time)
        return time <= self._now
