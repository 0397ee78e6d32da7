"""What a pod's own labels say of its place in its job: whether it leads, and is protected."""

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Metadata
from gangline.model.facts import Protection

_KUBEFLOW = "training.kubeflow.org/"
_TYPE, _INDEX = _KUBEFLOW + "replica-type", _KUBEFLOW + "replica-index"
_VOLCANO_TASK = "volcano.sh/task-spec"
_LEADING = {
    "spark-role": ("driver",),
    _TYPE: ("master", "chief", "launcher"),
    _KUBEFLOW + "job-role": ("master", "launcher"),
    "ray.io/node-type": ("head",),
    "leaderworkerset.sigs.k8s.io/worker-index": ("0",),
    _VOLCANO_TASK: ("master", "mpimaster", "chief", "launcher", "driver", "head", "leader"),
}

_VOLCANO_PREEMPTABLE = "volcano.sh/preemptable"
ALLOW_PREEMPTION = "yunikorn.apache.org/allow-preemption"
_MARKS = frozenset((keys.PREEMPTIBLE, _VOLCANO_PREEMPTABLE, ALLOW_PREEMPTION))
_GO_BOOLEANS = dict.fromkeys(("1", "t", "true"), "true") | dict.fromkeys(
    ("0", "f", "false"), "false"
)


def leads(meta: Metadata) -> bool:
    """Whether the pod's job would end without it."""
    labels = meta.labels
    if meta.annotations.get(_VOLCANO_TASK) in _LEADING[_VOLCANO_TASK]:
        return True
    if labels.keys().isdisjoint(_LEADING):
        return False
    if any(labels.get(key, "").lower() in names for key, names in _LEADING.items()):
        return True
    # An elastic PyTorchJob's workers meet at the first of them.
    owner, index = meta.controller, labels.get(_INDEX) or labels.get(keys.RANK)
    return bool(owner and owner.kind == "PyTorchJob" and index == "0")


def protection_of(meta: Metadata) -> Protection:
    if _MARKS.isdisjoint(meta.annotations) and _MARKS.isdisjoint(meta.labels):
        return Protection.NONE
    if preemptible_mark(meta).strip().lower() == "false":
        return Protection.NEVER
    return Protection.LAST if asks_to_go_last(meta) else Protection.NONE


def asks_to_go_last(meta: Metadata) -> bool:
    """Whether a pod, or a PriorityClass for its pods, asks YuniKorn to evict others first."""
    return meta.annotations.get(ALLOW_PREEMPTION) == "false"


def preemptible_mark(meta: Metadata) -> str:
    """What the object says on being preemptible, unparsed. Empty if it says nothing."""
    own, volcano = (
        meta.annotations.get(key, meta.labels.get(key, ""))
        for key in (keys.PREEMPTIBLE, _VOLCANO_PREEMPTABLE)
    )
    return own or _GO_BOOLEANS.get(volcano.lower(), "")
