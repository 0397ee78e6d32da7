"""Why a gang waits. Tests compare the fields, metrics count the types, people read the sentence."""

from abc import abstractmethod
from enum import StrEnum
from typing import ClassVar, TypeAlias

from msgspec import Struct

from gangline.model.policy import Ground, State
from gangline.model.quantity import CPU, counted, format_amount, format_duration, format_number
from gangline.model.quota import JOBS, format_meter, format_part
from gangline.model.selectors import CLUSTER_WIDE
from gangline.model.shape import Shape


class Cause(StrEnum):
    """What keeps pods off a node. The value labels a count of nodes."""

    CORDON = "cordoned"
    TAINT = "with the untolerated taint {}"
    FAILING = "resting, after pods kept failing there"
    DRAINING = "to be drained before its time would be up"
    SELECTOR = "outside the node selector or affinity"
    VOLUME = "out of reach of a volume"
    DEVICE = "out of reach of a device that it has been allocated"
    GPU_MODEL = "without GPU model {}"
    GPU_MEMORY = "with under {} MiB on each GPU"
    SLICED = "with slices in place of whole GPUs"
    SHARING = "unable to share GPUs"
    UNPREPARED = "on which a share needs Gangline's webhook, which this pod has missed"
    RESOURCE = "short of {}"
    PORT = "with {} in use"
    AFFINITY = "ruled out by pod affinity on {}"
    ANTI_AFFINITY = "ruled out by pod anti-affinity on {}"
    REPELLED = "ruled out by another pod's anti-affinity on {}"
    TOPOLOGY = "without the topology label {}"
    DOMAIN = "outside the one {} that its pods keep to"
    ONE_DOMAIN = "limited to one value of {}"
    ONE_EACH = "limited by anti-affinity to one pod per {}"
    SPREAD = "ruled out by topology spread on {}"


class Excluded(Struct, frozen=True):
    """Nodes that pods are kept off, each counted under the first cause that applies."""

    nodes: int
    cause: Cause
    subject: str = ""

    def __str__(self) -> str:
        return (
            f"{counted(self.nodes, 'node')} {self.cause.format(self.subject.lstrip(CLUSTER_WIDE))}"
        )


class Reason(Struct, frozen=True, tag=True):
    """Why a gang waits or is stopped. Its class name is a public code, and `str` its sentence."""

    more_nodes_would_help: ClassVar[bool] = False
    """Whether the gang lacks room, so that it may ask an autoscaler for nodes."""
    numbers_drift: ClassVar[bool] = False
    """Whether the fields change with the cluster while the cause stays the same."""

    @property
    def code(self) -> str:
        return type(self).__name__

    def is_like(self, other: "Reason") -> bool:
        """Whether the two differ at most in numbers that move with the cluster."""
        return self.code == other.code if self.numbers_drift else self == other


class _Shortage(Reason, frozen=True):
    """The base of the reasons that say: `needed` pods of a shape, and room for only `fitting`."""

    more_nodes_would_help: ClassVar[bool] = True
    numbers_drift: ClassVar[bool] = True

    shape: Shape
    needed: int
    fitting: int
    excluded: tuple[Excluded, ...]

    def _pods(self) -> str:
        each = " each" if self.needed > 1 else ""
        return f"{counted(self.needed, 'pod')} ({self.shape}{each})"

    def _nodes(self) -> str:
        return f": {', '.join(map(str, self.excluded))}" if self.excluded else ""


class NoRoom(_Shortage, frozen=True):
    """The gang would fit if other pods left, or nodes came back into service."""

    free_gpus: int = 0
    free_gpu_nodes: int = 0

    def is_like(self, other: Reason) -> bool:
        return isinstance(other, NoRoom)

    def __str__(self) -> str:
        free = (
            f" ({counted(self.free_gpus, 'GPU')} free, on {counted(self.free_gpu_nodes, 'node')})"
            if self.free_gpus
            else ""
        )
        return (
            f"it needs room for {self._pods()} and there is room for {self.fitting:,}"
            f"{free}{self._nodes()}"
        )


class Scattered(NoRoom, frozen=True):
    """As many GPUs are free as the gang needs, but not where its pods can use them."""

    def __str__(self) -> str:
        return f"enough GPUs are free, but scattered: {super().__str__()}"


class NeverFits(_Shortage, frozen=True):
    """The gang would not fit even an empty cluster. The nodes or the request must change."""

    def __str__(self) -> str:
        return (
            f"it can never fit on these nodes: it needs {self._pods()} and even an empty cluster "
            f"has room for {self.fitting:,} in all{self._nodes()}"
        )


