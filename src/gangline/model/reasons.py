"""Why a gang waits. Tests compare the fields, metrics count the types, people read the sentence."""

from enum import StrEnum
from typing import ClassVar

from msgspec import Struct

from gangline.model.quantity import counted, format_amount, format_duration
from gangline.model.quota import JOBS, format_meter, format_part
from gangline.model.selectors import CLUSTER_WIDE
from gangline.model.shape import Shape


class Cause(StrEnum):
    """What keeps pods off a node. The value labels a count of nodes."""

    NOT_READY = "not ready"
    UNWELL = "not ready ({})"
    CORDON = "cordoned"
    REMOVAL = "draining for an autoscaler"
    TAINT = "with the untolerated taint {}"
    FAILING = "suspended because pods kept failing there"
    DRAINING = "to be drained before the job would end"
    RESERVED = "in a reservation of queue {}"
    SELECTOR = "outside the node selector or affinity"
    QUEUE = "outside its queue's affinity ({})"
    VOLUME = "out of reach of a volume"
    DEVICE = "out of reach of a device that it has been allocated"
    GPU_MODEL = "without GPU model {}"
    GPU_MEMORY = "with under {} MiB on each GPU"
    SLICED = "with slices in place of whole GPUs"
    SHARING = "unable to share GPUs"
    UNPREPARED = "where sharing a GPU needs Gangline's webhook, which did not see this pod"
    RESOURCE = "short of {}"
    PORT = "with {} in use"
    AFFINITY = "ruled out by pod affinity on {}"
    ANTI_AFFINITY = "ruled out by pod anti-affinity on {}"
    REPELLED = "ruled out by another pod's anti-affinity on {}"
    TOPOLOGY = "without the topology label {}"
    DOMAIN = "outside the one {} that its pods must stay in"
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
        return f"it needs {needed}, and other queues' lending limits leave only {left}"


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


class Reserved(Reason, frozen=True):
    """The gang would fit, but the room is reserved for `rival`, a gang ahead of it."""

    more_nodes_would_help: ClassVar[bool] = True
    numbers_drift: ClassVar[bool] = True

    rival: str
    nodes: int

    def __str__(self) -> str:
        return (
            f"it is not its turn: the room that it needs, on {counted(self.nodes, 'node')}, "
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


class BindRefused(Reason, frozen=True):
    """Preparing or binding a pod failed. The pod is tried again after a pause."""

    pod: str
    message: str

    def __str__(self) -> str:
        return f"pod {self.pod} could not be bound, and will be tried again: {self.message}"
