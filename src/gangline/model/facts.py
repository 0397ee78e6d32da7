"""What the engine is told. A fact replaces any earlier one about the same thing.

Snapshots and histories store facts by their fields' names. So here, and in all that a fact holds,
a field may be added with a default, and never renamed or given another default.
"""

import math
from enum import IntEnum, StrEnum, auto
from hashlib import sha256
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from gangline.model.blockers import AwaitingChecks, AwaitingJob, Blocker, OwnerMissing
from gangline.model.devices import Device
from gangline.model.policy import ALL_GROUNDS, Ground, Queue
from gangline.model.replicas import Replica
from gangline.model.selectors import Labels, Selector, Taint
from gangline.model.shape import Resources, Shape
from gangline.model.start_conditions import Begin

MAX_GANG_PODS = 100_000
HOSTNAME = "kubernetes.io/hostname"


class Node(Struct, frozen=True):
    """A node, as far as scheduling needs to know it."""

    name: str
    allocatable: dict[str, int]
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    gpu_model: str = ""
    gpu_mib: int = 0
    """Memory per card, or 0 if unknown."""
    shares_gpus: bool = False
    """Whether a pod can be given part of a card here."""
    slices: Resources = ()
    """The resources whose units are slices of cards, each with its thousandths of one."""
    devices: tuple[Device, ...] = ()
    closes: float = math.inf
    """When the node must be empty, if it is being drained."""
    has_kubelet: bool = False
    """Whether containers really run on the node, as they do not on a fake one."""
    implied: tuple[str, ...] = ()
    """The keys of the `labels` that only follow from others. A kubelet would refuse a pod that
    selects its node by one, so they serve only to keep pods together."""
    features: tuple[str, ...] = ()
    """What the kubelet declares that it can do."""
    cards: int = 0
    """How many physical NVIDIA GPUs the labels say that the node has, or 0 if they do not say."""
    unhealthy: Resources = ()
    """The units of accelerators that are in the node's capacity, and are not allocatable."""
    mig_profile: str = ""
    """The MIG profile that a pod gets for `nvidia.com/gpu`, under the `single` strategy."""


class GrowablePool(Struct, frozen=True):
    """Nodes that an autoscaler would add. Those that have the template's labels exist already."""

    template: Node
    most: int

    def node(self, number: int) -> Node:
        name = f"{self.template.name}+{number}"
        return replace(self.template, name=name, labels={**self.template.labels, HOSTNAME: name})


class Namespace(Struct, frozen=True):
    """A namespace, with the queue for its jobs that name none."""

    name: str
    labels: Labels = {}
    queue: str = ""


class GangKey(NamedTuple):
    """The identity of a gang."""

    namespace: str
    name: str
    kind: str = ""
    """The dialect that declares the gang. With `uid`, it keeps equal names apart."""
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def digest(self) -> str:
        """Stands for the gang on objects whose readers may not learn its name."""
        return sha256(ascii(tuple(self)).encode()).hexdigest()[:32]

    def mark_in(self, namespace: str) -> str:
        """How an annotation in this namespace refers to the gang."""
        return str(self) if namespace == self.namespace else self.digest

    def name_in(self, namespace: str, queue: str) -> str:
        """How a message in this namespace refers to the gang, which is in `queue`."""
        if namespace == self.namespace:
            return str(self)
        return f"a job of queue {queue}" if queue else "a job of another namespace"


class Stage(IntEnum):
    """How far a pod has come."""

    PENDING = 0
    RUNNING = 1
    READY = 2
    SUCCEEDED = 3
    FAILED = 4


class Tenure(Struct, frozen=True, gc=False):
    """How long a pod stays, and on what terms."""

    started: float | None = None
    """When the pod's gang started."""
    deadline: float = math.inf
    """The seconds after which Kubernetes itself ends the pod."""
    grace: float = 0.0
    endless: bool = False
    """Whether the pod is started again whenever it exits, as a service is."""
    guest: bool = False
    """Whether the pod was let onto reserved nodes because it may be evicted."""
    evicted_for: str = ""
    """The preemptor that the pod was stopped for, as `GangKey.mark_in` gives it."""
    due_out: float | None = None
    """When the pod's grace period ends, if it is terminating."""
    flavors: tuple[str, ...] = ()
    """The flavors that the pod was bound with."""
    queue: str = ""
    """The queue that the pod was bound in. Empty unless Gangline bound it."""


