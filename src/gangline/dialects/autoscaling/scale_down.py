"""The annotations that keep autoscalers from removing a node."""

from gangline.dialects.core.objects import Json
from gangline.model.selectors import Labels

KEPT = "gangline.dev/kept"
"""Lists the annotations that Gangline has set, so that it removes none of anyone else's."""
_FOR_AUTOSCALERS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)


def relevant(annotations: Labels) -> dict[str, str]:
    return {key: annotations[key] for key in (KEPT, *_FOR_AUTOSCALERS) if key in annotations}


def keeping(annotations: Labels) -> Json:
    """The change of annotations that keeps a node. One that an operator has set stays as it is."""
    ours = [key for key in _FOR_AUTOSCALERS if key not in annotations]
    return {KEPT: ",".join(ours), **dict.fromkeys(ours, "true")}


def releasing(annotations: Labels) -> Json:
    ours = set(_FOR_AUTOSCALERS).intersection(annotations[KEPT].split(","))
    return dict.fromkeys([KEPT, *sorted(ours)])
