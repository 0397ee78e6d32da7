"""A node that closes takes only the pods that will be gone in time."""

import math
from bisect import bisect_left

from gangline.engine.gangs.gang import GangState
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.facts import Pod
from gangline.model.shape import intern


def in_time(context: EngineState, state: GangState, pods: list[Pod]) -> list[Pod]:
    """The gang's pods, with leave to use the nodes that outlast it. If none does, the same list."""
    if not pods or not context.cluster.table.closings:
        return pods
    lifetime = min(state.time_limit, max(pod.tenure.deadline for pod in pods))
    ends = (
        state.ends if state.is_underway else min(context.now + lifetime, state.gang.terms.deadline)
    )
    return gone_by(context, ends, pods)


def gone_by(context: EngineState, ends: float, pods: list[Pod]) -> list[Pod]:
    closings = context.cluster.table.closings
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