class Ending(Struct, frozen=True, gc=False):
    """When and how a pod ended."""

    at: float
    exit_code: int = 0
    cause: str = ""
    """The kubelet's word for the ending, such as OOMKilled."""
    rejected: bool = False
    """Whether the kubelet refused to admit the pod."""

    def __str__(self) -> str:
        if not self.exit_code:
            return self.cause or "no exit code"
        cause = f" ({self.cause})" if self.cause else ""
        return f"exit code {self.exit_code}{cause}"


class Protection(StrEnum):
    """What one pod says about its own eviction, where its gang's other pods may say otherwise."""

    NONE = auto()
    LAST = auto()
    """The pod is evicted only if no other victim will do."""
    NEVER = auto()
    """The pod is not evicted, and so neither is its gang's minimum. Other spare pods may be."""


class Pod(Struct, frozen=True, gc=False):
    """A pod, as far as scheduling needs to know it, whichever scheduler it belongs to."""

    uid: str
    namespace: str
    name: str
    shape: Shape
    labels: Labels = {}
    gang: GangKey | None = None
    """The pod's gang. None for a pod of another scheduler, which only takes up room."""
    role: str = ""
    priority: int = 0
    created: float = 0.0
    node: str | None = None
    devices: tuple[int, ...] = ()
    stage: Stage = Stage.PENDING
    terminating: bool = False
    blocker: Blocker | None = None
    """Why the pod cannot be placed, however much room there is."""
    tenure: Tenure = Tenure()
    rank: int = -1
    """The pod's index in its role, or -1 if it has none."""
    heir: Shape | None = None
    """The shape of a replacement for this pod, if that would need its claims allocated anew."""
    ending: Ending | None = None
    has_failed_gpu: bool = False
    leads: bool = False
    """Whether the job ends without this pod, as without a driver or a master. It is never spare."""
    protection: Protection = Protection.NONE
    replica: Replica | None = None
    """The pod's part in its service, if it is in one."""

    @property
    def finished(self) -> bool:
        return self.stage >= Stage.SUCCEEDED

    def remade(self, uid: str | None = None) -> "Pod":
        """The pod as its controller would make it again: pending, with no trace of this run."""
        old = self.tenure
        return replace(
            self,
            uid=uid or self.uid,
            shape=self.heir or self.shape,
            node=None,
            devices=(),
            stage=Stage.PENDING,
            terminating=False,
            tenure=Tenure(deadline=old.deadline, grace=old.grace, endless=old.endless),
            ending=None,
            has_failed_gpu=False,
        )


class Late(Struct, frozen=True):
    """Pods that their operator creates only once the roles `after` have reached `stage`."""

    shape: Shape
    after: tuple[str, ...] = ()
    stage: Stage = Stage.READY
    labels: Labels = {}
    tenure: Tenure = Tenure()


class Role(Struct, frozen=True):
    """A named part of a gang, such as its workers, with a minimum of its own."""

    name: str
    minimum: int
    late: Late | None = None
    sequels: int = 0
    """How many of the role's successes are followed by another pod, and so do not count."""


class Terms(Struct, frozen=True):
    """What a job says about its share of the cluster. Its queue fills in the rest."""

    queue: str = ""
    submitter: str = ""
    time_limit: float | None = None
    deadline: float = math.inf
    """The time at which Kubernetes itself ends the job, whether or not it has started."""
    preemptible: bool | None = None
    grounds: frozenset[Ground] = ALL_GROUNDS
    """The grounds on which the job may evict others."""
    refusal: Blocker | None = None
    """Why the job cannot reach its queue: what it names on the way is missing or closed."""
    movable: bool | None = None
    """Whether the job may be stopped and started elsewhere, so that a blocked gang can start."""
    groups: tuple[str, ...] = ()
    """The submitter's groups, where a queue has rules for groups."""


class Admission(StrEnum):
    """The state of a job that makes no pods until it is admitted. All of its roles are late."""

    WANTED = auto()
    GRANTED = auto()


class Patience(Struct, frozen=True):
    """How long a gang insists on being whole. After that, its pods are placed one by one."""

    seconds: float
    while_waiting: bool
    """Whether the time also runs while the gang waits. If not, it runs only from its start."""


class Locality(Struct, frozen=True):
    """Pods of one gang that keep to one domain: the nodes with one value of the label `key`."""

    key: str
    required: bool = True
    roles: tuple[str, ...] = ()
    """The roles whose pods keep together. Empty means all roles."""
    size: int = 0
    """If set, the pods are split by rank into groups of this size, each in any one domain."""
    gpus_only: bool = False
    exclusive: bool = False
    """Whether the domain is closed to other groups that also ask to be exclusive."""

    @property
    def members(self) -> tuple[object, ...]:
        """A key that is equal for localities that apply to the same groups of pods."""
        return self.roles, self.size, self.gpus_only


