"""A recording's jobs and setting, as sources for a simulation."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence

from gangline.model import replace
from gangline.model.decisions import Admit, Placement, Stop
from gangline.model.facts import Admission, Fact, GangGone, GangKey, Pod, PodGone, Stage
from gangline.sim.idle import Spells
from gangline.sim.recordings.split import RecordedGang, Task
from gangline.sim.simulation import Outcome, qualified


class Setting:
    """A feed of the recorded changes to nodes, queues and other schedulers' pods."""

    def __init__(self, steps: list[tuple[float, list[Fact]]], start: float) -> None:
        self.submitted = self._now = start
        self._steps = deque(steps)

    @property
    def deadline(self) -> float:
        return self._steps[0][0] if self._steps else math.inf

    def expire(self, now: float) -> list[str]:
        self._now = now
        return []

    def changes(self) -> list[Fact]:
        facts = []
        while self.deadline <= self._now:
            facts += self._steps.popleft()[1]
        return facts


def recorded_jobs(gangs: Sequence[RecordedGang]) -> list["RecordedJob"]:
    """A source for each gang, linked to those of the jobs that it waited for."""
    prerequisites = {job: _Prerequisite() for each in gangs for job in each.after}
    return [RecordedJob(each, prerequisites) for each in gangs]


class _Prerequisite:
    """A job that others wait for: its gangs that have yet to end, and those others."""

    def __init__(self) -> None:
        self.unfinished: set[RecordedJob] = set()
        self.followers: list[RecordedJob] = []


