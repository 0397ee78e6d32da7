"""Volcano's Job, with the defaults and the checks that its webhook would supply."""

import re
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter

import msgspec
from msgspec import field

from gangline.data import without_nulls
from gangline.dialects.core.limits import Few, Roles, check_depth
from gangline.dialects.core.objects import Fields, Json, Kind, Metadata, Object
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.framework.hypernodes import NetworkTopology
from gangline.errors import InputError
from gangline.model.quantity import parse_duration

PREFIX = "volcano.sh/"
TASK = PREFIX + "task-spec"
CONTROLLER = "volcano-controller"

_EVENTS = {
    "*",
    "PodFailed",
    "PodEvicted",
    "PodPending",
    "TaskCompleted",
    "TaskFailed",
    "Unknown",
    "JobUpdated",
}
JOB_COMMANDS = {"AbortJob", "TerminateJob", "CompleteJob", "ResumeJob", "RestartJob"}
_ACTIONS = JOB_COMMANDS | {"RestartTask", "RestartPod", "RestartPartition"}
_DEFAULT_RETRIES = 3
_LONGEST_NAME = 63


class Policy(Fields):
    """One of the `policies` of a Volcano Job or of a task."""

    action: str = ""
    event: str = ""
    events: tuple[str, ...] = ()
    exit_code: int | None = None
    timeout: str = ""

    @property
    def triggers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, (self.event, *self.events))))


class Dependencies(Fields):
    """A task's `dependsOn`."""

    name: Roles[str] = ()
    iteration: str = ""


class Partitions(Fields):
    """A task's `partitionPolicy`."""

    total_partitions: int = 0
    partition_size: int = 0
    min_partitions: int = 0
    network_topology: NetworkTopology | None = None


class _Lists(Fields):
    """The lists in a container that the controller adds to, decoded only to check their types."""

    env: list[Json] = []
    volume_mounts: list[Json] = []


class _ExtendedSpec(Fields):
    """The containers in a task's pod spec, decoded only to check their `_Lists`."""

    containers: list[_Lists] = []
    init_containers: list[_Lists] = []


class _Extended(Fields):
    """The parts of a template that the controller adds to, and that scheduling does not read."""

    spec: _ExtendedSpec | None = None


class Task(Fields):
    """One of a Volcano Job's `spec.tasks`."""

    name: str = ""
    replicas: int = 0
    min_available: int | None = None
    max_retry: int = 0
    template: Json = {}
    policies: Few[Policy] = ()
    depends_on: Dependencies = field(default_factory=Dependencies)
    partition_policy: Partitions | None = None
    topology_policy: str = ""

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        parts = self.partition_policy or Partitions()
        return parts.min_partitions * parts.partition_size or self.replicas

    @property
    def retries(self) -> int:
        return self.max_retry or _DEFAULT_RETRIES

    def pod(self) -> Template:
        check_depth(self.template)
        try:
            data = without_nulls(self.template)
            msgspec.convert(data, _Extended)
            return msgspec.convert(data, Template)
        except msgspec.ValidationError as error:
            problem = f"the template of task {self.name}: {error}".replace("`", "")
            raise InputError(problem, value=self.name) from error


class Volume(Fields):
    """One of a Volcano Job's `spec.volumes`."""

    mount_path: str = ""
    volume_claim_name: str = ""
    volume_claim: Json | None = None


class Spec(Fields):
    """A Volcano Job's `spec`, with the defaults of Volcano's webhook filled in."""

    scheduler_name: str = ""
    queue: str = ""
    min_available: int = 0
    min_success: int | None = None
    max_retry: int = 0
    priority_class_name: str = ""
    ttl_seconds_after_finished: int | None = None
    tasks: Roles[Task] = ()
    policies: Few[Policy] = ()
    plugins: dict[str, tuple[str, ...] | None] = {}
    volumes: Few[Volume] = ()
    network_topology: NetworkTopology | None = None
    running_estimate: str = ""

    def __post_init__(self) -> None:
        self.scheduler_name = self.scheduler_name or "volcano"
        self.max_retry = self.max_retry or _DEFAULT_RETRIES
        self.min_available = self.min_available or self.task_minimums
        for position, task in enumerate(self.tasks):
            task.name = task.name or f"default{position}"

    @property
    def task_minimums(self) -> int:
        return sum(task.minimum for task in self.tasks)

    @property
    def replicas(self) -> int:
        return sum(task.replicas for task in self.tasks)


