"""The largest jobs that could start now, and what a GPU's share of its node is."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass
from statistics import median

from msgspec import Struct

from gangline.dialects.core.objects import timestamp
from gangline.dialects.reader.queue_names import through_local_queue
from gangline.model import replace
from gangline.model.accelerators import other_cards, other_milli
from gangline.model.cards import totals
from gangline.model.decisions import CardState, NodeStatus
from gangline.model.explanation import listed
from gangline.model.facts import MAX_GANG_PODS, Gang, GangKey, Node, Pod, Tenure, Terms
from gangline.model.quantity import CPU, GPU, MEMORY, MIB, PODS, counted
from gangline.model.selectors import NODE_NAME, Effect, Operator, Requirement, Toleration, tolerates
from gangline.model.shape import GpuChoice, NodeRules, Shape, resources
from gangline.views.view import View

# The part of a node's CPU and memory that its GPUs' shares add up to. The rest is for new daemons.
_PART_TAKEN = 0.95
_GRACE = 30.0
# A short or preemptible job may get some cards that are not free, so the engine has the last word.
_MAY_BE_HAD = (CardState.FREE, CardState.RESERVED, CardState.STRANDED, CardState.DRAINING)


class Size(Struct, frozen=True):
    """The size of a job that could start now."""

    pods: int
    gpus: int
    """The GPUs of each pod."""


class Slices(Struct, frozen=True):
    """One model's MIG instances of one profile, or its time slices of one size."""

    profile: str
    resource: str
    """The resource in which pods ask for one. Empty if only a ResourceClaim can."""
    total: int
    free: int
    pods: int | None = None
    """How many pods of one slice could start now. None if that was not tried."""


class Model(Struct, frozen=True):
    """The nodes of one GPU model, and what is free on them."""

    model: str
    nodes: int
    gpus: int
    """The physical cards, with those that are sliced or out of service."""
    free: int
    per_node: int
    """The most whole GPUs that one node offers."""
    card_mib: int
    cpu: int
    """One GPU's share of its node's CPU, in millicores."""
    memory: int
    """One GPU's share of its node's memory, in bytes."""
    sizes: list[Size] = []
    """What could start now, the widest pods first."""
    resource: str = GPU
    """The resource in which pods ask for this model."""
    cards: dict[CardState, int] = {}
    """The `gpus` by state."""
    slices: list[Slices] = []
    whole: int = 0
    """How many of the `gpus` the nodes offer whole."""
    limit: str = ""
    """Why the `sizes` take fewer GPUs than are free, if they do."""

    @property
    def working(self) -> int:
        """The whole GPUs that work. An older `serve` counted only those, in `gpus`."""
        return self.whole if self.cards else self.gpus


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

    With no terms, no size is tried, and only the models that have whole NVIDIA GPUs are listed.
    """
    statuses = {each.name: each for each in view.engine.nodes() if each.cards}
    nodes: defaultdict[tuple[str, str], list[Node]] = defaultdict(list)
    taken = {resource: Counter[str]() for resource in (CPU, MEMORY)}
    for record in view.records:
        if isinstance(record, Node) and record.name in statuses:
            nodes[record.gpu_model, _resource_of(record)].append(record)
        elif isinstance(record, Pod) and record.node and _is_daemon(record):
            for resource, amounts in taken.items():
                amounts[record.node] += record.shape.request(resource)
    gang = Gang(GangKey(namespace, ""), created=view.now, terms=terms or Terms())
    if view.reader:
        gang = through_local_queue(gang, view.reader.store)
    refusal = view.engine.refusal(gang) if terms else None
    trials, models = _Trials(view, gang, tolerations, statuses), []
    for (_, kind), own in sorted(nodes.items()):
        model = _model(own, kind, statuses, taken)
        if terms:
            models.append(model if refusal else trials.tried(model, own))
        elif kind == GPU and model.per_node:
            models.append(model)
    return Free(models, timestamp(view.now), view.foreign, str(refusal or ""))


def _resource_of(node: Node) -> str:
    """The resource in which pods ask for the node's kind of accelerator."""
    if node.allocatable.get(GPU) or node.slices:
        return GPU
    return min(other_cards(node.allocatable) or other_cards(dict(node.unhealthy)), default=GPU)


def _whole_cards(node: Node, kind: str) -> int:
    return 0 if kind in dict(node.slices) else node.allocatable.get(kind, 0)