class TooLarge(Reason, frozen=True):
    """Each kind of pod would fit an empty cluster, but their sum does not."""

    more_nodes_would_help: ClassVar[bool] = True

    resource: str
    needed: int
    capacity: int

    def __str__(self) -> str:
        return (
            f"it can never fit on these nodes: it needs {format_amount(self.resource, self.needed)}"
            f" and the nodes it may use have {format_amount(self.resource, self.capacity)} in all"
        )


class NeedsNodes(Reason, frozen=True):
    """The gang cannot fit the present nodes, but would fit if a node pool grew."""

    more_nodes_would_help: ClassVar[bool] = True

    pods: int

    def __str__(self) -> str:
        return f"its {counted(self.pods, 'pod')} would fit only once a node pool has grown"


class BeyondPools(Reason, frozen=True):
    """The gang could never fit, even if every growable node pool were at its largest."""

    refusal: NeverFits | TooLarge

    def __str__(self) -> str:
        return f"even with every node pool at its largest, {self.refusal}"


class OverQuota(Reason, frozen=True):
    """Starting the gang would take a queue past its limit on one meter."""

    numbers_drift: ClassVar[bool] = True

    queue: str
    meter: str
    needed: int
    used: int
    limit: int

    def __str__(self) -> str:
        more = "one more" if self.meter == JOBS else format_meter(self.meter, self.needed)
        use = format_part(self.meter, self.used, self.limit)
        return f"it would be over quota: it needs {more}, and queue {self.queue} uses {use}"


class NotLent(Reason, frozen=True):
    """The gang needs room that other queues keep idle and do not lend."""

    more_nodes_would_help: ClassVar[bool] = True
    numbers_drift: ClassVar[bool] = True

    meter: str
    needed: int
    left: int

    def __str__(self) -> str:
        needed, left = (format_meter(self.meter, amount) for amount in (self.needed, self.left))
        return f"it needs {needed}, and beside what other queues keep idle there is room for {left}"


class NeverInQuota(Reason, frozen=True):
    """The gang alone needs more than a queue's limit on one meter."""

    queue: str
    meter: str
    needed: int
    limit: int

    def __str__(self) -> str:
        return (
            f"it can never fit its quota: it needs {format_meter(self.meter, self.needed)}, and "
            f"queue {self.queue} may use {format_meter(self.meter, self.limit)} in all"
        )


class ResourceQuotaRefusal(Reason, frozen=True):
    """The base of the reasons that a job gets no pods: Kubernetes would refuse some of them."""

    quota: str
    resource: str
    """The key in the ResourceQuota's `hard`, such as `requests.cpu`."""
    needed: int
    limit: int

    def _amount(self, amount: int) -> str:
        name = self.resource.removeprefix("requests.").removeprefix("limits.")
        return f"{amount / 1000:g}" if name == CPU else format_number(name, amount)


class OverResourceQuota(ResourceQuotaRefusal, frozen=True):
    """The job's pods do not fit in what is left of its namespace's ResourceQuota."""

    numbers_drift: ClassVar[bool] = True

    used: int
    promised: int
    """What is kept for the pods that jobs ahead of this one have yet to make."""

    def __str__(self) -> str:
        kept = f", and {self._amount(self.promised)} kept for jobs ahead" if self.promised else ""
        return (
            f"it needs {self._amount(self.needed)} of {self.resource}, and ResourceQuota "
            f"{self.quota} has {self._amount(self.used)} of {self._amount(self.limit)} in use{kept}"
        )


class NeverInResourceQuota(ResourceQuotaRefusal, frozen=True):
    """The job alone needs more than its namespace's ResourceQuota allows."""

    def __str__(self) -> str:
        return (
            f"it can never fit its namespace: it needs {self._amount(self.needed)} of "
            f"{self.resource}, and ResourceQuota {self.quota} allows {self._amount(self.limit)}"
        )


class Reserved(Reason, frozen=True):
    """The gang would fit, but the room is reserved for `rival`, a gang ahead of it."""

    more_nodes_would_help: ClassVar[bool] = True
    numbers_drift: ClassVar[bool] = True

    rival: str
    nodes: int

    def __str__(self) -> str:
        return (
            f"it is not its turn: the room that it would fit, on {counted(self.nodes, 'node')}, "
            f"is reserved for {self.rival}"
        )


class QuotaReserved(Reason, frozen=True):
    """The quota that the gang needs is reserved for `rival`, a gang ahead of it."""

    numbers_drift: ClassVar[bool] = True

    rival: str
    meter: str
    amount: int

    def __str__(self) -> str:
        return (
            f"it is not its turn: quota for {format_meter(self.meter, self.amount)} is reserved "
            f"for {self.rival}"
        )


