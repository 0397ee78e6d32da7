"""A Volcano Job's next step: its status, and the pods to make and to delete.

It is worked out from the job and its pods as they stand, so a restart loses nothing. A step that
changes the phase is safe to take only once the status has been written.
"""

import math
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, parse_timestamp, timestamp
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.pods.pod import stage_of
from gangline.dialects.schedulers.volcano.plugins import Plugins
from gangline.dialects.schedulers.volcano.pods import pod_name
from gangline.dialects.schedulers.volcano.policies import (
    Action,
    Event,
    actions,
    is_current,
    task_of,
)
from gangline.dialects.schedulers.volcano.spec import PREFIX, JobObject, Task, validate
from gangline.errors import InputError
from gangline.model.facts import Stage

ENDING = {"Aborting": "Aborted", "Terminating": "Terminated", "Completing": "Completed"}
ENDED = frozenset({"Aborted", "Terminated", "Completed", "Failed"})

_ENDS = {"AbortJob": "Aborting", "TerminateJob": "Terminating", "CompleteJob": "Completing"}
_PARTS = {
    "RestartTask": "task-spec",
    "RestartPartition": "partition-id",
    "RestartPod": "task-index",
}
_CONDITIONS_KEPT = 20


@dataclass(slots=True)
class Step:
    """What the controller is to do next for one job."""

    status: Json
    create: list[tuple[Task, int]] = field(default_factory=list)
    """The pods to create, each as its task and index."""
    delete: list[PodObject] = field(default_factory=list)
    action: Action | None = None
    """The action of a policy or a Command that this step takes."""
    is_live: bool = False
    """Whether the job is to have its pods, and so needs its PodGroup and its plugins' objects."""
    alarm: float = math.inf
    """When to take another step, even if nothing changes."""
    has_expired: bool = False
    """Whether the job itself is to be deleted, since its TTL has passed."""


@dataclass(slots=True)
class News:
    """What the controller knows of a job that the job and its pods do not show."""

    events: list[Event] = field(default_factory=list)
    commands: list[Action] = field(default_factory=list)
    trouble: str = ""
    """Why the job's pods or other objects could not be made."""
    is_fatal: bool = False
    allowance: Mapping[str, int] | None = None
    """How many pods of each task the namespace's ResourceQuota has room for, if it has one."""
    is_refused: bool = False
    """Whether the quota lacks room for the job's minimum, so that it should hold none of it."""


def next_step(job: JobObject, pods: Collection[PodObject], news: News, now: float) -> Step:
    turn = _Turn(job, pods, now)
    turn.take(news)
    leaving = {pod.metadata.uid for pod in turn.step.delete}
    turn.step.status = _with_counts(job, turn.step.status, pods, leaving)
    return turn.step


def unreadable(problem: str, now: float, *, has_pods: bool) -> Json:
    """The status patch for a job that does not decode.

    A job that has pods does not fail: here as elsewhere, a slip in editing must not end them.
    """
    ending = {} if has_pods else {"phase": "Failed", "lastTransitionTime": timestamp(now)}
    return {"state": {"reason": "InvalidJob", "message": problem, **ending}}