class RecordedJob:
    """A source that replays one recorded gang.

    Each pod comes as long after the gang's submission or start as it did, and runs as long.
    """

    checkpoint = None

    def __init__(
        self, recorded: RecordedGang, prerequisites: Mapping[GangKey, _Prerequisite]
    ) -> None:
        self.submitted = recorded.submitted
        self._recorded, self._gang = recorded, recorded.gang
        self._is_queued = bool(recorded.gang.admission)
        self._awaited = dict(recorded.after)
        for job in self._awaited:
            prerequisites[job].followers.append(self)
        self._prerequisite = prerequisites.get(recorded.job)
        if self._prerequisite:
            self._prerequisite.unfinished.add(self)
        self._is_submitted = self._is_closed = False
        tasks = [*recorded.tasks, *_unmade(recorded)]
        self._sequels = [task for task in tasks if task.is_sequel]
        self._held_back = [t for t in tasks if not t.is_sequel and self._waits_for_start(t)]
        self._due = [(t.made, t) for t in tasks if not t.is_sequel and not self._waits_for_start(t)]
        self._live: dict[str, tuple[Pod, Task]] = {}
        self._done: list[str] = []
        self._made: set[str] = set()
        self._withdrawn = recorded.withdrawn
        self._has_started = False
        self._facts: list[Fact] = []
        is_admitted = self._is_queued and recorded.started == recorded.submitted and self._due
        self._declare(Admission.GRANTED if is_admitted else Admission.WANTED)
        if is_admitted:
            self._begin(self.submitted)
        self.expire(self.submitted)

    @property
    def deadline(self) -> float:
        return min(self._withdrawn, min((time for time, _ in self._due), default=math.inf))

    def changes(self) -> list[Fact]:
        facts, self._facts, self._is_submitted = self._facts, [], True
        return facts

    def expire(self, now: float) -> list[str]:
        if now >= self._withdrawn:
            running = [uid for uid, (pod, _) in self._live.items() if pod.node]
            self._facts += [PodGone(uid) for uid in self._live.keys() - running]
            self._live = {uid: self._live[uid] for uid in running}
            self._close()
            return running
        for task in [task for time, task in self._due if time <= now]:
            self._make(task.pod, task)
        self._due = [each for each in self._due if each[0] > now]
        return []

    def admit(self, admit: Admit, now: float) -> None:
        if self._gang.fewest:
            roles = tuple(replace(role, minimum=admit.pods) for role in self._gang.roles)
            self._gang = replace(self._gang, minimum=admit.pods, roles=roles, fewest=0)
            self._sequels += self._held_back[admit.pods :]
            del self._held_back[admit.pods :]
        self._declare(Admission.GRANTED)
        self._begin(now)

    def start(self, placement: Placement, now: float) -> float:
        pod, task = self._live[placement.pod.uid]
        if not pod.node:
            pod = replace(
                pod,
                node=placement.node,
                devices=placement.devices if pod.shape.share else (),
                stage=Stage.READY,
            )
            self._live[pod.uid] = pod, task
            self._facts.append(pod)
        if not self._has_started:
            self._begin(now)
        lifetime = (pod.tenure.started or now) + pod.tenure.deadline - now
        return max(0, min(task.duration, lifetime))

    def idle_spells(self, pod: Pod) -> Spells:
        if (bound := self._live[pod.uid][1].bound) is None:
            return ()
        return [(start - bound, end - bound) for start, end in self._recorded.idle if end > bound]

    def stop(self, stop: Stop, now: float) -> list[Pod]:
        if not (stop.whole and self._is_queued):
            return []
        self._declare(Admission.WANTED)
        self._held_back += [task for _, task in self._due]
        self._due, self._has_started = [], False
        return [pod for pod, _ in self._live.values()]

    def end(self, pod: Pod, now: float, outcome: Outcome) -> list[Pod]:
        if pod.uid not in self._live:
            return []
        pod, task = self._live.pop(pod.uid)
        if outcome is Outcome.FINISHED:
            self._done.append(pod.uid)
            self._facts.append(replace(pod, stage=Stage.SUCCEEDED))
            if sequel := next((t for t in self._sequels if t.pod.role == pod.role), None):
                self._sequels.remove(sequel)
                self._make(sequel.pod, sequel)
        else:
            self._facts.append(PodGone(pod.uid))
        if outcome is Outcome.EVICTED:
            task = Task(pod.remade(), task.made, task.bound, task.ended, follows=task.follows)
            if self._has_started:
                self._make(task.pod, task)
            else:
                self._held_back.append(task)
        elif outcome is Outcome.OUT_OF_TIME or not (self._due or self._held_back):
            # Pods that were never bound in the recording end with the last of those that were.
            rest = [each for each in self._live.values() if each[1].bound is None and each[1].ended]
            if len(rest) == len(self._live) and (task.bound is not None or not rest):
                self._close()
                return [each for each, _ in rest]
        return []

    def job_name(self, pod: Pod) -> str:
        return self.gang_name(self._gang.sweep or self._gang.key)

    def gang_name(self, gang: GangKey) -> str:
        return qualified(gang.namespace, gang.name)

    def _waits_for_start(self, task: Task) -> bool:
        return not task.pod.node and (task.follows or self._is_queued)

    def _begin(self, now: float) -> None:
        """Start the gang, and set the times of the pods that were waiting for that."""
        self._has_started = True
        began = self._recorded.started or math.inf
        self._due += [(now + max(0, task.made - began), task) for task in self._held_back]
        self._held_back = []
        self.expire(now)

    def _declare(self, admission: Admission) -> None:
        blocker = self._gang.blocker or next(iter(self._awaited.values()), None)
        self._facts.append(
            replace(self._gang, admission=admission if self._is_queued else None, blocker=blocker)
        )

    def _release(self, job: GangKey) -> list[Fact]:
        """Stop waiting for the job. If the gang is submitted, returns its new declaration."""
        del self._awaited[job]
        if self._is_closed:
            return []
        self._declare(Admission.WANTED)
        return [self._facts.pop()] if self._is_submitted else []

    def _make(self, pod: Pod, task: Task) -> None:
        if pod.uid in self._made:
            pod = replace(pod, uid=f"{pod.uid}+{len(self._made)}")
        self._made.add(pod.uid)
        self._live[pod.uid] = pod, task
        self._facts.append(pod)

    def _close(self) -> None:
        self._facts += (*map(PodGone, self._done), GangGone(self._gang.key))
        self._done, self._due, self._held_back = [], [], []
        self._withdrawn, self._is_closed = math.inf, True
        if (own := self._prerequisite) and self in own.unfinished:
            own.unfinished.remove(self)
            # The simulation asks only this source for its changes now, so it passes theirs on.
            for follower in () if own.unfinished else own.followers:
                self._facts += follower._release(self._recorded.job)


def _unmade(recorded: RecordedGang) -> Iterator[Task]:
    """Tasks for the late pods that the gang declares and the recording lacks. They never end."""
    key = recorded.gang.key
    made = Counter(task.pod.role for task in recorded.tasks)
    has_ended = recorded.tasks and all(task.ended is not None for task in recorded.tasks)
    if has_ended and recorded.started:
        return
    for role in recorded.gang.roles:
        if not role.late:
            continue
        for rank in range(made[role.name], role.minimum):
            name = f"{key.name}-{role.name}-{rank}"
            pod = Pod(
                f"{key}/{key.uid}/{name}",
                key.namespace,
                name,
                role.late.shape,
                role.late.labels,
                key,
                role.name,
            )
            pod = replace(pod, created=recorded.gang.created, tenure=role.late.tenure, rank=rank)
            yield Task(pod, recorded.submitted, follows=True)
