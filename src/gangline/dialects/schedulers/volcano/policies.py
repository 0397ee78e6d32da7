"""What has happened to a Volcano Job's pods, and the action that its policies take for that."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.pods.pod import ending_of
from gangline.dialects.schedulers.volcano.pods import VERSION
from gangline.dialects.schedulers.volcano.spec import TASK, JobObject, Policy, Task
from gangline.model.quantity import parse_duration


class Event(NamedTuple):
    """Something that happened to a pod, a task or the job, by Volcano's name for it."""

    name: str
    at: float
    task: str = ""
    pod: PodObject | None = None
    exit_code: int | None = None


class Action(NamedTuple):
    """What a policy or a Command does to the job, by Volcano's name for it, and when."""

    name: str
    message: str
    due: float = 0.0
    event: Event | None = None


def actions(job: JobObject, pods: Collection[PodObject], others: list[Event]) -> list[Action]:
    """The actions that the job's policies call for, the soonest first.

    `others` are the events that the pods themselves cannot tell.
    """
    if not job.spec.policies and not any(task.policies for task in job.spec.tasks):
        return []
    tasks = {task.name: task for task in job.spec.tasks}
    found = []
    for event in (*_events(job, tasks, pods), *others):
        own = tasks[event.task].policies if event.task in tasks else ()
        policy = next((each for each in (*own, *job.spec.policies) if _matches(each, event)), None)
        if policy and (not event.pod or is_current(job, event.pod)):
            subject = f"pod {event.pod.metadata.name}" if event.pod else event.task or "its gang"
            due = event.at + parse_duration(policy.timeout) if policy.timeout else 0.0
            found.append(Action(policy.action, f"{event.name} in {subject}", due, event))
    return sorted(found, key=lambda action: (action.due, action.message))


def task_of(pod: PodObject) -> str:
    return pod.metadata.annotations.get(TASK, "")


def is_current(job: JobObject, pod: PodObject) -> bool:
    """Whether the pod is of the job's present version. Each action on the whole job raises that."""
    version = pod.metadata.annotations.get(VERSION, "")
    return not version.isdecimal() or len(version) > 10 or int(version) >= job.count("version")


def _events(job: JobObject, tasks: dict[str, Task], pods: Collection[PodObject]) -> Iterator[Event]:
    by_task: dict[str, list[PodObject]] = {}
    for pod in pods:
        if not pod.metadata.deletion_timestamp and is_current(job, pod):
            by_task.setdefault(task_of(pod), []).append(pod)
    for name, own in by_task.items():
        for pod in own:
            if pod.status.phase == "Failed":
                yield Event("PodFailed", ending_of(pod).at, name, pod, _exit_code(pod))
            elif pod.status.phase == "Pending":
                yield Event("PodPending", pod.metadata.created, name, pod)
        if not (task := tasks.get(name)):
            continue
        if sum(pod.status.phase == "Succeeded" for pod in own) >= task.replicas:
            yield Event("TaskCompleted", max(ending_of(pod).at for pod in own), name)
        if 0 < task.retries <= sum(map(_restarts, own)):
            yield Event("TaskFailed", max(pod.metadata.created for pod in own), name)


def _matches(policy: Policy, event: Event) -> bool:
    if event.name == "PodPending" and not policy.timeout:
        return False
    is_named = event.name in policy.triggers or "*" in policy.triggers
    return is_named or (policy.exit_code is not None and policy.exit_code == event.exit_code)


def _exit_code(pod: PodObject) -> int | None:
    state = next((each.state for each in pod.status.container_statuses), None)
    return state.terminated.exit_code if state and state.terminated else None


def _restarts(pod: PodObject) -> int:
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    is_live = pod.status.phase in ("Pending", "Running")
    return sum(each.restart_count for each in statuses) if is_live else 0