class Behind(Reason, frozen=True):
    """The gang's queue keeps strict order, and the gang `rival` must start first."""

    numbers_drift: ClassVar[bool] = True

    queue: str
    rival: str

    def __str__(self) -> str:
        return (
            f"it is not its turn: queue {self.queue} keeps strict order, and {self.rival} is first"
        )


class AwaitingExits(Reason, frozen=True):
    """Room is held for the gang, and the pods that are leaving it have yet to exit."""

    numbers_drift: ClassVar[bool] = True

    pods: int

    def __str__(self) -> str:
        return f"room is held for it, and {counted(self.pods, 'pod')} there must exit first"


class ObjectMissing(Reason, frozen=True):
    """The base of the reasons that say that the job names an object which does not exist."""

    @property
    @abstractmethod
    def missing_name(self) -> str: ...

    @property
    @abstractmethod
    def missing_object(self) -> str:
        """The object's kind and name, as the subject of a sentence."""

    def __str__(self) -> str:
        return f"{self.missing_object} does not exist"


class QueueMissing(ObjectMissing, frozen=True):
    """The job names a queue that does not exist."""

    queue: str
    kind: str = "queue"

    @property
    def missing_name(self) -> str:
        return self.queue

    @property
    def missing_object(self) -> str:
        return f"its {self.kind} {self.queue}"


class QueueBroken(Reason, frozen=True):
    """The gang's queue cannot be used, because of a problem with it or with an ancestor."""

    queue: str
    problem: str

    def __str__(self) -> str:
        return f"its queue {self.queue} is broken: {self.problem}"


class QueueForbidden(Reason, frozen=True):
    """The gang's queue does not take jobs from its namespace."""

    queue: str
    namespace: str

    def __str__(self) -> str:
        return f"namespace {self.namespace} may not submit to queue {self.queue}"


class QueueClosed(Reason, frozen=True):
    """The gang's queue is on hold or being drained, and so starts no jobs."""

    queue: str
    state: State

    def __str__(self) -> str:
        return f"queue {self.queue} is {'on hold' if self.state is State.HOLD else 'being drained'}"


class NoFlavor(Reason, frozen=True):
    """The gang's queue offers no flavor of a resource that the pods may use."""

    queue: str
    resource: str
    most_mixes: int = 0
    """If set, the trouble is rather that its flavors combine in more ways than this."""

    def __str__(self) -> str:
        if self.most_mixes:
            return (
                f"queue {self.queue} offers its pods over {self.most_mixes:,} mixes of flavors, "
                "the most that are tried; rule some out with a node selector"
            )
        return f"queue {self.queue} has no flavor of {self.resource} that its pods may use"


class LimitTooLong(Reason, frozen=True):
    """The gang's time limit is longer than its queue allows."""

    queue: str
    limit: float
    most: float

    def __str__(self) -> str:
        return (
            f"its time limit is {format_duration(self.limit)}, and queue {self.queue} allows "
            f"{format_duration(self.most)} at most"
        )


class NoArrangement(Reason, frozen=True):
    """Each shape of pod has room by itself, but no placement was found for all together."""

    more_nodes_would_help: ClassVar[bool] = True

    pods: int
    shapes: int

    def __str__(self) -> str:
        return (
            f"each of its {self.shapes} kinds of pod has room, but no arrangement was found for "
            f"all {self.pods:,} pods together"
        )


class PodsMissing(Reason, frozen=True):
    """The gang, or one of its roles, has fewer pods than its minimum."""

    numbers_drift: ClassVar[bool] = True

    present: int
    needed: int
    role: str = ""

    def __str__(self) -> str:
        role = f" of role {self.role}" if self.role else ""
        return (
            f"it needs {counted(self.needed, 'pod')}{role} and has {self.present:,}: "
            f"{self.needed - self.present:,} missing"
        )


class OwnerMissing(ObjectMissing, frozen=True):
    """The object that should declare the gang, such as its PodGroup, does not exist."""

    kind: str
    name: str

    @property
    def missing_name(self) -> str:
        return self.name

    @property
    def missing_object(self) -> str:
        return f"its {self.kind} {self.name}"


class Gated(Reason, frozen=True):
    """One of the gang's pods has scheduling gates."""

    pod: str
    gates: tuple[str, ...]

    def __str__(self) -> str:
        return f"pod {self.pod} is held by the scheduling gate {', '.join(self.gates)}"