def _model(
    nodes: list[Node], kind: str, statuses: Mapping[str, NodeStatus], taken: dict[str, Counter[str]]
) -> Model:
    """The counts of these nodes, which have one model. `taken` is what daemons use on each."""
    own = [statuses[node.name] for node in nodes]
    cards, whole = totals(own), [node for node in nodes if _whole_cards(node, kind)]
    cpu, memory = (_share(whole, kind, each, taken[each]) if whole else 0 for each in (CPU, MEMORY))
    slices: dict[tuple[str, str], Slices] = {}
    for each in (each for status in own for each in status.slices):
        key = each.profile, each.resource
        sums = slices.get(key, Slices(*key, 0, 0))
        slices[key] = Slices(*key, sums.total + each.total, sums.free + each.free)
    first = (whole or nodes)[0]
    return Model(
        first.gpu_model,
        len(nodes),
        sum(cards.values()),
        cards[CardState.FREE],
        max(_whole_cards(node, kind) for node in nodes),
        first.gpu_mib,
        _rounded(cpu, 1000, 10),
        _rounded(memory, 1024 * MIB, MIB),
        resource=kind,
        cards=cards,
        slices=[slices[key] for key in sorted(slices)],
        whole=sum(_whole_cards(node, kind) for node in whole),
    )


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


@dataclass(frozen=True)
class _Trials:
    """Asks the engine what a new gang could start with."""

    view: View
    gang: Gang
    tolerations: tuple[Toleration, ...]
    statuses: Mapping[str, NodeStatus]

    def tried(self, model: Model, nodes: list[Node]) -> Model:
        slices = [self._tried_slices(each, nodes) for each in model.slices]
        whole = [node for node in nodes if _whole_cards(node, model.resource)]
        sizes = self._sizes(model, self._count(model, whole, _MAY_BE_HAD))
        most = sizes[-1].pods if sizes else 0  # The last size is pods of one GPU.
        is_limited = most < sum(self._count(model, whole, (CardState.FREE,)))
        limit = self._limit(model, whole, most + 1) if is_limited else ""
        return replace(model, sizes=sizes, slices=slices, limit=limit)

    def _count(self, model: Model, nodes: list[Node], states: Container[CardState]) -> list[int]:
        """For each node, the most whole cards that may be in one of these states."""
        return [
            min(
                _whole_cards(node, model.resource),
                sum(card in states for card in self.statuses[node.name].cards),
            )
            for node in nodes
        ]

    def _sizes(self, model: Model, spare: list[int]) -> list[Size]:
        """The most pods that could start, for the widest pod and each power of two below it."""
        widest = max(spare, default=0)
        widths = {widest, *(2**n for n in range(widest.bit_length()))} - {0}
        sizes = []
        for gpus in sorted(widths, reverse=True):
            pod, most = self._whole_pod(model, gpus), sum(each // gpus for each in spare)
            if pods := self.view.engine.most_that_start(self.gang, pod, most):
                sizes.append(Size(pods, gpus))
        return sizes

    def _tried_slices(self, slices: Slices, nodes: list[Node]) -> Slices:
        if not slices.resource:
            return slices
        unused = {
            node.name: each.total - each.used
            for node in nodes
            for each in self.statuses[node.name].slices
            if (each.profile, each.resource) == (slices.profile, slices.resource)
        }
        # Whole cards and other profiles can go by the same resource, so the nodes are named.
        named = Requirement(NODE_NAME, Operator.IN, tuple(sorted(unused)))
        rules = NodeRules(selectors=(((named,),),), gpus=GpuChoice(slices=True))
        pod = self._pod({slices.resource: 1}, rules, slices.resource)
        most = min(sum(unused.values()), MAX_GANG_PODS)
        return replace(slices, pods=self.view.engine.most_that_start(self.gang, pod, most))

    def _limit(self, model: Model, nodes: list[Node], pods: int) -> str:
        """Why this many pods of one GPU could not start, though so many GPUs are free."""
        pod = self._whole_pod(model, 1)
        if reason := self.view.engine.lack_of_quota(self.gang, pod, pods):
            return f"A job of {counted(pods, 'GPU')} could not start, since {reason}."
        taints = {
            f"{taint}:{taint.effect}"
            for node in nodes
            if CardState.FREE in self.statuses[node.name].cards
            for taint in node.taints
            if taint.effect is not Effect.PREFER_NO_SCHEDULE
            and not tolerates(pod.shape.nodes.tolerations, taint)
        }
        if taints:
            return f"Some free GPUs need a toleration of the taint {listed(sorted(taints))}."
        return (
            "Some free GPUs are for jobs that are ahead in line, are on nodes that the queue may "
            "not use, or have less than their share of CPU or memory beside them."
        )

    def _whole_pod(self, model: Model, gpus: int) -> Pod:
        amounts = {model.resource: gpus, CPU: gpus * model.cpu, MEMORY: gpus * model.memory}
        rules = NodeRules(gpu_models=(model.model,), gpus=GpuChoice())
        return self._pod(amounts, rules, model.resource)

    def _pod(self, amounts: dict[str, int], rules: NodeRules, resource: str) -> Pod:
        # `run` tolerates the GPU taint, and admission often adds one for the pod's own resource.
        keys = dict.fromkeys((resource, GPU) if resource.startswith("nvidia.com/") else (resource,))
        rules = replace(rules, tolerations=(*map(Toleration, keys), *self.tolerations))
        shape, key = Shape(resources(amounts | {PODS: 1}), nodes=rules), self.gang.key
        return Pod("", key.namespace, "", shape, gang=key, tenure=Tenure(grace=_GRACE))
