"""How jobs have ended, by their names. It outlasts their objects, for the jobs that come after."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from gangline.dialects.core.objects import Malformed, Object
from gangline.dialects.core.store import Name
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.model.facts import GangKey, Pod, Stage
from gangline.model.start_conditions import JobEnding

_MOST_REMEMBERED = 2000


class SavedOutcome(Struct, frozen=True, array_like=True):
    """How the last job of a name ended, as the scheduler's ConfigMap stores it."""

    gang: GangKey
    ending: JobEnding


class _Job(NamedTuple):
    """A job that exists."""

    created: float
    ending: JobEnding | None


def ending_of_job(dialect: JobDialect[Any], job: Object) -> JobEnding | None:
    """How the job has ended, or None if it has not."""
    if isinstance(job, Malformed):
        return None
    if dialect.is_over(job):
        return JobEnding.SUCCEEDED if dialect.outcome(job).succeeded else JobEnding.FAILED
    return JobEnding.FAILED if is_out_of_time(job) else None


def ending_of_pods(pods: Collection[Pod], minimum: int = 1) -> JobEnding | None:
    """How a gang with no job object has ended, or None if it has not."""
    # A pod that is told to stop may exit with any code.
    if not (pods and all(pod.finished and not pod.terminating for pod in pods)):
        return None
    if any(pod.stage is Stage.FAILED for pod in pods):
        return JobEnding.FAILED
    return JobEnding.SUCCEEDED if len(pods) >= minimum else None


class Outcomes:
    """A name stands for the newest job that has it or, if none exists, for the last that had."""

    def __init__(self, changed: Callable[[str, str], None], is_awaited: Callable[[Name], bool]):
        """`changed` is told each namespace and name whose outcome may be new."""
        self._changed, self._is_awaited = changed, is_awaited
        self._existing: dict[Name, dict[GangKey, _Job]] = {}
        self._endings: dict[str, dict[str, JobEnding]] = {}
        """Each namespace's latest endings by name, oldest first, of jobs that exist or not."""
        self._count = 0
        self._simulated: dict[Name, JobEnding] = {}

    def is_known(self, name: Name) -> bool:
        return name in self._existing or self.ending(name) is not None

    def ending(self, name: Name) -> JobEnding | None:
        if name in self._simulated:
            return self._simulated[name]
        if jobs := self._existing.get(name):
            return jobs[max(jobs, key=lambda k: (jobs[k].created, not jobs[k].ending, k))].ending
        return self._endings.get(name[0], {}).get(name[1])

    def see(self, key: GangKey, created: float, ending: JobEnding | None) -> None:
        jobs, job = self._existing.setdefault(key[:2], {}), _Job(created, ending)
        if jobs.get(key) != job:
            jobs[key] = job
            self._remember(key[:2], self.ending(key[:2]))

    def has_ended(self, key: GangKey) -> bool:
        job = self._existing.get(key[:2], {}).get(key)
        return bool(job and job.ending)

    def gone(self, key: GangKey, otherwise: JobEnding | None) -> None:
        """The job is deleted. If it had not ended, it is remembered as `otherwise`."""
        if job := self._existing.get(key[:2], {}).pop(key, None):
            if not self._existing[key[:2]]:
                del self._existing[key[:2]]
                self._remember(key[:2], job.ending or otherwise)
            else:
                self._remember(key[:2], self.ending(key[:2]))

    def simulate(self, name: Name, ending: JobEnding) -> None:
        """Take an ending that no object shows, since a simulation has no operators to write it."""
        self._simulated.setdefault(name, ending)
        self._changed(*name)

    def forget_namespace(self, namespace: str) -> None:
        self._count -= len(self._endings.pop(namespace, ()))

    def saved(self) -> tuple[SavedOutcome, ...]:
        """The endings to keep over a restart: first those that jobs wait for, then the newest."""
        found = (
            SavedOutcome(GangKey(namespace, name), ending)
            for namespace, endings in self._endings.items()
            for name, ending in reversed(endings.items())
        )
        return tuple(sorted(found, key=lambda each: not self._is_awaited(each.gang[:2])))

    def recall(self, saved: Iterable[SavedOutcome]) -> None:
        """Take the endings that an earlier scheduler saw, where nothing newer is known."""
        for each in reversed([*saved]):
            if not self.is_known(each.gang[:2]):
                self._remember(each.gang[:2], each.ending)

    def _remember(self, name: Name, ending: JobEnding | None) -> None:
        self._changed(*name)
        if self._endings.get(name[0], {}).pop(name[1], None):
            self._count -= 1
        if ending:
            self._endings.setdefault(name[0], {})[name[1]] = ending
            self._count += 1
            if self._count > _MOST_REMEMBERED:
                self._forget_one()

    def _forget_one(self) -> None:
        """The namespace with the most endings loses its oldest, so that none crowds out another."""
        namespace = max(self._endings, key=lambda each: len(self._endings[each]))
        names = self._endings[namespace]
        unwanted = (name for name in names if not self._is_awaited((namespace, name)))
        del names[next(unwanted, next(iter(names)))]
        self._count -= 1
