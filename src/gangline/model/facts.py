"""What the engine is told. A fact replaces any earlier one about the same thing."""

from enum import IntEnum
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from gangline.model.reasons import Reason
from gangline.model.selectors import Labels, Taint
from gangline.model.shape import Shape

MAX_GANG_PODS = 100_000


class Node(Struct, frozen=True):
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


class Namespace(Struct, frozen=True):
    name: str
    labels: Labels = {}


class GangKey(NamedTuple):
    namespace: str
    name: str
    kind: str = ""
    """What declares the gang. With `uid`, it keeps equal names apart."""
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Stage(IntEnum):
    """How far a pod has come."""

    PENDING = 0
    RUNNING = 1
    READY = 2
    SUCCEEDED = 3
    FAILED = 4


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    shape: Shape
    labels: Labels = {}
    gang: GangKey | None = None
    """None for a pod of another scheduler, which only takes up room."""
    role: str = ""
    priority: int = 0
    created: float = 0.0
    node: str | None = None
    devices: tuple[int, ...] = ()
    stage: Stage = Stage.PENDING
    terminating: bool = False
    blocker: Reason | None = None
    """Why the pod cannot be placed, however much room there is."""

    @property
    def finished(self) -> bool:
        return self.stage >= Stage.SUCCEEDED


class Late(Struct, frozen=True):
    """Pods that their operator creates only once the role `after` has reached `stage`."""

    shape: Shape
    after: str
    stage: Stage = Stage.READY
    labels: Labels = {}


class Role(Struct, frozen=True):
    name: str
    minimum: int
    late: Late | None = None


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
    blocker: Reason | None = None


class NodeGone(Struct, frozen=True):
    name: str


class NamespaceGone(Struct, frozen=True):
    name: str


class PodGone(Struct, frozen=True):
    uid: str


class GangGone(Struct, frozen=True):
    key: GangKey


class BindFailed(Struct, frozen=True):
    """A pod that the engine placed is known to be unbound."""

    uid: str
    message: str
    at: float


Fact: TypeAlias = (
    Node | Namespace | Pod | Gang | NodeGone | NamespaceGone | PodGone | GangGone | BindFailed
)
