"""The largest jobs that could start now, and what a GPU's share of its node is."""

from collections import Counter, defaultdict
from statistics import median

from msgspec import Struct

from gangline.dialects.core.objects import timestamp
from gangline.model.accelerators import other_cards, other_milli
from gangline.model.decisions import CardState
from gangline.model.facts import Gang, GangKey, Node, Pod, Tenure, Terms
from gangline.model.quantity import CPU, GPU, MEMORY, MIB, PODS
from gangline.model.selectors import Toleration
from gangline.model.shape import GpuChoice, NodeRules, Shape, resources
from gangline.views.view import View

# The part of a node's CPU and memory that its GPUs' shares add up to. The rest is for new daemons.
_PART_TAKEN = 0.95
_GRACE = 30.0


class Size(Struct, frozen=True):
    """The size of a job that could start now."""

    pods: int
    gpus: int
    """The GPUs of each pod."""


class Model(Struct, frozen=True):
    """The nodes of one GPU model, and what is free on them."""

    model: str
    nodes: int
    gpus: int
    free: int
    per_node: int
    """The most GPUs that one node has."""
    card_mib: int
    cpu: int
    """One GPU's share of its node's CPU, in millicores."""
    memory: int
    """One GPU's share of its node's memory, in bytes."""
    sizes: list[Size] = []
    """What could start now, the widest pods first."""
    resource: str = GPU
    """The resource in which pods ask for this model."""


class Free(Struct, frozen=True):
    """The answer of `gangline free`."""

    models: list[Model]
    as_of: str
    foreign: bool = False
    refusal: str = ""
    """Why the queue would take no job at all."""


def free(
    view: View, namespace: str, terms: Terms | None, tolerations: tuple[Toleration, ...] = ()
) -> Free:
    """What is free for a job on these terms, by GPU model.

    With no terms, no size is tried, and only the GPUs that `run` asks for are listed.
    """
    nodes: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    taken = {resource: Counter[str]() for resource in (CPU, MEMORY)}
    for record in view.records:
        if isinstance(record, Node):
            if (kind := _whole_cards_on(record)) and (terms or kind == GPU):
                nodes[record.gpu_model, kind].append(record)
        elif isinstance(record, Pod) and record.node and _is_daemon(record):
            for resource, amounts in taken.items():
                amounts[record.node] += record.shape.request(resource)
    busy = (CardState.USED,) if view.foreign else (CardState.USED, CardState.HELD)
    idle = {
        node.name: sum(card not in busy for card in node.cards)
        for node in view.engine.nodes()
        if not node.cordoned
    }
    models = []
    gang = Gang(GangKey(namespace, ""), created=view.now, terms=terms or Terms())
    for (name, kind), own in sorted(nodes.items()):
        cards = [n.allocatable[kind] for n in own]
        spare = [idle.get(n.name, 0) for n in own]
        cpu, memory = (_share(own, kind, resource, taken[resource]) for resource in (CPU, MEMORY))
        cpu, memory = _rounded(cpu, 1000, 10), _rounded(memory, 1024 * MIB, MIB)
        model = Model(
            name,
            len(own),
            sum(cards),
            sum(spare),
            max(cards),
            own[0].gpu_mib,
            cpu,
            memory,
            [],
            kind,
        )
        if terms:
            model.sizes.extend(_sizes(view, gang, model, spare, tolerations))
        models.append(model)
    refusal = view.engine.refusal(gang) if terms else None
    return Free(models, timestamp(view.now), view.foreign, str(refusal or ""))


def _whole_cards_on(node: Node) -> str:
    """The resource in which the node offers whole accelerators, if it does."""
    if node.allocatable.get(GPU) and GPU not in dict(node.slices):
        return GPU
    return min(other_cards(node.allocatable), default="")


def _is_daemon(pod: Pod) -> bool:
    return not (pod.gang or pod.finished or pod.shape.uses_gpus or other_milli(pod.shape.requests))


def _share(nodes: list[Node], kind: str, resource: str, taken: Counter[str]) -> float:
    """One GPU's share of a resource, on the node that has least of it for each GPU.

    The daemons' median use is taken off, so that one node with a large service does not count.
    """
    usual = median(taken[node.name] for node in nodes)
    least = min((n.allocatable.get(resource, 0) - usual) / n.allocatable[kind] for n in nodes)
    return max(0, _PART_TAKEN * least)


def _rounded(amount: float, unit: int, fine: int) -> int:
    """Round down to whole units or, below four units, to the finer step."""
    step = unit if amount >= 4 * unit else fine
    return int(amount // step * step)


def _sizes(
    view: View, gang: Gang, model: Model, spare: list[int], tolerations: tuple[Toleration, ...]
) -> list[Size]:
    """The most pods that could start, for the widest pod and each power of two GPUs below it."""
    widest, kind = max(spare), model.resource
    sizes = []
    for gpus in sorted({widest, *(2**n for n in range(widest.bit_length()))} - {0}, reverse=True):
        shape = Shape(
            resources({kind: gpus, CPU: gpus * model.cpu, MEMORY: gpus * model.memory, PODS: 1}),
            nodes=NodeRules(
                gpu_models=(model.model,),
                tolerations=(Toleration(kind), *tolerations),
                gpus=GpuChoice(),
            ),
        )
        pod = Pod("", gang.key.namespace, "", shape, gang=gang.key, tenure=Tenure(grace=_GRACE))
        if pods := view.engine.most_that_start(gang, pod, sum(each // gpus for each in spare)):
            sizes.append(Size(pods, gpus))
    return sizes
