"""A node that is being drained takes only the pods that will be gone before it closes."""

import math
from bisect import bisect_left

from gangline.engine.advance_reservations.calendar import Calendar
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.gang import GangState
from gangline.model import replace
from gangline.model.facts import Pod
from gangline.model.shape import intern


def for_run(
    cluster: Cluster, calendar: Calendar, gang: GangState, pods: list[Pod], now: float
) -> list[Pod]:
    """A running gang's further pods in its flavors, and kept to the nodes that it may use."""
    pods = in_time(cluster, gang, gang.all_flavored(pods), now)
    if gang.spec.quota_only:
        return pods
    return calendar.kept_off(pods, gang.terms, gang.ends, is_running=True)


def in_time(cluster: Cluster, gang: GangState, pods: list[Pod], now: float) -> list[Pod]:
    """The pods, allowed on the draining nodes that outlast their gang. If none does, `pods`."""
    if not pods or not cluster.table.closings:
        return pods
    lifetime = min(gang.time_limit, max(pod.tenure.deadline for pod in pods))
    ends = gang.ends if gang.run else min(now + lifetime, gang.spec.terms.deadline)
    return gone_by(cluster, ends, pods)


def gone_by(cluster: Cluster, ends: float, pods: list[Pod]) -> list[Pod]:
    """The pods, allowed on the nodes that close only after they have ended and exited."""
    closings = cluster.table.closings
    if not closings or ends == math.inf:
        return pods
    # The time is rounded up to a node's, so that few shapes are made.
    first = bisect_left(closings, ends + max(pod.tenure.grace for pod in pods))
    if first == len(closings):
        return pods
    shapes = {
        shape: intern(replace(shape, nodes=replace(shape.nodes, gone_by=closings[first])))
        for shape in {pod.shape for pod in pods}
    }
    return [replace(pod, shape=shapes[pod.shape]) for pod in pods]
