"""Since when a pod has really been running."""

import math

from gangline.dialects.core.objects import parse_timestamp
from gangline.dialects.core.pod_objects import PodObject


def up_since(pod: PodObject) -> float:
    """When the last of a pod's containers started, or infinity if one has yet to."""
    states = [each.state for each in pod.status.container_statuses if each.state]
    if pod.status.phase != "Running" or any(state.waiting for state in states):
        return math.inf
    starts = (parse_timestamp(state.running.started_at) for state in states if state.running)
    return max(filter(None, starts), default=pod.metadata.created)
