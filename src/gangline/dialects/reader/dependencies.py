"""Which gangs wait for other jobs, and which of those can never start."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec.structs import replace

from gangline.dialects.core.objects import Object
from gangline.dialects.core.store import Name
from gangline.dialects.framework.group import Member, current
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.native.pods import Lone
from gangline.dialects.native.start_conditions import NO_CONDITIONS, StartConditions
from gangline.dialects.reader.outcomes import Outcomes, ending_of_job, ending_of_pods
from gangline.dialects.reader.owners import is_child
from gangline.model.blockers import Blocker, DependencyMissing, Inactive
from gangline.model.facts import Admission, Gang, GangKey
from gangline.model.start_conditions import (
    Dependency,
    DependencyCycle,
    DependencyNeverSatisfied,
    Held,
    JobEnding,
    Prerequisite,
)

_NAMES_SHOWN = 5

_Prerequisites = tuple[Prerequisite, ...]


class Dependencies:
    """Follows every job's ending, and gives each gang that waits for one its blocker."""

    def __init__(self) -> None:
        self.outcomes = Outcomes(self._outcome_changed, self._is_awaited)
        self._wanted: dict[str, dict[GangKey, _Prerequisites]] = {}
        """The prerequisites of each gang or sweep that has not started, by namespace."""
        self._awaited: dict[str, set[str]] = {}
        self._blockers: dict[GangKey, Blocker | None] = {}
        self._stale: set[str] = set()

    def see_job(self, dialect: JobDialect[Any], job: Object) -> None:
        if not is_child(job.metadata):
            self.outcomes.see(dialect.key(job), job.metadata.created, ending_of_job(dialect, job))

    def see_pods(self, gang: Gang, members: Collection[Member]) -> None:
        """Follow a gang that has no job object. One replica of a service is no job."""
        key = gang.key
        if not members or (key.kind == Lone.name and next(iter(members)).meta.controller):
            return
        pods = [each.pod for each in members if each.submitted >= gang.counts_since]
        ending = ending_of_pods(pods, gang.minimum)
        created = min(each.submitted for each in current(members))
        if any(is_child(each.meta) for each in members):
            # The pods' own job may make them again, and speaks for the name if it shares that.
            created, ending = 0.0, ending if ending is JobEnding.SUCCEEDED else None
        # Cleaning up the pods of a gang that has ended, one by one, does not change its ending.
        if not (self.outcomes.has_ended(key) and all(pod.finished for pod in pods)):
            self.outcomes.see(key, created, ending)

    def applied(
        self,
        gang: Gang,
        conditions: StartConditions,
        members: Collection[Member],
        sweep: GangKey | None,
    ) -> Gang:
        """The gang with its conditions, which have no say once it runs. A sweep's tasks share."""
        if conditions is NO_CONDITIONS and not self._wanted:
            return gang
        pods = (each.pod for each in members)
        runs = any(pod.node and not (pod.finished or pod.terminating) for pod in pods)
        is_past = runs or gang.admission is Admission.GRANTED or isinstance(gang.blocker, Inactive)
        key = sweep or gang.key
        self.want(key, () if is_past and not sweep else conditions.prerequisites)
        if is_past or conditions is NO_CONDITIONS:
            return gang
        blocker = self._blockers.get(key)
        # A dependency that cannot be met is told first, since a release would not cure it.
        if conditions.is_held and isinstance(blocker, Dependency | None):
            blocker = Held()
        return replace(gang, blocker=gang.blocker or blocker, begin=conditions.begin)

    def want(self, key: GangKey, prerequisites: _Prerequisites) -> None:
        """Note what a gang waits for. It is blocked until the next `changes` has judged that."""
        if prerequisites == self._wanted.get(key.namespace, {}).get(key, ()):
            return
        self._stale.add(key.namespace)
        if prerequisites:
            self._wanted.setdefault(key.namespace, {})[key] = prerequisites
            self._blockers[key] = Dependency(*prerequisites[0], len(prerequisites) - 1)
            return
        del self._wanted[key.namespace][key], self._blockers[key]
        if not self._wanted[key.namespace]:
            del self._wanted[key.namespace]

    def changes(self) -> list[GangKey]:
        """The gangs and sweeps whose blockers have changed since they were last read."""
        changed = []
        while self._stale:
            wanted = self._wanted.get(namespace := self._stale.pop(), {})
            self._awaited.pop(namespace, None)
            if wanted:
                self._awaited[namespace] = {each.job for own in wanted.values() for each in own}
            for key, blocker in self._judge(namespace, wanted):
                if blocker != self._blockers[key]:
                    self._blockers[key] = blocker
                    changed.append(key)
        return sorted(changed)

    def _is_awaited(self, name: Name) -> bool:
        return name[1] in self._awaited.get(name[0], ())

    def _outcome_changed(self, namespace: str, name: str) -> None:
        if self._is_awaited((namespace, name)):
            self._stale.add(namespace)

    def _judge(
        self, namespace: str, wanted: Mapping[GangKey, _Prerequisites]
    ) -> Iterator[tuple[GangKey, Blocker | None]]:
        """Each gang's blocker. The work is linear in the namespace's dependencies."""
        names = self._awaited.get(namespace, ())
        endings = {name: self.outcomes.ending((namespace, name)) for name in names}
        graph: defaultdict[str, set[str]] = defaultdict(set)
        refused: dict[GangKey, Blocker] = {}
        for key, prerequisites in wanted.items():
            for job, until in prerequisites:
                if not (ending := endings[job]):
                    graph[key.name].add(job)
                elif not until.is_met_by(ending):
                    refused.setdefault(key, DependencyNeverSatisfied(job, until, ending))
        stuck, cycles = _stuck(graph, {key.name for key in refused})
        for key, prerequisites in wanted.items():
            unmet = [each for each in prerequisites if not endings[each.job]]
            absent = (each for each in unmet if not self.outcomes.is_known((namespace, each.job)))
            if key in refused or not unmet:
                yield key, refused.get(key)
            elif key.name in cycles:
                yield key, cycles[key.name]
            elif behind := next((each for each in unmet if each.job in stuck), None):
                yield key, DependencyNeverSatisfied(*behind)
            elif missing := next(absent, None):
                yield key, DependencyMissing(missing.job)
            else:
                yield key, Dependency(*unmet[0], len(unmet) - 1)


def _stuck(
    graph: Mapping[str, set[str]], refused: set[str]
) -> tuple[set[str], dict[str, DependencyCycle]]:
    """The jobs that can never start, and the cycles that some of them are in."""
    stuck, left, sorter = set(refused), set(graph), TopologicalSorter(graph)
    with suppress(CycleError):  # The sorter still gives every job that is not behind a cycle.
        sorter.prepare()
    while ready := sorter.get_ready():
        stuck.update([name for name in ready if not stuck.isdisjoint(graph.get(name, ()))])
        left.difference_update(ready)
        sorter.done(*ready)
    return stuck | left, _cycles({name: min(graph[name] & left) for name in left})


def _cycles(before: Mapping[str, str]) -> dict[str, DependencyCycle]:
    """The cycle of each job that is in one, where each job comes after one other."""
    cycles, seen = {}, set[str]()
    for name in sorted(before):
        path = []
        while name not in seen:
            seen.add(name)
            path.append(name)
            name = before[name]
        ring = path[path.index(name) :] if name in path else []
        for place, member in enumerate(ring):
            steps = range(place + 1, place + min(len(ring), _NAMES_SHOWN + 1))
            cycles[member] = DependencyCycle(
                tuple(ring[step % len(ring)] for step in steps), len(ring) - 1
            )
    return cycles
