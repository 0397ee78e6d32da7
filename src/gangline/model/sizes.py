"""How large a gang is, counting the pods that it has declared and not yet made."""

from collections import Counter
from collections.abc import Iterable

from gangline.model import replace
from gangline.model.accelerators import other_milli
from gangline.model.facts import Gang, Node, Pod
from gangline.model.quantity import GPU
from gangline.model.shape import Shape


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
