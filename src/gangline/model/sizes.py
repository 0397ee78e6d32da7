"""How large a gang is and how long it runs, as far as its pods and its declaration tell."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from gangline.model import replace
from gangline.model.accelerators import other_milli
from gangline.model.facts import Gang, Node, Pod
from gangline.model.predictions import EndedRun, Lookalikes
from gangline.model.quantity import GPU
from gangline.model.shape import Shape

# Another scheduler binds a gang's pods one by one.
_ONE_START_SECONDS = 60
_BY_NODE = ("Evicted", "Preempting", "Terminated", "NodeShutdown", "NodeLost")


def declared_size(gang: Gang, pods: Iterable[Pod]) -> tuple[int, float]:
    """A gang's number of pods and of GPUs, with the late pods that do not exist yet."""
    shapes, by_role = Counter[Shape](), Counter[str]()
    for pod in pods:
        shapes[pod.shape] += 1
        by_role[pod.role] += 1
    for role in gang.roles:
        if role.late:
            shapes[role.late.shape] += max(0, role.minimum - by_role[role.name])
    return shapes.total(), sum(count * gpus_of(shape) for shape, count in shapes.items())


def gpus_of(shape: Shape, node: Node | None = None) -> float:
    """A pod's accelerators of all kinds. Slices and shares in MiB count only given the `node`."""
    if shape.claims:
        return shape.claims.milli / 1000 + gpus_of(replace(shape, claims=None), node)
    if not (share := shape.share):
        units = {GPU: 1000, **dict(node.slices if node else ())}
        others = other_milli(shape.requests, node.allocatable if node else {})
        return (sum(shape.request(each) * milli for each, milli in units.items()) + others) / 1000
    is_known = share.mib and node and node.gpu_mib
    return share.cards * (share.mib / node.gpu_mib if node and is_known else share.milli / 1000)


def milli_of(shape: Shape) -> int:
    """A pod's accelerators in thousandths, as far as that does not depend on its node."""
    return round(1000 * gpus_of(shape))


def time_limit_of(pods: Iterable[Pod], of_gang: float) -> float:
    """The longest that a gang runs, as Kubernetes itself may end its pods sooner."""
    return min(of_gang, max((pod.tenure.deadline for pod in pods), default=math.inf))


def was_cut_short(pod: Pod) -> bool:
    """Whether the cluster ended the pod, which then says nothing of how long its job takes."""
    ending = pod.ending
    return bool(
        pod.tenure.evicted_for or (ending and (ending.rejected or ending.cause in _BY_NODE))
    )


def ended_run(gang: Gang, pods: Sequence[Pod]) -> EndedRun | None:
    """The run that these pods tell of, if all have finished and their times are known."""
    starts = [pod.tenure.started for pod in pods if pod.tenure.started is not None]
    ends = [pod.ending.at for pod in pods if pod.ending]
    if not starts or len(ends) < len(pods) or max(ends) < max(starts):
        return None
    # Earlier pods are those of a run that failed or was evicted.
    last = [pod for pod in pods if (pod.tenure.started or 0) >= max(starts) - _ONE_START_SECONDS]
    if any(was_cut_short(pod) or pod.tenure.endless for pod in last):
        return None
    jobs, limit = (
        Lookalikes.of(gang, declared_size(gang, last)[1]),
        time_limit_of(last, gang.terms.time_limit or math.inf),
    )
    return EndedRun(max(ends), jobs, min(max(ends) - max(starts), limit), limit)