class Bundle(Struct, frozen=True):
    """A role whose pods past the gang's minimum start only if `size` of them then run."""

    role: str
    size: int
    by_rank: bool = False
    """Whether the role is split by rank into groups of that size, each of which starts whole."""


class Gang(Struct, frozen=True):
    """Pods that start together: `minimum` in all, and each role's own minimum among them."""

    key: GangKey
    minimum: int = 1
    roles: tuple[Role, ...] = ()
    priority: int = 0
    created: float = 0.0
    succeeded: int = 0
    """Successes that the job's own record vouches for, though the pods may be gone."""
    counts_since: float = 0.0
    """Pods created before this belong to an earlier run under the same name."""
    blocker: Blocker | None = None
    terms: Terms = Terms()
    admission: Admission | None = None
    fewest: int = 0
    """If set, the gang may be admitted at any size from this up to `minimum`."""
    floor: Resources = ()
    """The least that the gang is charged, to cover pods of which nothing else is known."""
    patience: Patience | None = None
    localities: tuple[Locality, ...] = ()
    sweep: GangKey | None = None
    """The job of which this gang is one independent task, if any."""
    evicted_last: bool = False
    """Whether all of the gang's pods are evicted only if no other victim will do."""
    is_renewed: bool = False
    """Whether its owner is replacing pods that ran, so that it keeps its room with none left."""
    is_successor: bool = False
    """Whether it replaces a gang that ran, and so has its turn before the gangs in line."""
    quota_only: AwaitingChecks | AwaitingJob | None = None
    """If set, the gang may take quota and no room, and this is why."""
    flavors: tuple[tuple[str, tuple[str, ...]], ...] = ()
    """Roles, each with the flavors that it must get, since it has been given them already."""
    repair_deadline: float | None = None
    """How long the gang may stay short of pods, if not as long as any other."""
    waiting_time: float = math.inf
    """How long it should wait at most. Of equal priorities, the gang that is due first leads."""
    grows_by_priority: bool = True
    """Whether its priority is a ground for its elastic pods too, and not only for its minimum."""
    bundles: tuple[Bundle, ...] = ()
    comes_back: bool = True
    """Whether, after a stop, its pods are made again and may start at once."""
    lineage: str = ""
    """For a gang of one pod: what the gang of that pod's replacement will have here too."""
    family: str | None = None
    """What its job's name has in common with earlier runs' names, if its key does not tell."""
    begin: Begin | None = None
    """The earliest that it may start."""


class Count(Struct, frozen=True):
    """A number of pods, or a percentage of them that is rounded up."""

    number: int
    percent: bool = False

    def of(self, total: int) -> int:
        return -(-self.number * total // 100) if self.percent else self.number


class Budget(Struct, frozen=True):
    """A disruption budget: how many of the selected pods must stay ready."""

    namespace: str
    name: str
    selector: Selector
    min_available: Count = Count(0)
    max_unavailable: Count | None = None
    expected: int = 0
    """How many pods the selector should match, which counts if fewer exist."""


class NodeGone(Struct, frozen=True):
    """A node has been deleted."""

    name: str


class NamespaceGone(Struct, frozen=True):
    """A namespace has been deleted."""

    name: str


class PodGone(Struct, frozen=True):
    """A pod has been deleted."""

    uid: str
    abruptly: bool = False
    """Whether the pod was deleted just now, so that its containers may still be running."""


class GangGone(Struct, frozen=True):
    """Nothing declares a gang any longer."""

    key: GangKey


class QueueGone(Struct, frozen=True):
    """A queue has been deleted."""

    name: str


class BudgetGone(Struct, frozen=True):
    """A disruption budget has been deleted."""

    namespace: str
    name: str


class StopRefused(Struct, frozen=True):
    """Pods that the engine meant to stop are still running, and will be left so."""

    uids: tuple[str, ...]
    at: float
    gang: GangKey | None = None


class BindFailed(Struct, frozen=True):
    """A pod that the engine placed is known to be unbound."""

    uid: str
    message: str
    at: float


class GpusIdle(Struct, frozen=True):
    """Since when no GPU of a running gang has done any work. None if one has, or may have."""

    gang: GangKey
    since: float | None = None


Fact: TypeAlias = (
    (Node | GrowablePool | Namespace | Queue | Budget | Pod | Gang)
    | (NodeGone | NamespaceGone | QueueGone | BudgetGone | PodGone | GangGone)
    | (BindFailed | StopRefused | GpusIdle)
)


def undeclared(key: GangKey) -> Gang:
    """A blocked stand-in for a gang that pods name and that nothing has declared."""
    return Gang(key, blocker=OwnerMissing(key.kind or "gang", key.name))