class _Turn:
    """Works out one `Step`, from a job and its pods at one moment."""

    def __init__(self, job: JobObject, pods: Collection[PodObject], now: float) -> None:
        self._job, self._pods, self._now = job, pods, now
        self._live = [pod for pod in pods if stage_of(pod) < Stage.SUCCEEDED]
        self._counts = Counter(_state(pod) for pod in pods)
        self.step = Step({**job.status})

    def take(self, news: News) -> None:
        job, phase = self._job, self._job.phase
        mark = job.metadata.annotations.get(keys.SUSPENDED)
        if phase in ENDED or phase in ENDING:
            self._wind_up(news)
            return
        try:
            validate(job)
            names = Plugins(job).names
        except InputError as error:
            self._enter(phase if phase and self._pods else "Failed", "InvalidJob", str(error))
            return
        if names:
            self.step.status["controlledResources"] = {f"plugin-{name}": name for name in names}
        pending = actions(job, self._pods, news.events) if not mark else []
        due = [
            *(each for each in news.commands if each.name != "ResumeJob"),
            *(each for each in pending if each.due <= self._now),
        ]
        self.step.alarm = min(
            (each.due for each in pending if each.due > self._now), default=math.inf
        )
        if mark == keys.TIME_UP:
            self._act(Action("AbortJob", "it has reached its time limit"))
        elif news.is_fatal:
            self._enter("Failed", "InvalidJob", news.trouble)
        elif phase == "Restarting" and not any(each.name in _ENDS for each in news.commands):
            self._restart(due)
        elif due:
            self._act(due[0])
        elif mark:
            self._enter("Pending", "Stopped", "it has been stopped, and will wait in line again")
            self._delete(self._live)
        else:
            self._run(news)

    def _run(self, news: News) -> None:
        spec, counts, trouble = self._job.spec, self._counts, news.trouble
        wanted = {pod_name(self._job, t, i): (t, i) for t in spec.tasks for i in range(t.replicas)}
        started = counts["Running"] + counts["Succeeded"] + counts["Failed"]
        is_running = (
            self._job.phase == "Running" and counts["Pending"] <= spec.replicas - spec.min_available
        )
        if outcome := self._outcome():
            self._enter(outcome)
            self._delete(self._live)
            return
        self.step.is_live = True
        is_running |= started >= max(1, spec.min_available)
        self._enter("Running" if is_running else "Pending", trouble and "FailedCreate", trouble)
        self._delete(
            pod
            for pod in self._live
            if pod.metadata.name not in wanted
            or not is_current(self._job, pod)
            or (news.is_refused and not pod.spec.node_name)
        )
        have = {pod.metadata.name for pod in self._pods}
        most = {task.name: task.replicas for task in spec.tasks}
        allowed = most if news.allowance is None else news.allowance
        may_start = {name: allowed.get(name, 0) for name in self._unblocked()}
        self.step.create = [
            (task, index)
            for name, (task, index) in wanted.items()
            if name not in have and index < may_start.get(task.name, 0)
        ]

    def _outcome(self) -> str | None:
        spec, succeeded = self._job.spec, self._counts["Succeeded"]
        if spec.min_success is not None and succeeded >= max(1, spec.min_success):
            return "Completed"
        if not spec.replicas or succeeded + self._counts["Failed"] < spec.replicas:
            return None
        by_task = Counter(task_of(pod) for pod in self._pods if _state(pod) == "Succeeded")
        counts_tasks = spec.min_available >= spec.task_minimums
        tasks_met = not counts_tasks or all(
            by_task[task.name] >= task.minimum for task in spec.tasks
        )
        is_enough = spec.min_success is None and succeeded >= spec.min_available
        return "Completed" if is_enough and tasks_met else "Failed"

    def _unblocked(self) -> Iterator[str]:
        """The names of the tasks whose `dependsOn` is met."""
        minimums = {task.name: task.minimum for task in self._job.spec.tasks}
        ready = Counter(
            task_of(pod)
            for pod in self._pods
            if stage_of(pod) in (Stage.READY, Stage.SUCCEEDED)
            and not pod.metadata.deletion_timestamp
        )
        for task in self._job.spec.tasks:
            met = [ready[name] >= minimums[name] for name in task.depends_on.name]
            if all(met) or (any(met) and task.depends_on.iteration == "any"):
                yield task.name

    def _act(self, action: Action) -> None:
        status, self.step.action = self.step.status, action
        retries = self._job.count("retryCount") + 1
        if action.name not in _PARTS:
            status["version"] = self._job.count("version") + 1
        if action.name in _ENDS:
            phase = _ENDS[action.name]
            if phase == "Completing" and not self._live:
                phase = ENDING[phase]
            self._enter(phase, action.name, action.message)
            self._delete(self._live)
            return
        status["retryCount"] = retries
        if retries >= self._job.spec.max_retry:
            self._enter("Failed", "RetriesSpent", f"{action.message}, in its last attempt")
            self._delete(self._live)
        else:
            self._enter("Restarting", action.name, action.message)
            self._delete(self._targets(action))

    def _restart(self, due: list[Action]) -> None:
        """Carry on with a restart. Whatever else fails meanwhile is part of the same restart."""
        under_way = Action(str(self._job.state.get("reason") or "RestartJob"), "")
        doomed = [
            pod
            for each in (under_way, *due)
            if each.name not in _ENDS
            for pod in self._targets(each)
        ]
        self._delete(doomed)
        if not doomed and not self._counts["Terminating"]:
            self._enter("Pending")

    def _targets(self, action: Action) -> list[PodObject]:
        event = action.event
        if action.name not in _PARTS:
            return list(self._pods) if action.name == "RestartJob" else self._live
        own = [pod for pod in self._pods if event and task_of(pod) == event.task]
        if not event or not event.pod:
            return own
        label = PREFIX + _PARTS[action.name]
        part = event.pod.metadata.labels.get(label)
        return [pod for pod in own if pod.metadata.labels.get(label) == part]

    def _wind_up(self, news: News) -> None:
        job, phase = self._job, self._job.phase
        self._delete(self._live)
        resume = next((each for each in news.commands if each.name == "ResumeJob"), None)
        if resume and ENDING.get(phase, phase) == "Aborted":
            self._act(resume)
        # TorchX 0.7 cannot read the phase Completing, so that lasts for only one write.
        elif phase == "Completing" or (phase in ENDING and not self._live):
            self._enter(ENDING[phase], job.state.get("reason", ""), job.state.get("message", ""))
        elif phase in ENDED - {"Aborted"} and job.spec.ttl_seconds_after_finished is not None:
            ended = (
                parse_timestamp(str(job.state.get("lastTransitionTime"))) or job.metadata.created
            )
            self.step.alarm = ended + max(0, job.spec.ttl_seconds_after_finished)
            self.step.has_expired = self.step.alarm <= self._now

    def _enter(self, phase: str, reason: str = "", message: str = "") -> None:
        job, status = self._job, self.step.status
        since = job.state.get("lastTransitionTime")
        if phase != job.phase or not since:
            since = timestamp(self._now)
            past = status.get("conditions")
            entry = {"status": phase, "lastTransitionTime": since}
            conditions = [*past, entry] if isinstance(past, list) else [entry]
            status["conditions"] = conditions[-_CONDITIONS_KEPT:]
            if phase in ENDED:
                status["runningDuration"] = f"{max(0, self._now - job.metadata.created):.0f}s"
        state = {"phase": phase, "reason": reason, "message": message, "lastTransitionTime": since}
        status["state"] = {name: value for name, value in state.items() if value}

    def _delete(self, pods: Iterable[PodObject]) -> None:
        unique = {pod.metadata.uid: pod for pod in pods if not pod.metadata.deletion_timestamp}
        self.step.delete = list(unique.values())


def _state(pod: PodObject) -> str:
    return "Terminating" if pod.metadata.deletion_timestamp else pod.status.phase


def _with_counts(
    job: JobObject, status: Json, pods: Collection[PodObject], leaving: Container[str]
) -> Json:
    """The status with fresh counts of the pods. `leaving` has the UIDs of those to be deleted.

    Clients take the first phase of a task for its state, so a count of 0 is left out.
    """
    by_task: dict[str, Counter[str]] = {}
    totals: Counter[str] = Counter()
    for pod in pods:
        state = "Terminating" if pod.metadata.uid in leaving else _state(pod)
        totals[state.lower()] += 1
        if state != "Terminating":
            by_task.setdefault(task_of(pod), Counter())[state] += 1
    names = ("pending", "running", "succeeded", "failed", "terminating", "unknown")
    counts: Json = {name: totals[name] for name in names}
    counts["minAvailable"] = max(0, job.spec.min_available)
    counts["taskStatusCount"] = {task: {"phase": dict(phases)} for task, phases in by_task.items()}
    kept = {name: value for name, value in status.items() if name not in counts}
    return kept | {name: value for name, value in counts.items() if value}