class JobObject(Object):
    """A Job of batch.volcano.sh."""

    spec: Spec = field(default_factory=Spec)
    status: Json = {}

    @property
    def state(self) -> Json:
        return state if isinstance(state := self.status.get("state"), dict) else {}

    @property
    def phase(self) -> str:
        return str(self.state.get("phase", ""))

    def count(self, name: str) -> int:
        return number if isinstance(number := self.status.get(name), int) else 0


class CommandObject(Object):
    """A Command of bus.volcano.sh, which asks for an action on a job."""

    action: str = ""
    target: Json = {}
    message: str = ""


JOB = Kind("batch.volcano.sh/v1alpha1", "Job", "jobs", JobObject, optional=True)
COMMAND = Kind(
    "bus.volcano.sh/v1alpha1", "Command", "commands", CommandObject, optional=True, is_extra=True
)


def task_named_by(pod: Metadata) -> str:
    return pod.annotations.get(TASK) or pod.labels.get(TASK, "")


def validate(job: JobObject) -> None:
    spec = job.spec
    names: set[str] = set()
    if not spec.tasks:
        raise InputError("it has no tasks")
    for task in spec.tasks:
        if task.name in names:
            raise InputError(f"two tasks are called {task.name}; rename one", value=task.name)
        names.add(task.name)
        _check_task(job, task)
    if not 0 <= spec.min_available <= checked_size(spec.replicas):
        problem = (
            f"minAvailable is {spec.min_available}, but its tasks have {spec.replicas} replicas"
        )
        raise InputError(problem, value="minAvailable")
    if min(spec.max_retry, spec.ttl_seconds_after_finished or 0) < 0:
        raise InputError("maxRetry and ttlSecondsAfterFinished cannot be negative")
    _check_policies(spec.policies)
    _check_order(spec.tasks)
    check_depth([job.status, *(each.volume_claim for each in spec.volumes)])
    paths = [volume.mount_path for volume in spec.volumes]
    has_claims = all(each.volume_claim_name or each.volume_claim for each in spec.volumes)
    if not (has_claims and all(paths)) or len(set(paths)) < len(paths):
        raise InputError("each volume needs a claim, and a mountPath of its own", value="volumes")


def _check_task(job: JobObject, task: Task) -> None:
    name, parts = task.name, task.partition_policy
    if not 0 <= task.minimum <= checked_size(task.replicas):
        problem = f"task {name} has a minimum of {task.minimum}, but {task.replicas} replicas"
    elif not re.fullmatch("[a-z0-9]([-a-z0-9]*[a-z0-9])?", name):
        problem = f"the task name {name!r} may have only a-z, 0-9 and dashes"
    elif len(f"{job.metadata.name}-{name}-{max(0, task.replicas - 1)}") > _LONGEST_NAME:
        problem = f"the pods of task {name} would have names over {_LONGEST_NAME} characters"
    elif parts and (
        parts.partition_size < 0 or parts.total_partitions * parts.partition_size != task.replicas
    ):
        problem = f"the partitions of task {name} do not add up to its replicas"
    elif not task.pod().spec.containers:
        problem = f"task {name} has no containers; check the indentation"
    else:
        _check_policies(task.policies)
        return
    raise InputError(problem, value=name)


def _check_policies(policies: Iterable[Policy]) -> None:
    seen: set[object] = set()
    for policy in policies:
        if bool(policy.triggers) == (policy.exit_code is not None):
            raise InputError("a policy needs either events or an exitCode", value=policy.action)
        if policy.exit_code == 0:
            raise InputError("0 is not an exit code that a policy can have", value="exitCode")
        if unknown := sorted({*policy.triggers} - _EVENTS) or sorted({policy.action} - _ACTIONS):
            raise InputError(f"a policy cannot have {unknown[0]!r}", value=unknown[0])
        if twice := sorted(map(str, seen.intersection(policy.triggers or [policy.exit_code]))):
            raise InputError(f"two policies have {twice[0]}; keep one", value=twice[0])
        seen.update(policy.triggers or [policy.exit_code])
        if policy.timeout:
            parse_duration(policy.timeout)
    if "*" in seen and len(seen & _EVENTS) > 1:
        raise InputError("a policy for * can have no other event beside it", value="*")


def _check_order(tasks: tuple[Task, ...]) -> None:
    graph = {task.name: task.depends_on.name for task in tasks}
    if unknown := sorted({name for names in graph.values() for name in names} - graph.keys()):
        raise InputError(f"a task depends on {unknown[0]}, which is no task", value=unknown[0])
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        problem = f"its tasks depend on each other: {', '.join(error.args[1])}"
        raise InputError(problem, value="dependsOn") from None
