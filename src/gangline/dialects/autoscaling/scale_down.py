"""The annotations that keep autoscalers from removing a node."""

from gangline.dialects.core.objects import Json
from gangline.model.selectors import Labels

KEPT = "gangline.dev/kept"
"""The lease of the scheduler that keeps the node, and then the annotations that it has set. By
this it removes nobody else's."""
_FOR_AUTOSCALERS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)


def relevant(annotations: Labels) -> dict[str, str]:
    return {key: annotations[key] for key in (KEPT, *_FOR_AUTOSCALERS) if key in annotations}


def keeper_of(annotations: Labels) -> str:
    return annotations.get(KEPT, "").partition(",")[0]


def keeping(annotations: Labels, lease: str) -> Json:
    """The change of annotations that keeps a node. One that an operator has set stays as it is."""
    ours = [key for key in _FOR_AUTOSCALERS if key not in annotations]
    return {KEPT: ",".join([lease, *ours]), **dict.fromkeys(ours, "true")}


def releasing(annotations: Labels) -> Json:
    ours = set(_FOR_AUTOSCALERS).intersection(annotations[KEPT].split(","))
    return dict.fromkeys([KEPT, *sorted(ours)])
