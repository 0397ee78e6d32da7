"""The cluster's accelerators, and whether jobs can get at them."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Unchecked, Verdict, note, ok, problem
from gangline.dialects.core.constraints import node_rules
from gangline.dialects.core.nodes import GPU_MEMORY, GPU_PRODUCT, read_node
from gangline.dialects.core.objects import NODE, NodeObject
from gangline.dialects.core.runtime_class import RUNTIME_CLASS, RuntimeClassObject
from gangline.dialects.dra.objects import DEVICE_CLASS, SLICE, SliceObject
from gangline.dialects.dra.plain import classes_by_resource
from gangline.dialects.dra.slices import devices_in
from gangline.dialects.gpus.runtime import CLUSTER_POLICY, sharing_runtime
from gangline.kube.client import ApiError
from gangline.model import replace
from gangline.model.accelerators import other_cards
from gangline.model.cards import cards_on, outage_of
from gangline.model.decisions import CardState
from gangline.model.devices import Device
from gangline.model.explanation import listed
from gangline.model.facts import Node
from gangline.model.quantity import GPU, counted
from gangline.model.selectors import Effect, Taint, tolerates

# Kubernetes and the autoscalers set these on a node that is coming, going or unwell.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
)


async def nodes_with_cards(cluster: Cluster) -> list[Node]:
    """The nodes on which a device plugin offers accelerators."""
    nodes = map(read_node, await cluster.all(NODE, NodeObject))
    return [node for node in nodes if cards_on(node).working]


async def _devices_by_node(cluster: Cluster) -> dict[str, tuple[Device, ...]]:
    by_node: defaultdict[str, list[SliceObject]] = defaultdict(list)
    for each in await cluster.all(SLICE, SliceObject):
        by_node[each.spec.node_name].append(each)
    return {name: devices_in(slices) for name, slices in sorted(by_node.items()) if name}


async def cards(cluster: Cluster) -> AsyncIterator[Verdict]:
    devices = {}
    with suppress(ApiError, Unchecked):  # The check of DRA says that these cannot be read.
        devices = await _devices_by_node(cluster)
    read = map(read_node, await cluster.all(NODE, NodeObject))
    every = (replace(node, devices=devices.get(node.name, ())) for node in read)
    nodes = [node for node in every if cards_on(node).total]
    by_model: Counter[str] = Counter()
    for node in nodes:
        by_model[node.gpu_model or "of no known model"] += cards_on(node).total
    totals = ", ".join(f"{count:,} {model}" for model, count in sorted(by_model.items()))
    if nodes:
        yield ok(f"{counted(by_model.total(), 'GPU')}: {totals}, on {counted(len(nodes), 'node')}")
    else:
        yield note(f"no node offers {GPU}, or another accelerator")
    cure = "run NVIDIA's feature discovery, or set the label"
    if nameless := [node.name for node in nodes if not node.gpu_model]:
        yield note(f"no job can choose the model of {listed(nameless)}; {cure} {GPU_PRODUCT}")
    nvidias = (node for node in nodes if node.allocatable.get(GPU) or node.slices)
    if sizeless := [node.name for node in nvidias if not node.gpu_mib]:
        yield note(f"no job can ask for GPU memory on {listed(sizeless)}; {cure} {GPU_MEMORY}")
    for verdict in _out_of_service(nodes):
        yield verdict


def _out_of_service(nodes: list[Node]) -> Iterator[Verdict]:
    by_outage: defaultdict[CardState, list[Node]] = defaultdict(list)
    for node in nodes:
        if (found := cards_on(node)).failed:
            # Only the kubelet's word is sure. A label may be stale, or a driver still starting.
            level = problem if node.unhealthy else note
            yield level(
                f"{node.name} offers {found.working} of its {found.total} GPUs, "
                f"so {found.failed} failed; see the log of its device plugin or driver"
            )
        if outage := outage_of(node):
            by_outage[outage].append(node)
    for outage, own in sorted(by_outage.items()):
        gpus = counted(sum(cards_on(node).working for node in own), "GPU")
        yield note(f"{outage}: {listed([node.name for node in own])}, with {gpus}")


async def plain_requests(cluster: Cluster) -> AsyncIterator[Verdict]:
    with_plugin = {node.name for node in await nodes_with_cards(cluster)}
    names = [
        name
        for name, devices in (await _devices_by_node(cluster)).items()
        if name not in with_plugin and any(each.milli for each in devices)
    ]
    if not names:
        return
    if resources := sorted(classes_by_resource(await cluster.store(DEVICE_CLASS))):
        yield ok(f"the GPUs of {listed(names)} are for claims, and for {listed(resources)}")
    else:
        yield note(
            f"only claims can use the GPUs of {listed(names)}; for plain requests, set "
            f"`extendedResourceName: {GPU}` on their DeviceClass, with the feature gate "
            "DRAExtendedResource"
        )


async def runtime(cluster: Cluster) -> AsyncIterator[Verdict]:
    store = await cluster.store(RUNTIME_CLASS, CLUSTER_POLICY)
    found = sharing_runtime(store)
    if found.refusal:
        yield note(
            "parts of a GPU wait, since the GPU operator has cdi.nriPluginEnabled; use slices, or "
            "set up NVIDIA's runtime and name its class in `sharingRuntimeClass`"
        )
    elif name := found.class_name:
        if store.get(RUNTIME_CLASS, ("", name), RuntimeClassObject):
            yield ok(f"parts of a GPU run under the RuntimeClass {name}")
        else:
            yield problem(
                f"parts of a GPU are refused, since there is no RuntimeClass {name}; "
                "make it, or set `sharingRuntimeClass`"
            )


async def taints(cluster: Cluster) -> AsyncIterator[Verdict]:
    """Admission may add a toleration for what a pod requests, so each resource has a dry run."""
    trial = cluster.settings.confinement.node_taint
    tainted: defaultdict[str, defaultdict[Taint, list[str]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for node in await nodes_with_cards(cluster):
        for taint in node.taints:
            is_lasting = not taint.key.startswith(_PASSING_TAINTS) and taint.key != trial
            if is_lasting and taint.effect in (Effect.NO_SCHEDULE, Effect.NO_EXECUTE):
                tainted[_resource_of(node)][taint].append(node.name)
    for resource, pools in sorted(tainted.items()):
        made = await cluster.dry_run(cluster.users_namespace, cluster.probe({resource: 1}))
        if isinstance(made, ApiError):
            raise Unchecked(str(made))
        for taint, names in sorted(pools.items()):
            spelled = f"{taint}:{taint.effect}"
            if tolerates(node_rules(made.spec).tolerations, taint):
                yield ok(f"admission lets pods with {resource} tolerate {spelled}")
                continue
            is_run_s = (taint.key, taint.effect) == (GPU, Effect.NO_SCHEDULE)
            run = "`gangline run` has it" if is_run_s else f"use `run --toleration {spelled}`"
            yield note(
                f"{spelled} keeps pods off {listed(names)}, and admission adds no toleration; "
                f"put one in your manifests; {run}"
            )


def _resource_of(node: Node) -> str:
    """The resource in which pods ask for the node's accelerators."""
    if node.allocatable.get(GPU):
        return GPU
    return min(other_cards(node.allocatable) or dict(node.slices), default=GPU)