class ClaimMissing(ObjectMissing, frozen=True):
    """A pod names a PersistentVolumeClaim that does not exist."""

    claim: str

    @property
    def missing_name(self) -> str:
        return self.claim

    @property
    def missing_object(self) -> str:
        return f"the volume claim {self.claim}"


class ClaimUnusable(Reason, frozen=True):
    """A pod's PersistentVolumeClaim exists, but cannot be used as it stands."""

    claim: str
    problem: str

    def __str__(self) -> str:
        return f"the volume claim {self.claim} {self.problem}"


class Inactive(Reason, frozen=True):
    """The job is suspended or over, and its controller is about to remove the pods."""

    state: str

    def __str__(self) -> str:
        return f"it is {self.state}"


class Invalid(Reason, frozen=True):
    """A field of the job cannot be read. `value` is the offending text."""

    subject: str
    problem: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.problem}"


class Unsupported(Reason, frozen=True):
    """A hard constraint that Gangline cannot honour, and so must not ignore."""

    subject: str
    constraint: str
    """The name of the field or annotation."""

    def __str__(self) -> str:
        return f"{self.subject} sets {self.constraint}, which Gangline cannot honour"


class AwaitingDryRun(Reason, frozen=True):
    """The API server has yet to say what admission will make of the gang's templates."""

    def __str__(self) -> str:
        return "the API server is being asked what its pods will be like"


class KindUnlisted(Reason, frozen=True):
    """The API server does not list a kind of object on which the gang depends."""

    kind: str
    """The kind's plural and group, as kubectl takes them."""

    def __str__(self) -> str:
        return f"it depends on {self.kind}, which the scheduler cannot list at the moment"


class InternalError(Reason, frozen=True):
    """A fault in Gangline itself. The gang is set aside, so that the fault harms no other."""

    error: str
    """The error's type. Its message is only logged, since it may name other people's jobs."""
    subject: str = "it"
    """The object that could not be handled, if that is not the job itself."""

    def __str__(self) -> str:
        return (
            f"Gangline failed on {self.subject} with an internal error ({self.error}), and will "
            "try again when that changes; the scheduler's log has the details"
        )


class BindRefused(Reason, frozen=True):
    """Preparing or binding a pod failed. The pod is tried again after a pause."""

    pod: str
    message: str

    def __str__(self) -> str:
        return f"pod {self.pod} could not be bound, and will be tried again: {self.message}"


class Evicted(Reason, frozen=True):
    """The pods are stopped to make room for the preemptor, `rival`."""

    rival: str
    ground: Ground | None = None

    def __str__(self) -> str:
        ground = f", which {self.ground.phrase}" if self.ground else ""
        return f"it makes room for {self.rival}{ground}"


class Drained(Reason, frozen=True):
    """The pods are stopped because their node is being drained."""

    node: str

    def __str__(self) -> str:
        return f"node {self.node} is being drained"


class GpuFailed(Reason, frozen=True):
    """The gang is stopped because a GPU of one of its pods has failed."""

    pod: str

    def __str__(self) -> str:
        return f"a GPU of pod {self.pod} has failed, so it will wait in line again"


class GpusLost(Reason, frozen=True):
    """A warning that the gang's node has lost a GPU. Kubernetes does not say which pod has it."""

    node: str

    def __str__(self) -> str:
        return (
            f"node {self.node} has fewer working GPUs than its pods hold, and one may be this job's"
        )


class Misplaced(Reason, frozen=True):
    """The gang is stopped because an earlier leader's late bind overbooked a node or a queue."""

    pod: str

    def __str__(self) -> str:
        return f"an earlier leader bound pod {self.pod} late, into room or quota that others have"


class TimeUp(Reason, frozen=True):
    """The gang is stopped because it has reached its time limit."""

    limit: float

    def __str__(self) -> str:
        return f"it has reached its time limit of {format_duration(self.limit)}"


class Stopping(Reason, frozen=True):
    """The gang is stopped because it stayed short of pods for `deadline` seconds."""

    placed: int
    needed: int
    deadline: float

    def __str__(self) -> str:
        return (
            f"it had {self.placed:,} of the {counted(self.needed, 'pod')} it needs for "
            f"{format_duration(self.deadline)}, so it will wait in line again"
        )


Blocker: TypeAlias = (
    Invalid | Unsupported | Inactive | Gated | OwnerMissing | ClaimMissing | ClaimUnusable
) | (
    QueueMissing
    | QueueClosed
    | OverResourceQuota
    | NeverInResourceQuota
    | InternalError
    | KindUnlisted
    | AwaitingDryRun
)
"""The reasons that facts carry, since no amount of room would cure them."""
